"""Conditions: deciding them, keeping as guards those that cannot be decided, and rewriting them."""

from collections.abc import Container, Iterable
from itertools import accumulate
from math import gcd
from typing import NamedTuple

from viewstack.expr.core import Call, Dim, Expr, lone_atom, product, sort_key, terms_of
from viewstack.expr.division import floordiv, over_one_divisor, pull_multiples, within_one_period
from viewstack.expr.facts import Facts
from viewstack.expr.polynomial import by_index, factor, linear_parts, primitive
from viewstack.expr.walk import Substitution, calls_in, simplified_call

RELATIONS = (">=", "==", "!=")


class Guard(NamedTuple):
    """The condition `value relation 0`."""

    relation: str
    value: Expr


def decide(relation: str, value: Dim, facts: Facts) -> bool | Guard:
    """Whether `value relation 0` holds, or the guard that says so where the facts do not tell."""
    if isinstance(value, Expr) and max(map(len, value.terms)) > 1:
        value = _without_positive_factors(value, facts)
    if relation == ">=":
        holds = facts.proves(value)
        if holds or isinstance(value, int) or facts.proves(-value - 1):
            return holds
        scale, form, constant = linear_parts(value)
        tightened = (form if scale > 0 else -form) + constant // abs(scale)
        assert isinstance(tightened, Expr)
        return Guard(relation, tightened)
    zero = is_zero(value, facts)
    if zero or isinstance(value, int) or facts.proves_nonzero(value):
        return zero == (relation == "==")
    if relation == "!=" and facts.proves(value):
        return decide(">=", value - 1, facts)
    return Guard(relation, primitive(value)[1])


def is_zero(value: Dim, facts: Facts) -> bool:
    """True only if the value is 0 wherever the facts hold."""
    if isinstance(value, int):
        return value == 0
    if facts.proves(value) and facts.proves(-value):
        return True

    def without_remainders(op: str, a: Dim, b: Dim) -> Dim:
        return a - b * floordiv(a, b, facts) if op == "%" else simplified_call(op, a, b, facts)

    # `H + H % 2` is plainly even only as `2*H - 2*(H // 2)`.
    return any(atom.op == "%" for atom in calls_in([value])) and Substitution({}, without_remainders)(value) == 0


def assume(guard: Guard, facts: Facts) -> None:
    if guard.relation == "!=":
        return
    values: list[Dim] = [guard.value]
    if guard.relation == "==":
        atom = lone_atom(guard.value)
        if isinstance(atom, Call) and atom.op == "%":
            numerator, divisor = atom.children
            values.append(numerator - divisor * floordiv(numerator, divisor, facts))
        values += [-value for value in values]
    for value in values:
        facts.assume(value)


def facts_from(guards: Iterable[Guard], *, thorough: bool = False) -> Facts:
    facts = Facts(thorough)
    for guard in guards:
        assume(guard, facts)
    return facts


def canonical(guards: Iterable[Guard]) -> tuple[Guard, ...]:
    """The guards in sorted order, keeping only the tightest of lower bounds on one quantity."""
    kept: dict[object, Guard] = {}
    for guard in sorted(guards, key=lambda guard: linear_parts(guard.value)[2]):
        kept.setdefault(linear_parts(guard.value)[:2] if guard.relation == ">=" else guard, guard)
    return tuple(sorted(kept.values(), key=lambda guard: (guard.relation, sort_key(guard.value)[::-1])))


def _without_positive_factors(value: Expr, facts: Facts) -> Dim:
    """A value of the same sign."""
    content, factors = factor(value)
    return content * product(part for part in factors if not facts.proves(part - 1))


def without_fine_terms(value: Expr, facts: Facts) -> Dim:
    """`g*a + b >= 0` exactly when `a >= 0`, if `0 <= b < g`. Gives the shortest such `a`."""
    scales = [scale for monomial, scale in by_index(value).items() if monomial]
    numbers = sorted((abs(scale) for scale in scales if isinstance(scale, int)), reverse=True)
    units: list[Dim] = [
        *accumulate(numbers, gcd),
        *(primitive(scale)[1] for scale in scales if isinstance(scale, Expr)),
    ]
    best: Dim = value
    for unit in dict.fromkeys(units) if len(scales) > 1 else ():
        if unit != 1 and facts.proves(unit - 1):
            whole, rest = pull_multiples(value, unit)
            if found := within_one_period(rest, unit, facts):
                best = min(best, whole + found[0], key=lambda option: len(terms_of(option)))
    return best


def undivided(value: Dim, facts: Facts, keep: Container[tuple[Dim, ...]] = ()) -> Dim:
    """A quotient by a positive divisor is negative exactly where its numerator is."""
    return over_one_divisor(value, facts, keep)[0]
