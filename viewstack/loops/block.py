"""Writing a function's statements in order, so that lowering reads like the loops that it makes."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import cast

from viewstack.expr.core import Dim, Symbol, lone_atom, terms_of
from viewstack.loops.arithmetic import variable
from viewstack.loops.tree import Allocate, Body, For, If, Let, Load, LoopKind, Register, Statement, Totals


class Block:
    def __init__(self) -> None:
        self._statements: list[Statement] = []
        self._named: dict[Dim, Dim] = {}
        self._counts = Counter[str]()

    @property
    def body(self) -> Body:
        return tuple(self._statements)

    def add(self, statement: Statement) -> None:
        self._statements.append(statement)

    def fresh(self, name: str) -> Symbol:
        self._counts[name] += 1
        return variable(f"{name}{self._counts[name] - 1}")

    def let(self, name: str, value: Dim) -> Dim:
        """A name for the value, unless it is as short as one. Equal values in one scope get the same."""
        if isinstance(value, int):
            return value
        constant = terms_of(value).get((), 0)
        if isinstance(lone_atom(value - constant), Symbol):
            return value
        if value not in self._named:
            named = self.fresh(name)
            self.add(Let(named, value))
            self._named[value] = named.expr
        return self._named[value]

    def load(self, name: str, address: Dim) -> Dim:
        loaded = self.fresh(name)
        self.add(Load(loaded, address))
        return loaded.expr

    def allocate(self, name: str, size: Dim, slot: int) -> Dim:
        address = self.fresh(name)
        self.add(Allocate(address, size, slot))
        return address.expr

    @contextmanager
    def loop(
        self, name: str, start: Dim, stop: Dim, kind: LoopKind = "serial", step: Dim = 1, widths: tuple[int, ...] = (1,)
    ) -> Iterator[Dim]:
        """A serial loop of one turn is left out."""
        if kind == "serial" and stop - start == step:
            yield start
            return
        counter = self.fresh(name)
        with self._nested() as body:
            yield counter.expr
        self.add(For(counter, start, stop, tuple(body), kind, step, widths))

    @contextmanager
    def runs(self, name: str, stop: Dim) -> Iterator[tuple[Dim, list[Dim]]]:
        """A loop from 0, whose step the body adds to the list."""
        counter, step = self.fresh(name), list[Dim]()
        with self._nested() as body:
            yield counter.expr, step
        self.add(For(counter, 0, stop, tuple(body), step=step[0]))

    @contextmanager
    def when(self, condition: Dim) -> Iterator[None]:
        if isinstance(condition, int) and condition >= 0:
            yield
            return
        with self._nested() as body:
            yield
        self.add(If(condition, tuple(body)))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """After a `when` whose condition is not plainly true."""
        with self._nested() as body:
            yield
        self._statements[-1] = replace(cast(If, self._statements[-1]), otherwise=tuple(body))

    @contextmanager
    def totals(self, register: Register, reduction: str) -> Iterator[None]:
        with self._nested() as body:
            yield
        self.add(Totals((register,), reduction, tuple(body)))

    @contextmanager
    def _nested(self) -> Iterator[list[Statement]]:
        outer = self._statements, self._named
        self._statements, self._named = [], dict(self._named)
        yield self._statements
        self._statements, self._named = outer
