"""The passes of fusion, in order."""

from viewstack.graph.fusion.epilogues import with_epilogues
from viewstack.graph.fusion.inlining import inlined
from viewstack.graph.nodes import Graph
from viewstack.graph.passes import compacted


def fused(graph: Graph) -> Graph:
    """With as few stored values as is wise, and none that the outputs do not need."""
    return compacted(graph.dtypes, range(graph.inputs), with_epilogues(inlined(graph), graph), graph.outputs)
