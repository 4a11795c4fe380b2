"""Checked declarations of symbolic dims, shared by `dim`, plain sympy symbols and files."""

import operator
from typing import SupportsIndex

from viewstack import limits
from viewstack.errors import ShapeError
from viewstack.expr.core import Dim, Symbol, symbol
from viewstack.expr.facts import Facts
from viewstack.expr.text import show_bounds
from viewstack.expr.walk import check_limits, symbols_in

ASSUMPTIONS = ("integer", "nonnegative", "positive", "real")


def as_int(value: object, what: str) -> int:
    """A Python, NumPy or sympy integer as an `int`. Floats and bools are refused."""
    if isinstance(value, SupportsIndex) and type(value).__name__ != "bool":
        try:
            return operator.index(value)
        except TypeError:
            pass
    raise ShapeError(f"{what} must be an integer, not {value!r:.80}")


def declare(name: str, minimum: Dim, maximum: Dim | None, multiple_of: int) -> Symbol:
    _check_name(name)
    if multiple_of < 1:
        raise ShapeError(f"multiple_of for dim {name} must be at least 1, not {multiple_of}")
    bounds = [minimum] if maximum is None else [minimum, maximum]
    check_limits([multiple_of, *bounds])
    if any(other.name == name for other in symbols_in(bounds)):
        raise ShapeError(f"the bounds of dim {name} name another dim {name}")
    declared = symbol(name, minimum, maximum, multiple_of)
    low, high = declared.range
    if low > high or (maximum is not None and Facts().proves(minimum - maximum - 1)):
        raise ShapeError(f"no value satisfies {show_bounds(declared)}")
    return declared


def declare_plain(name: str, assumptions: tuple[str, ...]) -> Symbol:
    """The dim that a plain `sympy.Symbol` with these assumptions stands for."""
    _check_name(name)
    return symbol(name, int("positive" in assumptions), assumptions=assumptions)


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not name or not name.isprintable():
        raise ShapeError(f"the name of a dim must be printable text, not {name!r:.80}")
    limits.check(len(name), limits.NAME_LENGTH, "the length of a dim's name")
