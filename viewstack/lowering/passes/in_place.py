"""An assignment is a new value, with copies of the cells that it leaves. If only they read the old value, they go."""

from collections import Counter
from dataclasses import replace

from viewstack.graph.nodes import Graph, Node
from viewstack.lowering.hints import Hints


def assign_in_place(graph: Graph, _: Hints) -> Graph:
    """The nodes that write one value may then overlap. The later one wins."""
    # An update in place counts on each value being computed where it stands.
    if any(nodes[0].reduction == "update" for nodes in graph.writers.values()):
        return graph
    reads = Counter(operand.value for node in graph.nodes for operand in node.reads)
    merged, dropped = dict[int, int](), set[int]()
    for value, writers in graph.writers.items():
        if len(writers) == 1 or graph.needs_zeros(value) or any(node.accumulates for node in writers):
            continue
        for old, count in Counter(node.operands[0].value for node in writers if _keeps_cells(node, graph)).items():
            if old in graph.writers and count == reads[old] and _can_be_overwritten(old, graph):
                merged[old] = value
                dropped.update(id(node) for node in writers if node.only_moves and node.operands[0].value == old)
                break
    if not merged:
        return graph

    def moved(node: Node) -> Node:
        value = node.result
        while value in merged:
            value = merged[value]
        return node._replace(target=node.target._replace(source=value))

    nodes = [moved(node) for node in graph.nodes if id(node) not in dropped]
    return replace(graph, nodes=tuple(nodes)) if _is_in_order(graph, merged) else graph


def _keeps_cells(node: Node, graph: Graph) -> bool:
    """Whether it copies cells to the same places in a value like their own."""
    if not node.only_moves or len(node.operands) > 1:
        return False
    (operand,), target = node.operands, node.target
    if not isinstance(operand.source, int) or operand.boundary is not None:
        return False
    same_cells = (operand.labels, operand.view.levels) == (target.labels, target.view.levels)
    same_dtype = graph.dtypes[operand.source] == node.dtype == graph.dtypes[node.result]
    return same_cells and same_dtype and graph.shapes.get(operand.source) == graph.shapes[node.result]


def _can_be_overwritten(value: int, graph: Graph) -> bool:
    is_set = not (graph.needs_zeros(value) or any(node.accumulates for node in graph.writers[value]))
    return is_set and value not in graph.outputs and not any(node.is_indexed for node in graph.writers[value])


def _is_in_order(graph: Graph, merged: dict[int, int]) -> bool:
    """Whether each old value is whole before any cell of its successor is written."""
    positions = {id(node): position for position, node in enumerate(graph.nodes)}
    return all(
        positions[id(graph.writers[old][-1])] < positions[id(graph.writers[new][0])] for old, new in merged.items()
    )
