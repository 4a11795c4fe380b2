"""The reductions that need the order of the cells: the position of an extreme, and the median."""

from functools import partial, reduce
from math import nan
from operator import or_
from typing import Any

import numpy as np

from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.functions.reductions import Axes, extreme, mean_dtype, total_of
from viewstack.frontends.numpy.functions.sorting import compared_as, in_order, short_count, taps_of
from viewstack.frontends.numpy.operands import as_traced, broadcast, compute
from viewstack.frontends.numpy.table import implements
from viewstack.graph.dtypes import arithmetic_dtype, named, neutral
from viewstack.graph.elementwise.terms import Cell, where
from viewstack.graph.nodes import Operand
from viewstack.views.arguments import axis_number
from viewstack.views.construct import whole
from viewstack.views.view import View, stack_of

_I4, _I8 = named("int32"), named("int64")


def _position(op: str, a: Traced, axis: int | None = None, out: Any = None, *, keepdims: Any = False) -> Traced:
    """The least position at which the extreme is, or a NaN."""
    axes = Axes(a, axis if axis is None or not a.ndim else axis_number(axis, a.ndim), keepdims)
    best, recording = extreme(op, a, axes.reduced, out, True), a.recording
    counting = View(whole(tuple(size if k in axes.reduced else 1 for k, size in enumerate(a.dims)))).expand(a.dims)
    offsets = Operand(None, stack_of(counting), read_as="int64")
    positions = Traced(recording, recording.copy(offsets, _I8))
    dtype = _I4 if isinstance(axes.count, int) and axes.count < 2**31 else _I8
    kind = compared_as(a.dtype)

    def candidate(x: Cell, goal: Cell, position: Cell) -> Cell:
        found = x.equals(goal) | x.differs(x) if kind.kind == "f" else x.equals(goal)
        return where(found, position, neutral("min", dtype))

    return axes.finish(
        total_of("min", compute(recording, candidate, [a, best, positions], [kind, kind, dtype]), axes), _I8
    )


implements(np.argmax)(partial(_position, "max"))
implements(np.argmin)(partial(_position, "min"))


@implements(np.median)
def median(
    a: Traced, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Traced:
    """By a sorting network, of which only the part that leads to the middle is kept."""
    axes, kind, recording = Axes(a, axis, keepdims), mean_dtype(a, None), a.recording
    count = short_count(a, axes)
    if not count:
        return axes.finish(broadcast(as_traced(recording, np.array(nan)), [a.dims[k] for k in axes.kept]), kind)
    compared = compared_as(a.dtype)

    def middle(*given: Cell) -> Cell:
        cells, floats = in_order(given), compared.kind == "f"
        low, high = (cells[k].to(arithmetic_dtype(kind)) for k in ((count - 1) // 2, count // 2))
        found = low if count % 2 else (low + high) * 0.5
        return where(reduce(or_, (cell.differs(cell) for cell in given)), nan, found) if floats else found

    return axes.finish(compute(recording, middle, taps_of(a, axes), [compared] * count), kind)
