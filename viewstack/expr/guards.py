"""Conditions on symbols that could not be decided when an op was applied."""

from collections.abc import Iterable
from typing import NamedTuple

from viewstack.expr.core import Call, Dim, Expr, lone_atom, product, sort_key
from viewstack.expr.division import floordiv
from viewstack.expr.facts import Facts
from viewstack.expr.polynomial import factor, linear_parts, primitive
from viewstack.expr.walk import Substitution, calls_in, simplified_call

RELATIONS = (">=", "==", "!=")


class Guard(NamedTuple):
    """The condition `value relation 0`."""

    relation: str
    value: Expr


def decide(relation: str, value: Dim, facts: Facts) -> bool | Guard:
    """Whether `value relation 0` holds, or the guard that says so where the facts do not tell."""
    if isinstance(value, Expr):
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
