"""Joining the digits of a number again, where a sum gives them their own weights."""

from viewstack.expr.core import Call, Dim, Expr, terms_of
from viewstack.expr.division import divide, floordiv
from viewstack.expr.facts import Facts
from viewstack.expr.polynomial import by_index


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
