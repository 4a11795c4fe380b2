"""Convolution as a graph: a contraction over a window view whose batch and image sizes are symbols."""

from functools import lru_cache
from math import gcd
from typing import Any, NamedTuple

from viewstack.errors import BindError, ShapeError
from viewstack.expr.core import Dim, symbol
from viewstack.expr.division import ceildiv
from viewstack.expr.walk import symbols_in
from viewstack.graph.boundary import Boundary
from viewstack.graph.dtypes import DType, arithmetic_dtype
from viewstack.graph.elementwise.expressions import PLUS_BIAS, PRODUCT, TOTAL
from viewstack.graph.nodes import Graph, Node, Operand
from viewstack.ops.arguments import (
    ArgumentGraph,
    ArraySpec,
    arithmetic_result,
)
from viewstack.ops.images import (
    BATCH,
    CHANNEL,
    FILTER,
    GROUP,
    PLACE,
    TAP,
    check_channels,
    spatial_sizes,
    with_unit_axes,
    without_unit_axes,
)
from viewstack.views import construct
from viewstack.views.binding import bind_view
from viewstack.views.construct import whole
from viewstack.views.draft import Draft, build
from viewstack.views.movement import edits
from viewstack.views.movement.patches import Sweep, read_sweeps, take_patches
from viewstack.views.movement.reshape import regroup
from viewstack.views.stack import Stack


class Geometry(NamedTuple):
    """All of a convolution but its arrays. Pickles of layers hold these fields, in this order."""

    weights: tuple[int, ...]
    biased: bool
    stride: Any
    padding: Any
    dilation: Any
    groups: int
    channels_last: bool
    mode: str
    algorithm: str


@lru_cache(maxsize=256)
def conv_graph(geometry: Geometry, specs: tuple[ArraySpec, ...], dtype: DType | None) -> Graph:
    """`specs` are those of the image, the weights and any bias."""
    if len(specs[0].shape) == len(geometry.weights) - 1:
        return without_unit_axes(conv_graph(geometry, (with_unit_axes(specs[0], 1), *specs[1:]), dtype), 1)
    (filters, channels, *kernel), image = geometry.weights, specs[0].shape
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
    kind, split = (
        arithmetic_result(dtype, *(spec.dtype for spec in specs)),
        (geometry.groups, filters // geometry.groups),
    )
    graph = ArgumentGraph(specs, working := arithmetic_dtype(kind))
    if geometry.channels_last:
        read, written = (BATCH, *places, GROUP, *taps, CHANNEL), (BATCH, *places, GROUP, FILTER)
    else:
        read, written = (BATCH, GROUP, CHANNEL, *places, *taps), (BATCH, GROUP, FILTER, *places)
    windows = graph.view(patches)
    operands = (
        Operand(graph.source(0), windows, read, boundary=boundary),
        Operand(graph.source(1), whole((*split, channels, *kernel), geometry.weights), (GROUP, FILTER, CHANNEL, *taps)),
    )
    bias = (Operand(graph.source(2), whole(split, (filters,)), (GROUP, FILTER)),) if geometry.biased else ()
    sizes = dict(zip(read, windows.shape, strict=True)) | {FILTER: split[1]}
    joined = tuple(filters if label == FILTER else sizes[label] for label in written if label != GROUP)
    target = graph.target(kind, written, whole(tuple(map(sizes.__getitem__, written)), joined))
    # Old pickles call the direct algorithm "contract".
    algorithm: Any = geometry.algorithm if geometry.algorithm in ("winograd", "auto") else "direct"
    epilogue = PLUS_BIAS if bias else TOTAL
    return graph.finish(graph.add(Node(target, working, operands, PRODUCT, "sum", bias, epilogue, algorithm=algorithm)))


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
        if geometry.algorithm == "winograd" and [sweep[:3] for sweep in sweeps] != [(3, 1, 1)] * 2:
            raise ShapeError("algorithm='winograd' needs a 3x3 kernel, stride 1 and dilation 1")
        if image is None:
            sweeps = [_without_gaps(draft, axis, sweep) for axis, sweep in enumerate(sweeps, first)]
        take_patches(draft, first, sweeps)
        regroup(draft, channel_axis, channel_axis + 1, [geometry.groups, channels])
        if geometry.channels_last:
            draft.axes.append(draft.axes.pop(channel_axis + 1))

    return build(f"convolve {image or 'images'} with {geometry.weights}", None, fill)


def _without_gaps(draft: Draft, axis: int, sweep: Sweep[Any]) -> Sweep[Any]:
    """Where the stride and the dilation share a factor, no window reads the cells between, so none is copied."""
    gap, size = gcd(sweep.stride, sweep.dilation), draft.axes[axis].size + sweep.before + sweep.after
    if gap == 1 or not draft.holds(size - sweep.reach):
        return sweep
    edits.reframe(draft, axis, -sweep.before, size)
    edits.spread(draft, axis, [(ceildiv(size, gap, draft.facts), gap)])
    return Sweep(sweep.kernel, sweep.stride // gap, sweep.dilation // gap, 0, 0)


def _boundary(geometry: Geometry, sizes: tuple[int, ...]) -> Boundary | None:
    if geometry.mode == "zeros":
        return None
    sweeps = read_sweeps(Draft(), sizes, geometry.weights[2:], geometry.stride, geometry.padding, geometry.dilation)
    widths = [(0, 0), *((sweep.before, sweep.after) for sweep in sweeps)]
    widths.insert(len(widths) if geometry.channels_last else 1, (0, 0))
    return Boundary(geometry.mode, tuple(widths))
