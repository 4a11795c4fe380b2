"""Following a view by runs: stretches of a loop along which every division and every condition stays affine."""

from collections.abc import Sequence
from math import lcm, prod
from typing import NamedTuple

import numpy as np

from viewstack.expr.core import Atom, Call, interval
from viewstack.expr.grid import evaluate_on_grid
from viewstack.expr.walk import calls_in
from viewstack.graph.layout import Vector
from viewstack.lowering.access_map import AccessMap
from viewstack.lowering.lines import find_lines
from viewstack.lowering.panel import CACHE_LINE
from viewstack.lowering.tiling import Box

# Coupled loops with more cells than this in a tile cost too much to cut into boxes: with a division, and without.
_DIVIDED_CELLS, _COUPLED_CELLS = 64, 4096
_SAMPLES, _SAMPLED_CELLS, _LONGEST_PERIOD = 4, 768, 64


class Traversal(NamedTuple):
    """The loops from the outermost in. The last goes by runs of every `period`-th cell, or with 0 cell by cell."""

    order: Vector
    period: int


def needs_runs(access_map: AccessMap, tile: Box) -> bool:
    """Whether the tile has more edges than a few strided copies can follow."""
    lines = find_lines(access_map.slopes, tile.extents, abutting=0)
    for loops, offset, conditions in access_map.couplings:
        cells = prod(line.length for line in lines if line.members[0].loop in loops)
        if cells > (_DIVIDED_CELLS if any(map(_has_many_edges, calls_in([offset, *conditions]))) else _COUPLED_CELLS):
            return True
    return False


def _has_many_edges(atom: Call) -> bool:
    low, high = interval(atom.children[0])
    return (
        isinstance(divisor := atom.children[1], int) and atom.op in ("//", "%") and high // divisor - low // divisor > 2
    )


def spans_of(access_map: AccessMap, extents: Vector, strides: Vector) -> list[range]:
    """For each loop, the steps from a tile's origin that reach each of its cells once.

    Of loops that share cells, such as an output row and a kernel row, the first covers them all.
    """
    spans = [range(1)] * len(extents)
    for line in find_lines([(*s, step) for s, step in zip(access_map.slopes, strides, strict=True)], extents, 0):
        loop, scale, _ = line.members[0]
        first = -line.before if scale > 0 else line.before - line.length + 1
        spans[loop] = range(first, first + line.length)
    return spans


def choose_traversal(
    access_map: AccessMap, spans: Sequence[range], strides: Vector, sizes: tuple[int, int]
) -> Traversal:
    """The one that a sample of the view finds quickest. `sizes` are a cell's bytes in the array and in the tile."""
    offset, conditions = access_map.access
    calls = calls_in([offset, *conditions])
    divisors = [d for atom in calls if atom.op in ("//", "%") and isinstance(d := atom.children[1], int)]
    periods = {
        1,
        *range(2, 7),
        *divisors,
        *(lcm(a, b) for a in divisors for b in divisors),
        *(a * b for a in divisors for b in divisors),
    }
    # Rough costs in cycles, for each cell.
    each_cell, each_run = 3 + 3 * len(calls) + len(conditions), 25 + 8 * len(calls) + 4 * len(conditions)
    moving = [loop for loop, span in enumerate(spans) if len(span) > 1]
    options: list[tuple[float, int, int]] = []
    for loop in moving:
        real, (cells, *atoms) = _sampled(access_map, loop, len(spans[loop]), calls)
        for period in (
            period for period in sorted(periods) if period <= min(_LONGEST_PERIOD, max(real.shape[1] // 4, 1))
        ):
            ends = real[:, period:] != real[:, :-period]
            for values in atoms:
                steps = values[:, period:] - values[:, :-period]
                ends |= steps != np.median(steps, axis=1, keepdims=True)
            read = np.median(np.abs(cells[:, period:] - cells[:, :-period]).reshape(-1))
            written = abs(strides[loop]) * period
            whole = period == 1 and written == sizes[1] and read in (0, sizes[0])
            moving_a_cell = 0.2 if whole else 1 + 1.5 * (read >= CACHE_LINE) + 2 * (written >= CACHE_LINE)
            options.append((moving_a_cell + each_run * (ends.mean() + period / len(spans[loop])), loop, period))
            if period == 1:
                options.append((max(moving_a_cell, 1) + each_cell + 10 / len(spans[loop]), loop, 0))
    _, inner, period = min(options)
    outer = sorted((loop for loop in range(len(spans)) if loop != inner), key=lambda loop: -abs(strides[loop]))
    return Traversal((*outer, inner), period)


def _sampled(
    access_map: AccessMap, loop: int, length: int, calls: Sequence[Call]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Along a few stretches of the loop: whether each cell is real, its offset, and the value of each call."""
    rng, shape = np.random.default_rng(0), (_SAMPLES, min(length, _SAMPLED_CELLS))
    points: dict[Atom, np.ndarray] = {}
    for k, variable in enumerate(access_map.variables):
        along = np.arange(shape[1] if k == loop else 1)
        points[variable] = rng.integers(0, max(int(variable.range[1]) + 2 - len(along), 1), (_SAMPLES, 1)) + along
    offset, conditions = access_map.access
    real, values = evaluate_on_grid([offset, *(atom.expr for atom in calls)], conditions, points, shape)
    return real, [np.broadcast_to(value, shape) for value in values]
