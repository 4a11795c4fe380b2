"""Choosing how a kernel goes through a strided box. Costs are rough cycles for each step of all its loops."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import permutations
from math import ceil, inf, prod
from typing import NamedTuple

import numpy as np

from viewstack.graph.dtypes import SHORT_SUM, DType, long_sum_dtype
from viewstack.graph.elementwise.expressions import types_of
from viewstack.graph.layout import Vector
from viewstack.lowering.schedule.machine import CACHE_LINE, Machine
from viewstack.lowering.schedule.schedule import Vectorization
from viewstack.lowering.stages.stage import FEW_STEPS, Formula, work_of

# A vector with these steps, in cells, is a few whole loads and a shuffle. With another, it is loaded cell by cell.
SHUFFLED_STEPS = (-1, 2, 3, 4)
# A box with fewer steps than these gets a kernel that is quick to compile, and that many others share.
_SCALAR_STEPS, _PLAIN_STEPS = 2**7, 2**13
# In instructions. A longer body keeps the processor busy with fewer vectors at once.
_SHORT_BODY, _LONG_BODY, _UNROLLED_BODY = 20, 160, 64
# Products one after another, whose signs mostly differ, that are added up in their own dtype.
_SHORT_PRODUCT = 2**12
# A register tile waits for its sums unless it has so many, as in the micro-kernel.
_PRODUCT_LATENCY = 8
_LONG_ROW, _FEW_TAPS = 8, 9
_GATHER, _SCATTER, _ROW, _LATENCY = 1.2, 1.5, 6, 6


class Nest(NamedTuple):
    """A strided box. Each array, the target last, has `strides` in bytes and a cell of `sizes`, or 0 for a number.

    `relaying` has for each read and each loop the cycles a step to copy that read so that it lies along it. `depth`
    is the most steps that a reduction may come to have, and `calls` the number of such boxes.
    """

    formula: Formula
    extents: Vector
    kept: int
    strides: tuple[Vector, ...]
    sizes: Vector
    relaying: tuple[tuple[float, ...], ...] = ()
    depth: int = 1
    calls: int = 1


class Vectorized(NamedTuple):
    """`relaid` are the reads that should be copied first."""

    cycles: float
    kernel: Vectorization
    relaid: Vector = ()


class _Line(NamedTuple):
    """Loops that every array steps through as one, the innermost first."""

    loops: Vector
    extent: int


@lru_cache(maxsize=1024)
def vectorizations(nest: Nest, machine: Machine) -> list[Vectorized]:
    """One for each loop that could run along the lanes."""
    lines = _find_lines(nest)
    if (
        prod(nest.extents) * nest.calls < _SCALAR_STEPS
        or not lines
        or work_of(nest.formula).lane_bytes not in (1, 2, 4, 8)
    ):
        order = _ordered(nest, lines, None, None)
        cycles = 2 + work_of(nest.formula).body / 2 + _ROW / max((line.extent for line in lines), default=1)
        return [Vectorized(cycles, Vectorization(order, total=_total_dtype(nest.formula, nest.depth)))]
    return [_along(nest, lines, line, machine) for line in lines]


def scan_vectorizations(nest: Nest, machine: Machine) -> list[Vectorized]:
    """A scan's own loop goes a step at a time, so the totals that are under way at once are those of other loops."""
    lines = [line for line in _find_lines(nest) if line.loops[0] < nest.kept]
    work, across = (
        work_of(nest.formula),
        min(lines, key=lambda line: abs(nest.strides[-1][line.loops[0]]), default=None),
    )
    if across is None:
        return [Vectorized(_LATENCY + work.body, Vectorization(_ordered(nest, lines, None, None)))]
    loop, order, joins = across.loops[0], _ordered(nest, lines, across, None), _joins(lines)
    lanes = min(1 << across.extent.bit_length() - 1, machine.vector_bytes // work.lane_bytes)
    copies = min(across.extent, 4)
    widths = tuple(dict.fromkeys((min(4, 1 << (across.extent // lanes).bit_length() - 1) * lanes, lanes, 1)))
    loading = sum(_reading(nest, loop, lanes)[2]) + (0 if nest.strides[-1][loop] == nest.sizes[-1] else _SCATTER)
    return [
        Vectorized(1 + work.body, Vectorization(order, jammed=loop, copies=copies, joins=joins)),
        Vectorized(loading + (1 + work.body) / lanes, Vectorization(order, loop, widths, joins=joins)),
    ]


def joins_of(nest: Nest) -> tuple[tuple[int, int], ...]:
    return _joins(_find_lines(nest))


def _joins(lines: Sequence[_Line]) -> tuple[tuple[int, int], ...]:
    return tuple((outer, line.loops[0]) for line in lines for outer in line.loops[1:])


def _find_lines(nest: Nest) -> list[_Line]:
    lines = [_Line((loop,), extent) for loop, extent in enumerate(nest.extents) if extent > 1]
    while True:
        for inner, outer in permutations(lines, 2):
            same_kind = (inner.loops[0] < nest.kept) == (outer.loops[0] < nest.kept)
            if nest.formula.multiplies and inner.loops[0] >= nest.kept:
                between = nest.extents[outer.loops[0] + 1 : inner.loops[-1]]
                same_kind = same_kind and outer.loops[0] < inner.loops[-1] and prod(between) == 1
            if same_kind and all(row[outer.loops[0]] == row[inner.loops[0]] * inner.extent for row in nest.strides):
                lines = [line for line in lines if line not in (inner, outer)]
                lines.append(_Line(inner.loops + outer.loops, inner.extent * outer.extent))
                break
        else:
            return lines


def _along(nest: Nest, lines: Sequence[_Line], line: _Line, machine: Machine) -> Vectorized:
    formula, loop, work = nest.formula, line.loops[0], work_of(nest.formula)
    across, plain = loop >= nest.kept, prod(nest.extents) * nest.calls < _PLAIN_STEPS
    vector = machine.vector_bytes // work.lane_bytes
    lanes = min(1 << line.extent.bit_length() - 1, vector)
    depth, operands = prod(nest.extents[nest.kept :]), len(formula.operands)
    relaid, relaying, loads = _reading(nest, loop, lanes)
    scatters = not across and nest.strides[-1][loop] not in (nest.sizes[-1], -nest.sizes[-1])
    jammed, copies = (None, 1) if plain else _choose_jam(nest, lines, line, lanes, scatters, machine)
    store, is_dense = 1 / lanes, False
    if scatters:
        interleaves = jammed is not None and not formula.combine and nest.strides[-1][jammed] == nest.sizes[-1]
        is_dense = interleaves and nest.strides[-1][loop] == copies * nest.sizes[-1]
        transposes = interleaves and min(lanes, 16) % copies == 0
        store = 3 / lanes if is_dense else 0.2 + _SCATTER / copies if transposes else _SCATTER
    if (scatters and not (is_dense and copies <= 4)) or max(loads, default=0) >= _GATHER:
        lanes = vector = min(lanes, 16)
    vectors = 1 if plain or scatters or lanes < vector else _vectors(nest, line.extent // lanes, copies, machine)
    loading = 0.0
    for cost, row in zip(loads[:operands], nest.strides, strict=False):
        sharing = copies if jammed is not None and row[jammed] == 0 else 1
        if jammed is not None and row[jammed] and row[jammed] in row[nest.kept :]:
            sharing = min(copies, 2)
        loading += cost / sharing / (1 if row[loop] else vectors)
    waste = -(-line.extent // lanes) * lanes / line.extent
    if jammed is not None:
        turns = next(found.extent for found in lines if found.loops[0] == jammed) / copies
        waste *= ceil(turns) / turns
    body = work.body / copies if jammed is not None and _is_chosen_by(nest, jammed) else work.body
    adding = 1 if formula.reduction and not formula.multiplies else 0
    computing = (body + adding) / lanes
    if formula.reduction:
        latency = _PRODUCT_LATENCY if formula.multiplies and copies > 1 else _LATENCY
        computing = max(computing, latency / (vectors * copies * lanes))
    each_step = (max(computing, loading) + 0.2 * min(computing, loading)) * waste
    finishing = 10 + work.epilogue if across else (work.epilogue / lanes + sum(loads[operands:]) + store) * waste
    # Each turn of an inner loop costs its steps once, however many lanes it has.
    looping = _ROW / copies / line.extent / (1 if across else depth)
    widths = tuple(dict.fromkeys((vectors * lanes, lanes, 1)))
    unrolled = () if plain else _unrolled(nest, lines, line, work.body + operands)
    if formula.multiplies and copies > 1 and machine.registers <= 16:
        # What the copies share over more taps than one row has would push the sums out of the registers.
        unrolled = unrolled[:1]
    order = _ordered(nest, lines, line, jammed if scatters or not formula.reduction else None)
    is_depthwise = (
        formula.multiplies and not across and all(row[loop] or k in relaid for k, row in enumerate(nest.strides[:2]))
    )
    if is_depthwise and jammed is not None and depth > _FEW_TAPS:
        # Unless the copies share their loads, each has an address of its own, and there are too few registers for them.
        unrolled = tuple(tap for tap in unrolled if any(row[tap] == row[jammed] != 0 for row in nest.strides[:2]))
        # The weights of one vector of channels stay in level 1, where those of all would not.
        if 3 * depth * line.extent * work.lane_bytes > machine.level_1 and not scatters:
            order = (loop, *(other for other in order if other != loop))
    total = _total_dtype(formula, nest.depth // widths[0] if across else nest.depth)
    kernel = Vectorization(order, loop, widths, jammed, copies, unrolled, _joins(lines), total)
    return Vectorized(each_step + finishing / depth + looping + relaying, kernel, relaid)


def _reading(nest: Nest, loop: int, lanes: int) -> tuple[Vector, float, list[float]]:
    """The reads to copy first, the cost of that, and the cost of loading a cell of each read."""
    relaid, relaying, loads = [], 0.0, []
    depth, types = prod(nest.extents[nest.kept :]), nest.formula.operands + nest.formula.extras
    for number, (row, size) in enumerate(zip(nest.strides[:-1], nest.sizes, strict=False)):
        if not size or row[loop] == 0:
            cost = (1 if size else 0.3) / lanes
        elif row[loop] == size:
            cost = 1 / lanes
        elif row[loop] / size in SHUFFLED_STEPS:
            cost = (2 if abs(row[loop]) <= 2 * size else 3) / lanes
        else:
            cost = _GATHER + (0.5 if abs(row[loop]) >= CACHE_LINE else 0)
        if size and row[loop] and size < types[number].itemsize:
            cost += 1 / lanes
        copying = nest.relaying[number][loop] if nest.relaying else inf
        share = 1 if number < len(nest.formula.operands) else 1 / depth
        share /= prod(nest.extents[k] for k in range(nest.kept) if not row[k] and _is_chosen_by(nest, k))
        if share / lanes + copying < cost * share:
            relaid.append(number)
            relaying, cost = relaying + copying, 1 / lanes
        loads.append(cost)
    return tuple(relaid), relaying, loads


def _choose_jam(
    nest: Nest, lines: Sequence[_Line], lanes_line: _Line, lanes: int, scatters: bool, machine: Machine
) -> tuple[int | None, int]:
    """A loop along the target lets a kernel store whole vectors. One that shares an operand lets it load that once."""
    others = [line for line in lines if line.loops[0] < nest.kept and line != lanes_line]
    body, along = work_of(nest.formula).body, lanes_line.loops[0]
    if scatters and not nest.formula.combine:
        for line in others:
            if nest.strides[-1][line.loops[0]] == nest.sizes[-1]:
                if line.extent <= 4:
                    return line.loops[0], line.extent
                most = 16 if body <= 2 and not nest.formula.reduction else 8 if body <= _SHORT_BODY else 4
                return line.loops[0], min(1 << line.extent.bit_length() - 1, most, lanes, machine.registers // 2)
    for line in others:
        pixels = zip(nest.strides, nest.sizes, strict=True)
        splits = any(row[line.loops[0]] == size and row[along] == size * line.extent > 0 for row, size in pixels)
        if line.extent <= FEW_STEPS and (_is_chosen_by(nest, line.loops[0]) or (splits and line.extent <= 4)):
            return line.loops[0], line.extent
    if not nest.formula.reduction or body > _SHORT_BODY:
        return None, 1
    taps = range(nest.kept, len(nest.extents))
    operands = [row for row in nest.strides[: len(nest.formula.operands)] if any(row[tap] for tap in taps)]

    def sharing(line: _Line) -> tuple[float, int]:
        """Operands that are the same at each step count most, and then windows that slide along the loop."""
        loop = line.loops[0]
        still = sum(1 if row[along] else 0.3 for row in operands if row[loop] == 0)
        sliding = sum(0.5 for row in operands for tap in taps if row[loop] == row[tap] != 0 and tap != along)
        return still + sliding, -abs(nest.strides[-1][loop])

    best = max(others, key=sharing, default=None)
    if best is None or not sharing(best)[0]:
        return None, 1
    broadcasts = nest.formula.multiplies and any(row[lanes_line.loops[0]] == 0 for row in operands)
    counts = (6, 5, 4) if broadcasts else (4,) if best.extent > 7 else (best.extent,)
    return best.loops[0], min(
        best.extent, min(counts, key=lambda count: -(-min(best.extent, 60) // count) * (count + 1))
    )


def _is_chosen_by(nest: Nest, loop: int) -> bool:
    """Whether the body reads a short loop's index. A choice by that is decided when the loop is unrolled."""
    counts = (not size and row[loop] for row, size in zip(nest.strides, nest.sizes, strict=True))
    return nest.extents[loop] <= FEW_STEPS and any(counts)


def _vectors(nest: Nest, whole: int, copies: int, machine: Machine) -> int:
    """Several at once hide the wait for a total, unless a row of so many `whole` ones would leave too much over."""
    body, reduces = work_of(nest.formula).body, bool(nest.formula.reduction)
    if copies > 1 and not reduces:
        return 1
    most = 4 if reduces and body <= _SHORT_BODY else 2 if body <= _LONG_BODY else 1
    room = machine.registers * (3 if nest.formula.multiplies and copies > 4 else 2) // 4
    counts = [count for count in (4, 2, 1) if count <= min(most, whole, max(room // copies, 1))]
    # Long rows all get one kernel, whatever they leave over.
    whole = min(whole, _LONG_ROW)
    waiting = _LATENCY / copies if reduces else 0

    def cycles(count: int) -> float:
        return whole // count * max(count + 0.3, waiting) + whole % count * max(1.3, waiting)

    return min(counts, key=cycles)


def _unrolled(nest: Nest, lines: Sequence[_Line], lanes_line: _Line, body: int) -> Vector:
    """The innermost taps, as long as the code stays short."""
    found = []
    for loop in reversed(_ordered(nest, lines, lanes_line, None)[nest.kept :]):
        joined = any(loop in line.loops and len(line.loops) > 1 for line in lines)
        if loop in lanes_line.loops:
            continue
        body *= nest.extents[loop]
        if joined or nest.extents[loop] > FEW_STEPS or body > _UNROLLED_BODY // 2:
            break
        found.append(loop)
    return tuple(found)


def _ordered(nest: Nest, lines: Sequence[_Line], lanes: _Line | None, jammed: int | None) -> Vector:
    """The loops of the result go outside those of the reduction, and each kind ends with its shortest strides.

    A product adds in the order of its loops, as the micro-kernel does.
    """
    absorbed = {loop for line in lines for loop in line.loops[1:]}

    def place(loop: int) -> tuple[bool, bool, bool, bool, int]:
        turns = nest.extents[loop] > 1 and not (lanes and loop in absorbed)
        is_lanes = lanes is not None and loop == lanes.loops[0]
        if loop >= nest.kept and nest.formula.multiplies:
            return True, is_lanes, False, False, loop
        rows = nest.strides[-1:] if nest.formula.multiplies else nest.strides
        return loop >= nest.kept, is_lanes, loop == jammed, turns, -sum(abs(row[loop]) for row in rows)

    return tuple(sorted(range(len(nest.extents)), key=place))


def _total_dtype(formula: Formula, steps: int) -> DType | None:
    """A short sum of float32 needs no more, even if it is a part of a long one."""
    if formula.reduction != "sum" or formula.dtype.kind != "f":
        return None
    if steps > (_SHORT_PRODUCT if formula.multiplies else SHORT_SUM):
        return long_sum_dtype(formula.dtype)
    body = types_of(formula.body, formula.operands, formula.dtype)[-1]
    return body if body in (np.float32, np.float64) else formula.dtype
