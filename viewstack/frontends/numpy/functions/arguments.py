"""The arguments of a function that is written with other traced functions."""

from typing import Any

from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.operands import as_traced, recording_of


def traced_arrays(*values: Any) -> list[Any]:
    """A new traced array for each, of which one is traced already. A Python number is then promoted as an array."""
    recording = recording_of(*values)
    return [as_traced(recording, value).copied() for value in values]


def along(array: Any, axis: int, start: int | None, stop: int | None) -> Any:
    return array[(*[slice(None)] * axis, slice(start, stop))]


def fixed_size(array: Traced, axis: int) -> int:
    if not isinstance(size := array.dims[axis], int):
        raise array.recording.refuse(f"the symbolic size {array.shape[axis]}", "give that axis a fixed size")
    return size
