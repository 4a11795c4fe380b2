"""A job is plain data: it names an operation on views, and holds no array."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from viewstack import limits
from viewstack.errors import ShapeError
from viewstack.views.stack import Stack

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Operation: TypeAlias = Literal["offsets", "gather", "scatter", "contract", "winograd", "sum", "max", "min"]

BOUNDARY_MODES = ("reflect", "replicate", "circular", "symmetric")


class Boundary(NamedTuple):
    """Cells around an array that repeat its own, with `(before, after)` of them on each axis."""

    mode: str
    widths: tuple[tuple[int, int], ...]

    def around(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of an array with this boundary, which may wrap or reflect only once."""
        if self.mode not in BOUNDARY_MODES or len(self.widths) != len(shape):
            raise ShapeError(f"{self!r:.200} does not fit an array of shape {shape}")
        for axis, (size, pair) in enumerate(zip(shape, self.widths, strict=True)):
            most = limits.INTEGER if self.mode == "replicate" and size else max(size - (self.mode == "reflect"), 0)
            if not 0 <= min(pair) <= max(pair) <= most:
                raise ShapeError(f"{self.mode} padding of {pair} is too wide for axis {axis}, of size {size}")
        return tuple(size + sum(pair) for size, pair in zip(shape, self.widths, strict=True))


class Operand(NamedTuple):
    """A view, perhaps symbolic, with a label for each axis. `fill` is one element of the job's working dtype.

    With a `boundary`, the view's source is the array and that boundary.
    """

    view: Stack
    labels: tuple[int, ...]
    bindings: tuple[tuple[str, int], ...] = ()
    fill: bytes = b""
    boundary: Boundary | None = None


@dataclass(frozen=True)
class Job:
    """An operation on operands, whose result has `labels`, `shape` and `dtype`.

    - `offsets` has one operand and no input array. `gather` has one of each.
    - `scatter` has one of each too: the array has the view's shape, and the result is the view's source.
    - `contract` multiplies two operands, sums over the labels that the result lacks, and adds a third if there is one.
    - `winograd` is `contract` with leave to round differently, where the operands are those of a 3x3 convolution.
    - `sum`, `max` and `min` reduce one operand. `sum` then divides by a second, if there is one.
    """

    op: Operation
    operands: tuple[Operand, ...]
    labels: tuple[int, ...]
    shape: tuple[int, ...]
    dtype: DType

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.op, self.operands, self.labels, self.shape, self.dtype))


def arithmetic_dtype(result: DType) -> DType:
    """The working dtype of a contraction with this result."""
    if result.kind != "f" or result.itemsize > 8:
        raise ShapeError(f"the result of arithmetic is float16, float32 or float64, not {result}")
    return np.dtype(np.float32 if result.itemsize <= 4 else np.float64)


def comparison_dtype(result: DType) -> DType:
    """The working dtype of `max` and `min` with this result."""
    return result.newbyteorder("=") if result.kind in "biu" else arithmetic_dtype(result)


def working_dtype(job: Job) -> DType:
    """The dtype of the job's fills."""
    if job.op in ("offsets", "gather"):
        return job.dtype
    return comparison_dtype(job.dtype) if job.op in ("max", "min") else arithmetic_dtype(job.dtype)


def neutral(op: str, dtype: DType) -> Any:
    """The value that a reduction starts from."""
    if op == "sum":
        return 0
    if dtype.kind == "f":
        return -np.inf if op == "max" else np.inf
    least, most = (False, True) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return least if op == "max" else most


@dataclass(eq=False)
class Constant:
    """An input that never changes, so an executor may keep it, and keep it `packed` for its own kernels."""

    array: Array
    id: int = field(default_factory=count().__next__)
    packed: dict[Any, Any] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        # Its id and the addresses in `packed` mean nothing in a copy.
        return Constant, (self.array,)


Input: TypeAlias = Array | Constant


def array_of(value: Input) -> Array:
    return value.array if isinstance(value, Constant) else value
