"""Writing a thread block's statements on demand. Each value is computed once, outside all loops that it can be."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from math import prod
from typing import Any, TypeVar, cast

from viewstack.expr.core import Atom, Dim, Expr, Symbol, call, interval, lone_atom, symbol
from viewstack.expr.walk import atoms_in
from viewstack.graph.dtypes import DType
from viewstack.loops.tree import Body, For, Let, LoopKind, Register, Statement

_Made = TypeVar("_Made")


@dataclass
class _Scope:
    statements: list[Statement] = field(default_factory=list)
    known: dict[Hashable, Any] = field(default_factory=dict)


class Scopes:
    """Dims have numbers for sizes, and each variable has its range. Names say nothing of sizes."""

    def __init__(self) -> None:
        self._open, self._numbers = [_Scope()], count()
        self._levels: dict[Atom, int] = {}
        self._threads: dict[Atom, frozenset[Symbol]] = {}
        # Nothing is moved out of this scope.
        self._floor = 0

    @property
    def body(self) -> Body:
        return tuple(self._open[0].statements)

    def add(self, statement: Statement) -> None:
        self._open[-1].statements.append(statement)

    def register(self, dtype: DType) -> Register:
        return Register(f"v{next(self._numbers)}", dtype)

    def variable(self, name: str, low: float, high: float, multiple: int = 1) -> Symbol:
        """One that is defined in the innermost scope."""
        new = symbol(f"{name}{next(self._numbers)}", int(low), int(high), multiple, index=True)
        self._levels[new] = len(self._open) - 1
        return new

    def threads_under(self, dims: Iterable[Dim]) -> frozenset[Symbol]:
        """The counters of threads that the dims depend on."""
        return frozenset[Symbol]().union(*(self._threads.get(atom, ()) for atom in atoms_in(dims)))

    def once(self, key: Hashable, dims: Iterable[Dim], make: Callable[[], _Made]) -> _Made:
        """What `make` gave for this key, in the outermost scope that has the variables of the dims."""
        levels = (self._levels[atom] for dim in dims if isinstance(dim, Expr) for atom in dim.atoms())
        level = max((self._floor, *levels))
        scope = self._open[level]
        if key not in scope.known:
            self._open, inner = self._open[: level + 1], self._open[level + 1 :]
            scope.known[key] = make()
            self._open += inner
        return cast(_Made, scope.known[key])

    def let(self, name: str, value: Dim, span: tuple[float, float] | None = None, multiple: int = 1) -> Dim:
        """A variable for the value, which lies in the `span` wherever it counts."""

        def make() -> Dim:
            named = self.variable(name, *(span or interval(value)), multiple)
            self._threads[named] = self.threads_under([value])
            self.add(Let(named, value))
            return named.expr

        return self.once((value, span), [atom.expr for atom in atoms_in([value]) if isinstance(atom, Symbol)], make)

    def quotient(self, value: Dim, divisor: int, span: tuple[float, float] | None = None) -> Dim:
        """Rounded down. The code divides only what is not negative."""
        if isinstance(value, int):
            return value // divisor
        if divisor == 1:
            return value
        low, high = span or interval(value)
        wholes = max(-int(low // divisor), 0)
        value += wholes * divisor
        if (atom := lone_atom(value)) is None or atom.range[0] < 0:
            value = self.let("n", value, (low + wholes * divisor, high + wholes * divisor))
        return self.let("q", call("//", value, divisor)) - wholes

    def digits(self, counter: Dim, extents: Sequence[int]) -> list[Dim]:
        """The steps of loops that count as one. In an offset that runs through them evenly, the quotients cancel."""
        counts = [self.quotient(counter, prod(extents[k + 1 :])) for k in range(len(extents) - 1)] + [counter]
        return [own - outer * extent for own, outer, extent in zip(counts, [0, *counts], extents, strict=False)]

    @contextmanager
    def nested(self, wrap: Callable[[Body], Statement], is_branch: bool = False) -> Iterator[None]:
        floor = self._floor
        self._open.append(scope := _Scope())
        self._floor = len(self._open) - 1 if is_branch else floor
        yield
        self._open.pop()
        self._floor = floor
        self.add(wrap(tuple(scope.statements)))

    @contextmanager
    def loop(self, name: str, start: Dim, stop: Dim, kind: LoopKind = "serial", width: int = 1) -> Iterator[Dim]:
        high = interval(start)[1] + width if kind == "threads" else interval(stop)[1]
        with self.nested(lambda body: For(counter, start, stop, body, kind, widths=(width,))):
            counter = self.variable(name, 0, max(high - 1, 0))
            self._threads[counter] = frozenset([counter] if kind == "threads" else [])
            yield counter.expr

    @contextmanager
    def along(self, name: str, size: int, width: int, turns: tuple[Dim, Dim] | None = None) -> Iterator[Dim]:
        """Threads that take all the steps up to a size, or those of some `turns`."""
        if size <= width and turns is None:
            with self.loop(name, 0, size, "threads", width) as counter:
                yield counter
            return
        with (
            self.loop("turn", *(turns or (0, -(-size // width)))) as turn,
            self.loop(name, self.let("first", turn * width, multiple=width), size, "threads", width) as counter,
        ):
            yield counter
