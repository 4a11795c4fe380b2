"""A circular boundary around a large computed value. A tile at one edge would need a box that reaches the other."""

from collections.abc import Container
from math import prod

from viewstack.graph.boundary import Boundary
from viewstack.graph.builder import GraphBuilder
from viewstack.graph.nodes import Graph, Node, Operand
from viewstack.graph.passes import rewritten, with_one_layer
from viewstack.views.analysis.sharding import shrunk
from viewstack.views.construct import whole

# A smaller value is simply stored, and so is one whose margins would be more than this share of it.
_LARGE_BYTES, _THIN = 2**23, 0.25


def with_margins_apart(graph: Graph, among: Container[int]) -> tuple[Graph, set[int]]:
    """Each margin around one of these values is computed by itself, into a new value. Those are given too."""

    def wraps(operand: Operand, graph: Graph) -> bool:
        if operand.boundary is None or operand.boundary.mode != "circular" or operand.value not in graph.writers:
            return False
        cells = prod(shape := graph.shapes[operand.value])
        large = cells * graph.dtypes[operand.value].itemsize > _LARGE_BYTES and operand.value not in graph.outputs
        return large and (
            isinstance(operand.source, Operand) or prod(operand.boundary.around(shape)) < (1 + _THIN) * cells
        )

    reads = (own for node in graph.nodes for own in node.reads if own.value in among)
    if not any(wraps(layer, graph) for operand in reads for layer in operand.layers):
        return graph, set()
    flat, extended, margins = with_one_layer(graph), dict[tuple[int, Boundary], int](), set[int]()

    def extend(builder: GraphBuilder, value: int, boundary: Boundary) -> int:
        """The value with its boundary, put together from itself and from the margins of each axis in turn."""
        dtype, shape = flat.dtypes[value], flat.shapes[value]
        cells, labels, parts = whole(boundary.around(shape)), tuple(range(len(shape))), []
        box = [(0, size) for size in boundary.around(shape)]
        for axis, ((before, after), size) in enumerate(zip(boundary.widths, shape, strict=True)):
            for span in [(0, before)] * bool(before) + [(before + size, before + size + after)] * bool(after):
                view = shrunk(cells, (*box[:axis], span, *box[axis + 1 :]))
                margin = builder.target(dtype, labels, whole(view.shape))
                margins.add(builder.add(Node(margin, dtype, (Operand(value, view, labels, boundary=boundary),))))
                parts.append((view, margin))
            box[axis] = before, before + size
        target = builder.target(dtype, labels)
        for view, part in (*parts, (shrunk(cells, tuple(box)), Operand(value, whole(shape), labels))):
            result = builder.add(Node(target._replace(view=view), dtype, (part,)))
        return result

    def rewrite(builder: GraphBuilder, node: Node) -> Node:
        def apart(operand: Operand) -> Operand:
            if operand.value is None or operand.boundary is None or not wraps(operand, flat):
                return operand
            if (key := (operand.value, operand.boundary)) not in extended:
                extended[key] = extend(builder, *key)
            return operand._replace(source=extended[key], boundary=None)

        return node.with_reads(apart)

    return rewritten(flat, rewrite), margins
