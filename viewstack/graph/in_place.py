"""A graph gives the new value of an input that it writes. Where only some cells change, it can leave the others be."""

from collections.abc import Sequence
from dataclasses import replace

from viewstack.graph.fusion.operands import is_whole
from viewstack.graph.nodes import Graph


def updated_in_place(graph: Graph, writes: Sequence[int]) -> tuple[Graph, list[int]]:
    """The graph's first outputs are the new values of these inputs. It gives those of them that are still outputs.

    Each version of any other becomes an output that is `in_place`, and loses its copy of the version before.
    """
    versions: dict[int, int] = {}
    copied = []
    for written, value in zip(writes, graph.outputs, strict=False):
        chain = _versions(graph, written, value)
        versions |= dict.fromkeys(chain, written)
        if not chain:
            copied.append(written)
    nodes = tuple(node for node in graph.nodes if node.result not in versions or node.reduction == "update")
    outputs = *(value for value in graph.outputs if value not in versions), *versions
    return replace(graph, nodes=nodes, outputs=outputs, in_place=tuple(versions.values())), copied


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
