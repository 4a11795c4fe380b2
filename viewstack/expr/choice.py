"""`min`, `max` and the conditionals made from them, resolved where the facts decide."""

from viewstack.expr.core import Dim, call
from viewstack.expr.facts import Facts


def minimum(a: Dim, b: Dim, facts: Facts) -> Dim:
    if facts.proves(b - a):
        return a
    return b if facts.proves(a - b) else call("min", a, b)


def maximum(a: Dim, b: Dim, facts: Facts) -> Dim:
    if facts.proves(a - b):
        return a
    return b if facts.proves(b - a) else call("max", a, b)


def clamp(value: Dim, high: Dim, facts: Facts) -> Dim:
    """The nearest value in `[0, high]`, for `high >= 0`."""
    if facts.proves(-value):
        return 0
    if facts.proves(value - high):
        return high
    raised = maximum(value, 0, facts)
    return raised if facts.proves(high - value) else minimum(raised, high, facts)


def is_negative(value: Dim, facts: Facts) -> Dim:
    """1 where `value < 0`, and 0 elsewhere."""
    return clamp(-value, 1, facts)
