"""Evaluating expressions at many points at once, with NumPy."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from viewstack import limits
from viewstack.expr.core import Atom, Dim, terms_of
from viewstack.expr.walk import OPERATORS, calls_in, evaluate

# The most cells to list. Past it, only what the simplifier proves is known.
CAP = 2**22

_ON_ARRAYS = OPERATORS | {"min": np.minimum, "max": np.maximum}


def exact_dtype(values: Sequence[Dim]) -> Any:
    """int64 if that is exact for these values. Offsets fit in it, but a sum on the way to one may not."""
    sums = [*values, *(child for atom in calls_in(values) for child in atom.children)]
    fits = all(
        sum(abs(c) * prod(max(-a.range[0], a.range[1], 1) for a in m) for m, c in terms_of(value).items())
        <= limits.INTEGER // 2
        for value in sums
    )
    return np.int64 if fits else object


def grid_of(variables: Sequence[Atom], ranges: Sequence[range], dtype: Any) -> dict[Atom, Any]:
    """Each variable's values along an axis of its own."""
    axes = np.meshgrid(*(np.arange(own.start, own.stop, dtype=dtype) for own in ranges), indexing="ij", sparse=True)
    return dict(zip(variables, axes, strict=True))


def evaluate_on_grid(
    values: Sequence[Dim], conditions: Sequence[Dim], points: Mapping[Atom, Any], shape: tuple[int, ...]
) -> tuple[Any, list[Any]]:
    """Where no condition is negative, and the values. The arrays of `points` broadcast to `shape`."""
    results = evaluate([*conditions, *values], points, _ON_ARRAYS)
    real = np.ones(shape, bool)
    for result in results[: len(conditions)]:
        real &= result >= 0
    return real, results[len(conditions) :]
