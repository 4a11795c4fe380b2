"""Reading one operand through another."""

from contextlib import suppress

from viewstack.errors import LimitError
from viewstack.expr.core import product
from viewstack.expr.walk import typical
from viewstack.graph.nodes import Graph, Node, Operand
from viewstack.views.draft import build
from viewstack.views.movement import compose
from viewstack.views.stack import Level, Stack, row_major


def is_in_order(view: Stack) -> bool:
    """Whether it is plainly all of its source, in order, at every binding."""
    return view.levels == (Level(tuple(row_major(view.shape))),) and product(view.shape) == product(view.source)


def is_whole(operand: Operand) -> bool:
    return operand.boundary is None and operand.view.shape == operand.view.source and is_in_order(operand.view)


def is_lone_copy(graph: Graph) -> bool:
    """Of a concrete graph."""
    return len(graph.nodes) == 1 and graph.nodes[0].only_moves and is_in_order(graph.nodes[0].target.view)


def is_elementwise(node: Node) -> bool:
    """Whether each cell of the whole result comes from the same cell of each operand."""
    aligned = node.operands and all(operand.labels == node.target.labels for operand in node.operands)
    return bool(aligned) and not (node.reduction or node.accumulates) and is_whole(node.target)


def repeats(operand: Operand) -> bool:
    """Whether it has many more cells than its source, as windows and broadcasts do."""
    return 2 * typical(product(operand.view.shape)) > 3 * typical(product(operand.layers[-1].view.source))


def joined(outer: Operand) -> Operand:
    """A view of a view is one stack, unless a boundary lies between them or their padding has different fills."""
    if not isinstance(inner := outer.source, Operand):
        return outer
    if is_whole(inner):
        return outer._replace(source=inner.source)
    fills = {layer.fill if any(layer.fill) else b"" for layer in (inner, outer) if layer.view.padded}
    if outer.boundary is None and len(fills) < 2:
        with suppress(LimitError):
            view = inner.view if is_whole(outer) else build("join", inner.view, compose.then, outer.view)
            return inner._replace(view=view, labels=outer.labels, fill=next(iter(fills), b""), read_as=outer.read_as)
    return outer


def seen_through(inner: Operand, outer: Operand) -> Operand:
    """What `outer` reads, if its value is the cells of `inner`. An unused fill goes, as it may be of another type."""
    outer = outer.changed(lambda layer: layer if layer.padded else layer._replace(fill=b""))
    return outer.on(inner._replace(labels=(), read_as="")).changed(joined)
