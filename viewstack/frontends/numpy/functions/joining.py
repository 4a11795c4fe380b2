"""NumPy's functions that join arrays or pad one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from viewstack import limits
from viewstack.errors import ShapeError
from viewstack.expr.text import show_shape
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.functions.creation import full_like
from viewstack.frontends.numpy.functions.movement import expand_dims, extended, padded, ravel, with_rank
from viewstack.frontends.numpy.lookups import assignable
from viewstack.frontends.numpy.memory import pieced
from viewstack.frontends.numpy.operands import (
    as_operand,
    as_traced,
    broadcast,
    converted,
    recording_of,
    sample,
)
from viewstack.frontends.numpy.rolling.variations import grid_of
from viewstack.frontends.numpy.sizes import Size
from viewstack.frontends.numpy.table import OUTSIDE, implements
from viewstack.views.arguments import axis_number, is_sequence
from viewstack.views.construct import whole
from viewstack.views.view import View, stack_of

_MODES = {"edge": "replicate", "reflect": "reflect", "symmetric": "symmetric", "wrap": "circular"}


@implements(np.concatenate)
def concatenate(arrays: Any, /, axis: int | None = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Traced:
    listed = _listed(arrays)
    parts = _traced(listed)
    samples = [sample(as_operand(parts[0].recording, own)) for own in listed]
    kind = np.concatenate(samples, axis=None, dtype=dtype, casting=casting).dtype
    parts = [converted(ravel(part) if axis is None else part, kind) for part in parts]
    first, axis = parts[0], axis_number(axis or 0, parts[0].ndim)
    for part in parts:
        others = (a - b for k, (a, b) in enumerate(zip(part.dims, first.dims, strict=False)) if k != axis)
        if part.ndim != first.ndim or not all(first.recording.conditions.holds(value, "==") for value in others):
            raise ShapeError(f"shapes {show_shape(first.dims)} and {show_shape(part.dims)} differ off axis {axis}")
    shape = (*first.dims[:axis], sum(part.dims[axis] for part in parts), *first.dims[axis + 1 :])
    if view := _as_one_view(parts, axis):
        return first.copied(view.reshape(shape))
    pieces, start = [], first.dims[axis] * 0
    for part in parts:
        view = View(whole(shape)).narrow(axis, start, part.dims[axis])
        pieces.append((stack_of(view), broadcast(part, stack_of(view).shape).cells))
        start += part.dims[axis]
    return Traced(first.recording, pieced(first.recording, pieces))


def _as_one_view(parts: Sequence[Traced], axis: int) -> View | None:
    """Parts that differ only in where they start, on a grid, are one view with the grid's axes before `axis`."""
    view, stacks = parts[0].cells.view, [part.cells.view for part in parts]
    alike = {
        (part.cells.value, own.levels[:-1], own.levels[-1]._replace(offset=0))
        for part, own in zip(parts, stacks, strict=True)
    }
    if len(alike) > 1 or 0 in view.shape:
        return None
    starts = [own.levels[-1].offset for own in stacks]
    grid = grid_of(starts)
    if grid is None:
        return None
    axes = view.levels[-1].axes
    top = view.levels[-1]._replace(axes=(*axes[:axis], *grid, *axes[axis:]), offset=starts[0])
    return View(view._replace(levels=(*view.levels[:-1], top), symbols=parts[0].recording.conditions.symbols))


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Traced:
    parts = _traced(arrays)
    if len({part.ndim for part in parts}) > 1:
        raise ShapeError("the arrays must have one shape")
    return concatenate([expand_dims(part, axis) for part in parts], axis, dtype=dtype, casting=casting)


def _listed(arrays: Any) -> list[Any]:
    """One array stands for its rows. Those of a padded view would differ in more than where they start."""
    if type(arrays) is not Traced:
        return list(arrays)
    limits.check(len(arrays), limits.OPERATIONS, "the number of rows to join")
    recording, cells = arrays.recording, arrays.cells
    return list(Traced(recording, recording.copy(cells.operand(), cells.dtype)) if cells.view.padded else arrays)


