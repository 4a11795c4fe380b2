"""A piece of a concrete graph: the same loop nests on a range of their labels, over boxes of the values."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias, cast

from viewstack.graph.boundary import Boundary
from viewstack.graph.layout import Vector
from viewstack.graph.nodes import Graph, Operand
from viewstack.graph.passes import compacted
from viewstack.views.analysis.footprint import Ranges
from viewstack.views.analysis.sharding import over_box, shrunk
from viewstack.views.construct import whole

Spans: TypeAlias = Mapping[int, tuple[int, int]]


class Cut(NamedTuple):
    """The spans of the nodes at some positions, and the box that is held of some values, or None for no cell.

    An input with no box is whole, and a result with none has an axis for each label.
    """

    spans: Mapping[int, Spans]
    boxes: Mapping[int, Ranges | None]


def box_of(operand: Operand, spans: Spans) -> Ranges:
    return tuple(spans.get(label, (0, size)) for label, size in zip(operand.labels, operand.shape, strict=True))


def restricted(graph: Graph, cut: Cut) -> Graph:
    """The graph of a piece. An operand on a box has one layer."""

    def piece(operand: Operand, spans: Spans) -> Operand:
        if not isinstance(operand.source, int) or operand.source not in cut.boxes:
            return operand._replace(view=shrunk(operand.view, box_of(operand, spans)))
        box, boundary = cut.boxes[operand.source], None
        if box is not None and operand.boundary is not None:
            box, boundary = _with_edges(box, operand.boundary, cast(Vector, operand.view.source))
        return operand._replace(view=over_box(operand.view, box_of(operand, spans), box), boundary=boundary)

    nodes = []
    for position, spans in sorted(cut.spans.items()):
        node = graph.nodes[position]
        lengths = tuple(stop - start for start, stop in box_of(node.target, spans))
        target = piece(node.target, spans) if node.result in cut.boxes else node.target._replace(view=whole(lengths))
        operands, extras = (tuple(piece(own, spans) for own in group) for group in (node.operands, node.extras))
        nodes.append(node._replace(target=target, operands=operands, extras=extras))
    return compacted(graph.dtypes, range(graph.inputs), nodes, graph.outputs)


def _with_edges(box: Ranges, boundary: Boundary, around: Vector) -> tuple[Ranges, Boundary | None]:
    """A box keeps the boundary on the sides where it reaches the edge. Its range is then one of `around`."""
    ranges, widths = [], []
    for (start, stop), (before, after), size in zip(box, boundary.widths, boundary.inside(around), strict=True):
        widths.append((before * (start == 0), after * (stop == size)))
        ranges.append((start + before - widths[-1][0], stop + before + widths[-1][1]))
    return tuple(ranges), boundary._replace(widths=tuple(widths)) if any(map(any, widths)) else None
