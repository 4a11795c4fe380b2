"""The movement ops, as methods that `View` and `LazyArray` share."""

from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self, TypeAlias

from viewstack.errors import ShapeError
from viewstack.expr.core import product
from viewstack.expr.public import UserDim, to_user
from viewstack.views import hooks
from viewstack.views.analysis.merging import simplify
from viewstack.views.analysis.rolls import count_rolls
from viewstack.views.draft import build
from viewstack.views.movement import arrange, quick, resample, slicing, swizzling, triangles
from viewstack.views.movement.reshape import reshape
from viewstack.views.stack import Stack

Dims: TypeAlias = UserDim | Sequence[UserDim]
Pairs: TypeAlias = Sequence[Sequence[UserDim]]
Axes: TypeAlias = int | Sequence[int]
Padding: TypeAlias = Dims | Sequence[Dims] | Literal["same", "valid"]

# Each roll pushes a block. Past this many they are merged, so that a loop of rolls meets no limit.
_MOST_ROLLS = 12


class MovableType(ABCMeta):
    def __hash__(cls) -> int:
        for listener in hooks.on_type_lookup:
            listener()
        return type.__hash__(cls)


class Movable(metaclass=MovableType):
    """Something with a view. An op moves no data, and returns `self` if it changes nothing.

    Sizes, pads, steps, offsets, shifts and divisors may be symbolic. Negative axes count from the end.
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
        """The size of each axis, padding included: an int, or a sympy expression.

        >>> vs.View.contiguous((vs.dim("n"), 3)).pad([(1, 1), (0, 0)]).shape
        (n + 2, 3)
        """
        return tuple(map(to_user, self._stack.shape))

    @property
    def ndim(self) -> int:
        """The number of axes.

        >>> vs.View.contiguous((2, 3)).ndim
        2
        """
        return len(self._stack.levels[-1].axes)

    @property
    def size(self) -> UserDim:
        """The number of elements, padding included.

        >>> vs.View.contiguous((vs.dim("n"), 3)).size
        3*n
        """
        return to_user(product(self._stack.shape))

    def reshape(self, shape: Dims, *more: UserDim, axes: Sequence[int] | None = None) -> Self:
        """The same elements in row-major order. `shape` is the new sizes, or the first with the rest in `more`.

        One size may be -1. `axes`, a `(start, stop)`, reshapes only that run of axes. A block is pushed only if the top
        one cannot take the shape, so never where NumPy's reshape would need no copy.

        >>> vs.View.contiguous((2, 3, 4)).reshape(-1, axes=(1, 3)).shape
        (2, 12)
        """
        shape = (shape, *more) if more else shape
        stack = quick.reshape(self._stack, shape) if axes is None else None
        return self._with_stack(stack) if stack else self._move("reshape", reshape, shape, axes)

    def permute(self, order: Axes, *more: int) -> Self:
        """Reorder the axes, as NumPy's `transpose`. `order` lists them, or is the first with the rest in `more`.

        >>> vs.View.contiguous((2, 3, 4)).permute(2, 0, 1).shape
        (4, 2, 3)
        """
        axes = (order, *more) if more else order
        stack = quick.permute(self._stack, axes)
        return self._with_stack(stack) if stack else self._move("permute", arrange.permute, axes)

    def expand(self, shape: Dims, *more: UserDim) -> Self:
        """Broadcast, as NumPy's `broadcast_to`. `shape` is the new sizes, or the first with the rest in `more`.

        A symbolic size is never taken for 1: it must equal the new size.

        >>> vs.offsets(vs.View.contiguous(3).expand(2, 3)).tolist()
        [[0, 1, 2], [0, 1, 2]]
        """
        shape = (shape, *more) if more else shape
        stack = quick.expand(self._stack, shape)
        return self._with_stack(stack) if stack else self._move("expand", arrange.expand, shape)

    def flip(self, axes: Axes | None = None, *more: int, axis: Axes | None = None) -> Self:
        """Reverse `axes` and any `more`, by default all of them. `axis` is NumPy's name for `axes`.

        >>> vs.offsets(vs.View.contiguous((2, 3)).flip(1)).tolist()
        [[2, 1, 0], [5, 4, 3]]
        """
        if axis is not None and axes is not None:
            raise ShapeError("flip takes axes or axis, not both")
        chosen = (axes, *more) if more else axis if axes is None else axes
        stack = quick.flip(self._stack, chosen)
        return self._with_stack(stack) if stack else self._move("flip", arrange.flip, chosen)

    def pad(self, widths: Pairs) -> Self:
        """Add padding. `widths` has one `(before, after)` per axis, and a negative width crops.

        >>> vs.offsets(vs.View.contiguous(4).pad([(2, -1)]))
        array([-1, -1,  0,  1,  2])
        """
        stack = quick.pad(self._stack, widths)
        return self._with_stack(stack) if stack else self._move("pad", slicing.pad, widths)

    def shrink(self, ranges: Pairs) -> Self:
        """Keep a box. `ranges` has one `(start, stop)` per axis, and a range outside its axis is refused.

        >>> vs.offsets(vs.View.contiguous(5).shrink([(1, 4)]))
        array([1, 2, 3])
        """
        stack = quick.shrink(self._stack, ranges)
        return self._with_stack(stack) if stack else self._move("shrink", slicing.shrink, ranges)

    def __getitem__(self, key: Any) -> Self:
        """NumPy's basic indexing: `key` holds ints, slices with any step, `None` and `...`.

        >>> vs.offsets(vs.View.contiguous((2, 3))[1, ::-2])
        array([5, 3])
        """
        return self._move("index", slicing.index, key)

    def window(self, size: Dims, *, axis: Axes, step: Dims = 1, dilation: Dims = 1) -> Self:
        """Sliding windows of `size` taps along `axis`, as NumPy's `sliding_window_view`. Tuples give several axes.

        Windows are `step` apart, and taps `dilation` apart. `axis` then counts the windows, and the taps go last.

        >>> vs.offsets(vs.View.contiguous(5).window(3, axis=0, step=2)).tolist()
        [[0, 1, 2], [2, 3, 4]]
        """
        return self._move("window", resample.window, size, axis, step, dilation)

    def affine(self, terms: Pairs, *, axis: int, offset: UserDim = 0, divisor: UserDim = 1) -> Self:
        """Replace `axis` by one axis for each `(extent, scale)` in `terms`.

        An element reads the cell `Σ index·scale`, plus `offset`, floor-divided by `divisor`. A cell outside the axis is
        padding.

        >>> vs.offsets(vs.View.contiguous(6).affine([(4, 3)], axis=0, divisor=2))
        array([0, 1, 3, 4])
        """
        return self._move("apply affine to", resample.affine, terms, axis, offset, divisor)

    def dilate(self, factor: UserDim, *, axis: int) -> Self:
        """Spread the cells of `axis` to be `factor` apart, with padding between them.

        >>> vs.offsets(vs.View.contiguous(3).dilate(2, axis=0))
        array([ 0, -1,  1, -1,  2])
        """
        return self._move("dilate", resample.dilate, factor, axis)

    def repeat(self, count: UserDim, axis: int) -> Self:
        """Repeat each cell of `axis` `count` times, as NumPy's `repeat`.

        >>> vs.offsets(vs.View.contiguous(3).repeat(2, axis=0))
        array([0, 0, 1, 1, 2, 2])
        """
        return self._move("repeat", resample.repeat, count, axis)

    def roll(self, shift: Dims, axis: Axes) -> Self:
        """Move the cells of `axis` on by `shift`, wrapping round, as NumPy's `roll`. Tuples give several axes.

        >>> vs.offsets(vs.View.contiguous(4).roll(1, axis=0))
        array([3, 0, 1, 2])
        """
        piled = count_rolls(self._stack.levels) > _MOST_ROLLS
        return (self._or_self(simplify(self._stack)) if piled else self)._move("roll", resample.roll, shift, axis)

    def tile(self, reps: Dims) -> Self:
        """Repeat the whole `reps` times along each of the last axes, as NumPy's `tile`.

        >>> vs.offsets(vs.View.contiguous(3).tile(2))
        array([0, 1, 2, 0, 1, 2])
        """
        return self._move("tile", resample.tile, reps)

    def swizzle(self, bits: int, base: int, shift: int) -> Self:
        """CuTe's `Swizzle<bits, base, shift>` of the row-major positions. The shape stays, and a second one undoes it.

        Position `p` holds the element at `p ^ ((p >> shift) & ((2**bits - 1) << base))`. `shift` must be at least
        `bits`, and `2**(bits + base)` must divide the size.

        >>> vs.offsets(vs.View.contiguous((2, 4)).swizzle(1, 1, 1)).tolist()
        [[0, 1, 2, 3], [6, 7, 4, 5]]
        """
        return self._move("swizzle", swizzling.swizzle, (bits, base, shift))

    def tril(self, k: UserDim = 0) -> Self:
        """Padding in place of the cells above diagonal `k` of the last two axes, as NumPy's `tril` has zeros.

        >>> vs.offsets(vs.View.contiguous((2, 3)).tril()).tolist()
        [[0, -1, -1], [3, 4, -1]]
        """
        return self._move("take the lower triangle of", triangles.tril, k)

    def triu(self, k: UserDim = 0) -> Self:
        """Padding in place of the cells below diagonal `k` of the last two axes, as NumPy's `triu` has zeros.

        >>> vs.offsets(vs.View.contiguous((2, 3)).triu(1)).tolist()
        [[-1, 1, 2], [-1, -1, 5]]
        """
        return self._move("take the upper triangle of", triangles.triu, k)

    @property
    def T(self) -> Self:
        """The axes in reverse order.

        >>> vs.View.contiguous((2, 3, 4)).T.shape
        (4, 3, 2)
        """
        return self._move("transpose", arrange.transpose)

    def swapaxes(self, axis1: int, axis2: int) -> Self:
        """Exchange `axis1` and `axis2`.

        >>> vs.View.contiguous((2, 3, 4)).swapaxes(0, 1).shape
        (3, 2, 4)
        """
        return self._move("swapaxes", arrange.swapaxes, axis1, axis2)

    def squeeze(self, axis: Axes | None = None) -> Self:
        """Drop `axis`, by default each of size 1. A symbolic axis goes only if named, and is then guarded to be 1.

        >>> vs.View.contiguous((1, 3, 1)).squeeze().shape
        (3,)
        """
        return self._move("squeeze", arrange.squeeze, axis)

    def diagonal(self, offset: UserDim = 0, axis1: int = 0, axis2: int = 1) -> Self:
        """Replace `axis1` and `axis2` by a last axis: the diagonal `offset` above their main one, as in NumPy.

        >>> vs.offsets(vs.View.contiguous((3, 3)).diagonal(1))
        array([1, 5])
        """
        return self._move("take the diagonal of", arrange.diagonal, offset, axis1, axis2)

    def unsqueeze(self, dim: int) -> Self:
        """Insert an axis of size 1 at position `dim`, as PyTorch's `unsqueeze`.

        >>> vs.View.contiguous((2, 3)).unsqueeze(1).shape
        (2, 1, 3)
        """
        return self._move("unsqueeze", arrange.unsqueeze, dim)

    def narrow(self, dim: int, start: UserDim, length: UserDim) -> Self:
        """Keep `length` cells of the axis `dim`, from `start` on, as PyTorch's `narrow`.

        >>> vs.offsets(vs.View.contiguous(6).narrow(0, 2, 3))
        array([2, 3, 4])
        """
        return self._move("narrow", slicing.narrow, dim, start, length)
