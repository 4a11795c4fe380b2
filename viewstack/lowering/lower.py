"""Lowering: from a checked graph to a module of loops, through a flat list of passes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from viewstack.expr.core import Dim, Symbol
from viewstack.expr.walk import symbols_in
from viewstack.graph.layout import Layout
from viewstack.graph.nodes import Graph
from viewstack.graph.symbolic import symbolic
from viewstack.lowering.emit.entry import Routine, routine
from viewstack.lowering.hints import Hints, fitted
from viewstack.lowering.passes.boxes import separate_boxes
from viewstack.lowering.passes.gathering import gather_scatters
from viewstack.lowering.passes.in_place import assign_in_place
from viewstack.lowering.passes.interleaving import interleave_channels
from viewstack.lowering.passes.layouts import follow_layouts
from viewstack.lowering.passes.margins import margins_apart
from viewstack.lowering.passes.narrowing import narrow_integers
from viewstack.lowering.passes.split_k import split_k
from viewstack.lowering.passes.winograd import use_winograd
from viewstack.lowering.schedule.constants import constant_origins
from viewstack.lowering.schedule.grouping import group_stages
from viewstack.lowering.schedule.placing import Placed, place_stages
from viewstack.lowering.schedule.scheduler import Scheduler
from viewstack.lowering.size_classes import Variant
from viewstack.lowering.stages.stage import Pipeline, Value
from viewstack.lowering.stages.staging import staged
from viewstack.lowering.strides import StrideClass, symbolic_strides

GRAPH_PASSES: Sequence[Callable[[Graph, Hints], Graph]] = (
    gather_scatters,
    interleave_channels,
    assign_in_place,
    narrow_integers,
    separate_boxes,
    use_winograd,
)


class Prepack(NamedTuple):
    """Stages that make their last value from a constant input, which is their first. Equal ones make equal arrays."""

    values: tuple[Value, ...]
    placed: tuple[Placed, ...]


class Module(NamedTuple):
    """`run` takes the inputs, the outputs, and then what each of the `prepacks` makes from the input of its number.

    It reads some inputs `only_packed`, and makes no use of their addresses.
    """

    run: Routine
    prepacks: tuple[tuple[int, Prepack], ...]
    only_packed: frozenset[int]
    is_threaded: bool
    sizes: Sequence[Symbol]
    requirements: Sequence[Dim]


def lower_concrete(graph: Graph, arrays: Sequence[Layout], constants: Iterable[int], scheduler: Scheduler) -> Module:
    """For a concrete graph that has been checked against these inputs and outputs."""
    values = (Value(array.dtype, array.shape, None if array.is_row_major else array.strides) for array in arrays)
    given = dict(zip((*range(graph.inputs), *graph.outputs), values, strict=True))
    return _lower(graph, given, (), Hints({}, constants), scheduler)


def lower_symbolic(
    graph: Graph, variant: Variant, arrays: Sequence[tuple[StrideClass, bool]], scheduler: Scheduler
) -> Module | None:
    """Each input and output has a class of strides, and may be a constant. None if no sizes are found that fit."""
    found = symbolic(graph, variant.case)
    if found is None:
        return None
    sizes, classes = symbols_in(chain(found.requirements, *found.shapes.values())), dict(variant.classes)
    typical = fitted({size: classes[size.name] for size in sizes}, found.requirements)
    if typical is None:
        return None
    hints, given = Hints(typical, [value for value in range(graph.inputs) if arrays[value][1]]), {}
    for requirement in found.requirements:
        hints.require(requirement)
    for position, value in enumerate((*range(graph.inputs), *graph.outputs)):
        shape = found.shapes.get(value, ())
        strides, names = symbolic_strides(arrays[position][0] if shape else None, position, shape, hints)
        given[value] = Value(graph.dtypes[value], shape, strides)
        sizes += names
    return _lower(found.graph, given, sizes, hints, scheduler)


def _lower(
    graph: Graph,
    given: Mapping[int, Value],
    sizes: Sequence[Symbol],
    hints: Hints,
    scheduler: Scheduler,
) -> Module:
    """`given` has the inputs and then the outputs, whose dims are in the `sizes`."""
    for run_pass in GRAPH_PASSES:
        graph = run_pass(graph, hints)
    graph, margins = margins_apart(graph, hints)
    pipeline = follow_layouts(staged(graph, given, hints, margins), hints)
    pipeline = split_k(pipeline, [scheduler.splits(stage, pipeline, hints) for stage in pipeline.stages], hints)
    pipeline, placed = place_stages(pipeline, hints, scheduler)
    origins = constant_origins(pipeline)
    running = [entry for entry in placed if entry.stage.result not in origins]
    read = [source for entry in running for source in entry.stage.sources]
    packed = list(dict.fromkeys(source for source in read if origins.get(source, source) != source))
    launches = group_stages(pipeline, running, hints, scheduler)
    names = {value: f"x{value}" for value in range(graph.inputs)} | {k: f"y{n}" for n, k in enumerate(graph.outputs)}
    names |= {value: f"packed{k}" for k, value in enumerate(packed)}
    run = routine("run", launches, pipeline.values, names, sizes, hints, scheduler.machine)
    prepacks = tuple((origins[value], _prepack(pipeline, placed, origins[value], value)) for value in packed)
    tilings = ((group.tiling.capacities, group.stages[-1].parts) for group, _ in launches)
    is_threaded = any(any(capacities) or parts > 1 for capacities, parts in tilings)
    only_packed = frozenset(origins[value] for value in packed).difference(read)
    return Module(run, prepacks, only_packed, is_threaded, sizes, list(hints.requirements))


def _prepack(pipeline: Pipeline, placed: Sequence[Placed], origin: int, result: int) -> Prepack:
    needed, chosen = {result}, []
    for entry in reversed(placed):
        if entry.stage.result in needed:
            needed.update(entry.stage.sources)
            chosen.append(entry)
    numbers = {value: k for k, value in enumerate([origin, *sorted(needed - {origin, result}), result])}
    renumbered = (entry._replace(stage=entry.stage.renumbered(numbers)) for entry in reversed(chosen))
    return Prepack(tuple(pipeline.values[value] for value in numbers), tuple(renumbered))


def lower_prepack(prepack: Prepack, scheduler: Scheduler) -> Routine:
    """Its arrays are the constant and what is made of it."""
    values, placed = prepack
    result, hints = len(values) - 1, Hints({}, ())
    flat = (read.value for entry in placed for read in entry.stage.references if read.flat and read.value is not None)
    stages = tuple(entry.stage for entry in placed)
    pipeline = Pipeline(values, stages, 1, (result,), frozenset(), frozenset((0, result, *flat)))
    launches = group_stages(pipeline, placed, hints, scheduler)
    return routine("prepack", launches, values, {0: "constant", result: "packed"}, (), hints, scheduler.machine)
