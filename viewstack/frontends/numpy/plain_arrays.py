"""What stands for a plain array, such as that of `np.zeros`. NumPy computes with it until a traced value is written."""

import operator
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from viewstack.backends.arrays import strided
from viewstack.frontends.numpy.array import Deferred, Traced
from viewstack.frontends.numpy.calls import WRITERS
from viewstack.frontends.numpy.floats import Float
from viewstack.frontends.numpy.masks import Selection
from viewstack.frontends.numpy.operands import STORING
from viewstack.frontends.numpy.recording import Recording
from viewstack.frontends.numpy.sizes import Size
from viewstack.frontends.numpy.table import CONSTRUCTORS, dispatch_function, dispatch_ufunc
from viewstack.graph.dtypes import Array

_LAYOUT = frozenset(("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "flags"))
_VIEWS = frozenset(("T", "mT", "real"))
# All their cells are alike.
_FILLERS = frozenset((np.zeros, np.ones, np.empty, np.zeros_like, np.ones_like, np.empty_like, np.ndarray))
# Beside a traced array, they give a constant for what is a view of a plain one.
_VIEWERS = frozenset((np.broadcast_arrays, np.atleast_1d, np.atleast_2d, np.atleast_3d))
_WRITING_METHODS = frozenset(("__setitem__", "fill"))


class _Base:
    """The memory of some plain arrays. Once it is `traced`, the cells of `array` are out of date.

    While it `is_uniform` all its cells are as the first. `lent` has what code that is not traced was given of it.
    """

    def __init__(self, recording: Recording, array: Array, is_outside: bool, is_uniform: bool = False) -> None:
        self.recording, self.array, self.is_outside, self.is_uniform = recording, array, is_outside, is_uniform
        self.traced: Traced | None = None
        self.lent: list[Callable[[], object]] = []

    def start_tracing(self) -> None:
        if self.is_outside:
            raise self.recording.refuse("a write to an array from outside the function", STORING)
        if any(reference() is not None for reference in self.lent):
            raise self.recording.refuse("a write to an array that other code holds", "give that code a .copy()")
        cells = self.recording.constant(self.constant(self.array))
        self.traced = Traced(self.recording, cells, read_only="" if self.array.flags.writeable else "a read-only array")
        self.traced.memory.is_row_major = self.array.flags.c_contiguous

    def constant(self, view: Array) -> Array:
        is_uniform = self.is_uniform and view.size and view.dtype == self.array.dtype
        return np.broadcast_to(view[(0,) * view.ndim + (...,)], view.shape) if is_uniform else view


class Plain(NDArrayOperatorsMixin, Deferred):
    """A view of a base. `_follow` makes the same view of the base's traced array."""

    __slots__ = ("_array", "_base", "_follow", "_traced")

    def __init__(self, array: Array, base: _Base, follow: Callable[[Traced], Traced] = lambda traced: traced) -> None:
        for name, value in zip(Plain.__slots__, (array, base, follow, None), strict=True):
            object.__setattr__(self, name, value)

    @classmethod
    def outside(cls, recording: Recording, array: Array) -> "Plain":
        """One that the function did not make, and so may only read."""
        return cls(array, _Base(recording, array, is_outside=True))

    def resolved(self, key: object, is_written: bool) -> Any:
        base = self._base
        if is_written and base.traced is None:
            base.start_tracing()
        if base.traced is None:
            if key in _VIEWERS:
                base.lent.append(lambda: base)
            return base.constant(self._array)
        if self._traced is None:
            object.__setattr__(self, "_traced", self._follow(base.traced))
        return self._traced

    def as_argument(self) -> Any:
        """A compiled function that is called with it traces it, unless it could not be written."""
        return self.resolved(None, not (self._base.is_outside or any(held() is not None for held in self._base.lent)))

    def _lend(self) -> Any:
        """Every view of what this gives keeps that alive."""
        if self._base.traced is not None:
            return self.resolved(None, False)
        array = self._array
        if self._base.is_outside or array.dtype.hasobject:
            return array
        lent = strided(array, array.shape, array.strides, array.flags.writeable)
        self._base.is_uniform = False
        self._base.lent = [*(held for held in self._base.lent if held() is not None), weakref.ref(lent.base)]
        return lent

    def _method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        def call(array: Any, *args: Any, **kwargs: Any) -> Any:
            return getattr(array, name)(*args, **kwargs)

        recording, given = self._base.recording, (self, *args)
        if not has_traced(given, kwargs):
            return with_numpy(recording, call, given, kwargs)
        array = self.resolved(None, name in _WRITING_METHODS)
        if type(array) is not Traced:
            array = Traced(recording, recording.constant(array), read_only="a constant")
        return call(array, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _LAYOUT:
            return getattr(self._array, name)
        if name in _VIEWS and self._base.traced is None:
            return with_numpy(self._base.recording, operator.attrgetter(name), (self,), {})
        return partial(self._method, name) if callable(getattr(np.ndarray, name)) else getattr(self._lend(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        raise self._base.recording.refuse(f"setting the attribute {name} of an array", "make a new array")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        return self._lend().__array__(*args, **kwargs)

    def _as_placeholder(self) -> Any:
        array = self._lend()
        return array._as_placeholder() if type(array) is Traced else array

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
        if has_traced(inputs, kwargs):
            return dispatch_ufunc(self._base.recording, ufunc, method, inputs, kwargs)
        return with_numpy(self._base.recording, getattr(ufunc, method), inputs, kwargs)

    def __array_function__(self, function: Any, _: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if has_traced(args, kwargs):
            return dispatch_function(self._base.recording, function, args, kwargs)
        return with_numpy(self._base.recording, function, args, kwargs)

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))  # type: ignore[index]

    def __deepcopy__(self, _: object) -> Any:
        return self.copy("K")

    __hash__ = None  # type: ignore[assignment]


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: self._method(name, *args, **kwargs)


def _lending(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: getattr(self._lend(), name)(*args, **kwargs)


for _name in ("getitem", "setitem", "pow", "copy", "contains"):
    setattr(Plain, f"__{_name}__", _forwarded(f"__{_name}__"))
for _name in ("bool", "int", "float", "complex", "index", "repr", "str", "format", "reduce_ex"):
    setattr(Plain, f"__{_name}__", _lending(f"__{_name}__"))


def _leaves(value: Any) -> Iterator[Any]:
    if type(value) in (tuple, list):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """A list with nothing to change stays the same object."""
    if type(value) not in (tuple, list):
        return change(value)
    items = [_mapped(item, change) for item in value]
    return value if all(map(operator.is_, items, value)) else type(value)(items)


def _frozen(value: Any, base: _Base) -> Any:
    """The arguments of a call as they are now, but for the views of this base."""
    kind = type(value)
    if kind in (tuple, list):
        return kind(_frozen(item, base) for item in value)
    if kind is dict:
        return {key: _frozen(item, base) for key, item in value.items()}
    if kind is slice:
        return slice(*_frozen((value.start, value.stop, value.step), base))
    return np.array(value) if kind is np.ndarray or (kind is Plain and value._base is not base) else value


def has_traced(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    return any(
        type(leaf) in (Traced, Selection, Float, Size) or (type(leaf) is Plain and leaf._base.traced is not None)
        for leaf in _leaves([*args, *kwargs.values()])
    )


def recording_of_any(values: Sequence[Any]) -> Recording:
    """That of the first value that stands in for an array or a number."""
    found = next(value for value in values if type(value) in (Traced, Selection, Float, Size, Plain))
    return found._base.recording if type(found) is Plain else found.recording  # type: ignore[no-any-return]


def call_numpy(recording: Recording, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """One of NumPy's functions, which by itself would not hand every call with a traced argument to the table."""
    if function is np.ndarray and len(args) <= 2 and kwargs.keys() <= {"shape", "dtype", "order"}:
        function = np.empty
    if not has_traced(args, kwargs):
        return with_numpy(recording, function, args, kwargs)
    if function in CONSTRUCTORS or function in WRITERS or function in (np.take, np.full_like):
        return dispatch_function(recording, function, args, kwargs)
    return function(*args, **kwargs)


def with_numpy(recording: Recording, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A call that has no traced argument. Each array that it gives is new, or is a view of one that it was given."""
    given = [leaf for leaf in _leaves([*args, *kwargs.values()]) if type(leaf) in (Plain, np.ndarray)]

    def call(replacing: Callable[[Plain], Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        def change(leaf: Any) -> Any:
            return replacing(leaf) if type(leaf) is Plain else leaf

        return function(*_mapped(tuple(args), change), **{key: _mapped(value, change) for key, value in kwargs.items()})

    def wrapped(result: Any, position: int | None = None) -> Any:
        if type(result) is not np.ndarray or result.dtype.hasobject:
            return result
        for source in given:
            if type(source) is np.ndarray and np.may_share_memory(result, source):
                return Plain.outside(recording, result)
            if type(source) is Plain and result is source._array:
                return source
            if type(source) is Plain and np.may_share_memory(result, source._array):
                return Plain(result, source._base, partial(follow, position, _frozen((args, kwargs), source._base)))
        if function in (np.empty, np.empty_like):
            result.fill(np.zeros((), result.dtype)[()])
        return Plain(result, _Base(recording, result, False, function in _FILLERS))

    def follow(position: int | None, arguments: Any, traced: Traced) -> Any:
        result = call(lambda plain: plain._follow(traced), *arguments)
        return result if position is None else result[position]

    returned = call(lambda plain: plain._array, args, kwargs)
    gives_a_view = type(returned) is np.ndarray and any(
        type(source) is Plain and returned is not source._array and np.may_share_memory(returned, source._array)
        for source in given
    )
    for source in given:
        if type(source) is Plain and not (gives_a_view and "out" not in kwargs and len(given) == 1):
            source._base.is_uniform = False
    if type(returned) in (tuple, list):
        return type(returned)(wrapped(result, position) for position, result in enumerate(returned))
    return wrapped(returned)
