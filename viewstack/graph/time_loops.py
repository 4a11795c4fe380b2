"""A graph's time loops as a tree of straight sections, and what they must keep to."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from viewstack import limits
from viewstack.errors import ShapeError
from viewstack.expr.core import Dim, product
from viewstack.graph.nodes import Graph, Node, Operand, TimeLoop
from viewstack.views.construct import whole
from viewstack.views.stack import Shape, Stack


class Repeated(NamedTuple):
    loop: TimeLoop
    body: "Sequence[Section]"


# Nodes that run one after another, or a loop.
Section: TypeAlias = list[Node] | Repeated


def row_of(count: int, shape: Shape, turn: int = 0) -> Stack:
    """Of a value that has a row of this shape for each turn."""
    view = whole(shape, (count, *shape))
    offset: Dim = turn * product(shape)
    return view._replace(levels=(view.levels[0]._replace(offset=offset),))


def sections_of(graph: Graph) -> Sequence[Section]:
    """Straight sections and loops take turns, from a straight one to a straight one."""
    ends = {node.result: position + 1 for position, node in enumerate(graph.nodes)}
    starting: dict[int, TimeLoop] = {}
    for loop in graph.time_loops:
        if not loop.entering or not ends.keys() >= {*loop.entering, loop.last}:
            raise ShapeError("a time loop must carry or slice a value, and name only computed ones")
        starting[max(ends[value] for value in loop.entering)] = loop

    def between(start: int, stop: int, depth: int) -> list[Section]:
        limits.check(depth, limits.LOOP_DEPTH, "the nesting of time loops")
        found, position = list[Section](), start
        while position < stop:
            position += 1
            if position in starting:
                loop = starting.pop(position)
                if not position < ends[loop.last] <= stop:
                    raise ShapeError("a time loop must have nodes, and lie inside any loop that it starts in")
                body = between(position, ends[loop.last], depth + 1)
                found += list(graph.nodes[start:position]), Repeated(loop, body)
                start = position = ends[loop.last]
        return [*found, list(graph.nodes[start:stop])]

    sections = between(0, len(graph.nodes), 0)
    if len(list(loops_in(sections))) < len(graph.time_loops):
        raise ShapeError("two time loops start at one node")
    return sections


def loops_in(sections: Sequence[Section]) -> Iterator[Repeated]:
    for section in sections:
        if isinstance(section, Repeated):
            yield section
            yield from loops_in(section.body)


def straight_sections(sections: Sequence[Section]) -> Iterator[list[Node]]:
    for section in sections:
        if isinstance(section, Repeated):
            yield from straight_sections(section.body)
        else:
            yield section


def nodes_in(sections: Sequence[Section]) -> list[Node]:
    return [node for nodes in straight_sections(sections) for node in nodes]


def count_runs(sections: Sequence[Section]) -> int:
    """Those of all the nodes, in all the turns."""
    return sum(
        len(section) if isinstance(section, list) else section.loop.turns * count_runs(section.body)
        for section in sections
    )


def _written_directly(sections: Sequence[Section]) -> set[int]:
    return {node.result for section in sections if isinstance(section, list) for node in section}


def check_time_loops(graph: Graph) -> None:
    """Generated code steps through the rows and the buffers of a loop by these shapes."""
    sections = sections_of(graph)
    limits.check(count_runs(sections), limits.LOOP_RUNS, "the number of kernels that the time loops run")
    written = [value for nodes in straight_sections(sections) for value in {node.result for node in nodes}]
    if len(written) > len(graph.writers):
        raise ShapeError("a time loop may not start or end among the nodes of one value")
    named = [value for loop in graph.time_loops for value in {*loop.entering, *dict(loop.carried).values()}]
    named += (value for loop in graph.time_loops for value in loop.stacked)
    if len(set(named)) < len(named) or not set(named).isdisjoint(graph.outputs):
        raise ShapeError("a value that a time loop names has no other part in one, and is no output")
    for level in (sections, *(repeated.body for repeated in loops_in(sections))):
        for before, section in pairwise(level):
            if isinstance(section, Repeated):
                _check_loop(section, _written_directly([before]), graph)


def _check_loop(repeated: Repeated, written_before: set[int], graph: Graph) -> None:
    (loop, body), shapes = repeated, graph.shapes
    if loop.turns < 2 or not written_before.issuperset(loop.entering) or len(set(loop.entering)) < len(loop.entering):
        raise ShapeError("a time loop has several turns, and what enters it is distinct and written just before it")
    rings, inside = loop.rings, _written_directly(body)
    if sum(len(ring) - 1 for ring in rings) != len(loop.carried) or not inside.issuperset(ring[-1] for ring in rings):
        raise ShapeError("each value that a time loop carries must come from a distinct one that it computes")
    if any((graph.dtypes[old], shapes[old]) != (graph.dtypes[new], shapes[new]) for old, new in loop.carried):
        raise ShapeError("what a time loop carries must keep its dtype and its shape")
    for value in loop.sliced:
        node, *others = graph.writers[value]
        rows = node.operands[0].source if node.only_moves and not others else None
        if not (isinstance(rows, int) and shapes.get(rows) == (loop.turns, *shapes[value])) or rows in loop.entering:
            raise ShapeError("what a time loop slices must be a copy of a computed value with a row for each turn")
        is_plain = node.operands[0].boundary is None and node.operands[0].labels == node.target.labels
        is_plain = is_plain and graph.dtypes[rows] == node.dtype == graph.dtypes[value]
        if not (is_plain and _is_first_row(node.operands[0], loop) and _is_in_order(node.target)):
            raise ShapeError("what a time loop slices must be the first row as it is")
    reads, all_reads = (
        Counter(read.value for node in nodes for read in node.reads) for nodes in (nodes_in(body), graph.nodes)
    )
    if any(reads[value] != all_reads[value] for value in loop.sliced):
        raise ShapeError("what a time loop slices is read only in that loop")
    for value in loop.stacked:
        writers = graph.writers[value] if value in inside else []
        if len(writers) != 1 or reads[value] or not (writers[0].sets and _is_first_row(writers[0].target, loop)):
            raise ShapeError("a time loop sets the first row of what it stacks, by one node, and does not read it")


def _is_first_row(operand: Operand, loop: TimeLoop) -> bool:
    return operand.view.source == (loop.turns, *operand.view.shape) and _is_in_order(operand)


def _is_in_order(operand: Operand) -> bool:
    return 0 in operand.view.shape or operand.view.levels == whole(operand.view.shape).levels
