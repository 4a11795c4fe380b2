"""Floor division and remainder, simplified by ranges.

Each rule takes a numerator and a divisor that is proved positive, and gives `(quotient, remainder)` or None.
"""

from collections.abc import Container, Iterator
from math import gcd

from viewstack.expr import intervals
from viewstack.expr.core import (
    Call,
    Dim,
    Expr,
    Monomial,
    call,
    from_dict,
    from_terms,
    lone_atom,
    sorted_terms,
    terms_of,
)
from viewstack.expr.facts import Facts
from viewstack.expr.polynomial import by_index, constant_of, exact_quotient, factor, long_divide, split_on

Division = tuple[Dim, Dim]


def divide(numerator: Dim, divisor: Dim, facts: Facts) -> Division:
    """Python's `divmod`, exact wherever the facts hold and the divisor is not zero."""
    if isinstance(numerator, int) and isinstance(divisor, int):
        return divmod(numerator, divisor)
    if divisor == 0:
        raise ZeroDivisionError
    if divisor == 1 or numerator == 0:
        return numerator, 0
    if not facts.proves(divisor - 1):
        if not facts.proves(-divisor - 1):
            return call("//", numerator, divisor), call("%", numerator, divisor)
        quotient, remainder = divide(-numerator, -divisor, facts)
        return quotient, -remainder
    whole, rest = pull_multiples(numerator, divisor)
    quotient, remainder = (
        within_one_period(rest, divisor, facts)
        or _small_residues(rest, divisor, facts)
        or _two_values(rest, divisor, facts)
        or _common_factor(rest, divisor, facts)
        or (_fused_quotient(rest, divisor, facts), _unnested_remainder(rest, divisor, facts))
    )
    return whole + quotient, remainder


def floordiv(numerator: Dim, divisor: Dim, facts: Facts) -> Dim:
    return divide(numerator, divisor, facts)[0]


def ceildiv(numerator: Dim, divisor: Dim, facts: Facts) -> Dim:
    """The quotient rounded up, for a positive divisor."""
    return floordiv(numerator + divisor - 1, divisor, facts)


def over_one_divisor(value: Dim, facts: Facts, keep: Container[tuple[Dim, ...]] = ()) -> tuple[Dim, Dim]:
    """`(numerator, divisor)` whose quotient is `value`. Quotients whose children are in `keep` are not undone.

    `a + n // d == (a*d + n) // d` and `a - n // d == (a*d - n + d - 1) // d`, for a positive `d`.
    """
    divisor: Dim = 1
    while isinstance(value, Expr):
        calls = [atom for atom in value.atoms() if isinstance(atom, Call) and atom.indexed]
        if len(calls) != 1 or calls[0].op != "//" or calls[0].children in keep:
            break
        (n, d), (sign, rest) = calls[0].children, split_on(value, calls[0])
        if sign not in (1, -1) or not facts.proves(d - 1):
            break
        value, divisor = rest * d + (n if sign == 1 else d - 1 - n), divisor * d
    return value, divisor


def pull_multiples(numerator: Dim, divisor: Dim) -> Division:
    """`(d*a + b) // d == a + b // d`. Gives `(a, b)`."""
    if isinstance(divisor, int):
        multiples: dict[Monomial, int] = {}
        others: dict[Monomial, int] = {}
        for monomial, coefficient in terms_of(numerator).items():
            taken = 0 if monomial and coefficient % divisor else coefficient // divisor
            if taken:
                multiples[monomial] = taken
            if coefficient != taken * divisor:
                others[monomial] = coefficient - taken * divisor
        return from_dict(multiples), from_dict(others)
    if len(divisor.terms) == 1:
        return long_divide(numerator, divisor)
    whole: Dim = 0
    for monomial, scale in by_index(numerator).items():
        whole += (exact_quotient(scale, divisor) or 0) * from_terms([(monomial, 1)])
    return whole, numerator - whole * divisor


def within_one_period(numerator: Dim, divisor: Dim, facts: Facts) -> Division | None:
    """`n // d == k` if `k*d <= n < (k + 1)*d`."""
    low, high = intervals.quotient(facts.bounds(numerator), facts.bounds(divisor))
    if low == high:
        return int(low), numerator - int(low) * divisor
    if facts.searches(numerator) or facts.searches(divisor):
        for period in (0, -1, 1):
            rest = numerator - period * divisor
            if low <= period <= high and facts.proves(rest) and facts.proves(divisor - 1 - rest):
                return period, rest
    return None


def _small_residues(numerator: Dim, divisor: Dim, facts: Facts) -> Division | None:
    """`((d*q + r)*x + b) // d == q*x + (r*x + b) // d`, used if the last division is then constant."""
    for whole in _near_multiples(numerator, divisor):
        if whole != 0 and (found := within_one_period(numerator - whole * divisor, divisor, facts)):
            return whole + found[0], found[1]
    return None


