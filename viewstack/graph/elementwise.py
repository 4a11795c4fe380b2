"""The language of bodies and epilogues, and the one table of its operations."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from viewstack.errors import ShapeError
from viewstack.graph.dtypes import Array, DType

_Value = TypeVar("_Value")


class Operation(NamedTuple):
    """`llvm` has an instruction or an intrinsic for each kind of dtype that the operation takes, by NumPy's letter.

    `triton` is a template of its arguments, and `triton_float32` takes its place where float32 needs another.
    """

    arity: int
    llvm: dict[str, str]
    triton: str
    triton_float32: str | None = None


def _extreme(name: str, relation: str) -> Operation:
    """A NaN wins, as in NumPy."""
    llvm = {"f": f"llvm.{name}imum", "i": f"llvm.s{name}", "u": f"llvm.u{name}"}
    return Operation(2, llvm, f"tl.where(({{0}} {relation} {{1}}) | ({{0}} != {{0}}), {{0}}, {{1}})")


OPERATIONS = {
    "add": Operation(2, {"f": "fadd", "i": "add", "u": "add"}, "{0} + {1}"),
    "subtract": Operation(2, {"f": "fsub", "i": "sub", "u": "sub"}, "{0} - {1}"),
    "multiply": Operation(2, {"f": "fmul", "i": "mul", "u": "mul"}, "{0} * {1}"),
    # Triton's `/` on float32 is only approximate, and its `div_rn` takes no other type.
    "divide": Operation(2, {"f": "fdiv"}, "{0} / {1}", "tl.math.div_rn({0}, {1})"),
    "maximum": _extreme("max", ">"),
    "minimum": _extreme("min", "<"),
}


class Term(NamedTuple):
    """An operation on the earlier terms at `arguments`, or a leaf: "read", "total" or "constant".

    `leaf` is the number of the operand that is read, or a constant as text, which keeps -0.0 apart from 0.0.
    """

    op: str
    arguments: tuple[int, ...] = ()
    leaf: int | str = 0


# Terms in the order of computation, each there once. The last is the value.
Expression: TypeAlias = tuple[Term, ...]

# In an epilogue, the result of the reduction.
TOTAL: Expression = (Term("total"),)


def read(operand: int) -> Expression:
    return (Term("read", (), operand),)


def constant(number: float) -> Expression:
    return (Term("constant", (), repr(number)),)


def apply(op: str, *arguments: Expression) -> Expression:
    positions: dict[Term, int] = {}

    def place(term: Term) -> int:
        return positions.setdefault(term, len(positions))

    place(Term(op, tuple([fold(each, place, lambda op, *ks: place(Term(op, ks))) for each in arguments])))
    return tuple(positions)


def fold(expression: Expression, leaf: Callable[[Term], _Value], operate: Callable[..., _Value]) -> _Value:
    """The expression's value, given that of each leaf and `operate(op, *arguments)`."""
    values: list[_Value] = []
    for term in expression:
        values.append(operate(term.op, *(values[k] for k in term.arguments)) if term.arguments else leaf(term))
    return values[-1]


def with_total(epilogue: Expression, total: Expression) -> Expression:
    return fold(epilogue, lambda term: total if term.op == "total" else (term,), apply)


def split_bias(epilogue: Expression) -> tuple[int | None, Expression]:
    """The operand that is added to the total before all else, if there is one, and the epilogue of that sum."""
    users = [term for term in epilogue if any(epilogue[k].op == "total" for k in term.arguments)]
    if len(users) != 1 or users[0].op != "add":
        return None, epilogue
    first, second = sorted(epilogue[k] for k in users[0].arguments)
    if first.op != "read":
        return None, epilogue
    biased = {("add", (first,), (second,)), ("add", (second,), (first,))}
    return int(first.leaf), fold(
        epilogue, lambda term: (term,), lambda *call: TOTAL if call in biased else apply(*call)
    )


def constant_of(term: Term, dtype: DType) -> Array:
    try:
        with np.errstate(over="ignore"):
            return np.array(float(term.leaf) if dtype.kind == "f" else int(term.leaf), dtype)
    except (ValueError, OverflowError):
        raise ShapeError(f"the constant {term.leaf!r:.40} is not a value of {dtype}") from None


def check_expression(expression: Expression, operands: int, dtype: DType, has_total: bool) -> None:
    used = {k for term in expression for k in term.arguments}
    if not expression or len(set(expression)) < len(expression) or not used.issuperset(range(len(expression) - 1)):
        raise ShapeError("an expression needs distinct terms, each of which but the last is used")
    for position, (op, arguments, leaf) in enumerate(expression):
        if op in OPERATIONS:
            if dtype.kind not in OPERATIONS[op].llvm:
                raise ShapeError(f"{op} does not take {dtype}")
            sound = len(arguments) == OPERATIONS[op].arity and all(0 <= k < position for k in arguments)
        elif op == "constant":
            sound = not arguments and constant_of(expression[position], dtype).size == 1
        else:
            sound = not arguments and (leaf in range(operands) if op == "read" else op == "total" and has_total)
        if not sound:
            raise ShapeError(f"term {position} of an expression, {op!r:.40}, is unknown or refers to what is not there")


FIRST = read(0)
PRODUCT = apply("multiply", read(0), read(1))
PLUS_BIAS = apply("add", TOTAL, read(0))
