"""NumPy's functions that only move data. Each becomes a view."""

import operator
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from viewstack.errors import ShapeError
from viewstack.expr.core import Dim, product
from viewstack.expr.declare import as_int
from viewstack.expr.division import divide
from viewstack.expr.facts import minimum
from viewstack.expr.text import show
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.keys import basic_key
from viewstack.frontends.numpy.operands import as_traced, broadcast_shape, converted, recording_of
from viewstack.frontends.numpy.paths import followed
from viewstack.frontends.numpy.sizes import Size
from viewstack.frontends.numpy.table import OUTSIDE, implements
from viewstack.graph.boundary import Boundary
from viewstack.graph.dtypes import holds_exactly
from viewstack.graph.nodes import Operand
from viewstack.views.arguments import axis_number, distinct_axes, is_sequence, items, one_each, pair
from viewstack.views.construct import whole
from viewstack.views.stack import row_major
from viewstack.views.view import View, stack_of

# A roll by up to this many cells reads a boundary of this width, which the other rolls of the same axis share.
_NEAR = 8
_BY_MEMORY = "use 'C' or 'F', which do not depend on the array's memory"


def _whole_number(value: Any, what: str) -> int:
    """NumPy counts a bool as one."""
    return int(value) if type(value) is bool else as_int(value, what)


@implements(np.reshape)
def reshape(a: Traced, /, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Traced:
    if order in ("F", "f"):
        return transpose(reshape(transpose(a), items(shape, "the shape")[::-1], copy=copy))
    if order not in ("C", "c", None):
        raise a.recording.refuse(f"order={order!r}", _BY_MEMORY)
    sizes = tuple(-1 if type(size) is int and size < 0 else size for size in items(shape, "the shape"))
    view = a.layout.reshape(sizes)
    new = stack_of(view).shape
    if copy:
        return a.copied(view).as_scalar(a.is_scalar)
    # Any layout lets axes be split.
    if set(accumulate(a.dims, operator.mul)) <= {1, *accumulate(new, operator.mul)}:
        return a.moved(lambda old: old.reshape(new)).as_scalar(a.is_scalar)
    return view_if(a, view, lambda strided: len(stack_of(strided.reshape(new)).levels) == 1)


def view_if(a: Traced, view: View, is_a_view: Callable[[View], bool]) -> Traced:
    """A reshape that NumPy makes a view or a copy, by the strides. `is_a_view` is given those, if they are known."""
    new = stack_of(view).shape
    strided = followed(whole(a.memory.shape), a.path) if a.memory.is_row_major else None
    if strided is None or len(strided.levels) > 1:
        return a.maybe_copied(view)
    if is_a_view(View(strided)):
        return a.moved(lambda old: old.reshape(new))
    if strided.symbols:
        return a.maybe_copied(view)
    copy = a.copied(view)
    copy.memory.is_row_major = True
    return copy


def is_dense(strided: View) -> bool:
    (level,) = stack_of(strided).levels
    return list(level.axes) == row_major(level.shape)


@implements("reshape")
def reshape_method(a: Traced, shape: Any, *more: Any, order: Any = "C", copy: bool | None = None) -> Traced:
    return reshape(a, (shape, *more) if more else shape, order, copy=copy)


@implements(np.ravel)
def ravel(a: Traced, order: Any = "C") -> Traced:
    if order in ("F", "f"):
        return ravel(transpose(a))
    if order not in ("C", "c", None):
        raise a.recording.refuse(f"order={order!r}", _BY_MEMORY)
    return view_if(a, a.layout.reshape((product(a.dims),)), is_dense)


@implements("flatten")
def flatten(a: Traced, order: Any = "C") -> Traced:
    return ravel(a.copied(), order).copied()


@implements(np.copy)
def copy(a: Traced, order: Any = "K", subok: bool = False) -> Traced:
    """The order of a result in memory is no part of its meaning."""
    return a.copied()


@implements("copy")
def copy_method(a: Traced, order: Any = "C") -> Traced:
    return a.copied().as_scalar(a.is_scalar)


@implements("astype", np.astype)
def astype(a: Traced, dtype: Any, order: Any = "K", casting: Any = "unsafe", *, copy: bool = True) -> Traced:
    np.ones(0, a.dtype).astype(dtype, casting=casting)
    if casting == "same_value" and not holds_exactly(a.dtype, np.dtype(dtype)):
        raise a.recording.refuse("casting='same_value'", "it depends on the values, so check them outside the function")
    if not copy and a.dtype == dtype and not a.is_scalar:
        return a if order == "K" else a.maybe_copied()
    return converted(a, dtype).as_scalar(a.is_scalar)


@implements(np.transpose)
def transpose(a: Traced, axes: Any = None) -> Traced:
    order = None if axes is None else tuple(items(axes, "the axes"))
    return a.moved(lambda view: view.T if order is None else view.permute(order)).as_scalar(a.is_scalar)


@implements("transpose")
def transpose_method(a: Traced, axes: Any = None, *more: int) -> Traced:
    return transpose(a, (axes, *more) if more else axes)


@implements(np.swapaxes)
def swapaxes(a: Traced, axis1: int, axis2: int) -> Traced:
    return a.moved(lambda view: view.swapaxes(axis1, axis2))


@implements(np.matrix_transpose)
def matrix_transpose(x: Traced) -> Traced:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: Traced, source: Any, destination: Any) -> Traced:
    places, axes = distinct_axes(destination, a.ndim), distinct_axes(source, a.ndim)
    if len(places) != len(axes):
        raise ShapeError(f"{len(axes)} axes cannot move to {len(places)} places")
    moved = dict(zip(places, axes, strict=True))
    rest = (axis for axis in range(a.ndim) if axis not in moved.values())
    return transpose(a, [moved[place] if place in moved else next(rest) for place in range(a.ndim)])


