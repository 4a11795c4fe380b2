"""A graph as one plan after another, in this process. Executables are kept, so a repeated call only moves data."""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache, partial
from math import prod
from typing import Any

import numpy as np

from viewstack.backends.arrays import Input
from viewstack.backends.cpu import target as targets
from viewstack.backends.cpu.plan.contractions.attention import FusedAttention
from viewstack.backends.cpu.plan.contractions.contraction import Contraction, reads_each_cell_once
from viewstack.backends.cpu.plan.contractions.winograd_choice import plan_winograd
from viewstack.backends.cpu.plan.folding import Fold
from viewstack.backends.cpu.plan.lookup import Lookup
from viewstack.backends.cpu.plan.movement import Movement, Offsets
from viewstack.backends.cpu.plan.pieces import DEPTH_OF_A_PIECE, Plan, a_depth_at_a_time, bounded
from viewstack.backends.cpu.plan.pipelines.selection import staged_values, with_plain_scatters
from viewstack.backends.cpu.plan.pipelines.tiles import Tiles
from viewstack.backends.cpu.runtime.cores import default_threads
from viewstack.backends.cpu.runtime.memory import arena
from viewstack.backends.cpu.sizes import sizes_of
from viewstack.backends.cpu.strips import LARGE_BYTES, MOST_PRODUCTS, plan_strips
from viewstack.backends.executor import Executable, Executor, Signature, layouts_of
from viewstack.errors import ShapeError
from viewstack.graph.arena import place_values
from viewstack.graph.checks import check_arrays
from viewstack.graph.dtypes import Array
from viewstack.graph.elementwise.expressions import TOTAL
from viewstack.graph.layout import Layout
from viewstack.graph.nodes import Graph, Node
from viewstack.graph.passes import concrete, with_deep_reductions_apart, with_deep_sums_added_up
from viewstack.lowering.attention import Attention, find_attentions
from viewstack.lowering.nest import Nest
from viewstack.lowering.pipeline.groups import Group, Grouping
from viewstack.lowering.pipeline.interiors import with_interiors_apart
from viewstack.lowering.pipeline.margins import with_margins_apart
from viewstack.lowering.pipeline.staging import Pipeline


class InProcess(Executor):
    def _compile(self, graph: Graph, signature: Signature, threads: int | None) -> Executable:
        return compile_graph(graph, signature, threads or default_threads())


class _Zeros:
    def run(self, values: list[Any]) -> None:
        values[0][...] = np.zeros((), values[0].dtype)


def _compile_graph(graph: Graph, signature: Signature, threads: int, may_cut: bool = True) -> Executable:
    inputs, outputs, constants = layouts_of(signature)
    find_staged = partial(staged_values, reused=graph.reused)
    check_arrays(graph := concrete(graph), inputs, outputs)
    own = with_plain_scatters(with_deep_sums_added_up(graph, DEPTH_OF_A_PIECE))
    attentions = list(find_attentions(own, constants))
    inner = {value for attention in attentions for value in attention.inner}
    apart = inner | {attention.mixing.node.result for attention in attentions}
    own, margins = with_margins_apart(own, staged := find_staged(own) - apart)
    own, deep = with_deep_reductions_apart(own, staged := find_staged(own) - apart if margins else staged)
    given = dict(zip((*range(own.inputs), *own.outputs), inputs + outputs, strict=True))
    gaps, unstaged = {value for value in own.writers if own.needs_zeros(value)}, own.writers.keys() - staged - deep
    beside = staged.intersection(read.value for value in unstaged for node in own.writers[value] for read in node.reads)
    stored = sum(prod(own.shapes[k]) * own.dtypes[k].itemsize for k in (unstaged | beside) - given.keys() - inner)
    if may_cut and stored > LARGE_BYTES and sum(node.multiplies for node in own.nodes) <= MOST_PRODUCTS:
        compile_strip = partial(compile_graph, threads=threads, may_cut=False)
        if strips := plan_strips(graph, inputs, constants, compile_strip):
            return strips
    own = with_interiors_apart(own, staged, [layout.shape for layout in inputs])
    whole = {value: Layout.row_major(own.dtypes[value], own.shapes[value]) for value in unstaged | gaps | margins}
    # Asking for the host loads LLVM, which a graph with no stage may not need.
    pipeline = Pipeline(own, staged | deep, whole | given, targets.host().vector_bytes if staged else 0)
    groups = Grouping(pipeline, deep, margins, sizes_of(targets.host()).staged).groups if staged else {}
    return _Executable(pipeline, groups, attentions, list(given), gaps, constants, threads)


