"""Rewrites of a condition `value >= 0`. They change the value, but not where it is negative."""

from collections.abc import Container
from itertools import accumulate
from math import gcd

from viewstack.expr.core import Dim, Expr, terms_of
from viewstack.expr.division import over_one_divisor, pull_multiples, within_one_period
from viewstack.expr.facts import Facts
from viewstack.expr.polynomial import by_index, primitive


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
