"""A trace is a list of steps. Those that do the same to other values share one form, so a long trace is small."""

from collections.abc import Iterable, Sequence
from itertools import count
from typing import NamedTuple

from viewstack.graph.dtypes import DType
from viewstack.graph.nodes import Node, Operand, written_shape
from viewstack.views.construct import whole


class Form:
    """The nodes that write one value. Their reads of values are numbered in order, and their targets have no source."""

    def __init__(self, dtype: DType, nodes: tuple[Node, ...]) -> None:
        self.dtype, self.nodes, self.shape = dtype, nodes, written_shape(nodes[0])
        self.whole = whole(self.shape)
        self.reads = [operand for node in nodes for operand in node.reads if operand.value is not None]
        self.only_moves = all(node.only_moves for node in nodes)
        self.can_fail = any(node.is_indexed for node in nodes)


class Step(NamedTuple):
    """A form, and the value that each of its reads takes."""

    form: Form
    sources: tuple[int, ...]

    def nodes(self, result: int | None = None) -> list[Node]:
        nodes = _with_sources(self.form.nodes, self.sources)
        return [node._replace(target=node.target._replace(source=result)) for node in nodes]


class Forms:
    """Those of one trace."""

    def __init__(self) -> None:
        self._known: dict[object, Form] = {}

    def step_of(self, dtype: DType, nodes: Sequence[Node]) -> Step:
        sources = tuple([operand.value for node in nodes for operand in node.reads if operand.value is not None])
        key = dtype, tuple(_with_sources(nodes, count()))
        form = self._known.get(key)
        return Step(form or self._known.setdefault(key, Form(*key)), sources)


def _with_sources(nodes: Sequence[Node], sources: Iterable[int]) -> list[Node]:
    numbers = iter(sources)

    def change(layer: Operand) -> Operand:
        return layer._replace(source=next(numbers)) if isinstance(layer.source, int) else layer

    return [node.with_reads(change) for node in nodes]


def needed_steps(steps: dict[int, Step], outputs: Iterable[int]) -> dict[int, Step]:
    """In their order, by the values that they write."""
    needed = set(outputs)
    for value in reversed(steps):
        if value in needed:
            needed.update(steps[value].sources)
    return {value: step for value, step in steps.items() if value in needed}
