"""From a graph as it was built to the concrete one that every back end plans."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from math import prod

import numpy as np

from viewstack import limits
from viewstack.errors import ShapeError
from viewstack.graph.builder import GraphBuilder
from viewstack.graph.checks import check_graph, check_operand
from viewstack.graph.dtypes import SHORT_SUM, long_sum_dtype, neutral
from viewstack.graph.elementwise import FIRST, PRODUCT, TOTAL, constant, with_total
from viewstack.graph.layout import Vector
from viewstack.graph.nodes import WHOLE, Graph, Node, Operand
from viewstack.views.analysis.inversion import most_readers
from viewstack.views.binding import bind_all
from viewstack.views.construct import assemble, whole
from viewstack.views.draft import Draft
from viewstack.views.stack import canonical_levels
from viewstack.views.view import View, stack_of

# A result with few cells is reached in two stages, through this many partial ones.
_FEW_RESULTS, _MANY_CELLS, _PARTIAL = 16, 2**15, 1024


@lru_cache(maxsize=256)
def concrete(graph: Graph) -> Graph:
    """The graph with its symbols bound, checked, and rewritten. The inputs and the outputs keep their numbers."""
    graph = replace(graph, nodes=tuple(_bound(node, dict(graph.bindings)) for node in graph.nodes), bindings=())
    check_graph(graph)
    return _accumulated_apart(rewritten(rewritten(graph, _without_empty_sum), _with_joined_views))


def with_enough_results(graph: Graph) -> Graph:
    """For a back end whose lanes and threads run only along the result."""
    return rewritten(rewritten(graph, _in_two_stages), _with_joined_views)


def with_deep_sums_added_up(graph: Graph, depth: int) -> Graph:
    """A matrix product deeper than `depth` adds to a value of its own, so a back end may take it a part at a time."""

    def rewrite(builder: GraphBuilder, node: Node) -> Node:
        if (node.reduction, node.body) != ("sum", PRODUCT) or prod(map(node.sizes.__getitem__, node.reduced)) <= depth:
            return node
        if len({frozenset(operand.labels) for operand in node.operands}) == 1:
            return node
        node, shape = node.computed_in(long_sum_dtype(node.dtype)), (*node.target.shape, 1)
        sums = builder.target(node.dtype, node.target.labels, whole(node.target.shape, shape))
        return combining(node, builder.add(partial_of(node, sums)._replace(accumulates=True)), shape)

    return rewritten(graph, rewrite)


def rewritten(graph: Graph, rewrite: Callable[[GraphBuilder, Node], Node]) -> Graph:
    """`rewrite` gives each node's replacement, and may first add other nodes for it to read."""
    builder = GraphBuilder(graph.dtypes, graph.inputs)
    for node in graph.nodes:
        builder.add(rewrite(builder, node))
    return builder.finish(*graph.outputs)


def _bound(node: Node, values: dict[str, int]) -> Node:
    def bind(layer: Operand) -> Operand:
        stack = bind_all(layer.view, values)
        assemble(Draft(), stack.levels, stack.source)
        if isinstance(layer.source, Operand):
            check_operand(Operand(0, stack, boundary=layer.boundary), layer.source.shape)
        return layer._replace(view=stack)

    node = node.with_reads(bind)
    if node.target.view != WHOLE:
        return node._replace(target=bind(node.target))
    if not (sizes := node.sizes).keys() >= set(node.target.labels):
        raise ShapeError(f"the operands do not give a result with labels {node.target.labels}")
    return node._replace(target=node.target._replace(view=whole(tuple(sizes[label] for label in node.target.labels))))


def _without_empty_sum(_: GraphBuilder, node: Node) -> Node:
    if node.reduction != "sum" or all(node.sizes[label] for label in node.reduced):
        return node
    return Node(node.target, node.dtype, node.extras, with_total(node.epilogue, constant(0)))


def _with_joined_views(_: GraphBuilder, node: Node) -> Node:
    """A view of a view is one stack, unless a boundary lies between them or their padding has different fills."""

    def join(outer: Operand) -> Operand:
        if not isinstance(inner := outer.source, Operand) or outer.boundary is not None:
            return outer
        levels = canonical_levels(inner.view.levels + outer.view.levels)
        fills = {layer.fill if any(layer.fill) else b"" for layer in (inner, outer) if layer.padded}
        if len(fills) > 1 or len(levels) > limits.BLOCKS:
            return outer
        return inner._replace(view=inner.view._replace(levels=levels), labels=outer.labels, fill=next(iter(fills), b""))

    return node.with_reads(join)


def _in_two_stages(builder: GraphBuilder, node: Node) -> Node:
    """The first stage reduces all but the last long axis, or all but runs of it."""
    if not (node.reduction and node.body == FIRST and 0 < prod(node.target.shape) < _FEW_RESULTS):
        return node
    operand, sizes = node.operands[0], node.sizes
    long = [label for label in node.reduced if sizes[label] >= _FEW_RESULTS and operand.labels.count(label) == 1]
    if not long or len(node.operands) > 1 or prod(sizes[label] for label in node.reduced) < _MANY_CELLS:
        return node
    node = node.computed_in(long_sum_dtype(node.dtype)) if node.reduction == "sum" else node
    operand, label, size = node.operands[0], long[-1], sizes[long[-1]]
    if size > 4 * _PARTIAL:
        axis, labels = operand.labels.index(label), list(operand.labels)
        cut = View.contiguous(operand.shape).pad([(0, -size % _PARTIAL * (own == label)) for own in labels])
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
    last = node._replace(operands=(Operand(partials, whole(shape), labels),), body=FIRST, algorithm="direct")
    return last.computed_in(long_sum_dtype(node.dtype)) if node.reduction == "sum" else last


def _accumulated_apart(graph: Graph) -> Graph:
    """A value that is added to in another dtype than its own is added up in a new one, and then converted.

    One whose cells each get one addition at most is simply set.
    """

    def rewrite(sums: dict[int, Operand], builder: GraphBuilder, node: Node) -> Node:
        value = node.result
        if not (adders := [writer for writer in graph.writers[value] if writer.accumulates]):
            return node
        additions = sum(most_readers(adder.target.view) for adder in adders)
        if additions == len(graph.writers[value]) == 1 and node.target.boundary is None:
            return node._replace(accumulates=False)
        dtype = long_sum_dtype(adders[0].dtype) if additions > SHORT_SUM else adders[0].dtype
        changed = node.computed_in(dtype) if node.accumulates else node
        if dtype == graph.dtypes[value]:
            return changed
        if value not in sums:
            sums[value] = builder.target(dtype, tuple(range(len(shape := graph.shapes[value]))), whole(shape))
        changed = changed._replace(target=node.target._replace(source=sums[value].source))
        if node is not graph.writers[value][-1]:
            return changed
        builder.add(changed)
        return Node(sums[value]._replace(source=value), graph.dtypes[value], (sums[value],))

    return rewritten(graph, partial(rewrite, {}))
