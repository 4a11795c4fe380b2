"""A graph gives the new value of an input that it writes. Where only some cells change, it can leave the others be."""

from collections.abc import Sequence
from dataclasses import replace

from viewstack.graph.fusion.operands import is_elementwise, is_whole
from viewstack.graph.nodes import Graph, Node


def updated_in_place(graph: Graph, writes: Sequence[int]) -> tuple[Graph, list[int]]:
    """The graph's first outputs are the new values of these inputs. It gives those of them that are still outputs.

    Each version of any other becomes an output that is `in_place`, and loses its copy of the version before.
    """
    versions: dict[int, int] = {}
    copied, pointwise = [], []
    for written, value in zip(writes, graph.outputs, strict=False):
        chain = _versions(graph, written, value)
        if not chain and _is_pointwise(graph, written, value):
            chain = [value]
            pointwise.append(value)
        versions |= dict.fromkeys(chain, written)
        if not chain:
            copied.append(written)
    dtypes, nodes = list(graph.dtypes), list[Node]()
    for node in graph.nodes:
        if node.result in pointwise:
            # A kernel may compute a cell twice, so each tile is finished before it is copied over what it read.
            computed = node.target._replace(source=len(dtypes))
            dtypes.append(dtypes[node.result])
            nodes += node._replace(target=computed), Node(node.target, dtypes[-1], (computed,))
        elif node.result not in versions or node.reduction == "update":
            nodes.append(node)
    outputs = *(value for value in graph.outputs if value not in versions), *versions
    return replace(
        graph, dtypes=tuple(dtypes), nodes=tuple(nodes), outputs=outputs, in_place=tuple(versions.values())
    ), copied


def _is_pointwise(graph: Graph, written: int, value: int) -> bool:
    """Whether each old cell is read only for its own new value, and nothing can fail or needs that value."""
    node, *others = graph.writers[value]
    if others or not is_elementwise(node) or node.only_moves or any(other.is_indexed for other in graph.nodes):
        return False
    reads = [(other, read) for other in graph.nodes for read in other.reads if read.value in (written, value)]
    return bool(reads) and all(other is node and read.source == written and is_whole(read) for other, read in reads)


def _versions(graph: Graph, written: int, last: int) -> list[int]:
    """The values from the last back to the input, if each can take the place of the one before. Or else none."""
    found = [last]
    while (old := _overwritten_by(graph, found[-1])) != written:
        if old is None or old < graph.inputs or old in graph.outputs:
            return []
        found.append(old)
    return found


def _overwritten_by(graph: Graph, value: int) -> int | None:
    """The value that this one is a copy of but for an update, if all that reads it is finished before that."""
    copy, *updates = graph.writers[value]
    if [node.reduction for node in updates] != ["update"] or not copy.only_moves:
        return None
    source, target = copy.operands[0], copy.target
    if not (isinstance(old := source.source, int) and is_whole(source) and is_whole(target)):
        return None
    if source.labels != target.labels or not graph.dtypes[old] == copy.dtype == graph.dtypes[value]:
        return None
    is_late = False
    for node in graph.nodes:
        is_late = is_late or node is updates[0]
        reads = node is not copy and any(operand.value == old for operand in node.reads)
        # The nodes of one value may all run where its last one stands.
        if reads and (is_late or len(graph.writers[node.result]) > 1):
            return None
    return old
