"""The arguments of a NumPy function as traced arrays, and the node of an elementwise operation on them."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from viewstack import limits
from viewstack.backends.arrays import as_array, as_dtype
from viewstack.errors import ShapeError
from viewstack.expr.core import Dim
from viewstack.expr.public import is_sympy
from viewstack.expr.text import show_shape
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.recording import Recording
from viewstack.frontends.numpy.refusals import PLAIN_TARGET, PlainArrayError
from viewstack.frontends.numpy.sizes import Size, size_of
from viewstack.frontends.numpy.table import OUTSIDE
from viewstack.graph.dtypes import CELL_TYPES, DType, can_read_as, native
from viewstack.graph.elementwise.terms import Cell, Terms
from viewstack.graph.nodes import Node, Operand
from viewstack.ops.gather import gather
from viewstack.ops.lazy import LazyArray
from viewstack.views.construct import whole
from viewstack.views.stack import Shape, Stack
from viewstack.views.view import View

NUMBERS = (bool, int, float, complex)
STORING = "return the new value, and store it after the call"


def recording_of(*values: Any) -> Recording:
    """That of the first value that is traced."""
    return next(value.recording for value in values if type(value) in (Traced, Size))  # type: ignore[no-any-return]


def as_operand(recording: Recording, value: Any) -> Any:
    """A traced array, a NumPy array or a Python number."""
    if is_sympy(value):
        value = size_of(recording, recording.conditions.dim(value, "a size"))
    if type(value) is LazyArray:
        value = gather(value, View(whole(value._stack.shape)))
    if type(value) is Size:
        return value.traced()
    if type(value) is Traced and value.recording is not recording:
        raise recording.refuse("an array from another traced function", "pass it as an argument")
    if type(value) is Traced or type(value) in NUMBERS:
        return value
    if has_own_operations(type(value)):
        remedy = "its .to_numpy()" if hasattr(type(value), "to_numpy") else "a plain array"
        raise recording.refuse(f"a {type(value).__name__}", f"it has operations of its own, so use {remedy}")
    if type(value) in (list, tuple) and _holds_traced(value):
        return np.stack([as_traced(recording, item).copied() for item in value])
    return as_array(value)


def _holds_traced(items: Sequence[Any]) -> bool:
    return any(type(item) in (Traced, Size) or (type(item) in (list, tuple) and _holds_traced(item)) for item in items)


def has_own_operations(kind: type) -> bool:
    """Whether NumPy would leave an operation or its result to this type, as it does for pandas, xarray and masks."""
    if kind in (np.ndarray, np.memmap) or issubclass(kind, np.generic):
        return False
    hooks = ("__array_ufunc__", "__array_function__", "__array_wrap__", "__array_priority__")
    return any(hasattr(kind, hook) for hook in hooks)


def as_traced(recording: Recording, value: Any) -> Traced:
    own = as_operand(recording, value)
    return own if type(own) is Traced else Traced(recording, recording.constant(as_array(own)), read_only="a constant")


def as_target(recording: Recording, value: Any) -> Traced:
    if type(value) is not Traced:
        raise recording.refuse("a plain array as the target", PLAIN_TARGET, PlainArrayError)
    return value


def is_weak(operand: Any) -> bool:
    return type(operand) in NUMBERS or (type(operand) is Traced and operand.weak)


def sample(operand: Any) -> Any:
    """What NumPy promotes as it would the operand."""
    if type(operand) is not Traced:
        return operand if is_weak(operand) else np.ones((), operand.dtype)
    return np.ones((), operand.dtype).item() if operand.weak else np.ones((), operand.dtype)


def broadcast_shape(shapes: Iterable[Shape]) -> Shape:
    """A symbolic size is never taken for 1. Where it meets another size, `broadcast` guards that they are equal."""
    shapes, found = list(shapes), list[Dim]()
    for axis in range(-max(map(len, shapes), default=0), 0):
        sizes = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
        if len(numbers := {size for size in sizes if isinstance(size, int)}) > 1:
            raise ShapeError(f"the shapes {' and '.join(map(show_shape, shapes))} do not broadcast together")
        found.append(next(iter([*numbers, *sizes, 1])))
    return tuple(found)


def broadcast(array: Traced, shape: Sequence[Any]) -> Traced:
    if array.dims == tuple(shape):
        return array
    is_plain = all(type(size) is int for size in shape)
    return array.copied(_expanded(array.cells.view, tuple(shape)) if is_plain else array.layout.expand(tuple(shape)))


@lru_cache(maxsize=1024)
def _expanded(view: Stack, shape: tuple[int, ...]) -> View:
    return View(view).expand(shape)


def cell_type(recording: Recording, dtype: DType) -> DType:
    if dtype.name not in CELL_TYPES:
        raise recording.refuse(
            f"the dtype {dtype}", f"only booleans, integers and floats are computed with, so {OUTSIDE}"
        )
    return native(dtype)


def compute(
    recording: Recording, function: Callable[..., Cell], operands: Sequence[Any], dtypes: Sequence[DType]
) -> Traced:
    """`function` takes a cell of each operand, converted to its dtype."""
    dtypes = [cell_type(recording, dtype) for dtype in dtypes]
    operands = [own.traced() if type(own) is Size else own for own in operands]
    # A float argument is converted once, and not for each cell.
    operands = [
        converted(own, dtype) if type(own) is Traced and own.weak and own.exact is None and len(operands) > 1 else own
        for own, dtype in zip(operands, dtypes, strict=True)
    ]
    if not any(type(own) is Traced for own in operands):
        operands = [as_traced(recording, _number(operands[0], dtypes[0])), *operands[1:]]
    arrays = {k: as_traced(recording, own) for k, own in enumerate(operands) if type(own) is Traced or np.ndim(own)}
    shape, terms, reads = broadcast_shape(own.dims for own in arrays.values()), Terms(), dict[Operand, int]()

    def cell(number: int, dtype: DType) -> Cell:
        if number not in arrays:
            return terms.constant(_number(operands[number], dtype).item(), dtype)
        _check_fits(arrays[number], dtype)
        stored = cell_type(recording, arrays[number].dtype)
        own = dtype if can_read_as(stored, dtype) else stored
        operand = broadcast(arrays[number], shape).cells.operand(own.name)
        return terms.read(reads.setdefault(operand, len(reads)), own).to(dtype)

    value = function(*map(cell, range(len(operands)), dtypes))
    node = Node(Operand(None, whole(shape), tuple(range(len(shape)))), value.dtype, tuple(reads), terms.finish(value))
    return Traced(recording, recording.write(value.dtype, node))


def _check_fits(array: Traced, dtype: DType) -> None:
    """NumPy refuses a Python integer that the dtype cannot hold. For a symbolic size, that is a guard."""
    if array.exact is not None and dtype.kind in "iu" and dtype.name != "int64":
        array.recording.require(array.exact - int(np.iinfo(dtype).min))
        array.recording.require(min(int(np.iinfo(dtype).max), limits.INTEGER) - array.exact)


def _number(value: Any, dtype: DType) -> Any:
    """A Python integer that the dtype cannot hold is refused, as in NumPy."""
    with np.errstate(all="ignore"):
        return np.array(value, dtype) if type(value) in NUMBERS else value.astype(dtype)


def converted(array: Traced, dtype: Any) -> Traced:
    """A new array."""
    recording, wanted = array.recording, as_dtype(dtype)
    _check_fits(array, wanted)
    if array.is_scalar and wanted.kind in "iu" and recording.is_a_float_argument(array.cells):
        raise recording.refuse("a float argument as an integer", "NumPy checks its value, so it must be a constant")
    if wanted == array.dtype:
        return array.copied()
    if not can_read_as(native(array.dtype), native(wanted)):
        array = compute(recording, lambda cell: cell, [array], [wanted])
    return array if array.dtype == wanted else Traced(recording, recording.copy(array.cells.operand(), wanted))
