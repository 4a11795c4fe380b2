"""Reading and writing an array by any key. An index that is an array is a lookup, which is checked when it runs."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from viewstack.errors import OutOfRangeError, ShapeError
from viewstack.expr.text import show_shape
from viewstack.frontends.numpy import lookups
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.functions.assignment import assign_all, assignable_value
from viewstack.frontends.numpy.functions.movement import ravel
from viewstack.frontends.numpy.keys import basic_key
from viewstack.frontends.numpy.masks import Selection, selection
from viewstack.frontends.numpy.memory import Picked
from viewstack.frontends.numpy.operands import as_target, as_traced, broadcast, converted, recording_of
from viewstack.frontends.numpy.recording import Cells
from viewstack.frontends.numpy.sizes import Size, size_of
from viewstack.frontends.numpy.table import implements
from viewstack.views.arguments import axis_number
from viewstack.views.construct import whole
from viewstack.views.stack import Shape
from viewstack.views.view import View

_ALL = slice(None)
_ADVANCED = (Traced, Selection, np.ndarray, list, tuple, range, bool, np.bool)


class _Advanced(NamedTuple):
    """A key as a view of the array, and arrays that index its `axes`. A mask has all of those.

    The axes of the indices come at `first` in the result.
    """

    view: Traced
    indices: list[Any]
    axes: list[int]
    first: int

    @property
    def order(self) -> list[int]:
        """That of the view's axes in which the indexed ones are together."""
        others = [axis for axis in range(self.view.ndim) if axis not in self.axes]
        return [*others[: self.first], *self.axes, *others[self.first :]]

    @property
    def mask(self) -> Any:
        """The one index, if it is a mask that keeps its place."""
        is_alone = len(self.indices) == 1 and self.first == min(self.axes, default=self.first)
        return self.indices[0] if is_alone and self.indices[0].dtype == bool else None


def _entries(key: Any) -> tuple[Any, ...]:
    return key if type(key) is tuple else (key,)


def _is_basic(entries: tuple[Any, ...]) -> bool:
    return not any(type(entry) in _ADVANCED for entry in entries)


@implements("getitem")
def index(array: Traced, key: Any) -> Any:
    entries = _entries(key)
    if _is_basic(entries):
        return array.moved(basic_key(entries)).as_scalar(not any(entry is ... for entry in entries))
    advanced = _advanced(array, entries)
    if type(advanced.mask) is Traced:
        return selection(advanced.view, advanced.mask, advanced.first)
    chosen = next((entry for entry in advanced.indices if type(entry) is Selection), None)
    if chosen is None and advanced.view.ndim > len(advanced.axes) and all(map(_is_an_integer, advanced.indices)):
        return _picked(advanced)
    if chosen is None:
        return _looked_up(advanced).as_scalar(not any(entry is ... for entry in entries))
    # Where the mask does not hold, an index may be anything.
    indices = [np.where(chosen.chosen, chosen.aligned(entry), 0) for entry in advanced.indices]
    if 0 in array.dims or any(entry.dtype == bool for entry in advanced.indices):
        chosen.refuse()
    trailing = chosen.trailing + advanced.view.ndim - len(advanced.axes) - advanced.first
    return Selection(_looked_up(advanced._replace(indices=indices)), chosen.mask, trailing)


@implements("setitem")
def assign(array: Traced, key: Any, value: Any) -> None:
    entries = _entries(key)
    if _is_basic(entries):
        if type(value) is Selection:
            value.refuse()
        assign_all(array.moved(basic_key(entries)), value)
        return
    advanced = _advanced(array, entries)
    view, mask = advanced.view, advanced.mask
    for entry in advanced.indices:
        if type(entry) is Selection:
            entry.refuse()
    # Through a mask of every axis, NumPy reads cells that it has already written.
    is_shared = type(value) is Traced and value.ndim and value.memory is array.memory
    if is_shared and mask is not None and mask.ndim == view.ndim:
        raise array.recording.refuse("a mask, and a value that is a view of its target", "assign a .copy() of that")
    new = value if type(value) is Selection else assignable_value(view, value)
    if type(mask) is Traced or (mask is not None and type(new) is Traced and not new.ndim):
        assign_all(view, selection(view, as_traced(array.recording, mask), advanced.first).assigned(new))
    elif isinstance(new, Selection) and type(new) is Selection:
        new.refuse()
    else:
        assign_all(view, _updated(advanced, new))  # type: ignore[arg-type]


