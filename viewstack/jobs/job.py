"""A job is plain data: it names an operation on views, and holds no array."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from viewstack.errors import ShapeError
from viewstack.views.stack import Stack

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Operation: TypeAlias = Literal["offsets", "gather", "contract"]


class Operand(NamedTuple):
    """A view, perhaps symbolic, with a label for each axis. `fill` is one element of the job's working dtype."""

    view: Stack
    labels: tuple[int, ...]
    bindings: tuple[tuple[str, int], ...] = ()
    fill: bytes = b""


@dataclass(frozen=True)
class Job:
    """An operation on operands, whose result has `labels`, `shape` and `dtype`.

    `offsets` has one operand and no input array. `gather` has one of each. `contract` multiplies two operands, sums
    over the labels that the result lacks, and adds a third if there is one: a bias, whose labels are in the second.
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
