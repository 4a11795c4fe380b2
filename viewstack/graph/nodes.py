"""A graph is plain data: numbered values, and the loop nests that compute them. It holds no array."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate
from math import prod
from operator import sub
from typing import Literal, NamedTuple, TypeAlias, cast

from viewstack.expr.core import Dim, product
from viewstack.graph.boundary import Boundary
from viewstack.graph.dtypes import DType, converted, named
from viewstack.graph.elementwise.expressions import FIRST, PRODUCT, TOTAL, is_plain, types_of
from viewstack.graph.elementwise.terms import Expression
from viewstack.graph.layout import Vector
from viewstack.locks import cached_property
from viewstack.views.construct import assemble
from viewstack.views.draft import build
from viewstack.views.stack import Level, Stack

Reduction: TypeAlias = Literal["sum", "prod", "max", "min", "lookup", "update", "cumsum", "cumprod", "cummax", "cummin"]
Algorithm: TypeAlias = Literal["direct", "winograd", "auto"]
Failure: TypeAlias = Literal["index", "division", "assignment", "order", "weights", "empty"]

# Each scan, and the reduction whose running totals it gives.
SCANS = {"cumsum": "sum", "cumprod": "prod", "cummax": "max", "cummin": "min"}

# As a target's view: the whole of a value that has an axis for each label. Binding puts that view in its place.
WHOLE = Stack((), ())


class Operand(NamedTuple):
    """A value seen through a view, with a label for each axis. As in `einsum`, axes of one label move together.

    `source` is the value's number, or another operand to look through, or None to read the view's own offsets. With a
    `boundary`, the view's source is that source and the boundary. It is read as the dtype that `read_as` names, by
    default the node's. `fill` is one element of that, or zero.
    """

    source: "int | Operand | None"
    view: Stack
    labels: Vector = ()
    fill: bytes = b""
    boundary: Boundary | None = None
    read_as: str = ""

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
        return self.view.padded

    @property
    def reshapes(self) -> bool:
        """Whether a concrete view is all of its source, in order."""
        from viewstack.views.analysis.layout import is_contiguous

        return self.boundary is None and prod(self.shape) == product(self.view.source) and is_contiguous(self.view)

    def moves_along(self, label: int | None) -> bool:
        axes = zip(self.labels, self.view.levels[-1].axes, strict=True)
        return any(other == label and (axis.stride != 0 or axis.padded) for other, axis in axes)

    def changed(self, change: Callable[["Operand"], "Operand"]) -> "Operand":
        """With each layer changed, the innermost first."""
        return change(self._replace(source=self.source.changed(change)) if isinstance(self.source, Operand) else self)

    def dtype(self, default: DType) -> DType:
        return named(self.read_as) if self.read_as else default

    def with_fills(self, given: DType, wanted: DType) -> "Operand":
        return self.changed(lambda layer: layer._replace(fill=converted(layer.fill, given, wanted)))

    def on(self, source: "int | Operand | None") -> "Operand":
        """The same layers over another source."""
        return self._replace(source=self.source.on(source) if isinstance(self.source, Operand) else source)


def number_operand(size: Dim) -> Operand:
    """A symbolic size as data: the one offset of a view, which it guards not to be negative."""
    view = build("read a size", None, lambda draft: assemble(draft, [Level((), draft.dim(size, "a size"))], None))
    return Operand(None, view, read_as="int64")


class Node(NamedTuple):
    """`target[labels] = epilogue(reduction over the other labels of body(operands), extras)`, computed in `dtype`.

    The body is converted to `dtype`. With no reduction, the target gets that. What falls on the target's padding is
    dropped. A node that `accumulates` adds to its target, and `algorithm` is that of `conv`, should it be one.

    A "lookup" takes one cell of its first operand along the label that it reduces: the one that its second names.
    `failure` says what an index outside the table means, since a lookup is also how a program checks its data.
    An "update" is the reverse: it sets the cells of its target that its second operand names to those of its first.
    A scan keeps every label, and writes its running totals along the greatest.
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
    failure: Failure = "index"

    @property
    def result(self) -> int:
        return cast(int, self.target.source)

    @property
    def reads(self) -> tuple[Operand, ...]:
        return self.operands + self.extras

    @property
    def only_moves(self) -> bool:
        typed = any(operand.read_as for operand in self.operands)
        return self.body == FIRST and not (self.reduction or self.accumulates or typed)

    @property
    def sets(self) -> bool:
        """Whether it writes each cell of its target, whatever that held."""
        return not self.accumulates and self.reduction != "update"

    @property
    def is_indexed(self) -> bool:
        return self.reduction in ("lookup", "update")

    @property
    def scans(self) -> bool:
        return self.reduction in SCANS

    @property
    def is_plain(self) -> bool:
        """Whether it has one dtype throughout, and only the operations that every kind of kernel has.

        A product of floats may have any function of them as its epilogue, such as an activation.
        """
        if any(operand.read_as for operand in self.reads) or self.reduction not in (None, "sum", "max", "min"):
            return False
        if is_plain(self.epilogue):
            return is_plain(self.body)
        untyped = self.dtype.kind == "f" and not any(term.dtype for term in self.epilogue)
        return self.multiplies and untyped and self.final_type == self.dtype

    @property
    def multiplies(self) -> bool:
        """Whether it is a sum of products of two operands."""
        return (self.reduction, self.body) == ("sum", PRODUCT)

    @property
    def operand_types(self) -> tuple[DType, ...]:
        return tuple(operand.dtype(self.dtype) for operand in self.operands)

    @property
    def extra_types(self) -> tuple[DType, ...]:
        return tuple(operand.dtype(self.dtype) for operand in self.extras)

    @property
    def final_type(self) -> DType:
        """The dtype of what is written, before it is converted to the target's."""
        return types_of(self.epilogue, self.extra_types, self.dtype)[-1]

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
        """A node that is not plain keeps the types of its terms, and changes only that of its total."""
        if dtype == self.dtype:
            return self
        if not self.is_plain:
            return self.typed()._replace(dtype=dtype)
        refilled = self.with_reads(lambda layer: layer._replace(fill=converted(layer.fill, self.dtype, dtype)))
        return refilled._replace(dtype=dtype)

    def typed(self) -> "Node":
        """With every operand and leaf naming its dtype."""
        name = self.dtype.name
        operands, extras = (
            tuple(each._replace(read_as=each.read_as or name) for each in group)
            for group in (self.operands, self.extras)
        )
        body, epilogue = (
            tuple(t._replace(dtype=t.dtype or name) if t.op in ("constant", "total") else t for t in expression)
            for expression in (self.body, self.epilogue)
        )
        epilogue = TOTAL if self.epilogue == TOTAL else epilogue
        return self._replace(operands=operands, body=body, extras=extras, epilogue=epilogue)

    def untyped(self) -> "Node":
        """As a plain node, if it can be one."""
        names = {*(each.read_as for each in self.reads), *(term.dtype for term in self.body + self.epilogue)}
        if not names <= {"", self.dtype.name} or any(each.value is None for each in self.reads):
            return self
        if any(term.op == "cast" for term in self.body + self.epilogue):
            return self
        body, epilogue = (tuple(term._replace(dtype="") for term in each) for each in (self.body, self.epilogue))
        bare = self.with_reads(lambda layer: layer._replace(read_as=""))._replace(body=body, epilogue=epilogue)
        return bare if bare.is_plain else self


