"""A piece of a concrete node: the same loop nest on a range of some of its labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from viewstack.graph.dtypes import DType
from viewstack.graph.nodes import Graph, Node, Operand
from viewstack.views.analysis.footprint import Ranges
from viewstack.views.analysis.sharding import over_box, shrunk
from viewstack.views.construct import whole

Spans: TypeAlias = Mapping[int, tuple[int, int]]


def box_of(operand: Operand, spans: Spans) -> Ranges:
    return tuple(spans.get(label, (0, size)) for label, size in zip(operand.labels, operand.shape, strict=True))


def alone(node: Node, dtypes: Sequence[DType]) -> Graph:
    """A graph of just this node, with an input for each of its reads. `dtypes` are those of the graph it is from."""
    values = [operand.value for operand in node.reads if operand.value is not None]
    numbers = iter(range(len(values)))
    own = node.with_reads(lambda each: each._replace(source=next(numbers)) if isinstance(each.source, int) else each)
    own = own._replace(target=node.target._replace(source=len(values)))
    return Graph(tuple(dtypes[value] for value in (*values, node.result)), len(values), (own,), (len(values),))


def restricted(graph: Graph, spans: Spans, boxes: Mapping[int, Ranges | None]) -> Graph:
    """A piece of a graph from `alone`. A value in `boxes` is an array of only that box, with any boundary written in.

    A result that is not in `boxes` has an axis for each label.
    """

    def cut(operand: Operand) -> Operand:
        if isinstance(operand.source, int) and operand.source in boxes:
            view = over_box(operand.view, box_of(operand, spans), boxes[operand.source])
            return operand._replace(view=view, boundary=None)
        return operand._replace(view=shrunk(operand.view, box_of(operand, spans)))

    (node,) = graph.nodes
    lengths = tuple(stop - start for start, stop in box_of(node.target, spans))
    target = cut(node.target) if node.result in boxes else node.target._replace(view=whole(lengths))
    piece = node._replace(target=target, operands=tuple(map(cut, node.operands)), extras=tuple(map(cut, node.extras)))
    return replace(graph, nodes=(piece,))
