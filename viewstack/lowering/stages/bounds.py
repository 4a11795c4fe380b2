"""Bounds inference: from a tile of a result, the box that it needs of each value before it, halos included.

It works on numbers, to weigh a schedule, and on the variables of a tile's loop, to generate one.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from viewstack.expr.core import Dim
from viewstack.expr.polynomial import leading_coefficient
from viewstack.loops.arithmetic import FAR, OPERATIONS, ceiling, holds, least, most, quotient, remainder
from viewstack.lowering.stages.stage import FEW_STEPS, Form, Reference, Stage, Value

# The least index and the greatest.
Span: TypeAlias = tuple[Dim, Dim]
Namer: TypeAlias = Callable[[str, Dim], Dim]


def unnamed(_: str, value: Dim) -> Dim:
    return value


class Region(NamedTuple):
    """A box. Where `absent` is 1 it has no cell, and its spans are only some that exist."""

    spans: Sequence[Span]
    absent: Dim = 0

    @property
    def extents(self) -> list[Dim]:
        return [high - low + 1 for low, high in self.spans]


class Regions(NamedTuple):
    """The steps of each stage, and the cells of each value that is kept a tile at a time."""

    steps: list[Region]
    cells: dict[int, Region]


def is_negative(scale: Dim) -> bool:
    """A scale is a number, or a multiple of a parameter that is not negative."""
    return (scale if isinstance(scale, int) else leading_coefficient(scale)) < 0


def span_of(form: Form, spans: Sequence[Span]) -> Span:
    low = high = form.constant
    for number, scale in form.terms:
        first, last = spans[number]
        if is_negative(scale):
            first, last = last, first
        low, high = low + scale * first, high + scale * last
    return low, high


def with_bends(stage: Stage, steps: Sequence[Span], name: Namer = unnamed) -> list[Span]:
    """The spans of the loops, and then by interval arithmetic those of the bends."""
    spans = list(steps)
    for op, left, right in stage.bends:
        (low, high), (other_low, other_high) = span_of(left, spans), span_of(right, spans)
        if op == "%":
            wraps = name("wraps", least(quotient(high, other_low) - quotient(low, other_low), 1))
            low = (1 - wraps) * remainder(low, other_low)
            high = (1 - wraps) * remainder(high, other_low) + wraps * (other_low - 1)
        elif op == "^":
            low, high = low - other_high, high + other_high
        else:
            low, high = OPERATIONS[op](low, other_low), OPERATIONS[op](high, other_high)
        spans.append((name("low", low), name("high", high)))
    return spans


def writes_a_box(stage: Stage) -> bool:
    """Whether each loop of the result moves along one axis of its value, so that cells can be traced to steps."""
    moved = sorted(number for form in stage.write.coordinates for number, _ in form.terms)
    loops = [loop for loop in range(stage.kept) if stage.extents[loop] != 1 or loop in moved]
    is_set = not stage.formula.combine and stage.formula.reduction != "update" and not stage.formula.scans
    return is_set and not (stage.write.flat or stage.write.conditions) and moved == loops


def steps_for(stage: Stage, cells: Region, is_piece: bool, uncut: Container[int], name: Namer = unnamed) -> Region:
    """The steps that write some cells. The loops along one axis are cut from the outermost in, but for short ones.

    A stage that `is_piece` of its value may have none.
    """
    spans: list[Span] = [(0, extent - 1) for extent in stage.extents]
    room: list[Dim] = []
    for form, (low, high) in zip(stage.write.coordinates, cells.spans, strict=True):
        if not form.terms:
            room += form.constant - low, high - form.constant
            continue
        for position, (loop, step) in enumerate(form.terms):
            extent, others = stage.extents[loop], (*form.terms[:position], *form.terms[position + 1 :])
            if loop in uncut or (position and isinstance(extent, int) and extent <= FEW_STEPS):
                continue
            first, last = _steps_within(span_of(Form(others, form.constant), spans), step, low, high)
            if is_piece or others:
                first, last = most(first, 0), least(last, extent - 1)
            first, last = name("first", first), name("last", last)
            if is_piece:
                room.append(last - first)
                first = name("first", least(first, extent - 1))
                last = name("last", most(first, last))
            spans[loop] = first, last
    if not (is_piece and room):
        return Region(spans, cells.absent)
    return Region(spans, name("absent", most(cells.absent, 1 - holds(least(*room)))))


def _steps_within(rest: Span, step: Dim, low: Dim, high: Dim) -> Span:
    """Those at which a loop's share of a coordinate, with some value of the rest, lies from `low` to `high`."""
    low, high = low - rest[1], high - rest[0]
    if is_negative(step):
        low, high, step = -high, -low, -step
    return ceiling(low, step), quotient(high, step)