def _is_an_integer(entry: Any) -> bool:
    return type(entry) is Traced and entry.is_scalar and entry.dtype != bool


def _picked(advanced: _Advanced) -> Traced:
    """To NumPy a scalar is a basic index, so the result is a view."""
    view = advanced.view

    def write(cells: Cells) -> None:
        view.assign(_updated(advanced, Traced(view.recording, cells)).cells)

    memory = Picked(view.recording, view.memory, lambda: _looked_up(advanced).cells, write)
    return Traced.of_memory(view.recording, memory, view.read_only)


def _advanced(array: Traced, entries: tuple[Any, ...]) -> _Advanced:
    """Beside an array an integer is an index too, in that it can keep two others apart."""
    entries = tuple(_as_index(entry) if type(entry) in _ADVANCED else entry for entry in entries)
    counts = [_axes_taken(entry) for entry in entries]
    if sum(counts) > array.ndim:
        raise OutOfRangeError(f"{sum(counts)} indices are too many for shape {show_shape(array.dims)}")
    key, indices, axes, places, position, first = list[Any](), [], list[int](), [], 0, -1
    for place, (entry, count) in enumerate(zip(entries, counts, strict=True)):
        is_array = type(entry) in _ADVANCED
        if is_array or not (entry is None or entry is ... or type(entry) is slice):
            places.append(place)
            first = position if first < 0 else first
        if is_array and not count and type(entry) is np.ndarray:
            # True and False take all or none of a new axis.
            key.append(None)
            indices.append(np.zeros(int(entry), np.intp))
            axes.append(position)
            position += 1
        elif is_array:
            key += [_ALL] * count
            indices.append(entry)
            axes += range(position, position + count)
            position += count
        else:
            key.append(entry)
            position += array.ndim - sum(counts) if entry is ... else entry is None or type(entry) is slice
    is_together = places[-1] - places[0] < len(places)
    return _Advanced(array.moved(basic_key(tuple(key))), indices, axes, first if is_together else 0)


def _as_index(entry: Any) -> Any:
    if type(entry) not in (Traced, Selection, np.ndarray):
        entry = np.asarray(entry)
        entry = entry if entry.size else entry.astype(np.intp)
    if entry.dtype.kind not in "biu":
        raise OutOfRangeError(f"an array that is an index must have integers or booleans, not {entry.dtype}")
    return entry


def _axes_taken(entry: Any) -> int:
    if entry is None or entry is ...:
        return 0
    return entry.ndim if type(entry) in _ADVANCED and entry.dtype == bool else 1


def _flat_index(advanced: _Advanced) -> Traced:
    """The position among the cells of the indexed axes."""
    view, sizes = advanced.view, [advanced.view.dims[axis] for axis in advanced.axes]
    indices: list[Any] = []
    for entry in advanced.indices:
        if entry.dtype != bool:
            indices.append(entry)
        elif type(entry) is Traced:
            raise view.recording.refuse(
                "a mask beside another index", "index by the others first, and then by the mask"
            )
        else:
            fitted = zip(entry.shape, sizes[len(indices) :], strict=False)
            if not all(view.recording.conditions.holds(a - b, "==") for a, b in fitted):
                raise OutOfRangeError(f"a mask of shape {entry.shape} does not fit shape {show_shape(view.dims)}")
            indices += entry.nonzero()
    if any(type(entry) is Traced for entry in indices) or not all(isinstance(size, int) for size in sizes):
        return lookups.flat_index([as_traced(view.recording, entry) for entry in indices], sizes, wraps=True)
    flat = np.zeros((), np.int64)
    for entry, size in zip(np.broadcast_arrays(*indices), sizes, strict=True):
        assert isinstance(size, int)
        if (outside := (entry < -size) | (entry >= size)).any():
            raise OutOfRangeError(f"the index {entry[outside][0]} is outside an axis of size {size}")
        flat = flat * size + entry.astype(np.int64) % max(size, 1)
    return as_traced(view.recording, np.asarray(flat))


