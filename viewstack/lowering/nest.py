"""The planner: a job as a nest of loops, split until the divisions in its index expressions vanish."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import cast

from viewstack.errors import ShapeError
from viewstack.expr.core import Dim
from viewstack.expr.division import divide
from viewstack.expr.facts import Facts, clamp, maximum, minimum
from viewstack.graph.job import Boundary, Job, Operand
from viewstack.graph.layout import Layout, Vector, row_major_strides
from viewstack.lowering.access_map import AccessMap
from viewstack.views.binding import bind_all, check_source
from viewstack.views.construct import assemble
from viewstack.views.draft import Draft
from viewstack.views.index.indexing import Access, access, as_indices, index_variables, unravel
from viewstack.views.index.splitting import Splitting
from viewstack.views.stack import Stack


class Nest:
    """Each label of some operands as loops, outermost first, and what each operand reads in terms of them.

    With a layout, an operand's offsets count the bytes of its array's memory. Without one, they are source offsets.
    """

    def __init__(self, operands: Sequence[Operand], layouts: Sequence[Layout | None]) -> None:
        stacks = [checked_stack(operand, layout) for operand, layout in zip(operands, layouts, strict=True)]
        self.sizes = _label_sizes(operands, stacks)
        splitting = Splitting(self.sizes)
        while True:
            accesses = [
                _access(stack, [splitting.index(label) for label in operand.labels], layout, operand.boundary)
                for stack, operand, layout in zip(stacks, operands, layouts, strict=True)
            ]
            values = [value for read in accesses for value in (read.offset, *read.conditions)]
            if not splitting.refine(values, Facts()):
                break
        loops = splitting.loops(self.sizes)
        self._labels = [label for label in self.sizes for _ in splitting.loops([label])]
        self.extents = cast(Vector, tuple(loop.extent for loop in loops))
        self.access_maps = [AccessMap(read, [loop.variable for loop in loops]) for read in accesses]

    def loops(self, labels: Iterable[int]) -> list[int]:
        return [loop for label in labels for loop, owner in enumerate(self._labels) if owner == label]

    def strides(self, labels: Sequence[int], steps: Sequence[int]) -> Vector:
        """The step along every loop, given the step along some labels."""
        strides = [0] * len(self.extents)
        for label, step in zip(labels, steps, strict=True):
            loops = self.loops([label])
            for loop, stride in zip(loops, row_major_strides([self.extents[k] for k in loops], step), strict=True):
                strides[loop] = stride
        return tuple(strides)

    def check_result(self, job: Job) -> None:
        if len(set(job.labels)) < len(job.labels) or tuple(map(self.sizes.get, job.labels)) != job.shape:
            raise ShapeError(f"the operands do not give a result of shape {job.shape} with labels {job.labels}")


def read_axes(stack: Stack, layout: Layout, boundary: Boundary | None) -> AccessMap:
    """What a checked stack reads, with one loop for each of its axes."""
    variables = index_variables(stack)
    return AccessMap(_access(stack, as_indices(variables), layout, boundary), variables)


def checked_stack(operand: Operand, layout: Layout | None) -> Stack:
    """The operand's concrete stack, checked against its array."""
    stack = bind_all(operand.view, dict(operand.bindings))
    assemble(Draft(), stack.levels, stack.source)
    if len(operand.labels) != len(stack.shape):
        raise ShapeError(f"{len(operand.labels)} labels do not fit a view of shape {stack.shape}")
    if layout is not None:
        check_source(stack, operand.boundary.around(layout.shape) if operand.boundary else layout.shape)
    return stack


def _access(stack: Stack, indices: Sequence[Dim], layout: Layout | None, boundary: Boundary | None) -> Access:
    facts = Facts()
    if layout is None or not prod(layout.shape):
        return access(stack.levels, indices, facts)
    if boundary is None:
        return access((layout.level(), *stack.levels), indices, facts)
    flat, conditions = access(stack.levels, indices, facts)
    offset: Dim = -layout.reach()[0]
    digits = unravel(flat, boundary.around(layout.shape), facts)
    for digit, size, stride, widths in zip(digits, layout.shape, layout.strides, boundary.widths, strict=True):
        offset += stride * (_folded(digit - widths[0], size, boundary.mode, facts) if any(widths) else digit)
    return Access(offset, conditions)


def _folded(position: Dim, size: int, mode: str, facts: Facts) -> Dim:
    """The cell of an axis that a position in its boundary repeats."""
    if mode == "replicate":
        return clamp(position, size - 1, facts)
    if mode == "circular":
        return divide(position, size, facts)[1]
    edge_twice = int(mode == "symmetric")
    position = maximum(position, -edge_twice - position, facts)
    return minimum(position, 2 * (size - 1) + edge_twice - position, facts)


def _label_sizes(operands: Sequence[Operand], stacks: Sequence[Stack]) -> dict[int, int]:
    sizes: dict[int, int] = {}
    for operand, stack in zip(operands, stacks, strict=True):
        for label, size in zip(operand.labels, cast(Vector, stack.shape), strict=True):
            if sizes.setdefault(label, size) != size:
                raise ShapeError(f"label {label} has both sizes {sizes[label]} and {size}")
    return sizes
