"""The sizes of each target's caches, and of the tiles that suit them."""

from functools import lru_cache
from typing import NamedTuple

from viewstack.backends.cpu.target import Target
from viewstack.graph.layout import Vector

_KB = 1024


class Sizes(NamedTuple):
    """The first two are bytes of cache, and the host's own replace them. No size that changes a sum's rounding does."""

    level_1: int
    level_2: int
    # The widths, in vectors, of a register tile. Six rows of sums, one of `b` and a cell of `a` fill the registers.
    widths: Vector
    # The steps of the depth in one turn of the inner loop. With only 12 sums, the loop's own steps would show.
    unrolled: int
    # The cells in a tile of a contraction's depth.
    depth: int
    heights: Vector = (6, 4, 3, 2, 1)
    # The widths of a register tile of one row.
    row_widths: Vector = (8, 4, 2, 1)
    # The bytes of an image that is likely to be in level 3. A larger one is quicker to pack, which reads it in order.
    cached: int = 6 * 1024 * _KB
    # The windows in a tile of a Winograd convolution. Fewer would not pay for fetching the weights.
    windows: int = 32
    # The cells in a tile of a fold that is packed, and the totals in any tile of one.
    fold_cells: int = 2**14
    fold_totals: int = 2**11

    @property
    def scratch(self) -> int:
        """The bytes that a task of a contraction may keep."""
        return self.level_2 // 2

    @property
    def batched(self) -> int:
        """Cells of a batch, which share nothing, join a task only up to this many bytes."""
        return self.level_2 // 6

    @property
    def copied(self) -> int:
        """The bytes in a tile of a copy."""
        return self.level_2 // 2

    @property
    def staged(self) -> int:
        """The bytes that a tile of fused stages keeps."""
        return self.level_2 // 4

    @property
    def resident(self) -> int:
        """The bytes that stay in level 1 while others stream past them."""
        return self.level_1 * 3 // 4


# By the bytes in a vector and the number of vector registers.
_TABLE = {
    (64, 32): Sizes(32 * _KB, 1024 * _KB, widths=(4, 2, 1), unrolled=1, depth=640),  # AVX-512
    (32, 16): Sizes(32 * _KB, 512 * _KB, widths=(2, 1), unrolled=4, depth=256),  # AVX and AVX2
    (16, 16): Sizes(32 * _KB, 512 * _KB, widths=(2, 1), unrolled=4, depth=256),  # SSE
    (16, 32): Sizes(64 * _KB, 512 * _KB, widths=(4, 2, 1), unrolled=1, depth=256),  # NEON
}


@lru_cache(maxsize=8)
def sizes_of(target: Target) -> Sizes:
    sizes = _TABLE[target.vector_bytes, target.registers]
    # A level 2 of many megabytes is shared by a cluster of cores.
    return sizes._replace(level_1=target.level_1 or sizes.level_1, level_2=min(target.level_2, 2**21) or sizes.level_2)
