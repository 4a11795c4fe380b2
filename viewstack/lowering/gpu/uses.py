"""The cells of earlier values that one cell of a launch's result needs, if each is computed where it is read."""

from collections.abc import Collection, Iterator, Mapping
from itertools import product
from typing import NamedTuple, cast

from viewstack.lowering.gpu.kinds import depth_loops, is_long, kept_loops
from viewstack.lowering.stages.stage import Form, Stage, loop_form

# The loops and the bends of a stage are numbered from a multiple of this, and those of the last stage from 0.
_LABELS = 2**10
_NEARBY = 4


class Use(NamedTuple):
    """A cell, in terms of the last stage's loops and of the long reductions and the bends on the way.

    Bends and conditions hide what neighbours share, so `under` has the steps of each stage on the way with any.
    """

    coordinates: tuple[Form, ...]
    under: tuple[Form, ...] = ()

    @property
    def loops(self) -> list[int | None] | None:
        """The label along each axis, if the cell is plainly theirs."""
        forms = self.coordinates
        if self.under or any(form.constant or [scale for _, scale in form.terms] not in ([], [1]) for form in forms):
            return None
        return [form.terms[0][0] if form.terms else None for form in forms]

    def moved(self, loop: int, steps: int) -> "Use":
        def move(form: Form) -> Form:
            return Form(form.terms, form.constant + form.slope({loop: steps}))

        return Use(tuple(map(move, self.coordinates)), tuple(map(move, self.under)))


def is_of_the_result(label: int) -> bool:
    return label < _LABELS


def result_use(stage: Stage) -> Use:
    return Use(tuple(loop_form(loop) if loop in kept_loops(stage) else Form() for loop in range(stage.kept)))


def uses_by(stage: Stage, number: int, steps: Use) -> Iterator[tuple[int, int, Use]]:
    """The position, the value and the cell of each read for these `steps` of its result. `number` is 1 or more."""
    own = {k: loop_form(number * _LABELS + k) for k in range(stage.kept, len(stage.extents) + len(stage.bends))}
    own |= {loop: Form() for loop in range(stage.kept, len(stage.extents)) if stage.extents[loop] == 1}
    under = steps.under if stage.is_strided else (*steps.under, *steps.coordinates)
    unrolled = () if is_long(stage) else depth_loops(stage)
    for taps in product(*(range(cast(int, stage.extents[loop])) for loop in unrolled)):
        forms = own | dict(enumerate(steps.coordinates)) | {k: Form((), t) for k, t in zip(unrolled, taps, strict=True)}
        for position, read in enumerate(stage.reads):
            if read.value is not None:
                yield position, read.value, Use(tuple([_composed(form, forms) for form in read.coordinates]), under)


def _composed(form: Form, forms: Mapping[int, Form]) -> Form:
    scales, constant = dict[int, int](), form.constant
    for number, scale in form.terms:
        constant += scale * forms[number].constant
        for label, inner in forms[number].terms:
            scales[label] = scales.get(label, 0) + cast(int, scale * inner)
    return Form(tuple(sorted(scales.items())), constant)


def count_for(uses: Collection[Use], loop: int, results: int) -> int:
    """How many cells so many neighbouring results along a loop need."""
    return len({use.moved(loop, steps) for use in uses for steps in range(results)})


def has_halo(uses: Collection[Use], loop: int) -> bool:
    """Whether nearby results share a cell that moves along the loop."""
    moving = [use for use in uses if use.moved(loop, 1) != use] if len(uses) > 1 else []
    return any(use.moved(loop, steps) in uses for steps in range(1, _NEARBY) for use in moving)
