"""The passes on loops. Each takes a body to a body, and the verifier checks what it leaves."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

from viewstack.expr.core import Atom, Dim, Expr, Symbol, terms_of
from viewstack.expr.walk import Substitution, atoms_in
from viewstack.loops.arithmetic import OPERATIONS, least, remainder, variable
from viewstack.loops.tree import (
    Access,
    Body,
    Cells,
    For,
    Function,
    If,
    Let,
    Load,
    Prefetch,
    Register,
    Statement,
    Store,
    Totals,
    dims_of,
    rewritten,
    walk,
    with_bodies,
)
from viewstack.loops.verifying import verify


def peel(body: Body) -> Body:
    """A loop with several widths becomes a loop for each. The widest takes what it can, and leaves the rest."""

    def rewrite(statement: Statement) -> Sequence[Statement]:
        return _versions(statement, statement.widths) if isinstance(statement, For) else [statement]

    return rewritten(body, rewrite)


def _versions(loop: For, widths: tuple[int, ...]) -> Body:
    if len(loop.widths) == 1:
        return (loop,)
    width, *narrower = widths
    if isinstance(loop.stop, int) and narrower and (loop.stop < width or loop.start == loop.stop):
        return () if loop.start == loop.stop else _versions(loop, tuple(narrower))
    version = replace(loop, widths=(width,), kind=loop.kind if width > 1 else "serial")
    if not narrower:
        return () if loop.start == loop.stop else (version,)
    if _may_overlap(loop) and (len(narrower) == 1 or width != loop.widths[0]):
        if isinstance(loop.stop, int):
            return (replace(version, overlaps=remainder(loop.stop - loop.start, width) != 0),)
        return (If(loop.stop - width, (replace(version, overlaps=True),), _versions(loop, tuple(narrower))),)
    whole = loop.stop - remainder(loop.stop - loop.start, width)
    return replace(version, stop=whole), *_versions(replace(loop, start=whole), tuple(narrower))


def _may_overlap(loop: For) -> bool:
    """Lanes that an earlier vector had are masked. Copies of a statement have no mask, so they must only set cells."""
    if loop.widths[-1] != 1 or loop.kind == "unrolled":
        return False
    stores = (statement for statement in walk(loop.body) if isinstance(statement, Store))
    return loop.kind == "vector" or not any(store.combine and isinstance(store.target, Access) for store in stores)


class _Copy:
    """One of several copies of a loop's body. What is defined in it gets names of its own."""

    def __init__(self, counter: Symbol, step: Dim, suffix: str) -> None:
        self._suffix, self.changed = suffix, {counter}
        self.dim = Substitution({counter: step}, lambda op, a, b: OPERATIONS[op](a, b))
        self._registers: dict[Register, Register] = {}

    def register(self, register: Register) -> Register:
        return self._registers.setdefault(register, register._replace(name=register.name + self._suffix))

    def statement(self, statement: Statement) -> Statement:
        match statement:
            case Store():
                values = (Cells(cells.terms, tuple(map(self._place, cells.reads))) for cells in statement.values)
                return Store(self._place(statement.target), tuple(values), statement.combine)
            case Load():
                return Load(self._defined(statement.variable), self.dim(statement.address))
            case Let():
                return Let(self._defined(statement.variable), self.dim(statement.value))
            case Prefetch():
                return replace(statement, address=self.dim(statement.address))
            case For():
                loop = replace(statement, start=self.dim(statement.start), stop=self.dim(statement.stop))
                return with_bodies(loop, lambda body: tuple(map(self.statement, body)))
            case If():
                return with_bodies(replace(statement, condition=self.dim(statement.condition)), self._body)
        return with_bodies(statement, self._body)

    def _body(self, body: Body) -> Body:
        return tuple(map(self.statement, body))

    def _defined(self, name: Symbol) -> Symbol:
        renamed = variable(name.name + self._suffix)
        self.changed.add(name)
        self.dim.known[name] = renamed.expr
        return renamed

    def _place(self, place: Access | Register) -> Access | Register:
        if isinstance(place, Register):
            return self._registers.get(place, place)
        return Access(place.dtype, self.dim(place.address))


def _in_turns(loop: For, join: Callable[[list[_Copy]], Body]) -> Body:
    """A serial loop, each turn of which takes a width of steps. `join` gives the statements of its copies."""
    count = loop.stop - loop.start
    width = count if loop.widths == (1,) and isinstance(count, int) else loop.widths[0]
    if count == width:
        return join([_Copy(loop.variable, loop.start + k, f"_{k}") for k in range(width)])
    first = variable(f"{loop.variable.name}_first") if loop.overlaps else loop.variable
    body = join([_Copy(loop.variable, first.expr + k, f"_{k}") for k in range(width)])
    if loop.overlaps:
        body = Let(first, least(loop.variable.expr, loop.stop - width)), *body
    return (For(loop.variable, loop.start, loop.stop, body, step=width),)


