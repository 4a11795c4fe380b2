"""Running a function on traced arrays."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from viewstack.errors import ViewError
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.operands import as_traced
from viewstack.frontends.numpy.recording import Recording
from viewstack.frontends.numpy.refusals import with_users_line
from viewstack.graph.dtypes import DType
from viewstack.graph.program_file import ProgramData
from viewstack.views.construct import whole
from viewstack.views.stack import Shape

# Each registers what it implements.
for _module in ("assignment", "creation", "joining", "movement", "ordering", "products", "reductions", "ufuncs"):
    import_module(f"{__package__}.functions.{_module}")


class Trace(NamedTuple):
    """`scalars` says, for each output, whether NumPy would give a scalar and not an array with no axis."""

    program: ProgramData
    scalars: list[bool]


def trace(function: Callable[..., Sequence[Any]], inputs: Sequence[tuple[Shape, DType]], original: object) -> Trace:
    """`function` takes the inputs and lists the results. It wraps the `original`, which an error may point to."""
    recording, code = Recording(), getattr(original, "__code__", None)
    arrays = [Traced(recording, recording.input(*each), read_only="an input") for each in inputs]
    try:
        returned = unless_refused(recording, function, arrays)
        results = [as_traced(recording, value) for value in returned]
        graph, constants = recording.finish([result.cells for result in results])
    except ViewError as error:
        end = (
            f"the end of the function at {code.co_filename}:{code.co_firstlineno}"
            if code
            else f"the end of {original!r:.80}"
        )
        raise with_users_line(error, end) from None
    finally:
        recording.is_open = False
    shapes = tuple(whole(shape) for shape, _ in inputs)
    return Trace(
        ProgramData(graph, shapes, recording.conditions.finish(), tuple(constants)), [own.is_scalar for own in results]
    )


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
