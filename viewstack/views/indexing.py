"""From an index to a source offset, down through every level."""

from collections.abc import Sequence
from typing import NamedTuple

from viewstack.expr import guards
from viewstack.expr.choice import maximum
from viewstack.expr.core import Dim, Symbol, call, index_variable
from viewstack.expr.division import divide, floordiv
from viewstack.expr.facts import Facts
from viewstack.expr.walk import Substitution
from viewstack.views.stack import Axis, Stack, runs


class Access(NamedTuple):
    """An element is real where no condition is negative, and only there does `offset` mean anything."""

    offset: Dim
    conditions: tuple[Dim, ...]


NOTHING = Access(0, (-1,))


def index_variables(stack: Stack) -> list[Symbol]:
    """One variable per axis, named `i0`, `i1`, ... unless a symbol has such a name."""
    taken = {declared.name for declared in stack.symbols}
    prefix = "i"
    while any(f"{prefix}{axis}" in taken for axis in range(len(stack.shape))):
        prefix += "i"
    return [index_variable(f"{prefix}{axis}", size) for axis, size in enumerate(stack.shape)]


def access(stack: Stack, indices: Sequence[Dim]) -> Access:
    """What the element at `indices`, which are inside the shape, reads.

    Each step is simplified as if every condition before it held: where one fails, the rest does not matter.
    """
    facts = guards.facts_from(stack.guards)
    conditions: list[Dim] = []
    offset: Dim = 0
    for height, level in enumerate(reversed(stack.levels)):
        if any(axis.real == 0 for axis in level.axes):
            return NOTHING
        # A real cell above, or an index into the top, means that this level is not empty.
        for axis in level.axes:
            facts.assume(axis.size - 1)
        axes = runs(level.axes, facts) if height else level.axes
        digits = _unravel(offset, axes, facts) if height else indices
        offset = level.offset
        for axis, digit in zip(axes, digits, strict=True):
            for pad, room in ((axis.left, digit), (axis.right, axis.size - 1 - digit)):
                verdict = pad == 0 or guards.decide(">=", room - pad, facts)
                if verdict is False:
                    return NOTHING
                if verdict is not True:
                    conditions.append(verdict.value)
                    facts.assume(verdict.value)
            offset += (digit - axis.left) * axis.stride
    finish = _finisher(stack)
    return Access(finish(offset), tuple(map(finish, conditions)))


def _unravel(flat: Dim, axes: Sequence[Axis], facts: Facts) -> list[Dim]:
    """The row-major digits of an offset that is known to be inside the axes."""
    digits = []
    for axis in reversed(axes[1:]):
        facts.assume(flat)
        facts.assume(axis.size - 1)
        flat, digit = divide(flat, axis.size, facts)
        digits.append(digit)
    if axes:
        facts.assume(flat)
        facts.assume(axes[0].size - 1 - flat)
        digits.append(flat)
    return digits[::-1]


def _finisher(stack: Stack) -> Substitution:
    """The last rewrite, which may use only what holds for padding too.

    It writes `x % d` as `x - d*(x // d)`, so that neighbouring digits share a division or cancel, and keeps a
    divisor from being zero where the level that it measures is empty.
    """
    facts = guards.facts_from(stack.guards)
    sizes = {size for level in stack.levels for size in level.shape}
    for size in sizes:
        facts.assume(size)
    own = Substitution({}, call)
    for value in stack.dims() if stack.symbols else ():
        own(value)

    def build(op: str, a: Dim, b: Dim) -> Dim:
        if op in ("min", "max"):
            return call(op, a, b)
        divisor = maximum(b, 1, facts)
        quotient = floordiv(a, divisor, facts)
        return quotient if op == "//" else a - divisor * quotient

    return Substitution(own.known, build)
