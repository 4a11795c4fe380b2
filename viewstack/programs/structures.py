"""Tuples, lists and dicts of arrays, as a flat list and a structure that can key a cache."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from viewstack import limits


def flatten(value: Any, is_array: Callable[[Any], bool], arrays: list[Any], depth: int = 0) -> Any:
    """Each array is appended to `arrays`. Structures are equal only if their constants act alike."""
    kind = type(value)
    if kind is np.ndarray or is_array(value):
        arrays.append(value)
        return None
    limits.check(depth, limits.DEPTH, "the nesting of an argument or a result")
    if kind is tuple or kind is list or (isinstance(value, tuple) and hasattr(kind, "_make")):
        return kind, tuple([flatten(item, is_array, arrays, depth + 1) for item in value])
    if kind is dict:
        return dict, flatten(list(value.items()), is_array, arrays, depth + 1)[1]
    return _Constant, _Constant(value)


def unflatten(structure: Any, arrays: Iterator[Any]) -> Any:
    if structure is None:
        return next(arrays)
    kind, content = structure
    if kind is _Constant:
        return content.value
    return getattr(kind, "_make", kind)([unflatten(item, arrays) for item in content])


class _Constant:
    """Its text counts too, since 1 equals 1.0 and 0.0 equals -0.0, also inside other objects. A NaN equals itself."""

    __slots__ = ("_key", "value")

    def __init__(self, value: Any) -> None:
        self.value, kind = value, type(value)
        if isinstance(value, np.generic):
            self._key: Any = value.dtype, value.tobytes()
        else:
            self._key = kind, repr(value), None if kind in (float, complex, slice) else value

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Constant and self._key == other._key
