"""Using what guards say is equal, so that polynomials show it.

Under the guard `H == 7*(H // 7)`, the sizes `H` and `H // 7` have no common factor that a polynomial can see. They have
once `H` is written as `7*(H // 7)` everywhere.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from math import inf
from typing import NamedTuple

from viewstack.expr.core import Atom, Call, Dim, Expr, atom_order, from_terms, interval, sorted_terms, terms_of
from viewstack.expr.facts import Facts
from viewstack.expr.guards import Guard, facts_from
from viewstack.expr.polynomial import long_divide, primitive, split_on
from viewstack.expr.walk import Substitution, calls_in, simplified_call
from viewstack.locks import cached_property

# Each equality is applied to all the others.
_MOST_EQUALITIES = 16


class _Equality(NamedTuple):
    """`term == other`, where `term` is one monomial and a coefficient."""

    term: Expr
    other: Dim


class Equalities:
    """Rewrites dims in fewer atoms, and back. Either way they keep their values wherever the guards hold."""

    def __init__(self, guards: Sequence[Guard]) -> None:
        self._guards = guards
        self._found: list[_Equality] = []
        zeros = [zero for guard in guards if guard.relation == "==" for zero in _zeros(guard, guards)]
        for zero in sorted(zeros[:_MOST_EQUALITIES], key=lambda zero: max(map(atom_order, zero.atoms()))):
            if isinstance(left := self.reduced(zero), Expr) and (equality := _solved(primitive(left)[1])):
                self._found.append(equality)

    def __bool__(self) -> bool:
        return bool(self._found)

    def reduced(self, value: Dim) -> Dim:
        for equality in self._found if isinstance(value, Expr) else ():
            value = self._applied(equality, value)
        return value

    def restored(self, value: Dim) -> Dim:
        """With the atoms that `reduced` took out put back, where the multiples of quotients that stood for them are."""
        for term, other in reversed(self._found) if isinstance(value, Expr) else ():
            lead = from_terms(sorted_terms(other)[-1:])
            if _atom_of(term) and calls_in([lead]):
                value = _replaced(value, lead, term - other + lead)
        return value

    @cached_property
    def guards(self) -> tuple[Guard, ...]:
        """The guards, and what they and the bounds say of the reduced dims."""
        found = [(relation, self.reduced(value)) for relation, value in self._guards]
        for term, other in self._found:
            found.append(("==", term - other))
            if (low := interval(term)[0]) > -inf:
                found.append((">=", self.reduced(other) - int(low)))
        implied = (Guard(relation, value) for relation, value in found if isinstance(value, Expr))
        return tuple(dict.fromkeys([*self._guards, *implied]))

    def _applied(self, equality: _Equality, value: Dim) -> Dim:
        term, other = equality
        # These hold the atom that is taken out, and stand for it.
        known: dict[Atom, Dim] = {atom: atom.expr for monomial in terms_of(term - other) for atom in monomial}
        build = partial(simplified_call, facts=Facts())
        if atom := _atom_of(term):
            return Substitution(known | {atom: other}, build)(value)
        inside = Substitution(known, lambda op, a, b: build(op, _replaced(a, *equality), _replaced(b, *equality)))
        return _replaced(inside(value), *equality)


@lru_cache(maxsize=256)
def equalities_of(guards: tuple[Guard, ...]) -> Equalities:
    return Equalities(guards)


def _zeros(guard: Guard, guards: Sequence[Guard]) -> Iterator[Expr]:
    """What is 0 under the guard. `H*W == 49*(H // 7)*(W // 7)` leaves no remainder to either division."""
    for atom in sorted(guard.value.atoms(), key=atom_order):
        if isinstance(atom, Call) and atom.op in ("//", "%"):
            numerator, divisor = atom.children
            facts = facts_from(other for other in guards if other != guard)
            remainder = numerator - divisor * simplified_call("//", numerator, divisor, facts)
            if isinstance(remainder, Expr) and facts.proves(divisor - 1):
                facts.assume(remainder - 1)
                facts.assume(atom.expr - 1 if atom.op == "%" else 0)
                if facts.proves_nonzero(guard.value):
                    yield remainder
    yield guard.value


def _solved(zero: Expr) -> _Equality | None:
    """For an atom that stands alone in it, or else for the multiple of a quotient."""
    atoms = sorted(zero.atoms(), key=atom_order)
    for atom in atoms:
        slope, rest = split_on(zero, atom)
        if slope in (1, -1):
            return _Equality(atom.expr, -slope * rest)
    slope, rest = split_on(zero, atoms[-1])
    term = slope * atoms[-1].expr
    divides = isinstance(atoms[-1], Call) and atoms[-1].op == "//"
    return _Equality(term, -rest) if divides and isinstance(term, Expr) and len(term.terms) == 1 else None


def _atom_of(term: Expr) -> Atom | None:
    ((monomial, coefficient),) = term.terms.items()
    return monomial[0] if len(monomial) == 1 and coefficient == 1 else None


def _replaced(value: Dim, term: Dim, other: Dim) -> Dim:
    whole, rest = long_divide(value, term)
    return whole * other + rest
