"""A program's loops on the CPU, as text."""

from typing import cast

from viewstack.backends.cpu import target as targets
from viewstack.backends.cpu.executable import default_scheduler
from viewstack.backends.cpu.other_dtypes import has_other_dtypes
from viewstack.errors import BindError, ShapeError
from viewstack.expr.walk import symbols_in
from viewstack.graph.checks import check_arrays
from viewstack.graph.layout import Layout, Vector
from viewstack.graph.passes import concrete
from viewstack.graph.program_file import ProgramData
from viewstack.loops.printing import show_loops
from viewstack.lowering.hints import Hints, class_of, size_classes
from viewstack.lowering.lower import Module, lower_concrete, lower_prepack, lower_symbolic
from viewstack.programs.calling import graph_for_this_process
from viewstack.views.binding import bind_all

_LARGE = 1024


def loops_of(program: ProgramData) -> str:
    graph, _ = graph_for_this_process(program.graph, program.writes)
    scheduler = default_scheduler(targets.host())
    if has_other_dtypes(graph):
        raise ShapeError("this program converts a dtype that only NumPy has, so it has no loops of its own")
    sizes = symbols_in(size for view in program.shapes for size in view.shape)
    constants, large = _constants_of(program), class_of(_LARGE, size_classes(graph))
    arrays = [(None, value in constants) for value in (*range(graph.inputs), *graph.outputs)]
    module = lower_symbolic(graph, {size.name: large for size in sizes}, arrays, scheduler) if sizes else None
    heading = []
    if module is None:
        hints = Hints(dict.fromkeys(sizes, large), constants)
        values = {size.name: hints(size.expr) for size in sizes}
        module = _at_fixed_sizes(program._replace(graph=graph), values)
        if values:
            heading.append(
                f"# Lowered again for each size. Here {', '.join(f'{k!s} = {v}' for k, v in values.items())}."
            )
    prepacks = dict.fromkeys(prepack for _, prepack in module.prepacks)
    entries = [module.run.entry, *(lower_prepack(prepack, scheduler).entry for prepack in prepacks)]
    return "\n".join([*heading, show_loops(entries)])


def _at_fixed_sizes(program: ProgramData, values: dict[str, int]) -> Module:
    try:
        graph = concrete(program.graph.bound(values))
        shapes = [*(bind_all(view, values).shape for view in program.shapes), *(x.shape for x in program.constants)]
    except BindError as error:
        raise BindError(f"this program is lowered for each size, and has no typical one: {error}") from None
    inputs = list(map(Layout.row_major, graph.dtypes, cast(list[Vector], shapes)))
    outputs = [Layout.row_major(dtype, shape) for shape, dtype in graph.output_types]
    check_arrays(graph, inputs, outputs)
    return lower_concrete(graph, inputs + outputs, _constants_of(program), default_scheduler(targets.host()))


def _constants_of(program: ProgramData) -> set[int]:
    return set(range(len(program.shapes), program.graph.inputs)).difference(program.writes)
