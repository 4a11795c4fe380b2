"""The planner: a job as a nest of loops, split until the divisions in its index expressions vanish."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple, cast

from viewstack.errors import ShapeError
from viewstack.expr.core import Symbol, sorted_terms
from viewstack.expr.facts import Facts
from viewstack.expr.walk import calls_in
from viewstack.jobs.job import Job, Operand
from viewstack.kernels.layout import Layout, row_major_strides
from viewstack.views.binding import bind_all
from viewstack.views.construct import assemble
from viewstack.views.draft import Draft
from viewstack.views.indexing import Access, access
from viewstack.views.sources import check_source
from viewstack.views.splitting import Splitting
from viewstack.views.stack import Stack


class Loop(NamedTuple):
    variable: Symbol
    extent: int


class Nest:
    """Each label of a job as loops, outermost first, and what each operand reads in terms of them.

    With a layout, an operand's offsets count `unit`s of its array's memory. Without one, they are source offsets.
    """

    def __init__(self, job: Job, layouts: Sequence[Layout | None]) -> None:
        stacks = [_checked(operand, layout) for operand, layout in zip(job.operands, layouts, strict=True)]
        self.sizes = _label_sizes(job, stacks)
        self._splitting = Splitting(self.sizes)
        while True:
            self.accesses = [
                access(stack.levels, [self._splitting.index(label) for label in operand.labels], Facts())
                for stack, operand in zip(stacks, job.operands, strict=True)
            ]
            values = [value for read in self.accesses for value in (read.offset, *read.conditions)]
            if not self._splitting.refine(values, Facts()):
                return

    def loops(self, labels: Iterable[int]) -> list[Loop]:
        return [Loop(variable, cast(int, extent)) for variable, extent in self._splitting.loops(labels)]

    def strides(self, steps: dict[int, int], labels: Iterable[int]) -> tuple[int, ...]:
        """The step along each loop of `labels`, given the step along each label."""
        extents = {label: [loop.extent for loop in self.loops([label])] for label in labels}
        return tuple(stride for label in extents for stride in row_major_strides(extents[label], steps[label]))


class Affine(NamedTuple):
    """An access with no division. Each vector holds the offset, then each condition."""

    constant: tuple[int, ...]
    steps: tuple[tuple[int, ...], ...]


def as_affine(read: Access, loops: Sequence[Loop]) -> Affine | None:
    values = [read.offset, *read.conditions]
    if calls_in(values):
        return None
    terms = [dict(sorted_terms(value)) for value in values]
    steps = (tuple(row.get((loop.variable,), 0) for row in terms) for loop in loops)
    return Affine(tuple(row.get((), 0) for row in terms), tuple(steps))


def _checked(operand: Operand, layout: Layout | None) -> Stack:
    """The operand's concrete stack, checked against its array and with the array's strides as a last level."""
    stack = bind_all(operand.view, dict(operand.bindings))
    assemble(Draft(), stack.levels, stack.source)
    if len(operand.labels) != len(stack.shape):
        raise ShapeError(f"{len(operand.labels)} labels do not fit a view of shape {stack.shape}")
    if layout is None:
        return stack
    check_source(stack, layout.shape)
    return stack._replace(levels=(layout.level(), *stack.levels)) if prod(layout.shape) else stack


def _label_sizes(job: Job, stacks: Sequence[Stack]) -> dict[int, int]:
    sizes: dict[int, int] = {}
    for operand, stack in zip(job.operands, stacks, strict=True):
        for label, size in zip(operand.labels, cast(tuple[int, ...], stack.shape), strict=True):
            if sizes.setdefault(label, size) != size:
                raise ShapeError(f"label {label} has both sizes {sizes[label]} and {size}")
    if len(set(job.labels)) < len(job.labels) or tuple(map(sizes.get, job.labels)) != job.shape:
        raise ShapeError(f"the operands do not give a result of shape {job.shape} with labels {job.labels}")
    return sizes
