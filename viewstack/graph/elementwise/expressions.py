"""The bodies and epilogues of nodes: the common ones, their types, and what back ends need of them."""

from collections import Counter
from collections.abc import Callable, Container, Sequence
from functools import lru_cache

from viewstack.errors import ShapeError
from viewstack.graph.dtypes import BOOL, DType, kind_of, named
from viewstack.graph.elementwise import arithmetic
from viewstack.graph.elementwise.operations import ALL_OPERATIONS, OPERATIONS, Operation
from viewstack.graph.elementwise.terms import Cell, Expression, Term, Terms, constant_of, fold, result_type

# What a node of one dtype may use, and still be run by the kernels that multiply matrices.
_PLAIN = frozenset(("read", "total", "constant", "add", "subtract", "multiply", "divide", "maximum", "minimum"))
# In steps of a vector loop. Any other instruction takes one.
_COSTS = {"read": 0, "total": 0, "constant": 0, "reinterpret": 0, "divide": 8, "sqrt": 10, "quotient": 20}

# In an epilogue, the result of the reduction.
TOTAL: Expression = (Term("total"),)


def read(operand: int) -> Expression:
    return (Term("read", (), operand),)


def constant(number: float) -> Expression:
    return (Term("constant", (), repr(number)),)


def apply(op: str, *arguments: Expression) -> Expression:
    positions: dict[Term, int] = {}

    def place(term: Term, *at: int) -> int:
        return positions.setdefault(term._replace(arguments=at), len(positions))

    place(Term(op), *[fold(each, place, place) for each in arguments])
    return tuple(positions)


def is_plain(expression: Expression) -> bool:
    return all(term.op in _PLAIN and not term.dtype for term in expression)


def types_of(expression: Expression, reads: Sequence[DType], dtype: DType, has_total: bool = True) -> list[DType]:
    """The dtype of each term, in a node of this dtype. An expression that is not sound is refused."""
    used = {k for term in expression for k in term.arguments}
    if not expression or len(set(expression)) < len(expression) or not used.issuperset(range(len(expression) - 1)):
        raise ShapeError("an expression needs distinct terms, each of which but the last is used")
    types: list[DType] = []
    for position, term in enumerate(expression):
        op, arguments, declared = term.op, term.arguments, named(term.dtype) if term.dtype else dtype
        if op in OPERATIONS and len(arguments) == OPERATIONS[op].arity and all(0 <= k < position for k in arguments):
            _check_arguments(term, [types[k] for k in arguments])
            types.append(result_type(term, types[arguments[-1]]))
        elif not arguments and op == "read" and term.leaf in range(len(reads)) and not term.dtype:
            types.append(reads[int(term.leaf)])
        elif not arguments and (constant_of(term, declared).size if op == "constant" else op == "total" and has_total):
            types.append(declared)
        else:
            raise ShapeError(f"term {position} of an expression, {op!r:.40}, is unknown or refers to what is not there")
    return types


def type_of(expression: Expression, reads: Sequence[DType], dtype: DType) -> DType:
    """That of the value of an expression that is known to be sound."""

    def leaf(term: Term) -> DType:
        return reads[int(term.leaf)] if term.op == "read" else named(term.dtype) if term.dtype else dtype

    return fold(expression, leaf, lambda term, *arguments: result_type(term, arguments[-1]))


def _check_arguments(term: Term, types: list[DType]) -> None:
    """Only a cast and a choice take 16-bit floats."""
    if (term.op == "cast") != bool(term.dtype):
        raise ShapeError("a cast names a dtype, and no other operation does")
    last, selects = types[-1], term.op == "where"
    half = kind_of(last) == "f" and last.itemsize == 2 and term.op not in ("cast", "where")
    if (
        types != [BOOL] * selects + [last] * (len(types) - selects)
        or kind_of(last) not in OPERATIONS[term.op].kinds
        or half
    ):
        raise ShapeError(f"{term.op} does not take {' and '.join(dict.fromkeys(map(str, types)))}")


def expanded(
    expression: Expression, leaf: Callable[[Term], Cell], terms: Terms, code: Callable[[Operation], Container[str]]
) -> Cell:
    """The value in only the operations that a back end has. `code` gives the kinds for which it has one."""

    def operate(term: Term, *arguments: Cell) -> Cell:
        operation = ALL_OPERATIONS[term.op]
        if kind_of(arguments[-1].dtype) in code(operation):
            return terms.operate(term, *arguments)
        definition = Terms()
        cells = [definition.read(k, argument.dtype) for k, argument in enumerate(arguments)]
        value = operation.definition(*cells) if operation.definition else arithmetic.cast(cells[0], named(term.dtype))
        return expanded(definition.finish(value), lambda read: arguments[int(read.leaf)], terms, code)

    def typed_leaf(term: Term) -> Cell:
        return terms.add(term, named(term.dtype)) if term.op == "constant" else leaf(term)

    return fold(expression, typed_leaf, operate)


@lru_cache(maxsize=256)
def lowered(
    expression: Expression, reads: tuple[DType, ...], dtype: DType, result: DType, backend: str
) -> list[tuple[Term, DType]]:
    """Each term and its dtype, in the operations of "llvm" or "triton". The last is the value as a `result`."""
    types = {("total", 0): dtype} | {("read", k): kind for k, kind in enumerate(reads)}
    source, terms = Terms(), Terms()
    value = source.include(expression, lambda t: source.add(Term(*t[:3]), types[t.op, int(t.leaf)]), dtype).to(result)
    value = expanded(
        source.finish(value), lambda t: terms.add(t, types[t.op, int(t.leaf)]), terms, lambda o: getattr(o, backend)
    )
    found: list[tuple[Term, DType]] = []
    for term in terms.finish(value):
        last = found[term.arguments[-1]][1] if term.arguments else dtype
        found.append(
            (term, types[term.op, int(term.leaf)] if term.op in ("read", "total") else result_type(term, last))
        )
    return found


def cost_of(expression: Expression, reads: Sequence[DType], dtype: DType) -> tuple[int, int]:
    """Roughly how many vector instructions the value takes, and the bytes in its widest cell."""
    terms = lowered(expression, tuple(reads), dtype, type_of(expression, reads, dtype), "llvm")
    return sum(_COSTS.get(term.op, 1) for term, _ in terms), max(kind.itemsize for _, kind in terms)


def costs_by_width(expression: Expression, reads: Sequence[DType], dtype: DType) -> Counter[int]:
    """The same instructions, by the bytes in the widest cell that each takes or gives."""
    terms, costs = lowered(expression, tuple(reads), dtype, type_of(expression, reads, dtype), "llvm"), Counter[int]()
    for term, result in terms:
        width = max([result.itemsize, *(terms[position][1].itemsize for position in term.arguments)])
        costs[width] += _COSTS.get(term.op, 1)
    return costs


FIRST = read(0)
PRODUCT = apply("multiply", read(0), read(1))
PLUS_BIAS = apply("add", TOTAL, read(0))
