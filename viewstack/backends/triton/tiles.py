"""Triton's tensors as text, and the arithmetic on them. No user's text gets in: only numbers do."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from viewstack.graph.dtypes import BOOL, DType, is_bfloat16, kind_of
from viewstack.graph.elementwise.operations import ALL_OPERATIONS
from viewstack.graph.elementwise.terms import Term


class Axis(NamedTuple):
    """A loop of threads. Those that are nested more deeply come later in a tile. `mask` is empty if all steps exist."""

    depth: int
    width: int
    mask: str


Axes = tuple[Axis, ...]


class Tile(NamedTuple):
    """It has an axis for only the loops that it depends on. With none, it is an index's scalar or a value's one cell.

    One that is `masked` is 0 at steps that do not exist.
    """

    text: str
    axes: Axes = ()
    masked: bool = False

    def over(self, axes: Axes) -> str:
        """Ready to be broadcast."""
        if self.axes in ((), axes):
            return self.text
        return f"{self.text}[{', '.join(':' if axis in self.axes else 'None' for axis in axes)}]"


def union(tiles: Sequence[Tile]) -> Axes:
    return tuple(sorted({axis for tile in tiles for axis in tile.axes}))


def shape_of(axes: Axes) -> str:
    return str(tuple(axis.width for axis in axes) or (1,))


def masks_of(axes: Axes) -> list[Tile]:
    return [Tile(axis.mask, (axis,)) for axis in axes if axis.mask]


def type_of(dtype: DType) -> str:
    return "tl.int1" if dtype == BOOL else f"tl.{dtype.name}"


def from_bits(bits: int, dtype: DType) -> str:
    """Triton would round a bare float to float32, and make +0.0 of -0.0."""
    if dtype == BOOL:
        return f"(tl.full((1,), {bits}, tl.int8) != 0)"
    width = 8 * dtype.itemsize
    signed = bits - (bits >> (width - 1) << width)
    return f"tl.full((1,), {signed}, tl.int{width}).to({type_of(dtype)}, bitcast=True)"


def literal(value: object, dtype: DType) -> str:
    return from_bits(int.from_bytes(np.array(value, dtype).tobytes(), "little"), dtype)


def from_argument(name: str, dtype: DType) -> str:
    """It is an int64 whose low bits are the value's."""
    return f"(tl.zeros((1,), tl.int64) + {name}).to(tl.int{8 * dtype.itemsize}).to({type_of(dtype)}, bitcast=True)"


def operation(term: Term, dtype: DType, given: DType, arguments: Sequence[str]) -> str:
    """`given` is the dtype of the last argument."""
    found = ALL_OPERATIONS[term.op]
    template = (given == np.float32 and found.triton_float32) or found.triton[kind_of(given)] or "{0}"
    text = template.format(*arguments)
    if dtype == BOOL:
        return text
    if term.op == "convert" and given == BOOL:
        text = f"{text}.to(tl.uint8)"
    if term.op == "convert" and is_bfloat16(dtype):
        # Triton's interpreter converts to bfloat16 rightly only from float32.
        text = f"{text}.to(tl.float32)"
    return f"({text}).to({type_of(dtype)}{', bitcast=True' * (term.op == 'reinterpret')})"
