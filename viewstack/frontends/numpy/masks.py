"""`a[mask]` has a size that depends on data. It stands here for all of `a`, until it is assigned or reduced."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from viewstack.errors import OutOfRangeError
from viewstack.expr.text import show_shape
from viewstack.frontends.numpy.array import Operators, Traced
from viewstack.frontends.numpy.lookups import checked
from viewstack.frontends.numpy.operands import as_operand, as_traced, broadcast, converted
from viewstack.frontends.numpy.refusals import PlainArrayError, TraceError, users_line
from viewstack.frontends.numpy.table import IMPLEMENTATIONS
from viewstack.graph.dtypes import neutral
from viewstack.views.arguments import distinct_axes

_ELEMENTWISE = frozenset(("ufunc.__call__", "pow", "astype", "copy", np.astype, np.where, np.clip, np.round, np.around))
_EXTREMES = {np.max: "max", np.amax: "max", np.min: "min", np.amin: "min"}
_REDUCTIONS = frozenset((np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all, *_EXTREMES))
_REDUCTIONS |= {np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd}
_CHOSEN = "the cells that a mask chooses, whose number depends on data"
_KEEP_THE_SHAPE = "keep the array's shape, and choose its cells with np.where"


class Selection(Operators):
    """The cells of `values` at which `mask` holds. The mask has some of their axes, and `trailing` others follow."""

    __slots__ = ("is_shared", "line", "mask", "recording", "trailing", "values")

    def __init__(self, values: Traced, mask: Traced, trailing: int) -> None:
        self.recording, self.values, self.mask, self.trailing = values.recording, values, mask.copied(), trailing
        self.line, self.is_shared = users_line(), False

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def ndim(self) -> int:
        return self.values.ndim - self.mask.ndim + 1

    @property
    def chosen(self) -> Traced:
        """The mask, with axes that line up with those of the values."""
        return self.mask[(..., *[None] * self.trailing)]  # type: ignore[no-any-return]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def refuse(self, *_: object, **__: object) -> NoReturn:
        raise self.recording.refuse(_CHOSEN, _KEEP_THE_SHAPE)

    def refuse_as_a_result(self) -> NoReturn:
        raise TraceError(f"cannot return {_CHOSEN}: {_KEEP_THE_SHAPE}\n  at {self.line}")

    def _plain(self, *_: object, **__: object) -> NoReturn:
        raise self.recording.refuse(_CHOSEN, _KEEP_THE_SHAPE, PlainArrayError)

    __len__ = __iter__ = __bool__ = __float__ = __int__ = __format__ = __str__ = refuse
    __array__ = __index__ = _plain

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self.refuse()

    def has_the_mask_of(self, other: "Selection") -> bool:
        return self.mask.cells.bare == other.mask.cells.bare

    def aligned(self, operand: Any) -> Any:
        """What broadcasts with all the values, as the operand does with those that are chosen."""
        if type(operand) is Selection:
            if not (self.has_the_mask_of(operand) and self.trailing == operand.trailing):
                self.refuse()
            return operand.values
        if type(operand) not in (Traced, np.ndarray, list, tuple):
            return operand
        array = as_operand(self.recording, operand)
        if array.ndim <= self.trailing:
            return array
        axis = array.ndim - self.trailing - 1
        if as_traced(self.recording, array).dims[axis] != 1:
            self.refuse()
        return array[(*[slice(None)] * axis, 0, *[None] * self.mask.ndim, ...)]

    def like(self, values: Traced) -> "Selection":
        return Selection(values, self.mask, self.trailing)

    def assigned(self, value: Any) -> Traced:
        """All the values, with another in the place of each that is chosen."""
        new = converted(as_traced(self.recording, self.aligned(value)), self.dtype)
        choices = self.chosen, broadcast(new, self.values.dims), self.values
        return converted(IMPLEMENTATIONS["call"](self.recording, np.where, choices, {}), self.dtype)


def selection(array: Traced, mask: Traced, axis: int) -> Selection:
    """The mask has the array's axes from this one on."""
    sizes, holds = array.dims[axis : axis + mask.ndim], array.recording.conditions.holds
    if len(sizes) != mask.ndim or not all(holds(a - b, "==") for a, b in zip(mask.dims, sizes, strict=True)):
        raise OutOfRangeError(f"a mask of shape {show_shape(mask.dims)} does not fit shape {show_shape(array.dims)}")
    return Selection(array.copied(), mask, array.ndim - axis - mask.ndim)


def call_with_selections(first: Selection, key: object, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if key in ("getitem", "setitem") and type(args[0]) is Traced:
        return IMPLEMENTATIONS[key](*args)
    if key == "getitem" and args[0] is first:
        return _indexed(first, args[1] if type(args[1]) is tuple else (args[1],))
    if key in _REDUCTIONS and args[0] is first and len(args) <= 2 and kwargs.keys() <= {"axis", "dtype", "ddof"}:
        return _reduced(first, key, *args[1:], **kwargs)
    out = kwargs.pop("out", ()) if key == "ufunc.__call__" else ()
    if (
        key not in _ELEMENTWISE
        or "out" in kwargs
        or "where" in kwargs
        or "copy" in kwargs
        or any(target is not first for target in out)
    ):
        first.refuse()
    if out and first.is_shared:
        first.refuse()
    if out:
        # It is a copy, so `+=` changes only this one.
        kwargs["out"] = (first.values.copied(),)
    options = {name: value if name == "out" else first.aligned(value) for name, value in kwargs.items()}
    result = IMPLEMENTATIONS["call"](first.recording, key, list(map(first.aligned, args)), options)
    if out:
        first.values = result
        return first
    return tuple(map(first.like, result)) if type(result) is tuple else first.like(result)


def _indexed(cells: Selection, key: tuple[Any, ...]) -> Selection:
    """Only the axes after the mask's can be. The result may be a view, so neither is written from then on."""
    count = cells.ndim - cells.trailing
    if key and key[0] is ...:
        key = *[slice(None)] * (cells.ndim - len(key) + 1), *key[1:]
    takes_all = len(key) >= count and all(type(entry) is slice and entry == slice(None) for entry in key[:count])
    arrays = [entry for entry in key[count:] if type(entry) is not slice]
    is_simple = all(type(entry) is int for entry in arrays) or (len(arrays) == 1 and type(arrays[0]) is not Selection)
    leading = cells.values.ndim - cells.trailing
    values = cells.values[(*[slice(None)] * leading, *key[count:])] if takes_all and is_simple else None
    if type(values) is not Traced:
        cells.refuse()
    result = Selection(values, cells.mask, values.ndim - leading)
    cells.is_shared = result.is_shared = True
    return result


def _reduced(cells: Selection, function: Any, axis: Any = None, **options: Any) -> Any:
    place = cells.ndim - cells.trailing - 1
    axes = range(cells.ndim) if axis is None else distinct_axes(axis, cells.ndim)
    if place not in axes:
        cells.refuse()
    others = (k if k < place else k + cells.mask.ndim - 1 for k in axes if k != place)
    reduced = *range(place, place + cells.mask.ndim), *others
    if function not in _EXTREMES:
        return function(cells.values, reduced, where=cells.chosen, **options)
    if 0 in cells.values.dims:
        cells.refuse()
    found = function(
        cells.values, reduced, where=cells.chosen, initial=neutral(_EXTREMES[function], cells.dtype), **options
    )
    return checked(found, ~cells.mask.any(), "empty").as_scalar()
