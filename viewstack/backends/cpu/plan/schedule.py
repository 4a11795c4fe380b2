"""Choosing the loop mapping and the tiles of a contraction."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from viewstack.backends.cpu.plan import costs
from viewstack.backends.cpu.plan.loop_mapping import Lanes, LoopMapping, lay_out_lanes, possible_mappings
from viewstack.backends.cpu.plan.packing import TileSource
from viewstack.backends.cpu.target import Target
from viewstack.backends.cpu.variants import Variant, register_tiles
from viewstack.graph.dtypes import DType
from viewstack.graph.layout import Layout, Vector, row_major_strides
from viewstack.lowering.panel import find_panel
from viewstack.lowering.tiling import Tiling, ceil_div

# All that a task keeps in scratch should stay in a level-2 cache. Batch cells are added only up to less.
SCRATCH_BYTES = 512 * 1024
_BATCHED_BYTES = 128 * 1024
_ROW_LIMITS = (4096, 2048, 1024, 768, 512, 384, 256, 192, 128, 96, 48, 24, 6, 1)
_NR_MULTIPLES = (1024, 256, 64, 32, 16, 8, 4, 2, 1)


class Problem(NamedTuple):
    """What a schedule depends on. `result` has an extent and a stride for each loop."""

    extents: Vector
    depth: Tiling
    factors: Sequence[TileSource]
    prepackable: Sequence[bool]
    result: Layout
    dtype: DType
    target: Target


class Schedule(NamedTuple):
    """A task is one tile of `batch`, one of `rows`, and a run of `group` tiles of `columns`."""

    mapping: LoopMapping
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
    mapping = possible_mappings(
        [factor.access_map for factor in problem.factors], kept, problem.extents, problem.result.strides
    )
    options = (option for choice in mapping for option in _options(problem, choice, threads))
    return min(options, key=lambda option: option[:2]).schedule


def is_prepacked(problem: Problem, mapping: LoopMapping) -> bool:
    """Whether `b` is packed once and kept."""
    return problem.prepackable[mapping.b] and mapping.left == "cell"


def is_direct(problem: Problem, mapping: LoopMapping) -> bool:
    """Whether the kernel reads `a` from its array, which it then walks in order."""
    if mapping.a is None or mapping.left != "cell" or not (factor := problem.factors[mapping.a]).in_place:
        return False
    distances = [factor.access_map.distances[loop] for loop in problem.depth.loops]
    return min(distances, default=0) <= problem.dtype.itemsize


class _Part(NamedTuple):
    """One way to cut an operand: the tiling, and the bytes and the time that packing one tile takes."""

    tiling: Tiling
    size: int
    time: float


class _Option(NamedTuple):
    """`excess` is the scratch that the schedule takes past the limit."""

    excess: int
    time: float
    schedule: Schedule


def _options(problem: Problem, mapping: LoopMapping, threads: int) -> Iterator[_Option]:
    extents, depth, factors, _, _, dtype, target = problem
    nr = register_tiles(target, bool(mapping.rows))[1][0] * target.vector_bytes // dtype.itemsize
    in_lanes = mapping.batch[-1:] if mapping.left == "vector" else ()
    # The least tile of the batch. Costs are for one such tile.
    least = Tiling.runs(extents, mapping.batch, min(nr, extents[in_lanes[0]]) if in_lanes else 1, even=False)
    base, prepacked = least.largest & depth.largest, is_prepacked(problem, mapping)

    def packed(operand: int, tiling: Tiling, lanes: Vector, share: bool) -> _Part:
        factor, shape = factors[operand], (base & tiling.largest).extents
        panel = find_panel(factor.access_map, shape, dtype.itemsize, lanes, share)
        source, room = (
            Layout(factor.stored, shape, factor.access_map.distances),
            Layout(dtype, shape, panel.strides),
        )
        return _Part(tiling, panel.size, costs.copying(panel.size / dtype.itemsize, source, room))

    strips = [
        _Part(rows, 0, 0)
        if mapping.a is None or is_direct(problem, mapping)
        else packed(mapping.a, rows, in_lanes, not in_lanes)
        for rows in _distinct(Tiling.runs(extents, mapping.rows, limit) for limit in _ROW_LIMITS)
    ]
    limits = [nr] if prepacked else [nr * count for count in _NR_MULTIPLES] + [6, 1] * len(in_lanes)
    for columns in _distinct(Tiling.runs(extents, mapping.columns, limit, even=False) for limit in limits):
        shape = (base & columns.largest).extents
        lanes = lay_out_lanes(mapping, factors[mapping.b].access_map, [shape], dtype.itemsize, target.vector_bytes)
        b = packed(mapping.b, columns, lanes.loops, lanes.share)
        b = b._replace(time=b.size * costs.FETCH_A_BYTE) if prepacked else b
        for a in strips:
            yield from _groupings(problem, Schedule(mapping, least, a.tiling, columns, 1, threads), lanes, a, b)


def _groupings(problem: Problem, least: Schedule, lanes: Lanes, a: _Part, b: _Part) -> Iterator[_Option]:
    """The ways to put the tiles of a schedule together into tasks, on one thread or on all."""
    mapping, batch, rows, columns, _, threads = least
    levels, each_column = problem.depth.count, _column_time(problem, least, lanes, b)
    scratch = SCRATCH_BYTES if problem.target.large_caches else SCRATCH_BYTES // 2
    # Edge tiles are smaller, so the total goes by the share of whole tiles.
    tiles = batch.size * rows.size * columns.size / (batch.largest & rows.largest & columns.largest).size
    for parts in (1, threads, 2 * threads, 4 * threads, 16, columns.count) if a.size else (64, 1024):
        group = ceil_div(columns.count, parts)
        room = a.size + b.size + lanes.sums.size * rows.largest.size * (group if levels > 1 else 1)
        most = min(_BATCHED_BYTES // room, batch.count // (4 * threads))
        cells = most * batch.largest.size
        joined = (
            Tiling.runs(problem.extents, mapping.batch, cells, even=mapping.left != "vector") if most > 1 else batch
        )
        plan, excess = Schedule(mapping, joined, rows, columns, group, threads), max(room - scratch, 0)
        total = tiles * (each_column + levels * a.time * plan.groups / columns.count)
        visits = joined.count * rows.count * columns.count * levels
        driving = visits * costs.DRIVE_A_TILE * (visits > costs.TILES_IN_A_TABLE)
        yield _Option(excess, total + driving, plan._replace(threads=1))
        if threads > 1 and plan.tasks > 1:
            longest = joined.largest.size / batch.largest.size * (group * each_column + levels * a.time)
            # Cores do not keep the same speed, so shorter tasks end closer together.
            time = max(ceil_div(plan.tasks, threads) * total / plan.tasks, longest) + longest / 8
            yield _Option(excess, time + driving + costs.WAKE_THREADS, plan)


def _column_time(problem: Problem, plan: Schedule, lanes: Lanes, b: _Part) -> float:
    """To pack one tile of columns, multiply it through the whole depth, and write it to the result."""
    _, depth, _, _, result, dtype, target = problem
    tile = plan.batch.largest & plan.rows.largest & plan.columns.largest
    variant = Variant("sum", dtype, plan.mapping.left, lanes.step, bool(plan.mapping.rows))
    overlapping = b.size < dtype.itemsize * (plan.batch.largest & plan.columns.largest & depth.largest).size
    product = costs.multiplying(target, variant, plan.rows.largest.size, lanes.vectors, depth.largest.size, overlapping)
    outers = lanes.sums.size // (lanes.vectors * target.vector_bytes)
    dense = dict(
        zip(lanes.loops, row_major_strides([tile.extents[k] for k in lanes.loops], dtype.itemsize), strict=True)
    )
    sums = Layout(dtype, tile.extents, tuple(dense.get(loop, 0) for loop in range(len(tile.extents))))
    written = costs.copying(tile.size, result._replace(shape=tile.extents), sums)
    return depth.count * (b.time + outers * product + costs.CALL) + written


def _distinct(tilings: Iterable[Tiling]) -> Iterable[Tiling]:
    return {tiling.lengths: tiling for tiling in tilings}.values()
