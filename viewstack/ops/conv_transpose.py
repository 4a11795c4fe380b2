"""Transposed convolution, as one ordinary convolution for each phase of the result, so that no hole is multiplied.

Along an axis, cell `i` and tap `t` add to cell `i·stride + t·dilation - padding` of the result. Taps that are a
`period` apart land on the same cells, `stride` apart, and so make up one phase.
"""

from functools import lru_cache
from itertools import groupby, product
from math import gcd
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from viewstack.backends.arrays import strided
from viewstack.backends.dask.executor import Lazily
from viewstack.backends.executor import Executor
from viewstack.backends.foreign import as_input
from viewstack.backends.overlap import may_overlap
from viewstack.backends.triton.executor import GpuExecutor
from viewstack.errors import ShapeError
from viewstack.expr.declare import as_int
from viewstack.graph.job import Array, DType, Job, Operand
from viewstack.ops.images import (
    BATCH,
    CHANNEL,
    FILTER,
    GROUP,
    PHASE,
    PLACE,
    TAP,
    Ints,
    check_channels,
    per_axis,
    spatial_sizes,
)
from viewstack.ops.submit import Bindings, arithmetic_result, check_placement, result_array, submit, unless_given
from viewstack.views.binding import check_known, read_bindings
from viewstack.views.view import View, stack_of


class _Phases(NamedTuple):
    """`width` phases from tap `first` on, which have as many `taps` and read the same windows of the image."""

    first: int
    width: int
    taps: int
    start: int
    places: int


