"""A graph without time loops and scans, for the back ends that run a node at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from viewstack import limits
from viewstack.graph.builder import GraphBuilder
from viewstack.graph.dtypes import neutral
from viewstack.graph.elementwise.operations import COMBINING
from viewstack.graph.elementwise.terms import Terms, call
from viewstack.graph.nodes import SCANS, Graph, Node, Operand, TimeLoop
from viewstack.graph.passes import compacted, rewritten, with_whole_lookups
from viewstack.graph.time_loops import Repeated, Section, count_runs, row_of, sections_of
from viewstack.views.construct import whole


@lru_cache(maxsize=32)
def expanded(graph: Graph) -> Graph:
    """Of a concrete graph. Each table of a lookup is a whole value too."""
    graph = with_whole_lookups(unrolled(graph), keeps_tables=False)
    return rewritten(graph, _by_doubling) if any(node.scans for node in graph.nodes) else graph


def unrolled(graph: Graph) -> Graph:
    """With each turn written out, for a back end that has no loops."""
    if not graph.time_loops:
        return graph
    sections = sections_of(graph)
    limits.check(count_runs(sections), limits.UNROLLED_NODES, "the number of kernels with the time loops unrolled")
    unroller = _Unroller(graph)
    unroller.add(sections)
    outputs = [unroller.latest[value] for value in graph.outputs]
    flat = compacted(unroller.dtypes, range(graph.inputs), unroller.nodes, outputs)
    return replace(flat, bindings=graph.bindings, reused=graph.reused)


class _Unroller:
    """`latest` has the new number of each value, as the last turn so far left it."""

    def __init__(self, graph: Graph) -> None:
        self.dtypes, self.nodes = list(graph.dtypes[: graph.inputs]), list[Node]()
        self.latest = {value: value for value in range(graph.inputs)}
        self._graph = graph
        # For each stacked value, the turns of its loop and the one that is being written.
        self._turns: dict[int, tuple[int, int]] = {}

    def add(self, sections: Sequence[Section]) -> None:
        for section in sections:
            if isinstance(section, Repeated):
                self._add_turns(*section)
            else:
                for node in section:
                    self._add_node(node)

    def _add_turns(self, loop: TimeLoop, body: Sequence[Section]) -> None:
        for turn in range(loop.turns):
            if turn:
                self.latest |= {old: self.latest[new] for old, new in loop.carried}
                for value in loop.sliced:
                    (node,) = self._graph.writers[value]
                    row = row_of(loop.turns, self._graph.shapes[value], turn)
                    self._add_node(node._replace(operands=(node.operands[0]._replace(view=row),)), value)
            self._turns |= dict.fromkeys(loop.stacked, (loop.turns, turn))
            self.add(body)

    def _add_node(self, node: Node, new: int | None = None) -> None:
        def renumber(layer: Operand) -> Operand:
            return layer._replace(source=self.latest[layer.source]) if isinstance(layer.source, int) else layer

        value, view = node.result, node.target.view
        count, turn = self._turns.get(value, (0, 0))
        if value == new or (node is self._graph.writers[value][0] and not turn):
            self.latest[value] = len(self.dtypes)
            self.dtypes.append(self._graph.dtypes[value])
        if turn:
            view = row_of(count, view.shape, turn)
        target = node.target._replace(source=self.latest[value], view=view)
        self.nodes.append(node.with_reads(renumber)._replace(target=target))


def _by_doubling(builder: GraphBuilder, node: Node) -> Node:
    """Hillis and Steele's scan: each round takes in the total that lies twice as far back as in the last."""
    if not node.scans:
        return node
    labels, shape, dtype = node.target.labels, node.target.shape, node.dtype
    axis, reduction, cells = labels.index(max(labels)), SCANS[str(node.reduction)], whole(shape)
    terms = Terms()
    body = terms.finish(call(COMBINING[reduction], terms.read(0, dtype), terms.read(1, dtype)))
    fill = np.array(neutral(reduction, dtype), dtype).tobytes()
    totals = builder.target(dtype, labels, cells)
    builder.add(node._replace(target=totals, reduction=None))
    for power in range((shape[axis] - 1).bit_length() if 0 not in shape else 0):
        (level,) = cells.levels
        axes = list(level.axes)
        axes[axis] = axes[axis]._replace(left=1 << power)
        earlier = Operand(totals.source, cells._replace(levels=(level._replace(axes=tuple(axes)),)), labels, fill)
        operands, totals = (earlier, totals), builder.target(dtype, labels, cells)
        builder.add(Node(totals, dtype, operands, body))
    return Node(node.target, dtype, (totals,))