@implements(np.flip)
def flip(m: Traced, axis: Any = None) -> Traced:
    axes = None if axis is None else distinct_axes(axis, m.ndim)
    return m.moved(lambda view: view.flip(axes)).as_scalar()


implements(np.flipud)(lambda m: flip(m, 0))
implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.rot90)
def rot90(m: Traced, k: int = 1, axes: Any = (0, 1)) -> Traced:
    first, second = distinct_axes(pair(axes, "the axes"), m.ndim)
    for _ in range(_whole_number(k, "the number of turns") % 4):
        m = swapaxes(flip(m, second), first, second)
    return m.moved(())


@implements(np.expand_dims)
def expand_dims(a: Traced, axis: Any) -> Traced:
    new = distinct_axes(axis, rank := a.ndim + len(items(axis, "the axes")))
    return a.moved(basic_key(tuple(None if k in new else slice(None) for k in range(rank))))


@implements(np.squeeze)
def squeeze(a: Traced, axis: Any = None) -> Traced:
    """With no axis named, the rank would depend on the sizes, so a symbolic one must not be 1."""
    for size in a.dims if axis is None else ():
        if not isinstance(size, int):
            a.recording.require(size - 1, "!=")
    return a.moved(lambda view: view.squeeze(axis)).as_scalar(a.is_scalar)


def with_rank(array: Traced, rank: int) -> Traced:
    """As `np.atleast_1d` and its kin."""
    new: Any = {3: [(0, 1, 2), (0, 2), (2,)], 2: [(0, 1), (0,)], 1: [(0,)]}[rank]
    return expand_dims(array, new[array.ndim]) if array.ndim < rank else array


def _atleast(rank: int, *arrays: Any) -> Any:
    found = tuple(with_rank(as_traced(recording_of(*arrays), own), rank) for own in arrays)
    return found if len(found) > 1 else found[0]


implements(np.atleast_1d)(partial(_atleast, 1))
implements(np.atleast_2d)(partial(_atleast, 2))
implements(np.atleast_3d)(partial(_atleast, 3))


@implements(np.broadcast_to)
def broadcast_to(array: Traced, shape: Any, subok: bool = False) -> Traced:
    sizes = tuple(items(shape, "the shape"))
    return array.moved(lambda view: view.expand(sizes), "a broadcast array")


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Traced, ...]:
    arrays = [as_traced(recording_of(*args), value) for value in args]
    return tuple(broadcast_to(array, broadcast_shape(own.dims for own in arrays)) for array in arrays)