def infer_bounds(
    stages: Sequence[Stage],
    tiled: Mapping[int, Value],
    tile: Sequence[Span],
    uncut: Sequence[Container[int]],
    name: Namer = unnamed,
) -> Regions:
    """The `tile` is of the last stage's loops or, if several stages write its value, of that value.

    `uncut` has for each stage the loops that it takes whole, unless the tile itself cuts them.
    """
    root, writers = stages[-1].result, [stage.result for stage in stages]
    wanted: dict[int, list[Region]] = {root: [Region(tile)]}
    found = Regions([], {})
    for stage, whole_loops in zip(reversed(stages), reversed(uncut), strict=True):
        value, is_piece = stage.result, writers.count(stage.result) > 1
        if value == root and not is_piece:
            steps = Region(tile)
        else:
            if value not in found.cells:
                found.cells[value] = _hull(wanted[value], name)
            steps = steps_for(stage, found.cells[value], is_piece, whole_loops, name)
            if not is_piece:
                written = [span_of(form, steps.spans) for form in stage.write.coordinates]
                found.cells[value] = Region(written, steps.absent)
        found.steps.append(steps)
        reads = [read for read in stage.reads if read.value in tiled]
        spans = with_bends(stage, steps.spans, name) if reads else []
        for source in dict.fromkeys(read.value for read in reads):
            assert source is not None
            box = _read_box([read for read in reads if read.value == source], spans)
            if not stage.is_strided:
                box = _clamped(box, tiled[source].shape, name)
            wanted.setdefault(source, []).append(Region(box, steps.absent))
    found.steps.reverse()
    found.cells.pop(root, None)
    return found


def _read_box(reads: Sequence[Reference], spans: Sequence[Span]) -> list[Span]:
    box = []
    for forms in zip(*(read.coordinates for read in reads), strict=True):
        # The reads of a stencil differ only in their constants.
        constants: dict[tuple[tuple[int, Dim], ...], list[Dim]] = {}
        for terms, constant in forms:
            constants.setdefault(terms, []).append(constant)
        lows, highs = [], []
        for terms, offsets in constants.items():
            low, high = span_of(Form(terms), spans)
            lows.append(low + least(*offsets))
            highs.append(high + most(*offsets))
        box.append((least(*lows), most(*highs)))
    return box


def _clamped(box: Sequence[Span], shape: Sequence[Dim], name: Namer) -> list[Span]:
    """A tile that reads only padding gets the nearest cells."""
    clamped = []
    for (low, high), size in zip(box, shape, strict=True):
        low = name("low", least(most(low, 0), size - 1))
        clamped.append((low, name("high", most(least(high, size - 1), low))))
    return clamped


def _hull(regions: Sequence[Region], name: Namer) -> Region:
    if len(regions) == 1:
        return regions[0]
    absences = {region.absent for region in regions}
    absent = name("absent", least(*(region.absent for region in regions)))
    spans = []
    for axis in range(len(regions[0].spans)):
        # An absent box is moved out of the way, unless all are absent.
        far = [0 if len(absences) == 1 else FAR * (region.absent - absent) for region in regions]
        low = least(*(region.spans[axis][0] + away for region, away in zip(regions, far, strict=True)))
        high = most(*(region.spans[axis][1] - away for region, away in zip(regions, far, strict=True)))
        spans.append((name("low", low), name("high", high)))
    return Region(spans, absent)
