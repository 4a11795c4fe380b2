"""What the type of an object says about its state."""

import argparse
import builtins
import datetime
import functools
import operator
import threading
import types
from collections import defaultdict, namedtuple
from typing import Any, Generic

import numpy as np

from viewstack.frontends.numpy.state.libraries import is_library, is_pure, package_of
from viewstack.frontends.numpy.state.places import CONTAINERS

ATOMS = frozenset((type(None), bool, int, float, complex, str, bytes, range, type(...), type(NotImplemented), object))
CACHED_FUNCTION = type(functools.cache(abs))
# They only hold other objects. `frozendict` is new in Python 3.15.
HOLDERS = (tuple, frozenset, types.MappingProxyType, getattr(builtins, "frozendict", tuple))

_INERT = (
    *(np.number, np.bool, np.str_, np.bytes_, np.datetime64, np.dtype, np.finfo, np.iinfo),
    *(datetime.date, datetime.timedelta, operator.itemgetter, type(threading.Lock()), type(threading.RLock())),
    *(types.GenericAlias, types.UnionType, types.MemberDescriptorType, types.CodeType),
    type(namedtuple("Pair", "first").first),  # type: ignore[attr-defined]
)
_INERT_NAMES = ("_lru_list_elem", "float_info", "int_info", "sentinel", "version_info")
_INERT_PACKAGES = ("_abc", "fractions", "logging", "ml_dtypes", "re", "sympy", "typing")
_TRANSPARENT = frozenset(
    (
        *(*ATOMS, *CONTAINERS, defaultdict, tuple, frozenset, slice, Generic),
        *(types.SimpleNamespace, types.ModuleType, functools.partial, property, classmethod, staticmethod),
    )
)
NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def is_inert(kind: type) -> bool:
    """Whether nothing that its objects hold can change a result."""
    if issubclass(kind, _INERT):
        return True
    return (kind.__name__ in _INERT_NAMES or package_of(kind.__module__) in _INERT_PACKAGES) and is_library(
        kind.__module__
    )


def is_opaque(kind: type) -> bool:
    """Whether it is written in C, and may have state besides its attributes and its items."""
    is_built_in = not kind.__flags__ & _HEAP_TYPE or kind.__flags__ & _IMMUTABLE_TYPE
    return bool(is_built_in) and kind not in _TRANSPARENT


def reads_its_own_attributes(kind: type) -> bool:
    """Whether it is a library's, whose methods are not read, and has attributes that those may use."""
    has_state = "__init__" in vars(kind) or "__new__" in vars(kind) or members_of(kind)
    return bool(has_state) and kind not in (object, Generic, types.ModuleType, *NAMESPACES) and is_pure(kind.__module__)


def members_of(kind: type) -> dict[str, Any]:
    """Its `__slots__`, or the fields of a built-in type, without those that are the interpreter's own."""
    found = {key: each for key, each in vars(kind).items() if type(each) is types.MemberDescriptorType}
    return {key: each for key, each in found.items() if not key.endswith(("__dict__", "offset__"))}


def dict_descriptor(kind: type) -> Any:
    """What gives its objects' `__dict__`, or None if they have none."""
    return next((vars(base)["__dict__"] for base in kind.__mro__ if "__dict__" in vars(base)), None)
