"""The schedule of a launch, as a value."""

from typing import NamedTuple

from viewstack.graph.layout import Vector
from viewstack.lowering.gpu.kinds import depth_loops, sides_of, size_of
from viewstack.lowering.stages.stage import Stage

WARP = 32
# The shortest side of a tile that `tl.dot` takes.
LEAST_DOT = 16


class Axis(NamedTuple):
    """Loops, from the outermost in, that count as one along `width` threads. A block that `walks` takes all of them."""

    loops: Vector
    width: int
    walks: bool = False


class Tiling(NamedTuple):
    """A block has one step of each loop that is on none of its `axes`, and up to `depth` steps of a long reduction.

    A thread takes so many `copies` along the `jammed` loop. Loads run `stages` turns ahead of a product. Where a launch
    has `parts`, each block takes one of its reduction. Tiles that meet no edge have code of their own, if it `peels`.
    Unless it `has_vectors`, a thread loads single cells, and no alignment matters.
    """

    axes: tuple[Axis, ...]
    depth: int = 1
    warps: int = 4
    stages: int = 1
    jammed: int | None = None
    copies: int = 1
    parts: int = 1
    peels: bool = False
    has_vectors: bool = True


def threads_for(stage: Stage, tiling: Tiling, is_root: bool, has_products: bool) -> int:
    """How many steps of a long reduction a block takes at once."""
    needed = power_above(size_of(stage, depth_loops(stage)))
    if sides_of(stage) and not is_root:
        return max(needed, LEAST_DOT)
    return tiling.depth if has_products or is_root else min(needed, tiling.depth)


def power_above(count: int) -> int:
    return 1 << (count - 1).bit_length()


def power_below(count: float) -> int:
    return 1 << (max(int(count), 1).bit_length() - 1)