def _near_multiples(numerator: Dim, divisor: Dim) -> Iterator[Dim]:
    if isinstance(divisor, Expr):
        yield long_divide(numerator, divisor)[0]
        return
    for bias in (divisor // 2, 0):
        yield from_terms((m, (c + bias) // divisor) for m, c in terms_of(numerator).items() if m)


def _two_values(numerator: Dim, divisor: Dim, facts: Facts) -> Division | None:
    """`(c*x + b) // d` is a line through two points if the index `x` takes only two values."""
    varying = [monomial for monomial in terms_of(numerator) if monomial]
    if not isinstance(divisor, int) or len(varying) != 1 or not all(atom.indexed for atom in varying[0]):
        return None
    x = from_terms([(varying[0], 1)])
    low, high = facts.bounds(x)
    if high - low != 1:
        return None
    scale, constant = terms_of(numerator)[varying[0]], constant_of(numerator)
    first, second = ((scale * int(end) + constant) // divisor for end in (low, high))
    quotient = first + (second - first) * (x - int(low))
    return quotient, numerator - divisor * quotient


def _common_factor(numerator: Dim, divisor: Dim, facts: Facts) -> Division | None:
    """`(g*a + b) // (g*e) == a // e`, with remainder `g*(a % e) + b`, if `0 <= b < g`."""
    for common, other in _factor_pairs(numerator, divisor, facts):
        whole, rest = pull_multiples(numerator, common)
        if whole != 0 and (found := within_one_period(rest, common, facts)):
            quotient, remainder = divide(whole + found[0], other, facts)
            return quotient, common * remainder + found[1]
    return None


def _factor_pairs(numerator: Dim, divisor: Dim, facts: Facts) -> Iterator[tuple[Dim, Dim]]:
    """Ways to write the divisor as a product of two positive factors, neither of them 1."""
    content, factors = factor(divisor)
    commons: list[Dim] = list(factors)
    running = abs(content)
    for size in sorted({abs(c) for m, c in terms_of(numerator).items() if m or factors}, reverse=True):
        running = gcd(running, size)
        commons += [running, gcd(content, size)]
    # A size may be several factors, as a declared multiple is. It is then the scale of an index.
    scales = (scale for monomial, scale in by_index(numerator).items() if monomial) if factors else ()
    commons += [own for scale in scales if isinstance(scale, Expr) for own in (scale, -scale)]
    for common in dict.fromkeys(commons):
        other = None if common in (1, divisor) else exact_quotient(divisor, common)
        if other is not None and facts.proves(common - 1):
            yield common, other


def _fused_quotient(numerator: Dim, divisor: Dim, facts: Facts) -> Dim:
    """`(x // a + c) // d == (x + a*c) // (a*d)` if `a` is positive."""
    constant = constant_of(numerator)
    inner = lone_atom(numerator - constant)
    if isinstance(inner, Call) and inner.op == "//" and not inner.divided_symbol:
        x, a = inner.children
        if facts.proves(a - 1):
            numerator, divisor = x + a * constant, a * divisor
    return _atom("//", numerator, divisor, facts)


def _unnested_remainder(numerator: Dim, divisor: Dim, facts: Facts) -> Dim:
    """`(c*(x % m) + b) % d == (c*x + b) % d` if `d` divides `c*m`."""
    for monomial, coefficient in sorted_terms(numerator):
        if len(monomial) == 1 and isinstance(inner := monomial[0], Call) and inner.op == "%":
            x, modulus = inner.children
            if exact_quotient(coefficient * modulus, divisor) is not None:
                wider = numerator + coefficient * (x - inner.expr)
                if isinstance(divisor, int):
                    # Left whole, the coefficients would multiply from level to level and outgrow 64 bits.
                    wider = from_terms(
                        (m, c % divisor if c > 0 else -(-c % divisor)) for m, c in terms_of(wider).items()
                    )
                return divide(wider, divisor, facts)[1]
    return _atom("%", numerator, divisor, facts)


def _atom(op: str, numerator: Dim, divisor: Dim, facts: Facts) -> Dim:
    result = call(op, numerator, divisor)
    facts.narrow(result, intervals.OF_CALL[op](facts.bounds(numerator), facts.bounds(divisor)))
    return result


def recombined(value: Dim, facts: Facts) -> Dim:
    """`x % d + d*(x // d) == x` and `x % d + d*(x // d % e) == x % (d*e)`, for a positive `d`."""
    for _ in terms_of(value):
        if isinstance(value, int) or (joined := _join_two_digits(value, facts)) is None:
            break
        value = joined
    return value


def _join_two_digits(value: Expr, facts: Facts) -> Dim | None:
    scales = {m[0]: scale for m, scale in by_index(value).items() if len(m) == 1}
    calls = [atom for atom in scales if isinstance(atom, Call)]
    for low in calls:
        x, d = low.children
        scale = scales[low] if low.op == "%" else 0
        for high in calls if scale != 0 else ():
            if scales[high] == scale * d and facts.proves(d - 1):
                quotient, both = floordiv(x, d, facts), low.expr + d * high.expr
                if quotient == high.expr:
                    return value + scale * (x - both)
                if high.op == "%" and high.children[0] == quotient and facts.proves(high.children[1] - 1):
                    return value + scale * (divide(x, d * high.children[1], facts)[1] - both)
    return None
