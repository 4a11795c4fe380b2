"""Choosing the loop mapping and the tiles of a contraction."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from viewstack.backends.cpu.plan.contractions import costs
from viewstack.backends.cpu.plan.contractions.loop_mapping import Lanes, LoopMapping, lay_out_lanes, possible_mappings
from viewstack.backends.cpu.plan.packing import TileSource
from viewstack.backends.cpu.sizes import sizes_of
from viewstack.backends.cpu.target import Target
from viewstack.backends.cpu.variants import Variant, register_tiles
from viewstack.graph.dtypes import DType
from viewstack.graph.layout import Layout, Vector, row_major_strides
from viewstack.lowering.panel import CACHE_LINE, find_panel
from viewstack.lowering.tiling import Box, Tiling, ceil_div

_ROW_LIMITS = (4096, 2048, 1024, 768, 512, 384, 256, 192, 128, 96, 48, 24, 6, 1)
_BATCH_MULTIPLES = (1, 2, 4, 16, 64)
_NR_MULTIPLES = (1024, 256, 64, 32, 16, 8, 4, 2, 1)


class Problem(NamedTuple):
    """What a schedule depends on. `result` has an extent and a stride for each loop.

    It is `plain` if the kernel can write to it: strided, in the dtype of the sums, and with no epilogue but its own.
    """

    extents: Vector
    depth: Tiling
    factors: Sequence[TileSource]
    prepackable: Sequence[bool]
    result: Layout
    plain: bool
    dtype: DType
    target: Target


class Schedule(NamedTuple):
    """A task is one tile of `batch`, one of `rows`, and a run of `group` tiles of `columns`.

    `a` is packed with the loops `a_inner` innermost, or with None is read from its array where it has no padding.
    With `in_place`, the kernel writes to the result those tiles that it can.
    """

    mapping: LoopMapping
    a_inner: Vector | None
    batch: Tiling
    rows: Tiling
    columns: Tiling
    group: int
    threads: int
    in_place: bool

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
    options = (option for choice in _promising(problem, list(mapping)) for option in _options(problem, choice, threads))
    return min(options, key=lambda option: option[:2]).schedule


def _promising(problem: Problem, mappings: list[LoopMapping]) -> list[LoopMapping]:
    """Weights that are packed once, and whose lanes are whole vectors of the result, leave nothing to gain."""
    size, lanes = problem.dtype.itemsize, problem.target.vector_bytes // problem.dtype.itemsize

    def is_ideal(mapping: LoopMapping) -> bool:
        if not (
            mapping.left == "cell" and mapping.rows and len(mapping.columns) == 1 and is_prepacked(problem, mapping)
        ):
            return False
        return (
            problem.result.strides[mapping.columns[0]] == size
            and problem.extents[mapping.columns[0]] % (4 * lanes) == 0
        )

    return list(filter(is_ideal, mappings)) or mappings


def is_prepacked(problem: Problem, mapping: LoopMapping) -> bool:
    """Whether `b` is packed once and kept."""
    return problem.prepackable[mapping.b] and mapping.left is not None


def writes_in_place(problem: Problem, lanes: Lanes, extents: Vector, strides: Vector) -> bool:
    """Whether the kernel writes a tile to the result itself."""
    return problem.plain and lanes.fill(extents, strides, problem.dtype.itemsize, problem.target.vector_bytes)


class _Part(NamedTuple):
    """One way to cut and pack an operand. It has the bytes of a tile, and the time to pack one.

    `spread` is the cache lines that a row of the tile starts with each step of the depth.
    """

    tiling: Tiling
    inner: Vector | None = None
    size: int = 0
    time: float = 0
    spread: float = 0


class _Option(NamedTuple):
    """`excess` is the scratch that the schedule takes past the limit."""

    excess: int
    time: float
    schedule: Schedule


def _options(problem: Problem, mapping: LoopMapping, threads: int) -> Iterator[_Option]:
    extents, depth, factors, *_, dtype, target = problem
    nr = register_tiles(target, bool(mapping.rows))[1][0] * target.vector_bytes // dtype.itemsize
    in_lanes, prepacked = mapping.batch[-1:] if mapping.left == "vector" else (), is_prepacked(problem, mapping)
    widths = [min(nr * count, extents[loop]) for loop in in_lanes for count in _BATCH_MULTIPLES] or [1]
    limits = [nr] if prepacked and not in_lanes else [nr * count for count in _NR_MULTIPLES] + [6, 1] * len(in_lanes)
    # The least tile of the batch. Costs are for one such tile.
    for least in _distinct(Tiling.runs(extents, mapping.batch, width, even=False) for width in widths):
        base = least.largest & depth.largest
        strips = list(_strips(problem, mapping, base, in_lanes))
        for columns in _distinct(Tiling.runs(extents, mapping.columns, limit, even=False) for limit in limits):
            shape = (base & columns.largest).extents
            lanes = lay_out_lanes(mapping, factors[mapping.b].access_map, [shape], dtype.itemsize, target.vector_bytes)
            b = _packed(problem, mapping.b, base, columns, lanes.loops, lanes.share)
            b = b._replace(time=b.size * costs.FETCH_A_BYTE) if prepacked else b
            ways = {False, writes_in_place(problem, lanes, shape, problem.result.strides)}
            for a, in_place in product(strips, ways):
                schedule = Schedule(mapping, a.inner, least, a.tiling, columns, 1, threads, in_place)
                yield from _groupings(problem, schedule, lanes, a, b)


def _strips(problem: Problem, mapping: LoopMapping, base: Box, in_lanes: Vector) -> Iterator[_Part]:
    """The ways to take rows of `a`: as vectors, in place, in the order of its array, or with the depth innermost."""
    size, deep = problem.dtype.itemsize, [loop for loop in problem.depth.loops if base.extents[loop] > 1]
    for rows in _distinct(Tiling.runs(problem.extents, mapping.rows, limit) for limit in _ROW_LIMITS):
        if mapping.a is None:
            yield _Part(rows)
            continue
        factor, shape = problem.factors[mapping.a], (base & rows.largest).extents
        distances = factor.access_map.distances
        if in_lanes:
            yield (packed := _packed(problem, mapping.a, base, rows, in_lanes, False))
            if share := _share_in_place(problem, factor, mapping):
                yield packed._replace(inner=None, time=packed.time * (0.4 + 2 * (1 - share)) + 6 * costs.CALL)
            continue
        adjacent = min((distances[loop] for loop in deep), default=0) <= factor.stored.itemsize
        if factor.in_place and adjacent:
            spread = costs.spread([shape[k] for k in deep], [distances[k] for k in deep])
            cached = find_panel(factor.access_map, shape, size).size
            yield _Part(rows, None, cached, costs.reading(Layout(problem.dtype, shape, distances)), spread)
        else:
            yield _packed(problem, mapping.a, base, rows, (), True)
        longest = max(deep, key=shape.__getitem__, default=0)
        if deep and min(distances[longest], shape[longest] * size) >= CACHE_LINE:
            yield _packed(problem, mapping.a, base, rows, (longest,), True)


def _share_in_place(problem: Problem, a: TileSource, mapping: LoopMapping) -> float:
    """The share of the rows of `a` that have whole vectors in its array, and no padding."""
    lanes, size, access_map = mapping.batch[-1], problem.dtype.itemsize, a.access_map
    whole = access_map.steps[lanes] == size and problem.extents[lanes] * size % problem.target.vector_bytes == 0
    if not whole or a.stored != problem.dtype or any(coupling.divides for coupling in access_map.couplings):
        return 0
    if find_panel(access_map, problem.extents, size).size > sizes_of(problem.target).cached:
        return 0
    return prod(len(access_map.inside(loop)) / problem.extents[loop] for loop in mapping.rows)


def _packed(problem: Problem, operand: int, base: Box, tiling: Tiling, inner: Vector, share: bool) -> _Part:
    factor, shape, dtype = problem.factors[operand], (base & tiling.largest).extents, problem.dtype
    panel, deep = find_panel(factor.access_map, shape, dtype.itemsize, inner, share), problem.depth.loops
    source, room = Layout(factor.stored, shape, factor.access_map.distances), Layout(dtype, shape, panel.strides)
    spread = costs.spread([shape[k] for k in deep], [panel.strides[k] for k in deep])
    return _Part(tiling, inner, panel.size, costs.copying(panel.size / dtype.itemsize, source, room), spread)


def _groupings(problem: Problem, least: Schedule, lanes: Lanes, a: _Part, b: _Part) -> Iterator[_Option]:
    """The ways to put the tiles of a schedule together into tasks, on one thread or on all."""
    mapping, _, batch, rows, columns, _, threads, _ = least
    levels, each_column = problem.depth.count, _column_time(problem, least, lanes, a, b)
    sizes = sizes_of(problem.target)
    # Edge tiles are smaller, so the total goes by the share of whole tiles.
    tiles = batch.size * rows.size * columns.size / (batch.largest & rows.largest & columns.largest).size
    for parts in (1, threads, 2 * threads, 4 * threads, 16, columns.count) if a.time else (64, 1024):
        group = ceil_div(columns.count, parts)
        room = a.size + b.size + lanes.sums.size * rows.largest.size * (group if levels > 1 else 1)
        most = min(sizes.batched // room, batch.count // (4 * threads))
        cells = most * batch.largest.size
        joined = (
            Tiling.runs(problem.extents, mapping.batch, cells, even=mapping.left != "vector") if most > 1 else batch
        )
        plan, excess = least._replace(batch=joined, group=group), max(room - sizes.scratch, 0)
        total = tiles * (each_column + levels * a.time * plan.groups / columns.count)
        total *= 1 + costs.FULL_SCRATCH * room / sizes.scratch
        yield _Option(excess, total, plan._replace(threads=1))
        if threads > 1 and plan.tasks > 1:
            longest = joined.largest.size / batch.largest.size * (group * each_column + levels * a.time)
            # Cores do not keep the same speed, so shorter tasks end closer together.
            time = max(ceil_div(plan.tasks, threads) * total / plan.tasks, longest) + longest / 8
            yield _Option(excess, time + costs.WAKE_THREADS, plan)


def _column_time(problem: Problem, plan: Schedule, lanes: Lanes, a: _Part, b: _Part) -> float:
    """To pack one tile of columns, multiply it through the whole depth, and write it to the result."""
    _, depth, _, _, result, _, dtype, target = problem
    tile = plan.batch.largest & plan.rows.largest & plan.columns.largest
    variant = Variant("sum", dtype, plan.mapping.left, lanes.step, bool(plan.mapping.rows))
    overlapping = b.size < dtype.itemsize * (plan.batch.largest & plan.columns.largest & depth.largest).size
    sizes = plan.rows.largest.size, lanes.vectors, depth.largest.size
    each = costs.multiplying(target, variant, *sizes, overlapping, a.spread)
    outers = lanes.sums.size // (lanes.vectors * target.vector_bytes)
    dense = dict(
        zip(lanes.loops, row_major_strides([tile.extents[k] for k in lanes.loops], dtype.itemsize), strict=True)
    )
    sums = Layout(dtype, tile.extents, tuple(dense.get(loop, 0) for loop in range(len(tile.extents))))
    written = costs.copying(tile.size, result._replace(shape=tile.extents), sums)
    if plan.in_place:
        written = costs.writing(result._replace(shape=tile.extents))
    return depth.count * (b.time + outers * each + costs.CALL) + written


def _distinct(tilings: Iterable[Tiling]) -> Iterable[Tiling]:
    return {tiling.lengths: tiling for tiling in tilings}.values()
