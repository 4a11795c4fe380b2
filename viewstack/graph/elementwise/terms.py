"""Expressions as plain data, and building one with Python's operators."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from viewstack.errors import ShapeError
from viewstack.graph.dtypes import BOOL, Array, DType, kind_of, named

_Value = TypeVar("_Value")

# The operations that give a boolean, whatever they take.
PREDICATES = frozenset(("less", "less_equal", "equal", "not_equal", "signbit"))


class Term(NamedTuple):
    """An operation on the earlier terms at `arguments`, or a leaf: "read", "total" or "constant".

    `leaf` is the number of the operand that is read, or a constant as text, which keeps -0.0 apart from 0.0. `dtype`
    names the type of a cast. It may name that of a constant or of the total, which is otherwise the node's.
    """

    op: str
    arguments: tuple[int, ...] = ()
    leaf: int | str = 0
    dtype: str = ""


# Terms in the order of computation, each there once. The last is the value.
Expression: TypeAlias = tuple[Term, ...]


def fold(expression: Expression, leaf: Callable[[Term], _Value], operate: Callable[..., _Value]) -> _Value:
    """The expression's value, given that of each leaf and `operate(term, *arguments)`."""
    values: list[_Value] = []
    for term in expression:
        values.append(operate(term, *(values[k] for k in term.arguments)) if term.arguments else leaf(term))
    return values[-1]


def constant_of(term: Term, dtype: DType) -> Array:
    try:
        with np.errstate(over="ignore"):
            return np.array(float(term.leaf) if kind_of(dtype) == "f" else int(term.leaf), dtype)
    except (ValueError, OverflowError):
        raise ShapeError(f"the constant {term.leaf!r:.40} is not a value of {dtype}") from None


def result_type(term: Term, last_argument: DType) -> DType:
    return named(term.dtype) if term.dtype else BOOL if term.op in PREDICATES else last_argument


def _operator(op: str, swapped: bool = False) -> Callable[["Cell", "Cell | float"], "Cell"]:
    return lambda a, b: call(op, b, a) if swapped else call(op, a, b)


class Cell:
    """A term of an expression that is being built. A Python number beside it takes its dtype."""

    __slots__ = ("dtype", "position", "terms")

    def __init__(self, terms: "Terms", position: int, dtype: DType) -> None:
        self.terms, self.position, self.dtype = terms, position, dtype

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __and__, __or__, __xor__ = _operator("bitwise_and"), _operator("bitwise_or"), _operator("bitwise_xor")
    __lshift__, __rshift__ = _operator("shift_up"), _operator("shift_down")
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)
    equals, differs = _operator("equal"), _operator("not_equal")

    def __neg__(self) -> "Cell":
        return call("negative", self)

    def __abs__(self) -> "Cell":
        return call("absolute", self)

    def __invert__(self) -> "Cell":
        return self ^ int(np.invert(np.zeros((), self.dtype)))

    def to(self, dtype: DType, op: str = "cast") -> "Cell":
        return self if dtype == self.dtype else self.terms.operate(Term(op, dtype=dtype.name), self)

    def like(self, value: "Cell | float") -> "Cell":
        return value if isinstance(value, Cell) else self.terms.constant(value, self.dtype)


class Terms:
    """The terms of an expression so far, each there once."""

    def __init__(self) -> None:
        self._positions: dict[Term, int] = {}

    def __len__(self) -> int:
        return len(self._positions)

    def add(self, term: Term, dtype: DType) -> Cell:
        return Cell(self, self._positions.setdefault(term, len(self._positions)), dtype)

    def read(self, operand: int, dtype: DType) -> Cell:
        return self.add(Term("read", (), operand), dtype)

    def constant(self, number: float, dtype: DType) -> Cell:
        text = repr(float(number) if kind_of(dtype) == "f" else int(number))
        return self.add(Term("constant", (), text, dtype.name), dtype)

    def operate(self, term: Term, *arguments: Cell) -> Cell:
        """The term's operation, on other arguments."""
        own = Term(term.op, tuple([cell.position for cell in arguments]), 0, term.dtype)
        return self.add(own, result_type(term, arguments[-1].dtype))

    def include(self, expression: Expression, read: Callable[[Term], Cell], dtype: DType) -> Cell:
        """Another expression, of a node of this dtype. `read` gives its operands and its total."""

        def leaf(term: Term) -> Cell:
            own = named(term.dtype) if term.dtype else dtype
            if term.op == "constant":
                return self.add(term._replace(dtype=own.name), own)
            return read(term).to(own) if term.op == "total" else read(term)

        return fold(expression, leaf, self.operate)

    def finish(self, value: Cell) -> Expression:
        """The terms that the value needs."""
        terms, needed = list(self._positions), {value.position}
        for position in range(value.position, -1, -1):
            if position in needed:
                needed.update(terms[position].arguments)
        places = {position: k for k, position in enumerate(sorted(needed))}
        return tuple(terms[k]._replace(arguments=tuple(places[j] for j in terms[k].arguments)) for k in places)


def call(op: str, *arguments: Cell | float) -> Cell:
    model = next(cell for cell in reversed(arguments) if isinstance(cell, Cell))
    return model.terms.operate(Term(op), *map(model.like, arguments))


def where(condition: Cell, chosen: Cell | float, otherwise: Cell | float) -> Cell:
    """At least one of the two is a cell."""
    return call("where", condition, chosen, otherwise)
