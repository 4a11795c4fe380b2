"""The box of the source that a box of a concrete view reads."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from heapq import heappop, heappush
from itertools import count, product
from math import prod
from typing import TypeAlias, cast

from viewstack.expr.core import Atom, Dim, Symbol, interval, terms_of
from viewstack.expr.facts import Facts
from viewstack.expr.intervals import Interval
from viewstack.expr.walk import Coupled, calls_in, coupled_parts, ranges_over
from viewstack.views.index.indexing import NOTHING, Access, access, coordinates_of
from viewstack.views.index.splitting import Loop, Splitting, split_loops
from viewstack.views.stack import Stack

# A `(start, stop)` for each axis.
Ranges: TypeAlias = tuple[tuple[int, int], ...]
# The least and the greatest value of each loop.
_Box: TypeAlias = tuple[tuple[Symbol, Interval], ...]

# After this many boxes the search settles for its bound, which is safe and may be loose.
_BOXES = 400
# With more divisions than this, each box costs more and its bound says less, so the search settles sooner.
_FEW_CALLS = 16


class Footprint:
    """Axes are split into loops until the divisions vanish, so each source coordinate depends on a few loops.

    The boxes of a grid then share most of their searches.
    """

    def __init__(self, stack: Stack) -> None:
        self._source, axes = cast(tuple[int, ...], stack.source), range(len(stack.shape))

        def trace(splitting: Splitting, facts: Facts) -> tuple[Access, list[Dim]]:
            indices, empty = list(map(splitting.index, axes)), 0 in (*stack.shape, *stack.source)
            read = NOTHING if empty else access(stack.levels, indices, facts, joined=False)
            # The conditions are goals too, since one that ties no coordinate can still make the whole box padding.
            return read, [*coordinates_of(read, stack.source, facts), *read.conditions]

        splitting, read, values = split_loops(dict(enumerate(stack.shape)), trace)
        self.coordinates = values[: len(stack.source)]
        self._loops = [splitting.loops([axis]) for axis in axes]
        self._goals = [_goal(value, read.conditions) for value in values]

    def of(self, box: Ranges) -> Ranges | None:
        """None if the box has no real element."""
        if any(start >= stop for start, stop in box):
            return None
        choices = [list(_boxes_of(loops, *span)) for loops, span in zip(self._loops, box, strict=True)]
        if prod(map(len, choices)) > _BOXES:
            choices = [[_hull(boxes)] for boxes in choices]
        found = [ends for parts in product(*choices) if (ends := self._ends(sum(parts, ()))) is not None]
        by_axis = zip(*found, strict=True)
        return tuple((min(a for a, _ in ends), max(b for _, b in ends)) for ends in by_axis) if found else None

    def steps(self, axis: int) -> dict[int, int]:
        """The axes of the view that move along an axis of the source at a constant step."""
        terms = terms_of(self.coordinates[axis])
        whole = {k: (loops[0].variable,) for k, loops in enumerate(self._loops) if len(loops) == 1}
        return {k: terms[monomial] for k, monomial in whole.items() if monomial in terms}

    def _ends(self, box: _Box) -> Ranges | None:
        ends = []
        for number, (loops, conditions, value) in enumerate(self._goals):
            ranges = tuple(item for item in box if item[0] in loops)
            if number >= len(self._source):
                if _least(0, 0, conditions, ranges) is None:
                    return None
                continue
            low = _least(value, 0, conditions, ranges)
            high = _least(-value, 1 - self._source[number], conditions, ranges)
            if low is None or high is None or low > -high:
                return None
            ends.append((low, 1 - high))
        return tuple(ends)


def _goal(value: Dim, conditions: Sequence[Dim]) -> Coupled:
    """The value, with the conditions that share loops with it at any remove, and those that are constant."""
    own = coupled_parts([value], conditions)[-1]
    return own._replace(conditions=tuple(c for c in conditions if isinstance(c, int) or c in own.conditions))


def _boxes_of(loops: Sequence[Loop], start: int, stop: int) -> Iterator[_Box]:
    """A range of an axis as boxes of its loops: the end of one row, whole rows, and the start of another."""
    if not loops:
        yield ()
        return
    row = prod(cast(int, loop.extent) for loop in loops[1:])
    while start < stop:
        first, column = divmod(start, row)
        rows = 1 if column else max((stop - start) // row, 1)
        for inner in _boxes_of(loops[1:], column, min(stop - first * row, row)):
            yield ((loops[0].variable, (first, first + rows - 1)), *inner)
        start = (first + rows) * row


def _hull(boxes: Sequence[_Box]) -> _Box:
    by_loop = zip(*boxes, strict=True)
    return tuple((same[0][0], (min(r[0] for _, r in same), max(r[1] for _, r in same))) for same in by_loop)


@lru_cache(maxsize=4096)
def _least(goal: Dim, floor: int, conditions: tuple[Dim, ...], ranges: _Box) -> int | None:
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
    for _ in range(_BOXES * _FEW_CALLS**3 // max(len(calls), _FEW_CALLS) ** 3):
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
