"""The loops over a group's tiles. Each tile has a fixed capacity, and an extent that depends on the sizes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from viewstack.expr.core import Dim, product
from viewstack.loops.arithmetic import ceiling, holds, least, most, quotient, remainder, round_up, variable
from viewstack.loops.block import Block
from viewstack.loops.tree import Poll
from viewstack.lowering.schedule.grouping import SHARED_CYCLES
from viewstack.lowering.schedule.schedule import (
    Blocking,
    Group,
    cuttable_axes,
    parallel_loops,
    tiles_cut_loops,
    uncut_loops,
)
from viewstack.lowering.stages.bounds import Span

THREADS = variable("threads")


@contextmanager
def tile_loops(block: Block, group: Group) -> Iterator[tuple[list[Span], Dim]]:
    """A tile's spans, and its part of a split reduction. Tiles that may add to one cell are in one task."""
    last, cuts_loops = group.stages[-1], tiles_cut_loops(group.stages)
    shape = last.extents if cuts_loops else group.values[last.result].shape
    borders = {
        axis: width
        for axis, width in enumerate(group.tiling.borders)
        if width != 0 and axis not in uncut_loops(group.placements[-1])
    }
    inside = [most(size - 2 * borders[axis], 1) if axis in borders else size for axis, size in enumerate(shape)]
    lengths = _tile_lengths(block, group, inside)
    counts = {
        axis: block.let("tiles", ceiling(inside[axis], length) + (2 if axis in borders else 0))
        for axis, length in lengths.items()
    }
    apart = parallel_loops(last) if cuts_loops else range(len(shape))
    parallel, serial = (
        [axis for axis in group.tiling.order if axis in counts and (axis in apart) == wanted]
        for wanted in (True, False)
    )
    tasks, steps = (block.let("count", product(counts[axis] for axis in axes)) for axes in (parallel, serial))
    spans: list[Span] = [(0, size - 1) for size in shape]

    def place(number: Dim, axes: Sequence[int]) -> None:
        for axis in reversed(axes):
            digit = number if axis == axes[0] else remainder(number, counts[axis])
            number = quotient(number, counts[axis])
            size, length = shape[axis], lengths[axis]
            if axis in borders:
                digit, width = block.let("digit", digit), borders[axis]
                end = least(width + inside[axis], size)
                start = block.let("start", holds(digit - 1) * least(width + (digit - 1) * length, end))
                extent = most(least(width + digit * length, end), size * holds(digit + 1 - counts[axis])) - start
            else:
                start = block.let("start", digit * length)
                extent = least(length, size - start)
            spans[axis] = start, start + block.let("extent", extent) - 1

    with ExitStack() as loops:
        task: Dim = 0
        if tasks * last.parts != 1:
            turn = loops.enter_context(block.loop("turn", 0, tasks * last.parts, "parallel"))
            task = block.let("task", task_at(turn, tasks * last.parts, THREADS.expr))
        part, each = block.let("part", remainder(task, last.parts)), block.let("each", ceiling(steps, last.parts))
        place(quotient(task, last.parts), parallel)
        stop = steps if last.parts == 1 else least(part * each + each, steps)
        place(loops.enter_context(block.loop("tile", part * each, stop)), serial)
        # A result may be too small for its borders.
        loops.enter_context(block.when(least(0, *(spans[axis][1] - spans[axis][0] for axis in borders))))
        if counts:
            cells = product(
                lengths.get(axis, size) for axis, size in enumerate(shape[: cuttable_axes(group.stages, len(shape))])
            )
            block.add(Poll(quotient(cells * group.tiling.cycles, 1024)))
        yield spans, part


def task_at(turn: Dim, tasks: Dim, threads: Dim) -> Dim:
    """Turns go round one even share of the tasks for each thread. Neighbours that ran at once would share lines."""
    share = remainder(turn, threads)
    return share * quotient(tasks, threads) + least(share, remainder(tasks, threads)) + quotient(turn, threads)


def _tile_lengths(block: Block, group: Group, shape: Sequence[Dim]) -> dict[int, Dim]:
    """Even ones, for the axes that may be cut."""
    order, capacities, multiples, shared_axes, cycles, _ = group.tiling
    root = group.placements[-1]
    if tiles_cut_loops(group.stages) and isinstance(root, Blocking):
        whole_panels = dict.fromkeys(uncut_loops(root), root.nc * root.panels)
        multiples = tuple(whole_panels.get(axis, multiple) for axis, multiple in enumerate(multiples))
    lengths: dict[int, Dim] = {}
    spare: Dim = 1
    taken: Dim = 1

    def cut(axis: int, count: Dim) -> Dim:
        return block.let("length", least(round_up(ceiling(shape[axis], count), multiples[axis]), shape[axis]))

    for axis in reversed(order):
        capacity = capacities[axis]
        if capacity is not None:
            spare = block.let("spare", spare * capacity)
            room = most(quotient(spare, taken), 1)
            lengths[axis] = cut(axis, ceiling(shape[axis], room))
            taken = block.let("taken", taken * most(lengths[axis], least(shape[axis], room)))
    for shared in shared_axes:
        counts = {axis: block.let("tiles", ceiling(shape[axis], length)) for axis, length in lengths.items()}
        others = block.let("count", product(count for axis, count in counts.items() if axis != shared))
        work = quotient(product(shape[: cuttable_axes(group.stages, len(shape))]) * cycles, 1024 * SHARED_CYCLES)
        threads = block.let("busy", most(least(THREADS.expr, work), 1))
        # Enough for each thread to have as many, unless there are so many that one more matters little.
        wanted = least(round_up(others * counts[shared], threads), 4 * threads)
        lengths[shared] = cut(shared, most(counts[shared], ceiling(wanted, others)))
    return lengths
