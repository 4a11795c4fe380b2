"""Lifting: the numbers in a launch's loops that come from sizes become parameters, so that sizes share a kernel.

What stays is the kernel's class: small numbers, and whether rows start at multiples of a vector.
"""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import NamedTuple

from viewstack import limits
from viewstack.errors import LimitError
from viewstack.expr.core import Atom, Call, Dim, Expr, Symbol, call, lone_atom, sorted_terms, symbol, terms_of
from viewstack.expr.polynomial import constant_of
from viewstack.expr.walk import atoms_in
from viewstack.loops.arithmetic import variable
from viewstack.loops.tree import (
    Body,
    Cells,
    Define,
    Dot,
    Element,
    For,
    If,
    Index,
    Let,
    Read,
    Statement,
    Totals,
    Write,
    dims_of,
    rewritten,
    walk,
)

# A scale of up to this stays, and so does an offset of up to that from 0 or from another.
_SMALL, _NEAR = 4, 16
# Short of a whole vector, it still helps to know that rows start at multiples of this.
_SHORT_VECTOR = 4


class Lifted(NamedTuple):
    """`numbers` are the parameters for indices, which need 64 bits if it `is_wide`. `bits` are those for constants."""

    body: Body
    numbers: dict[Symbol, int]
    bits: dict[Symbol, int]
    is_wide: bool


def lifted(body: Body, vector: int, reach: int) -> Lifted:
    """A thread may load up to `vector` cells at once. No element has an offset further from 0 than `reach`."""
    body = _without_unused(body)
    largest = max(size for statement in walk(body) for size in _magnitudes(statement, reach))
    if largest > limits.INTEGER:
        raise LimitError("an index expression of this node may not fit in 64 bits")
    lifter = _Lifter(body, vector)
    return Lifted(lifter.body(body), lifter.numbers, lifter.bits, largest >= 2**31 - 1)


def _without_unused(body: Body) -> Body:
    """A quotient that has cancelled everywhere would still put its divisor into the class."""
    statements = list(walk(body))
    used = set(atoms_in(dim for each in statements if not isinstance(each, Let) for dim in dims_of(each)))
    for statement in reversed(statements):
        if isinstance(statement, Let) and statement.variable in used:
            used.update(atoms_in([statement.value]))
    return rewritten(body, lambda each: () if isinstance(each, Let) and each.variable not in used else (each,))


def _magnitudes(statement: Statement, reach: int) -> Iterable[float]:
    """The terms of an offset may wrap, so long as their sum is in reach."""
    element = (
        statement.source if isinstance(statement, Read) else statement.target if isinstance(statement, Write) else None
    )
    if element is None:
        return map(_magnitude, dims_of(statement))
    scales = (abs(scale) for scale in terms_of(element.offset).values())
    return reach + abs(constant_of(element.offset)) + _NEAR, *scales, *map(_magnitude, element.conditions)


def _magnitude(dim: Dim) -> float:
    """No sum on the way to its value is greater."""
    if isinstance(atom := lone_atom(dim), Call):
        return max(map(_magnitude, atom.children))
    terms = terms_of(dim).items()
    return sum(abs(scale) * (max(map(abs, monomial[0].range)) if monomial else 1) for monomial, scale in terms)