class _Axis(NamedTuple):
    size: int
    kernel: int
    stride: int
    padding: int
    output_padding: int
    dilation: int

    @property
    def length(self) -> int:
        """The size of the result."""
        return (
            (self.size - 1) * self.stride
            + (self.kernel - 1) * self.dilation
            + 1
            - 2 * self.padding
            + self.output_padding
        )

    @property
    def period(self) -> int:
        return self.stride // gcd(self.stride, self.dilation)

    def cell(self, place: int, tap: int) -> int:
        return place * self.stride + tap * self.dilation - self.padding

    def phases(self) -> list[_Phases]:
        def windows(tap: int) -> tuple[int, int, int]:
            start, stop = (-((self.cell(0, tap) - end) // self.stride) for end in (0, self.length))
            return len(range(tap, self.kernel, self.period)), start, stop - start

        runs = [(list(taps), key) for key, taps in groupby(range(min(self.period, self.kernel)), windows)]
        return [_Phases(taps[0], len(taps), *key) for taps, key in runs if key[2]]


def conv_transpose(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    channels_last: bool = False,
    executor: Executor | None = None,
    threads: int | None = None,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
    bindings: Bindings | None = None,
) -> Array:
    """PyTorch's transposed convolution of `x` (N, C, *spatial) with `w` (C, F / groups, *kernel)."""
    check_known(read_bindings(bindings))
    check_placement(executor, threads)
    inputs = [as_input(value) for value in ((x, w) if bias is None else (x, w, bias))]
    image, weights, groups, last = inputs[0].shape, inputs[1].shape, as_int(groups, "groups"), bool(channels_last)
    filters = _count_filters(weights, groups, [array.shape for array in inputs[2:]])
    check_channels(image, weights, weights[0], groups, last)
    axes = _read_axes(spatial_sizes(image, last), weights[2:], stride, padding, output_padding, dilation)
    lengths, kind = [axis.length for axis in axes], arithmetic_result(dtype, *(array.dtype for array in inputs))
    shape = (image[0], *lengths, filters) if last else (image[0], filters, *lengths)
    if isinstance(executor, GpuExecutor | Lazily) or not all(isinstance(array, np.ndarray) for array in inputs):
        job = _job_with_holes(image, weights, groups, last, bias is not None, axes, kind)
        return submit(job, inputs, executor, threads, out, shape, unless_given(dtype, *inputs))
    result = result_array(out, shape, kind)
    # Each phase reads the inputs again, after others have written.
    inputs = [array.copy() if may_overlap(array, result) else array for array in inputs]
    planes = np.moveaxis(result, -1, 1) if last else result
    phases = [axis.phases() for axis in axes]
    if [sum(run.width * run.places for run in runs) for runs in phases] != lengths:
        planes[...] = 0 if bias is None else inputs[2].reshape(-1, *[1] * len(axes))
    for chosen in product(*phases) if result.size else ():
        job = _job(image, weights, groups, last, bias is not None, axes, chosen, kind)
        cells = [slice(axis.cell(run.start, run.first), None) for axis, run in zip(axes, chosen, strict=True)]
        corner = planes[(slice(None), slice(None), *cells)]
        batch, channel, *steps = planes.strides
        spatial = [
            step * scale for axis, step in zip(axes, steps, strict=True) for scale in (axis.stride, axis.dilation)
        ]
        strides = batch, channel * weights[1], channel, *spatial
        strides = tuple(stride if size > 1 else 0 for size, stride in zip(job.shape, strides, strict=True))
        submit(job, inputs, executor, threads, strided(corner, job.shape, strides))
    return out if isinstance(out, np.ndarray) else result


def _count_filters(weights: tuple[int, ...], groups: int, biases: list[tuple[int, ...]]) -> int:
    if not 3 <= len(weights) <= 5 or 0 in weights:
        raise ShapeError(f"w must be (C, F / groups, *kernel) with 1 to 3 kernel axes and no size 0, not {weights}")
    if groups < 1 or weights[0] % groups:
        raise ShapeError(f"groups={groups} must be positive and divide the {weights[0]} channels of w")
    filters = weights[1] * groups
    if biases not in ([], [(filters,)]):
        raise ShapeError(f"bias must have shape {(filters,)}, one value per filter, not {biases[0]}")
    return filters


def _read_axes(
    sizes: tuple[int, ...], kernel: tuple[int, ...], stride: Any, padding: Any, output_padding: Any, dilation: Any
) -> tuple[_Axis, ...]:
    options = (
        (stride, "stride", 1),
        (padding, "padding", 0),
        (output_padding, "output_padding", 0),
        (dilation, "dilation", 1),
    )
    axes = tuple(
        map(_Axis, sizes, kernel, *(per_axis(v, len(sizes), f"the {name}", least) for v, name, least in options))
    )
    for number, axis in enumerate(axes):
        if axis.output_padding >= max(axis.stride, axis.dilation):
            raise ShapeError(
                f"the output_padding on spatial axis {number} is {axis.output_padding},"
                f" and must be less than the stride, {axis.stride}, or the dilation, {axis.dilation}"
            )
        if axis.length < 1:
            raise ShapeError(f"a padding of {axis.padding} leaves no cell of spatial axis {number}")
    return axes


@lru_cache(maxsize=256)
def _job(
    image: tuple[int, ...],
    weights: tuple[int, ...],
    groups: int,
    channels_last: bool,
    biased: bool,
    axes: tuple[_Axis, ...],
    chosen: tuple[_Phases, ...],
    dtype: DType,
) -> Job:
    """The job whose result is `(batch, group, filter)`, then `(place, phase)` for each spatial axis."""
    patches, kernels = _planes(image, channels_last), View.contiguous(weights)
    for number, axis, run in reversed(list(zip(range(2, len(image)), axes, chosen, strict=True))):
        # The taps go last to first, so that a window runs forwards in the image.
        gap, last = axis.dilation * axis.period // axis.stride, run.taps - 1
        patches = patches.affine([(run.places, 1), (run.taps, gap)], axis=number, offset=run.start - last * gap)
        terms = [(run.width, 1), (run.taps, -axis.period)]
        kernels = kernels.affine(terms, axis=number, offset=run.first + last * axis.period)

    shape = image[0], groups, weights[1], *(size for run in chosen for size in (run.places, run.width))
    read, taps, written = (_pairs(len(axes), *pair) for pair in ((PLACE, TAP), (PHASE, TAP), (PLACE, PHASE)))
    operands = _operands(patches, read, kernels, taps, groups, biased)
    return Job("contract", operands, (BATCH, GROUP, FILTER, *written), shape, dtype)


@lru_cache(maxsize=256)
def _job_with_holes(
    image: tuple[int, ...],
    weights: tuple[int, ...],
    groups: int,
    channels_last: bool,
    biased: bool,
    axes: tuple[_Axis, ...],
    dtype: DType,
) -> Job:
    """One job for the whole result, for the executors that cannot write a phase of it at a time."""
    patches = _planes(image, channels_last)
    for number, axis in reversed(list(enumerate(axes, 2))):
        terms = [(axis.length, 1), (axis.kernel, -axis.dilation)]
        patches = patches.dilate(axis.stride, axis=number).affine(terms, axis=number, offset=axis.padding)
    read, places = _pairs(len(axes), PLACE, TAP), [(PLACE + k, axis.length) for k, axis in enumerate(axes)]
    filters = [(GROUP, groups), (FILTER, weights[1])]
    labels, shape = zip((BATCH, image[0]), *(places + filters if channels_last else filters + places), strict=True)
    operands = _operands(patches, read, View.contiguous(weights), read[1::2], groups, biased)
    return Job("contract", operands, labels, shape, dtype)


def _planes(image: tuple[int, ...], channels_last: bool) -> View:
    view = View.contiguous(image)
    return view.permute((0, -1, *range(1, len(image) - 1))) if channels_last else view


def _pairs(count: int, first: int, second: int) -> list[int]:
    return [label + number for number in range(count) for label in (first, second)]


def _operands(
    patches: View, read: list[int], kernels: View, taps: list[int], groups: int, biased: bool
) -> tuple[Operand, ...]:
    """`read` and `taps` label the axes after the channels."""
    channels, filters = kernels.shape[:2]
    split = groups, channels // groups
    return (
        Operand(stack_of(patches.reshape(split, axes=(1, 2))), (BATCH, GROUP, CHANNEL, *read)),
        Operand(stack_of(kernels.reshape(split, axes=(0, 1))), (GROUP, CHANNEL, FILTER, *taps)),
        Operand(stack_of(View.contiguous(groups * filters).reshape(groups, filters)), (GROUP, FILTER)),
    )[: 2 + biased]
