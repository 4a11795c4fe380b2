"""NumPy's functions that put an array together: new ones, padding, joining and assignment."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from viewstack.errors import ShapeError
from viewstack.expr.core import Dim, product
from viewstack.expr.text import show_shape
from viewstack.frontends.numpy.array import OUTSIDE, Traced, implements
from viewstack.frontends.numpy.movement import basic_key, expand_dims, extended, padded, ravel, with_rank
from viewstack.frontends.numpy.operands import (
    NUMBERS,
    as_operand,
    as_traced,
    broadcast,
    converted,
    recording_of,
    sample,
)
from viewstack.frontends.numpy.recording import Cells
from viewstack.frontends.numpy.sizes import Size
from viewstack.graph.dtypes import DType
from viewstack.graph.nodes import Node
from viewstack.views.arguments import axis_number, items
from viewstack.views.construct import whole
from viewstack.views.stack import Axis, Level
from viewstack.views.view import View, stack_of

# For each of the first axes, the terms and the offset that `View.affine` takes.
_Spans: TypeAlias = list[tuple[list[tuple[Dim, int]], Dim]]

_MODES = {"edge": "replicate", "reflect": "reflect", "symmetric": "symmetric", "wrap": "circular"}


@implements(np.full_like)
def full_like(
    a: Traced, fill_value: Any, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None
) -> Traced:
    dtype, value = a.dtype if dtype is None else dtype, as_operand(a.recording, fill_value)
    value = converted(value, dtype) if type(value) is Traced else np.full(np.shape(value), value, dtype)
    return broadcast(as_traced(a.recording, value), a.dims if shape is None else items(shape, "the shape")).copied()


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Traced, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None) -> Traced:
    return full_like(a, np.zeros((), a.dtype if dtype is None else dtype), dtype, shape=shape)


implements(np.ones_like)(lambda a, dtype=None, order="K", subok=True, shape=None: full_like(a, 1, dtype, shape=shape))
implements(np.zeros, np.empty)(
    lambda like, shape, dtype=None, order="C": zeros_like(like, np.dtype(dtype), shape=shape)
)
implements(np.ones)(lambda like, shape, dtype=None, order="C": full_like(like, 1, np.dtype(dtype), shape=shape))


@implements(np.full)
def full(like: Traced, shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Traced:
    own = np.result_type(sample(as_operand(like.recording, fill_value))) if dtype is None else dtype
    return full_like(like, fill_value, own, shape=shape)


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> DType:
    return np.result_type(*(sample(own) if type(own) is Traced else own for own in arrays_and_dtypes))


def _pieced(pieces: Sequence[tuple[View, Traced]]) -> Traced:
    """The array in which each of these views, which cover it once between them, holds the array beside it."""
    recording, dtype = pieces[0][1].recording, pieces[0][1].dtype
    real = [(stack_of(view), array.cells) for view, array in pieces if 0 not in array.dims] or [
        (stack_of(pieces[0][0]), pieces[0][1].cells)
    ]
    nodes = (Node(Cells(0, view, dtype).operand(), dtype, (cells.operand(),)) for view, cells in real)
    return Traced(recording, recording.write(dtype, *nodes))


@implements(np.concatenate)
def concatenate(arrays: Any, /, axis: int | None = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Traced:
    parts = _traced(arrays)
    kind = np.concatenate([np.ones(0, part.dtype) for part in parts], dtype=dtype, casting=casting).dtype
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
        pieces.append((view, part.copied(part.layout.expand(stack_of(view).shape))))
        start += part.dims[axis]
    return _pieced(pieces)


def _as_one_view(parts: Sequence[Traced], axis: int) -> View | None:
    """Parts that differ only in where they start, on a grid, are one view with the grid's axes before `axis`."""
    view, stacks = parts[0].cells.view, [part.cells.view for part in parts]
    alike = {(part.cells.value, own.levels[:-1], own.levels[-1].axes) for part, own in zip(parts, stacks, strict=True)}
    if len(alike) > 1 or 0 in view.shape:
        return None
    starts, grid = [own.levels[-1].offset for own in stacks], list[Axis]()
    while len(starts) > 1:
        step = starts[1] - starts[0]
        count = next((k for k, start in enumerate(starts) if start != starts[0] + k * step), len(starts))
        if starts != [start + k * step for start in starts[::count] for k in range(count)]:
            return None
        starts, grid = starts[::count], [Axis(count, step), *grid]
    axes = view.levels[-1].axes
    top = Level((*axes[:axis], *grid, *axes[axis:]), starts[0])
    return View(view._replace(levels=(*view.levels[:-1], top), symbols=parts[0].recording.conditions.symbols))


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Traced:
    parts = _traced(arrays)
    if len({part.ndim for part in parts}) > 1:
        raise ShapeError("the arrays must have one shape")
    return concatenate([expand_dims(part, axis) for part in parts], axis, dtype=dtype, casting=casting)


