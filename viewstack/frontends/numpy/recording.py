"""The graph of a function while it is traced: a node for each operation, and the guards on its sizes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from viewstack import limits
from viewstack.errors import ShapeError, ViewError
from viewstack.expr.core import Dim
from viewstack.expr.text import show_comparison
from viewstack.expr.walk import symbols_in
from viewstack.frontends.numpy.refusals import TraceError
from viewstack.graph.constant import Constant, shared_constant
from viewstack.graph.dtypes import Array, DType
from viewstack.graph.fusion.fusing import fused
from viewstack.graph.layout import unbroadcast
from viewstack.graph.names import distinct_names
from viewstack.graph.nodes import Graph, Node, Operand, written_shape
from viewstack.graph.passes import bound_nodes, compacted
from viewstack.graph.program_file import ProgramData
from viewstack.views.binding import bind
from viewstack.views.construct import whole
from viewstack.views.draft import Draft
from viewstack.views.stack import Shape, Stack


class Cells(NamedTuple):
    """A value, through a view with no padding."""

    value: int
    view: Stack
    dtype: DType

    def operand(self, read_as: str = "") -> Operand:
        return Operand(self.value, self.view, tuple(range(len(self.view.shape))), read_as=read_as)

    @property
    def bare(self) -> object:
        """Equal for the same cells, whatever dims and guards their views have gathered."""
        return self.value, self.view.levels


class Update(NamedTuple):
    """The `old` cells, which are `bare`, with `values` at the `indices` along an axis of a region of them."""

    old: object
    region: Stack
    indices: Cells
    values: Cells
    axis: int


class Recording:
    """`conditions` has every dim of the inputs, and every guard that the function needs."""

    # Whether a short roll reads a circular boundary, which is quicker to compute through than its view.
    has_boundaries = True

    def __init__(self) -> None:
        self.conditions, self.is_open = Draft(), True
        # The operation that is being traced, and the first refusal, which the function may have caught.
        self.operation = ""
        self.refusal: ViewError | None = None
        self._dtypes: list[DType] = []
        self._inputs: dict[int, Stack] = {}
        self._constants: dict[int, Constant] = {}
        self._states: set[int] = set()
        self._updates: dict[object, Update] = {}
        self._nodes: list[Node] = []
        self._known: dict[object, int] = {}

    def refuse(self, what: str, advice: str) -> ViewError:
        return self.remember(
            TraceError(f"cannot trace {' with '.join(filter(None, (self.operation, what)))}: {advice}")
        )

    def remember(self, error: ViewError) -> ViewError:
        self.refusal = self.refusal or error
        return error

    def require(self, value: Dim, relation: str = ">=") -> None:
        if not self.conditions.holds(value, relation):
            raise ShapeError(f"it needs {show_comparison(relation, value)}, which cannot hold")

    def note(self, view: Stack) -> Stack:
        """Its guards hold for the whole function, even if nothing is read through it in the end."""
        if unknown := {own.name for own in view.symbols} - {own.name for own in self.conditions.symbols}:
            raise ShapeError(f"{min(unknown)} is not a dim of any input")
        self.conditions.adopt(view.symbols)
        for guard in view.guards:
            self.require(guard.value, guard.relation)
        return view

    def pieces(self, piece: Callable[[int], Any], count: Any, container: type = list) -> Any:
        """What a split gives. A recording that needs only one of the pieces can put off making them."""
        return container(map(piece, range(count)))

    def input(self, shape: Shape, dtype: DType) -> Cells:
        self.conditions.adopt(symbols_in(shape))
        for size in shape:
            self.require(size)
        cells = Cells(self._new(dtype), whole(shape), dtype)
        self._inputs[cells.value] = cells.view
        return cells

    def constant(self, array: Array) -> Cells:
        """A copy, of one cell along each axis that is only broadcast."""
        copy = shared_constant(unbroadcast(array), copy=True)
        if copy not in self._known:
            self._known[copy] = value = self._new(copy.dtype)
            self._constants[value] = copy
        (level,) = (view := whole(copy.shape)).levels
        axes = tuple(axis._replace(size=size) for axis, size in zip(level.axes, array.shape, strict=True))
        return Cells(self._known[copy], view._replace(levels=(level._replace(axes=axes),)), copy.dtype)

    def state(self, array: Array) -> Cells:
        """A constant that is only the first value of what the program writes."""
        self._states.add(value := self._new(array.dtype))
        self._constants[value] = shared_constant(array, copy=True)
        return Cells(value, whole(array.shape), array.dtype)

    def constant_under(self, cells: Cells) -> Constant | None:
        """The constant that these cells are a view of, if they are."""
        return None if cells.value in self._states else self._constants.get(cells.value)

    def update(self, old: Cells, region: Stack, index: Cells, values: Cells, axis: int) -> Cells:
        """A copy of the old cells, with the values at the index along an axis of a region of it."""
        copy, labels = old.operand(), values.operand().labels
        target = Operand(None, region, (*labels[:axis], len(labels), *labels[axis + 1 :]))
        operands = values.operand(), index.operand("int64")._replace(labels=(axis,))
        new = self.write(
            old.dtype,
            Node(Operand(None, whole(old.view.shape), copy.labels), old.dtype, (copy,)),
            Node(target, old.dtype, operands, reduction="update"),
        )
        self._updates[new.bare] = Update(old.bare, region, index, values, axis)
        return new

    def update_in(self, cells: Cells) -> Update | None:
        """The update that gave these cells, if one did."""
        return self._updates.get(cells.bare)

    def write(self, dtype: DType, *nodes: Node, fresh: bool = False) -> Cells:
        """The value that these nodes write. Unless it must be `fresh`, it may be an equal one from before."""
        if fresh or (dtype, nodes) not in self._known:
            self._known[dtype, nodes] = value = self._new(dtype)
            for node in nodes:
                for operand in (*node.reads, node.target):
                    for layer in reversed(operand.layers):
                        self.note(layer.view)
                self._nodes.append(node._replace(target=node.target._replace(source=value)))
            limits.check(len(self._nodes), limits.TRACED_OPERATIONS, "the number of operations")
        return Cells(self._known[dtype, nodes], whole(written_shape(nodes[0])), dtype)

    def copy(self, operand: Operand, dtype: DType, fresh: bool = False) -> Cells:
        """An operand as a value of its own. It is a view again once the graph is fused."""
        labels = tuple(range(len(operand.view.shape)))
        target = Operand(None, whole(operand.view.shape), labels)
        return self.write(dtype, Node(target, dtype, (operand._replace(labels=labels),)), fresh=fresh)

    def include(self, graph: Graph, inputs: Sequence[Cells]) -> list[Cells]:
        """The results of another graph on these inputs."""
        values = {
            k: own if own.view == whole(own.view.shape) else self.copy(own.operand(), own.dtype)
            for k, own in enumerate(inputs)
        }

        def renumber(layer: Operand) -> Operand:
            return layer._replace(source=values[layer.source].value) if isinstance(layer.source, int) else layer

        pending: dict[int, list[Node]] = {}
        for node in bound_nodes(graph, bind):
            own = pending.setdefault(node.result, [])
            own.append(node.with_reads(renumber)._replace(target=node.target._replace(source=None)))
            if len(own) == len(graph.writers[node.result]):
                values[node.result] = self.write(graph.dtypes[node.result], *own)
        return [values[value] for value in graph.outputs]

    def finish(self, results: Sequence[Cells], writes: Sequence[tuple[Cells, Cells]] = ()) -> ProgramData:
        """The fused program, with numbers for names. Each of the `writes` is an input or a state, and its new cells."""
        outputs: list[int] = []
        for cells in (*(new for _, new in writes), *results):
            given = cells.value in (*self._inputs, *self._constants, *outputs)
            is_whole = cells.view.levels == whole(cells.view.source).levels
            outputs.append((cells if is_whole and not given else self.copy(cells.operand(), cells.dtype, True)).value)
        graph = fused(compacted(self._dtypes, [*self._inputs, *self._constants], self._nodes, outputs))
        written = [[*self._inputs, *self._constants].index(old.value) for old, _ in writes]
        read = {*written, *(operand.value for node in graph.nodes for operand in node.reads)}
        constants = {k: array for k, array in enumerate(self._constants.values(), len(self._inputs)) if k in read}
        limits.check(len(graph.nodes), limits.NODES, "the number of kernels")
        given_values = [*range(len(self._inputs)), *constants]
        return ProgramData(
            compacted(graph.dtypes, given_values, graph.nodes, graph.outputs),
            tuple(self._inputs.values()),
            self.conditions.finish(),
            tuple(constants.values()),
            distinct_names([None] * len(self._inputs), "x"),
            distinct_names([None] * len(results), "y"),
            tuple(map(given_values.index, written)),
        )

    def _new(self, dtype: DType) -> int:
        self._dtypes.append(dtype)
        return len(self._dtypes) - 1
