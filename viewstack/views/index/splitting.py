"""Splitting axes into nested loops, so that the divisions in an index expression vanish, and joining loops again."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import gcd
from typing import NamedTuple, TypeVar

from viewstack.expr.bitwise import mask_edges
from viewstack.expr.core import Atom, Dim, Symbol, index_variable, terms_of
from viewstack.expr.facts import Facts
from viewstack.expr.guards import facts_from
from viewstack.expr.polynomial import by_index, exact_quotient
from viewstack.expr.walk import calls_in
from viewstack.views.index.indexing import Access, access
from viewstack.views.index.polish import standing_facts
from viewstack.views.stack import Stack

_Found = TypeVar("_Found")


class Loop(NamedTuple):
    variable: Symbol
    extent: Dim


class Splitting:
    """Some labelled axes, each as loops, outermost first. An axis of size 1 has none.

    Those in `factors` start as loops of these extents.
    """

    def __init__(self, sizes: Mapping[int, Dim], factors: Mapping[int, Sequence[Dim]] = {}) -> None:
        self._extents = {label: [] if size == 1 else list(factors.get(label, [size])) for label, size in sizes.items()}

    def loops(self, labels: Iterable[int]) -> list[Loop]:
        return [
            Loop(index_variable(f"l{label}_{k}", extent), extent)
            for label in labels
            for k, extent in enumerate(self._extents[label])
        ]

    def index(self, label: int) -> Dim:
        """The position along an axis, in terms of its loops."""
        index: Dim = 0
        for variable, extent in self.loops([label]):
            index = index * extent + variable.expr
        return index

    def refine(self, values: Iterable[Dim], facts: Facts, keep_windows: bool = False) -> bool:
        """Split each loop that a division in `values` cuts evenly. False if there is none.

        With `keep_windows`, a division of overlapping windows cuts nothing. It would survive, and hide the overlap.
        """
        cuts: dict[Atom, list[Dim]] = {}
        for division in calls_in(values):
            if division.op in ("min", "max") or (keep_windows and _overlaps(division.children[0])):
                continue
            numerator, divisor = division.children
            # A swizzle moves whole runs below its mask, and none past the top of it.
            for edge in mask_edges(divisor) if division.op == "^" else [divisor]:
                for monomial, scale in by_index(numerator).items():
                    if monomial and (period := _period(edge, scale)) is not None:
                        cuts.setdefault(monomial[0], []).append(period)
        before = sum(map(len, self._extents.values()))
        for label in self._extents:
            split = (_split(extent, cuts.get(variable, []), facts) for variable, extent in self.loops([label]))
            self._extents[label] = [extent for extents in split for extent in extents]
        return sum(map(len, self._extents.values())) > before


def split_loops(
    sizes: Mapping[int, Dim],
    trace: Callable[[Splitting, Facts], tuple[_Found, list[Dim]]],
    known: Callable[[], Facts] = Facts,
    keep_windows: bool = False,
    factors: Mapping[int, Sequence[Dim]] = {},
) -> tuple[Splitting, _Found, list[Dim]]:
    """Split the axes until no division in the values that `trace` gives cuts a loop evenly. Its last answer follows."""
    splitting = Splitting(sizes, factors)
    while True:
        found, values = trace(splitting, facts := known())
        if not splitting.refine(values, facts, keep_windows):
            return splitting, found, values


def split_stacks(stacks: Sequence[Stack]) -> tuple[list[Loop], list[Access]]:
    """The loops for stacks of one shape, and what each reads in them. No extent is negative at a legal binding."""
    axes = range(len(stacks[0].shape))

    def trace(splitting: Splitting, _: Facts) -> tuple[list[Access], list[Dim]]:
        reads = [access(stack.levels, list(map(splitting.index, axes)), facts_from(stack.guards)) for stack in stacks]
        return reads, [value for offset, conditions in reads for value in (offset, *conditions)]

    splitting, reads, _ = split_loops(dict(enumerate(stacks[0].shape)), trace, lambda: _known_of_sizes(stacks))
    return splitting.loops(axes), reads


def slopes_of(read: Access, variables: Sequence[Symbol]) -> list[tuple[Dim, ...]]:
    """Each variable's coefficients in the offset, and in every sum under a condition or a division."""
    calls = calls_in([read.offset, *read.conditions])
    sums = [by_index(value) for value in (read.offset, *read.conditions, *(c for atom in calls for c in atom.children))]
    return [tuple([row.get((variable,), 0) for row in sums]) for variable in variables]


def is_one_run(outer: Sequence[Dim], inner: Sequence[Dim], extent: Dim) -> bool:
    """Whether two loops with these slopes, the inner of this extent, are read as one loop would be."""
    return all(step == slope * extent for step, slope in zip(outer, inner, strict=True))


def _known_of_sizes(stacks: Sequence[Stack]) -> Facts:
    facts = standing_facts(stacks[0])
    for size in (size for stack in stacks[1:] for level in stack.levels for size in level.shape):
        facts.assume(size)
    return facts


def _overlaps(value: Dim) -> bool:
    """Whether a loop's step in a concrete sum falls short of what the loops with smaller steps span."""
    span = 0.0
    loops = ((abs(scale), m[0].range[1]) for m, scale in terms_of(value).items() if m and isinstance(m[0], Symbol))
    for step, last in sorted(loops):
        if step <= span:
            return True
        span += step * last
    return False


def _period(divisor: Dim, scale: Dim) -> Dim | None:
    """The steps of `scale` that make a whole number of `divisor`s."""
    if isinstance(divisor, int) and isinstance(scale, int):
        return divisor // gcd(divisor, scale)
    return exact_quotient(divisor, scale)


def _split(extent: Dim, periods: list[Dim], facts: Facts) -> list[Dim]:
    for inner in periods:
        outer = exact_quotient(extent, inner)
        if outer is not None and 1 not in (inner, outer) and _is_size(inner, outer, facts):
            return [outer, inner]
    return [extent]


def _is_size(inner: Dim, outer: Dim, facts: Facts) -> bool:
    """Whether neither is negative, given that their product is not."""
    return facts.proves(inner - 1) or (facts.proves(inner) and facts.proves(outer))