class TimeLoop(NamedTuple):
    """Nodes that run for several `turns`. As they stand in the graph, they are the first turn.

    They follow the last node of what is `entering`, up to the last of the value `last`. Before each later turn, the
    first value of each `carried` pair takes what the second held. A `sliced` value is the first row of another, and
    takes the next. A `stacked` one has its first row written, and then the next. The last turn's values remain.
    """

    turns: int
    carried: tuple[tuple[int, int], ...]
    sliced: Vector
    stacked: Vector
    last: int

    @property
    def entering(self) -> Vector:
        return *(old for old, _ in self.carried), *self.sliced

    @property
    def rings(self) -> list[list[int]]:
        """For each value that a turn computes and carries, its versions from the oldest."""
        older = {new: old for old, new in self.carried}
        rings = [[new] for new in older if new not in self.entering]
        for ring in rings:
            while ring[0] in older:
                ring.insert(0, older.pop(ring[0]))
        return rings

    def renumbered(self, numbers: Mapping[int, int]) -> "TimeLoop":
        carried = tuple((numbers[old], numbers[new]) for old, new in self.carried)
        sliced, stacked = (tuple(numbers[value] for value in values) for values in (self.sliced, self.stacked))
        return TimeLoop(self.turns, carried, sliced, stacked, numbers[self.last])


@dataclass(frozen=True)
class Graph:
    """The values have `dtypes`. The first `inputs` of them are given, and the nodes compute the others, in order.

    A computed value starts as zeros. Several nodes may write it, before any reads it: first some that set distinct
    cells, then some that accumulate or one update. The views may be symbolic, and `bindings` gives their symbols for
    one run.
    """

    dtypes: tuple[DType, ...]
    inputs: int
    nodes: tuple[Node, ...]
    outputs: Vector
    bindings: tuple[tuple[str, int], ...] = ()
    # Whether it is a program's, and so likely to run so often that all of it is worth compiling, once for every size.
    reused: bool = False
    # The last outputs lie in the arrays of these inputs. Each is an update or a copy, and starts as its array.
    in_place: Vector = ()
    time_loops: tuple[TimeLoop, ...] = ()

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        if self.bindings:
            return hash((self.unbound, self.bindings))
        return hash((self.dtypes, self.inputs, self.nodes, self.outputs, self.time_loops))

    @cached_property
    def unbound(self) -> "Graph":
        return replace(self, bindings=())

    @property
    def layers(self) -> Iterator[Operand]:
        """Those of all that its nodes read and write."""
        return (layer for node in self.nodes for operand in (*node.reads, node.target) for layer in operand.layers)

    @cached_property
    def may_use_winograd(self) -> bool:
        """Whether some node leaves the choice of its algorithm open."""
        return any(node.algorithm == "auto" for node in self.nodes)

    @property
    def directly(self) -> "Graph":
        """With the direct algorithm wherever the choice was left open."""
        nodes = (node._replace(algorithm="direct") if node.algorithm == "auto" else node for node in self.nodes)
        return replace(self, nodes=tuple(nodes))

    def bound(self, values: Mapping[str, int]) -> "Graph":
        """With these bindings. It shares `unbound`, so a new size does not hash the nodes again."""
        graph = replace(self, bindings=tuple(sorted(values.items())))
        vars(graph)["unbound"] = self.unbound if self.bindings else self
        return graph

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
        if self.writers[value][0].reduction == "update":
            return False
        sets = (node.target.view.levels for node in self.writers[value] if node.sets)
        counted = (top for *below, top in sets if not any(axis.padded for level in below for axis in level.axes))
        cells = product(self.shapes[value])
        unset = accumulate((product(axis.real for axis in top.axes) for top in counted), sub, initial=cells)
        return not any(isinstance(count, int) and count <= 0 for count in unset)


def written_shape(node: Node) -> Vector:
    source, boundary = cast(Vector, node.target.view.source), node.target.boundary
    return source if boundary is None else boundary.inside(source)
