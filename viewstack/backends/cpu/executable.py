"""A graph as one plan after another, in this process. Executables are kept, so a repeated call only moves data."""

from collections.abc import Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from viewstack.backends.arrays import Input
from viewstack.backends.cpu.plan.contractions.contraction import Contraction, reads_each_cell_once
from viewstack.backends.cpu.plan.contractions.winograd_choice import plan_winograd
from viewstack.backends.cpu.plan.folding import Fold
from viewstack.backends.cpu.plan.movement import Movement, Offsets
from viewstack.backends.cpu.plan.pieces import DEPTH_OF_A_PIECE, Plan, a_depth_at_a_time, bounded
from viewstack.backends.cpu.runtime.cores import default_threads
from viewstack.backends.cpu.runtime.memory import Memory
from viewstack.backends.executor import Executable, Executor, Signature, layouts_of
from viewstack.errors import ShapeError
from viewstack.graph.arena import plan_arena
from viewstack.graph.checks import check_arrays
from viewstack.graph.dtypes import Array
from viewstack.graph.elementwise import TOTAL
from viewstack.graph.layout import Layout
from viewstack.graph.nodes import Graph, Node
from viewstack.graph.passes import concrete, with_deep_sums_added_up
from viewstack.lowering.nest import Nest


class InProcess(Executor):
    def _compile(self, graph: Graph, signature: Signature, threads: int | None) -> Executable:
        return compile_graph(graph, signature, threads or default_threads())


class _Zeros:
    def run(self, values: list[Any]) -> None:
        values[0][...] = np.zeros((), values[0].dtype)


class _Executable:
    def __init__(self, graph: Graph, signature: Signature, threads: int) -> None:
        self._graph = graph = with_deep_sums_added_up(concrete(graph), DEPTH_OF_A_PIECE)
        inputs, outputs, constants = layouts_of(signature)
        check_arrays(graph, inputs, outputs)
        self._arena = plan_arena(graph)
        self._layouts = {value: Layout.row_major(graph.dtypes[value], shape) for value, shape in graph.shapes.items()}
        self._layouts |= dict(zip((*range(graph.inputs), *graph.outputs), inputs + outputs, strict=True))
        # A run lists the inputs, the outputs and then the arena's values.
        places = {value: k for k, value in enumerate([*range(graph.inputs), *graph.outputs, *self._arena.offsets])}
        self._plans: list[tuple[Plan, list[int]]] = []
        for node in graph.nodes:
            values = [operand.value for operand in (*node.reads, node.target)]
            if node is graph.writers[node.result][0] and graph.needs_zeros(node.result):
                self._plans.append((_Zeros(), [places[node.result]]))
            if 0 not in node.target.shape and graph.dtypes[node.result].itemsize:
                layouts = [None if value is None else self._layouts[value] for value in values]
                plan = _plan(node, layouts, [value in constants for value in values], threads)
                self._plans.append((plan, [places[value] for value in values if value is not None]))

    def __call__(self, inputs: Sequence[Input], outputs: Sequence[Array]) -> Sequence[Array]:
        for out in outputs:
            # Generated code would write through a read-only mapping, which NumPy cannot stop.
            if not out.flags.writeable:
                raise ShapeError("the array for the result is read-only")
        values = [*inputs, *outputs]
        if self._arena.offsets:
            memory = Memory.empty(self._arena.size).bytes
            for value, offset in self._arena.offsets.items():
                dtype, shape, strides = self._layouts[value]
                values.append(np.ndarray(shape, dtype, memory, offset, strides))
        for plan, places in self._plans:
            plan.run([values[place] for place in places])
        return outputs


compile_graph = lru_cache(maxsize=256)(_Executable)


def _plan(node: Node, layouts: list[Any], constant: Sequence[bool], threads: int) -> Plan:
    if node.algorithm != "direct":
        direct = cache(partial(_plan, node._replace(algorithm="direct"), layouts, constant, threads))
        return plan_winograd(node, layouts, constant, threads, compile_graph, direct) or direct()
    nest = Nest(node, layouts)
    if None in layouts:
        return Offsets(nest, threads)
    kept = nest.loops(node.target.labels)
    if not node.reduction:
        return bounded(partial(Movement, node, threads=threads), nest, layouts, kept)
    if reads_each_cell_once(node, nest):
        return bounded(partial(Fold, node, threads=threads), nest, layouts, kept)
    planner = partial(Contraction, node, constant=constant, threads=threads)
    if node.accumulates and node.reduction == "sum" and node.epilogue == TOTAL:
        return a_depth_at_a_time(planner, nest, layouts, kept)
    return bounded(planner, nest, layouts, kept)
