"""Each straight section of a graph with time loops is lowered by itself. This says where its values lie.

A carried value and its older versions take turns in a ring of buffers, and a sliced or a stacked one is a row that
moves. So a loop copies nothing between its turns.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import NamedTuple

from viewstack.expr.core import Dim
from viewstack.graph.nodes import Graph, Node, Operand, TimeLoop
from viewstack.graph.passes import compacted
from viewstack.graph.time_loops import Repeated, Section, sections_of, straight_sections
from viewstack.loops.arithmetic import remainder, round_up, variable
from viewstack.lowering.emit.entry import Place, Step, Turns
from viewstack.lowering.schedule.machine import CACHE_LINE
from viewstack.lowering.stages.stage import Value
from viewstack.views.construct import whole

# Between the buffers of a ring, so that a load and a store at one index seldom share the low bits of their addresses.
_GAP = 5 * CACHE_LINE


class Straight(NamedTuple):
    """A graph with no loop. Its inputs and outputs are `given`, and lie at their `places`.

    `inputs` has the number in the whole graph of each of its own.
    """

    graph: Graph
    given: Mapping[int, Value]
    places: Mapping[int, Place]
    inputs: Mapping[int, int]


class Buffers:
    """The `sizes` in bytes of those in the workspace. An input or an output has the number of its value."""

    def __init__(self, values: int) -> None:
        self.sizes: dict[int, Dim] = {}
        self._numbers = count(values)

    def new(self, size: Dim) -> Place:
        self.sizes[number := next(self._numbers)] = size
        return Place(number)


def steps_of(
    graph: Graph, given: Mapping[int, Value], buffers: Buffers, lower: Callable[[Straight], Sequence[Step]]
) -> Sequence[Step | Turns]:
    if not graph.time_loops:
        inputs = {value: value for value in range(graph.inputs)}
        return lower(Straight(graph, given, {value: Place(value) for value in given}, inputs))
    return _Sections(graph, given, buffers, lower).steps(sections_of(graph))


class _Sections:
    def __init__(
        self, graph: Graph, given: Mapping[int, Value], buffers: Buffers, lower: Callable[[Straight], Sequence[Step]]
    ) -> None:
        self._graph, self._buffers, self._lower = graph, buffers, lower
        self._values = {value: Value(graph.dtypes[value], shape) for value, shape in graph.shapes.items()} | dict(given)
        self._places = {value: Place(value) for value in given}
        self._reads = Counter(operand.value for node in graph.nodes for operand in node.reads)
        self._all_rows = {self._rows_of(value) for loop in graph.time_loops for value in loop.sliced}
        self._stacked = {value for loop in graph.time_loops for value in loop.stacked}
        self._stored = {*given, *self._stacked}
        self._stored.update(value for loop in graph.time_loops for pair in loop.carried for value in pair)
        self._stored |= self._all_rows
        for nodes in straight_sections(sections_of(graph)):
            read = {operand.value for node in nodes for operand in node.reads if operand.value is not None}
            self._stored |= read.difference(node.result for node in nodes)
        self._counters = count()

    def steps(self, sections: Sequence[Section]) -> list[Step | Turns]:
        found: list[Step | Turns] = []
        for position, section in enumerate(sections):
            if isinstance(section, Repeated):
                continue
            following = sections[position + 1 : position + 2]
            if following and isinstance(following[0], Repeated):
                found += self._with_loop(section, *following[0])
            else:
                found += self._straight(section)
        return found

    def _with_loop(self, before: list[Node], loop: TimeLoop, body: Sequence[Section]) -> list[Step | Turns]:
        rings = [(ring, self._buffers.new(len(ring) * self._slot_size(ring))) for ring in loop.rings]
        stacks = {value: self._buffers.new(self._values[value].nbytes) for value in loop.stacked}
        rows = {value: self._rows_of(value) for value in loop.sliced}
        in_place = {rows[value] for value in loop.sliced if self._slices_in_place(value, loop, before)}
        for value, source in rows.items():
            strides = self._values[source].whole_strides[1:]
            if strides != self._values[value].whole_strides:
                self._values[value] = self._values[value]._replace(strides=strides)

        def enter(turn: Dim) -> None:
            for ring, place in rings:
                for age, value in enumerate(ring):
                    self._places[value] = place.moved(remainder(turn + age, len(ring)) * self._slot_size(ring))
            for value, place in stacks.items():
                self._places[value] = place.moved(turn * self._values[value].whole_strides[0])
            for value, source in rows.items():
                self._places[value] = self._place(source).moved(turn * self._values[source].whole_strides[0])

        enter(0)
        steps = self._straight([node for node in before if node.result not in {*loop.sliced, *in_place}])
        counter = variable(f"step{next(self._counters)}")
        enter(counter.expr)
        turns = Turns(counter, loop.turns, self.steps(body))
        enter(loop.turns - 1)
        self._places |= stacks
        return [*steps, turns]

    def _slot_size(self, ring: Sequence[int]) -> Dim:
        return round_up(self._values[ring[0]].nbytes, CACHE_LINE) + _GAP

    def _rows_of(self, sliced: int) -> int:
        source = self._graph.writers[sliced][0].operands[0].value
        assert source is not None
        return source

    def _slices_in_place(self, sliced: int, loop: TimeLoop, before: list[Node]) -> bool:
        """Rows that are only a strided view of a value are not copied. This then says where they lie."""
        rows = self._rows_of(sliced)
        node, *others = self._graph.writers[rows]
        if others or not node.only_moves or self._reads[rows] > 1 or rows in self._graph.outputs or node not in before:
            return False
        operand, value = node.operands[0], self._values[rows]
        source, (level, *more) = operand.source, operand.view.levels
        if not isinstance(source, int) or more or operand.boundary or operand.padded or level.swizzle:
            return False
        is_copy = operand.labels == node.target.labels and node.target.view.levels == whole(value.shape).levels
        if not (is_copy and self._values[source].dtype == node.dtype == value.dtype):
            return False
        if source in loop.entering or source in self._all_rows:
            return False
        if self._values[source].strides is not None:
            source = self._row_major_copy(source, before)
        strides = tuple(axis.stride * value.dtype.itemsize for axis in level.axes)
        self._stored.add(source)
        self._places[rows] = self._place(source).moved(level.offset * value.dtype.itemsize)
        self._values[rows] = value._replace(strides=strides)
        return True

    def _row_major_copy(self, source: int, nodes: list[Node]) -> int:
        """Its node is added to the others."""
        dtype, shape = self._values[source][:2]
        copy, cells = len(self._values), Operand(source, whole(shape), tuple(range(len(shape))))
        self._values[copy] = Value(dtype, shape)
        nodes.append(Node(cells._replace(source=copy), dtype, (cells,)))
        return copy

    def _place(self, value: int) -> Place:
        if value not in self._places:
            self._places[value] = self._buffers.new(self._values[value].nbytes)
        return self._places[value]

    def _straight(self, nodes: Sequence[Node]) -> Sequence[Step]:
        written = dict.fromkeys(node.result for node in nodes)
        read = (operand.value for node in nodes for operand in node.reads if operand.value is not None)
        inputs = [value for value in dict.fromkeys(read) if value not in written]
        outputs = [value for value in written if value in self._stored]
        if not outputs:
            return []
        nodes = [self._into_its_row(node) if node.result in self._stacked else node for node in nodes]
        graph = compacted([self._values[k].dtype for k in range(len(self._values))], inputs, nodes, outputs)
        numbers = dict(enumerate(inputs)) | dict(zip(graph.outputs, outputs, strict=True))
        given = {k: self._values[value] for k, value in numbers.items()}
        given |= {k: Value(graph.dtypes[k], graph.shapes[k]) for k in graph.outputs if numbers[k] in self._stacked}
        places = {k: self._place(value) for k, value in numbers.items()}
        return self._lower(Straight(graph, given, places, dict(enumerate(inputs))))

    def _into_its_row(self, node: Node) -> Node:
        return node._replace(target=node.target._replace(view=whole(node.target.view.shape)))
