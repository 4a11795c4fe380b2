"""Which values of a graph are computed by stages. The others have a plan for each node."""

from math import prod
from typing import cast

from viewstack.backends.cpu import target as targets
from viewstack.errors import ShapeError
from viewstack.graph.builder import GraphBuilder
from viewstack.graph.dtypes import CELL_TYPES, can_read_as
from viewstack.graph.elementwise.expressions import FIRST
from viewstack.graph.nodes import Graph, Node, written_shape
from viewstack.graph.passes import rewritten
from viewstack.lowering.pipeline.factoring import writes_a_box
from viewstack.views.construct import whole

# A product with fewer rows or columns than this has little for register tiles to reuse.
_FEWEST_REUSED = 4
_MANY_CHANNELS, _DEEP = 16, 64
_SMALL_BYTES = 2**16


def with_plain_scatters(graph: Graph) -> Graph:
    """Only a stage computes a node that is not plain. So if no stage can write its target, a plain node does that."""
    others = {node.result for node in graph.nodes if not node.is_plain and node.reduction != "lookup"}
    others = {value for value in others if not all(map(_has_stage_target, graph.writers[value]))}

    def rewrite(builder: GraphBuilder, node: Node) -> Node:
        if node.result not in others or node.is_plain:
            return node
        dtype, target = node.final_type, node.target
        own = builder.target(dtype, target.labels, whole(target.shape))
        builder.add(node._replace(target=own, accumulates=False))
        return Node(target, dtype, (own,), accumulates=node.accumulates)

    return rewritten(graph, rewrite) if others else graph


def staged_values(graph: Graph, reused: bool) -> set[int]:
    """A plain copy, reduction or product with no such neighbour has tuned kernels of its own, and keeps them."""
    if all(map(_is_tuned, graph.nodes)) and len(graph.writers) == 1 and not reused:
        return set()
    able = set()
    for value, nodes in graph.writers.items():
        if any(node.reduction == "lookup" for node in nodes):
            continue
        if all(_has_stage_target(node) and _has_stage_types(node, graph) for node in nodes):
            if not (all(node.is_plain for node in nodes) and any(map(_multiplies_matrices, nodes))):
                able.add(value)
        elif not all(node.is_plain for node in nodes):
            raise ShapeError(
                f"value {value} needs a conversion that is not generated here, such as of float16 with no F16C"
            )
    links = [(node.result, own.value) for node in graph.nodes for own in node.reads if own.value not in graph.outputs]
    linked = {cast(int, value) for link in links if able.issuperset(link) for value in link}
    staged = {value for value in able if value in linked or not all(map(_is_tuned, graph.writers[value]))}
    # NumPy would make a small copy, and a plan each part of a large one. A stage is quicker to call.
    copies = {value for value in able if reused and all(node.only_moves for node in graph.writers[value])}
    small = {value for value in copies if prod(graph.shapes[value]) * graph.dtypes[value].itemsize < _SMALL_BYTES}
    return staged | small | {value for value in copies if len(graph.writers[value]) > 1}


def _is_tuned(node: Node) -> bool:
    return node.is_plain and (node.body == FIRST or node.multiplies)


def _has_stage_target(node: Node) -> bool:
    if node.accumulates or node.target.boundary:
        return False
    return 0 in node.target.shape or writes_a_box(node.target, written_shape(node))


def _has_stage_types(node: Node, graph: Graph) -> bool:
    """Without an instruction for float16, LLVM would call a missing library."""
    if node.is_plain and any(own.value is None for own in node.reads):
        return False
    stored = [graph.dtypes[own.value] for own in (*node.reads, node.target) if own.value is not None]
    names = {own.name for own in (*stored, node.dtype, *node.operand_types, *node.extra_types)}
    names.update(term.dtype for term in node.body + node.epilogue if term.dtype)
    if not names <= set(CELL_TYPES) or ("float16" in names and len(names) > 1 and not targets.host().converts_float16):
        return False
    return not node.is_plain or all(can_read_as(dtype, node.dtype) for dtype in stored[:-1])


def _multiplies_matrices(node: Node) -> bool:
    if not node.multiplies:
        return False
    a, b = ({label for label in own.labels if own.moves_along(label)} for own in node.operands[:2])
    rows, columns, batch = (
        prod(node.sizes[k] for k in node.target.labels if k in side) for side in (a - b, b - a, a & b)
    )
    depth = prod(node.sizes[k] for k in node.reduced)
    if min(rows, columns) >= (2 if depth >= _DEEP and max(rows, columns) >= _FEWEST_REUSED else _FEWEST_REUSED):
        return True
    # A depthwise layer reuses its weights from row to row, with the channels in the lanes.
    return rows >= _FEWEST_REUSED and batch >= _MANY_CHANNELS and _is_a_layer(node)


def _is_a_layer(node: Node) -> bool:
    """Whether it has the weights of a convolution with its channels last: a group, a filter, a channel and taps."""
    patches, weights = node.operands[:2]
    return len(weights.labels) > 3 and node.target.labels[-2:] == weights.labels[:2] and len(patches.labels) > 4