def _shapes(advanced: _Advanced) -> tuple[Shape, Shape]:
    """Those of the axes before the indexed ones and after them, once they are together."""
    dims = tuple(advanced.view.dims[axis] for axis in advanced.order)
    return dims[: advanced.first], dims[advanced.first + len(advanced.axes) :]


def _looked_up(advanced: _Advanced) -> Traced:
    flat, view, first = _flat_index(advanced), advanced.view, advanced.first
    table = view.layout.permute(advanced.order).reshape(-1, axes=(first, first + len(advanced.axes)))
    evenly = _as_slice(flat)
    if evenly is not None:
        return view.copied(table[(*[_ALL] * first, evenly)].reshape(flat.dims, axes=(first, first + 1)))
    return lookups.take(view.copied(table), flat, first)


def _as_slice(flat: Traced) -> slice | None:
    """Of constant indices that are evenly spaced."""
    constant = flat.recording.constant_under(flat.cells)
    if constant is None or constant.shape != flat.dims or 0 in flat.dims:
        return None
    positions = constant.cells().ravel()
    start, last = int(positions[0]), int(positions[-1])
    step = int(positions[1]) - start if len(positions) > 1 else 1
    if not step or (np.diff(positions) != step).any():
        return None
    return slice(start, last + step if last + step >= 0 else None, step)


def _updated(advanced: _Advanced, values: Traced) -> Traced:
    flat, view, first = _flat_index(advanced), advanced.view, advanced.first
    before, after = _shapes(advanced)
    shape = *before, *flat.dims, *after
    while values.ndim > len(shape) and values.dims[0] == 1:
        values = values[0, ...]
    values, flat = broadcast(values, shape), ravel(flat)
    rows = values.copied(values.layout.reshape((*before, *flat.dims, *after)))
    region = View(whole(view.dims)).permute(advanced.order).reshape(-1, axes=(first, first + len(advanced.axes)))
    return lookups.put(view, region, flat, rows, first)


@implements(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    recording = recording_of(a, indices)
    table = as_traced(recording, a)
    table = ravel(table) if axis is None or not table.ndim else table
    axis = axis_number(axis or 0, table.ndim)
    chosen: Any = (
        indices if type(indices) is Traced else indices.traced() if type(indices) is Size else _as_index(indices)
    )
    chosen = chosen.astype(np.intp) if chosen.dtype == bool else _as_index(chosen)
    if mode not in ("raise", "wrap", "clip"):
        raise ShapeError(f"the mode must be 'raise', 'wrap' or 'clip', not {mode!r:.40}")
    if mode != "raise" and table.dims[axis] != 0:
        size, chosen = size_of(recording, table.dims[axis]), converted(as_traced(recording, chosen), "int64")
        chosen = chosen % size if mode == "wrap" else np.clip(chosen, 0, size - 1)
    return index(table, (*[_ALL] * axis, chosen)).copied().as_scalar()


def _along(array: Traced, indices: Traced, axis: int) -> tuple[Any, ...]:
    """The key that has these indices for one axis, and each cell's own place for the others."""
    if indices.dtype.kind not in "iu":
        raise OutOfRangeError(f"the indices must be integers, not {indices.dtype}")
    if indices.ndim != array.ndim:
        raise ShapeError(f"the indices must have {array.ndim} axes, as the array does, not {indices.ndim}")
    axis = axis_number(axis, array.ndim)
    shapes: Sequence[Shape] = [(size, *[1] * (array.ndim - 1 - k)) for k, size in enumerate(array.dims)]
    return tuple(indices if k == axis else lookups.positions(array.recording, shape) for k, shape in enumerate(shapes))


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    array, chosen = (as_traced(recording_of(arr, indices), value) for value in (arr, indices))
    array = ravel(array) if axis is None else array
    return index(array, _along(array, chosen, axis or 0))


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    array = as_target(recording_of(arr, indices, values), arr)
    assign(array, _along(array, as_traced(array.recording, indices), operator.index(axis)), values)
