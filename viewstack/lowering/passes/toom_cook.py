"""The matrices of Winograd's minimal filtering, for three taps."""

from functools import cache
from typing import NamedTuple

import numpy as np

from viewstack.graph.dtypes import Array

TAPS = 3

# Where the polynomials are evaluated, besides infinity. A point beside its reciprocal rounds less than 2 and -2 do.
_POINTS = {2: (0.0, 1.0, -1.0), 4: (0.0, 1.0, -1.0, 2.0, -0.5)}


class Transforms(NamedTuple):
    """`result @ ((weights @ g) * (image @ d))` correlates a window `d` with the taps `g`."""

    image: Array
    weights: Array
    result: Array


@cache
def transforms(outputs: int) -> Transforms:
    """For a window that gives this many outputs. Only `weights` has entries that binary fractions cannot hold."""
    points = np.array(_POINTS[outputs])
    others = [np.poly(np.delete(points, k)) for k in range(len(points))]
    scales = np.array([*map(np.polyval, others, points), 1])

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    image = np.array([*(np.append(other[::-1], 0) for other in others), np.poly(points)[::-1]])
    return Transforms(image, powers(TAPS) / scales[:, None], powers(outputs).T)
