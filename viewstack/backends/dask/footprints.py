"""The boxes of the source that many boxes of a concrete view read."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from viewstack.backends.dask.boxes import Boxes
from viewstack.expr.core import Atom, Dim, Symbol, terms_of
from viewstack.expr.grid import exact_dtype
from viewstack.expr.walk import calls_in
from viewstack.graph.dtypes import Array
from viewstack.views.analysis.footprint import Footprint
from viewstack.views.index.splitting import Loop

# The least and the greatest value of each loop, in each of many boxes.
_LoopRanges: TypeAlias = Mapping[Symbol, tuple[Array, Array]]

# A box of a view that falls into more boxes of its loops than this is left to `Footprint`, which takes their hull.
_MOST_LOOP_BOXES = 400


class Footprints(Footprint):
    """In most boxes, a coordinate is linear in the loops and padding only clips it. The others are searched."""

    def of_each(self, boxes: Boxes) -> Boxes:
        found = Boxes.absent(len(self._source), len(boxes.present))
        pieces = np.flatnonzero(boxes.present & (boxes.starts < boxes.stops).all(axis=0))
        if not len(pieces):
            return found
        values = [value for goal in self._goals for value in (goal.offset, *goal.conditions)]
        if exact_dtype(values) is object or prod(2 * len(own) - 1 for own in self._loops if own) > _MOST_LOOP_BOXES:
            for piece in pieces.tolist():
                if (box := self.of(boxes.at(piece))) is not None:
                    found.starts[:, piece], found.stops[:, piece] = np.reshape(box, (-1, 2)).T
                    found.present[piece] = True
            return found
        ranges: dict[Symbol, tuple[Array, Array]] = {}
        for loops, starts, stops in zip(self._loops, boxes.starts, boxes.stops, strict=True):
            origins, own = _loop_ranges(loops, starts[pieces], stops[pieces])
            pieces, ranges = pieces[origins], {**_taken(ranges, origins), **own}
        read = self._read(ranges, len(pieces))
        pieces = pieces[read.present]
        found.present[pieces] = True
        for axis, size in enumerate(self._source):
            found.starts[axis, pieces] = size
            np.minimum.at(found.starts[axis], pieces, read.starts[axis, read.present])
            np.maximum.at(found.stops[axis], pieces, read.stops[axis, read.present])
        return found

    def _read(self, ranges: _LoopRanges, count: int) -> Boxes:
        rank, checked = len(self._source), set[Dim]()
        read = Boxes.of([(0, 0)] * rank, np.ones(count, bool))
        for number, (loops, conditions, value) in enumerate(self._goals):
            if number >= rank and checked.issuperset(conditions):
                continue
            checked.update(conditions)
            settled = np.ones(count, bool)
            if number < rank:
                floor, ceiling, conditions = _clipping(value, self._source[number], conditions)
                low, high, exact = _linear(value, ranges).clipped(ranges, floor, ceiling)
                read.starts[number], read.stops[number] = low, high + 1
                read.present[np.broadcast_to(exact & (low > high), count)] = False
                settled &= exact
            for condition in conditions:
                linear = _linear(condition, ranges)
                low, high = linear.extremes(ranges)
                read.present[np.broadcast_to(linear.exact & (high < 0), count)] = False
                settled &= linear.exact & (low >= 0)
            if len(searched := np.flatnonzero(read.present & ~settled)):
                coupled = {variable: ends for variable, ends in ranges.items() if variable in loops}
                starts, stops, present = self._search(number, _taken(coupled, searched), len(searched))
                read.present[searched] = present
                if number < rank:
                    read.starts[number, searched], read.stops[number, searched] = starts, stops
        return read

    def _search(self, number: int, ranges: _LoopRanges, count: int) -> Array:
        """A goal's start and stop in each box, and whether it has any. Loops that it does not depend on go whole."""
        whole = {loop.variable: (0, cast(int, loop.extent) - 1) for loops in self._loops for loop in loops}
        samples, kinds = _distinct([end for ends in ranges.values() for end in ends], count)
        found = np.zeros((len(samples), 3), np.int64)
        for kind, sample in enumerate(samples.tolist()):
            box = whole | {variable: (int(low[sample]), int(high[sample])) for variable, (low, high) in ranges.items()}
            if (ends := self._ends(tuple(box.items()))) is not None:
                found[kind] = *(ends[number] if number < len(ends) else (0, 0)), True
        return found[kinds].T


def _taken(ranges: _LoopRanges, boxes: Array) -> _LoopRanges:
    return {variable: (low[boxes], high[boxes]) for variable, (low, high) in ranges.items()}


def _distinct(columns: Sequence[Array], count: int) -> tuple[Array, Array]:
    """One row of each kind, and the kind of each row."""
    order, is_new = np.lexsort(columns) if columns else np.arange(count), np.arange(count) == 0
    for column in columns:
        is_new[1:] |= np.diff(column[order]) != 0
    kinds = np.empty(count, np.int64)
    kinds[order] = np.cumsum(is_new) - 1
    return order[is_new], kinds