def unroll(body: Body) -> Body:
    """The steps of an unrolled loop follow each other, after all their prefetches.

    LLVM does every load that comes before a prefetch ahead of it, and so would run out of registers.
    """

    def rewrite(loop: Statement) -> Sequence[Statement]:
        if not (isinstance(loop, For) and loop.kind == "unrolled"):
            return [loop]
        return _in_turns(loop, lambda copies: _in_a_row(loop.body, copies))

    return rewritten(body, rewrite)


def _in_a_row(body: Body, copies: list[_Copy]) -> Body:
    leading = len(list(takewhile(lambda statement: isinstance(statement, Prefetch), body)))
    parts = body[:leading], body[leading:]
    return tuple(copy.statement(statement) for part in parts for copy in copies for statement in part)


def jam(body: Body) -> Body:
    """Unroll and jam: the copies of a loop's body share the loops inside it, and so what they load alike."""

    def rewrite(loop: Statement) -> Sequence[Statement]:
        if not (isinstance(loop, For) and loop.kind == "jammed"):
            return [loop]
        return _in_turns(loop, lambda copies: tuple(_jammed(loop.body, copies)))

    return rewritten(body, rewrite)


def _jammed(body: Body, copies: list[_Copy]) -> Iterator[Statement]:
    for statement in body:
        if isinstance(statement, Totals):
            registers = tuple(copy.register(register) for copy in copies for register in statement.registers)
            yield Totals(registers, statement.reduction, tuple(_jammed(statement.body, copies)))
        elif isinstance(statement, For | If):
            yield with_bodies(statement, lambda inner: tuple(_jammed(inner, copies)))
        elif isinstance(statement, Prefetch) and statement.shared:
            yield copies[0].statement(statement)
        elif isinstance(statement, Store) or not copies[0].changed.isdisjoint(atoms_in(dims_of(statement))):
            yield from (copy.statement(statement) for copy in copies)
        else:
            yield statement


def interleave(body: Body) -> Body:
    """In a vector loop, stores to adjacent cells become one, which shuffles or transposes in registers."""

    def rewrite(loop: Statement) -> Sequence[Statement]:
        if not (isinstance(loop, For) and loop.kind == "vector"):
            return [loop]
        return [with_bodies(loop, lambda inner: _merged(inner, loop))]

    return rewritten(body, rewrite)


def _merged(body: Body, loop: For) -> Body:
    runs: list[list[Statement]] = []
    for statement in body:
        if runs and _follows(runs[-1][-1], statement):
            runs[-1].append(statement)
        else:
            runs.append([with_bodies(statement, lambda inner: _merged(inner, loop))])
    return tuple(statement for run in runs for statement in _as_one(run, loop))


def _follows(first: Statement, second: Statement) -> bool:
    if not (isinstance(first, Store) and isinstance(second, Store)) or first.combine or second.combine:
        return False
    before, after = first.target, second.target
    if not (isinstance(before, Access) and isinstance(after, Access) and before.dtype is not None):
        return False
    return after == before._replace(address=before.address + before.dtype.itemsize)


def _as_one(run: list[Statement], loop: For) -> Sequence[Statement]:
    stores = [statement for statement in run if isinstance(statement, Store)]
    target = stores[0].target if len(stores) > 1 else None
    if not isinstance(target, Access) or target.dtype is None:
        return run
    is_dense = terms_of(target.address).get((loop.variable,)) == len(stores) * target.dtype.itemsize
    if not is_dense and loop.widths[0] % len(stores):
        return run
    return [Store(target, tuple(value for store in stores for value in store.values))]


def drop_unused(body: Body) -> Body:
    """A `Let` that nothing reads goes."""
    return _used(body, set())


def _used(body: Body, needed: set[Atom]) -> Body:
    kept = []
    for statement in reversed(body):
        if isinstance(statement, Let) and statement.variable not in needed:
            continue
        dims = [*dims_of(statement), statement.step if isinstance(statement, For) else 0]
        needed.update(atoms_in(dim for dim in dims if isinstance(dim, Expr)))
        kept.append(with_bodies(statement, lambda inner: _used(inner, needed)))
    return tuple(reversed(kept))


LOOP_PASSES: Mapping[str, Sequence[Callable[[Body], Body]]] = {
    "kernel": (peel, unroll, jam, interleave),
    "group": (drop_unused,),
}


def finished(function: Function) -> Function:
    verify(function)
    for run_pass in LOOP_PASSES[function.role]:
        body = run_pass(function.body)
        if body != function.body:
            function = replace(function, body=body)
            verify(function)
    return function
