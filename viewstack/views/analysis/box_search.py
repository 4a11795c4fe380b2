"""Searching concrete index variables for a large box in which no condition fails, by growing boxes from real cells."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from viewstack.expr.core import Atom, Dim, Symbol, interval
from viewstack.expr.grid import CAP, evaluate_on_grid, exact_dtype, grid_of
from viewstack.expr.intervals import Interval
from viewstack.expr.walk import calls_in, ranges_over
from viewstack.views.analysis.fitting import narrowed

Cells = list[range]

_SEEDS = 12
_SAMPLE = 4096


def largest_box(variables: Sequence[Symbol], conditions: Sequence[Dim], known: Sequence[Cells]) -> Cells:
    """No smaller than any of the `known` boxes. Up to `CAP` cells, no side of it can move out."""
    outer = narrowed(variables, conditions)
    if not all(outer):
        return [range(0)] * len(variables)
    is_real, cells = (_by_listing if _volume(outer) <= CAP else _by_ranges)(variables, conditions, outer)
    if is_real(outer):
        return outer
    seeds = [*filter(all, known), *([range(int(at), int(at) + 1) for at in cell] for cell in cells[:_SEEDS])]
    axes, longest = range(len(outer)), max(map(len, outer))
    plans = [[(axis, longest) for axis in (first, *axes)] for first in reversed(axes)]
    plans.append([(axis, 2**power) for power in range(longest.bit_length() + 1) for axis in axes])
    grown = (_grown(seed, plan, outer, is_real) for seed in seeds for plan in plans)
    return max(grown, key=_volume, default=[range(0)] * len(variables))


def _volume(box: Cells) -> int:
    return prod(map(len, box))


def _by_listing(
    variables: Sequence[Symbol], conditions: Sequence[Dim], outer: Cells
) -> tuple[Callable[[Cells], bool], np.ndarray]:
    """An exact test of a box, and some real cells."""
    points = grid_of(variables, outer, exact_dtype(conditions))
    real, _ = evaluate_on_grid([], conditions, points, tuple(map(len, outer)))

    def is_real(box: Cells) -> bool:
        return bool(
            real[tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True))].all()
        )

    positions = np.random.default_rng(0).permutation(np.flatnonzero(real)[:: 1 + np.count_nonzero(real) // _SAMPLE])
    return is_real, np.transpose(np.unravel_index(positions, real.shape)) + [own.start for own in outer]


def _by_ranges(
    variables: Sequence[Symbol], conditions: Sequence[Dim], outer: Cells
) -> tuple[Callable[[Cells], bool], np.ndarray]:
    """A test that is exact where nothing is divided, and the real cells of a sample."""
    calls, rng = calls_in(conditions), np.random.default_rng(0)

    def is_real(box: Cells) -> bool:
        ends: dict[Atom, Interval] = {variable: (own[0], own[-1]) for variable, own in zip(variables, box, strict=True)}
        known = ranges_over(ends, calls)
        return all(interval(condition, known)[0] >= 0 for condition in conditions)

    sample = np.array([rng.integers(own.start, own.stop, _SAMPLE) for own in outer]).astype(exact_dtype(conditions))
    real, _ = evaluate_on_grid([], conditions, dict(zip(variables, sample, strict=True)), (_SAMPLE,))
    return is_real, sample.T[real]


def _grown(seed: Cells, plan: Sequence[tuple[int, int]], outer: Cells, is_real: Callable[[Cells], bool]) -> Cells:
    """For each `(axis, most)` in turn, both ends of the axis move out as far as they can, up to `most` steps."""
    box = list(seed)

    def moved(axis: int, before: int, after: int) -> Cells:
        return [*box[:axis], range(box[axis].start - before, box[axis].stop + after), *box[axis + 1 :]]

    def reach(axis: int, before: int, after: int, room: int) -> int:
        return bisect_left(range(1, room + 1), True, key=lambda n: not is_real(moved(axis, n * before, n * after)))

    for axis, most in plan:
        box = moved(axis, reach(axis, 1, 0, min(most, box[axis].start - outer[axis].start)), 0)
        box = moved(axis, 0, reach(axis, 0, 1, min(most, outer[axis].stop - box[axis].stop)))
    return box
