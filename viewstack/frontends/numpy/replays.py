"""A time loop does the same to other values in each turn, which is much quicker to replay than to derive."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.recording import Cells, Recording
from viewstack.frontends.numpy.steps import Form, Step

_FEW_ITEMS, _MOST_REMEMBERED = 256, 2**14


def is_new_array(result: Traced, args: Sequence[Any]) -> bool:
    is_given = any(type(value) is Traced and value.memory.root is result.memory.root for value in args)
    return not (is_given or result.path or result.memory.has_kin or result.read_only)


class _Replay(NamedTuple):
    """A source is a position among the arguments' values and then the steps' own, or the complement of a constant."""

    steps: list[tuple[Form, list[int]]]
    result: Cells
    is_scalar: bool
    is_row_major: bool


class _UnknownError(Exception):
    """An argument is of no use in a key."""


def replayed(recording: Recording, key: object, arguments: object, run: Callable[[], Any]) -> Any:
    """The result of `run`. It is decided by a key in the table and the arguments."""
    if recording.replays is None:
        return run()
    arrays: list[Traced] = []
    values: dict[int, int] = {}
    try:
        described = key, _described(arguments, _describer(recording, arrays, values))
    except _UnknownError:
        return run()
    replay: _Replay | None = recording.replays.get(described)
    if replay is not None:
        known = list(values)
        for form, sources in replay.steps:
            known.append(recording.add(Step(form, tuple([known[k] if k >= 0 else ~k for k in sources]))))
        value, view, dtype = replay.result
        result = Traced(recording, Cells(known[value] if value >= 0 else ~value, view, dtype), replay.is_scalar)
        result.memory.is_row_major = replay.is_row_major
        return result
    versions = [array.memory.version for array in arrays]
    with recording.logging() as log:
        result = run()
        can_replay = type(result) is Traced and is_new_array(result, arrays) and not result.weak
        cells = result.cells if can_replay and versions == [array.memory.version for array in arrays] else None
    if cells is not None and values.keys().isdisjoint(value for value, _ in log):
        places = {value: k for k, value in reversed(list(enumerate([*values, *(value for value, _ in log)])))}
        places |= {value: ~value for _, step in log for value in step.sources if value in recording.constants}
        steps = [(step.form, [places[source] for source in step.sources]) for _, step in log]
        if len(recording.replays) >= _MOST_REMEMBERED:
            recording.replays.clear()
        recording.replays[described] = _Replay(
            steps,
            cells._replace(value=places.get(cells.value, ~cells.value)),
            result.is_scalar,
            result.memory.is_row_major,
        )
    return result


def _describer(recording: Recording, arrays: list[Traced], values: dict[int, int]) -> Callable[[Traced], object]:
    """It notes each array, and numbers the values that are not constants."""

    def describe(array: Traced) -> object:
        if array.recording is not recording:
            raise _UnknownError
        arrays.append(array)
        value, view, dtype = array.cells
        place = ~value if value in recording.constants else values.setdefault(value, len(values))
        return place, view, dtype, array.is_scalar, array.weak, array.exact, array.keeps_row_major_order

    return describe


def _described(value: Any, describe: Callable[[Traced], object]) -> object:
    kind = type(value)
    if kind is Traced:
        return describe(value)
    if kind in (tuple, list) and len(value) <= _FEW_ITEMS:
        return kind, *[_described(item, describe) for item in value]
    if kind in (int, bool, str, np.ufunc, type) or value is None:
        return kind, value
    if kind is float:
        return value.hex()
    if (kind is np.ndarray or issubclass(kind, np.generic)) and value.size <= _FEW_ITEMS:
        return kind, value.dtype, value.shape, value.strides, value.tobytes()
    if issubclass(kind, np.dtype):
        return kind, value
    if issubclass(kind, Recording):
        return None
    raise _UnknownError
