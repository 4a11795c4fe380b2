"""What an operand reads, taken apart loop by loop."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from viewstack.expr.core import Atom, Call, Dim, Symbol, from_terms, terms_of
from viewstack.expr.walk import OPERATORS, calls_in, combine, variables_in
from viewstack.jobs.job import Array
from viewstack.kernels.layout import Vector
from viewstack.views.indexing import Access

_ON_ARRAYS = OPERATORS | {"min": np.minimum, "max": np.maximum}


class Knot(NamedTuple):
    """Loops that divisions or conditions tie together, with those conditions and the loops' share of the offset."""

    loops: Vector
    offset: Dim
    conditions: tuple[Dim, ...]

    @property
    def divides(self) -> bool:
        return bool(calls_in([self.offset, *self.conditions]))

    def evaluate(self, indices: Mapping[Atom, Array]) -> tuple[Any, Any]:
        """The offset and whether the cell is real."""
        known = dict(indices)
        for atom in calls_in([self.offset, *self.conditions]):
            known[atom] = _ON_ARRAYS[atom.op](*(combine(child, known) for child in atom.children))
        real: Any = True
        for condition in self.conditions:
            real = real & (combine(condition, known) >= 0)
        return combine(self.offset, known), real


class Reading:
    """An access as `constant + Σ index·step` over the free loops, plus the offset of each knot.

    A loop's `slopes` are its coefficients in the offset and in every sum under a division or a condition. Loops with
    parallel slopes, such as an output row and a kernel row, read the same cells. Its `pace` is a guess at how far
    one step moves in the source.
    """

    def __init__(self, read: Access, variables: Sequence[Symbol]) -> None:
        self.access, self.variables = read, variables
        terms = terms_of(read.offset)
        calls = calls_in([read.offset, *read.conditions])
        sums = [terms_of(value) for value in (*read.conditions, *(child for atom in calls for child in atom.children))]
        self.slopes = [tuple(row.get((variable,), 0) for row in (terms, *sums)) for variable in variables]
        self.constant = terms.get((), 0)
        self.knots = _find_knots(read, variables)
        self.tied = {loop for knot in self.knots for loop in knot.loops}
        self.paces = tuple(_pace(read.offset, variable) for variable in variables)
        self.steps = tuple(0 if loop in self.tied else slopes[0] for loop, slopes in enumerate(self.slopes))

    def uses(self, loop: int) -> bool:
        return any(self.slopes[loop])


def _find_knots(read: Access, variables: Sequence[Symbol]) -> list[Knot]:
    terms = terms_of(read.offset)
    divisions = [atom.expr for monomial in terms for atom in monomial if isinstance(atom, Call)]
    groups: list[set[Symbol]] = []
    for tied in map(variables_in, (*divisions, *read.conditions)):
        touched = [group for group in groups if group & tied or group == tied]
        groups = [group for group in groups if group not in touched] + [tied.union(*touched)]

    def knot(group: set[Symbol]) -> Knot:
        loops = tuple(loop for loop, variable in enumerate(variables) if variable in group)
        offset = from_terms(term for term in terms.items() if term[0] and variables_in(term[0][0].expr) & group)
        conditions = (value for value in read.conditions if (tied := variables_in(value)) & group or tied == group)
        return Knot(loops, offset, tuple(conditions))

    return list(map(knot, groups))


def _pace(offset: Dim, variable: Symbol) -> int:
    """The slope of the offset if every quotient stood still, and every remainder, minimum and maximum moved."""
    known: dict[Atom, int] = {variable: 1}

    def slope(value: Dim) -> int:
        return sum(scale * known.get(monomial[0], 0) for monomial, scale in terms_of(value).items() if monomial)

    for atom in calls_in([offset]):
        known[atom] = 0 if atom.op == "//" else slope(atom.children[0]) or slope(atom.children[1])
    return abs(slope(offset))
