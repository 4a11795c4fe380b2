"""From the steps of a trace to the fused nodes of a graph, and its time loops."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import groupby

from viewstack import limits
from viewstack.frontends.numpy.rolling.rewriting import Part, Rolled, Roller, Values
from viewstack.frontends.numpy.rolling.variations import can_slide, even_count, from_zero
from viewstack.frontends.numpy.steps import Step
from viewstack.graph.fusion.fusing import fused
from viewstack.graph.nodes import Graph, Node, Operand, TimeLoop
from viewstack.views.stack import Axis


def rolled_nodes(
    steps: Mapping[int, Step], outputs: Sequence[int], values: Values
) -> tuple[list[Node], list[int], list[TimeLoop]]:
    """With the outputs, which may have become others."""
    roller = Roller(values)
    parts, outputs = roller.rolled(steps, outputs)
    limits.check(sum(1 for _ in _steps_in(parts)), limits.OPERATIONS, "the number of operations that do not repeat")
    emitter = _Emitter(parts, outputs, roller.stacks, values)
    emitter.add(parts)
    return emitter.nodes, outputs, emitter.loops


def _steps_in(parts: Sequence[Part]) -> Iterator[Step]:
    for part in parts:
        yield from _steps_in(part.body) if isinstance(part, Rolled) else [part[1]]


def _loops_in(parts: Sequence[Part]) -> Iterator[Rolled]:
    for part in parts:
        if isinstance(part, Rolled):
            yield from (part, *_loops_in(part.body))


class _Emitter:
    """Each straight section is fused by itself. It stores what another reads, and what a loop names."""

    def __init__(self, parts: Sequence[Part], outputs: Sequence[int], stacks: set[int], values: Values) -> None:
        self.nodes, self.loops = list[Node](), list[TimeLoop]()
        self._values, self._stacks, self._dtypes = values, stacks, tuple(values.dtypes)
        self._reads = Counter(source for step in _steps_in(parts) for source in step.sources)
        self._reads.update([*outputs, *stacks])
        for loop, rows, _ in _loops_in(parts):
            self._reads.update(value for pair in loop.carried for value in pair)
            self._reads.update(node.operands[0].value or 0 for node in rows)

    def add(self, parts: Sequence[Part]) -> None:
        for is_loop, section in groupby(parts, lambda part: isinstance(part, Rolled)):
            listed = list(section)
            if not is_loop:
                self._add_straight(dict(part for part in listed if not isinstance(part, Rolled)))
            for loop, rows, body in (part for part in listed if isinstance(part, Rolled)):
                self.nodes += rows
                self.add(body)
                self.loops.append(loop._replace(last=self.nodes[-1].result))

    def _add_straight(self, steps: Mapping[int, Step]) -> None:
        reads = Counter(source for step in steps.values() for source in step.sources)
        outputs = tuple(value for value in steps if self._reads[value] > reads[value])
        nodes = []
        for value, step in steps.items():
            pieces = step.nodes(value)
            # Each pass joins one axis of a grid of pieces.
            while not self._stacks.isdisjoint(step.sources) and len(joined := self._joined(pieces)) < len(pieces):
                pieces = joined
            nodes += pieces
        self.nodes += fused(Graph(self._dtypes, 0, tuple(nodes), outputs))

    def _joined(self, pieces: list[Node]) -> list[Node]:
        """Copies of evenly spaced rows of a stacked value to evenly spaced places are one copy."""
        alike: dict[object, list[Node]] = {}
        for piece in pieces:
            key = (
                (from_zero(piece.operands[0]), from_zero(piece.target)) if _copies_rows(piece, self._stacks) else piece
            )
            alike.setdefault(key, []).append(piece)
        joined = []
        for group in alike.values():
            while len(group) > 1:
                sides = [piece.operands[0] for piece in group], [piece.target for piece in group]
                count = min(even_count([side.view.levels[0].offset for side in each]) for each in sides)
                read, target = (self._with_an_axis(each[0], each[1], count) for each in sides)
                joined.append(group[0]._replace(operands=(read,), target=target))
                group = group[count:]
            joined += group
        return joined

    def _with_an_axis(self, first: Operand, second: Operand, count: int) -> Operand:
        (level,) = first.view.levels
        axes = Axis(count, second.view.levels[0].offset - level.offset), *level.axes
        view = self._values.with_conditions(first.view._replace(levels=(level._replace(axes=axes),)))
        return first._replace(view=view, labels=tuple(range(len(axes))))


def _copies_rows(piece: Node, stacks: Container[int | None]) -> bool:
    read, target = piece.operands[0], piece.target
    is_strided = all(can_slide(side) and len(side.view.levels) == 1 for side in (read, target))
    return piece.only_moves and read.value in stacks and is_strided and read.labels == target.labels
