"""Seeing the calls that NumPy hands to no array, such as `np.zeros(shape)` and `table[indices]`.

Copies of the user's functions run, whose globals give stand-ins for NumPy, for plain arrays and for whatever leads to
more of the user's code. Nothing of NumPy's or of the user's is changed, so other threads see no difference.
"""

import builtins
import enum
import inspect
import math
import sys
from collections.abc import Callable
from functools import cache, partial
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.floats import Float
from viewstack.frontends.numpy.masks import Selection
from viewstack.frontends.numpy.plain_arrays import Plain, call_numpy
from viewstack.frontends.numpy.recording import Recording
from viewstack.frontends.numpy.sizes import Size
from viewstack.frontends.numpy.state.bytecode import GIVEN_REAL_OBJECTS, Names, names_in
from viewstack.frontends.numpy.state.kinds import ATOMS
from viewstack.frontends.numpy.state.libraries import package_of
from viewstack.frontends.numpy.state.places import MISSING, acts_alike, cell, items_of
from viewstack.frontends.numpy.table import CONSTRUCTORS

_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_SPECIAL = """
    abs array bool contains delitem enter eq exit float format ge getitem gt hash index instancecheck int iter le len lt
    ne neg next repr reversed setitem str subclasscheck
"""
_FORWARDED = [f"__{name}__" for name in _SPECIAL.split()]
_FORWARDED += (f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r", "i"))
_MODULE_KEYS = ("__name__", "__package__", "__spec__", "__loader__", "__file__")


class StandIns:
    """`names` are those of all the code that the function reaches. `is_users` tells by its name whose a module is."""

    def __init__(self, recording: Recording, names: Names, is_users: Callable[[object], bool]) -> None:
        self._recording, self._names, self._is_users = recording, names, is_users
        self._made: dict[int, tuple[Any, Any]] = {}
        self._containers: list[tuple[Any, list[Any]]] = []
        self._copies: dict[FunctionType, FunctionType] = {}

    def of(self, value: Any, is_only_called: bool = False) -> Any:
        """Code that compares objects by identity would tell a stand-in from its object, unless it only calls that."""
        kind = type(value)
        if kind in ATOMS or (self._names.identity_tests and not (is_only_called or kind is ModuleType)):
            return value
        if id(value) not in self._made:
            self._made[id(value)] = value, self._stand_in(value)
        made = self._made[id(value)][1]
        return made if is_only_called or value is np.ndarray or not issubclass(kind, type) else value

    def _stand_in(self, value: Any) -> Any:
        kind: Any = type(value)
        if kind is np.ndarray:
            return value if value.dtype.hasobject else Plain.outside(self._recording, value)
        if kind is MethodType:
            return MethodType(self.of(value.__func__, True), self.of(value.__self__))
        if kind is partial:
            keywords = {key: self.of(argument) for key, argument in value.keywords.items()}
            return partial(self.of(value.func, True), *map(self.of, value.args), **keywords)
        if kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make")):
            return getattr(kind, "_make", tuple)(map(self.of, value))
        if not self._leads_further(value):
            return value
        return self._copy_of_items(value) if kind in (list, dict) else _proxy_type(kind)(self, value)

    def _copy_of_items(self, container: Any) -> Any:
        """It is noted before it is filled, since it may hold itself."""
        copy = container.copy()
        self._made[id(container)] = container, copy
        for key in range(len(copy)) if type(copy) is list else container:
            copy[key] = self.of(container[key])
        self._containers += ((held, items_of(held)) for held in (container, copy))
        return copy

    def check_containers(self) -> None:
        """A list or a dict and its copy would miss each other's changes."""
        for container, items in self._containers:
            if len(now := items_of(container)) != len(items) or not all(map(acts_alike, now, items)):
                raise self._recording.refuse(
                    f"a change of a {type(container).__name__} that holds plain arrays", "change a copy of it"
                )

    def builtin(self, name: str) -> Any:
        """For one that is only called. A `KeyError` leaves it to Python."""
        return self.of(float, True) if name == "float" else {"type": _type, "super": self._super}[name]

    def _super(self, *args: Any) -> Any:
        """With no arguments, Python's own looks for the class and the object in its caller's frame."""
        caller = sys._getframe(1)
        cls, instance = args or (caller.f_locals["__class__"], caller.f_locals[caller.f_code.co_varnames[0]])
        return _Proxy(self, super(_real(cls), _real(instance)))

    def _leads_further(self, value: Any) -> bool:
        kind = type(value)
        if kind is ModuleType:
            return value in (np, math) or self._is_users(value.__name__)
        if kind in (list, dict):
            items = value.values() if kind is dict else value
            return any(type(item) in (np.ndarray, FunctionType) or self._is_an_instance(item) for item in items)
        if kind is type:
            return value in (float, np.ndarray) or self._is_plain_class(value)
        if kind is FunctionType and self._is_users(value.__globals__.get("__name__")):
            return True
        return _is_numpys(value) or _is_maths(value) or self._is_an_instance(value)

    def _is_an_instance(self, value: Any) -> bool:
        return type(value) is SimpleNamespace or self._is_plain_class(type(value))

    def _is_plain_class(self, cls: type) -> bool:
        is_special = issubclass(cls, enum.Enum | BaseException | tuple | list | dict | str | int | float | np.ndarray)
        return not is_special and not issubclass(cls, _Proxy) and self._is_users(cls.__module__)

    def call(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if _is_numpys(target) or target is np.ndarray:
            return call_numpy(self._recording, target, tuple(map(_real, args)), kwargs)
        if target is float or _is_maths(target):
            number = next((argument for argument in args if type(argument) is Float), None)
            return target(*args, **kwargs) if number is None or kwargs else number.apply(target, *args)
        if type(target) is FunctionType:
            return self.copy_of(target)(*args, **kwargs)
        if type(target) is not type:
            return self.attribute(target, "__call__")(*args, **kwargs)
        if target.__new__ is not object.__new__ or target.__setattr__ is not object.__setattr__:  # type: ignore[comparison-overlap]
            return self.of(target(*args, **kwargs))
        instance = self.of(object.__new__(target))
        self.of(target.__init__, True)(instance, *args, **kwargs)  # type: ignore[misc]
        return instance

    def attribute(self, target: Any, name: str) -> Any:
        found = inspect.getattr_static(type(target), name, None)
        if type(found) is property and type(found.fget) is FunctionType:
            return self.of(found.fget, True)(self.of(target))
        value = getattr(target, name)
        # Nobody compares NumPy's constructors or `math`'s functions by identity.
        is_a_constructor = _is_numpys(value) and (value in CONSTRUCTORS or value is np.take)
        return self.of(value, is_a_constructor or _is_maths(value))

    def copy_of(self, function: FunctionType) -> FunctionType:
        """One that stores a global must do so in the real ones, so it stays as it is, as does one that a copy made."""
        names = names_in(function.__code__)
        if names.stores_globals or type(function.__globals__) is _Globals:
            return function
        if function not in self._copies:
            closure = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            copy = FunctionType(
                function.__code__,
                _Globals(self, function.__globals__, names),
                function.__name__,
                tuple(map(self.of, function.__defaults__ or ())),
                tuple(self._cell(name, held) for name, held in closure),
            )
            copy.__kwdefaults__ = {key: self.of(value) for key, value in (function.__kwdefaults__ or {}).items()}
            self._copies[function] = copy
        return self._copies[function]

    def _cell(self, name: str, held: CellType) -> CellType:
        value = cell(held).get()
        return held if value is MISSING or name in self._names.rebound else CellType(self.of(value))


def _type(value: Any, *more: Any) -> Any:
    is_a_stand_in = type(value) in (Traced, Plain, Selection, Size) or issubclass(type(value), _Proxy)
    return type(value, *more) if more or not is_a_stand_in else value.__class__


def _is_numpys(value: Any) -> bool:
    """A function, and not a ufunc, which hands all its calls to their arguments."""
    is_function = inspect.isroutine(value) and not isinstance(value, np.ufunc | MethodType)
    return is_function and getattr(np, getattr(value, "__name__", ""), None) is value


def _is_maths(value: Any) -> bool:
    return inspect.isbuiltin(value) and package_of(value.__module__) == "math"


class _Globals(dict[str, Any]):
    """It reads the real ones each time, since other code may change them."""

    def __init__(self, stand_ins: StandIns, real: dict[str, Any], names: Names) -> None:
        super().__init__({key: real[key] for key in _MODULE_KEYS if key in real})
        self._stand_ins, self._real, self._names = stand_ins, real, names
        self["__builtins__"] = vars(builtins) | {"__import__": self._import}

    def __missing__(self, name: str) -> Any:
        if name not in self._real and name not in self._names.passed_on:
            return self._stand_ins.builtin(name)
        value = self._real[name]
        use = self._names.uses[name]
        is_only_called = name not in self._names.passed_on or (type(value) is type and not use.whole)
        return self._stand_ins.of(value, is_only_called)

    def _import(self, *args: Any, **kwargs: Any) -> Any:
        return self._stand_ins.of(__import__(*args, **kwargs))


class _Proxy:
    """It does all that its object does, but gives stand-ins."""

    __slots__ = ("_held",)

    def __init__(self, stand_ins: StandIns, target: Any) -> None:
        object.__setattr__(self, "_held", (stand_ins, target))

    def __getattribute__(self, name: str) -> Any:
        stand_ins, target = _held_by(self)
        return stand_ins.attribute(target, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_real(self), name, _real(value))

    def __delattr__(self, name: str) -> None:
        delattr(_real(self), name)


def _held_by(proxy: _Proxy) -> tuple[StandIns, Any]:
    return object.__getattribute__(proxy, "_held")  # type: ignore[no-any-return]


def _real(value: Any) -> Any:
    return _held_by(value)[1] if issubclass(type(value), _Proxy) else value


@cache
def _proxy_type(kind: type) -> type:
    """Python looks for operators on the type, so this has just those that the kind has."""

    def forwarded(name: str) -> Callable[..., Any]:
        def method(self: _Proxy, *args: Any, **kwargs: Any) -> Any:
            stand_ins, target = _held_by(self)
            found = getattr(kind, name)
            if type(found) is FunctionType and name not in GIVEN_REAL_OBJECTS:
                return stand_ins.of(found, True)(self, *args, **kwargs)
            return stand_ins.of(found(target, *map(_real, args), **kwargs))

        return method

    def call(self: _Proxy, /, *args: Any, **kwargs: Any) -> Any:
        stand_ins, target = _held_by(self)
        return stand_ins.call(target, args, kwargs)

    defined = {name: vars(base)[name] for base in reversed(kind.__mro__) for name in vars(base)}
    namespace: dict[str, Any] = {name: defined[name] and forwarded(name) for name in _FORWARDED if name in defined}
    namespace |= {name: defined[name] for name in ("__dataclass_fields__", "__match_args__") if name in defined}
    if "__call__" in defined:
        namespace["__call__"] = call
    return type(kind.__name__, (_Proxy,), {"__slots__": (), **namespace})
