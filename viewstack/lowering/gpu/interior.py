"""Loop partitioning for a launch: the box of its result within which no stage meets padding or turns at an edge."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from viewstack.lowering.gpu.grouping import Group
from viewstack.lowering.gpu.kinds import size_of, whole_spans
from viewstack.lowering.stages.bounds import Span, infer_bounds
from viewstack.lowering.stages.runs import couplings, straight_run
from viewstack.lowering.stages.stage import Form, Reference, Stage

_WIDTHS = (1, 2, 4, 8, 16, 32)


class Interior(NamedTuple):
    """So many steps from each end of some loops, the `stages` do what the group's do."""

    borders: dict[int, int]
    stages: tuple[Stage, ...]


def interior_of(group: Group, loops: Sequence[int]) -> Interior:
    """Only these `loops` may have borders. A stage that is not straight within any keeps its bends."""
    root = group.stages[-1]

    def within(borders: dict[int, int]) -> tuple[Stage, ...]:
        tile = [(borders.get(k, 0), high - borders.get(k, 0)) for k, (_, high) in enumerate(whole_spans(root))]
        tiled = {stage.result: group.values[stage.result] for stage in group.stages[:-1]}
        regions = infer_bounds(group.stages, tiled, tile, [()] * len(group.stages))
        return tuple(_straight(stage, steps.spans) for stage, steps in zip(group.stages, regions.steps, strict=True))

    def straight(borders: dict[int, int]) -> int:
        return sum(stage.is_strided for stage in within(borders))

    options = [{loop: width for loop in loops if size_of(root, [loop]) > 4 * width} for width in _WIDTHS]
    borders = max([{}, *options], key=straight)
    for loop in list(borders):
        fewer = {other: width for other, width in borders.items() if other != loop}
        borders = fewer if straight(fewer) == straight(borders) else borders
    return Interior(borders, within(borders))


def _straight(stage: Stage, steps: Sequence[Span]) -> Stage:
    """With no bends and no conditions, if these steps are one real run."""
    if stage.is_strided or stage.formula.is_indexed or any(len(loops) > 1 for loops in couplings(stage)):
        return stage
    values, slopes, room = straight_run(stage, steps)
    if cast(int, room) < 0:
        return stage

    def line(form: Form) -> Form:
        terms = tuple((loop, slope) for loop, moved in enumerate(slopes) if (slope := form.slope(moved)) != 0)
        return Form(terms, form.at(values) - Form(terms).at([low for low, _ in steps]))

    *reads, write = (Reference(own.value, tuple(map(line, own.coordinates)), own.flat) for own in stage.references)
    return stage._replace(reads=tuple(reads), write=write, bends=())
