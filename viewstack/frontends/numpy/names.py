"""The tracer's table by the names that users write. Each name gives a key to `dispatch`."""

from typing import Any

import numpy as np

import viewstack.frontends.numpy.tracing  # noqa: F401 (It fills the table.)
from viewstack.frontends.numpy.array import METHOD_KEYS, Operators, Traced
from viewstack.frontends.numpy.table import IMPLEMENTATIONS


def function_keys() -> dict[str, object]:
    """By each function's full name, such as `np.rot90`, and by its other names at the top of NumPy."""
    functions: list[Any] = [key for key in IMPLEMENTATIONS if callable(key)]
    by_name = {f"{function.__module__}.{function.__name__}": function for function in functions}
    aliases = {f"numpy.{name}": value for name, value in vars(np).items() if callable(value) and value in functions}
    return {name.replace("numpy", "np", 1): function for name, function in (by_name | aliases).items()}


def method_keys() -> dict[str, object]:
    return {name: METHOD_KEYS[member] for name, member in _public_members().items() if member in METHOD_KEYS}


def property_keys() -> dict[str, object]:
    getters = {name: member.fget for name, member in _public_members().items() if isinstance(member, property)}
    return {name: METHOD_KEYS[getter] for name, getter in getters.items() if getter in METHOD_KEYS}


def _public_members() -> dict[str, object]:
    return {name: member for name, member in (vars(Operators) | vars(Traced)).items() if not name.startswith("_")}
