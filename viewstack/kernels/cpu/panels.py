"""The column operand of a contraction, packed so that the kernel loads it as whole vectors."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple

from viewstack.jobs.job import Constant, DType, Input
from viewstack.kernels.cpu.copying import copy
from viewstack.kernels.cpu.memory import Memory, Region, scratch
from viewstack.kernels.cpu.reader import Reader
from viewstack.kernels.layout import Layout, row_major_strides
from viewstack.kernels.tiling import Box, Tiling


class Panels(NamedTuple):
    """Rows of whole vectors, indexed by batch, panel and row. Strides count bytes."""

    memory: Memory
    offset: int
    batch_stride: int
    panel_stride: int
    row_stride: int

    def address(self, batches: int, panels: int, rows: int, width: int) -> int:
        last = (batches - 1) * self.batch_stride + (panels - 1) * self.panel_stride + (rows - 1) * self.row_stride
        return self.memory.checked_address(self.offset, 0, last + width)

    def skip(self, batches: int, panels: int, rows: int) -> "Panels":
        memory, offset, batch_stride, panel_stride, row_stride = self
        offset += batches * batch_stride + panels * panel_stride + rows * row_stride
        return Panels(memory, offset, batch_stride, panel_stride, row_stride)

    def region(self, panel: int, dtype: DType, batch: Box, rows: Box, columns: Box) -> Region:
        """One panel, with an axis for each loop of the three boxes."""
        layout = _layout(dtype, batch.extents, self.batch_stride, rows.extents, self.row_stride, columns.extents)
        return Region(self.memory, self.offset + panel * self.panel_stride, layout)


def scratch_panels(slot: str, batches: int, panels: int, rows: int, width: int) -> Panels:
    return Panels(scratch(slot, batches * panels * rows * width), 0, panels * rows * width, rows * width, width)


# Gives the panels for a batch tile, a depth tile, and a run of column tiles with the number of its first.
PanelSource = Callable[[Box, Box, int, Sequence[Box]], Panels]


class Packer:
    """Packs a constant whole and once, and any other input a tile at a time."""

    def __init__(
        self, slot: str, key: Hashable, reader: Reader, dtype: DType, width: int, tilings: tuple[Tiling, Tiling, Tiling]
    ) -> None:
        self._slot, self._reader, self._dtype, self._width = slot, reader, dtype, width
        self._batch, self._depth, self._columns = tilings
        self._key = (key, dtype, width, self._columns.extents)

    def open(self, value: Input) -> PanelSource:
        if isinstance(value, Constant):
            if self._key not in value.packed:
                value.packed[self._key] = self._pack_whole(Memory.spanning(value.array))
            whole: Panels = value.packed[self._key]
            return lambda batch, depth, first, _: whole.skip(batch.start, first, depth.start)
        memory = Memory.spanning(value)

        def pack(batch: Box, depth: Box, _: int, columns: Sequence[Box]) -> Panels:
            panels = scratch_panels(self._slot, batch.size, len(columns), depth.size, self._width)
            self._pack(memory, panels, batch, depth, columns)
            return panels

        return pack

    def _pack_whole(self, memory: Memory) -> Panels:
        panel_bytes = self._depth.size * self._width
        batch_bytes = self._columns.count * panel_bytes
        whole = Panels(Memory.zeros(self._batch.size * batch_bytes), 0, batch_bytes, panel_bytes, self._width)
        columns = list(self._columns)
        for batch in self._batch:
            for depth in self._depth:
                self._pack(memory, whole.skip(batch.start, 0, depth.start), batch, depth, columns)
        return whole

    def _pack(self, memory: Memory, panels: Panels, batch: Box, depth: Box, columns: Sequence[Box]) -> None:
        origin, extents = batch.origin + depth.origin, batch.extents + depth.extents
        for panel, box in enumerate(columns):
            tile = self._reader.read(memory, origin + box.origin, extents + box.extents)
            copy(panels.region(panel, self._dtype, batch, depth, box), tile)


@lru_cache(maxsize=1024)
def _layout(
    dtype: DType,
    batch: tuple[int, ...],
    batch_stride: int,
    rows: tuple[int, ...],
    row_stride: int,
    columns: tuple[int, ...],
) -> Layout:
    groups = ((batch, batch_stride), (rows, row_stride), (columns, dtype.itemsize))
    return Layout(dtype, batch + rows + columns, tuple(s for group in groups for s in row_major_strides(*group)))
