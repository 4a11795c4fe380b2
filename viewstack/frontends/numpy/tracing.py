"""Running a function on traced arrays."""

import gc
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, NamedTuple

import numpy as np

from viewstack import limits
from viewstack.errors import LimitError, ViewError
from viewstack.frontends.numpy import functions
from viewstack.frontends.numpy.array import Deferred, Traced
from viewstack.frontends.numpy.floats import ANY_LENGTH, Float, Tape
from viewstack.frontends.numpy.lookups import with_unread_checks
from viewstack.frontends.numpy.masks import Selection
from viewstack.frontends.numpy.operands import STORING, as_traced
from viewstack.frontends.numpy.plain_arrays import Plain
from viewstack.frontends.numpy.recording import Cells, Recording
from viewstack.frontends.numpy.refusals import (
    PlainArrayError,
    TraceError,
    UnknownLayoutError,
    users_line,
    with_users_line,
)
from viewstack.frontends.numpy.rolling.graphs import rolled_nodes
from viewstack.frontends.numpy.stand_ins import StandIns
from viewstack.frontends.numpy.state.snapshot import Snapshot
from viewstack.frontends.numpy.steps import Step
from viewstack.graph.dtypes import DType, named
from viewstack.graph.nodes import Node, Operand, TimeLoop
from viewstack.graph.program_file import ProgramData
from viewstack.views.construct import whole
from viewstack.views.stack import Shape

# Each registers what it implements.
for _module in iter_modules(functions.__path__):
    import_module(f"{functions.__name__}.{_module.name}")

# A write of many cells makes up for so many of single ones.
_CELLS_FOR_AN_ARRAY = 16
_MOST_LINES = 4
LAYOUTS = -1


class Argument(NamedTuple):
    """An array. Whether it `is_row_major` is None while the caller has not said. The caller applies any patches."""

    shape: Shape
    dtype: DType
    is_row_major: bool | None = False
    takes_patches: bool = False


class Result(NamedTuple):
    """What the function returns: an output of the program, an argument that it has written, or a float on the tape.

    NumPy gives a "scalar" for most outputs that have no axis.
    """

    kind: str
    position: int


class Patch(NamedTuple):
    """An output that goes to a small part of an argument, where the program would copy all the other cells too."""

    argument: int
    key: tuple[slice, ...]
    output: int


class Trace(NamedTuple):
    """If the `tape` has inputs, they are the program's last. `checking_lines` are those at which a call may fail."""

    program: ProgramData
    results: list[Result]
    patches: list[Patch]
    tape: Tape
    checking_lines: list[str]

    @property
    def written(self) -> set[int]:
        """The positions of the arguments that it writes."""
        return {*self.program.writes, *(patch.argument for patch in self.patches)}


class DetailsNeededError(Exception):
    """The function may be traced if the floats at these `positions` are constants, and with `LAYOUTS` the layouts."""

    def __init__(self, positions: frozenset[int]) -> None:
        self.positions = positions


class _NumpyRecording(Recording):
    """Kernels do not look for floating-point errors, so what NumPy is told to report cannot be traced."""

    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self.replays, self.checking_lines = {}, dict[str, None]()
        self._tape, self._floats, self._cell_writes = tape, -1, 0

    def add(self, step: Step, fresh: bool = False) -> int:
        form = step.form
        if not (form.only_moves and all(self.dtypes[source] == form.dtype for source in step.sources)):
            for kind, action in np.geterr().items():
                if action not in ("ignore", "warn"):
                    raise self.refuse(f"np.errstate({kind}={action!r})", "check the result with np.isfinite instead")
        if form.can_fail and len(self.checking_lines) < _MOST_LINES:
            self.checking_lines[users_line()] = None
        return super().add(step, fresh)

    def count_write(self, is_one_cell: bool) -> None:
        self._cell_writes = self._cell_writes + 1 if is_one_cell else max(self._cell_writes - _CELLS_FOR_AN_ARRAY, 0)
        if self._cell_writes > limits.CELL_WRITES:
            raise LimitError(
                f"a loop that writes over {limits.CELL_WRITES} single cells is not traced: compile it with Numba"
            )

    def is_a_float_argument(self, cells: Cells) -> bool:
        return cells.value == self._floats

    def floats(self) -> int:
        if self._floats < 0:
            self._floats = self.input((ANY_LENGTH,), named("float64")).value
        return self._floats

    def _nodes_for(self, steps: dict[int, Step], outputs: list[int]) -> tuple[list[Node], list[int], list[TimeLoop]]:
        nodes, outputs, loops = rolled_nodes(steps, outputs, self)
        if self._floats < 0:
            return nodes, outputs, loops
        self._inputs[self._floats] = floats = whole((len(self._tape.inputs),))

        def fitted(layer: Operand) -> Operand:
            return (
                layer._replace(view=layer.view._replace(source=floats.source))
                if layer.source == self._floats
                else layer
            )

        return [node.with_reads(fitted) for node in nodes], outputs, loops

    def last_cells(self, cells: Cells) -> Cells:
        """An update in place could not be undone if a later index were out of range."""
        checking = [step.form for step in self.steps.values() if step.form.can_fail]
        is_early = any(form.nodes[-1].reduction == "update" for form in checking[:-1])
        return self.copy(cells.operand(), cells.dtype, fresh=True) if is_early else cells