def _loop_ranges(loops: Sequence[Loop], starts: Array, stops: Array) -> tuple[Array, _LoopRanges]:
    """Ranges of an axis as boxes of its loops, with the range that each comes from.

    A range is the end of one row, whole rows, and the start of another.
    """
    if len(loops) < 2:
        return np.arange(len(starts)), {loop.variable: (starts, stops - 1) for loop in loops}
    count, row = len(starts), prod(cast(int, loop.extent) for loop in loops[1:])
    head = np.minimum(-(-starts // row) * row, stops)
    tail = np.maximum(stops // row * row, head)
    starts, stops = np.concatenate([starts, head, tail]), np.concatenate([head, tail, stops])
    kept = np.flatnonzero(starts < stops)
    first, last = starts[kept] // row, (stops[kept] - 1) // row
    origins, inner = _loop_ranges(loops[1:], starts[kept] - first * row, stops[kept] - last * row)
    return kept[origins] % count, {loops[0].variable: (first[origins], last[origins]), **inner}


class _Linear(NamedTuple):
    """What an expression is within each box, if it is `exact` there. The constant may differ from box to box."""

    slopes: Mapping[Symbol, int]
    constant: Any
    exact: Any

    def extremes(self, ranges: _LoopRanges) -> tuple[Any, Any]:
        low = high = self.constant
        for variable, slope in self.slopes.items():
            first, last = ranges[variable] if slope > 0 else ranges[variable][::-1]
            low, high = low + slope * first, high + slope * last
        return low, high

    def clipped(self, ranges: _LoopRanges, floor: int, ceiling: int) -> tuple[Any, Any, Any]:
        """The extremes among its values from `floor` to `ceiling`, and the boxes in which those are exact."""
        low, high = self.extremes(ranges)
        if np.all(is_inside := (low >= floor) & (high <= ceiling)):
            return low, high, self.exact
        step, reach, is_even = np.zeros((), np.int64), 0, np.True_
        for variable, slope in sorted(self.slopes.items(), key=lambda item: abs(item[1])):
            travel = abs(slope) * (ranges[variable][1] - ranges[variable][0])
            leaves_no_gap = (slope % np.maximum(step, 1) == 0) & (abs(slope) <= reach + step)
            is_even = is_even & ((travel == 0) | (reach == 0) | leaves_no_gap)
            step, reach = np.where(reach == 0, abs(slope), step), reach + travel
        step = np.maximum(step, 1)
        low = np.where(low < floor, floor + (low - floor) % step, low)
        high = np.where(high > ceiling, ceiling - (ceiling - high) % step, high)
        return low, high, self.exact & (is_inside | is_even)


_NOT_LINEAR = _Linear({}, 0, np.False_)


def _clipping(value: Dim, size: int, conditions: Sequence[Dim]) -> tuple[int, int, tuple[Dim, ...]]:
    """The floor and the ceiling that conditions set for a coordinate, and the conditions that do something else."""
    floor, ceiling, others = 0, size - 1, []
    for condition in conditions:
        scales = (terms_of(value).get(monomial, 0) // own for monomial, own in terms_of(condition).items() if monomial)
        scale = next(scales, 0)
        bound = value - scale * condition
        if not (scale and isinstance(bound, int)):
            others.append(condition)
        elif scale > 0:
            floor = max(floor, bound)
        else:
            ceiling = min(ceiling, bound)
    return floor, ceiling, tuple(others)


def _linear(value: Dim, ranges: _LoopRanges) -> _Linear:
    """It is exact in the boxes in which no quotient changes."""
    known: dict[Atom, _Linear] = {variable: _Linear({variable: 1}, 0, np.True_) for variable in ranges}
    for call in calls_in([value]):
        dividend, divisor = call.children
        if call.op not in ("//", "%") or not isinstance(divisor, int):
            return _NOT_LINEAR
        inner = _combined(dividend, known)
        low, high = inner.extremes(ranges)
        quotient = low // divisor
        exact = inner.exact & (quotient == high // divisor)
        if call.op == "//":
            known[call] = _Linear({}, quotient, exact)
        else:
            known[call] = _Linear(inner.slopes, inner.constant - quotient * divisor, exact)
    return _combined(value, known)


def _combined(value: Dim, known: Mapping[Atom, _Linear]) -> _Linear:
    slopes, constant, exact = dict[Symbol, int](), 0, np.True_
    for monomial, scale in terms_of(value).items():
        if len(monomial) > 1:
            return _NOT_LINEAR
        term = known[monomial[0]] if monomial else _Linear({}, 1, np.True_)
        constant, exact = constant + scale * term.constant, exact & term.exact
        for variable, slope in term.slopes.items():
            slopes[variable] = slopes.get(variable, 0) + scale * slope
    return _Linear(slopes, constant, exact)
