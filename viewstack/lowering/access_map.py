"""What an operand reads, taken apart loop by loop."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from viewstack.expr.core import Atom, Call, Dim, Symbol, call, from_terms, interval, terms_of
from viewstack.expr.intervals import Interval
from viewstack.expr.walk import OPERATORS, Substitution, calls_in, combine, ranges_over, variables_in
from viewstack.graph.job import Array
from viewstack.graph.layout import Vector
from viewstack.lowering.tiling import Box
from viewstack.views.index.indexing import Access

_ON_ARRAYS = OPERATORS | {"min": np.minimum, "max": np.maximum}
# An access map with more divisions than this is no simpler within a tile.
_MOST_DECIDED = 12


class CoupledLoops(NamedTuple):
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


class AccessMap:
    """An access as `constant + Σ index·step` over the free loops, plus the offset of each set of coupled loops.

    A loop's `slopes` are its coefficients in the offset and in every sum under a division or a condition. Loops with
    parallel slopes, such as an output row and a kernel row, read the same cells. Its entry in `distances` is a
    guess at how far one step moves in the source.
    """

    def __init__(self, read: Access, variables: Sequence[Symbol]) -> None:
        self.access, self.variables = read, variables
        terms = terms_of(read.offset)
        self._calls = calls = calls_in([read.offset, *read.conditions])
        sums = [terms_of(value) for value in (*read.conditions, *(child for atom in calls for child in atom.children))]
        self.slopes = [tuple(row.get((variable,), 0) for row in (terms, *sums)) for variable in variables]
        self.constant = terms.get((), 0)
        self.couplings = _find_couplings(read, variables)
        self.coupled = {loop for coupling in self.couplings for loop in coupling.loops}
        self.distances = tuple(_distance(read.offset, variable) for variable in variables)
        self.steps = tuple(0 if loop in self.coupled else slopes[0] for loop, slopes in enumerate(self.slopes))

    def uses(self, loop: int) -> bool:
        return any(self.slopes[loop])

    def within(self, tile: Box) -> "AccessMap":
        """The same map in this tile, without the edges that it does not cross. Inner tiles then all look alike."""
        if not self.couplings or len(self._calls) > _MOST_DECIDED:
            return self
        box: dict[Atom, Interval] = {
            self.variables[k]: (tile.origin[k], tile.origin[k] + tile.extents[k] - 1) for k in self.coupled
        }
        known = ranges_over(box, self._calls)
        kept = tuple(value for value in self.access.conditions if interval(value, known)[0] < 0)
        decided = tuple((atom, value) for atom in self._calls if (value := _decided(atom, known)) is not None)
        return _simpler(self, kept, decided) if decided or kept != self.access.conditions else self


@lru_cache(maxsize=256)
def _simpler(access_map: AccessMap, conditions: tuple[Dim, ...], decided: tuple[tuple[Call, Dim], ...]) -> AccessMap:
    rebuild = Substitution({}, lambda op, a, b: OPERATORS[op](a, b) if type(a) is type(b) is int else call(op, a, b))
    for atom, value in decided:
        rebuild.known[atom] = rebuild(value)
    return AccessMap(Access(rebuild(access_map.access.offset), tuple(map(rebuild, conditions))), access_map.variables)


def _decided(atom: Call, known: Mapping[Atom, Interval]) -> Dim | None:
    """What a minimum or a maximum is over the ranges, or a remainder that wraps at no more than two edges."""
    a, b = atom.children
    if atom.op in ("min", "max"):
        low, high = interval(a - b, known)
        return None if low < 0 < high else a if (low >= 0) == (atom.op == "max") else b
    if atom.op == "%" and isinstance(b, int) and b > 0:
        (least, most), (low, high) = interval(a), interval(a, known)
        if most // b - least // b <= 2 and low // b == high // b:
            return a - int(low // b) * b
    return None


def _find_couplings(read: Access, variables: Sequence[Symbol]) -> list[CoupledLoops]:
    terms = terms_of(read.offset)
    divisions = [atom.expr for monomial in terms for atom in monomial if isinstance(atom, Call)]
    groups: list[set[Symbol]] = []
    for coupled in map(variables_in, (*divisions, *read.conditions)):
        touched = [group for group in groups if group & coupled or group == coupled]
        groups = [group for group in groups if group not in touched] + [coupled.union(*touched)]

    def coupling(group: set[Symbol]) -> CoupledLoops:
        loops = tuple(loop for loop, variable in enumerate(variables) if variable in group)
        offset = from_terms(term for term in terms.items() if term[0] and variables_in(term[0][0].expr) & group)
        conditions = (
            value for value in read.conditions if (coupled := variables_in(value)) & group or coupled == group
        )
        return CoupledLoops(loops, offset, tuple(conditions))

    return list(map(coupling, groups))


def _distance(offset: Dim, variable: Symbol) -> int:
    """The slope of the offset if every quotient stood still, and every remainder, minimum and maximum moved."""
    known: dict[Atom, int] = {variable: 1}

    def slope(value: Dim) -> int:
        return sum(scale * known.get(monomial[0], 0) for monomial, scale in terms_of(value).items() if monomial)

    for atom in calls_in([offset]):
        known[atom] = 0 if atom.op == "//" else slope(atom.children[0]) or slope(atom.children[1])
    return abs(slope(offset))
