"""A large elementwise node over padded inputs, as an interior that reads in place, and borders."""

from collections.abc import Container, Iterator, Sequence
from math import prod
from typing import cast

from viewstack.graph.builder import GraphBuilder
from viewstack.graph.layout import Vector
from viewstack.graph.nodes import Graph, Node, Operand
from viewstack.graph.passes import rewritten
from viewstack.graph.pieces import Spans, box_of
from viewstack.lowering.pipeline.stages import locate
from viewstack.lowering.tiling import Box
from viewstack.views.analysis.sharding import shrunk
from viewstack.views.index.splitting import Splitting

# Borders take kernels of their own, so a node needs this many cells, and this many times its padding along an axis.
_FEWEST_CELLS, _WIDTHS = 2**18, 32
_MOST_READS = 16


def with_interiors_apart(graph: Graph, among: Container[int], shapes: Sequence[Vector]) -> Graph:
    """`shapes` are those of the inputs. A short stencil would otherwise spend a third of its time copying one."""

    def rewrite(builder: GraphBuilder, node: Node) -> Node:
        if node.result not in among or node.reduction or node.only_moves or prod(node.target.shape) < _FEWEST_CELLS:
            return node
        on_inputs = len(node.reads) <= _MOST_READS and all(own.value in range(len(shapes)) for own in node.reads)
        if not (inside := on_inputs and _interior(node, shapes)):
            return node
        *others, last = (_piece(node, spans) for spans in _peeled(node, inside))
        for piece in others:
            builder.add(piece)
        return last

    return rewritten(graph, rewrite)


def _interior(node: Node, shapes: Sequence[Vector]) -> Spans:
    """The spans, of as few labels as may be, within which every read is strided."""

    def is_strided(spans: Spans) -> bool:
        loops = Splitting((piece := _piece(node, spans)).sizes)
        reads = (locate(own, list(map(loops.index, own.labels)), shapes[cast(int, own.value)]) for own in piece.reads)
        return all(read.is_affine for read in reads)

    width = max((width for operand in node.reads for width in _widths(operand)), default=0)
    spans = {label: (width, size - width) for label, size in node.sizes.items() if 0 < _WIDTHS * width <= size}
    if not spans or not is_strided(spans):
        return {}
    for label in list(spans):
        spans = fewer if is_strided(fewer := {k: span for k, span in spans.items() if k != label}) else spans
    return spans


def _widths(operand: Operand) -> Iterator[int]:
    for layer in operand.layers:
        yield from (cast(int, pad) for level in layer.view.levels for axis in level.axes for pad in axis[2:])
        yield from (width for pair in layer.boundary.widths for width in pair) if layer.boundary else ()


def _peeled(node: Node, inside: Spans) -> Iterator[Spans]:
    labels, shape = node.target.labels, node.target.shape
    for origin, extents in Box((0,) * len(shape), shape).peeled(
        {labels.index(k): range(*span) for k, span in inside.items()}
    ):
        yield {label: (start, start + extent) for label, start, extent in zip(labels, origin, extents, strict=True)}


def _piece(node: Node, spans: Spans) -> Node:
    def cut(operand: Operand) -> Operand:
        return operand._replace(view=shrunk(operand.view, box_of(operand, spans)))

    return node._replace(target=cut(node.target), operands=tuple(map(cut, node.operands)))
