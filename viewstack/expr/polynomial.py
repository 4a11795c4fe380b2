"""Polynomial identities, which hold whatever values the atoms take."""

from functools import lru_cache
from math import gcd

from viewstack import limits
from viewstack.expr.core import (
    Atom,
    Dim,
    Expr,
    Monomial,
    Symbol,
    atom_order,
    from_dict,
    from_terms,
    join,
    monomial_order,
    terms_of,
)

# Factoring only tidies, so it leaves large polynomials alone.
_FACTOR_TERMS = 256


def split_on(value: Expr, atom: Atom) -> tuple[Dim, Dim]:
    """`(slope, rest)` with `value == slope * atom + rest`, and no `atom` in `rest`."""
    slope, rest = {}, {}
    for monomial, coefficient in value.terms.items():
        if atom in monomial:
            place = monomial.index(atom)
            slope[monomial[:place] + monomial[place + 1 :]] = coefficient
        else:
            rest[monomial] = coefficient
    return from_dict(slope), from_dict(rest)


def constant_of(value: Dim) -> int:
    return terms_of(value).get((), 0)


def leading_coefficient(value: Expr) -> int:
    terms = value.terms
    return terms[max(terms, key=monomial_order)] if len(terms) > 1 else next(iter(terms.values()))


def primitive(value: Expr) -> tuple[int, Expr]:
    """`(content, part)` with `value == content * part`, and `part` coprime with a positive leading term."""
    content = gcd(*value.terms.values())
    if leading_coefficient(value) < 0:
        content = -content
    if content == 1:
        return 1, value
    return content, Expr({monomial: coefficient // content for monomial, coefficient in value.terms.items()})


def linear_parts(value: Expr) -> tuple[int, Expr, int]:
    """`(scale, form, constant)` with `value == scale * form + constant`, and `form` primitive."""
    varying = Expr({monomial: coefficient for monomial, coefficient in value.terms.items() if monomial})
    return *primitive(varying), constant_of(value)


def long_divide(numerator: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    """`(whole, rest)` with `numerator == divisor * whole + rest`, where `whole` takes every term it can."""
    others = dict(terms_of(divisor))
    lead = max(others, key=monomial_order)
    scale = others.pop(lead)
    pending = dict(terms_of(numerator))
    whole: list[tuple[Monomial, int]] = []
    rest = []
    while pending:
        monomial = max(pending, key=monomial_order) if others else next(iter(pending))
        coefficient = pending.pop(monomial)
        reduced = _without(monomial, lead)
        if reduced is None or not coefficient or coefficient % scale or len(whole) > limits.TERMS:
            rest.append((monomial, coefficient))
            continue
        whole.append((reduced, coefficient // scale))
        for other, weight in others.items():
            key = join(reduced, other)
            pending[key] = pending.get(key, 0) - weight * (coefficient // scale)
    return from_terms(whole), from_terms(rest)


def exact_quotient(numerator: Dim, divisor: Dim) -> Dim | None:
    """`q` with `numerator == divisor * q` as polynomials, or None."""
    if divisor == 0:
        return None
    if isinstance(numerator, int) and isinstance(divisor, int):
        return None if numerator % divisor else numerator // divisor
    whole, rest = long_divide(numerator, divisor)
    return whole if rest == 0 else None


def by_index(value: Dim) -> dict[Monomial, Dim]:
    """For each monomial of indexed atoms, its coefficient: a polynomial in the dims."""
    terms = terms_of(value)
    if all(not monomial or monomial[0].indexed for monomial in terms):
        return {monomial: terms[monomial] for monomial in sorted(terms, key=monomial_order)}
    groups: dict[Monomial, dict[Monomial, int]] = {}
    for monomial, coefficient in terms.items():
        cut = sum(not atom.indexed for atom in monomial)
        groups.setdefault(monomial[cut:], {})[monomial[:cut]] = coefficient
    return {key: from_dict(groups[key]) for key in sorted(groups, key=monomial_order)}


def index_terms(value: Dim) -> list[Dim]:
    """The terms of `by_index`, each with its coefficient."""
    return [scale * from_terms([(monomial, 1)]) for monomial, scale in by_index(value).items()]


def affine_parts(value: Dim) -> tuple[dict[Symbol, Dim], Dim] | None:
    """The scale of each index variable and the constant, if `value` is affine in them."""
    groups = by_index(value)
    constant = groups.pop((), 0)
    scales = {m[0]: scale for m, scale in groups.items() if len(m) == 1 and isinstance(m[0], Symbol)}
    return (scales, constant) if len(scales) == len(groups) else None


@lru_cache(maxsize=1024)
def factor(value: Dim) -> tuple[int, tuple[Expr, ...]]:
    """`(content, factors)` whose product is `value`. It undoes products of sizes, not every product."""
    if isinstance(value, int):
        return value, ()
    content, part = primitive(value)
    if len(part.terms) <= _FACTOR_TERMS:
        for atom in sorted(part.atoms(), key=atom_order):
            slope, rest = split_on(part, atom)
            if isinstance(slope, int):
                continue
            divisor = atom.expr if rest == 0 else primitive(slope)[1]
            if (other := exact_quotient(part, divisor)) is not None:
                found = factor(divisor)[1] + factor(other)[1]
                return content, tuple(sorted(found, key=lambda f: max(map(monomial_order, f.terms))))
    return content, (part,)


def _without(monomial: Monomial, divisor: Monomial) -> Monomial | None:
    remaining = list(monomial)
    for atom in divisor:
        if atom not in remaining:
            return None
        remaining.remove(atom)
    return tuple(remaining)
