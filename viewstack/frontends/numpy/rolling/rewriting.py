"""Replacing each stretch that repeats by its last turn, as the body of a time loop."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from viewstack.expr.core import Dim, product
from viewstack.frontends.numpy.rolling.finding import Stretch, find_stretches
from viewstack.frontends.numpy.rolling.variations import grid_of, starting_at, variation_of
from viewstack.frontends.numpy.steps import Forms, Step
from viewstack.graph.constant import Constant
from viewstack.graph.dtypes import Array, DType, named
from viewstack.graph.elementwise.terms import Term, constant_of
from viewstack.graph.nodes import Node, Operand, TimeLoop
from viewstack.graph.time_loops import row_of
from viewstack.views.construct import whole
from viewstack.views.stack import Axis, Level, Shape, Stack, split_broadcast


class Values(Protocol):
    """What rolling needs of a recording."""

    forms: Forms
    dtypes: list[DType]
    constants: dict[int, Constant]

    def new_value(self, dtype: DType) -> int: ...
    def constant_value(self, array: Array) -> int: ...
    def with_conditions(self, view: Stack) -> Stack: ...


class Rolled(NamedTuple):
    """The nodes of `rows` give the sliced values. The loop's `last` value is not known until its body is fused."""

    loop: TimeLoop
    rows: list[Node]
    body: "list[Part]"


# A step with the value that it writes, or a loop.
Part: TypeAlias = tuple[int, Step] | Rolled


class _Row(NamedTuple):
    """Where a value of some turn lies, once its loop has stacked it."""

    stack: int
    shape: Shape
    turn: int


class Roller:
    """Its loops have `named` some values, among them their `stacks`. `rows` has the values that now lie in those."""

    def __init__(self, values: Values) -> None:
        self.values, self.variation = values, cache(variation_of)
        self.rows: dict[int, _Row] = {}
        self.named: set[int] = set()
        self.stacks: set[int] = set()

    def rolled(self, steps: Mapping[int, Step], outputs: Sequence[int]) -> tuple[list[Part], list[int]]:
        """With the values that then are the outputs."""
        parts = self.parts(dict(steps), set(outputs))
        shapes = {value: steps[value].form.shape for value in outputs}
        return parts, [self.apart(value, shapes[value], parts) if value in self.named else value for value in outputs]

    def parts(self, steps: dict[int, Step], needed: set[int]) -> list[Part]:
        """`needed` are the values that something after these steps reads as they are."""
        values = list(steps)
        stretches = find_stretches(values, list(steps.values()), self.values.constants, self.variation)
        if not stretches:
            return list(steps.items())
        last_reads = {source: position for position, step in enumerate(steps.values()) for source in step.sources}
        last_reads |= dict.fromkeys(needed, len(values))
        parts, done = list[Part](), 0

        def add_straight(stop: int) -> None:
            straight = self._reading_rows({value: steps[value] for value in values[done:stop]}, parts)
            parts.extend(self.parts(straight, {value for value in straight if last_reads[value] >= stop}))

        for stretch in stretches:
            add_straight(stretch.start)
            inside = values[stretch.start : stretch.stop]
            # What an earlier loop has stacked is read in another way now, so this stretch may no longer repeat.
            if any(source in self.rows for value in inside for source in steps[value].sources):
                done = stretch.start
                break
            escaping = {value for value in inside if last_reads[value] >= stretch.stop}
            parts += _Loop(self, values, steps, stretch).parts(escaping, needed)
            done = stretch.stop
        add_straight(len(values))
        return parts

    def _reading_rows(self, steps: dict[int, Step], parts: list[Part]) -> dict[int, Step]:
        """A boundary lies around a whole value, so a row that has one is first copied, by one more of the parts."""

        def redirect(layer: Operand) -> Operand:
            if not (isinstance(layer.source, int) and layer.source in self.rows):
                return layer
            if layer.boundary is not None:
                parts.append(self.copy_of_row(layer.source))
                return layer
            stack, shape, turn = self.rows[layer.source]
            view = starting_at(layer.view, layer.view.levels[0].offset + turn * product(shape[1:]))
            return layer._replace(source=stack, view=view._replace(source=shape))

        for value, step in steps.items():
            if not self.rows.keys().isdisjoint(step.sources):
                steps[value] = self.step(step.form.dtype, *(node.with_reads(redirect) for node in step.nodes()))
        return steps

    def copy_of_row(self, value: int) -> tuple[int, Step]:
        stack, (turns, *shape), turn = self.rows.pop(value)
        assert isinstance(turns, int)
        return value, self.copy(stack, row_of(turns, tuple(shape), turn))

    def apart(self, value: int, shape: Shape, parts: list[Part]) -> int:
        """A copy, by one more of the parts, since a value has at most one part in a loop."""
        copy = self.values.new_value(self.values.dtypes[value])
        parts.append((copy, self.copy(value, whole(shape))))
        return copy

    def step(self, dtype: DType, *nodes: Node) -> Step:
        return self.values.forms.step_of(dtype, nodes)

    def copy(self, source: int, view: Stack, target: Stack | None = None) -> Step:
        dtype, labels = self.values.dtypes[source], tuple(range(len(view.shape)))
        written = Operand(None, target or whole(view.shape), labels)
        return self.step(dtype, Node(written, dtype, (Operand(source, view, labels),)))