compile_graph = lru_cache(maxsize=256)(_compile_graph)


class _Executable:
    """`given` are the inputs and the outputs. The values with `gaps` start as zeros."""

    def __init__(
        self,
        pipeline: Pipeline,
        groups: Mapping[int, Group],
        attentions: Sequence[Attention],
        given: list[int],
        gaps: set[int],
        constants: set[int],
        threads: int,
    ) -> None:
        plans: list[tuple[Plan, list[int]]] = []
        # The layers of a network repeat.
        shared = cache(_plan)
        inner = {value for attention in attentions for value in attention.inner}
        mixed = {attention.mixing.node.result: attention for attention in attentions}
        for step in (step for step in pipeline.steps if isinstance(step, int) or step.result not in inner):
            if (result := step if isinstance(step, int) else step.result) in gaps:
                plans.append((_Zeros(), [result]))
                gaps.remove(result)
            if isinstance(step, int):
                if step in groups and pipeline.stages[step]:
                    plans.append((tiles := Tiles(pipeline, groups[step], threads), tiles.arguments))
            elif result in mixed:
                plans.append((fused := FusedAttention(mixed[result], pipeline.layout, threads), fused.arguments))
            elif 0 not in step.target.shape and pipeline.values[result].dtype.itemsize:
                values = [operand.value for operand in (*step.reads, step.target)]
                layouts = tuple(None if value is None else pipeline.layout(value) for value in values)
                plan = shared(_unnumbered(step), layouts, tuple(value in constants for value in values), threads)
                plans.append((plan, [value for value in values if value is not None]))
        sizes = {value: own.nbytes for value, own in enumerate(pipeline.values) if value not in given}
        self._arena = place_values([values for _, values in plans], sizes)
        self._layouts = {value: pipeline.layout(value) for value in self._arena.offsets}
        # A run lists the inputs, the outputs and then the arena's values.
        places = {value: k for k, value in enumerate([*given, *self._arena.offsets])}
        self._plans = [(plan, [places[value] for value in values]) for plan, values in plans]

    def __call__(self, inputs: Sequence[Input], outputs: Sequence[Array]) -> Sequence[Array]:
        for out in outputs:
            # Generated code would write through a read-only mapping, which NumPy cannot stop.
            if not out.flags.writeable:
                raise ShapeError("the array for the result is read-only")
        if not self._arena.offsets:
            self._run([*inputs, *outputs])
            return outputs
        with arena(self._arena.size) as memory:
            layouts = zip(self._layouts.values(), self._arena.offsets.values(), strict=True)
            kept = (np.ndarray(shape, dtype, memory.bytes, at, strides) for (dtype, shape, strides), at in layouts)
            self._run([*inputs, *outputs, *kept])
        return outputs

    def _run(self, values: list[Any]) -> None:
        for plan, places in self._plans:
            plan.run([values[place] for place in places])


def _unnumbered(node: Node) -> Node:
    """A plan is given its arrays by position."""
    reads = node.with_reads(lambda layer: layer._replace(source=0) if isinstance(layer.source, int) else layer)
    return reads._replace(target=node.target._replace(source=0))


def _plan(node: Node, layouts: Sequence[Any], constant: Sequence[bool], threads: int) -> Plan:
    if node.reduction == "lookup":
        return Lookup(node)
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
