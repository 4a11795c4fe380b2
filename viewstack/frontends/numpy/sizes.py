"""What stands for a symbolic size in a traced function. It acts as the `int` that it will be, or refuses."""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from viewstack import limits
from viewstack.expr.core import Call, Dim, Expr, lone_atom, product, terms_of
from viewstack.expr.division import divide
from viewstack.expr.facts import maximum
from viewstack.expr.guards import decide
from viewstack.expr.public import HeldDim, is_sympy
from viewstack.expr.text import show, show_comparison
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.recording import Recording
from viewstack.frontends.numpy.refusals import PlainArrayError, TraceError
from viewstack.frontends.numpy.table import dispatch, implements
from viewstack.graph.dtypes import named
from viewstack.graph.nodes import number_operand

WITHOUT_A_NUMBER = "give the input a fixed size"


def _arithmetic(name: str, exact: Callable[["Size", Dim, Dim], Dim] | None, swapped: bool = False) -> Any:
    """With an integer it gives a size, if it is `exact`. Anything else is computed when the program runs."""

    def method(self: "Size", other: Any) -> Any:
        if exact and (type(other) in (int, bool, Size) or is_sympy(other)):
            dims = self.dim, self.recording.conditions.dim(other + 0, "a size")
            return size_of(self.recording, exact(self, *dims[:: -1 if swapped else 1]))
        if isinstance(other, list | tuple | str):
            self.__index__()
        return getattr(operator, name)(*(self.traced(), other)[:: -1 if swapped else 1])

    return method


def _divided(self: "Size", a: Dim, b: Dim) -> tuple[Dim, Dim]:
    self.recording.require(b, "!=")
    return divide(a, b, self.recording.conditions.facts)


def _comparison(name: str, margin: Callable[[Dim, Dim], Dim], relation: str) -> Any:
    def method(self: "Size", other: Any) -> Any:
        if other is None or isinstance(other, str | tuple | list | slice) or other is ...:
            return NotImplemented
        if type(other) in (int, bool, Size) or is_sympy(other):
            return self.decide(margin(self.dim, self.recording.conditions.dim(other + 0, "a size")), relation)
        return getattr(operator, name)(self.traced(), other)

    return method


class Size(HeldDim):
    def __init__(self, recording: Recording, dim: Expr) -> None:
        self.recording, self.dim = recording, dim

    def traced(self) -> Traced:
        """As data."""
        recording, facts = self.recording, self.recording.conditions.facts
        # An offset is never negative.
        above, below = (maximum(side, 0, facts) for side in (self.dim, -self.dim))
        parts = [
            Traced(recording, recording.copy(number_operand(side), named("int64")), True) for side in (above, below)
        ]
        result: Traced = parts[0] if below == 0 else parts[0] - parts[1]
        result.weak, result.exact = True, self.dim
        return result

    def decide(self, value: Dim, relation: str) -> bool:
        """What is not proved becomes a guard: that sizes are large, unequal, and leave no remainder."""
        if isinstance(verdict := decide(relation, value, self.recording.conditions.facts), bool):
            return verdict
        if relation != ">=":
            atom = lone_atom(value)
            self.recording.require(value, assumed := "==" if isinstance(atom, Call) and atom.op == "%" else "!=")
            return relation == assumed
        signs = {scale > 0 for monomial, scale in terms_of(value).items() if monomial}
        if len(signs) > 1:
            raise self.recording.refuse(
                f"a branch on {show_comparison(relation, value)}", "give the dims bounds that decide it"
            )
        self.recording.require(value if (holds := signs.pop()) else -value - 1)
        return holds

    __add__, __radd__ = (_arithmetic("add", lambda _, a, b: a + b, swapped) for swapped in (False, True))
    __sub__, __rsub__ = (_arithmetic("sub", lambda _, a, b: a - b, swapped) for swapped in (False, True))
    __mul__, __rmul__ = (_arithmetic("mul", lambda _, a, b: a * b, swapped) for swapped in (False, True))
    __floordiv__, __rfloordiv__ = (_arithmetic("floordiv", lambda *own: _divided(*own)[0], k) for k in (False, True))
    __mod__, __rmod__ = (_arithmetic("mod", lambda *own: _divided(*own)[1], k) for k in (False, True))
    __truediv__, __rtruediv__ = (_arithmetic("truediv", None, swapped) for swapped in (False, True))
    __rpow__ = _arithmetic("pow", None, True)
    __eq__, __ne__ = _comparison("eq", operator.sub, "=="), _comparison("ne", operator.sub, "!=")
    __ge__, __gt__ = _comparison("ge", operator.sub, ">="), _comparison("gt", lambda a, b: a - b - 1, ">=")
    __le__, __lt__ = _comparison("le", lambda a, b: b - a, ">="), _comparison("lt", lambda a, b: b - a - 1, ">=")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    def __hash__(self) -> NoReturn:
        """This refusal may be caught: einops then does without its cache."""
        raise TraceError(f"cannot trace the symbolic size {self} as a key: give the input a fixed size")

    def __pow__(self, other: Any) -> Any:
        if type(other) is int and other >= 0:
            limits.check(other, limits.DEGREE, "the power of a symbolic size")
            return size_of(self.recording, product([self.dim] * other))
        self.recording.require(self.dim)  # Python would give a complex number.
        return self.traced() ** (float(other) if type(other) is int else other)

    def __lshift__(self, other: Any) -> Any:
        return self * (1 << other)

    def __rshift__(self, other: Any) -> Any:
        return self // (1 << other)

    def __pos__(self) -> "Size":
        return self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __neg__(self) -> "Size":
        return Size(self.recording, -self.dim)

    def __abs__(self) -> Any:
        return size_of(self.recording, maximum(self.dim, -self.dim, self.recording.conditions.facts))

    def __bool__(self) -> bool:
        return self.decide(self.dim, "!=")

    def __index__(self, *_: object, **__: object) -> NoReturn:
        raise self.recording.refuse(f"the symbolic size {self} as a plain number", WITHOUT_A_NUMBER, PlainArrayError)

    __int__ = __float__ = __array__ = __round__ = __invert__ = __index__
    __and__ = __or__ = __xor__ = __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = __index__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
        return dispatch(
            self.recording, f"ufunc.{method}", f"np.{ufunc.__name__}", self.recording, ufunc, *inputs, **kwargs
        )

    def __repr__(self) -> str:
        return show(self.dim)


@implements("size")
def size_of(recording: Recording, dim: Dim) -> "int | Size":
    return dim if isinstance(dim, int) else Size(recording, dim)