class _Loop:
    """One stretch. Its body keeps the values of the last turn, and carries those of the turns before it."""

    def __init__(self, roller: Roller, values: Sequence[int], steps: Mapping[int, Step], stretch: Stretch) -> None:
        self._roller, self._values, self._stretch = roller, roller.values, stretch
        self._order, self._steps = values, steps
        self._before: list[Part] = []
        self._rows: list[Node] = []

    def parts(self, escaping: set[int], needed: set[int]) -> list[Part]:
        roller, (start, period, turns), stop = self._roller, self._stretch, self._stretch.stop
        body = {self._order[position]: self._general_step(position) for position in range(stop - period, stop)}
        rings = self._rings(body.values())
        kept = {*body, *(value for ring in rings for value in ring)}
        stacked = []
        for position in range(start, start + period):
            versions = self._order[position:stop:period]
            if not kept.issuperset(escaping.intersection(versions)):
                stacked.append(self._stack(versions, kept, body))
        parts = roller.parts(body, {*escaping, *stacked, *(ring[-1] for ring in rings)})
        direct = {part[0] for part in parts if not isinstance(part, Rolled)}
        for ring in rings:
            if ring[-1] in roller.named or ring[-1] not in direct:
                ring[-1] = roller.apart(ring[-1], self._steps[ring[-1]].form.shape, parts)
            roller.named.update(ring)
        carried = tuple(pair for ring in rings for pair in pairwise(ring))
        loop = TimeLoop(turns, carried, tuple(node.result for node in self._rows), tuple(stacked), last=-1)
        after = [roller.copy_of_row(value) for value in sorted((needed & escaping) - kept)]
        return [*self._before, Rolled(loop, self._rows, parts), *after]

    def _rings(self, body: Iterable[Step]) -> list[list[int]]:
        """The versions of each value that a later turn reads, from the oldest. Each older one gets its first cells."""
        (start, period, turns), stop = self._stretch, self._stretch.stop
        second = self._order[start + period : start + 2 * period]
        first = self._order[start : start + period]
        positions = {value: position for position, value in enumerate(self._order[:stop])}
        oldest: dict[int, int] = {}
        for early, late, step in zip(first, second, body, strict=True):
            for before, after, source in zip(
                self._steps[early].sources, self._steps[late].sources, step.sources, strict=False
            ):
                if before != after and source in positions and positions[source] < stop - period:
                    place = positions[source] % period
                    oldest[place] = min(oldest.get(place, stop), positions[source])
        rings = []
        for position in oldest.values():
            rings.append(list(self._order[position:stop:period]))
            for older in range(position, stop - period, period):
                initial = self._order[older - (turns - 1) * period]
                self._before.append(
                    (self._order[older], self._roller.copy(initial, whole(self._steps[initial].form.shape)))
                )
        return rings

    def _stack(self, versions: Sequence[int], kept: set[int], body: dict[int, Step]) -> int:
        form, turns = self._steps[versions[-1]].form, self._stretch.turns
        stack = self._values.new_value(form.dtype)
        body[stack] = self._roller.copy(versions[-1], whole(form.shape), row_of(turns, form.shape))
        self._roller.stacks.add(stack)
        self._roller.named.add(stack)
        rows = {value: _Row(stack, (turns, *form.shape), turn) for turn, value in enumerate(versions)}
        self._roller.rows |= {value: row for value, row in rows.items() if value not in kept}
        return stack

    def _general_step(self, position: int) -> Step:
        """The step of the last turn, with a sliced value for whatever differs between the turns."""
        start, period, _ = self._stretch
        first = start + (position - start) % period
        steps = [self._steps[value] for value in self._order[first : position + 1 : period]]
        variations, last = [self._roller.variation(step.form) for step in steps], steps[-1]
        offsets = zip(*(variation.offsets for variation in variations), strict=True)
        columns = iter(zip(zip(*(step.sources for step in steps), strict=True), offsets, strict=True))

        def general(read: Operand) -> Operand:
            if read.value is None:
                return read
            sources, starts = next(columns)
            if len(set(starts)) > 1:
                return self._sliding(read, starts)
            if len(set(sources)) > 1 and read.value in self._values.constants:
                return read.on(self._row_of_table(np.stack([self._values.constants[k].cells() for k in sources])))
            return read

        nodes = [
            node._replace(operands=tuple(map(general, node.operands)), extras=tuple(map(general, node.extras)))
            for node in last.nodes()
        ]
        for number, texts in enumerate(zip(*(variation.numbers for variation in variations), strict=True)):
            if len(set(texts)) > 1:
                term = [term for term in last.form.nodes[0].body if term.op == "constant"][number]
                nodes = [self._reading_number(nodes[0], term, texts)]
        return self._roller.step(last.form.dtype, *nodes)

    def _sliding(self, read: Operand, starts: Sequence[Dim]) -> Operand:
        assert isinstance(read.source, int)
        (moving, spread), grid = split_broadcast(read.view.levels[0]), grid_of(starts) or []
        every_turn = Stack((Level((*grid, *moving.axes), starts[0]),), read.view.source)
        row = self._sliced(read.source, self._values.with_conditions(every_turn), moving.shape)
        return read._replace(
            source=row, view=read.view._replace(levels=(spread, *read.view.levels[1:]), source=moving.shape)
        )

    def _reading_number(self, node: Node, term: Term, texts: Sequence[str]) -> Node:
        dtype = named(term.dtype) if term.dtype else node.dtype
        row = self._row_of_table(np.array([constant_of(term._replace(leaf=text), dtype) for text in texts]))
        spread = Level(tuple(Axis(size, 0) for size in node.target.view.shape))
        read = Operand(
            row, node.target.view._replace(levels=(spread,), source=()), node.target.labels, read_as=dtype.name
        )
        body = tuple(Term("read", (), len(node.operands)) if other == term else other for other in node.body)
        return node._replace(operands=(*node.operands, read), body=body)

    def _row_of_table(self, table: Array) -> int:
        return self._sliced(self._values.constant_value(table), whole(table.shape), table.shape[1:])

    def _sliced(self, source: int, every_turn: Stack, shape: Shape) -> int:
        """The value that is, in each turn, the next cells of a view."""
        turns, dtype = self._stretch.turns, self._values.dtypes[source]
        rows, row = self._values.new_value(dtype), self._values.new_value(dtype)
        self._before.append((rows, self._roller.copy(source, every_turn, whole(every_turn.shape, (turns, *shape)))))
        self._rows += self._roller.copy(rows, row_of(turns, shape)).nodes(row)
        return row
