"""Choosing how a stage with bends or conditions is cut into strided boxes."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from math import lcm, prod
from typing import NamedTuple, cast

from viewstack.graph.layout import Vector
from viewstack.lowering.schedule.machine import CACHE_LINE, Machine
from viewstack.lowering.schedule.schedule import Partitioning, Vectorization
from viewstack.lowering.schedule.vectorizing import Nest, vectorizations
from viewstack.lowering.stages.bounds import span_of, with_bends
from viewstack.lowering.stages.runs import Cursor, couplings, loops_under
from viewstack.lowering.stages.stage import Form, Formula, Stage

# A stage with fewer steps goes cell by cell, which is quickest to compile.
_FEW_STEPS = 2**9
_FEW_EDGES, _LONGEST_PERIOD, _SAMPLES, _SAMPLED_RUNS = 3, 64, 2, 5
# In cycles: to call a kernel, and to add one cell to memory.
_CALL, _ADDING = 40, 2
# A short axis may be cut into runs that fill no whole vector. Those take narrow ones.
_SHORT_AXIS, _NARROW = 128, 4
_LARGE_BOX = 2**12


class _Sample(NamedTuple):
    """The mean length of a loop's runs, and the commonest step in bytes of each array along them."""

    length: float
    steps: Vector


def partitionings(
    stage: Stage, offsets: Sequence[Form], sizes: Vector, machine: Machine
) -> Iterator[tuple[float, Partitioning]]:
    """With the cycles for each step. The stage has numbers for dims, and `offsets` are its arrays' in bytes."""
    extents, coupled = cast(Vector, stage.extents)[: stage.kept], couplings(stage)
    looks_up = stage.formula.is_indexed
    if looks_up:
        under = loops_under(stage)
        coupled.append(frozenset[int]().union(*(under[number] for number in stage.reads[1].numbers)))
        offsets, sizes = [offsets[0], offsets[-1]], (sizes[0], sizes[-1])
    tied = frozenset[int]().union(*coupled) & set(range(stage.kept))
    bent = stage.write.conditions or max(stage.write.numbers, default=0) >= len(stage.extents)
    plain = offsets[0] if bent else offsets[-1]
    distances = [abs(cast(int, plain.slope({loop: 1}))) for loop in range(stage.kept)]
    order = sorted(range(stage.kept), key=lambda loop: (extents[loop] > 1, -distances[loop]))
    each_cell = 2 + 3 * len(stage.bends) + len(stage.conditions)
    # A bend is computed outside the loops that it does not depend on.
    inside = {loop: prod(extents[inner] for inner in order[k + 1 :]) for k, loop in enumerate(order)}
    turns = sum(1 / inside[loop] for loop in order if extents[loop] > 1)
    hoisted = sum(3 / min((inside.get(loop, 1) for loop in loops), default=1) for loops in coupled)
    cell_by_cell = Partitioning(tuple(order), (), 1, Vectorization(()), (), prod(extents) >= _FEW_STEPS)
    yield 1.5 * turns + hoisted + (_ADDING if stage.formula.combine else 0), cell_by_cell
    if prod(extents) < _FEW_STEPS:
        return

    def option(runs: dict[int, _Sample], period: int) -> tuple[float, Partitioning]:
        serial = tuple(loop for loop in order if loop in tied and loop not in runs)
        box = [1 if loop in serial else extent for loop, extent in enumerate(extents)]
        strides = [[cast(int, form.slope({loop: 1})) for loop in range(stage.kept)] for form in offsets]
        for loop, sample in runs.items():
            box[loop] = max(round(sample.length), 1)
            for row, step in zip(strides, sample.steps, strict=True):
                row[loop] = step
        formula = Formula.copy(stage.formula.dtype, stage.formula.combine)
        nest = Nest(
            formula, tuple(box), stage.kept, tuple(map(tuple, strides)), sizes, calls=prod(extents) // prod(box)
        )
        cycles, kernel, _ = min(vectorizations(nest, machine), key=lambda found: found.cycles)
        kernel = kernel._replace(order=tuple(loop for loop in kernel.order if loop not in serial))
        is_short = kernel.lanes in runs and extents[kernel.lanes] < _SHORT_AXIS
        if is_short and kernel.copies == 1 and kernel.widths[-2:] > (_NARROW, 1):
            kernel = kernel._replace(widths=(*kernel.widths[:-1], _NARROW, 1))
        steps = tuple(
            row[kernel.lanes] if kernel.lanes in runs and abs(row[kernel.lanes]) < CACHE_LINE else None
            for row in strides
        )
        # A serial loop that lies inside the others in memory makes each box touch the same cache lines again.
        reached = min((distances[loop] for loop in kernel.order if box[loop] > 1), default=0)
        cycles += (_CALL + 5 * each_cell) / prod(box) + min(reached * period / CACHE_LINE, 2)
        return cycles, Partitioning(
            serial, tuple(runs), period, kernel, steps, prod(box) < min(_LARGE_BOX, prod(extents) / 16)
        )

    jagged = _with_many_edges(stage) | (coupled[-1] if looks_up else frozenset())
    smooth: dict[int, _Sample] = {}
    for loop in sorted(tied - jagged, key=lambda loop: (extents[loop] < 16, distances[loop])):
        if not any(loop in loops and (loops & smooth.keys() or stage.kept in loops) for loops in coupled):
            smooth[loop] = _longest_run(stage, offsets, loop)
    yield option(dict(reversed(smooth.items())), 1)
    for loop in () if looks_up else sorted(jagged):
        others = {k: sample for k, sample in smooth.items() if not any({k, loop} <= loops for loops in coupled)}
        for period in _periods(stage, extents[loop]):
            sample = _sampled(stage, offsets, loop, period)
            yield option({**others, loop: sample}, period)
            if sample.length * period >= min(extents[loop] / 2, 256):
                break


