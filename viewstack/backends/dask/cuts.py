"""From the pieces of a graph's result, those of each node before it, and the boxes that they need of each value."""

from collections.abc import Container, Mapping
from functools import cache
from typing import NamedTuple, cast

import numpy as np

from viewstack import limits
from viewstack.backends.dask.boxes import Boxes, Steps
from viewstack.backends.dask.footprints import Footprints
from viewstack.expr.core import Atom, symbol
from viewstack.expr.grid import evaluate_on_grid
from viewstack.graph.boundary import Boundary
from viewstack.graph.dtypes import Array
from viewstack.graph.layout import Vector
from viewstack.graph.nodes import Graph, Node, Operand
from viewstack.lowering.stages.bounds import Region, steps_for, writes_a_box
from viewstack.lowering.stages.staging import target_stage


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


class CutTable(NamedTuple):
    """The `Cut` of every piece: the steps of the nodes at some positions, and the boxes of some values."""

    steps: Mapping[int, Steps]
    boxes: Mapping[int, Boxes]


class Halos:
    """For a concrete graph whose intermediate values are piecewise. Those get boxes, as do the inputs in `boxed`."""

    def __init__(self, graph: Graph, boxed: Container[int]) -> None:
        self._graph, self._boxed, self._footprints = graph, boxed, cache(Footprints)

    def of_steps(self, steps: Steps) -> CutTable:
        """Those of the last node, which is the only one that writes the result."""
        return self._derive({len(self._graph.nodes) - 1: steps}, {}, steps.boxes.present)

    def of_boxes(self, boxes: Boxes) -> CutTable:
        """Boxes of the result, which is piecewise too. Those that are computed may be larger."""
        return self._derive({}, {self._graph.outputs[0]: boxes}, boxes.present)

    def reached(self, operand: Operand, steps: Steps) -> Boxes:
        """The boxes of its value that an operand reads, or that a target writes."""
        boxes = self._footprints(operand.view).of_each(steps.boxes_of(operand))
        if operand.boundary is None:
            return boxes
        return _repeated(boxes, operand.boundary, operand.boundary.inside(cast(Vector, operand.view.source)))

    def _derive(self, steps: dict[int, Steps], needed: dict[int, Boxes], pieces: Array) -> CutTable:
        graph, computed = self._graph, dict[int, Boxes]()
        has_reader = dict.fromkeys(needed, pieces)
        for position, node in reversed(list(enumerate(graph.nodes))):
            if position not in steps:
                if node.result not in needed or 0 in node.target.shape:
                    continue
                # A value of which only padding is read still needs a cell to exist.
                starts, stops, is_read = needed[node.result]
                boxes = Boxes(np.where(is_read, starts, 0), np.where(is_read, stops, 1), has_reader[node.result])
                own = steps[position] = _steps_for(node, boxes)
                boxes = boxes._replace(present=own.boxes.present).hull(self.reached(node.target, own))
                computed[node.result] = boxes.hull(computed.get(node.result))
            for operand in node.reads:
                if (value := operand.value) is not None and (value in self._boxed or value >= graph.inputs):
                    needed[value] = self.reached(operand, steps[position]).hull(needed.get(value))
                    has_reader[value] = steps[position].boxes.present | has_reader.get(value, False)
        inputs = {
            value: needed.get(value) or Boxes.absent(len(graph.shapes[value]), len(pieces))
            for value in range(graph.inputs)
            if value in self._boxed
        }
        return CutTable(steps, inputs | computed)


def _steps_for(node: Node, boxes: Boxes) -> Steps:
    """Those that write the boxes. They are inferred once, for a box whose ends are symbols."""
    cells, ends = [], dict[Atom, Array]()
    for axis, (starts, stops) in enumerate(zip(boxes.starts, boxes.stops, strict=True)):
        low, high = (symbol(f"{end}{axis}", 0, limits.INTEGER) for end in ("low", "high"))
        cells.append((low.expr, high.expr))
        ends |= {low: starts, high: stops - 1}
    steps = steps_for(target_stage(node), Region(cells), True, ())
    values = [end for low, high in steps.spans for end in (low, high + 1)]
    present, found = evaluate_on_grid(values, [-steps.absent], ends, boxes.present.shape)
    spans = list(zip(found[::2], found[1::2], strict=True))
    return Steps(node.target.labels, Boxes.of(spans, present & boxes.present))


def _repeated(boxes: Boxes, boundary: Boundary, shape: Vector) -> Boxes:
    """The cells that boxes of an array with a boundary repeat, out to each edge that they pass."""
    spans = []
    for start, stop, (before, _), size in zip(boxes.starts, boxes.stops, boundary.widths, shape, strict=True):
        start, stop = start - before, stop - before
        if boundary.mode == "circular":
            furthest_down, furthest_up = 0, size
        elif boundary.mode == "replicate":
            furthest_down, furthest_up = size - 1, 1
        else:
            furthest_down, furthest_up = size - 1 - (stop - size), 1 - start
        low = np.where(stop > size, np.minimum(start, furthest_down), start)
        high = np.where(start < 0, np.maximum(stop, furthest_up), stop)
        spans.append((np.maximum(low, 0), np.minimum(high, size)))
    return Boxes.of(spans, boxes.present)
