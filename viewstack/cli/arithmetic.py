"""The arithmetic in a chain's arguments, within limits."""

import operator
from collections.abc import Callable
from typing import Any

import viewstack
from viewstack import limits
from viewstack.errors import LimitError, ShapeError
from viewstack.expr.public import is_sympy

_ON_INTS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "**": operator.pow,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
}


def compute(op: str, a: Any, b: Any) -> Any:
    if op == "+" and type(a) is type(b) and isinstance(a, list | tuple):
        return a + b
    if op == "*" and {type(a), type(b)} in ({list, int}, {tuple, int}):
        items, count = (a, b) if type(b) is int else (b, a)
        limits.check(max(len(items), 1) * count, limits.RANK, "the length of a repeated list")
        if any(isinstance(part, list | tuple) for item in items if isinstance(item, list | tuple) for part in item):
            raise LimitError("a repeated list holds numbers or pairs, and nothing deeper")
        return items * max(count, 0)
    if not all(type(value) is int or is_sympy(value) for value in (a, b)):
        raise ShapeError(f"{op} takes integers and dims, not {a!r:.40} and {b!r:.40}")
    if op == "**" and not (type(b) is int and 0 <= b <= limits.DEGREE):
        raise ShapeError(f"an exponent is a number from 0 to {limits.DEGREE}")
    if op in ("//", "%") and b == 0:
        raise ShapeError("it divides by zero")
    function = _ON_INTS[op]
    if is_sympy(a) or is_sympy(b):
        import sympy

        function = {"//": viewstack.floordiv, "%": viewstack.mod, "min": sympy.Min, "max": sympy.Max}.get(op, function)
    result = function(a, b)
    for number in [result] if type(result) is int else result.atoms(sympy.Integer):
        limits.check_integer(int(number), "a number in the chain")
    return result
