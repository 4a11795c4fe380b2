"""Pooling, as a reduction over a window view."""

from collections.abc import Sequence
from functools import lru_cache, reduce
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import DTypeLike

from viewstack.backends.executor import Executor
from viewstack.backends.foreign import as_input
from viewstack.errors import ShapeError
from viewstack.graph.job import Array, Boundary, Job, Operand, comparison_dtype, neutral
from viewstack.ops.images import Ints, frozen, per_axis, spatial_sizes
from viewstack.ops.submit import Bindings, arithmetic_result, comparison_result, submit, unless_given
from viewstack.ops.viewed import whole
from viewstack.views.binding import check_known, read_bindings
from viewstack.views.view import View, stack_of

_LISTED_WINDOWS = 256


class _Sweep(NamedTuple):
    """The windows along one axis of an image."""

    axis: int
    size: int
    kernel: int
    stride: int
    padding: int
    windows: int

    def cells(self, windows: Array, with_padding: bool) -> Array:
        """How many cells these windows count. Those that `ceil_mode` adds past the padding never count."""
        margin = self.padding * with_padding
        starts = windows * self.stride - self.padding
        counts: Array = np.minimum(starts + self.kernel, self.size + margin) - np.maximum(starts, -margin)
        return counts


def max_pool(
    x: Any,
    kernel: Ints,
    *,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    channels_last: bool = False,
    executor: Executor | None = None,
    threads: int | None = None,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
    bindings: Bindings | None = None,
) -> Array:
    """PyTorch's max pooling of `x` (N, C, *spatial), in 1 to 3 dimensions. `stride` defaults to `kernel`."""
    array = as_input(x)
    patches, _ = _read(array, kernel, stride, padding, dilation, ceil_mode, channels_last, bindings)
    kind = comparison_result(dtype, array.dtype)
    working = comparison_dtype(kind)
    patches = patches._replace(fill=np.array(neutral("max", working), working).tobytes())
    shape = cast(tuple[int, ...], patches.view.shape[: array.ndim])
    job = Job("max", (patches,), patches.labels[: array.ndim], shape, kind)
    return submit(job, [array], executor, threads, out, like=unless_given(dtype, array))


def avg_pool(
    x: Any,
    kernel: Ints,
    *,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    channels_last: bool = False,
    executor: Executor | None = None,
    threads: int | None = None,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
    bindings: Bindings | None = None,
) -> Array:
    """PyTorch's average pooling of `x` (N, C, *spatial), in 1 to 3 dimensions. `stride` defaults to `kernel`."""
    array = as_input(x)
    patches, sweeps = _read(array, kernel, stride, padding, 1, ceil_mode, channels_last, bindings)
    shape, kind = cast(tuple[int, ...], patches.view.shape[: array.ndim]), arithmetic_result(dtype, array.dtype)
    divisor, counts = _divisor(sweeps, bool(count_include_pad))
    job = Job("sum", (patches, divisor), patches.labels[: array.ndim], shape, kind)
    return submit(job, [array, counts], executor, threads, out, like=unless_given(dtype, array))


def _divisor(sweeps: Sequence[_Sweep], with_padding: bool) -> tuple[Operand, Array]:
    """The number of cells in each window, with an axis only where the windows differ.

    Only those at the ends do. So a long axis lists its last windows, its first ones and one from the middle, which a
    boundary repeats, and a roll puts them in order.
    """
    narrowest = np.min_scalar_type(prod(sweep.kernel for sweep in sweeps))
    factors, uneven = [], []
    for sweep in sweeps:
        ends = sweep.padding // sweep.stride + 2
        rolled = ends if sweep.windows > max(2 * ends + 1, _LISTED_WINDOWS) else 0
        listed = np.arange(-ends, ends + 1) % sweep.windows if rolled else np.arange(sweep.windows)
        cells = sweep.cells(listed, with_padding).astype(narrowest)
        factors.append(cells if cells.min() < cells.max() else cells[0])
        if factors[-1].ndim:
            uneven.append((sweep.axis, sweep.windows, rolled))
    counts = np.asarray(reduce(np.multiply.outer, factors))
    labels, shape, shifts = zip(*uneven, strict=True) if uneven else ((), (), ())
    if not any(shifts):
        return whole(counts).operand(labels), counts
    view = View.contiguous(shape).roll([-shift for shift in shifts], axis=range(len(shape)))
    boundary = Boundary("replicate", tuple((0, size - kept) for size, kept in zip(shape, counts.shape, strict=True)))
    return Operand(stack_of(view), labels, boundary=boundary), counts


def _read(
    x: Array, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any, channels_last: Any, bindings: Any
) -> tuple[Operand, list[_Sweep]]:
    check_known(read_bindings(bindings))
    options = {
        "kernel": kernel,
        "stride": kernel if stride is None else stride,
        "padding": padding,
        "dilation": dilation,
    }
    values = (frozen(value, f"the {name}", 1) for name, value in options.items())
    return _windows(x.shape, bool(ceil_mode), bool(channels_last), *values)


@lru_cache(maxsize=256)
def _windows(
    image: tuple[int, ...], ceil_mode: bool, channels_last: bool, kernel: Any, stride: Any, padding: Any, dilation: Any
) -> tuple[Operand, list[_Sweep]]:
    if not 3 <= len(image) <= 5:
        raise ShapeError(f"x must have a batch axis, a channel axis and 1 to 3 spatial axes, not shape {image}")
    sizes = spatial_sizes(image, channels_last)
    options = (kernel, "kernel", 1), (stride, "stride", 1), (padding, "padding", 0), (dilation, "dilation", 1)
    kernel, stride, padding, dilation = (per_axis(v, len(sizes), f"the {name}", least) for v, name, least in options)
    sweeps, widths = [], [(0, 0)] * len(image)
    columns = zip(sizes, kernel, stride, padding, dilation, strict=True)
    for axis, (size, taps, step, pad, gap) in enumerate(columns, 1 if channels_last else 2):
        if pad > taps // 2:
            raise ShapeError(f"the padding of axis {axis} is {pad}, which is more than half of its kernel of {taps}")
        reach = gap * (taps - 1) + 1
        windows = (size + 2 * pad - reach + (step - 1) * ceil_mode) // step + 1
        # `ceil_mode` keeps a last, partial window only if it starts before the padding at the end.
        windows -= ceil_mode and (windows - 1) * step >= size + pad
        if windows < 1:
            raise ShapeError(f"a window spans {reach} cells, and axis {axis} has {size + 2 * pad} with its padding")
        widths[axis] = pad, (windows - 1) * step + reach - size - pad
        sweeps.append(_Sweep(axis, size, taps, step, pad, windows))
    axes = [sweep.axis for sweep in sweeps]
    view = View.contiguous(image).pad(widths).window(kernel, axis=axes, step=stride, dilation=dilation)
    return Operand(stack_of(view), tuple(range(view.ndim))), sweeps
