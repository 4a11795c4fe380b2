"""A reduction in two stages: one to partial results, and one that combines them."""

from viewstack.graph.dtypes import long_sum_dtype
from viewstack.graph.elementwise.expressions import FIRST, TOTAL
from viewstack.graph.layout import Vector
from viewstack.graph.nodes import Node, Operand
from viewstack.views.construct import whole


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
