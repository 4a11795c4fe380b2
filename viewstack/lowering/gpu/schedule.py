"""The tile of each kind of launch. It is a fixed function of the sizes, so no bit depends on earlier calls."""

from collections.abc import Sequence
from dataclasses import dataclass

from viewstack.graph.layout import Vector
from viewstack.lowering.gpu.grouping import LONG_ROW, Group
from viewstack.lowering.gpu.kinds import (
    VECTOR_BYTES,
    depth_loops,
    in_memory_order,
    is_long,
    kept_loops,
    main_strides,
    sides_of,
    size_of,
    strides_of,
    work_for_a_result,
)
from viewstack.lowering.gpu.products import product_tiling
from viewstack.lowering.gpu.tiling import WARP, Axis, Tiling, power_above, power_below
from viewstack.lowering.stages.stage import Stage, Value

# A run of so many bytes wastes little of the sectors that it touches.
_LONG_RUN = 64
# A stencil whose rows have so many cells has tiles that are boxes, and so has an interior.
_WIDE = 256
# A thread takes several rows only if they have so many cells, so that a warp's loads still coalesce.
_SHORTEST_ROW = 7
# A block holds a row of up to so many cells in its registers.
_HELD = 2**13
# Of all the results of a thread. Triton's time grows faster than the code.
_THREAD_LOADS, _THREAD_WORK = 160, 2000
# A result that takes more work gains little from vectors, or from a second copy of its code.
_HEAVY = 512
# With no more taps, four rows for a thread are quicker than eight.
_FEW_TAPS = 25
# The parts are a multiple of 4, and at least so many, so that one kernel finishes any number of them.
_FEWEST_PARTS = 12