# It takes what gives the stand-in of a value, the arrays and the floats, and lists the results.
Function = Callable[[Callable[[Any], Any], list[Traced], list[Any]], Sequence[Any]]


def trace(function: Function, arguments: Sequence[Argument], floats: Sequence[Any], state: Snapshot) -> Trace:
    """A refusal puts the `state` back. If a plain array caused it, the function is run again with stand-ins."""
    if "type" in state.names.identity_tests and state.can_be_restored:
        # Only a stand-in for `type` can give that of a real array.
        with suppress(ViewError):
            return _attempt(function, arguments, floats, state, has_stand_ins=True)
    try:
        return _attempt(function, arguments, floats, state, has_stand_ins=False)
    except PlainArrayError:
        if not state.can_be_restored:
            raise
    return _attempt(function, arguments, floats, state, has_stand_ins=True)


def _attempt(
    function: Function, arguments: Sequence[Argument], floats: Sequence[Any], state: Snapshot, has_stand_ins: bool
) -> Trace:
    tape = Tape(floats)
    try:
        traced, recording = _recorded(function, arguments, tape, state, has_stand_ins)
        if state.why_not_repeatable() and _is_alive(recording):
            line = state.line_of_a_write(state.names_that_hold((Traced, Plain)))
            raise TraceError(f"cannot trace storing a computed array outside the function: {STORING}\n  at {line}")
    except BaseException as error:
        details = frozenset[int]()
        if isinstance(error, UnknownLayoutError) and any(argument.is_row_major is None for argument in arguments):
            details = frozenset([LAYOUTS])
        elif isinstance(error, Exception) and (has_stand_ins or not isinstance(error, PlainArrayError)):
            details = tape.needed or frozenset(range(len(floats)))
        # After an error of its own, the plain function too would leave what it had written.
        if details or isinstance(error, ViewError) or state.names_that_hold((Traced, Plain)):
            state.restore()
        if details:
            raise DetailsNeededError(details) from None
        raise
    return traced


def _recorded(
    function: Function, arguments: Sequence[Argument], tape: Tape, state: Snapshot, has_stand_ins: bool
) -> tuple[Trace, Callable[[], object]]:
    """With a weak reference to the recording, which every traced array holds."""
    recording = _NumpyRecording(tape)
    inputs = [recording.input(shape, dtype) for shape, dtype, *_ in arguments]
    arrays = [Traced(recording, cells) for cells in inputs]
    for array, argument in zip(arrays, arguments, strict=True):
        array.memory.is_row_major = bool(argument.is_row_major)
    floats = [Float(recording, tape, position, frozenset([position])) for position in range(len(tape.values))]
    stand_ins = StandIns(recording, state.names, state.is_users)
    if has_stand_ins:
        recording.stand_in = stand_ins.of
    try:
        returned = unless_refused(recording, lambda: function(recording.stand_in, arrays, floats))
        stand_ins.check_containers()
        for array in arrays:
            array.memory.check_known()
        outputs: list[Cells] = []
        results = [_result(recording, value, arrays, outputs) for value in returned]
        written, patches = {}, []
        for position, (array, argument) in enumerate(zip(arrays, arguments, strict=True)):
            boxes = array.memory.few_written() if argument.takes_patches else None
            if boxes is None and array.memory.version:
                written[inputs[position]] = array.cells
            for box in boxes or ():
                patches.append(Patch(position, tuple(slice(*span) for span in box), len(outputs)))
                outputs.append(array.memory.read(box))
        kept = with_unread_checks(recording, [*written.values(), *outputs])
        writes = [(old, recording.last_cells(new)) for old, new in zip(written, kept, strict=False)]
        program = recording.finish(kept[len(written) :], writes)
    except ViewError as error:
        raise with_users_line(error, state.end) from None
    finally:
        recording.is_open = False
    return Trace(program, results, patches, tape, list(recording.checking_lines)), weakref.ref(recording)


def _result(recording: Recording, value: Any, arguments: Sequence[Traced], outputs: list[Cells]) -> Result:
    if type(value) is Float:
        return Result("float", value.position)
    if type(value) is Selection:
        value.refuse_as_a_result()
    array = as_traced(recording, value.resolved(None, False) if issubclass(type(value), Deferred) else value)
    for position, argument in enumerate(arguments):
        if array is argument and array.memory.version:
            return Result("argument", position)
    outputs.append(array.cells)
    return Result("scalar" if array.is_scalar else "array", len(outputs) - 1)


def _is_alive(reference: Callable[[], object]) -> bool:
    """A cycle of garbage may hold it. That is most likely young, and so quick to collect."""
    for generation in range(3):
        if reference() is not None:
            gc.collect(generation)
    return reference() is not None


def unless_refused(recording: Recording, function: Callable[[], Any]) -> Any:
    """The function, or NumPy, may have caught a refusal and gone another way, or raised something else in its place."""
    try:
        returned = function()
    except Exception as error:
        if recording.refusal is None or error is recording.refusal:
            raise
        raise recording.refusal.with_traceback(error.__traceback__) from None
    if recording.refusal is not None:
        raise recording.refusal
    return returned
