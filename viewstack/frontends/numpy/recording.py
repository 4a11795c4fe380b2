"""The graph of a function while it is traced: a node for each operation, and the guards on its sizes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from viewstack import limits
from viewstack.errors import ShapeError, ViewError
from viewstack.expr.core import Dim
from viewstack.expr.text import show_comparison
from viewstack.expr.walk import symbols_in
from viewstack.frontends.numpy.refusals import TraceError
from viewstack.frontends.numpy.steps import Forms, Step, needed_steps
from viewstack.graph.constant import Constant, shared_constant
from viewstack.graph.dtypes import Array, DType
from viewstack.graph.expansion import unrolled
from viewstack.graph.fusion.fusing import fused
from viewstack.graph.layout import unbroadcast
from viewstack.graph.names import distinct_names
from viewstack.graph.nodes import Graph, Node, Operand, TimeLoop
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
        self.dtypes: list[DType] = []
        self.forms = Forms()
        # What the function sees in the place of a value that it did not compute.
        self.stand_in: Callable[..., Any] = lambda value, *_: value
        # What each operation recorded, by its arguments, where that may simply be recorded again.
        self.replays: dict[object, Any] | None = None
        self._inputs: dict[int, Stack] = {}
        self.constants: dict[int, Constant] = {}
        self._states: set[int] = set()
        self._updates: dict[object, Update] = {}
        self.steps: dict[int, Step] = {}
        self._log: list[tuple[int, Step]] | None = None
        self._known: dict[object, int] = {}

    def refuse(self, what: str, advice: str, kind: type[TraceError] = TraceError) -> ViewError:
        return self.remember(kind(f"cannot trace {' with '.join(filter(None, (self.operation, what)))}: {advice}"))

    def count_write(self, is_one_cell: bool) -> None:
        """Each write of the user's."""

    def is_a_float_argument(self, cells: Cells) -> bool:
        return False

    def floats(self) -> int:
        """The input that holds the float arguments."""
        raise NotImplementedError

    def remember(self, error: ViewError) -> ViewError:
        self.refusal = self.refusal or error
        return error

    def require(self, value: Dim, relation: str = ">=") -> None:
        if not self.conditions.holds(value, relation):
            raise ShapeError(f"it needs {show_comparison(relation, value)}, which cannot hold")

    def note(self, view: Stack) -> Stack:
        """Its guards hold for the whole function, even if nothing is read through it in the end."""
        if not view.symbols:
            return view
        if unknown := {own.name for own in view.symbols} - {own.name for own in self.conditions.symbols}:
            raise ShapeError(f"{min(unknown)} is not a dim of any input")
        self.conditions.adopt(view.symbols)
        for guard in view.guards:
            self.require(guard.value, guard.relation)
        return view

    def with_conditions(self, view: Stack) -> Stack:
        """A view that was put together by hand, with all that is known of its dims."""
        conditions = self.conditions.finish()
        return view._replace(symbols=conditions.symbols, guards=conditions.guards)

    def pieces(self, piece: Callable[[int], Any], count: Any, container: type = list) -> Any:
        """What a split gives. A recording that needs only one of the pieces can put off making them."""
        return container(map(piece, range(count)))

    def input(self, shape: Shape, dtype: DType) -> Cells:
        self.conditions.adopt(symbols_in(shape))
        for size in shape:
            self.require(size)
        cells = Cells(self.new_value(dtype), whole(shape), dtype)
        self._inputs[cells.value] = cells.view
        return cells

    def constant(self, array: Array) -> Cells:
        """A copy, of one cell along each axis that is only broadcast."""
        value = self.constant_value(cells := unbroadcast(array))
        (level,) = (view := whole(cells.shape)).levels
        axes = tuple(axis._replace(size=size) for axis, size in zip(level.axes, array.shape, strict=True))
        return Cells(value, view._replace(levels=(level._replace(axes=axes),)), array.dtype)

    def constant_value(self, array: Array) -> int:
        copy = shared_constant(array, copy=True)
        if copy not in self._known:
            self._known[copy] = value = self.new_value(copy.dtype)
            self.constants[value] = copy
        return self._known[copy]

    def state(self, array: Array) -> Cells:
        """A constant that is only the first value of what the program writes."""
        self._states.add(value := self.new_value(array.dtype))
        self.constants[value] = shared_constant(array, copy=True)
        return Cells(value, whole(array.shape), array.dtype)

    def constant_under(self, cells: Cells) -> Constant | None:
        """The constant that these cells are a view of, if they are."""
        return None if cells.value in self._states else self.constants.get(cells.value)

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
        for node in nodes:
            for operand in (*node.reads, node.target):
                for layer in reversed(operand.layers):
                    self.note(layer.view)
        step = self.forms.step_of(dtype, nodes)
        return Cells(self.add(step, fresh), step.form.whole, dtype)

    def add(self, step: Step, fresh: bool = False) -> int:
        value = None if fresh else self._known.get(step)
        if value is None:
            self._known[step] = value = self.new_value(step.form.dtype)
            self.steps[value] = step
            limits.check(len(self.steps), limits.TRACED_OPERATIONS, "the number of operations")
        if self._log is not None:
            self._log.append((value, step))
        return value

    @contextmanager
    def logging(self) -> Iterator[list[tuple[int, Step]]]:
        """It lists each step that is asked for meanwhile, with its value."""
        outer, self._log = self._log, (log := list[tuple[int, Step]]())
        try:
            yield log
        finally:
            self._log = outer
            if outer is not None:
                outer += log

    def copy(self, operand: Operand, dtype: DType, fresh: bool = False) -> Cells:
        """An operand as a value of its own. It is a view again once the graph is fused."""
        labels = tuple(range(len(operand.view.shape)))
        target = Operand(None, whole(operand.view.shape), labels)
        return self.write(dtype, Node(target, dtype, (operand._replace(labels=labels),)), fresh=fresh)

    def include(self, graph: Graph, inputs: Sequence[Cells]) -> list[Cells]:
        """The results of another graph on these inputs."""
        graph = unrolled(graph)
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
            given = cells.value in (*self._inputs, *self.constants, *outputs)
            is_whole = cells.view.levels == whole(cells.view.source).levels
            outputs.append((cells if is_whole and not given else self.copy(cells.operand(), cells.dtype, True)).value)
        nodes, outputs, loops = self._nodes_for(needed_steps(self.steps, outputs), outputs)
        limits.check(len(nodes), limits.NODES, "the number of kernels")
        written = [old.value for old, _ in writes]
        read = {*written, *(operand.value for node in nodes for operand in node.reads)}
        constants = {value: constant for value, constant in self.constants.items() if value in read}
        given_values = [*self._inputs, *constants]
        return ProgramData(
            compacted(self.dtypes, given_values, nodes, outputs, loops),
            tuple(self._inputs.values()),
            self.conditions.finish(),
            tuple(constants.values()),
            distinct_names([None] * len(self._inputs), "x"),
            distinct_names([None] * len(results), "y"),
            tuple(map(given_values.index, written)),
        )

    def _nodes_for(self, steps: dict[int, Step], outputs: list[int]) -> tuple[list[Node], list[int], list[TimeLoop]]:
        """Fused, with the outputs and the time loops."""
        limits.check(len(steps), limits.OPERATIONS, "the number of operations")
        nodes = tuple(node for value, step in steps.items() for node in step.nodes(value))
        return fused(Graph(tuple(self.dtypes), 0, nodes, tuple(outputs))), outputs, []

    def new_value(self, dtype: DType) -> int:
        self.dtypes.append(dtype)
        return len(self.dtypes) - 1