def _traced(arrays: Any) -> list[Traced]:
    listed = list(arrays)
    return [as_traced(recording_of(*listed), value) for value in listed]


implements(np.vstack)(lambda tup: concatenate([with_rank(part, 2) for part in _traced(tup)], 0))
implements(np.dstack)(lambda tup: concatenate([with_rank(part, 3) for part in _traced(tup)], 2))
implements(np.hstack)(
    lambda tup: concatenate(own := [with_rank(part, 1) for part in _traced(tup)], int(own[0].ndim > 1))
)
implements(np.column_stack)(lambda tup: concatenate([with_rank(p, 2).T if p.ndim < 2 else p for p in _traced(tup)], 1))
implements(np.append)(lambda arr, values, axis=None: concatenate([arr, values], axis))


def _pairs(given: Any, rank: int) -> list[tuple[Any, Any]]:
    """A `(before, after)` for each axis, from any of the forms that `np.pad` takes."""

    def spread(value: Any, count: int) -> list[Any]:
        own = [value] if type(value) in (Traced, Size) or not np.iterable(value) else list(value)
        if len(own) not in (1, count):
            raise ShapeError(f"{given!r:.80} does not give a pair for each of {rank} axes")
        return own * count if len(own) == 1 else own

    if isinstance(given, dict):
        given = [spread(({axis_number(k, rank): v for k, v in given.items()}).get(k, 0), 2) for k in range(rank)] or 0
    nested = (
        type(given) not in (Traced, Size)
        and np.iterable(given)
        and any(type(own) not in (Traced, Size) and np.iterable(own) for own in given)
    )
    return [(a, b) for a, b in (spread(own, 2) for own in spread(given if nested else [given], rank))]


@implements(np.pad)
def pad(
    array: Traced, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0, reflect_type: str = "even"
) -> Traced:
    widths, recording = _pairs(pad_width, array.ndim), array.recording
    for width in (width for pair in widths for width in pair):
        recording.require(recording.conditions.dim(width, "a width"))
    if mode != "constant":
        if mode not in _MODES or reflect_type != "even":
            raise recording.refuse(f"mode={mode!r} and reflect_type={reflect_type!r}", OUTSIDE)
        return extended(array, _MODES[mode], widths)
    fills = _pairs(constant_values, array.ndim)
    if not any(type(fill) in (Traced, Size) for pair in fills for fill in pair):
        # The values are converted together, as NumPy does.
        ends = (np.pad(np.zeros(0, array.dtype), 1, constant_values=pair) for pair in np.array(fills).reshape(-1, 2))
        fills = [(pair[0, ...], pair[1, ...]) for pair in ends]
        if len({fill.tobytes() for pair in fills for fill in pair}) == 1:
            return padded(array, widths, fills[0][0])
    for axis, pairs in enumerate(zip(widths, fills, strict=True)):
        before, after = (
            full_like(array, fill, shape=(*array.dims[:axis], width, *array.dims[axis + 1 :]))
            for width, fill in zip(*pairs, strict=True)
        )
        array = concatenate([before, array, after], axis, dtype=array.dtype)
    return array.copied()


