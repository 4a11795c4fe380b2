"""What an operand reads, taken apart loop by loop."""

from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from math import ceil
from typing import NamedTuple, cast

from viewstack.expr.core import Atom, Call, Dim, Symbol, call, from_terms, interval, terms_of
from viewstack.expr.facts import Facts
from viewstack.expr.intervals import Interval
from viewstack.expr.walk import OPERATORS, Substitution, calls_in, coupled_parts, ranges_over
from viewstack.graph.layout import Vector
from viewstack.lowering.tiling import Box
from viewstack.views.index.indexing import Access
from viewstack.views.index.interiors import steps_inside, whole_box
from viewstack.views.index.splitting import slopes_of

# An access map with more divisions than this is no simpler within a tile.
_MOST_DECIDED = 12
_FEW_EDGES = 6


class CoupledLoops(NamedTuple):
    """Loops that divisions or conditions tie together, with those conditions and the loops' share of the offset."""

    loops: Vector
    offset: Dim
    conditions: tuple[Dim, ...]

    @property
    def divides(self) -> bool:
        return bool(calls_in([self.offset, *self.conditions]))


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
        self.slopes = cast(list[Vector], slopes_of(read, variables))
        self.constant = terms.get((), 0)
        self.couplings = _find_couplings(read, variables)
        self.coupled = {loop for coupling in self.couplings for loop in coupling.loops}
        plain = not calls or not calls_in([read.offset])
        self.distances = tuple(
            abs(own[0]) if plain else _distance(read.offset, variable)
            for own, variable in zip(self.slopes, variables, strict=True)
        )
        self.steps = tuple(0 if loop in self.coupled else slopes[0] for loop, slopes in enumerate(self.slopes))

    def uses(self, loop: int) -> bool:
        return any(self.slopes[loop])

    def inside(self, loop: int) -> range:
        """The steps of a loop at which no condition on it fails, wherever the other loops stand."""
        variable, facts = self.variables[loop], Facts()
        box = whole_box(self.variables)
        for condition in self.access.conditions:
            box[variable] = steps_inside(variable, condition, box, facts) or box[variable]
        return range(*cast(Vector, box[variable]))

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

    def substituted(
        self, values: Iterable[tuple[Atom, Dim]], variables: Sequence[Symbol], conditions: Iterable[Dim] | None = None
    ) -> "AccessMap":
        """With a value for some atoms, the innermost first, and perhaps with fewer conditions."""
        rebuild = Substitution({}, _rebuilt)
        for atom, value in values:
            rebuild.known[atom] = rebuild(value) if isinstance(atom, Call) else value
        kept = self.access.conditions if conditions is None else conditions
        return AccessMap(Access(rebuild(self.access.offset), tuple(map(rebuild, kept))), variables)


@lru_cache(maxsize=256)
def shared_access_map(read: Access, variables: tuple[Symbol, ...]) -> AccessMap:
    """Layers of a network read alike. What is planned for one map then serves them all."""
    return AccessMap(read, variables)


@lru_cache(maxsize=256)
def _simpler(access_map: AccessMap, conditions: tuple[Dim, ...], decided: tuple[tuple[Call, Dim], ...]) -> AccessMap:
    return access_map.substituted(decided, access_map.variables, conditions)


def _rebuilt(op: str, a: Dim, b: Dim) -> Dim:
    """Whole divisors are taken out of a numerator's constant, so that one phase of a period has one form."""
    if type(a) is type(b) is int:
        return cast(int, OPERATORS[op](a, b))
    wholes = terms_of(a).get((), 0) // b if op in ("//", "%") and isinstance(b, int) and b > 0 else 0
    return call(op, a - wholes * b, b) + wholes * (op == "//")


def _decided(atom: Call, known: Mapping[Atom, Interval]) -> Dim | None:
    """What a minimum or a maximum is over the ranges, or a division that has only a few edges."""
    a, b = atom.children
    if atom.op in ("min", "max"):
        low, high = interval(a - b, known)
        return None if low < 0 < high else a if (low >= 0) == (atom.op == "max") else b
    if isinstance(b, int) and b > 0:
        (least, most), (low, high) = interval(a), interval(a, known)
        if most // b - least // b <= _FEW_EDGES and low // b == high // b:
            return a - int(low // b) * b if atom.op == "%" else int(low // b)
    return None


def _find_couplings(read: Access, variables: Sequence[Symbol]) -> list[CoupledLoops]:
    """A loop that is only a term of the offset is free."""
    terms = (from_terms([term]) for term in terms_of(read.offset).items())
    return [
        CoupledLoops(tuple(k for k, variable in enumerate(variables) if variable in own), offset, conditions)
        for own, conditions, offset in coupled_parts(terms, read.conditions)
        if conditions or calls_in([offset])
    ]


def _distance(offset: Dim, variable: Symbol) -> int:
    """The slope of the offset if every remainder, minimum and maximum moved. Quotients count if nothing else does."""

    def slope(value: Dim) -> Fraction | int:
        return sum(scale * known.get(monomial[0], 0) for monomial, scale in terms_of(value).items() if monomial)

    for quotients in (False, True):
        known: dict[Atom, Fraction | int] = {variable: 1}
        for atom in calls_in([offset]):
            a, b = atom.children
            if atom.op != "//":
                known[atom] = slope(a) or slope(b)
            elif quotients and isinstance(b, int):
                known[atom] = Fraction(slope(a), b)
        if distance := ceil(abs(Fraction(slope(offset)))):
            break
    return distance
