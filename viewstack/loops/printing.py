"""Loops as text that reads like Python."""

from collections import Counter
from collections.abc import Iterator, Sequence

from viewstack.expr.core import Atom, Dim, Expr, Symbol
from viewstack.expr.text import format_call, format_comparison, format_with
from viewstack.expr.walk import atoms_in
from viewstack.graph.dtypes import DType
from viewstack.graph.elementwise.terms import Term
from viewstack.loops.tree import (
    Access,
    Allocate,
    Assert,
    Body,
    Call,
    Cells,
    For,
    Function,
    If,
    Let,
    Load,
    Poll,
    Prefetch,
    Register,
    Statement,
    Store,
    Totals,
    callees_of,
)

_INDENT = "    "
_INFIX = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "less": "<", "less_equal": "<=", "equal": "=="}
_COMBINING = {None: "=", "sum": "+=", "prod": "*=", "max": "max=", "min": "min="}
# A longer part of a dim gets a line of its own, so that the text grows no faster than the expression.
_LONGEST_PART = 60


def show_loops(entries: Sequence[Function]) -> str:
    """The functions, and then all that they call. The first keeps its name, and the others are numbered."""
    functions = list(entries)
    for function in functions:
        functions += [callee for callee in callees_of(function) if callee not in functions]
    names, counts = {entries[0]: entries[0].name}, Counter[str]()
    for function in functions[1:]:
        names[function] = f"{function.name}_{counts[function.name]}"
        counts[function.name] += 1
    return "\n\n".join("\n".join(_Printer(names).function(function)) for function in functions)


class _Printer:
    def __init__(self, functions: dict[Function, str]) -> None:
        self._functions = functions
        self._names: dict[Atom, str] = {}
        self._pending: list[str] = []
        self._parts = 0

    def function(self, function: Function) -> Iterator[str]:
        yield f"def {self._functions[function]}({', '.join(map(_name_of, function.parameters))}):"
        yield from self._body(function.body)

    def _body(self, body: Body) -> Iterator[str]:
        outer = dict(self._names)
        for statement in body:
            lines = self._statement(statement)
            first = next(lines)
            parts, self._pending = self._pending, []
            yield from (_INDENT + line for line in (*parts, first, *lines))
        if not body:
            yield _INDENT + "pass"
        self._names = outer

    def _statement(self, statement: Statement) -> Iterator[str]:
        match statement:
            case For():
                yield f"for {statement.variable.name} in {self._range(statement)}:"
                yield from self._body(statement.body)
            case If():
                yield f"if {self._condition(statement.condition)}:"
                yield from self._body(statement.body)
                if statement.otherwise:
                    yield "else:"
                    yield from self._body(statement.otherwise)
            case Totals():
                names = ", ".join(register.name for register in statement.registers)
                yield f"with totals({statement.reduction}, {statement.registers[0].dtype}) as {names}:"
                yield from self._body(statement.body)
            case Let():
                yield f"{statement.variable.name} = {self._dim(statement.value)}"
            case Load():
                yield f"{statement.variable.name} = int64[{self._dim(statement.address)}]"
            case Allocate():
                yield f"{statement.variable.name} = allocate({self._dim(statement.size)}, slot={statement.slot})"
            case Store():
                values = ", ".join(map(self._cells, statement.values))
                yield f"{self._place(statement.target)} {_COMBINING[statement.combine]} {values}"
            case Call():
                pairs = zip(statement.function.parameters, statement.arguments, strict=True)
                arguments = ", ".join(f"{parameter.name}={self._dim(value)}" for parameter, value in pairs)
                yield f"{self._functions[statement.function]}({arguments})"
            case Assert():
                yield f"assert {self._condition(statement.condition)}, {statement.status.name}"
            case Poll():
                yield "poll()"
            case Prefetch():
                yield f"prefetch({self._dim(statement.address)})"

    def _range(self, loop: For) -> str:
        arguments = [self._dim(loop.start), self._dim(loop.stop)]
        if loop.step != 1:
            arguments.append(self._dim(loop.step))
        if loop.widths != (1,):
            arguments.append(f"width={'|'.join(map(str, loop.widths))}")
        if loop.overlaps:
            arguments.append("overlaps=True")
        return f"{'range' if loop.kind == 'serial' else loop.kind}({', '.join(arguments)})"

    def _name_atoms(self, value: Dim) -> None:
        for atom in atoms_in([value]):
            if atom in self._names:
                continue
            text = _name_of(atom) if isinstance(atom, Symbol) else format_call(atom, self._names)  # type: ignore[arg-type]
            if len(text) > _LONGEST_PART and not isinstance(atom, Symbol):
                self._pending.append(f"part{self._parts} = {text}")
                text, self._parts = f"part{self._parts}", self._parts + 1
            self._names[atom] = text

    def _dim(self, value: Dim) -> str:
        self._name_atoms(value)
        return format_with(value, self._names)

    def _condition(self, value: Dim) -> str:
        self._name_atoms(value)
        return format_comparison(">=", value, self._names) if isinstance(value, Expr) else str(value >= 0)

    def _place(self, place: Access | Register) -> str:
        if isinstance(place, Register):
            return place.name
        return f"{place.dtype}[{self._dim(place.address)}]" if place.dtype else f"({self._dim(place.address)})"

    def _cells(self, cells: Cells) -> str:
        """A term that is used twice is named where it first occurs."""
        uses = Counter(position for term, _ in cells.terms for position in term.arguments)
        texts: list[str] = []
        for position, (term, dtype) in enumerate(cells.terms):
            text = self._term(term, dtype, cells, [texts[argument] for argument in term.arguments])
            if term.arguments and uses[position] > 1:
                self._pending.append(f"part{self._parts} = {text}")
                text, self._parts = f"part{self._parts}", self._parts + 1
            texts.append(text)
        return texts[-1]

    def _term(self, term: Term, dtype: DType, cells: Cells, arguments: list[str]) -> str:
        if term.op in ("read", "total"):
            return self._place(cells.reads[int(term.leaf) if term.op == "read" else -1])
        if not arguments:
            return str(term.leaf) if term.op == "bits" else repr(_number(str(term.leaf)))
        if term.op in _INFIX:
            return f"({arguments[0]} {_INFIX[term.op]} {arguments[1]})"
        return f"{dtype if term.op == 'convert' else term.op}({', '.join(arguments)})"


def _name_of(variable: Symbol) -> str:
    return variable.name if variable.name.isidentifier() else repr(variable.name)


def _number(text: str) -> int | float:
    return int(text) if text.lstrip("-").isdigit() else float(text)
