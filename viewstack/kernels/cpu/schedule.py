"""Choosing the roles and the tiles of a contraction."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from viewstack.jobs.job import DType
from viewstack.kernels.band import find_band
from viewstack.kernels.cpu import costs
from viewstack.kernels.cpu.multiplying import Variant, register_tiles
from viewstack.kernels.cpu.reader import Reader
from viewstack.kernels.cpu.roles import Roles, lay_out_lanes, possible_roles
from viewstack.kernels.cpu.target import Target
from viewstack.kernels.layout import Layout, Vector
from viewstack.kernels.tiling import Tiling, ceil_div

# All that a task keeps in scratch should stay in a level-2 cache. Batch cells are added only up to less.
SCRATCH_BYTES = 512 * 1024
_BATCHED_BYTES = 128 * 1024
_ROW_LIMITS = (4096, 2048, 1024, 768, 512, 384, 256, 192, 128, 96, 48, 24, 6, 1)
_PANEL_COUNTS = (1024, 256, 64, 32, 16, 8, 4, 2, 1)


class Problem(NamedTuple):
    """What a schedule depends on. `result` has a stride for each loop, and an extent of 1 for those of the depth."""

    extents: Vector
    depth: Tiling
    readers: Sequence[Reader]
    packable: Sequence[bool]
    result: Layout
    dtype: DType
    target: Target


class Schedule(NamedTuple):
    """A task is one tile of `batch`, one of `rows`, and a run of `group` tiles of `columns`."""

    roles: Roles
    batch: Tiling
    rows: Tiling
    columns: Tiling
    group: int
    threads: int

    @property
    def groups(self) -> int:
        return ceil_div(self.columns.count, self.group)

    @property
    def tasks(self) -> int:
        return self.batch.count * self.rows.count * self.groups


def choose_schedule(problem: Problem, threads: int) -> Schedule:
    """The schedule that the costs find quickest. Every schedule adds the same products in the same order."""
    kept = [loop for loop in range(len(problem.extents)) if loop not in problem.depth.loops]
    roles = possible_roles(
        [reader.reading for reader in problem.readers], kept, problem.extents, problem.result.strides
    )
    options = (option for choice in roles for option in _options(problem, choice, threads))
    return min(options, key=lambda option: option[0])[1]


def is_packed(problem: Problem, roles: Roles) -> bool:
    """Whether `b` is staged once and kept."""
    return problem.packable[roles.b] and roles.left == "cell"


def is_direct(problem: Problem, roles: Roles) -> bool:
    """Whether the kernel reads `a` from its array, which it then walks in order."""
    if roles.a is None or roles.left != "cell" or not (reader := problem.readers[roles.a]).in_place:
        return False
    paces = [reader.reading.paces[loop] for loop in problem.depth.loops]
    return min(paces, default=0) <= problem.dtype.itemsize


def _options(problem: Problem, roles: Roles, threads: int) -> Iterator[tuple[tuple[float, float], Schedule]]:
    """Schedules, each with the scratch that it takes past the limit, and its time."""
    extents, depth, readers, _, result, dtype, target = problem
    packed, direct = is_packed(problem, roles), is_direct(problem, roles)
    panel = register_tiles(target, bool(roles.rows))[1][0] * target.vector_bytes // dtype.itemsize
    along_batch = roles.left == "vector"
    least = Tiling.runs(extents, roles.batch, min(panel, extents[roles.batch[-1]]) if along_batch else 1, even=False)
    base = least.largest & depth.largest
    limits = [panel] if packed else [panel * count for count in _PANEL_COUNTS] + [6, 1] * along_batch
    a_loops = roles.batch[-1:] * along_batch

    def staging(k: int, shape: Vector, loops: Vector, share: bool) -> tuple[int, float]:
        reading, source = readers[k].reading, readers[k].source.dtype
        band = find_band(reading, shape, dtype.itemsize, loops, share)
        cells = band.size / dtype.itemsize
        return band.size, costs.copying(cells, shape, reading.paces, source.itemsize, band.strides, dtype.itemsize)

    strips = [
        (
            rows,
            *(
                (0, 0.0)
                if roles.a is None or direct
                else staging(roles.a, (base & rows.largest).extents, a_loops, not along_batch)
            ),
        )
        for rows in _distinct(Tiling.runs(extents, roles.rows, limit) for limit in _ROW_LIMITS)
    ]
    for columns in _distinct(Tiling.runs(extents, roles.columns, limit, even=False) for limit in limits):
        shape = (base & columns.largest).extents
        lanes = lay_out_lanes(roles, readers[roles.b].reading, [shape], dtype.itemsize, target.vector_bytes)
        b_bytes, b_cost = staging(roles.b, shape, lanes.loops, lanes.share)
        overlapping = b_bytes < dtype.itemsize * (base & columns.largest).size
        b_cost = b_bytes * costs.FETCH_A_BYTE if packed else b_cost
        outers = lanes.sums.size // (lanes.vectors * target.vector_bytes)
        variant = Variant("sum", dtype, roles.left, lanes.step, bool(roles.rows))
        for rows, a_bytes, a_cost in strips:
            height, tile = rows.largest.size, least.largest & rows.largest & columns.largest
            sums = lanes.sums.size * height
            product = outers * costs.multiplying(
                target, variant, height, lanes.vectors, depth.largest.size, overlapping
            )
            written = costs.copying(
                tile.size,
                tile.extents,
                result.strides,
                result.dtype.itemsize,
                _dense(roles, lanes.loops, tile.extents, dtype),
                dtype.itemsize,
            )
            each_column = depth.count * (b_cost + product + costs.CALL) + written
            # Edge tiles are smaller, so the totals go by the share of whole tiles.
            whole = least.size * rows.size * columns.size / tile.size
            for group in (
                {ceil_div(columns.count, parts) for parts in (1, threads, 2 * threads, 4 * threads, 16, columns.count)}
                if a_bytes
                else {ceil_div(columns.count, 64), ceil_div(columns.count, 1024)}
            ):
                room = a_bytes + b_bytes + sums * (group if depth.count > 1 else 1)
                most = 1 if along_batch else max(min(_BATCHED_BYTES // room, least.size // (4 * threads)), 1)
                batch = least if most == 1 else Tiling.runs(extents, roles.batch, most)
                plan = Schedule(roles, batch, rows, columns, group, 1)
                total = whole * (each_column + depth.count * a_cost * plan.groups / columns.count)
                excess = max(room - SCRATCH_BYTES, 0)
                yield (excess, total), plan
                if threads > 1 and plan.tasks > 1:
                    longest = batch.largest.size / least.largest.size * (group * each_column + depth.count * a_cost)
                    time = max(ceil_div(plan.tasks, threads) * total / plan.tasks, longest) + longest / 8
                    yield (excess, time + costs.WAKE_THREADS), plan._replace(threads=threads)


def _dense(roles: Roles, lanes: Vector, extents: Vector, dtype: DType) -> list[int]:
    strides, size = [0] * len(extents), dtype.itemsize
    for loop in lanes[::-1]:
        strides[loop] = size
        size *= extents[loop]
    return strides


def _distinct(tilings: Iterable[Tiling]) -> Iterable[Tiling]:
    return {tiling.lengths: tiling for tiling in tilings}.values()
