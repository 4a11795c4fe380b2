"""PyTorch's symbolic sizes as dims, and its conditions on them as guards."""

from collections.abc import Callable
from functools import reduce
from operator import add, mul
from typing import Any

import numpy as np
import sympy

from viewstack.errors import ShapeError
from viewstack.expr.core import Dim
from viewstack.expr.public import dim
from viewstack.expr.torch_functions import TORCH_FUNCTIONS
from viewstack.frontends.numpy.operands import as_traced, converted
from viewstack.frontends.numpy.recording import Recording
from viewstack.frontends.numpy.sizes import size_of
from viewstack.views.stack import Shape

# A size that is cut towards zero is positive.
_EXACT: dict[str, Callable[..., Any]] = {
    **TORCH_FUNCTIONS,
    **{name: getattr(sympy, name) for name in ("Add", "Mul", "Pow", "floor", "ceiling")},
    "TruncToInt": sympy.floor,
}
_ON_FLOATS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), np.divide),
    **dict.fromkeys(("Pow", "FloatPow"), np.power),
    "ToFloat": np.positive,
    "OpaqueUnaryFn_sqrt": np.sqrt,
    "Add": lambda *terms: reduce(add, terms),
    "Mul": lambda *factors: reduce(mul, factors),
}
# A size times a float is rounded as a float. That is exact only if the float has few bits.
_FINEST_FRACTION = 2**16


def expression_of(value: Any) -> Any:
    """That of a `SymInt`, a `SymFloat` or a `SymBool`."""
    return value.node.expr


def declared(name: str, bounds: Any, is_automatic: bool = False) -> Any:
    """A dim with PyTorch's range. An automatic one starts at 2 only to keep broadcasting apart, and takes 1 too."""
    most = int(bounds.upper) if bounds.upper.is_Integer and bounds.upper < 2**62 else None
    least = int(bounds.lower) if bounds.lower.is_Integer else 0
    return dim(name, 1 if least < 2 or (is_automatic and (least, most) == (2, None)) else least, most)


class Sizes:
    """`declare` gives the dim of one of PyTorch's symbols, or None if no input has its value."""

    def __init__(self, recording: Recording, declare: Callable[[Any], Any]) -> None:
        self.recording, self._declare = recording, declare

    def shape(self, sizes: Any) -> Shape:
        return tuple(map(self.dim, sizes))

    def dim(self, size: Any) -> Dim:
        return size if isinstance(size, int) else self._dim(expression_of(size))

    def number(self, value: Any) -> Any:
        """A symbolic integer as a `Size`, or a symbolic float as an array with no axis."""
        expression = expression_of(value)
        return size_of(self.recording, self._dim(expression)) if expression.is_integer else self._float(expression)

    def require(self, condition: Any) -> None:
        if isinstance(condition, sympy.Eq | sympy.Ne):
            self.recording.require(self._dim(condition.lhs - condition.rhs), condition.rel_op)
        else:
            for part in sympy.And.make_args(condition):
                self.recording.require(self.recording.conditions.dim(self._margin(part), "a guard"))

    def _margin(self, condition: Any) -> Any:
        """What is not negative exactly where the condition holds."""
        if condition in (sympy.true, sympy.false):
            return sympy.Integer(0 if condition else -1)
        if isinstance(condition, sympy.And | sympy.Or):
            return (sympy.Min if isinstance(condition, sympy.And) else sympy.Max)(*map(self._margin, condition.args))
        if isinstance(condition, sympy.Not):
            return -self._margin(condition.args[0]) - 1
        if not condition.is_Relational:
            raise ShapeError(f"it needs {condition}, which is not a comparison of sizes")
        over = self._exact(condition.lhs - condition.rhs)
        at_least, at_most = sympy.floor(over), sympy.floor(-over)
        margins = {">=": at_least, "<=": at_most, "==": sympy.Min(at_least, at_most)}
        opposites = {"<": ">=", ">": "<=", "!=": "=="}
        return margins[condition.rel_op] if condition.rel_op in margins else -margins[opposites[condition.rel_op]] - 1

    def _dim(self, expression: Any) -> Dim:
        return self.recording.conditions.dim(self._exact(expression), "a size")

    def _exact(self, expression: Any) -> Any:
        if expression.is_Symbol:
            if (found := self._declare(expression)) is None:
                raise ShapeError("a size or a number depends on the values in a tensor")
            return found
        if expression.is_Rational or (expression.is_Float and sympy.Rational(expression).q <= _FINEST_FRACTION):
            return sympy.Rational(expression)
        if (function := _EXACT.get(type(expression).__name__)) is None:
            raise ShapeError(f"a size is made with {expression}, which is not exact arithmetic on integers")
        return function(*map(self._exact, expression.args))

    def _float(self, expression: Any) -> Any:
        if expression.is_Number:
            return float(expression)
        if expression.is_integer or expression.is_Symbol:
            return converted(as_traced(self.recording, size_of(self.recording, self._dim(expression))), np.float64)
        if (function := _ON_FLOATS.get(type(expression).__name__)) is None:
            raise ShapeError(f"a number is made of sizes with {expression}")
        return function(*map(self._float, expression.args))
