"""A module's entry: it asserts what the code requires of the sizes, and calls each group in turn."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from viewstack.expr.core import Dim, Symbol
from viewstack.graph.arena import stack_values
from viewstack.loops.arithmetic import variable
from viewstack.loops.statuses import Status
from viewstack.loops.tree import Assert, Call, For, Function, Statement
from viewstack.lowering.emit.groups import group_function
from viewstack.lowering.emit.lifting import lifted
from viewstack.lowering.emit.tiles import THREADS
from viewstack.lowering.hints import Hints
from viewstack.lowering.schedule.machine import Machine
from viewstack.lowering.schedule.schedule import Group

_WORKSPACE = variable("workspace")


class Routine(NamedTuple):
    """`entry` takes the address of each array, that of a workspace of so many bytes, the threads, and the sizes."""

    entry: Function
    workspace: Dim


class Place(NamedTuple):
    """So many bytes into a buffer."""

    buffer: int
    offset: Dim = 0

    def moved(self, distance: Dim) -> "Place":
        return Place(self.buffer, self.offset + distance)


class Step(NamedTuple):
    """A group, and where each of its stored values lies."""

    group: Group
    places: Sequence[Place]


class Turns(NamedTuple):
    """A time loop. The places in its steps may move with the counter."""

    counter: Symbol
    turns: int
    steps: "Sequence[Step | Turns]"


def routine(
    name: str,
    steps: Sequence[Step | Turns],
    arrays: Mapping[int, str],
    inner: Mapping[int, Dim],
    sizes: Sequence[Symbol],
    hints: Hints,
    machine: Machine,
) -> Routine:
    """`arrays` has a name for each buffer that is given, and `inner` the bytes of each that lies in the workspace."""
    uses = list(_uses(steps, set()))
    offsets, workspace = stack_values(uses, inner, hints)
    addresses = {buffer: variable(given).expr for buffer, given in arrays.items()}
    addresses |= {buffer: _WORKSPACE.expr + offset for buffer, offset in offsets.items()}  # type: ignore[misc]

    def statement(step: Step | Turns) -> Statement:
        if isinstance(step, Turns):
            return For(step.counter, 0, step.turns, tuple(map(statement, step.steps)))
        general, arguments = lifted(step.group, hints)
        stored = (addresses[buffer] + offset for buffer, offset in step.places)
        return Call(group_function(general, tuple(arguments), machine), (*stored, THREADS.expr, *arguments.values()))

    calls = list(map(statement, steps))
    asserts = [Assert(requirement, Status.SIZES) for requirement in hints.requirements]
    parameters = *map(variable, arrays.values()), _WORKSPACE, THREADS, *sizes
    return Routine(Function(name, "entry", parameters, (*asserts, *calls)), workspace)


def _uses(steps: Sequence[Step | Turns], outside: set[int]) -> Iterator[list[int]]:
    """The buffers of each step. One that a loop shares with any step `outside` it is in use for all of that loop."""
    for position, step in enumerate(steps):
        if isinstance(step, Step):
            yield [place.buffer for place in step.places]
            continue
        others = outside | buffers_in([*steps[:position], *steps[position + 1 :]])
        shared = sorted(buffers_in(step.steps) & others)
        yield from (shared, *_uses(step.steps, others), shared)


def buffers_in(steps: Sequence[Step | Turns]) -> set[int]:
    found = set[int]()
    for step in steps:
        found |= buffers_in(step.steps) if isinstance(step, Turns) else {place.buffer for place in step.places}
    return found
