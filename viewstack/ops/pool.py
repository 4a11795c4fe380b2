"""Pooling, as a reduction over a window view."""

from functools import lru_cache, reduce
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import DTypeLike

from viewstack.errors import ShapeError
from viewstack.executors.base import Executor
from viewstack.jobs.arrays import as_array
from viewstack.jobs.job import Array, Job, Operand, comparison_dtype, neutral
from viewstack.ops.images import Ints, frozen, per_axis, spatial_sizes
from viewstack.ops.submit import Bindings, arithmetic_result, comparison_result, result_array, submit
from viewstack.ops.viewed import whole
from viewstack.views.binding import check_known, read_bindings
from viewstack.views.view import View, stack_of


class _Sweep(NamedTuple):
    """The windows along one axis of an image."""

    axis: int
    size: int
    kernel: int
    stride: int
    padding: int
    windows: int

    def cells(self, with_padding: bool) -> Array:
        """How many cells each window counts. Those that `ceil_mode` adds past the padding never count."""
        margin = self.padding * with_padding
        starts = np.arange(self.windows) * self.stride - self.padding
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
    array = as_array(x)
    patches, _ = _read(array, kernel, stride, padding, dilation, ceil_mode, channels_last, bindings)
    kind = comparison_result(dtype, array.dtype)
    working = comparison_dtype(kind)
    patches = patches._replace(fill=np.array(neutral("max", working), working).tobytes())
    shape = cast(tuple[int, ...], patches.view.shape[: array.ndim])
    return submit(Job("max", (patches,), patches.labels[: array.ndim], shape, kind), [array], executor, threads, out)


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
    array = as_array(x)
    patches, sweeps = _read(array, kernel, stride, padding, 1, ceil_mode, channels_last, bindings)
    shape, kind = cast(tuple[int, ...], patches.view.shape[: array.ndim]), arithmetic_result(dtype, array.dtype)
    out = out if out is not None else result_array(None, shape, kind)
    # The divisor has an axis only where the windows differ.
    narrowest = np.min_scalar_type(prod(sweep.kernel for sweep in sweeps))
    counts = {sweep.axis: sweep.cells(bool(count_include_pad)).astype(narrowest) for sweep in sweeps}
    uneven = tuple(axis for axis, cells in counts.items() if cells.min() < cells.max())
    divisor = np.asarray(reduce(np.multiply.outer, [cells if k in uneven else cells[0] for k, cells in counts.items()]))
    job = Job("sum", (patches, whole(divisor).operand(uneven)), patches.labels[: array.ndim], shape, kind)
    return submit(job, [array, divisor], executor, threads, out)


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
