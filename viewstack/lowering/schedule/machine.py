"""What a schedule depends on in a processor."""

from typing import NamedTuple

CACHE_LINE = 64


class Machine(NamedTuple):
    """Its caches are in bytes. No size that changes a sum's rounding depends on them."""

    vector_bytes: int
    registers: int
    level_1: int
    level_2: int

    @property
    def tile_bytes(self) -> int:
        """What a tile of fused stages keeps."""
        return self.level_2 // 4

    @property
    def panel_vectors(self) -> int:
        """The width of a register tile. Six rows of sums, one of `b` and a cell of `a` fill the registers."""
        return self.registers // 8

    @property
    def depth(self) -> int:
        """The cells in a block of a product's depth."""
        return 640 if self.vector_bytes == 64 else 256
