"""What an operand reads, taken apart loop by loop."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import lru_cache
from math import ceil
from typing import NamedTuple, cast

from viewstack.expr.core import Atom, Call, Dim, Symbol, call, from_terms, terms_of
from viewstack.expr.walk import OPERATORS, Substitution, calls_in, coupled_parts
from viewstack.graph.layout import Vector
from viewstack.views.index.indexing import Access
from viewstack.views.index.splitting import slopes_of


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
            abs(slope[0]) if plain else _distance(read.offset, variable)
            for slope, variable in zip(self.slopes, variables, strict=True)
        )
        self.steps = tuple(0 if loop in self.coupled else slopes[0] for loop, slopes in enumerate(self.slopes))

    def uses(self, loop: int) -> bool:
        return any(self.slopes[loop])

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


def _rebuilt(op: str, a: Dim, b: Dim) -> Dim:
    """Whole divisors are taken out of a numerator's constant, so that one phase of a period has one form."""
    if type(a) is type(b) is int:
        return cast(int, OPERATORS[op](a, b))
    wholes = terms_of(a).get((), 0) // b if op in ("//", "%") and isinstance(b, int) and b > 0 else 0
    return call(op, a - wholes * b, b) + wholes * (op == "//")


def _find_couplings(read: Access, variables: Sequence[Symbol]) -> list[CoupledLoops]:
    """A loop that is only a term of the offset is free."""
    terms = (from_terms([term]) for term in terms_of(read.offset).items())
    return [
        CoupledLoops(tuple(k for k, variable in enumerate(variables) if variable in coupled), offset, conditions)
        for coupled, conditions, offset in coupled_parts(terms, read.conditions)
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
