"""From a plain NumPy function to a program, whose sizes may be dims."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from viewstack.errors import BindError, ShapeError
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.refusals import TraceError
from viewstack.frontends.numpy.state.snapshot import Snapshot
from viewstack.frontends.numpy.tracing import Argument, trace
from viewstack.graph.names import distinct_names
from viewstack.ops.lazy import LazyArray
from viewstack.programs.arguments import as_argument, check_callable, is_array
from viewstack.programs.binding import unsolved_dims
from viewstack.programs.program import Input, Program, shape_of


def export(function: Callable[..., Any], *inputs: Any) -> Program:
    """The program of a plain NumPy `function`, for `inputs` that are each an `Input`, or an array that stands for one.

    Arrays that the function closes over are copied in as constants. It returns an array, or a tuple or a dict of
    them, or None if it only writes its inputs. The inputs are named as its parameters, unless an `Input` has a name,
    and the outputs as its keys or fields.

    >>> steps = vs.export(lambda x: x[1:] - x[:-1], vs.Input(vs.dim("n"), "int64"))
    >>> steps(np.array([1, 4, 9]))
    array([3, 5])
    """
    check_callable(function)
    for number, given in enumerate(inputs):
        if not (isinstance(given, Input | np.generic) or is_array(given)):
            raise ShapeError(f"input {number} must be an Input or an array, not {given!r:.80}: close over a constant")
    arrays = (given if isinstance(given, Input | LazyArray) else as_argument(given, None) for given in inputs)
    specs = [Argument(shape_of(Input(array.shape)), array.dtype) for array in arrays]
    input_names, keys = _input_names(function, inputs), list[Any]()
    if unknown := unsolved_dims([spec.shape for spec in specs]):
        raise BindError(
            f"no size gives the value of {min(unknown)}: one must be that dim, or a multiple of it plus a number"
        )

    def results(stand_in: Callable[..., Any], arrays: list[Traced], _: list[Any]) -> Sequence[Any]:
        returned = stand_in(function, True)(*arrays)
        if returned is None and any(array.memory.version for array in arrays):
            return []
        if type(returned) is not Traced and isinstance(returned, dict):
            keys[:], listed = returned, list(returned.values())
        elif type(returned) is not Traced and isinstance(returned, tuple | list):
            keys[:], listed = getattr(returned, "_fields", [None] * len(returned)), list(returned)
        else:
            keys[:], listed = [None], [returned]
        if not listed or not all(is_array(own) or isinstance(own, int | float | np.generic) for own in listed):
            raise TraceError(
                f"a program gives an array or a tuple of arrays or a dict, and the function returns {returned!r:.80}"
            )
        # Even an input that it has written is given as a new array.
        return [value.copied() if type(value) is Traced else value for value in listed]

    program = trace(results, specs, (), Snapshot(function, [None] * len(specs), {})).program
    output_names = distinct_names((key if isinstance(key, str) else None for key in keys), "y")
    return Program(program._replace(input_names=input_names, output_names=output_names))


def _input_names(function: Callable[..., Any], inputs: Sequence[Any]) -> tuple[str, ...]:
    """A name that an `Input` gives goes before a parameter's."""
    given = [each.name if isinstance(each, Input) else None for each in inputs]
    if repeated := [name for name in given if name is not None and given.count(name) > 1]:
        raise ShapeError(f"two inputs have the name {repeated[0]!r}")
    parameters: list[str | None] = []
    with suppress(TypeError, ValueError):
        listed = inspect.signature(function).parameters.values()
        parameters += (each.name for each in listed if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD))
    parameters = [None if name in given else name for name in parameters] + [None] * len(given)
    return distinct_names((name or parameter for name, parameter in zip(given, parameters, strict=False)), "x")
