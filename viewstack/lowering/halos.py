"""From a piece of a graph's result, the piece of each node before it, and the box that it needs of each value."""

from collections.abc import Container
from functools import cache
from typing import cast

from viewstack.graph.boundary import Boundary
from viewstack.graph.layout import Vector
from viewstack.graph.nodes import Graph, Node, Operand
from viewstack.graph.pieces import Cut, Spans, box_of
from viewstack.lowering.stages.bounds import Region, steps_for, writes_a_box
from viewstack.lowering.stages.staging import target_stage
from viewstack.views.analysis.footprint import Footprint, Ranges


def is_piecewise(graph: Graph, value: int) -> bool:
    """Whether any box of a computed value can be computed by itself, and read as a box."""
    shape = graph.shapes[value]
    readers = (operand for node in graph.nodes for operand in node.reads if operand.value == value)
    if 0 in shape or graph.needs_zeros(value) or not all(reads_axes(operand, shape) for operand in readers):
        return False
    return all(
        not node.accumulates and (0 in node.target.shape or writes_a_box(target_stage(node)))
        for node in graph.writers[value]
    )


def reads_axes(operand: Operand, shape: Vector) -> bool:
    """Whether it has one view, which knows the axes of its value, and does not take it as flat."""
    return len(operand.layers) == 1 and operand.view.source == (
        operand.boundary.around(shape) if operand.boundary else shape
    )


class Halos:
    """For a concrete graph whose intermediate values are piecewise. Those get boxes, as do the inputs in `boxed`."""

    def __init__(self, graph: Graph, boxed: Container[int]) -> None:
        self._graph, self._boxed, self._footprint = graph, boxed, cache(Footprint)
        self._writes = cache(target_stage)

    def of_spans(self, spans: Spans) -> Cut:
        """Those of the last node, which is the only one that writes the result."""
        return self._derive({len(self._graph.nodes) - 1: spans}, {})

    def of_box(self, box: Ranges) -> Cut:
        """A box of the result, which is piecewise too. The one that is computed may be larger."""
        return self._derive({}, {self._graph.outputs[0]: box})

    def _derive(self, spans: dict[int, Spans], needed: dict[int, Ranges | None]) -> Cut:
        graph, boxes = self._graph, dict[int, Ranges | None]()
        for position, node in reversed(list(enumerate(graph.nodes))):
            if position not in spans:
                if node.result not in needed:
                    continue
                # A value of which only padding is read still needs a cell to exist.
                box = needed.get(node.result) or ((0, 1),) * len(graph.shapes[node.result])
                steps = self._spans_for(node, box)
                if steps is None:
                    continue
                spans[position] = steps
                boxes[node.result] = _hull(_hull(box, self._read(node.target, steps)), boxes.get(node.result))
            for operand in node.reads:
                if (value := operand.value) is not None and (value in self._boxed or value >= graph.inputs):
                    needed[value] = _hull(self._read(operand, spans[position]), needed.get(value))
        return Cut(spans, {value: needed.get(value) for value in range(graph.inputs) if value in self._boxed} | boxes)

    def _spans_for(self, node: Node, box: Ranges) -> Spans | None:
        if 0 in node.target.shape:
            return None
        steps = steps_for(self._writes(node), Region([(start, stop - 1) for start, stop in box]), True, ())
        spans = cast(list[tuple[int, int]], steps.spans)
        if steps.absent:
            return None
        return {label: (low, high + 1) for label, (low, high) in zip(node.target.labels, spans, strict=True)}

    def _read(self, operand: Operand, spans: Spans) -> Ranges | None:
        box = self._footprint(operand.view).of(box_of(operand, spans))
        if box is None or operand.boundary is None:
            return box
        return _repeated(box, operand.boundary, operand.boundary.inside(cast(Vector, operand.view.source)))


def _repeated(box: Ranges, boundary: Boundary, shape: Vector) -> Ranges:
    """The cells that a box of an array with a boundary repeats, out to each edge that it passes."""
    found = []
    for (start, stop), (before, _), size in zip(box, boundary.widths, shape, strict=True):
        start, stop = start - before, stop - before
        mirrored = {"replicate": 0, "circular": size}.get(boundary.mode, 1)
        low = min(start, size - 1 - (stop - size) * mirrored) if stop > size else start
        high = max(stop, 1 - start * mirrored) if start < 0 else stop
        found.append((max(low, 0), min(high, size)))
    return tuple(found)


def _hull(a: Ranges | None, b: Ranges | None) -> Ranges | None:
    if a is None or b is None:
        return b if a is None else a
    return tuple((min(x[0], y[0]), max(x[1], y[1])) for x, y in zip(a, b, strict=True))
