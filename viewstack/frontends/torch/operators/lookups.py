"""Operators that read a table at the indices in a tensor. Every index is checked when the program runs."""

from typing import Any

from viewstack.errors import ShapeError
from viewstack.expr.core import Dim
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.lookups import flat_index, positions, take
from viewstack.frontends.torch.layouts import memory_order, permuted, reshaped, restored
from viewstack.frontends.torch.table import Result, converts


def take_along(table: Traced, index: Traced, axis: int) -> Traced:
    """For an index of one axis, in the layout of the table."""
    order = memory_order(table)
    return restored(take(permuted(table, order), index, order.index(axis)), order)


converts("embedding")(lambda out, table, index, *_: take(table, index, 0))


@converts("index_select")
def index_select(out: Result, x: Traced, axis: int, index: Traced) -> Traced:
    table = x if x.ndim else reshaped(x, (1,))
    return reshaped(take_along(table, reshaped(index, (-1,)), axis % table.ndim), out.shape)


def _take_flat(x: Traced, first: int, indices: list[Traced], wraps: bool) -> Traced:
    """With an index for each of some axes from `first` on."""
    stop = first + len(indices)
    table = x.copied(x.layout.reshape(-1, axes=(first, stop)))
    return take(table, flat_index(indices, x.dims[first:stop], wraps), first)


def indexed_order(x: Traced, entries: list[Any]) -> tuple[int, list[int]]:
    """Where the indexed axes start, and the order that puts them together. They go first if they were apart."""
    indexed = [k for k, entry in enumerate(entries) if entry is not None]
    if any(entries[k].dtype.name in ("bool", "uint8") for k in indexed):
        raise ShapeError("an index is a mask")
    first = indexed[0] if indexed[-1] - indexed[0] < len(indexed) else 0
    others = [k for k in range(x.ndim) if k not in indexed]
    return first, [*others[:first], *indexed, *others[first:]]


@converts("index.Tensor _unsafe_index.Tensor")
def index(out: Result, x: Traced, entries: list[Any]) -> Traced:
    first, order = indexed_order(x, entries)
    return _take_flat(permuted(x, order), first, [entry for entry in entries if entry is not None], True)


@converts("gather")
def gather(out: Result, x: Traced, axis: int, chosen: Traced, _: bool) -> Traced:
    x, chosen = (own if own.ndim else reshaped(own, (1,)) for own in (x, chosen))

    def counting(k: int, size: Dim) -> Traced:
        return positions(out.recording, (size, *[1] * (x.ndim - 1 - k)))

    indices = [chosen if k == axis % x.ndim else counting(k, size) for k, size in enumerate(chosen.dims)]
    return reshaped(_take_flat(x, 0, indices, False), out.shape)
