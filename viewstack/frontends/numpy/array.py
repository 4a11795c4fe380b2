"""What stands for an array while a function is traced. NumPy hands each operation on it to an implementation here."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from viewstack import limits
from viewstack.backends.foreign import Placeholder
from viewstack.expr.core import Dim, product
from viewstack.expr.public import HeldDim
from viewstack.frontends.numpy import paths
from viewstack.frontends.numpy.memory import Memory
from viewstack.frontends.numpy.recording import Cells, Recording
from viewstack.frontends.numpy.refusals import PlainArrayError, conversion_advice, is_users
from viewstack.frontends.numpy.table import IMPLEMENTATIONS, OUTSIDE, dispatch, dispatch_function, dispatch_ufunc
from viewstack.graph.dtypes import DType
from viewstack.views.construct import whole
from viewstack.views.stack import Shape
from viewstack.views.view import View, stack_of

# The key in the table of each method that has one.
METHOD_KEYS: dict[object, object] = {}
_BRANCH = "its value is not known while the function is traced, so choose with np.where"
_NUMBER = "its value is not known while the function is traced, so use NumPy's functions on it"


class Deferred:
    """An argument that becomes a traced array only if an operation needs it so."""

    __slots__ = ()

    def resolved(self, key: object, is_written: bool) -> Any:
        """What the operation with this key in the table takes in its place."""
        raise NotImplementedError


def _method(key: object, name: str = "") -> Callable[..., Any]:
    label = name or getattr(key, "__name__", str(key))

    def method(self: "Operators", /, *args: Any, **kwargs: Any) -> Any:
        return dispatch(self.recording, key, label, self, *args, **kwargs)

    METHOD_KEYS[method] = key
    return method


def _in_place(ufunc: np.ufunc) -> Callable[["Traced", Any], Any]:
    """A scalar cannot change, so Python then binds the name to a new one."""
    return lambda self, other: NotImplemented if self.is_scalar else ufunc(self, other, out=self)


def _keeping_weak(method: Callable[..., Any]) -> Callable[..., Any]:
    """Python's operators on Python's numbers give another, where a ufunc gives a NumPy scalar."""

    def operate(self: "Traced", *others: Any) -> Any:
        result = method(self, *others)
        if not self.weak:
            return result
        weak = (
            own.weak if type(own) is Traced else type(own) in (int, float, bool) or isinstance(own, HeldDim)
            for own in others
        )
        if type(result) is Traced and all(weak):
            if result.dtype.kind != "f":
                raise self.recording.refuse("a comparison of a symbolic size with a float", "compare whole numbers")
            result.weak = True
        return result

    return operate


def _refused(what: str, advice: str) -> Callable[..., NoReturn]:
    def refuse(self: "Traced", *_: object, **__: object) -> NoReturn:
        raise self.recording.refuse(what, advice)

    return refuse


class Operators(NDArrayOperatorsMixin):
    """An array's methods and NumPy's protocols. Each goes to the table."""

    __slots__ = ()
    recording: Recording

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
        return dispatch_ufunc(self.recording, ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, _: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return dispatch_function(self.recording, function, args, kwargs)

    __getitem__, __setitem__ = _method("getitem", "indexing"), _method("setitem", "an assignment")
    __pow__ = _method("pow", "**")
    __copy__ = copy = _method("copy")
    reshape, transpose, astype, flatten, fill = map(_method, ("reshape", "transpose", "astype", "flatten", "fill"))
    ravel, squeeze, swapaxes, repeat, diagonal, trace = map(
        _method, (np.ravel, np.squeeze, np.swapaxes, np.repeat, np.diagonal, np.trace)
    )
    sum, prod, mean, var, std, min, max = map(_method, (np.sum, np.prod, np.mean, np.var, np.std, np.min, np.max))
    any, all, argmin, argmax = map(_method, (np.any, np.all, np.argmin, np.argmax))
    clip, round, dot, conj, conjugate = map(_method, (np.clip, np.round, np.dot, "conjugate", "conjugate"))
    T, mT, real = map(property, map(_method, (np.transpose, np.matrix_transpose, np.real)))
    sort, searchsorted = map(_method, ("sort", np.searchsorted))
    cumsum, cumprod, take = map(_method, (np.cumsum, np.cumprod, np.take))


class Traced(Operators):
    """It is the view of a `memory` that a `path` leads to. `read_only` says why it cannot be written, if it cannot.

    One that is `weak` stands for a Python number, which is a float, or else the symbolic size `exact`.
    """

    __slots__ = ("_cells", "_version", "dims", "exact", "is_scalar", "memory", "path", "read_only", "recording", "weak")

    def __init__(self, recording: Recording, cells: Cells, is_scalar: bool = False, read_only: str = "") -> None:
        self.recording, self.is_scalar, self.read_only, self.weak = recording, is_scalar, read_only, False
        self.memory, self._cells, self._version = Memory(recording, cells), cells, 0
        self.path: paths.Path = ()
        self.dims: Shape = self.memory.shape
        self.exact: Dim | None = None

    @classmethod
    def of_memory(cls, recording: Recording, memory: Memory, read_only: str) -> "Traced":
        array = cls(recording, memory.cells(), read_only=read_only)
        array.memory, array._version = memory, memory.version
        return array

    @property
    def cells(self) -> Cells:
        """As they are now."""
        if self._version != self.memory.version or self.memory.has_kin:
            self._cells, self._version = paths.read(self.memory, self.path), self.memory.version
            self.recording.note(self._cells.view)
        return self._cells

    def assign(self, cells: Cells) -> None:
        if self.read_only or self.is_scalar:
            raise self.recording.refuse(f"{self.read_only or 'a scalar'} as the target", "assign to a .copy() of it")
        self.recording.count_write(product(self.dims) == 1 != product(self.memory.shape))
        paths.write(self.recording, self.memory, self.path, cells)

    @property
    def layout(self) -> View:
        """The view to apply movement ops to, for `copied`."""
        return View(self.cells.view)

    @property
    def keeps_row_major_order(self) -> bool:
        """Whether NumPy's strides would surely fall from the first axis to the last."""
        return self.ndim < 2 or (self.memory.is_row_major and all(isinstance(move, tuple) for move in self.path))

    def moved(self, move: paths.Move, read_only: str = "") -> "Traced":
        """A view of it, which sees its writes. Of an array that is in pieces, it reads none until it must."""
        is_stale = self._version != self.memory.version
        view = paths.followed(whole(self.dims) if is_stale else self._cells.view, (move,))
        result = Traced(
            self.recording, self._cells._replace(view=self.recording.note(view)), False, self.read_only or read_only
        )
        if not self.is_scalar:
            result.memory, result.path = self.memory, (*self.path, move)
            result._version = -1 if is_stale else self._version
        return result

    def copied(self, view: View | None = None) -> "Traced":
        """With another view, where NumPy makes a copy."""
        cells = self.cells
        return Traced(
            self.recording, cells if view is None else cells._replace(view=self.recording.note(stack_of(view)))
        )

    def maybe_copied(self, view: View | None = None) -> "Traced":
        """With another view, where NumPy may or may not make a copy."""
        result = self.copied(view)
        if not self.is_scalar:
            result.memory.may_be(self.memory)
            result.read_only = self.read_only
        return result

    def as_scalar(self, wanted: bool = True) -> "Traced":
        """NumPy gives a scalar for most results that have no axis."""
        return Traced(self.recording, self.cells, True) if wanted and not self.ndim else self

    @property
    def dtype(self) -> DType:
        return self._cells.dtype

    @dtype.setter
    def dtype(self, _: object) -> None:
        raise self.recording.refuse("setting the dtype of an array", "use .astype")

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(self._size, self.dims))

    @shape.setter
    def shape(self, _: object) -> None:
        raise self.recording.refuse("setting the shape of an array", "use .reshape")

    @property
    def size(self) -> Any:
        return self._size(product(self.dims))

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    def _size(self, dim: Dim) -> Any:
        return dim if isinstance(dim, int) else IMPLEMENTATIONS["size"](self.recording, dim)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` in the function goes the way that it would with an array."""
        return float if self.weak else self.dtype.type if self.is_scalar else np.ndarray

    def _as_placeholder(self) -> Placeholder:
        return Placeholder(
            self,
            self.dims,
            self.dtype,
            lambda *args: dispatch(self.recording, "graph", "a viewstack function", self, *args),
            self.recording.constant_under(self.cells),
        )

    def __len__(self) -> int:
        if not self.dims:
            raise TypeError("len() of unsized object")
        return self.shape[0].__index__()  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator["Traced"]:
        limits.check(len(self), limits.TRACED_OPERATIONS, "the number of rows to go through")
        return (self[k] for k in range(len(self)))

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        raise self.recording.refuse(f"the attribute {name} of an array", OUTSIDE)

    def _text(self, spec: str = "") -> str:
        """A library may describe it in an error. The user's code would get other text than an array gives."""
        if self.recording.is_open and is_users(sys._getframe(1)):
            raise self.recording.refuse("an array as text", "return the array, and print or format it after the call")
        return f"<traced array of {self.dtype} {self.shape}>"

    __repr__ = __str__ = __format__ = _text

    _flat = _refused("the attribute flat of an array", "use .reshape(-1)")
    flat = property(_flat, _flat)

    def __deepcopy__(self, _: object) -> Any:
        return self.copy()

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return np

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __hash__(self) -> NoReturn:
        if self.is_scalar:
            raise self.recording.refuse("a scalar as a key", _NUMBER)
        raise TypeError("unhashable type: 'numpy.ndarray'")

    __bool__ = _refused("the truth of an array", _BRANCH)
    __contains__ = _refused("`in` on an array", "use np.any")

    def _number(self, *_: object, **__: object) -> NoReturn:
        raise self.recording.refuse(
            "an array as a Python number", conversion_advice(sys._getframe(1), _NUMBER), PlainArrayError
        )

    __int__ = __index__ = __float__ = __complex__ = __round__ = item = tolist = _number

    def _plain(self, *_: object, **__: object) -> NoReturn:
        advice = conversion_advice(sys._getframe(1), "use .astype to convert it, and np.stack to join several")
        raise self.recording.refuse("a conversion to a plain array", advice, PlainArrayError)

    __array__ = __dlpack__ = _plain

    __pow__, __rpow__ = _keeping_weak(Operators.__pow__), _keeping_weak(NDArrayOperatorsMixin.__rpow__)
    __iadd__, __isub__, __imul__, __itruediv__ = map(_in_place, (np.add, np.subtract, np.multiply, np.divide))
    __ifloordiv__, __imod__, __ipow__ = map(_in_place, (np.floor_divide, np.remainder, np.power))
    __iand__, __ior__, __ixor__ = map(_in_place, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))
    __ilshift__, __irshift__ = map(_in_place, (np.left_shift, np.right_shift))


_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod")
for _name in (
    *_ARITHMETIC,
    *(f"r{name}" for name in _ARITHMETIC),
    "neg",
    "pos",
    "abs",
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
):
    setattr(Traced, f"__{_name}__", _keeping_weak(getattr(NDArrayOperatorsMixin, f"__{_name}__")))
