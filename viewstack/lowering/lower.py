"""Lowering: from a checked graph to a module of loops, through a flat list of passes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from viewstack.expr.core import Dim, Symbol
from viewstack.expr.walk import symbols_in
from viewstack.graph.layout import Layout
from viewstack.graph.nodes import Graph
from viewstack.graph.symbolic import symbolic
from viewstack.lowering.emit.entry import Place, Routine, Step, buffers_in, routine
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
from viewstack.lowering.schedule.schedule import Launch
from viewstack.lowering.schedule.scheduler import Scheduler
from viewstack.lowering.sections import Buffers, Straight, steps_of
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
    buffers = Buffers(len(graph.dtypes))
    lowering = _Lowering(buffers, hints, scheduler)
    steps = steps_of(graph, given, buffers, lowering.steps)
    names = {value: f"x{value}" for value in range(graph.inputs)} | {k: f"y{n}" for n, k in enumerate(graph.outputs)}
    names |= {place.buffer: f"packed{k}" for k, place in enumerate(lowering.packed.values())}
    inner = {buffer: size for buffer, size in buffers.sizes.items() if buffer not in names}
    run = routine("run", steps, names, inner, sizes, hints, scheduler.machine)
    only_packed = frozenset(origin for origin, _ in lowering.packed).difference(buffers_in(steps))
    return Module(run, tuple(lowering.packed), only_packed, lowering.is_threaded, sizes, list(hints.requirements))


class _Lowering:
    """It takes each straight section of a graph. `packed` has the place of what each prepack makes of an input."""

    def __init__(self, buffers: Buffers, hints: Hints, scheduler: Scheduler) -> None:
        self._buffers, self._hints, self._scheduler = buffers, hints, scheduler
        self.packed: dict[tuple[int, Prepack], Place] = {}
        self.is_threaded = False

    def steps(self, section: Straight) -> list[Step]:
        graph, scheduler, places = section.graph, self._scheduler, dict(section.places)
        hints = self._hints.with_constants(k for k, value in section.inputs.items() if value in self._hints.constants)
        for run_pass in GRAPH_PASSES:
            graph = run_pass(graph, hints)
        graph, margins = margins_apart(graph, hints)
        pipeline = follow_layouts(staged(graph, section.given, hints, margins), hints)
        pipeline = split_k(pipeline, [scheduler.splits(stage, pipeline, hints) for stage in pipeline.stages], hints)
        pipeline, placed = place_stages(pipeline, hints, scheduler)
        origins = constant_origins(pipeline)
        running = [entry for entry in placed if entry.stage.result not in origins]
        for value in dict.fromkeys(source for entry in running for source in entry.stage.sources):
            if origins.get(value, value) != value:
                packing = section.inputs[origins[value]], _prepack(pipeline, placed, origins[value], value)
                places[value] = self.packed.setdefault(packing, self._buffers.new(pipeline.values[value].nbytes))
        launches = group_stages(pipeline, running, hints, scheduler)
        self.is_threaded |= any(any(group.tiling.capacities) or group.stages[-1].parts > 1 for group, _ in launches)
        return _steps(launches, pipeline.values, places, self._buffers)


def _steps(
    launches: Sequence[Launch], values: Sequence[Value], places: dict[int, Place], buffers: Buffers
) -> list[Step]:
    """A stored value that has no place yet gets a buffer of its own."""
    steps = []
    for group, numbers in launches:
        stored = [value for k, value in enumerate(numbers) if k not in dict(group.tiled)]
        places |= {value: buffers.new(values[value].nbytes) for value in stored if value not in places}
        steps.append(Step(group, [places[value] for value in stored]))
    return steps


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
    buffers, names = Buffers(len(values)), {0: "constant", result: "packed"}
    steps = _steps(group_stages(pipeline, placed, hints, scheduler), values, {k: Place(k) for k in names}, buffers)
    return routine("prepack", steps, names, buffers.sizes, (), hints, scheduler.machine)