class _Lifter:
    def __init__(self, body: Body, vector: int) -> None:
        self.numbers, self.bits = dict[Symbol, int](), dict[Symbol, int]()
        self._vector, self._parameters = vector, dict[Hashable, Dim]()
        self._offsets: dict[Hashable, list[tuple[int, Dim]]] = {}
        self._varying = set[Atom]()
        # The variables that step from cell to cell of some buffer.
        self._lanes = set[Atom]()
        accesses = (each for each in walk(body) if isinstance(each, Read | Write))
        elements = (each.source if isinstance(each, Read) else each.target for each in accesses)
        adjacent = {atom for element in elements for atom in self._unit_steps(element.offset)}
        for statement in walk(body):
            if isinstance(statement, For) and statement.kind == "threads":
                self._varying.add(statement.variable)
                self._lanes.update(adjacent & {statement.variable})
            elif isinstance(statement, Let) and self._varying.intersection(atoms_in([statement.value])):
                self._varying.add(statement.variable)
                if self._lanes.intersection(self._unit_steps(statement.value)):
                    self._lanes.add(statement.variable)

    @staticmethod
    def _unit_steps(dim: Dim) -> list[Atom]:
        return [monomial[0] for monomial, scale in terms_of(dim).items() if monomial and abs(scale) == 1]

    def body(self, body: Body) -> Body:
        return tuple(map(self._statement, body))

    def _statement(self, statement: Statement) -> Statement:
        match statement:
            case For(counter, start, stop, body):
                if isinstance(start, Expr) and stop == start + statement.widths[0] and statement.kind == "threads":
                    start = self._dim(start)
                    stop = start + statement.widths[0]
                else:
                    start, stop = self._dim(start), self._end(counter, start, stop)
                return replace(statement, variable=_bare(counter), start=start, stop=stop, body=self.body(body))
            case If(condition, body):
                return If(self._dim(condition), self.body(body))
            case Totals():
                return replace(statement, body=self.body(statement.body))
            case Let():
                return Let(_bare(statement.variable), self._value(statement))
            case Read(register, element):
                return Read(register, self._element(element))
            case Write():
                return replace(statement, target=self._element(statement.target))
            case Define():
                conditions = tuple(map(self._condition, statement.conditions))
                return replace(statement, value=self._cells(statement.value), conditions=conditions)
            case Dot(axes=(rows, columns, depth)):
                return replace(statement, axes=(_bare(rows), _bare(columns), _bare(depth)))
            case Index():
                size = self._parameter(statement.variable, int(statement.size))  # type: ignore[arg-type]
                return replace(statement, variable=_bare(statement.variable), size=size)
        return statement

    def _end(self, counter: Symbol, start: Dim, stop: Dim) -> Dim:
        if isinstance(stop, Expr):
            return self._dim(stop, always=True)
        multiple = self._multiple([stop]) if counter in self._lanes else 1
        # Passes along one row have one mask, so that Triton can share their loads.
        return self._parameter(("row", stop) if start == 0 and counter in self._varying else counter, stop, multiple)

    def _value(self, let: Let) -> Dim:
        """What all threads share is mostly a count of tiles, which changes with the size however small it is."""
        atom, is_shared = lone_atom(let.value), let.variable not in self._varying
        if let.variable.multiple_of > 1:
            return self._dim(let.value, keeps_scales=True)
        if not isinstance(atom, Call):
            return self._dim(let.value, always=is_shared)
        left, right = atom.children
        if atom.op not in ("//", "%"):
            return call(atom.op, self._dim(left), self._dim(right))
        assert isinstance(right, int)
        if right <= _SMALL and not is_shared:
            return call(atom.op, self._dim(left), right)
        multiple = self._multiple([right]) if lone_atom(left) in self._lanes else 1
        return call(atom.op, self._dim(left), self._parameter((left, right), right, multiple))

    def _element(self, element: Element) -> Element:
        offset = self._dim(element.offset, element.buffer)
        return Element(element.buffer, offset, tuple(map(self._condition, element.conditions)))

    def _condition(self, condition: Dim) -> Dim:
        """An upper bound is aligned if the first step past it is."""
        if isinstance(condition, int):
            return condition
        falls = any(terms_of(condition).get((atom,)) == -1 for atom in self._lanes & condition.atoms())
        return self._dim(condition + falls) - falls

    def _cells(self, cells: Cells) -> Cells:
        (term, dtype), *_ = cells.terms
        if term.op != "argument":
            return cells
        self.bits[name := variable(f"c{len(self.bits)}")] = int(term.leaf)
        return Cells(((term._replace(leaf=name.name), dtype),), ())

    def _dim(self, dim: Dim, place: Hashable = None, always: bool = False, keeps_scales: bool = False) -> Dim:
        """Those at one `place` that differ by little go on doing so. A constant is a parameter if it `always` is."""
        terms = [(monomial[0], scale) for monomial, scale in sorted_terms(dim) if monomial]
        constant, multiple = terms_of(dim).get((), 0), 1
        if self._lanes.intersection(self._unit_steps(dim)):
            multiple = self._multiple([constant, *(scale for atom, scale in terms if abs(scale) > 1)])
        total: Dim = 0
        for atom, scale in terms:
            is_kept = keeps_scales or abs(scale) <= (1 if always else _SMALL)
            total += _bare(atom).expr * (scale if is_kept else self._parameter((place, atom, scale), scale, multiple))
        if always:
            return total + self._parameter((dim, "always"), constant)
        known = self._offsets.setdefault((place, *terms, multiple), [(0, 0)])
        for value, parameter in known:
            if abs(constant - value) <= _NEAR:
                return total + parameter + (constant - value)
        known.append((constant, self._parameter((place, dim), constant, multiple)))
        return total + known[-1][1]

    def _multiple(self, numbers: Iterable[int]) -> int:
        numbers, options = list(numbers), (self._vector, min(self._vector, _SHORT_VECTOR), 1)
        return next(size for size in options if not any(number % size for number in numbers))

    def _parameter(self, key: Hashable, value: int, multiple: int = 1) -> Dim:
        """A multiple is written as a product, from which Triton sees it."""
        if (key, multiple) not in self._parameters:
            self.numbers[name := variable(f"p{len(self.numbers)}")] = value // multiple
            self._parameters[key, multiple] = name.expr * multiple
        return self._parameters[key, multiple]


def _bare(counter: Atom) -> Symbol:
    """Without its range."""
    assert isinstance(counter, Symbol)
    return symbol(counter.name, -limits.INTEGER, index=True)
