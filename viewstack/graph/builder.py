"""Putting a graph together."""

from collections.abc import Iterable

from viewstack.graph.dtypes import DType
from viewstack.graph.layout import Vector
from viewstack.graph.nodes import WHOLE, Graph, Node, Operand
from viewstack.views.binding import BoundView
from viewstack.views.stack import Stack


class GraphBuilder:
    """It starts with the dtypes of the inputs, or of all the values of a graph that is being rewritten."""

    def __init__(self, dtypes: Iterable[DType], inputs: int | None = None) -> None:
        self.dtypes = list(dtypes)
        self._inputs = len(self.dtypes) if inputs is None else inputs
        self._nodes: list[Node] = []
        self._bindings: dict[str, int] = {}

    def target(self, dtype: DType, labels: Vector, view: Stack = WHOLE) -> Operand:
        """A new value, to be written through the view."""
        self.dtypes.append(dtype)
        return Operand(len(self.dtypes) - 1, view, labels)

    def view(self, bound: BoundView) -> Stack:
        """The view, still symbolic unless the graph has another value for one of its names."""
        if any(self._bindings.get(name, value) != value for name, value in bound.values):
            return bound.concrete
        self._bindings.update(bound.values)
        return bound.given

    def add(self, node: Node) -> int:
        """Gives the number of the node's result."""
        self._nodes.append(node)
        return node.result

    def finish(self, *outputs: int) -> Graph:
        return Graph(
            tuple(self.dtypes), self._inputs, tuple(self._nodes), outputs, tuple(sorted(self._bindings.items()))
        )
