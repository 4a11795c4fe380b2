"""What the kernels are generated for, and their tile sizes on each target. Plans and generators both read these."""

from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from viewstack.backends.cpu.target import Target
from viewstack.graph.dtypes import DType
from viewstack.graph.layout import Vector

# Every kernel takes this many addresses.
POINTERS = 4

Combine: TypeAlias = Literal["copy", "add"]


class CopyStrategy(NamedTuple):
    """How a kernel moves its innermost axis, and the least extent that this needs."""

    kind: Literal["run", "splat", "transpose", "strided"]
    lanes: int


@lru_cache(maxsize=64)
def copy_strategies(target: Target, source_type: DType, target_type: DType, combine: Combine) -> list[CopyStrategy]:
    """The strategies of one kernel, the quickest first."""
    most = target.vector_bytes // max(source_type.itemsize, target_type.itemsize)
    widths = (
        [most >> shift for shift in range(most.bit_length() - 1)]
        if combine == "copy"
        else sorted({most, min(most, 4)})[::-1]
    )
    squares = [lanes for lanes in (16, 8, 4, 2) if min(most, 4) <= lanes <= most and combine == "copy"]
    found = [CopyStrategy("run", lanes) for lanes in widths] + [CopyStrategy("splat", lanes) for lanes in widths]
    return [*found, *(CopyStrategy("transpose", lanes) for lanes in squares), CopyStrategy("strided", 1)]


class Variant(NamedTuple):
    """What a kernel is generated for. Sizes and strides are no part of it, so a new shape compiles nothing.

    `left` is how `a` is read, if there is one. The lanes of `b` are `step` cells apart. A `tall` kernel takes several
    rows at once.
    """

    op: Literal["sum", "max", "min"]
    dtype: DType
    left: Literal["cell", "vector"] | None
    step: int = 1
    tall: bool = True


def register_tiles(target: Target, tall: bool) -> tuple[Vector, Vector]:
    """The heights, and the widths in vectors, of the tiles that a kernel has. It takes the largest that fit."""
    if not tall:
        return (1,), (8, 4, 2, 1)
    # Six rows of sums, one of `b` and a cell of `a` fill the vector registers.
    return (6, 4, 2, 1), (4, 2, 1) if target.registers >= 32 else (2, 1)


class Unrolling(NamedTuple):
    """One turn of the inner loop takes `factor` steps of the depth, and prefetches `lines` cache lines."""

    factor: int
    lines: int


def unrolling(target: Target, variant: Variant) -> Unrolling:
    """A short tile does less work for each byte. One of 12 sums is so quick that the loop's own steps would show."""
    if not variant.tall:
        return Unrolling(1, 2)
    return Unrolling(1, 1) if target.registers >= 32 else Unrolling(4, 1)
