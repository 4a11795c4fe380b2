"""The box of the source that a box of a concrete view reads."""

from collections.abc import Sequence
from functools import lru_cache
from heapq import heappop, heappush
from itertools import count
from typing import TypeAlias, cast

from viewstack.expr.core import Atom, Dim, Symbol, interval
from viewstack.expr.facts import Facts
from viewstack.expr.intervals import Interval
from viewstack.expr.walk import calls_in, ranges_over, variables_in
from viewstack.views.indexing import NOTHING, access, as_indices, index_variables, unravel
from viewstack.views.stack import Stack

# A `(start, stop)` for each axis.
Ranges: TypeAlias = tuple[tuple[int, int], ...]

# After this many boxes the search settles for its bound, which is safe and may be loose.
_BOXES = 400


class Footprint:
    """Each source coordinate depends on a few axes, so the boxes of a grid share most of their searches."""

    def __init__(self, stack: Stack) -> None:
        self._variables, self._source = index_variables(stack), cast(tuple[int, ...], stack.source)
        facts = Facts()
        read = (
            NOTHING if 0 in (*stack.shape, *stack.source) else access(stack.levels, as_indices(self._variables), facts)
        )
        self.coordinates = [0] * len(self._source) if read == NOTHING else unravel(read.offset, stack.source, facts)
        # The conditions are goals too, since one that ties no coordinate can still make the whole box padding.
        self._goals = [self._tie(goal, read.conditions) for goal in (*self.coordinates, *read.conditions)]

    def of(self, box: Ranges) -> Ranges | None:
        """None if the box has no real element."""
        if any(start >= stop for start, stop in box):
            return None
        ends = []
        for number, (goal, conditions, axes) in enumerate(self._goals):
            ranges = tuple((self._variables[k], (box[k][0], box[k][1] - 1)) for k in axes)
            if number >= len(self._source):
                if _least(0, 0, conditions, ranges) is None:
                    return None
                continue
            low = _least(goal, 0, conditions, ranges)
            high = _least(-goal, 1 - self._source[number], conditions, ranges)
            if low is None or high is None or low > -high:
                return None
            ends.append((low, 1 - high))
        return tuple(ends)

    def steps(self, axis: int) -> dict[int, int]:
        """The axes of the view that move along an axis of the source at a constant step."""
        coordinate = self.coordinates[axis]
        terms = {} if isinstance(coordinate, int) else coordinate.terms
        return {k: terms[variable,] for k, variable in enumerate(self._variables) if (variable,) in terms}

    def _tie(self, goal: Dim, conditions: Sequence[Dim]) -> tuple[Dim, tuple[Dim, ...], list[int]]:
        """The goal, the conditions that share variables with it at any remove, and the axes of them all."""
        tied = variables_in(goal)
        while (wider := tied.union(*(used for c in conditions if (used := variables_in(c)) & tied))) != tied:
            tied = wider
        kept = tuple(c for c in conditions if isinstance(c, int) or variables_in(c) & tied)
        return goal, kept, [k for k, variable in enumerate(self._variables) if variable in tied]


@lru_cache(maxsize=4096)
def _least(
    goal: Dim, floor: int, conditions: tuple[Dim, ...], ranges: tuple[tuple[Symbol, Interval], ...]
) -> int | None:
    """The least value where no condition is negative, by branch and bound. It is known to be `floor` or more."""
    calls, order = calls_in([goal, *conditions]), count()
    pending: list[tuple[float, int, dict[Atom, Interval]]] = []

    def offer(box: dict[Atom, Interval]) -> None:
        known = ranges_over(box, calls)
        low, high = interval(goal, known)
        if high >= floor and all(interval(condition, known)[1] >= 0 for condition in conditions):
            # Of equal bounds the newest goes first, so the search dives.
            heappush(pending, (max(low, floor), -next(order), box))

    offer(dict(ranges))
    for _ in range(_BOXES):
        if not pending:
            return None
        bound, _, box = heappop(pending)
        widest = max(box, key=lambda variable: box[variable][1] - box[variable][0], default=None)
        if widest is None or box[widest][0] == box[widest][1]:
            return int(bound)
        low, high = box[widest]
        for half in ((low + high) // 2 + 1, high), (low, (low + high) // 2):
            offer(box | {widest: half})
    return int(pending[0][0]) if pending else None
