"""What the kernels are generated for. Plans and generators both read these."""

from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from viewstack.backends.cpu.sizes import sizes_of
from viewstack.backends.cpu.target import Target
from viewstack.graph.dtypes import DType, kind_of
from viewstack.graph.elementwise.expressions import TOTAL
from viewstack.graph.elementwise.terms import Expression
from viewstack.graph.layout import Vector, dot
from viewstack.graph.nodes import Node

# Every kernel takes this many addresses.
POINTERS = 6

Accumulate: TypeAlias = Literal["sum", "max", "min"]
Combine: TypeAlias = Literal["copy", Accumulate]


class Transport(NamedTuple):
    """What a copy through a view does. It goes `inward` from an array to a tile, or from a tile to an array.

    It `reads` the cells that are real, and `fills` those of the tile that are padding.
    """

    source: DType
    result: DType
    combine: Combine
    inward: bool
    reads: bool
    fills: bool


class CopyStrategy(NamedTuple):
    """How a kernel moves its innermost axis, and the least extent that this needs.

    "long" is a run with aligned stores. "fold" combines a row into one cell, and "stack" several rows into one.
    "split" and "join" take apart and interleave `group` rows, and "skip" reads every `group`-th cell. "collect", and a
    fold with no group, read at any stride.
    """

    kind: Literal[
        "long", "run", "splat", "reverse", "transpose", "split", "join", "skip", "collect", "fold", "stack", "strided"
    ]
    lanes: int
    group: int = 1


@lru_cache(maxsize=64)
def copy_strategies(target: Target, source_type: DType, target_type: DType, combine: Combine) -> list[CopyStrategy]:
    """The strategies of one kernel, the quickest first."""
    most = target.vector_bytes // max(source_type.itemsize, target_type.itemsize)
    widths, eight, four = [most >> shift for shift in range(most.bit_length() - 1)], min(most, 8), min(most, 4)
    squares = [CopyStrategy("transpose", lanes) for lanes in (16, 8, 4, 2) if four <= lanes <= most]
    groups = [CopyStrategy(kind, eight, group) for kind in ("split", "join") for group in (2, 3)]
    if combine == "copy":
        rows = [CopyStrategy("long", 16 * most)]
        rows += [CopyStrategy(kind, lanes) for kind in ("run", "splat") for lanes in widths]
        rows += [CopyStrategy("reverse", lanes) for lanes in dict.fromkeys((most, four))]
        skips = [CopyStrategy("skip", eight, group) for group in (2, 3)]
        return [*rows, *squares, *groups, *skips, CopyStrategy("strided", 1)]
    wide = [
        CopyStrategy("fold", 4 * most),
        *(CopyStrategy(kind, most) for kind in ("stack", "run", "splat", "reverse")),
    ]
    narrow = [CopyStrategy("collect", eight), CopyStrategy("run", four), CopyStrategy("fold", 4 * four, 0)]
    # Only a scatter, which sums, writes in another order than it reads.
    across = [*(square for square in squares if square.lanes <= 8), *groups] if combine == "sum" else []
    return [*wide, *across, *narrow, CopyStrategy("fold", 1, 0), CopyStrategy("strided", 1)]


def can_convert(target: Target, source: DType, result: DType) -> bool:
    """Whether generated code does it. Without an instruction for float16, LLVM would call a missing library."""
    kinds = {kind_of(source), kind_of(result)}
    sizes = all(dtype.itemsize in (2, 4, 8) for dtype in (source, result) if kind_of(dtype) == "f")
    halves = target.converts_float16 or "float16" not in (source.name, result.name)
    return kinds <= set("biuf") and kind_of(result) in ("f" if "f" in kinds else "iu") and sizes and halves


class Variant(NamedTuple):
    """What a kernel is generated for. Sizes and strides are no part of it, so a new shape compiles nothing.

    `left` is how `a` is read, if there is one. The lanes of `b` are `step` cells apart. A `tall` kernel takes several
    rows at once. It may have an `epilogue`, whose reads are each a "vector" or the same "cell" in every lane.
    """

    op: Accumulate
    dtype: DType
    left: Literal["cell", "vector"] | None
    step: int = 1
    tall: bool = True
    epilogue: Expression = TOTAL
    extras: tuple[Literal["cell", "vector"], ...] = ()


class Strided(NamedTuple):
    """An array of a loop kernel, or with no `stored` dtype its offsets. Its lanes are `step` cells apart.

    With no step, that is a run-time argument. Arrays of one `family` have the same strides. One that is `still` does
    not move along the reduction.
    """

    stored: DType | None
    step: int | None
    family: int
    still: bool
    in_scratch: bool


class LoopVariant(NamedTuple):
    """What a loop kernel is generated for. `node` has no views, and `arrays` are its reads and then its target.

    There are some loops of the result, and then some of the reduction. The last of the former runs along the `lanes`,
    or the last of the latter if the kernel reduces `across` them. One that `continues` combines with its target.
    """

    node: Node
    total: DType
    arrays: tuple[Strided, ...]
    kept: int
    reduced: int
    across: bool
    lanes: int
    continues: bool


def register_tiles(target: Target, tall: bool) -> tuple[Vector, Vector]:
    """The heights, and the widths in vectors, of the tiles that a kernel has. It takes the widest that fit."""
    sizes = sizes_of(target)
    return (sizes.heights, sizes.widths) if tall else ((1,), sizes.row_widths)


@lru_cache(maxsize=1024)
def tiles_down(rows: int, heights: Vector) -> Vector:
    """How many tiles of each height cover the rows. One of under four rows waits for its sums as long as four take."""
    if not rows:
        return (0,) * len(heights)
    if (tallest := rows // heights[0] - 1) > 1:
        first, *rest = tiles_down(rows - tallest * heights[0], heights)
        return first + tallest, *rest
    options = (
        tuple(count + (own == height) for own, count in zip(heights, tiles_down(rows - height, heights), strict=True))
        for height in heights
        if height <= rows
    )
    return min(options, key=lambda counts: (dot(counts, [max(height, 4) for height in heights]), sum(counts)))


def holds_taps(target: Target, variant: Variant, depth: int) -> bool:
    """Whether a kernel of one row has registers for all of `a`, and for the offset of each step of the depth."""
    return not variant.tall and variant.left != "vector" and 1 < depth <= min(target.registers - 6, 9)


class Unrolling(NamedTuple):
    """One turn of the inner loop takes `factor` steps of the depth, and prefetches `lines` cache lines."""

    factor: int
    lines: int


def unrolling(target: Target, variant: Variant) -> Unrolling:
    """A short tile does less work for each byte."""
    return Unrolling(sizes_of(target).unrolled, 1) if variant.tall else Unrolling(1, 2)
