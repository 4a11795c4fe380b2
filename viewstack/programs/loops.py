"""A program's loops on the CPU, as text."""

from viewstack.backends.cpu import target as targets
from viewstack.backends.cpu.compiler import default_scheduler
from viewstack.backends.cpu.program_modules import ProgramModules
from viewstack.errors import BindError
from viewstack.graph.cases import USUAL
from viewstack.graph.program_file import ProgramData
from viewstack.loops.printing import show_loops
from viewstack.lowering.lower import lower_prepack
from viewstack.lowering.size_classes import classing_of
from viewstack.lowering.solving import LARGE
from viewstack.lowering.variants import other_variants
from viewstack.programs.calling import graph_for_this_process


def loops_of(program: ProgramData) -> str:
    graph, _ = graph_for_this_process(program.graph, program.writes)
    scheduler, classing = default_scheduler(targets.host()), classing_of(graph)
    modules = ProgramModules(program, graph, scheduler)
    module = modules.lowered(classing.at(dict.fromkeys(classing.counted, LARGE), USUAL))
    if module is None:
        # A guard may leave some part empty at every size.
        module = next(filter(None, map(modules.lowered, other_variants(graph, program.conditions))), None)
    if module is None:
        raise BindError("no sizes were found at which this program has a result")
    prepacks = dict.fromkeys(prepack for _, prepack in module.prepacks)
    return show_loops([module.run.entry, *(lower_prepack(prepack, scheduler).entry for prepack in prepacks)])
