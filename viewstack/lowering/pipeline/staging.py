"""Turning nodes into stages. What a node cannot read by strides is copied first, once for all that share it."""

from collections.abc import Container, Mapping, Sequence
from math import prod
from typing import NamedTuple, cast

import numpy as np

from viewstack.graph.dtypes import DType, native
from viewstack.graph.layout import Layout, Vector
from viewstack.graph.nodes import Graph, Node, Operand
from viewstack.lowering.nest import trace
from viewstack.lowering.pipeline.factoring import factorings, find_loops
from viewstack.lowering.pipeline.lanes import Run, choose_lanes, crosses_rows, find_runs
from viewstack.lowering.pipeline.stages import Loops, Reference, Stage, Value, locate
from viewstack.views.construct import whole

# Cells that are read this often are first converted, and laid out along the lanes.
_OFTEN = 4


class _Read(NamedTuple):
    """A strided read of an array with this layout. That is a copy of the `part`, if there is one."""

    reference: Reference
    layout: Layout | None
    part: Operand | None = None


class Pipeline:
    """The stages that write the `fused` values of a graph, and those that copy for them.

    `layouts` has the values that are in memory whatever happens. Any other may be kept a tile at a time.
    """

    def __init__(self, graph: Graph, fused: Container[int], layouts: Mapping[int, Layout], vector_bytes: int) -> None:
        self.layouts, self.vector_bytes = dict(layouts), vector_bytes
        shapes = {value: layout.shape for value, layout in layouts.items()} | graph.shapes
        self.values = [Value(dtype, shapes[value]) for value, dtype in enumerate(graph.dtypes)]
        # In the order of computation: each value that has stages, and each node that is left as it is.
        self.steps: list[int | Node] = []
        self.stages: dict[int, list[Stage]] = {}
        self.lanes: dict[Stage, Run] = {}
        self._copies: dict[tuple[Operand, DType, int | None], int] = {}
        for node in graph.nodes:
            if node.result not in fused:
                self.steps.append(node)
                continue
            if alone := len(graph.writers[node.result]) == 1:
                self._add(node, alone)
            else:
                # A copy that two borders shared would have to span all that lies between them.
                shared, self._copies = self._copies, {}
                self._add(node, alone)
                self._copies = shared
            self.steps += [node.result] * (node is graph.writers[node.result][-1])

    def layout(self, value: int) -> Layout:
        """That of the whole value."""
        return self.layouts.get(value) or self.values[value].layout()

    def sources(self, value: int) -> set[int]:
        return {read.value for stage in self.stages[value] for read in stage.reads if read.value is not None}

    def _add(self, node: Node, alone: bool) -> None:
        stages = self.stages.setdefault(node.result, [])
        if 0 in node.target.shape:
            return
        copies = node.only_moves and len(node.reads) == 1 and self.values[node.result].dtype == node.dtype
        if copies:
            node = node._replace(operands=(self._with_one_fill(node.operands[0], node.dtype),))
        loops = find_loops(node, list(map(self._shape_of, node.reads)), alone)
        write = locate(node.target, loops.of(node.target), self.values[node.result].shape)
        if copies:
            references = [self._refer(node.operands[0], loops)]
        else:
            types = (*node.operand_types, *node.extra_types)
            reads = [self._factored(operand, dtype, loops) for operand, dtype in zip(node.reads, types, strict=True)]
            along = self._lane_axes(Stage(node, loops, [read.reference for read in reads], write), reads)
            references = list(map(self._staged, reads, types, along))
        stages.append(stage := Stage(node, loops, references, write))
        layouts = [None if own.value is None else self.layout(own.value) for own in (*references, write)]
        self.lanes[stage] = Run((loops.kept - 1,), 1) if stage.follows else self._lanes(stage, layouts, ())

    def _shape_of(self, operand: Operand) -> Vector:
        return cast(Vector, operand.view.source) if operand.value is None else self.values[operand.value].shape

    def _refer(self, operand: Operand, loops: Loops) -> Reference:
        """An array in memory may be strided in bytes where it is not in coordinates, as after `ravel`."""
        if operand.value is not None:
            found = locate(operand, loops.of(operand), self.values[operand.value].shape)
            if found.is_affine or operand.value not in self.layouts:
                return found
        layout = None if operand.value is None else self.layouts[operand.value]
        offset, conditions = trace(operand, loops.of(operand), layout)[-1]
        return Reference(operand.value, (offset,), True, bool(conditions))

    def _factored(self, operand: Operand, dtype: DType, loops: Loops) -> _Read:
        if (direct := self._refer(operand, loops)).is_affine:
            return _Read(direct, None if operand.value is None else self.layout(operand.value))
        options = (
            _Read(locate(upper, loops.of(upper), lower.shape), Layout.row_major(dtype, lower.shape), lower)
            for lower, upper in factorings(operand, self._shape_of(operand))
        )
        return next(read for read in options if read.reference.is_affine)

    def _lanes(self, stage: Stage, layouts: Sequence[Layout | None], loose: Container[int]) -> Run:
        """The `loose` reads can be laid out to suit the lanes. Of equally quick runs, one is taken that needs none."""
        strides = stage.strides(layouts)
        sizes = [0 if layout is None else layout.dtype.itemsize for layout in layouts]
        runs = find_runs(stage, stage.extents, [True] * len(stage.extents), strides)
        if stage.node.only_moves and not loose and sizes[0]:
            # What a transposition costs depends on the rows that it reads. Its reader counts those that it writes.
            runs = [run for run in runs if not crosses_rows(strides[0], stage.extents, run, sizes[0])]
        runs.sort(key=lambda run: int(np.count_nonzero(np.abs(strides[:, run.loops[0]]) > sizes)))
        return choose_lanes(
            stage, runs, strides, [n * (k not in loose) for k, n in enumerate(sizes)], self.vector_bytes
        )

    def _lane_axes(self, draft: Stage, reads: Sequence[_Read]) -> list[int | None]:
        """For each read that is worth a copy, the axis of its value that the lanes run along."""
        loose = [
            k
            for k, (reference, layout, part) in enumerate(reads)
            if layout
            and not reference.flat
            and (part is not None or prod(draft.extents) >= _OFTEN * prod(layout.shape))
            and (part is None or part.value is not None)
        ]
        layouts = [*(read.layout for read in reads), self.layout(draft.node.result)]
        lanes = self._lanes(draft, layouts, loose)
        moved = [np.flatnonzero(matrix[:, lanes.loops[:1]]) for matrix in draft.matrices[:-1]]
        strides = draft.strides(layouts)
        sizes = [0 if read.reference.flat or read.layout is None else read.layout.dtype.itemsize for read in reads]
        loose += [k for k, size in enumerate(sizes) if size and crosses_rows(strides[k], draft.extents, lanes, size)]
        return [int(axes[0]) if k in loose and len(axes) == 1 else None for k, axes in enumerate(moved)]

    def _staged(self, read: _Read, dtype: DType, axis: int | None) -> Reference:
        reference, layout, part = read
        if layout is None:
            return reference
        if part is None and axis is not None and (layout.dtype, layout.strides[axis]) != (dtype, dtype.itemsize):
            part = Operand(reference.value, whole(layout.shape))
        inner = None if axis is None or prod(layout.shape[axis + 1 :]) == 1 else axis
        return reference if part is None else reference._replace(value=self._copy(part, dtype, inner))

    def _with_one_fill(self, operand: Operand, dtype: DType) -> Operand:
        """A kernel follows a view with one fill, so what lies under an outer padding is copied first."""
        if not isinstance(inner := operand.source, Operand) or sum(layer.padded for layer in operand.layers) < 2:
            return operand
        return operand._replace(source=self._copy(inner, dtype, None))

    def _copy(self, operand: Operand, dtype: DType, inner: int | None) -> int:
        labels = tuple(range(len(operand.shape)))
        operand = operand.with_fills(dtype, dtype := native(dtype))._replace(labels=labels, read_as="")
        if (key := (operand, dtype, inner)) not in self._copies:
            self._copies[key] = value = len(self.values)
            self.values.append(Value(dtype, operand.shape, inner))
            node = Node(Operand(value, whole(operand.shape), labels), dtype, (operand,))
            if operand.value is None or 0 in operand.shape:
                self.layouts[value] = self.values[value].layout()
            else:
                self._add(node, True)
            self.steps.append(node if value in self.layouts else value)
        return self._copies[key]
