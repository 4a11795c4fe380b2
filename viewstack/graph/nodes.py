"""A graph is plain data: numbered values, and the loop nests that compute them. It holds no array."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Literal, NamedTuple, TypeAlias, cast

from viewstack.expr.core import product
from viewstack.graph.boundary import Boundary
from viewstack.graph.dtypes import DType, converted
from viewstack.graph.elementwise import FIRST, TOTAL, Expression
from viewstack.graph.layout import Vector
from viewstack.views.analysis.layout import is_contiguous
from viewstack.views.stack import Stack

Reduction: TypeAlias = Literal["sum", "max", "min"]
Algorithm: TypeAlias = Literal["direct", "winograd", "auto"]

# As a target's view: the whole of a value that has an axis for each label. Binding puts that view in its place.
WHOLE = Stack((), ())


class Operand(NamedTuple):
    """A value seen through a view, with a label for each axis. As in `einsum`, axes of one label move together.

    `source` is the value's number, or another operand to look through, or None to read the view's own offsets. With a
    `boundary`, the view's source is that source and the boundary. `fill` is one element of the node's dtype, or zero.
    """

    source: "int | Operand | None"
    view: Stack
    labels: Vector = ()
    fill: bytes = b""
    boundary: Boundary | None = None

    @property
    def layers(self) -> list["Operand"]:
        """This operand and those that it looks through, the outermost first."""
        return [self, *self.source.layers] if isinstance(self.source, Operand) else [self]

    @property
    def value(self) -> int | None:
        return self.source.value if isinstance(self.source, Operand) else self.source

    @property
    def shape(self) -> Vector:
        """Of a concrete view."""
        return cast(Vector, self.view.shape)

    @property
    def padded(self) -> bool:
        return any(axis.padded for level in self.view.levels for axis in level.axes)

    @property
    def reshapes(self) -> bool:
        """Whether a concrete view is all of its source, in order."""
        return self.boundary is None and prod(self.shape) == product(self.view.source) and is_contiguous(self.view)

    def changed(self, change: Callable[["Operand"], "Operand"]) -> "Operand":
        """With each layer changed, the innermost first."""
        return change(self._replace(source=self.source.changed(change)) if isinstance(self.source, Operand) else self)


class Node(NamedTuple):
    """`target[labels] = epilogue(reduction over the other labels of body(operands), extras)`, computed in `dtype`.

    With no reduction, the target gets the body. What falls on the target's padding is dropped. A node that
    `accumulates` adds to its target, and `algorithm` is that of `conv`, should the node be a convolution.
    """

    target: Operand
    dtype: DType
    operands: tuple[Operand, ...]
    body: Expression = FIRST
    reduction: Reduction | None = None
    extras: tuple[Operand, ...] = ()
    epilogue: Expression = TOTAL
    accumulates: bool = False
    algorithm: Algorithm = "direct"

    @property
    def result(self) -> int:
        return cast(int, self.target.source)

    @property
    def reads(self) -> tuple[Operand, ...]:
        return self.operands + self.extras

    @property
    def only_moves(self) -> bool:
        return self.body == FIRST and self.reduction is None and not self.accumulates

    @property
    def sizes(self) -> dict[int, int]:
        """The size of each label of a concrete node."""
        operands = self.reads if self.target.view == WHOLE else (*self.reads, self.target)
        return {label: size for each in operands for label, size in zip(each.labels, each.shape, strict=False)}

    @property
    def reduced(self) -> list[int]:
        return [label for label in self.sizes if label not in self.target.labels]

    def with_reads(self, change: Callable[[Operand], Operand]) -> "Node":
        """With each layer of each operand and extra changed."""
        operands, extras = (tuple(each.changed(change) for each in group) for group in (self.operands, self.extras))
        return self._replace(operands=operands, extras=extras)

    def computed_in(self, dtype: DType) -> "Node":
        retyped = self.with_reads(lambda layer: layer._replace(fill=converted(layer.fill, self.dtype, dtype)))
        return retyped._replace(dtype=dtype)


@dataclass(frozen=True)
class Graph:
    """The values have `dtypes`. The first `inputs` of them are given, and the nodes compute the others, in order.

    A computed value starts as zeros. Several nodes may write it, before any reads it: first some that set distinct
    cells, then some that accumulate. The views may be symbolic, and `bindings` gives their symbols for one run.
    """

    dtypes: tuple[DType, ...]
    inputs: int
    nodes: tuple[Node, ...]
    outputs: Vector
    bindings: tuple[tuple[str, int], ...] = ()

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.dtypes, self.inputs, self.nodes, self.outputs, self.bindings))

    @cached_property
    def writers(self) -> dict[int, list[Node]]:
        """The nodes that write each computed value, in the order of the graph."""
        found: dict[int, list[Node]] = {}
        for node in self.nodes:
            found.setdefault(node.result, []).append(node)
        return found

    @cached_property
    def shapes(self) -> dict[int, Vector]:
        """Those of the computed values of a concrete graph."""
        return {value: written_shape(nodes[0]) for value, nodes in self.writers.items()}

    @cached_property
    def output_types(self) -> list[tuple[Vector, DType]]:
        return [(self.shapes[value], self.dtypes[value]) for value in self.outputs]

    def needs_zeros(self, value: int) -> bool:
        """False if the nodes that set cells of the value set them all."""
        sets = (node.target.view.levels for node in self.writers[value] if not node.accumulates)
        counted = (top for *below, top in sets if not any(axis.padded for level in below for axis in level.axes))
        return sum(prod(cast(int, axis.real) for axis in top.axes) for top in counted) < prod(self.shapes[value])


def written_shape(node: Node) -> Vector:
    source, boundary = cast(Vector, node.target.view.source), node.target.boundary
    return source if boundary is None else boundary.inside(source)
