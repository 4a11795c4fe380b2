"""Tuples, lists and dicts of arrays, as a flat list and a structure that can key a cache."""

import copyreg
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import is_dataclass
from enum import Enum
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from viewstack import limits
from viewstack.frontends.numpy.state.libraries import is_library

_EXACT = frozenset((type(None), bool, int, str, bytes))
_FIELDS = _EXACT | {float, np.float64, np.float32}
# What lies deeper in an object is keyed by its identity, since it may lead back to the object.
_DEEPEST_KEY = 12


def flatten(value: Any, is_array: Callable[[Any], bool], arrays: list[Any], depth: int = 0) -> Any:
    """Each array is appended to `arrays`. Structures are equal only if their constants act alike."""
    kind = type(value)
    if kind is np.ndarray or is_array(value):
        arrays.append(value)
        return None
    limits.check(depth, limits.DEPTH, "the nesting of an argument or a result")
    if _is_sequence(value):
        return kind, tuple([flatten(item, is_array, arrays, depth + 1) for item in value])
    if kind is dict:
        return dict, flatten(list(value.items()), is_array, arrays, depth + 1)[1]
    if _is_parameters(value):
        return _Parameters(kind, tuple(vars(value))), flatten(list(vars(value).values()), is_array, arrays, depth + 1)[
            1
        ]
    return _Constant, _Constant(value)


def unflatten(structure: Any, arrays: Iterator[Any]) -> Any:
    if structure is None:
        return next(arrays)
    kind, content = structure
    if kind is _Constant:
        return content.value
    return (kind.filled if type(kind) is _Parameters else getattr(kind, "_make", kind))(
        [unflatten(item, arrays) for item in content]
    )


def seen_through(structure: Any, change: Callable[[Any], Any]) -> Any:
    """One to unflatten, with another value for each constant."""
    if structure is None:
        return None
    kind, content = structure
    if kind is _Constant:
        changed = copy(content)
        changed.value = change(content.value)
        return kind, changed
    if type(kind) is _Parameters:
        kind = kind._replace(change=change)
    return kind, tuple([seen_through(item, change) for item in content])


def containers_in(value: Any) -> Iterator[Any]:
    """The lists and the dicts that `unflatten` has made."""
    if type(value) in (list, dict):
        yield value
    if type(value) is dict or _is_sequence(value):
        for item in value.values() if type(value) is dict else value:
            yield from containers_in(item)


def _is_sequence(value: Any) -> bool:
    kind = type(value)
    return kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_make"))


def _is_parameters(value: Any) -> bool:
    """Whether it is a frozen dataclass of numbers and text, so that a copy with other floats can stand for it."""
    kind: Any = type(value)
    options = getattr(kind, "__dataclass_params__", None)
    if options is None or not (options.frozen and options.eq) or not hasattr(value, "__dict__"):
        return False
    is_all_in_its_dict = kind.__new__ is object.__new__ and not copyreg._slotnames(kind)  # type: ignore[attr-defined]
    return is_all_in_its_dict and all(type(field) in _FIELDS for field in vars(value).values())


class _Parameters(NamedTuple):
    cls: type
    names: tuple[str, ...]
    change: Callable[[Any], Any] | None = None

    def filled(self, values: list[Any]) -> Any:
        instance: Any = object.__new__(self.cls)
        vars(instance).update(zip(self.names, values, strict=True))
        return instance if self.change is None else self.change(instance)


class _Constant:
    __slots__ = ("_key", "value")

    def __init__(self, value: Any) -> None:
        self.value, self._key = value, key_of(value)

    def __hash__(self) -> int:
        if type(self.value).__hash__ is None and not (is_dataclass(self.value) or type(self.value) is slice):
            raise TypeError(f"unhashable type: {type(self.value).__name__!r}")
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Constant and self._key == other._key


def key_of(value: Any, depth: int = 0) -> Any:
    """Equal only for values that act alike, which 1 and 1.0 do not, nor 0.0 and -0.0, also inside other objects.

    An object that compares by value is keyed by what it holds, and any other by its identity: a trace follows the
    changes of the object that it was given.
    """
    kind: Any = type(value)
    if kind in _EXACT:
        return kind, value
    if kind in (float, complex, range):
        return kind, repr(value)
    if isinstance(value, np.generic):
        return value.dtype, value.tobytes()
    if depth > _DEEPEST_KEY or (kind.__hash__ in (None, object.__hash__) and kind is not slice):
        return _Identity(value)
    if kind is slice:
        return kind, key_of((value.start, value.stop, value.step), depth + 1)
    if kind in (tuple, frozenset):
        return kind, tuple([key_of(item, depth + 1) for item in value])
    if kind is MethodType:
        return kind, value.__func__, key_of(value.__self__, depth + 1)
    if is_library(kind.__module__) or isinstance(value, Enum):
        return kind, repr(value), value
    slots = [getattr(value, name, None) for name in copyreg._slotnames(kind)]  # type: ignore[attr-defined]
    held = (*getattr(value, "__dict__", {}).items(), *slots)
    # A subclass of a built-in type holds more than its attributes.
    return kind, key_of(held, depth + 1), None if is_dataclass(value) else (repr(value), value)


class _Identity:
    """It holds the object, so that no other can take its address."""

    __slots__ = ("_value",)

    def __init__(self, value: Any) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Identity and self._value is other._value
