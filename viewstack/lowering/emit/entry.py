"""A module's entry: it asserts what the code requires of the sizes, and calls each group in turn."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from viewstack.expr.core import Dim, Symbol
from viewstack.graph.arena import stack_values
from viewstack.loops.arithmetic import variable
from viewstack.loops.statuses import Status
from viewstack.loops.tree import Assert, Call, Function
from viewstack.lowering.emit.groups import group_function
from viewstack.lowering.emit.lifting import lifted
from viewstack.lowering.emit.tiles import THREADS
from viewstack.lowering.hints import Hints
from viewstack.lowering.schedule.machine import Machine
from viewstack.lowering.schedule.schedule import Launch
from viewstack.lowering.stages.stage import Value

_WORKSPACE = variable("workspace")


class Routine(NamedTuple):
    """`entry` takes the address of each array, that of a workspace of so many bytes, the threads, and the sizes."""

    entry: Function
    workspace: Dim


def routine(
    name: str,
    launches: Sequence[Launch],
    values: Sequence[Value],
    arrays: Mapping[int, str],
    sizes: Sequence[Symbol],
    hints: Hints,
    machine: Machine,
) -> Routine:
    """`arrays` has a name for each value that is given. Any other that is stored lies in the workspace."""
    uses = [[value for k, value in enumerate(numbers) if k not in dict(group.tiled)] for group, numbers in launches]
    inner = {value: values[value].nbytes for stored in uses for value in stored if value not in arrays}
    offsets, workspace = stack_values(uses, inner, hints)
    addresses = {value: variable(given).expr for value, given in arrays.items()}
    addresses |= {value: _WORKSPACE.expr + offset for value, offset in offsets.items()}  # type: ignore[misc]
    calls = []
    for (group, _), stored in zip(launches, uses, strict=True):
        general, arguments = lifted(group, hints)
        function = group_function(general, tuple(arguments), machine)
        calls.append(Call(function, (*(addresses[value] for value in stored), THREADS.expr, *arguments.values())))
    asserts = [Assert(requirement, Status.SIZES) for requirement in hints.requirements]
    parameters = *map(variable, arrays.values()), _WORKSPACE, THREADS, *sizes
    return Routine(Function(name, "entry", parameters, (*asserts, *calls)), workspace)
