"""A reduction in two stages: one to partial results, and one that combines them."""

from math import prod

import numpy as np

from viewstack.graph.builder import GraphBuilder
from viewstack.graph.dtypes import long_sum_dtype, neutral
from viewstack.graph.elementwise.expressions import FIRST, TOTAL
from viewstack.graph.layout import Vector
from viewstack.graph.nodes import Graph, Node, Operand
from viewstack.graph.passes import rewritten, with_joined_views
from viewstack.views.construct import whole
from viewstack.views.view import View, stack_of

# A result with few cells is reached in two stages, through this many partial ones.
_FEW_RESULTS, _MANY_CELLS, _PARTIAL = 16, 2**15, 1024


def with_enough_results(graph: Graph) -> Graph:
    """For a back end whose lanes and threads run only along the result."""
    return rewritten(rewritten(graph, _in_two_stages), with_joined_views)


def _in_two_stages(builder: GraphBuilder, node: Node) -> Node:
    """The first stage reduces all but the last long axis, or all but runs of it."""
    if not (node.reduction and node.body == FIRST and node.is_plain and 0 < prod(node.target.shape) < _FEW_RESULTS):
        return node
    operand, sizes = node.operands[0], node.sizes
    long = [label for label in node.reduced if sizes[label] >= _FEW_RESULTS and operand.labels.count(label) == 1]
    if not long or len(node.operands) > 1 or prod(sizes[label] for label in node.reduced) < _MANY_CELLS:
        return node
    node = node.computed_in(long_sum_dtype(node.dtype)) if node.reduction == "sum" else node
    operand, label, size = node.operands[0], long[-1], sizes[long[-1]]
    if size > 4 * _PARTIAL:
        axis, labels = operand.labels.index(label), list(operand.labels)
        cut = View.contiguous(operand.shape).pad([(0, -size % _PARTIAL if other == label else 0) for other in labels])
        labels.insert(axis, max(sizes) + 1)
        nothing, size = np.array(neutral(str(node.reduction), node.dtype), node.dtype).tobytes(), _PARTIAL
        operand = Operand(operand, stack_of(cut.reshape((-1, size), axes=(axis, axis + 1))), tuple(labels), nothing)
    partials = builder.target(node.dtype, (*node.target.labels, label), whole(shape := (*node.target.shape, size)))
    return combining(node, builder.add(partial_of(node, partials)._replace(operands=(operand,))), shape)


def partial_of(node: Node, target: Operand) -> Node:
    """The node without its epilogue."""
    return node._replace(target=target, extras=(), epilogue=TOTAL)


def combining(node: Node, partials: int, shape: Vector) -> Node:
    """The node that finishes a reduction from its partial results, which lie along the last axis of a value."""
    labels = (*node.target.labels, max(node.sizes) + 1)
    last = (node if node.is_plain else node.typed())._replace(
        operands=(Operand(partials, whole(shape), labels),), body=FIRST, algorithm="direct"
    )
    return last.computed_in(long_sum_dtype(node.dtype)) if node.reduction == "sum" else last