@implements(np.diagonal)
def diagonal(a: Traced, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Traced:
    return a.moved(lambda view: view.diagonal(offset, axis1, axis2), "a diagonal")


@implements(sliding_window_view)
def windows(x: Traced, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False) -> Traced:
    sizes = tuple(items(window_shape, "the window"))
    axes = range(x.ndim) if axis is None else [axis_number(own, x.ndim) for own in items(axis, "the axes")]
    if len(sizes) != len(axes):
        raise ShapeError(f"the window has {len(sizes)} sizes for {len(axes)} axes")

    def slide(view: View) -> View:
        for size, along in zip(sizes, axes, strict=True):
            view = view.window(size, axis=along)
        return view

    return x.moved(slide, "a window view")


@implements(np.repeat)
def repeat(a: Traced, repeats: Any, axis: int | None = None) -> Traced:
    if type(repeats) is not Size and (type(repeats) is Traced or np.size(repeats) != 1):
        raise a.recording.refuse("a count for each cell", OUTSIDE)
    a, count = ravel(a) if axis is None or not a.ndim else a, items(repeats, "the count")[0]
    return a.copied(a.layout.repeat(count, axis or 0))


@implements(np.tile)
def tile(A: Traced, reps: Any) -> Traced:
    return A.copied(A.layout.tile(reps))


def extended(array: Traced, mode: str, widths: Any) -> Traced:
    """With a boundary around it."""
    boundary, cells = Boundary(mode, tuple((operator.index(a), operator.index(b)) for a, b in widths)), array.cells
    for size, sides in zip(array.dims, boundary.widths, strict=True):
        array.recording.require(size - any(sides))
    inner = (
        cells.value
        if cells.view == whole(cells.view.source)
        else array.recording.copy(cells.operand(), cells.dtype).value
    )
    operand = Operand(inner, whole(boundary.around(array.dims)), boundary=boundary)
    return Traced(array.recording, array.recording.copy(operand, array.dtype))


@implements(np.roll)
def roll(a: Traced, shift: Any, axis: Any = None) -> Traced:
    if axis is None:
        return reshape(roll(ravel(a), shift, 0), a.dims).copied().as_scalar(False)
    shifts, axes, moves = items(shift, "the shift"), items(axis, "the axes"), dict[int, Any]()
    count = len(shifts) if len(axes) == 1 else len(axes)
    for given, step in zip(one_each(axes, count, "the axes"), one_each(shifts, count, "the shift"), strict=True):
        rolled = axis_number(given, a.ndim)
        moves[rolled] = moves.get(rolled, 0) + (step if type(step) is Size else _whole_number(step, "the shift"))
    proves = a.recording.conditions.facts.proves
    near = {k for k, step in moves.items() if type(step) is int and abs(step) <= _NEAR and proves(a.dims[k] - 1)}
    sizes, near = a.dims, near if a.recording.has_boundaries else set()
    view = (a := extended(a, "circular", [(_NEAR * (k in near),) * 2 for k in range(a.ndim)]) if near else a).layout
    for k, step in moves.items():
        view = view.narrow(k, _NEAR - step, sizes[k]) if k in near else view.roll(step, k)
    return a.copied(view)


@implements(np.array_split)
def array_split(ary: Traced, indices_or_sections: Any, axis: int = 0) -> Any:
    axis, facts = axis_number(axis, ary.ndim), ary.recording.conditions.facts

    def between(start: Any, stop: Any) -> Traced:
        return ary.moved(basic_key((*[slice(None)] * axis, slice(start, stop))))

    if is_sequence(indices_or_sections):
        ends = [0, *indices_or_sections, None]
        return ary.recording.pieces(lambda k: between(ends[k], ends[k + 1]), len(ends) - 1)
    count = _section_count(indices_or_sections)
    length, longer = divide(ary.dims[axis], count, facts)

    def start_of(k: int) -> Dim | None:
        return k * length + minimum(k, longer, facts) if 0 < k < count else None

    return ary.recording.pieces(lambda k: between(start_of(k), start_of(k + 1)), count)


def _section_count(sections: Any) -> int:
    if (count := _whole_number(sections, "the number of sections")) < 1:
        raise ShapeError("the number of sections must be at least 1")
    return count


@implements(np.split)
def split(ary: Traced, indices_or_sections: Any, axis: int = 0) -> Any:
    """Equal sections are the rows of a reshape, which can undo a tile where a slice cannot."""
    if is_sequence(indices_or_sections):
        return array_split(ary, indices_or_sections, axis)
    axis, count, conditions = axis_number(axis, ary.ndim), _section_count(indices_or_sections), ary.recording.conditions
    if not conditions.holds(divide(ary.dims[axis], count, conditions.facts)[1], "=="):
        raise ShapeError(f"an axis of size {show(ary.dims[axis])} does not split into {count} equal sections")
    rows = ary.moved(lambda view: view.reshape((count, -1), axes=(axis, axis + 1)))
    return ary.recording.pieces(lambda k: rows[(*[slice(None)] * axis, k)], count)


@implements(np.vsplit)
def vsplit(ary: Traced, indices_or_sections: Any) -> Any:
    if ary.ndim < 2:
        raise ShapeError(f"vsplit needs at least 2 axes, not {ary.ndim}")
    return split(ary, indices_or_sections, 0)


@implements(np.unstack)
def unstack(x: Traced, /, *, axis: int = 0) -> Any:
    axis = axis_number(axis, x.ndim)
    return x.recording.pieces(lambda k: x[(*[slice(None)] * axis, k)], x.shape[axis], tuple)


implements(np.hsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 1 if ary.ndim > 1 else 0))
implements(np.dsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 2))
implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)
implements(np.size)(lambda a, axis=None: a.size if axis is None else a.shape[axis])
implements(np.iscomplexobj)(lambda x: x.dtype.kind == "c")


def _triangle(keep: Callable[[View, Any], View], m: Traced, k: Any = 0) -> Traced:
    """Zeros are the padding of a view."""
    view = stack_of(keep(View(m.cells.view), k))
    return Traced(m.recording, m.recording.copy(Operand(m.cells.value, view), m.dtype))


tril = implements(np.tril)(partial(_triangle, View.tril))
triu = implements(np.triu)(partial(_triangle, View.triu))


def padded(array: Traced, widths: Any, fill: Any) -> Traced:
    """With the same value, a scalar of its dtype, on every side."""
    operand = Operand(array.cells.value, stack_of(View(array.cells.view).pad(widths)), fill=fill.tobytes())
    return Traced(array.recording, array.recording.copy(operand, array.dtype))
