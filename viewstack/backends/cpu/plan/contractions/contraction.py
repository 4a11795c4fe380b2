"""The plan for a contraction or a reduction.

A task packs a tile of each operand, lets the kernel sum into scratch, applies the epilogue there, and copies that to
the result. So the kernel's unused lanes go nowhere. Where a tile of the result is whole vectors of the right dtype,
the kernel applies the epilogue in its registers and writes there itself.
"""

from collections.abc import Generator, Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from math import prod
from typing import Any, cast

import numpy as np

from viewstack.backends.cpu import target as targets
from viewstack.backends.cpu.plan.contractions.boxes import PartlyReduced, taps_to_take_first, window_taps
from viewstack.backends.cpu.plan.contractions.epilogues import KernelEpilogue
from viewstack.backends.cpu.plan.contractions.loop_mapping import Lanes, depth_order, lay_out_lanes
from viewstack.backends.cpu.plan.contractions.multiplying import Strides, bind_micro_kernel
from viewstack.backends.cpu.plan.contractions.schedule import Problem, choose_schedule, is_prepacked, writes_in_place
from viewstack.backends.cpu.plan.elementwise import Elementwise, body_of
from viewstack.backends.cpu.plan.packing import TargetWriter, TileSource, packers_of
from viewstack.backends.cpu.plan.prepacking import Prepacked, can_prepack
from viewstack.backends.cpu.runtime.calls import KernelCall
from viewstack.backends.cpu.runtime.memory import Literal, Place, Scratch
from viewstack.backends.cpu.runtime.task_list import TaskList
from viewstack.backends.cpu.sizes import sizes_of
from viewstack.backends.cpu.variants import Accumulate, Variant
from viewstack.graph.dtypes import DEEP_SUM, DType, long_sum_dtype, neutral
from viewstack.graph.elementwise.expressions import TOTAL, split_bias
from viewstack.graph.layout import Layout, Vector
from viewstack.graph.nodes import Node
from viewstack.lowering.nest import Nest
from viewstack.lowering.panel import Panel, find_panel, stack_up
from viewstack.lowering.tiling import Box, Tiling

# A deep sum with few results is cut into longer tiles, of this many cells. Those, and very deep sums, use float64.
_NARROW_CELLS, _NARROW_DEPTH, _NARROW_TILE = 2**15, 2**12, 640
_LONG_RUN = 24


