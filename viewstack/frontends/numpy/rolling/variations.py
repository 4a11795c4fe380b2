"""What may differ between the turns of a loop: where a view starts, and the numbers in an expression."""

from collections.abc import Sequence
from typing import NamedTuple

from viewstack.expr.core import Dim
from viewstack.frontends.numpy.steps import Form
from viewstack.graph.nodes import Node, Operand
from viewstack.views.stack import Axis, Stack


class Variation(NamedTuple):
    """Forms with one `pattern` differ only in the `offsets` of their reads, and in the text of their `numbers`."""

    pattern: object
    offsets: tuple[Dim, ...]
    numbers: tuple[str, ...]


def variation_of(form: Form) -> Variation:
    nodes = [node._replace(operands=tuple(map(from_zero, node.operands))) for node in form.nodes]
    offsets = tuple(read.view.levels[0].offset for read in form.reads)
    if not takes_numbers(form):
        return Variation((form.dtype, *nodes), offsets, ())
    (node,) = nodes
    body = tuple(term._replace(leaf="") if term.op == "constant" else term for term in node.body)
    numbers = tuple(str(term.leaf) for term in node.body if term.op == "constant")
    return Variation((form.dtype, node._replace(body=body)), offsets, numbers)


def takes_numbers(form: Form) -> bool:
    """Whether a number in it could as well be an operand."""
    node: Node = form.nodes[0]
    return len(form.nodes) == 1 and not (node.reduction or node.accumulates)


def can_slide(read: Operand) -> bool:
    level = read.view.levels[0]
    is_strided = not (level.swizzle or any(axis.padded for axis in level.axes))
    return isinstance(read.source, int) and read.boundary is None and is_strided


def from_zero(read: Operand) -> Operand:
    return read._replace(view=starting_at(read.view, 0)._replace(guards=())) if can_slide(read) else read


def starting_at(view: Stack, offset: Dim) -> Stack:
    return view._replace(levels=(view.levels[0]._replace(offset=offset), *view.levels[1:]))


def even_count(starts: Sequence[Dim]) -> int:
    """How many of the first of several are evenly spaced."""
    step = starts[1] - starts[0]
    return next((k for k, start in enumerate(starts) if start != starts[0] + k * step), len(starts))


def grid_of(starts: Sequence[Dim]) -> list[Axis] | None:
    """The axes that step through these offsets from the first, if any do."""
    grid: list[Axis] = []
    while len(starts) > 1:
        step, count = starts[1] - starts[0], even_count(starts)
        if list(starts) != [start + k * step for start in starts[::count] for k in range(count)]:
            return None
        starts, grid = starts[::count], [Axis(count, step), *grid]
    return grid