@dataclass(frozen=True)
class GpuScheduler:
    """For a device with so many multiprocessors, on which a block may have so many bytes of shared memory."""

    processors: int = 132
    shared_bytes: int = 99 * 1024

    def tiling(self, group: Group) -> Tiling:
        root, values = group.stages[-1], group.values_as_read
        order = in_memory_order(kept_loops(root), strides_of(root, root.write, values))
        if sides := sides_of(root):
            return product_tiling(group, sides, order, self.processors, self.shared_bytes)
        if group.rows is not None or is_long(root):
            return self._rows(group, order, values)
        sizes = [values[k].dtype.itemsize for k in group.stored]
        if group.halos and not root.formula.combine:
            return self._stencil(group, order, values, min(sizes), max(sizes))
        return self._map(group, order, values, min(sizes), max(sizes))

    def _map(self, group: Group, order: Vector, values: Sequence[Value], narrowest: int, widest: int) -> Tiling:
        root = group.stages[-1]
        read, written = main_strides(root, values), strides_of(root, root.write, values)
        if root.formula.combine:
            order = in_memory_order(order, read)
        elif group.work <= _HEAVY and (axes := _transposed(root, order, read, written, narrowest)) is not None:
            return Tiling(axes, warps=8 if widest >= 4 else 4)
        vector = max(VECTOR_BYTES // widest, 1) if group.work <= _HEAVY else 1
        width = 4 * WARP * vector * (2 if group.loads <= 4 and group.work <= _HEAVY // 2 else 1)
        # The mask of a ragged end would keep all tiles from moving vectors.
        is_ragged = bool(order) and size_of(root, order) % vector != 0
        return Tiling((Axis(order, width),), peels=is_ragged and group.loads <= 4)

    def _stencil(self, group: Group, order: Vector, values: Sequence[Value], narrowest: int, widest: int) -> Tiling:
        """Taps that are a cell apart are not aligned, and load best with one cell to a thread."""
        root, inner, halos = group.stages[-1], order[-1], dict(group.halos)
        is_light = group.work <= _HEAVY
        is_aligned = is_light and inner not in halos and size_of(root, [inner]) * narrowest % 8 == 0
        is_aligned = is_aligned and main_strides(root, values)[inner] == 1
        # Many taps leave few registers for each, but a load of under four bytes costs as much as one of four.
        affordable = max(power_below(_THREAD_LOADS / group.loads), 4 // widest)
        vector = min(VECTOR_BYTES // widest, affordable) if is_aligned else 1
        rows = {loop: size_of(root, order[k + 1 :]) for k, loop in enumerate(order)}
        # With no halo to share, more results still give a thread more loads to wait for at once.
        others = [loop for loop in order if loop in halos and rows[loop] >= _SHORTEST_ROW]
        others = others or [loop for loop in order if rows[loop] >= WARP and size_of(root, [loop]) >= 8][-1:]
        jammed = min(others, key=lambda loop: halos.get(loop, 0), default=None)
        if jammed is None:
            width = 4 * WARP * (vector if vector > 1 or group.loads > 32 or not is_light else 4)
            return Tiling((Axis(order, width),), peels=len(order) == 1 and is_light, has_vectors=vector > 1)
        more = max(halos.get(jammed, group.loads), 1)
        copies = min(
            8 if vector == 1 and group.loads > _FEW_TAPS else 4,
            size_of(root, [jammed]),
            1 + max(_THREAD_LOADS - group.loads, 0) // more,
        )
        own = work_for_a_result(root)
        more_work = 1 + own + (group.work - own) * more // group.loads
        copies = min(copies, 1 + (_THREAD_WORK - group.work) // more_work)
        row = order[order.index(jammed) + 1 :]
        is_a_box = size_of(root, row) >= _WIDE and vector == 1
        axis, copies = Axis(row if is_a_box else order, 4 * WARP * vector), power_below(copies)
        peels = is_a_box and 2 * (group.work + (copies - 1) * more_work) <= _THREAD_WORK
        return Tiling((axis,), jammed=jammed, copies=copies, peels=peels, has_vectors=vector > 1)

    def _rows(self, group: Group, order: Vector, values: Sequence[Value]) -> Tiling:
        root, reductions = group.stages[-1], [stage for stage in group.stages if is_long(stage)]
        rows = order if group.rows is None else tuple(loop for loop in order if loop in group.rows)
        columns = tuple(loop for loop in order if loop not in rows)
        longest = max(reductions, key=lambda stage: size_of(stage, depth_loops(stage)))
        strides, depth = main_strides(longest, values), size_of(longest, depth_loops(longest))
        if longest is root:
            rows = in_memory_order(rows, strides)
        *_, inner = in_memory_order((*depth_loops(longest), *kept_loops(longest)), strides)
        length = power_above(max(depth, size_of(root, columns)))
        if inner >= longest.kept and (not rows or strides[inner] * size_of(longest, [inner]) >= 8):
            if group.rows is None:
                across = next(width for width in (16, 64, 256, 1024) if (rows and length <= width) or width == 1024)
            else:
                across = length if length <= _HELD else 2048
            down = max(1024 // across, 1)
        else:
            down = min(power_above(size_of(root, rows)), 128 if size_of(root, rows) >= 2**13 else 32)
            across = min(2048 // down, length)
        axes = (Axis(rows, down), *([Axis(columns, across, walks=True)] if columns else []))
        blocks, parts = -(-size_of(root, rows) // down), 1
        if group.rows is None and blocks < 4 * self.processors and depth * down > LONG_ROW:
            parts = min(8 * self.processors // blocks, 4 * depth * down // LONG_ROW)
            parts = max(parts - parts % 4, _FEWEST_PARTS)
        return Tiling(axes, across, min(max(down * across // 512, 4), 16), parts=parts)


def _transposed(stage: Stage, order: Vector, read: Vector, written: Vector, itemsize: int) -> tuple[Axis, Axis] | None:
    """An axis along which the result is contiguous, and one along which the source is. None if one serves both."""
    sources = [loop for loop in in_memory_order(order, read) if read[loop]]
    shared = 0
    while shared < len(sources) and sources[-1 - shared] == order[-1 - shared]:
        shared += 1
    run = size_of(stage, order[len(order) - shared :])
    if shared == len(sources) or run * itemsize >= _LONG_RUN or not read[order[-1]]:
        return None
    pending = [list(order[: len(order) - max(shared, 1)]), sources[: len(sources) - shared - 1]]
    axes = [list(order[len(order) - max(shared, 1) :]), [sources[-1 - shared]]]
    if read[axes[1][0]] * itemsize >= _LONG_RUN + run * itemsize:
        return None

    def grows(k: int, strides: Vector) -> bool:
        outer, last = pending[k][-1:], axes[k][0]
        is_free = outer and outer[0] not in axes[1 - k]
        return bool(is_free and strides[outer[0]] == strides[last] * size_of(stage, [last]))

    while growing := [k for k, strides in enumerate((written, read)) if grows(k, strides)]:
        shorter = min(growing, key=lambda k: size_of(stage, axes[k]))
        axes[shorter].insert(0, pending[shorter].pop())
    cells = 4096 if itemsize <= 4 else 2048
    widths = [min(power_above(size_of(stage, axis)), 64) for axis in axes]
    longer = int(size_of(stage, axes[1]) > size_of(stage, axes[0])) if min(widths) < 64 else 0
    widths[longer] = min(cells // widths[1 - longer], max(power_above(size_of(stage, axes[longer])), 64), 512)
    return Axis(tuple(axes[0]), widths[0]), Axis(tuple(axes[1]), widths[1])