def _traced(arrays: Any) -> list[Traced]:
    listed = _listed(arrays)
    return [as_traced(recording_of(*listed), value) for value in listed]


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Traced:
    return concatenate([with_rank(part, 2) for part in _traced(tup)], 0, dtype=dtype, casting=casting)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Traced:
    parts = [with_rank(part, 1) for part in _traced(tup)]
    return concatenate(parts, int(parts[0].ndim > 1), dtype=dtype, casting=casting)


implements(np.dstack)(lambda tup: concatenate([with_rank(part, 3) for part in _traced(tup)], 2))
implements(np.column_stack)(lambda tup: concatenate([with_rank(p, 2).T if p.ndim < 2 else p for p in _traced(tup)], 1))
implements(np.append)(
    lambda arr, values, axis=None: concatenate([own.copied() for own in _traced([arr, values])], axis)
)


def _pairs(given: Any, rank: int) -> list[tuple[Any, Any]]:
    """A `(before, after)` for each axis, from any of the forms that `np.pad` takes."""

    def spread(value: Any, count: int) -> list[Any]:
        own = list(value) if is_sequence(value) else [value]
        if len(own) not in (1, count):
            raise ShapeError(f"{given!r:.80} does not give a pair for each of {rank} axes")
        return own * count if len(own) == 1 else own

    if isinstance(given, dict):
        by_axis = {axis_number(axis, rank): widths for axis, widths in given.items()}
        given = [spread(by_axis.get(axis, 0), 2) for axis in range(rank)] or 0
    nested = is_sequence(given) and any(map(is_sequence, given))
    return [(a, b) for a, b in (spread(own, 2) for own in spread(given if nested else [given], rank))]


@implements(np.pad)
def pad(
    array: Traced, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0, reflect_type: str = "even"
) -> Traced:
    widths, recording = _pairs(pad_width, array.ndim), array.recording
    for width in (width for pair in widths for width in pair):
        recording.conditions.at_least(0, width, "a width")
    if mode != "constant":
        if not isinstance(mode, str) or mode not in _MODES or reflect_type != "even":
            raise recording.refuse(f"mode={mode!r} and reflect_type={reflect_type!r}", OUTSIDE)
        return extended(array, _MODES[mode], widths)
    fills = _pairs(constant_values, array.ndim)
    if not any(type(fill) in (Traced, Size) for pair in fills for fill in pair):
        # The values are converted together, as NumPy does.
        ends = (np.pad(np.zeros(0, array.dtype), 1, constant_values=pair) for pair in np.array(fills).reshape(-1, 2))
        fills = [(pair[0, ...], pair[1, ...]) for pair in ends]
        if len({fill.tobytes() for pair in fills for fill in pair}) == 1:
            return padded(array, widths, fills[0][0])
    fills = [(_as_fill(before, array), _as_fill(after, array)) for before, after in fills]
    for axis, pairs in enumerate(zip(widths, fills, strict=True)):
        before, after = (
            full_like(array, fill, shape=(*array.dims[:axis], width, *array.dims[axis + 1 :]))
            for width, fill in zip(*pairs, strict=True)
        )
        array = concatenate([before, array, after], axis, dtype=array.dtype)
    return array.copied()


def _as_fill(fill: Any, array: Traced) -> Any:
    """NumPy assigns it as a scalar."""
    return assignable(fill.as_scalar(), array.dtype) if type(fill) is Traced and not fill.weak else fill


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = as_traced(recording := recording_of(a, prepend, append), a)
    before: Any = (slice(None),) * (axis := axis_number(axis, a.ndim))
    if n < 0:
        raise ShapeError(f"the order must not be negative, and is {n}")
    if n and not (prepend is append is None):
        parts, edge = [as_traced(recording, own) for own in (prepend, a, append) if own is not None], list(a.dims)
        edge[axis] = 1
        a = concatenate([own if own.ndim else broadcast(own, edge) for own in parts], axis)
    for _ in range(n):
        a = (np.not_equal if a.dtype == bool else np.subtract)(a[(*before, slice(1, None))], a[(*before, slice(-1))])
    return a
