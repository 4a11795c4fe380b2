"""Choosing the tiles of a contraction."""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

from viewstack.kernels.cpu.target import Target
from viewstack.kernels.tiling import Tiling, ceil_div

# The depth is cut without regard to threads or to the other loops, so neither changes how a sum is rounded.
_DEPTH = 640
# The most for each of a task's three buffers, so that they stay in or near a level-2 cache.
_BUFFER_BYTES = 2**19
_ROW_LIMITS = (4096, 2048, 1024, 768, 512, 384, 256, 192, 128, 96, 64, 48, 32, 16, 8, 4, 2, 1)

# Rough costs, in the time of one vector multiply-add.
# The Python around each call holds the GIL, so threads do not share that work out: they slow it down.
_CALL = 40_000
_CONTENDED_CALL = 100_000
_WAKE_A_THREAD = 300_000
_STAGE_A_BYTE = 0.1
_FETCH_A_PACKED_BYTE = 0.03


class Schedule(NamedTuple):
    """A task is one tile of `batch`, one of `rows`, and a run of `group` tiles of `columns`, called panels."""

    batch: Tiling
    rows: Tiling
    columns: Tiling
    depth: Tiling
    vectors: int
    group: int
    threads: int

    @property
    def groups(self) -> int:
        return ceil_div(self.columns.count, self.group)

    @property
    def tasks(self) -> int:
        return self.batch.count * self.rows.count * self.groups


def choose_schedule(
    extents: Sequence[Sequence[int]],
    footprint: Callable[[tuple[int, ...]], int],
    target: Target,
    itemsize: int,
    packed: bool,
    threads: int,
) -> Schedule:
    """The schedule that a rough model finds quickest, for the extents of the batch, row, column and depth loops.

    `footprint` gives the scratch that a tile of the row operand takes. `packed` says that the panels are ready.
    """
    batch, rows, columns, depth = extents
    vectors, panels = _choose_panels(columns, target, itemsize)
    steps = Tiling(depth, _DEPTH)
    width = vectors * target.vector_bytes
    per_packed_byte = _FETCH_A_PACKED_BYTE if packed else _STAGE_A_BYTE

    def candidates(strip: Tiling) -> list[tuple[float, Schedule]]:
        height, length = strip.largest.size, steps.largest.size
        staged = footprint((1,) * len(batch) + strip.largest.extents + steps.largest.extents)
        if staged > _BUFFER_BYTES and height > 1:
            return []
        panel_bytes = width * (height if packed else max(height, length))
        found = []
        for workers in {1, threads}:
            widest = max(min(_BUFFER_BYTES // panel_bytes, panels.count), 1)
            for parts in {ceil_div(panels.count, widest), *(workers * n for n in (1, 2))}:
                group = min(ceil_div(panels.count, parts), widest)
                most = min(_BUFFER_BYTES // max(staged, group * panel_bytes), ceil_div(prod(batch), workers))
                plan = Schedule(Tiling(batch, most), strip, panels, steps, vectors, group, workers)
                per_step = staged * _STAGE_A_BYTE + group * length * (height * vectors + width * per_packed_byte)
                parallel = ceil_div(plan.tasks, workers) * plan.batch.largest.size * steps.count * per_step
                calls = plan.tasks * (steps.count * (1 if packed else 1 + group / 2) + 1 + group / 2)
                serial = calls * _CALL if workers == 1 else calls * _CONTENDED_CALL + _WAKE_A_THREAD
                found.append((parallel + serial, plan))
        return found

    strips = {strip.largest.extents: strip for strip in (Tiling(rows, limit) for limit in _ROW_LIMITS)}
    return min((option for strip in strips.values() for option in candidates(strip)), key=lambda option: option[0])[1]


def _choose_panels(columns: Sequence[int], target: Target, itemsize: int) -> tuple[int, Tiling]:
    """The panel width, in vectors, that wastes the fewest lanes. A wider one reads the other operand less often."""
    lanes = target.vector_bytes // itemsize
    options = [(n, Tiling(columns, n * lanes, even=False)) for n in range(1, target.registers // 8 + 1)]
    return min(options, key=lambda option: option[1].count * (option[0] + 0.25))
