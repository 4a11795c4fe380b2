"""The passes of fusion, in order."""

from viewstack.graph.fusion.epilogues import with_epilogues
from viewstack.graph.fusion.inlining import inlined
from viewstack.graph.nodes import Graph, Node


def fused(graph: Graph) -> list[Node]:
    """Its nodes, with as few stored values as is wise, and none that the outputs do not need."""
    return with_epilogues(inlined(graph), graph)
