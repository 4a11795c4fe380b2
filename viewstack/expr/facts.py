"""What is known about the symbols, a prover for what follows, and the `min` and `max` that it can decide."""

from collections.abc import Iterator
from math import inf
from typing import cast

from viewstack import limits
from viewstack.errors import LimitError
from viewstack.expr import intervals
from viewstack.expr.core import (
    Atom,
    Call,
    Dim,
    Expr,
    Monomial,
    Symbol,
    atom_order,
    call,
    interval,
    is_parametric,
    lone_atom,
    monomial_order,
    terms_of,
)
from viewstack.expr.intervals import Interval
from viewstack.expr.polynomial import constant_of, exact_quotient, linear_parts, split_on

# What one proof may spend, counted in terms visited. Counting work, not time, keeps the results repeatable.
_FUEL = 600
# How far into nested calls an assumption is followed.
_LEVELS = 3


class Facts:
    """The declared bounds, and whatever has been assumed since. Sound, not complete.

    Without symbolic dims, intervals decide nearly everything, so the prover runs on those only if `thorough`.
    """

    __slots__ = ("_forms", "_fuel", "_known", "_ranges", "_thorough", "_verdicts")

    def __init__(self, thorough: bool = False) -> None:
        self._thorough = thorough
        self._ranges: dict[Atom, Interval] = {}
        # Sums with known ranges, each under its leading monomial.
        self._forms: dict[Monomial, dict[Expr, Interval]] = {}
        self._known: dict[Atom, list[tuple[Dim, Dim]]] = {}
        self._fuel = 0
        # What searches have found since the last assumption.
        self._verdicts: dict[Expr, bool] = {}

    def assume(self, value: Dim, levels: int = _LEVELS) -> None:
        """Take `value >= 0` as true from now on."""
        if isinstance(value, int) or interval(value, self._ranges)[0] >= 0:
            return
        scale, form, constant = linear_parts(value)
        if scale > 0:
            self.narrow(form, (-(constant // scale), inf))
        else:
            self.narrow(form, (-inf, constant // -scale))
        atom = max(value.atoms(), key=atom_order)
        slope, rest = split_on(value, atom)
        if isinstance(rest, Expr) and (isinstance(slope, int) or atom not in slope.atoms()):
            known = self._known.setdefault(atom, [])
            if (slope, rest) not in known:
                known.append((slope, rest))
        self._verdicts.clear()
        if levels and isinstance(slope, int) and isinstance(atom, Call) and not atom.indexed:
            for consequence in list(self._consequences(atom, slope, rest)):
                self.assume(consequence, levels - 1)

    def _consequences(self, atom: Call, slope: int, rest: Dim) -> Iterator[Dim]:
        """What `slope * atom + rest >= 0` says of the atom's children. The search would lose it with the atom."""
        a, b = atom.children
        if atom.op == ("min" if slope > 0 else "max"):
            yield from (slope * a + rest, slope * b + rest)
        elif atom.op in ("min", "max"):
            for chosen, other in ((a, b), (b, a)):
                if self.proves(-slope * other - rest - 1):
                    yield from (slope * chosen + rest, slope * (chosen - atom.expr))
        elif atom.op == "//" and abs(slope) == 1 and self.proves(b - 1):
            yield rest * b + (a if slope > 0 else b - 1 - a)

    def narrow(self, form: Expr, bounds: Interval) -> None:
        """Take an atom, or a sum with no constant, to lie within `bounds` from now on."""
        if (atom := lone_atom(form)) is not None:
            self._ranges[atom] = intervals.intersection(self._ranges.get(atom, atom.range), bounds)
        else:
            known = self._forms.setdefault(max(form.terms, key=monomial_order), {})
            known[form] = intervals.intersection(known.get(form, (-inf, inf)), bounds)

    def bounds(self, value: Dim) -> Interval:
        """Numbers between which `value` lies."""
        plain = interval(value, self._ranges)
        if not self._forms or not (leads := [monomial for monomial in terms_of(value) if monomial in self._forms]):
            return plain
        low: float = 0
        high: float = 0
        rest = value
        for lead in sorted(leads, key=monomial_order, reverse=True):
            for form, known in self._forms[lead].items():
                if isinstance(rest, Expr) and (scale := _multiple_in(rest, form)):
                    part = intervals.product(
                        interval(scale), intervals.intersection(interval(form, self._ranges), known)
                    )
                    low, high, rest = low + part[0], high + part[1], rest - scale * form
        if rest is value:
            return plain
        others = interval(rest, self._ranges)
        return intervals.intersection(plain, (low + others[0], high + others[1]))

    def proves(self, value: Dim) -> bool:
        """True only if `value >= 0` wherever the facts hold."""
        if isinstance(value, int):
            return value >= 0
        low, high = self.bounds(value)
        if low >= 0 or high < 0 or not self.searches(value):
            return low >= 0
        if value not in self._verdicts:
            self._fuel = _FUEL
            try:
                self._verdicts[value] = self._search(value)
            except LimitError:
                self._verdicts[value] = False
        return self._verdicts[value]

    def searches(self, value: Dim) -> bool:
        """Whether `proves` goes further than `bounds` for this value."""
        return self._thorough or is_parametric(value)

    def proves_nonzero(self, value: Dim) -> bool:
        if isinstance(value, int):
            return value != 0
        scale, _, constant = linear_parts(value)
        return constant % scale != 0 or self.proves(value - 1) or self.proves(-value - 1)

    def _search(self, value: Dim) -> bool:
        """Take atoms out until intervals decide."""
        if isinstance(value, int):
            return value >= 0
        if (known := self._verdicts.get(value)) is not None:
            return known
        low, high = self.bounds(value)
        self._fuel -= len(value.terms)
        if low >= 0 or high < 0 or self._fuel < 0:
            return low >= 0
        found = self._eliminate(value)
        if found or self._fuel >= 0:
            self._verdicts[value] = found
        return found

    def _eliminate(self, value: Expr) -> bool:
        """Replace the outermost atom by one of its bounds, and search on."""
        atom = max(value.atoms(), key=atom_order)
        slope, rest = split_on(value, atom)
        sign = 1 if self._search(slope) else -1 if self._search(-slope) else 0
        if sign:
            weight = sign * slope
            for scale, bound in self._limits(atom, sign):
                # scale * value >= weight * bound + scale * rest, and an integer above -1 is not negative.
                ratio = exact_quotient(weight, scale)
                goal = weight * bound + scale * (rest + 1) - 1 if ratio is None else ratio * bound + rest
                if self._search(goal):
                    return True
        if isinstance(atom, Call) and atom.op in ("min", "max"):
            return all(self._search(slope * child + rest) for child in atom.children)
        return False

    def _limits(self, atom: Atom, sign: int) -> Iterator[tuple[Dim, Dim]]:
        """Pairs `(scale, bound)` with `scale >= 1` and `scale * sign * atom >= bound`."""
        for slope, rest in self._known.get(atom, ()):
            if self._search(sign * slope - 1):
                yield sign * slope, -rest
        if isinstance(atom, Symbol):
            declared = atom.minimum if sign > 0 else atom.maximum
            if isinstance(declared, Expr):
                yield 1, sign * declared
        elif isinstance(atom, Call):
            yield from self._call_limits(atom, sign)
        end = self._ranges.get(atom, atom.range)[sign < 0]
        if isinstance(end, int):
            yield 1, sign * end

    def _call_limits(self, atom: Call, sign: int) -> Iterator[tuple[Dim, Dim]]:
        a, b = atom.children
        if atom.op == ("max" if sign > 0 else "min"):
            yield from ((1, sign * a), (1, sign * b))
        elif atom.op == "//" and self._search(b - 1):
            yield b, -a if sign < 0 else a if atom.divided_symbol else a - b + 1
            if sign > 0 and isinstance(b, Expr) and self._search(a):
                yield 1, 0
            if sign < 0 and isinstance(b, Expr) and self._search(a):
                yield 1, -a
        elif atom.op == "%" and self._search(b - 1):
            yield 1, 0 if sign > 0 else 1 - b
            if sign < 0 and self._search(a):
                yield 1, -a


def _multiple_in(value: Expr, form: Expr) -> int:
    """`k` if every term of `k * form` is a term of `value`, else 0."""
    first, weight = next(iter(form.terms.items()))
    scale = value.terms.get(first, 0) // weight
    return scale if scale and all(value.terms.get(m) == scale * c for m, c in form.terms.items()) else 0


def minimum(a: Dim, b: Dim, facts: Facts) -> Dim:
    if facts.proves(b - a):
        return a
    return b if facts.proves(a - b) else _choice("min", a, b, facts)


def maximum(a: Dim, b: Dim, facts: Facts) -> Dim:
    if facts.proves(a - b):
        return a
    return b if facts.proves(b - a) else _choice("max", a, b, facts)


def _choice(op: str, a: Dim, b: Dim, facts: Facts) -> Dim:
    """`max(max(p, q) + r, b) == max(p + r, b)` if `q + r <= b`, and likewise for `min`."""
    sign = 1 if op == "max" else -1
    for value, other in ((a, b), (b, a)):
        for atom in sorted(value.atoms(), key=atom_order) if isinstance(value, Expr) else ():
            if not isinstance(atom, Call) or atom.op not in ("min", "max") or atom.indexed:
                continue
            slope, rest = split_on(cast(Expr, value), atom)
            if isinstance(slope, int) and (atom.op == "max") == (slope * sign > 0):
                for kept, dropped in (atom.children, atom.children[::-1]):
                    fits = abs(constant_of(simpler := slope * kept + rest)) < limits.INTEGER // 2
                    if fits and facts.proves(sign * (other - slope * dropped - rest)):
                        return (maximum if sign > 0 else minimum)(simpler, other, facts)
    return call(op, a, b)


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
