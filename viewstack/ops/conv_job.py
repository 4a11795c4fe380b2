"""Convolution as a job: a contraction over a window view whose batch and image sizes are symbols."""

from functools import lru_cache
from typing import Any, NamedTuple, cast

from viewstack.errors import BindError, ShapeError
from viewstack.expr.core import Dim, symbol
from viewstack.expr.walk import symbols_in
from viewstack.graph.job import Boundary, DType, Job, Operand, Operation
from viewstack.ops.images import BATCH, CHANNEL, FILTER, GROUP, PLACE, TAP, check_channels, spatial_sizes
from viewstack.ops.submit import arithmetic_result
from viewstack.ops.viewed import bind_view
from viewstack.views import construct
from viewstack.views.draft import Draft, build
from viewstack.views.movement.patches import read_sweeps, take_patches
from viewstack.views.movement.reshape import regroup
from viewstack.views.stack import Stack
from viewstack.views.view import View, stack_of


class Geometry(NamedTuple):
    """All of a convolution but its arrays."""

    weights: tuple[int, ...]
    biased: bool
    stride: Any
    padding: Any
    dilation: Any
    groups: int
    channels_last: bool
    mode: str
    op: Operation


@lru_cache(maxsize=256)
def conv_job(
    geometry: Geometry, image: tuple[int, ...], dtype: DType | None, *inputs: DType
) -> tuple[Job, tuple[int, ...]]:
    """The job for an image of this shape, and the shape of the result with its groups joined."""
    filters, channels, *kernel = geometry.weights
    check_channels(image, geometry.weights, channels * geometry.groups, geometry.groups, geometry.channels_last)
    boundary = _boundary(geometry, spatial_sizes(image, geometry.channels_last))
    if boundary is not None:
        geometry, image = geometry._replace(padding=0), boundary.around(image)
    places, taps = (tuple(range(first, first + len(kernel))) for first in (PLACE, TAP))
    try:
        patches = bind_view(patch_view(geometry, None), (), image)
    except BindError:
        patch_view(geometry, image)  # With numbers for sizes, the refusal names the axis.
        raise
    split = (geometry.groups, filters // geometry.groups)
    kernels = View.contiguous(geometry.weights).reshape((*split, channels, *kernel))
    operands = [Operand(stack_of(kernels), (GROUP, FILTER, CHANNEL, *taps))]
    if geometry.biased:
        operands.append(Operand(stack_of(View.contiguous(filters).reshape(split)), (GROUP, FILTER)))
    if geometry.channels_last:
        read, written = (BATCH, *places, GROUP, *taps, CHANNEL), (BATCH, *places, GROUP, FILTER)
    else:
        read, written = (BATCH, GROUP, CHANNEL, *places, *taps), (BATCH, GROUP, FILTER, *places)
    sizes = dict(zip(read, patches.shape, strict=True)) | {FILTER: split[1]}
    operands.insert(0, patches.operand(read)._replace(boundary=boundary))
    shape = tuple(map(sizes.__getitem__, written))
    job = Job(geometry.op, tuple(operands), written, shape, arithmetic_result(dtype, *inputs))
    return job, tuple(filters if label == FILTER else sizes[label] for label in written if label != GROUP)


@lru_cache(maxsize=256)
def patch_view(geometry: Geometry, image: tuple[int, ...] | None) -> Stack:
    """The window view of an image of this shape, or of every image: N and the spatial sizes are then symbols."""
    _, channels, *kernel = geometry.weights
    first, channel_axis = (1, 1 + len(kernel)) if geometry.channels_last else (2, 1)
    shape: list[Dim] = [symbol("N", 0).expr, *(symbol(name).expr for name in "DHW"[-len(kernel) :])]
    shape.insert(channel_axis, channels * geometry.groups)

    def fill(draft: Draft) -> None:
        if image is None:
            draft.adopt(symbols_in(shape))
        construct.cover(draft, image or tuple(shape))
        sizes = draft.shape[first : first + len(kernel)]
        sweeps = read_sweeps(draft, sizes, kernel, geometry.stride, geometry.padding, geometry.dilation)
        if geometry.op == "winograd" and [sweep[:3] for sweep in sweeps] != [(3, 1, 1)] * 2:
            raise ShapeError("algorithm='winograd' needs a 3x3 kernel, stride 1 and dilation 1")
        take_patches(draft, first, sweeps)
        regroup(draft, channel_axis, channel_axis + 1, [geometry.groups, channels])
        if geometry.channels_last:
            draft.axes.append(draft.axes.pop(channel_axis + 1))

    return build(f"convolve {image or 'images'} with {geometry.weights}", None, fill)


def _boundary(geometry: Geometry, sizes: tuple[int, ...]) -> Boundary | None:
    """Padding that repeats the image. A view has one stride per axis, so it cannot turn back at an edge."""
    if geometry.mode == "zeros":
        return None
    sweeps = read_sweeps(Draft(), sizes, geometry.weights[2:], geometry.stride, geometry.padding, geometry.dilation)
    widths = [(0, 0), *(cast(tuple[int, int], (sweep.before, sweep.after)) for sweep in sweeps)]
    widths.insert(len(widths) if geometry.channels_last else 1, (0, 0))
    return Boundary(geometry.mode, tuple(widths))
