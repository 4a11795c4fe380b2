"""What a Dask worker runs. What differs from task to task comes as rows of int64, in bytes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from viewstack.backends.arrays import Input, as_array, new_array
from viewstack.backends.cpu.executable import InProcess
from viewstack.graph.constant import Constant
from viewstack.graph.dtypes import Array, DType, kind_of
from viewstack.graph.pieces import Cut, restricted
from viewstack.graph.wire import unpack_graph
from viewstack.views.analysis.footprint import Ranges

# In place of a part's position in a bundle, if it comes by itself.
ALONE = -1


class Assembly(NamedTuple):
    """An array that is put together from parts. A row of `placements` is a part's item in its bundle, and its box."""

    shape: tuple[int, ...]
    dtype: DType
    placements: bytes

    def join(self, parts: Iterator[Any]) -> Array:
        placed = self._placed(parts)
        if len(placed) == 1 and np.shape(placed[0][1]) == self.shape:
            return as_array(placed[0][1])
        array = new_array(self.shape, self.dtype)
        for box, part in placed:
            array[box] = as_array(part)
        return array

    def add(self, *parts: Any) -> Array:
        array = np.zeros(self.shape, self.dtype)
        for box, part in self._placed(iter(parts)):
            array[box] += part
        return array

    def _placed(self, parts: Iterator[Any]) -> list[tuple[tuple[slice, ...], Any]]:
        """It takes as many parts as it has placements."""
        rows = np.frombuffer(self.placements, np.int64).reshape(-1, 1 + 2 * len(self.shape)).tolist()
        return [(_slices(ends), next(parts) if item == ALONE else next(parts)[item]) for item, *ends in rows]


@dataclass(frozen=True)
class Piece:
    """Any piece of a packed graph. The task's row says which.

    A row is a list of boxes, each a 1 or for no box a 0, and then a start and a stop for each axis: those of the nodes
    in `labels`, those of the values in `ranks`, and if the piece `trims` its result, the box that it gives.
    `chunked` has the dtype of each input that comes in parts. The others are whole.
    """

    graph: bytes
    labels: Mapping[int, Sequence[int]]
    ranks: Mapping[int, int]
    trims: bool
    is_partial: bool
    chunked: Mapping[int, DType]
    dtype: DType
    threads: int

    def cut(self, row: bytes) -> tuple[Cut, Ranges | None]:
        """And the box that is kept of the result, or None for all of it."""
        numbers = iter(np.frombuffer(row, np.int64).tolist())

        def next_box(rank: int) -> Ranges | None:
            present, *ends = islice(numbers, 1 + 2 * rank)
            return tuple(_pairs(ends)) if present else None

        spans = {}
        for position, labels in self.labels.items():
            if (box := next_box(len(labels))) is not None:
                spans[position] = dict(zip(labels, box, strict=True))
        boxes = {value: next_box(rank) for value, rank in self.ranks.items()}
        return Cut(spans, boxes), next_box(self.ranks[_unpacked(self.graph).outputs[0]]) if self.trims else None

    def __call__(self, row: bytes, placements: Sequence[bytes], *arrays: Any) -> Array:
        (cut, kept), whole, pending = self.cut(row), _unpacked(self.graph), iter(arrays)
        graph, inputs = restricted(whole, cut), list[Input]()
        placed = dict(zip(self.chunked, placements, strict=True))
        for value in range(whole.inputs):
            if value in self.chunked:
                shape = tuple(stop - start for start, stop in cut.boxes[value] or [(0, 0)] * self.ranks[value])
                inputs.append(Assembly(shape, self.chunked[value], placed[value]).join(pending))
            else:
                inputs.append(_whole(next(pending)))
        if kind_of(self.dtype) == "V":
            # Such a dtype is only ever copied, and a packed one has lost the names of its fields.
            nodes = tuple(node._replace(dtype=self.dtype) for node in graph.nodes)
            graph = replace(graph, dtypes=(self.dtype,) * len(graph.dtypes), nodes=nodes)
        out = new_array(graph.output_types[0][0], self.dtype)
        InProcess()._run(graph, inputs, [out], self.threads)
        if kept is None:
            return out[..., None] if self.is_partial else out
        computed = zip(kept, cut.boxes[whole.outputs[0]] or (), strict=True)
        inside: Any = (*(slice(start - first, stop - first) for (start, stop), (first, _) in computed), ...)
        return np.asarray(out[inside])


_unpacked = lru_cache(maxsize=256)(unpack_graph)


def _whole(value: Any) -> Input:
    return value if isinstance(value, Constant) else as_array(value)


def _pairs(ends: Sequence[int]) -> Iterable[tuple[int, int]]:
    return zip(ends[::2], ends[1::2], strict=True)


def _slices(ends: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(start, stop if stop >= 0 else None, 1 if start < stop else -1) for start, stop in _pairs(ends))


def cut(chunk: Array, ends: Sequence[int]) -> Array:
    """A copy, so that the chunk can be freed. Each axis has a start and a stop, and may run backwards."""
    return as_array(chunk[_slices(ends)]).copy("K")


def bundle(chunk: Array, parts: bytes) -> tuple[Array, ...]:
    return tuple(cut(chunk, ends) for ends in np.frombuffer(parts, np.int64).reshape(-1, 2 * chunk.ndim).tolist())
