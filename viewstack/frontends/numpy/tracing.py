"""Running a function on traced arrays."""

import gc
import weakref
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from viewstack.errors import ViewError
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.operands import as_traced
from viewstack.frontends.numpy.recording import Cells, Recording
from viewstack.frontends.numpy.refusals import TraceError, with_users_line
from viewstack.frontends.numpy.state.snapshot import Snapshot
from viewstack.graph.dtypes import DType
from viewstack.graph.nodes import Node
from viewstack.graph.program_file import ProgramData
from viewstack.views.stack import Shape

# Each registers what it implements.
for _module in ("assignment", "creation", "joining", "movement", "ordering", "products", "reductions", "ufuncs"):
    import_module(f"{__package__}.functions.{_module}")


class Trace(NamedTuple):
    """`scalars` says, for each output, whether NumPy would give a scalar and not an array with no axis."""

    program: ProgramData
    scalars: list[bool]


class _NumpyRecording(Recording):
    """Kernels do not look for floating-point errors, so what NumPy is told to report cannot be traced."""

    def write(self, dtype: DType, *nodes: Node, fresh: bool = False) -> Cells:
        copies = (node.only_moves and self._dtypes[node.operands[0].value or 0] == dtype for node in nodes)
        if not all(copies):
            for kind, action in np.geterr().items():
                if action not in ("ignore", "warn"):
                    raise self.refuse(f"np.errstate({kind}={action!r})", "check the result with np.isfinite instead")
        return super().write(dtype, *nodes, fresh=fresh)


def trace(function: Callable[..., Sequence[Any]], inputs: Sequence[tuple[Shape, DType]], state: Snapshot) -> Trace:
    """`function` takes the inputs and lists the results. A refusal puts the `state` back."""
    try:
        traced, recording = _recorded(function, inputs, state.end)
        if state.why_not_repeatable() and _is_alive(recording):
            raise TraceError(
                "cannot trace storing a computed array outside the function: return it, and store it after the call"
                f"\n  at {state.line_of_a_write(state.names_that_hold(Traced))}"
            )
    except BaseException as error:
        # After an error of its own, the plain function too would leave what it had written.
        if isinstance(error, ViewError) or state.names_that_hold(Traced):
            state.restore()
        raise
    return traced


def _recorded(
    function: Callable[..., Sequence[Any]], inputs: Sequence[tuple[Shape, DType]], end: str
) -> tuple[Trace, Callable[[], object]]:
    """With a weak reference to the recording, which every traced array holds."""
    recording = _NumpyRecording()
    arrays = [Traced(recording, recording.input(*each), read_only="an input") for each in inputs]
    try:
        returned = unless_refused(recording, function, arrays)
        results = [as_traced(recording, value) for value in returned]
        program = recording.finish([result.cells for result in results])
    except ViewError as error:
        raise with_users_line(error, end) from None
    finally:
        recording.is_open = False
    return Trace(program, [result.is_scalar for result in results]), weakref.ref(recording)


def _is_alive(reference: Callable[[], object]) -> bool:
    """A cycle of garbage may hold it. That is most likely young, and so quick to collect."""
    for generation in range(3):
        if reference() is not None:
            gc.collect(generation)
    return reference() is not None


def unless_refused(recording: Recording, function: Callable[..., Sequence[Any]], arrays: list[Traced]) -> Sequence[Any]:
    """The function, or NumPy, may have caught a refusal and gone another way, or raised something else in its place."""
    try:
        returned = function(*arrays)
    except Exception as error:
        if recording.refusal is None or error is recording.refusal:
            raise
        raise recording.refusal.with_traceback(error.__traceback__) from None
    if recording.refusal is not None:
        raise recording.refusal
    return returned
