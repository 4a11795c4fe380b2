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
from viewstack.programs.calling import graph_for_this_process


def loops_of(program: ProgramData) -> str:
    graph, _ = graph_for_this_process(program.graph, program.writes)
    scheduler, classing = default_scheduler(targets.host()), classing_of(graph)
    module = ProgramModules(program, graph, scheduler).lowered(
        classing.at(dict.fromkeys(classing.counted, LARGE), USUAL)
    )
    if module is None:
        raise BindError("this program has no loops for large sizes: a part of it is always empty, or it never fits")
    prepacks = dict.fromkeys(prepack for _, prepack in module.prepacks)
    return show_loops([module.run.entry, *(lower_prepack(prepack, scheduler).entry for prepack in prepacks)])