class Contraction:
    def __init__(
        self, node: Node, nest: Nest, layouts: Sequence[Layout], constant: Sequence[bool], threads: int
    ) -> None:
        self._op, self._vector_bytes = cast(Accumulate, node.reduction), targets.host().vector_bytes
        self._dtype, summed, most = _depth_of(node, whole := nest.whole)
        node, extents = node.computed_in(self._dtype), nest.extents
        self._neutral = Place(
            Literal(np.full(self._vector_bytes, neutral(self._op, self._dtype), self._dtype).tobytes())
        )
        self._packers = packers = packers_of(node, nest, layouts)
        factors: list[TileSource] = [*packers[:2]] if is_matrix_product(node, whole) else [body_of(node, packers, nest)]
        body = body_of(node, packers_of(node, whole, layouts), whole) if len(factors) == 1 else None
        for loop, block in taps_to_take_first(body.access_map, whole.extents, summed).items() if body else ():
            alone = Variant(self._op, self._dtype, None, tall=False)
            factors = [PartlyReduced(factors[0], loop, extents[loop], block, alone, self._neutral)]
            extents = (*extents[:loop], 1, *extents[loop + 1 :])
        depth = Tiling.runs(extents, summed, most)
        extras = packers[len(node.operands) :]
        # The sums start from a bias, which then costs no pass of its own.
        bias, epilogue = split_bias(node.epilogue) if self._op == "sum" else (None, node.epilogue)
        self._bias = None if bias is None else extras[bias]
        self._epilogue = None if epilogue == TOTAL else Elementwise(epilogue, extras, nest, self._dtype)
        self._writer = TargetWriter(node, nest, layouts)
        prepackable = [
            factor in packers and constant[k] and can_prepack(packers[k], nest.extents)
            for k, factor in enumerate(factors)
        ]
        kept = Layout(layouts[-1].dtype, extents, nest.target.distances)
        self._in_kernel = KernelEpilogue.of(epilogue, extras) if len(factors) == 2 or epilogue == TOTAL else None
        plain = bool(self._in_kernel) and not (node.accumulates or nest.target.couplings) and kept.dtype == self._dtype
        self._problem = problem = Problem(
            extents, depth, factors, prepackable, kept, plain, self._dtype, targets.host()
        )
        self._plan = plan = choose_schedule(problem, threads)
        mapping = plan.mapping
        self._depth = depth
        self._a, self._b = None if mapping.a is None else packers[mapping.a], factors[mapping.b]
        a = self._a.access_map if self._a is not None and plan.a_inner is None else None
        self._inside = {loop: a.inside(loop) for loop in mapping.rows if a is not None and loop in a.coupled}
        self._a_room, self._b_room, self._sums_room, self._spare = (Scratch() for _ in range(4))
        self._lanes = lru_cache(maxsize=32)(self._find_lanes)
        self._panel = lru_cache(maxsize=64)(find_panel)
        self._prepacked = self._prepack(len(layouts)) if is_prepacked(problem, mapping) else None
        self._task_list = TaskList(self._task, plan.tasks, plan.threads)
        self.tables = self._task_list.tables

    def run(self, values: list[Any]) -> None:
        if self._prepacked is not None:
            values.append(self._prepacked.of(values[self._plan.mapping.b]))
        self._task_list.run(values)

    def _task(self, number: int) -> Iterator[KernelCall]:
        plan = self._plan
        number, strip = divmod(number, plan.rows.count)
        number, group = divmod(number, plan.groups)
        columns = [plan.columns[k] for k in range(plan.columns.count)[group * plan.group :][: plan.group]]
        for rows in plan.rows[strip].peeled(self._inside):
            yield from self._multiply(plan.batch[number], rows, columns)

    def _multiply(self, batch: Box, rows: Box, columns: Sequence[Box]) -> Iterator[KernelCall]:
        plan = self._plan
        for level, depth in enumerate(self._depth):
            a, a_strides = yield from self._pack_a(batch & rows & depth)
            sums = Place(self._sums_room)
            for column in columns:
                tile = batch & rows & column
                lanes = self._lanes(tile.extents)
                b, b_panel = yield from self._pack_b(batch & column & depth, lanes)
                start, start_strides, splat = (
                    (sums, lanes.sums.strides, False) if level else (yield from self._start(tile, lanes))
                )
                variant = Variant(self._op, self._dtype, plan.mapping.left, lanes.step, bool(plan.mapping.rows))
                loops = lanes.kernel_loops(plan.mapping, self._depth.loops)
                last, steps = level == self._depth.count - 1, self._writer.access_map.steps
                in_place = last and plan.in_place and writes_in_place(self._problem, lanes, tile.extents, steps)
                fused = self._in_kernel.within(variant, lanes) if self._in_kernel and in_place else None
                variant, extras = fused or (variant, ())
                in_place = fused is not None
                c, c_strides = (self._writer.place(tile), steps) if in_place else (sums, lanes.sums.strides)
                strides = Strides(
                    a_strides, b_panel.strides, start_strides, c_strides, tuple(own.access_map.steps for own in extras)
                )
                ahead = 0 if self._prepacked is None else b_panel.size
                kernel = bind_micro_kernel(variant, loops, (tile & depth).extents, strides, lanes.vectors, splat, ahead)
                yield KernelCall(kernel, (a, b, start, c, *(own.place(tile) for own in extras)))
                if last and not in_place:
                    yield from self._finish(tile, sums, lanes.sums.strides)
                if self._depth.count > 1:
                    sums = sums.moved(lanes.sums.size)

    def _find_lanes(self, extents: Vector) -> Lanes:
        tile = Box(extents, extents)
        shapes = {(tile & self._depth[k]).extents: None for k in (0, self._depth.count - 1)}
        return lay_out_lanes(
            self._plan.mapping, self._b.access_map, list(shapes), self._dtype.itemsize, self._vector_bytes
        )

    def _pack_a(self, tile: Box) -> Generator[KernelCall, None, tuple[Place, Vector]]:
        mapping = self._plan.mapping
        if self._a is None:
            return self._neutral, (0,) * len(tile.extents)
        inner, share = self._plan.a_inner, mapping.left != "vector"
        if inner is None and (found := self._a.strided(tile)):
            return found
        inner = mapping.batch[-1:] if inner is None else inner
        panel = self._panel(self._a.access_map, tile.extents, self._dtype.itemsize, inner, share)
        yield from self._a.pack(tile, Place(self._a_room, panel.start), panel.strides)
        return Place(self._a_room, panel.start), panel.strides

    def _b_panel(self, tile: Box, lanes: Lanes) -> Panel:
        return self._panel(self._b.access_map, tile.extents, self._dtype.itemsize, lanes.loops, lanes.share)

    def _pack_b(self, tile: Box, lanes: Lanes) -> Generator[KernelCall, None, tuple[Place, Panel]]:
        panel = self._b_panel(tile, lanes)
        if self._prepacked is not None:
            return self._prepacked.places[tile], panel
        yield from self._b.pack(tile, Place(self._b_room, panel.start), panel.strides)
        return Place(self._b_room, panel.start), panel

    def _prepack(self, position: int) -> Prepacked:
        """The tiles of `b`, in the order in which a task uses them."""
        plan, panels = self._plan, {}
        for batch in plan.batch:
            for depth in self._depth:
                for column in plan.columns:
                    tile = batch & column & depth
                    panels[tile] = self._b_panel(tile, self._lanes((batch & column).extents))
        return Prepacked(self._packers[plan.mapping.b], panels, position)

    def _start(self, tile: Box, lanes: Lanes) -> Generator[KernelCall, None, tuple[Place, Vector, bool]]:
        """What the first tile of the depth is added to, its strides, and whether it is the same in every lane."""
        nowhere = (0,) * len(tile.extents)
        if self._bias is None:
            return self._neutral, nowhere, True
        uses, extents = self._bias.access_map.uses, list(tile.extents)
        splat = not any(map(uses, lanes.loops))
        strides = [stride * (loop in lanes.loops and not splat) for loop, stride in enumerate(lanes.sums.strides)]
        if splat and lanes.loops:
            extents[lanes.loops[-1]] = self._vector_bytes // self._dtype.itemsize
            strides[lanes.loops[-1]] = self._dtype.itemsize
        row = Panel(tuple(strides), 0, self._vector_bytes * (1 if splat else lanes.vectors))
        panel = stack_up(row, tile.extents, [k for k in range(len(extents)) if uses(k) and k not in lanes.loops])
        yield from self._bias.pack(Box(tile.origin, tuple(extents)), Place(self._spare), panel.strides)
        return Place(self._spare), panel.strides, splat

    def _finish(self, tile: Box, sums: Place, strides: Vector) -> Iterator[KernelCall]:
        if self._epilogue is not None:
            yield from self._epilogue.pack(tile, sums, strides)
        yield from self._writer.write(tile, sums, strides)


