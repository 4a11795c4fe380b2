"""What every function must keep to, whatever pass made it."""

from collections.abc import Sequence
from typing import NamedTuple

from viewstack.expr.core import Atom, Dim, Expr, Symbol, terms_of
from viewstack.expr.walk import atoms_in
from viewstack.loops.statuses import SLOTS
from viewstack.loops.tree import (
    Access,
    Allocate,
    Assert,
    Body,
    Call,
    Define,
    Dot,
    For,
    Function,
    If,
    Index,
    Let,
    Load,
    OnTheGpu,
    Poll,
    Prefetch,
    Read,
    Register,
    Statement,
    Store,
    Totals,
    Write,
    accesses_of,
    dims_of,
)

_CALLS = {"entry": "group", "group": "kernel"}


class MalformedLoopsError(Exception):
    """A fault of the compiler, and never of its input."""


class _Scope(NamedTuple):
    """`known` has the variables and the registers. `lanes` is the counter of the vector loop that it lies in."""

    role: str
    known: set[Atom | Register]
    lanes: Symbol | None = None
    in_loop: bool = False

    def inner(self) -> "_Scope":
        return self._replace(known=set(self.known))


def verify(function: Function) -> None:
    _check_body(function.body, _Scope(function.role, set(function.parameters)))


def _require(condition: object, what: str) -> None:
    if not condition:
        raise MalformedLoopsError(what)


def _check_body(body: Body, scope: _Scope) -> None:
    for statement in body:
        for value in dims_of(statement):
            _check_dim(value, scope, isinstance(statement, Store | Prefetch))
        _check_statement(statement, scope)


def _check_dim(value: Dim, scope: _Scope, is_address: bool) -> None:
    if not isinstance(value, Expr):
        return
    atoms = value.atoms()
    nested = atoms_in(child for atom in atoms if not isinstance(atom, Symbol) for child in atom.children)
    for atom in (*atoms, *nested):
        if isinstance(atom, Symbol):
            _require(atom in scope.known, f"{atom.name} is used where it is not defined")
    if scope.lanes in atoms or scope.lanes in nested:
        linear = scope.lanes not in nested and all(term.count(scope.lanes) < 2 for term in terms_of(value))
        _require(is_address and linear, "only an address may move along the lanes, and by a fixed step")


def _check_statement(statement: Statement, scope: _Scope) -> None:
    if isinstance(statement, Allocate | Poll):
        _require(scope.role == "group", "only a group has scratch, and polls")
    if isinstance(statement, OnTheGpu):
        _check_on_the_gpu(statement, scope)
    match statement:
        case For():
            _check_loop(statement, scope)
        case If():
            _check_body(statement.body, scope.inner())
            _check_body(statement.otherwise, scope.inner())
        case Totals():
            _check_body(statement.body, scope._replace(known=scope.known | set(statement.registers)))
            # A thread block combines its threads' totals at the end, and only then reads them.
            scope.known.update(statement.registers if scope.role == "grid" else ())
        case Let() | Load() | Allocate():
            _require(statement.variable not in scope.known, f"{statement.variable.name} is defined twice")
            _require(not isinstance(statement, Allocate) or 0 <= statement.slot < SLOTS, "there is no such slot")
            scope.known.add(statement.variable)
        case Store():
            registers = [place for place in accesses_of(statement) if isinstance(place, Register)]
            _require(scope.known.issuperset(registers), "a register is used outside its totals")
            _require(statement.target.dtype is not None, "a store needs a dtype")
            in_memory = isinstance(statement.target, Access)
            _require(in_memory or statement.combine, "a register is only ever combined with")
            _require(len(statement.values) == 1 or not statement.combine, "adjacent cells are only ever set")
        case Call():
            _require(statement.function.role == _CALLS.get(scope.role), "the entry calls groups, and those kernels")
            _require(len(statement.arguments) == len(statement.function.parameters), "a call has wrong arguments")
        case Assert():
            _require(scope.role != "kernel" and len(statement.details) <= 2, "a kernel cannot fail")


def _check_on_the_gpu(statement: OnTheGpu, scope: _Scope) -> None:
    _require(scope.role == "grid", "only a thread block has masks")
    used: Sequence[object] = ()
    match statement:
        case Define():
            used = statement.value.reads
        case Dot():
            used = statement.total, *statement.factors, *statement.axes
        case Write() | Index():
            used = (statement.value,)
    _require(scope.known.issuperset(used), "a register is used where it is not defined")
    if isinstance(statement, Read | Define | Index):
        new = statement.variable if isinstance(statement, Index) else statement.register
        _require(new not in scope.known, f"{new.name} is defined twice")
        scope.known.add(new)


def _check_loop(loop: For, scope: _Scope) -> None:
    _require(loop.variable not in scope.known, f"{loop.variable.name} is defined twice")
    is_outermost = scope.role in ("group", "grid") and not scope.in_loop
    _require(loop.kind != "parallel" or is_outermost, "a parallel loop is outermost")
    _require(loop.kind != "threads" or scope.role == "grid", "only a grid has loops of threads")
    _require(loop.kind != "vector" or scope.lanes is None, "vector loops do not nest")
    _require(list(loop.widths) == sorted(set(loop.widths), reverse=True), "the widths of a loop must fall")
    lanes = loop.variable if loop.kind == "vector" else scope.lanes
    inner = _Scope(scope.role, scope.known | {loop.variable}, lanes, True)
    _check_body(loop.body, inner)
    _check_dim(loop.step, inner, False)