@implements("setitem")
def assign(array: Traced, key: Any, value: Any) -> None:
    array.accept(value, key)
    given = as_operand(array.recording, value)
    if type(given) is not Traced:
        (cells := np.empty(np.shape(given), array.dtype))[...] = (
            value if type(value) in (*NUMBERS, list, tuple) else given
        )
        given = cells
    part = converted(as_traced(array.recording, given), array.dtype)
    if isinstance(key, np.ndarray | np.bool) and key.dtype == bool and not part.ndim:
        mask = as_traced(array.recording, key)
        if mask.ndim > array.ndim or not all(
            array.recording.conditions.holds(a - b, "==") for a, b in zip(mask.dims, array.dims, strict=False)
        ):
            raise ShapeError(f"a mask of shape {show_shape(mask.dims)} does not fit shape {show_shape(array.dims)}")
        chosen: Any = np.where(mask[(..., *[None] * (array.ndim - mask.ndim))], part, array)
        return array.assign(converted(chosen, array.dtype).cells)
    entries = basic_key(array, key)
    target = stack_of(View(whole(array.dims))[entries])
    while part.ndim > len(target.shape) and part.dims[0] == 1:
        part = part[0, ...]
    part, old = broadcast(part, array.recording.note(target).shape), array.cells
    if 0 not in target.shape:
        rest = [
            (_within(View(whole(array.dims)), own), array.copied(_within(array.layout, own)))
            for own in _complement(array, entries)
        ]
        rest = [(view, cells) for view, cells in rest if 0 not in cells.dims]
        in_order = (
            not rest and target.levels == whole(target.shape).levels and product(target.shape) == product(array.dims)
        )
        old = (
            part.copied(part.layout.reshape(array.dims)) if in_order else _pieced([(View(target), part), *rest])
        ).cells
    return array.assign(old)


def _complement(array: Traced, entries: tuple[Any, ...]) -> Iterator[_Spans]:
    """Parts that between them have each cell that the key does not.

    For each axis they are the cells before, after and between those that are chosen, within the choice on earlier axes.
    """
    named = [entry for entry in entries if entry is not None]
    at = next((k for k, entry in enumerate(named) if entry is ...), len(named))
    named[at : at + 1] = [slice(None)] * (array.ndim - len(named) + (at < len(named)))
    chosen: _Spans = []
    for size, entry in zip(array.dims, named, strict=True):
        line = View(whole((size,)))[entry]
        ((count, stride, _, _),), first = stack_of(line if line.ndim else line[None]).levels[-1]
        if not isinstance(stride, int):
            raise array.recording.refuse("a symbolic step", "give the input a fixed size")
        step, first = max(abs(stride), 1), first + (count - 1) * min(stride, 0)
        array.recording.require(count - (step > 1))
        stop = first + (count - 1) * step + 1
        for terms, start in (
            ([(first, 1)], 0),
            ([(size - stop, 1)], stop),
            ([(count - 1, step), (step - 1, 1)], first + 1),
        ):
            if all(extent != 0 for extent, _ in terms):
                yield [*chosen, (terms, start)]
        chosen.append(([(count, step)], first))


def _within(view: View, spans: _Spans) -> View:
    for axis, (terms, start) in enumerate(spans):
        (count, step), *inner = terms
        view = (
            view.narrow(axis, start, count) if step == 1 and not inner else view.affine(terms, axis=axis, offset=start)
        )
    return view


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    recording = recording_of(dst, src, where)
    if type(dst) is not Traced:
        raise recording.refuse("a plain array as the target", "make the target with np.zeros_like(x, shape=...)")
    np.copyto(np.ones((), dst.dtype), sample(as_operand(recording, src)), casting)
    assign(dst, ..., src if where is True else np.where(where, full_like(dst, src), dst))


implements("fill")(lambda array, value: assign(array, ..., value))


@implements(np.diff)
def diff(a: Traced, n: int = 1, axis: int = -1) -> Any:
    before: Any = (slice(None),) * axis_number(axis, a.ndim)
    if n < 0:
        raise ShapeError(f"the order must not be negative, and is {n}")
    for _ in range(n):
        a = (np.not_equal if a.dtype == bool else np.subtract)(a[(*before, slice(1, None))], a[(*before, slice(-1))])
    return a