def is_matrix_product(node: Node, nest: Nest) -> bool:
    """Whether the micro-kernel should multiply. Factors that move along the same loops are multiplied beforehand."""
    if not node.multiplies:
        return False
    a, b = (layers[-1] for layers in nest.reads[:2])
    summed, loops = nest.loops(node.reduced), range(len(nest.extents))
    return any(a.uses(k) != b.uses(k) for k in loops) or prod(nest.extents[k] for k in summed) < _LONG_RUN


def reads_each_cell_once(node: Node, nest: Nest) -> bool:
    """Whether a reduction has nothing for register tiles to reuse, and runs along its source that are long enough."""
    if is_matrix_product(node, nest):
        return False
    maps, summed = [layers[-1] for layers in nest.reads[: len(node.operands)]], nest.loops(node.reduced)
    if not maps or any(window_taps(access_map, nest.extents, summed) for access_map in maps):
        return False
    moving = sorted((k for k in range(len(nest.extents)) if maps[0].distances[k]), key=maps[0].distances.__getitem__)
    inner = takewhile(lambda loop: (loop in summed) == (moving[0] in summed), moving)
    return prod(nest.extents[k] for k in inner) >= _LONG_RUN or prod(node.target.shape) < _LONG_RUN


def _depth_of(node: Node, nest: Nest) -> tuple[DType, Vector, int]:
    """The dtype of the sums, the loops that are summed over, and the most cells in a tile of those.

    None depends on the threads or on the schedule, so neither changes how a sum is rounded.
    """
    dtype, factors = node.dtype, [layers[-1] for layers in nest.reads[: len(node.operands)]]
    loops = depth_order(factors, nest.loops(node.reduced), nest.extents)
    size = prod(nest.extents[loop] for loop in loops)
    narrow = _NARROW_CELLS // prod(node.target.shape) * (size > _NARROW_DEPTH)
    if node.reduction == "sum" and (narrow > _NARROW_TILE or size > DEEP_SUM):
        dtype = long_sum_dtype(dtype)
    return dtype, loops, narrow if narrow > _NARROW_TILE else sizes_of(targets.host()).depth
