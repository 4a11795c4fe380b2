"""A circular boundary around a large computed value. A tile at one edge would need a box that reaches the other.

So each margin is computed by itself, from whatever it needs, and stored.
"""

from collections.abc import Sequence

from viewstack.expr.core import Dim, product
from viewstack.graph.boundary import Boundary
from viewstack.graph.builder import GraphBuilder
from viewstack.graph.nodes import Graph, Node, Operand
from viewstack.graph.passes import rewritten, with_one_layer
from viewstack.lowering.hints import Hints
from viewstack.views.construct import whole
from viewstack.views.stack import Level, Stack

# A smaller value is simply stored, and so is one whose margins would be more than this share of it.
_LARGE_BYTES, _THIN = 2**22, 0.25


def _is_worth_margins(operand: Operand, graph: Graph, hints: Hints) -> bool:
    """For a layer with a circular boundary, on a computed value."""
    assert operand.value is not None
    assert operand.boundary is not None
    shape = graph.shapes[operand.value]
    cells = hints(product(shape))
    if cells * graph.dtypes[operand.value].itemsize < _LARGE_BYTES or operand.value in graph.outputs:
        return False
    return isinstance(operand.source, Operand) or hints(product(operand.boundary.around(shape))) < (1 + _THIN) * cells


def margins_apart(graph: Graph, hints: Hints) -> tuple[Graph, frozenset[int]]:
    """With the new values that are margins."""

    def needs_margins(layer: Operand, graph: Graph) -> bool:
        wraps = layer.boundary is not None and layer.boundary.mode == "circular" and layer.value in graph.writers
        return wraps and _is_worth_margins(layer, graph, hints)

    if not any(needs_margins(layer, graph) for node in graph.nodes for read in node.reads for layer in read.layers):
        return graph, frozenset()
    flat, extended, margins = with_one_layer(graph), dict[tuple[int, Boundary], int](), set[int]()

    def rewrite(builder: GraphBuilder, node: Node) -> Node:
        def apart(operand: Operand) -> Operand:
            if operand.value is None or operand.boundary is None or not needs_margins(operand, flat):
                return operand
            key = operand.value, operand.boundary
            if key not in extended:
                extended[key] = _extended(builder, flat, *key, margins)
            return operand._replace(source=extended[key], boundary=None)

        return node.with_reads(apart)

    return rewritten(flat, rewrite), frozenset(margins)


def _extended(builder: GraphBuilder, graph: Graph, value: int, boundary: Boundary, margins: set[int]) -> int:
    """The value with its boundary, put together from itself and from the margins of each axis in turn."""
    dtype, shape = graph.dtypes[value], graph.shapes[value]
    cells, labels, parts = whole(boundary.around(shape)), tuple(range(len(shape))), []
    box: list[tuple[Dim, Dim]] = [(0, size) for size in cells.shape]
    for axis, ((before, after), size) in enumerate(zip(boundary.widths, shape, strict=True)):
        for start, width in ((0, before), (before + size, after)):
            if width:
                view = _part(cells, (*box[:axis], (start, width), *box[axis + 1 :]))
                margin = builder.target(dtype, labels, whole(view.shape))
                margins.add(builder.add(Node(margin, dtype, (Operand(value, view, labels, boundary=boundary),))))
                parts.append((view, margin))
        box[axis] = before, size
    target = builder.target(dtype, labels)
    for view, part in (*parts, (_part(cells, box), Operand(value, whole(shape), labels))):
        result = builder.add(Node(target._replace(view=view), dtype, (part,)))
    return result


def _part(view: Stack, box: Sequence[tuple[Dim, Dim]]) -> Stack:
    """Of a whole value, from a start and a size for each axis."""
    pairs = list(zip(view.levels[0].axes, box, strict=True))
    offset = sum(axis.stride * start for axis, (start, _) in pairs)
    return view._replace(levels=(Level(tuple(axis._replace(size=size) for axis, (_, size) in pairs), offset),))
