"""The block that a strided array is, read from its address and its strides. Neither NumPy nor PyTorch is imported."""

from math import prod
from typing import Any, NamedTuple, cast

from viewstack.errors import ShapeError
from viewstack.views.construct import assemble
from viewstack.views.draft import Draft
from viewstack.views.stack import Axis, Level, row_major


class _Memory(NamedTuple):
    """The strides count elements."""

    device: str
    address: int
    itemsize: int
    axes: tuple[Axis, ...]


def _memory_of(array: Any, what: str) -> _Memory:
    if hasattr(array, "data_ptr") and str(getattr(array, "layout", "")) == "torch.strided" and not array.is_nested:
        device, address, size = str(array.device), array.data_ptr(), array.element_size()
        strides = [step * size for step in array.stride()]
    elif hasattr(array, "__array_interface__") and hasattr(array, "strides") and array.itemsize:
        device, address, size, strides = "cpu", array.__array_interface__["data"][0], array.itemsize, array.strides
    else:
        raise ShapeError(f"{what} must be a NumPy array or a dense PyTorch tensor, not a {type(array).__name__}")
    moving = [step * (length > 1 and 0 not in array.shape) for length, step in zip(array.shape, strides, strict=True)]
    if any(step % size for step in moving):
        raise ShapeError(f"{what} has the strides {tuple(strides)}, which are not whole elements of {size} bytes")
    return _Memory(
        device,
        address,
        size,
        tuple(Axis(length, step // size) for length, step in zip(array.shape, moving, strict=True)),
    )


def read_array(draft: Draft, array: Any, base: Any) -> None:
    own = _memory_of(array, "the array")
    if base is None:
        lowest = sum(min(cast(int, (axis.size - 1) * axis.stride), 0) for axis in own.axes)
        return assemble(draft, [Level(own.axes, -lowest)], None)
    whole, shape = _memory_of(base, "the base"), tuple(base.shape)
    if 0 not in shape and list(whole.axes) != row_major(shape):
        raise ShapeError("the base must be C-contiguous")
    if own.itemsize != whole.itemsize:
        raise ShapeError(f"the array's elements have {own.itemsize} bytes, and the base's have {whole.itemsize}")
    offset, between = (0, 0) if 0 in array.shape else divmod(own.address - whole.address, own.itemsize)
    if own.device != whole.device or between or not (0 in array.shape or 0 <= offset < prod(shape)):
        raise ShapeError("the array does not start at an element of the base: it may be a copy")
    assemble(draft, [Level(own.axes, offset)], shape)
