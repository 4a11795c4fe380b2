"""Deciding by brute force whether a few index variables read a box of cells with constant steps."""

from collections.abc import Sequence
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from viewstack.expr.core import Dim, Symbol
from viewstack.expr.grid import CAP, evaluate_on_grid, exact_dtype, grid_of

_PROBED_FROM = 2**12
_PROBES = 128


class BoxFit(NamedTuple):
    """The real cells along each variable, and for each value its first cell's value and its steps."""

    box: list[range]
    firsts: list[int]
    steps: list[list[int]]


def fit_box(
    variables: Sequence[Symbol], ranges: Sequence[range], values: Sequence[Dim], conditions: Sequence[Dim]
) -> BoxFit | Literal["empty"] | None:
    """The fit over `ranges`, if the real cells are a box on which every value is affine."""
    dtype = exact_dtype([*values, *conditions])

    def at(points: Sequence[Any], shape: tuple[int, ...]) -> tuple[Any, list[Any]]:
        return evaluate_on_grid(values, conditions, dict(zip(variables, points, strict=True)), shape)

    shape = tuple(map(len, ranges))
    if prod(shape) > CAP or (prod(shape) > _PROBED_FROM and _probes_refute(at, ranges, dtype)):
        return None
    real, results = evaluate_on_grid(values, conditions, grid_of(variables, ranges, dtype), shape)
    count = np.count_nonzero(real)
    if not count:
        return "empty"
    first, final = (np.unravel_index(p, shape) for p in (real.argmax(), real.size - 1 - real.ravel()[::-1].argmax()))
    box = tuple(slice(int(low), int(high) + 1) for low, high in zip(first, final, strict=True))
    if real[box].size != count or not real[box].all():
        return None
    fit = BoxFit([cells[part] for cells, part in zip(ranges, box, strict=True)], [], [])
    for result in results:
        inside = np.broadcast_to(result, shape)[box]
        fit.firsts.append(int(inside.flat[0]))
        fit.steps.append([])
        for axis in range(inside.ndim):
            steps = np.diff(inside, axis=axis)
            fit.steps[-1].append(int(steps.flat[0]) if steps.size else 0)
            if (steps != fit.steps[-1][-1]).any():
                return None
    return fit


def _probes_refute(at: Any, ranges: Sequence[range], dtype: Any) -> bool:
    """Between two cells of a box lie two more with the same sum, and an affine function sums alike on both pairs."""
    rng = np.random.default_rng(0)
    points = np.array([rng.integers(cells.start, cells.stop, _PROBES) for cells in ranges]).astype(dtype)
    ends = points[:, at(points, (_PROBES,))[0]]
    others = np.roll(ends, 1, axis=1)
    middles = (ends + others) // 2
    real, results = at(np.stack([ends, others, middles, ends + others - middles], axis=1), (4, ends.shape[1]))
    corners = [np.broadcast_to(result, real.shape) for result in results]
    return not real.all() or any((a + b != c + d).any() for a, b, c, d in corners)
