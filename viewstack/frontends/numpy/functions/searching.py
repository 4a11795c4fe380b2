"""Finding the place of each cell in a table that is in order, and interpolating there."""

from typing import Any

import numpy as np

from viewstack.errors import ShapeError
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.functions.arguments import fixed_size, traced_arrays
from viewstack.frontends.numpy.lookups import checked, take
from viewstack.frontends.numpy.operands import as_traced, converted
from viewstack.frontends.numpy.table import implements

# Up to this length, comparing with every entry is quicker than a binary search.
_SHORT_TABLE = 48


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    table, keys = traced_arrays(a, v)
    if side not in ("left", "right"):
        raise ShapeError(f"the side must be 'left' or 'right', not {side!r}")
    if table.ndim != 1:
        raise ShapeError(f"the table must be a vector, and has the shape {table.shape}")
    if type(a) is not Traced and not np.array_equal(np.sort(a), a, equal_nan=True):
        raise table.recording.refuse("a table that is not in order", "sort it")
    dtype = np.result_type(table, keys)
    places = _entries_before(converted(table, dtype), converted(keys, dtype), side)
    return (_if_in_order(places, table) if type(a) is Traced else places).as_scalar()


def _if_in_order(places: Any, table: Any) -> Any:
    """NumPy's result for any other table depends on how it searches."""
    falls = (table[1:] < table[:-1]) | (np.isnan(table[:-1]) & ~np.isnan(table[1:]))
    return checked(places, falls, "order")


def _entries_before(table: Any, keys: Any, side: str) -> Any:
    """How many come before each key. NaN comes after every number."""

    def is_before(entries: Any, key: Any) -> Any:
        if side == "right":
            return (entries <= key) | np.isnan(key)
        return ~((entries >= key) | np.isnan(entries))

    length = fixed_size(table, 0)
    if length <= _SHORT_TABLE:
        return np.sum(is_before(np.expand_dims(table, tuple(range(1, keys.ndim + 1))), keys), 0)
    # The answer is from `start` to `start + length`. Each step halves that length, whichever way it goes.
    start: Any = np.zeros_like(keys, "int64")
    while length:
        step = (length + 1) // 2
        start = np.where(is_before(take(table, start + (step - 1), 0), keys), start + step, start)
        length -= step
    return start


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    if type(bins) is Traced:
        return checked(searchsorted(bins, x, "left" if right else "right"), np.isnan(bins), "order")  # type: ignore[arg-type]
    edges, side = np.asarray(bins), "left" if right else "right"
    if edges.ndim == 1 and np.isnan(edges).any():
        raise x.recording.refuse("NaN among the bins", "use np.searchsorted")
    np.digitize(np.zeros(0), edges)
    if len(edges) and edges[0] > edges[-1]:
        return len(edges) - searchsorted(edges[::-1], x, side)
    return searchsorted(edges, x, side)


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    points, knots, values = map(_as_float64, traced_arrays(x, xp, fp))
    recording = points.recording
    if knots.ndim != 1 or values.ndim != 1 or not recording.conditions.holds(knots.dims[0] - values.dims[0], "=="):
        raise ShapeError(f"xp and fp must be vectors of one length, not of shapes {knots.shape} and {values.shape}")
    if not (length := fixed_size(knots, 0)):
        raise ShapeError("xp is empty")
    if type(xp) is not Traced and not np.all(np.asarray(xp)[1:] >= np.asarray(xp)[:-1]):
        raise recording.refuse("an xp that is not in order", "sort it, and fp with it")
    below = values[0] if left is None else _as_float64(as_traced(recording, left))
    above = values[-1] if right is None else _as_float64(as_traced(recording, right))
    if below.ndim or above.ndim:
        raise ShapeError("`left` and `right` must be numbers")
    if type(xp) is Traced:
        below = checked(below, ~(knots[1:] >= knots[:-1]), "order")
    inside = values[0] if length == 1 else _interpolated(points, knots, values)
    found: Any = np.where(points < knots[0], below, np.where(points > knots[-1], above, inside))
    return found.as_scalar()


def _as_float64(array: Any) -> Any:
    return array.astype("float64", casting="safe")


def _interpolated(points: Any, knots: Any, values: Any) -> Any:
    piece = _entries_before(knots[1:-1], points, "right")
    x0, x1, y0, y1 = (take(table, piece, 0) for table in (knots[:-1], knots[1:], values[:-1], values[1:]))
    slope: Any = (y1 - y0) / (x1 - x0)
    found = slope * (points - x0) + y0
    # An infinity may spoil the line from one end and not from the other.
    found = np.where(np.isnan(found), slope * (points - x1) + y1, found)
    found = np.where(np.isnan(found) & (y0 == y1), y0, found)
    found = np.where(points == x1, y1, np.where(points == x0, y0, found))
    return np.where(np.isnan(points), points, found)