def _with_many_edges(stage: Stage) -> frozenset[int]:
    """The loops under a swizzle, or under a division that takes more than a few values."""
    spans, found = with_bends(stage, [(0, extent - 1) for extent in stage.extents]), frozenset[int]()
    for (op, left, right), loops in zip(stage.bends, couplings(stage), strict=False):
        low, high = cast(tuple[int, int], span_of(left, spans))
        if op == "^" or (op in ("//", "%") and high - low > _FEW_EDGES * cast(int, right.constant)):
            found |= loops
    return found


def _periods(stage: Stage, extent: int) -> list[int]:
    divisors = {cast(int, right.constant) for op, _, right in stage.bends if op in ("//", "%")}
    found = {1, 2, 3, *divisors, *(combine(a, b) for a in divisors for b in divisors for combine in (lcm, int.__mul__))}
    return sorted(period for period in found if period <= min(_LONGEST_PERIOD, max(extent // 4, 1)))


def _run_from(stage: Stage, offsets: Sequence[Form], point: Sequence[int], loop: int, period: int) -> _Sample:
    cursor = Cursor(stage)
    for number, position in enumerate(point):
        cursor.place(number, position)
    slopes, length = cursor.run(loop, period, -((point[loop] - cast(int, stage.extents[loop])) // period))
    return _Sample(cast(int, length), tuple(cast(int, form.slope(slopes)) for form in offsets))


def _longest_run(stage: Stage, offsets: Sequence[Form], loop: int) -> _Sample:
    """The longest run of a loop with few edges, where the other loops are halfway."""
    point, runs = [cast(int, extent) // 2 for extent in stage.extents], list[_Sample]()
    point[loop] = 0
    while point[loop] < cast(int, stage.extents[loop]) and len(runs) < 2 * _SAMPLED_RUNS:
        runs.append(_run_from(stage, offsets, point, loop, 1))
        point[loop] += int(runs[-1].length)
    return max(runs)


def _sampled(stage: Stage, offsets: Sequence[Form], loop: int, period: int) -> _Sample:
    draw, extents = random.Random(0), cast(Vector, stage.extents)
    cells, count = Counter[Vector](), 0
    for _ in range(_SAMPLES):
        point = [int(draw.random() * extent) for extent in extents]
        point[loop] //= 4
        for _ in range(_SAMPLED_RUNS):
            if point[loop] < extents[loop]:
                length, steps = _run_from(stage, offsets, point, loop, period)
                cells[steps] += int(length)
                count += 1
                point[loop] += int(length) * period
    return _Sample(cells.total() / count, cells.most_common(1)[0][0])
