"""The movement ops, as methods that `View` and `LazyArray` share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

from viewstack.errors import ShapeError
from viewstack.expr.core import product
from viewstack.expr.public import UserDim, to_user
from viewstack.views.draft import build
from viewstack.views.movement import arrange, quick, resample, slicing
from viewstack.views.movement.reshape import reshape
from viewstack.views.stack import Stack

Dims: TypeAlias = "UserDim | Sequence[UserDim]"
Pairs: TypeAlias = "Sequence[Sequence[UserDim]]"
Axes: TypeAlias = int | Sequence[int]
Padding: TypeAlias = "Dims | Sequence[Any] | str"


class Movable(ABC):
    """Something with a view. An op moves no data, and returns `self` if it changes nothing.

    Sizes, pads, steps, offsets, shifts and divisors may be symbolic. Negative axes count from the end.
    `reshape`, `permute`, `expand` and `flip` take one sequence, or its items as separate arguments.
    """

    __slots__ = ()
    _stack: Stack

    # Without this, Python would iterate through `__getitem__`, for ever on a symbolic axis.
    __iter__ = None

    @abstractmethod
    def _with_stack(self, stack: Stack) -> Self:
        """The same kind of thing with another stack, or `self` if that is its own."""

    def _move(self, name: str, op: Callable[..., None], *arguments: object) -> Self:
        return self._or_self(build(name, self._stack, op, *arguments))

    def _or_self(self, stack: Stack) -> Self:
        return self if stack == self._stack else self._with_stack(stack)

    @property
    def shape(self) -> tuple[UserDim, ...]:
        return tuple(map(to_user, self._stack.shape))

    @property
    def ndim(self) -> int:
        return len(self._stack.levels[-1].axes)

    @property
    def size(self) -> UserDim:
        """The number of elements, padding included."""
        return to_user(product(self._stack.shape))

    def reshape(self, shape: Dims, *more: UserDim, axes: Sequence[int] | None = None) -> Self:
        """The same elements in row-major order. One size may be -1.

        `axes=(start, stop)` reshapes only that run of axes. A block is pushed only if the top one cannot take the
        shape, so never where NumPy's reshape would need no copy.
        """
        shape = (shape, *more) if more else shape
        stack = quick.reshape(self._stack, shape) if axes is None else None
        return self._with_stack(stack) if stack else self._move("reshape", reshape, shape, axes)

    def permute(self, order: Axes, *more: int) -> Self:
        """As NumPy's `transpose`."""
        axes = (order, *more) if more else order
        stack = quick.permute(self._stack, axes)
        return self._with_stack(stack) if stack else self._move("permute", arrange.permute, axes)

    def expand(self, shape: Dims, *more: UserDim) -> Self:
        """As NumPy's `broadcast_to`. A symbolic size is never taken for 1: it must equal the new size."""
        shape = (shape, *more) if more else shape
        stack = quick.expand(self._stack, shape)
        return self._with_stack(stack) if stack else self._move("expand", arrange.expand, shape)

    def flip(self, axes: Axes | None = None, *more: int, axis: Axes | None = None) -> Self:
        """As NumPy's `flip`, whose name for `axes` is `axis`."""
        if axis is not None and axes is not None:
            raise ShapeError("flip takes axes or axis, not both")
        chosen = (axes, *more) if more else axis if axes is None else axes
        stack = quick.flip(self._stack, chosen)
        return self._with_stack(stack) if stack else self._move("flip", arrange.flip, chosen)

    def pad(self, widths: Pairs) -> Self:
        """Add `(before, after)` cells of padding to each axis. A negative width crops."""
        stack = quick.pad(self._stack, widths)
        return self._with_stack(stack) if stack else self._move("pad", slicing.pad, widths)

    def shrink(self, ranges: Pairs) -> Self:
        """Keep `(start, stop)` of each axis. A range outside the axis is refused."""
        stack = quick.shrink(self._stack, ranges)
        return self._with_stack(stack) if stack else self._move("shrink", slicing.shrink, ranges)

    def __getitem__(self, key: Any) -> Self:
        """NumPy's basic indexing: ints, slices with any step, `None` and `...`."""
        return self._move("index", slicing.index, key)

    def window(self, size: Dims, *, axis: Axes, step: Dims = 1, dilation: Dims = 1) -> Self:
        """As NumPy's `sliding_window_view`: `axis` counts the windows, and each window's own axis goes last."""
        return self._move("window", resample.window, size, axis, step, dilation)

    def affine(self, terms: Pairs, *, axis: int, offset: UserDim = 0, divisor: UserDim = 1) -> Self:
        """Replace `axis` by one axis per `(extent, scale)`, reading cell `(Σ index·scale + offset) // divisor`.

        A cell outside the axis is padding.
        """
        return self._move("apply affine to", resample.affine, terms, axis, offset, divisor)

    def dilate(self, factor: UserDim, *, axis: int) -> Self:
        """Put `factor - 1` cells of padding between neighbours."""
        return self._move("dilate", resample.dilate, factor, axis)

    def repeat(self, count: UserDim, axis: int) -> Self:
        """As NumPy's `repeat`, with one count for every cell."""
        return self._move("repeat", resample.repeat, count, axis)

    def roll(self, shift: Dims, axis: Axes) -> Self:
        """As NumPy's `roll`."""
        return self._move("roll", resample.roll, shift, axis)

    def tile(self, reps: Dims) -> Self:
        """As NumPy's `tile`."""
        return self._move("tile", resample.tile, reps)

    @property
    def T(self) -> Self:
        """The axes in reverse order."""
        return self._move("transpose", arrange.transpose)

    def swapaxes(self, axis1: int, axis2: int) -> Self:
        """As NumPy's `swapaxes`."""
        return self._move("swapaxes", arrange.swapaxes, axis1, axis2)

    def squeeze(self, axis: Axes | None = None) -> Self:
        """As NumPy's `squeeze`. A symbolic axis goes only if it is named, and is then guarded to be 1."""
        return self._move("squeeze", arrange.squeeze, axis)

    def diagonal(self, offset: UserDim = 0, axis1: int = 0, axis2: int = 1) -> Self:
        """As NumPy's `diagonal`."""
        return self._move("take the diagonal of", arrange.diagonal, offset, axis1, axis2)

    def unsqueeze(self, dim: int) -> Self:
        """As PyTorch's `unsqueeze`."""
        return self._move("unsqueeze", arrange.unsqueeze, dim)

    def narrow(self, dim: int, start: UserDim, length: UserDim) -> Self:
        """As PyTorch's `narrow`."""
        return self._move("narrow", slicing.narrow, dim, start, length)
