"""Padding that repeats the array. A view has one stride per axis, so it cannot turn back at an edge by itself."""

from typing import NamedTuple, TypeVar, cast

from viewstack import limits
from viewstack.errors import ShapeError
from viewstack.expr.core import Dim
from viewstack.expr.division import divide
from viewstack.expr.facts import Facts, clamp, maximum, minimum

_Size = TypeVar("_Size", bound=Dim)

BOUNDARY_MODES = ("reflect", "replicate", "circular", "symmetric")


class Boundary(NamedTuple):
    """Cells around an array that repeat its own, with `(before, after)` of them on each axis.

    One that `folds` takes a symbolic axis of any size, and pays a division for it. Files do not hold that.
    """

    mode: str
    widths: tuple[tuple[int, int], ...]
    folds: bool = False

    def around(self, shape: tuple[_Size, ...]) -> tuple[_Size, ...]:
        """The shape of an array with this boundary."""
        if self.mode not in BOUNDARY_MODES or len(self.widths) != len(shape):
            raise ShapeError(f"{self!r:.200} does not fit an array of shape {shape}")
        for axis, (size, pair) in enumerate(zip(shape, self.widths, strict=True)):
            if (isinstance(size, int) and size < 0) or not 0 <= min(pair) <= max(pair) <= limits.INTEGER * bool(size):
                raise ShapeError(f"{self.mode} padding of {pair} does not fit axis {axis}, of size {size}")
        return tuple(cast(_Size, size + sum(pair)) for size, pair in zip(shape, self.widths, strict=True))

    def inside(self, shape: tuple[_Size, ...]) -> tuple[_Size, ...]:
        """The inverse of `around`."""
        return tuple(cast(_Size, size - sum(pair)) for size, pair in zip(shape, self.widths, strict=False))

    def least_size(self, axis: int) -> int:
        """Unless it folds, that of an axis which is mirrored only once."""
        if self.folds:
            return 1
        return {"reflect": max(self.widths[axis]) + 1, "symmetric": max(self.widths[axis])}.get(self.mode, 1)

    def cell(self, position: Dim, axis: int, size: Dim, facts: Facts) -> Dim:
        """The cell that a position repeats, on an axis of this size. Position 0 is the first of the boundary.

        A symbolic size must be at least `least_size`.
        """
        if not any(self.widths[axis]):
            return position
        position -= self.widths[axis][0]
        if self.mode == "replicate":
            return clamp(position, size - 1, facts)
        if self.mode == "circular":
            return divide(position, size, facts)[1]
        edge_twice = int(self.mode == "symmetric")
        period = 2 * (size - 1 + edge_twice)
        if not self.folds and (not isinstance(size, int) or size >= self.least_size(axis)):
            position = maximum(position, -edge_twice - position, facts)
        else:
            position = divide(position, maximum(period, 1, facts), facts)[1]
        return minimum(position, period - edge_twice - position, facts)
