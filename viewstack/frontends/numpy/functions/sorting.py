"""Putting a few cells in order, without a branch."""

from collections.abc import Iterator, Sequence
from math import inf, nan
from typing import Any

import numpy as np

from viewstack import limits
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.functions.reductions import Axes, total_of
from viewstack.frontends.numpy.operands import as_traced, compute, converted
from viewstack.frontends.numpy.table import OUTSIDE, implements
from viewstack.graph.dtypes import BOOL, DType, comparison_dtype, kind_of, named, neutral
from viewstack.graph.elementwise.terms import Cell, call, where
from viewstack.views.arguments import axis_number

_I4 = named("int32")
# A kernel has one result, so each rank needs a network of its own. Up to these, they are quick to compile.
_MOST_NETWORKS, _MOST_PAIRS = 16, 1000


def compared_as(dtype: DType) -> DType:
    return named("uint8") if dtype == BOOL else comparison_dtype(dtype)


def short_count(array: Traced, axes: Axes) -> int:
    """The number of cells along the axes, if they are few enough to put in order."""
    if not isinstance(axes.count, int):
        raise array.recording.refuse("a symbolic number of cells", "give those axes fixed sizes")
    if axes.count > limits.MEDIAN_CELLS:
        raise array.recording.refuse(f"{axes.count} cells", f"the limit is {limits.MEDIAN_CELLS}, so {OUTSIDE}")
    return axes.count


def taps_of(array: Traced, axes: Axes) -> list[Traced]:
    """An array for each position along the axes."""
    last = array.layout.permute((*axes.kept, *axes.reduced))
    return [array.copied(last[(..., *tap)]) for tap in np.ndindex(*last.shape[len(axes.kept) :])]


def _sorting_network(count: int) -> Iterator[tuple[int, int]]:
    """The pairs that Batcher's odd-even merge sort puts in order, in turn."""
    for run in (1 << level for level in range((count - 1).bit_length())):
        for gap in (run >> level for level in range(run.bit_length())):
            for low in range(count - gap):
                if low // (2 * run) == (low + gap) // (2 * run) and (low // gap % 2 == 0) == (gap == run):
                    yield low, low + gap


def in_order(given: Sequence[Cell]) -> list[Cell]:
    """If none is NaN. Only the part of the network that leads to the cells that are used is kept."""
    cells = list(given)
    for j, k in _sorting_network(len(cells)):
        x, y = cells[j], cells[k]
        if x.dtype.kind == "f":
            cells[j], cells[k] = where(x < y, x, y), where(x < y, y, x)
        else:
            cells[j], cells[k] = call("minimum", x, y), call("maximum", x, y)
    return cells


def number_count(array: Any, axes: Axes) -> Any:
    """How many cells along the axes are not NaN."""
    return total_of("sum", converted(~np.isnan(array), _I4), axes)


def order_statistics(array: Traced, axes: Axes, ranks: Any) -> Any:
    """The cells that sorting along the axes would put at these ranks. A NaN counts as inf, and comes out so.

    The first axis of the result is that of `ranks`. They are a plain vector, or traced with the kept axes after it.
    """
    pairs = len(list(_sorting_network(short_count(array, axes))))
    if len(ranks) <= _MOST_NETWORKS and 0 < len(ranks) * pairs <= _MOST_PAIRS:
        taps = taps_of(array, axes)
        found: Any = np.stack([_by_network(taps, rank) for rank in ranks])
    else:
        found = _by_counting(array, axes, ranks)
    return converted(found, array.dtype)


def _nan_as_inf(cell: Cell) -> Cell:
    return where(cell < inf, cell, inf) if cell.dtype.kind == "f" else cell


def _by_network(taps: list[Traced], rank: Any) -> Any:
    recording, dtypes = taps[0].recording, [compared_as(taps[0].dtype)] * len(taps)
    if type(rank) is not Traced:
        return compute(recording, lambda *cells: in_order([*map(_nan_as_inf, cells)])[rank], taps, dtypes)

    def chosen(wanted: Cell, *cells: Cell) -> Cell:
        found, *others = in_order([*map(_nan_as_inf, cells)])
        for place, cell in enumerate(others, 1):
            found = where(wanted.equals(place), cell, found)
        return found

    return compute(recording, chosen, [rank, *taps], [_I4, *dtypes])


def _by_counting(array: Any, axes: Axes, ranks: Any) -> Any:
    """The cell at a rank is the greatest that has no more than that many below it."""
    recording, dtype = array.recording, compared_as(array.dtype)
    rows: Any = np.transpose(array, (*axes.reduced, *axes.kept))
    rows = compute(recording, _nan_as_inf, [rows.reshape(axes.count, *rows.shape[len(axes.reduced) :])], [dtype])
    is_below = compute(recording, lambda x, y: (y < x).to(_I4), [rows[:, None], rows], [dtype, dtype])
    below = total_of("sum", is_below, Axes(is_below, 1, False))
    if type(ranks) is not Traced:
        ranks = as_traced(recording, np.expand_dims(ranks.astype(_I4), tuple(range(1, rows.ndim))))

    def candidate(cell: Cell, count: Cell, rank: Cell) -> Cell:
        return where(count <= rank, cell, neutral("max", dtype))

    candidates = compute(recording, candidate, [rows, below, ranks[:, None]], [dtype, _I4, _I4])
    return total_of("max", candidates, Axes(candidates, 1, False))


@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    """Equal cells cannot be told apart, so every `kind` gives the same."""
    np.sort(np.zeros(0), kind=kind, stable=stable)
    if axis is None:
        a, axis = np.ravel(a), 0
    axis = axis_number(axis, a.ndim)
    axes = Axes(a, axis, False)
    ranks = np.arange(short_count(a, axes), dtype=_I4)
    if len(ranks) < 2:
        return a.copied()
    ordered = order_statistics(a, axes, ranks)
    if kind_of(a.dtype) == "f":
        is_number = np.expand_dims(ranks, tuple(range(1, a.ndim))) < number_count(a, axes)
        ordered = np.where(is_number, ordered, np.array(nan, a.dtype))
    return converted(np.moveaxis(ordered, 0, axis), a.dtype)


@implements("sort")
def sort_in_place(a: Any, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    a[...] = sort(a, axis_number(axis, a.ndim), kind, stable=stable)
