"""The tasks that cut parts out of arrays where those are, so that only the parts travel."""

from collections.abc import Sequence
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import Task, TaskRef

from viewstack.backends.dask import tasks
from viewstack.backends.dask.halos import places_of
from viewstack.graph.dtypes import Array

# A task costs more than sending this many bytes, so such parts of a chunk, mostly its edges and corners, go together.
_BUNDLED_BYTES = 2**15


def keys_of(prefix: Sequence[Any], numbers: Array, counts: Sequence[int]) -> list[Any]:
    """The keys of the cells of a grid that have these row-major numbers."""
    constants = (repeat(word, len(numbers)) for word in prefix)
    return list(zip(*constants, *(along.tolist() for along in places_of(numbers, counts)), strict=True))


class Senders(NamedTuple):
    """A grid of tasks that give arrays."""

    name: str
    counts: Sequence[int]
    itemsize: int


class Transfers(NamedTuple):
    """A row for each `receiver[target] = sender[source]`."""

    sender: Array
    source: Array
    is_whole: Array
    receiver: Array
    target: Array


class Delivery(NamedTuple):
    """What an `Assembly` needs."""

    placements: bytes
    parts: list[Any]


def delivered(
    graph: dict[Any, Any], layer: str, senders: Senders, transfers: Transfers, receivers: Array
) -> list[Delivery]:
    """What each of the receivers gets, from tasks that this adds to the graph.

    A key must mean the same in every slice of a layer. So `transfers` has all those of any sender that they hear from.
    """
    sender, source, is_whole, receiver, target = transfers
    cells = np.prod(np.abs(source[..., 1] - source[..., 0]), axis=1)
    is_bundled = ~is_whole & (cells * senders.itemsize <= _BUNDLED_BYTES)
    rows = _sorted_by(receiver, np.isin(receiver, receivers))
    parts, items = np.empty(len(rows), object), np.full(len(sender), tasks.ALONE)

    whole, which = np.unique(sender[rows[is_whole[rows]]], return_inverse=True)
    parts[is_whole[rows]] = _references(keys_of([senders.name], whole, senders.counts))[which]

    bundled, which = np.unique(sender[rows[is_bundled[rows]]], return_inverse=True)
    members = _sorted_by(sender, is_bundled & np.isin(sender, bundled))
    firsts = np.searchsorted(sender[members], bundled)
    items[members] = np.arange(len(members)) - np.repeat(firsts, np.diff(firsts, append=len(members)))
    keys = keys_of([f"halos-{layer}", senders.name], bundled, senders.counts)
    for key, contents in zip(keys, _split(source[members], firsts), strict=True):
        graph[key] = Task(key, tasks.bundle, TaskRef(key[1:]), contents)
    parts[is_bundled[rows]] = _references(keys)[which]

    is_large = ~(is_whole | is_bundled)[rows]
    large, keys = rows[is_large], []
    ends_of_each = source[large].reshape(len(large), 2 * source.shape[1]).tolist()
    for chunk, ends in zip(keys_of([senders.name], sender[large], senders.counts), ends_of_each, strict=True):
        keys.append(key := (f"halo-{layer}", *chunk, *ends))
        graph[key] = Task(key, tasks.cut, TaskRef(chunk), tuple(ends))
    parts[is_large] = _references(keys)

    firsts, references = np.searchsorted(receiver[rows], receivers), parts.tolist()
    placements = np.column_stack([items[rows], target[rows].reshape(len(rows), 2 * target.shape[1])])
    spans = pairwise([*firsts.tolist(), len(rows)])
    return [Delivery(own, references[a:b]) for own, (a, b) in zip(_split(placements, firsts), spans, strict=True)]


def _sorted_by(numbers: Array, is_wanted: Array) -> Array:
    rows = np.flatnonzero(is_wanted)
    return rows[np.argsort(numbers[rows], kind="stable")]


def _references(keys: Sequence[Any]) -> Array:
    return np.fromiter(map(TaskRef, keys), object, len(keys))


def _split(table: Array, firsts: Array) -> list[bytes]:
    """The rows from each of `firsts` to the next."""
    return [table[start:stop].tobytes() for start, stop in pairwise([*firsts.tolist(), len(table)])]
