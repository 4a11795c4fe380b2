"""Operators that only move data. Each becomes a view, or a value with a part for each piece."""

from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from viewstack.errors import ShapeError
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.functions.joining import concatenate
from viewstack.frontends.numpy.functions.movement import extended, padded, tril, triu
from viewstack.frontends.numpy.operands import broadcast, converted
from viewstack.frontends.torch.layouts import memory_order, permuted, reshaped, restored
from viewstack.frontends.torch.table import CONVERTERS, Result, converts
from viewstack.frontends.torch.tensors import to_array
from viewstack.views.analysis.layout import order_of_strides
from viewstack.views.view import View, stack_of


def along(axis: int, rank: int, entry: Any) -> tuple[Any, ...]:
    """The key that has this entry at an axis."""
    return (*[slice(None)] * (axis % rank), entry)


# Conversion gives each result its dtype, and chooses its layout by itself.
converts("clone alias detach lift_fresh_copy _to_copy")(lambda out, x, *_: x)
CONVERTERS[torch.ops.prims.convert_element_type.default] = lambda out, x, _: x
converts("view _unsafe_view unsqueeze squeeze.dim squeeze.dims")(lambda out, x, *_: reshaped(x, out.shape))
converts("expand")(lambda out, x, *_: broadcast(x, out.shape))
converts("copy")(lambda out, _, source, *rest: broadcast(source, out.shape))
converts("permute")(lambda out, x, order: permuted(x, order))
converts("flip")(lambda out, x, axes: x.copied(x.layout.flip(axes)) if axes and x.ndim else x)
converts("repeat")(lambda out, x, counts: x.copied(x.layout.tile(counts)))
converts("diagonal")(lambda out, x, offset, first, second: x.copied(x.layout.diagonal(offset, first, second)))
converts("tril")(lambda out, x, diagonal: tril(x, diagonal))
converts("triu")(lambda out, x, diagonal: triu(x, diagonal))
converts("select.int")(lambda out, x, axis, index: x.copied(x.layout[along(axis, x.ndim, index)]))


@converts("slice.Tensor")
def take_slice(out: Result, x: Traced, axis: int, start: Any, _: Any, step: Any) -> Traced:
    """The length is PyTorch's own, so that it is the same expression wherever the graph uses it."""
    return x.copied(x.layout[along(axis, x.ndim, slice(start, None, step))].narrow(axis, 0, out.shape[axis]))


@converts("split_with_sizes")
def split(out: Result, x: Traced, lengths: list[Any], axis: int) -> list[Traced]:
    starts = accumulate(lengths, initial=0)
    return [x.copied(x.layout.narrow(axis, start, length)) for start, length in zip(starts, lengths, strict=False)]


@converts("unfold")
def unfold(out: Result, x: Traced, axis: int, size: Any, step: Any) -> Traced:
    return x.copied(x.layout.window(size, axis=axis, step=step)) if x.ndim else reshaped(x, out.shape)


@converts("im2col")
def patches(
    out: Result, x: Traced, kernel: list[int], dilation: list[int], padding: list[int], stride: list[int]
) -> Traced:
    images = x if x.ndim == 4 else reshaped(x, (1, *x.dims))
    wide = padded(images, [(0, 0), (0, 0), *((width, width) for width in padding)], np.zeros((), x.dtype))
    windows = wide.layout.window(kernel, axis=(2, 3), step=stride, dilation=dilation)
    return wide.copied(windows.permute(0, 1, 4, 5, 2, 3).reshape(out.shape))


@converts("roll")
def roll(out: Result, x: Traced, shifts: list[Any], axes: list[int]) -> Traced:
    view = x.layout if axes and x.ndim else x.layout.reshape(-1)
    for shift, axis in zip(shifts, axes or [0], strict=True):
        view = view.roll(shift, axis)
    return x.copied(view.reshape(x.dims))


@converts("as_strided")
def as_strided(out: Result, x: Traced, _: Any, strides: list[Any], offset: Any) -> Traced:
    """It counts in PyTorch's memory, so the argument must be dense there and hold every cell that is read."""
    given, dim = out.given(0), partial(out.recording.conditions.dim, what="a stride")
    steps = out.sizes.shape(given.stride())
    order = order_of_strides(x.dims, steps)
    dense = stack_of(View.contiguous([x.dims[k] for k in order])).levels[0].axes
    if any(x.dims[k] != 1 and steps[k] != axis.stride for k, axis in zip(order, dense, strict=True)):
        raise ShapeError("its argument has gaps or overlaps in memory")
    first = 0 if offset is None else dim(offset) - out.sizes.dim(given.storage_offset())
    terms = [*zip(out.shape, map(dim, strides), strict=True), (1, 1)]
    view = x.layout.permute(order).reshape(-1).affine(terms, axis=0, offset=first).reshape(out.shape)
    if stack_of(view).padded:
        raise ShapeError("it may read outside its argument")
    return x.copied(view)


@converts("cat")
def cat(out: Result, tensors: list[Traced], axis: int) -> Traced:
    parts = [part for part in tensors if 0 not in part.dims]
    order = memory_order(*parts)
    joined = concatenate([converted(permuted(own, order), out.dtype) for own in parts], order.index(axis % len(order)))
    return restored(joined, order)


def _widths(x: Traced, flat: list[Any]) -> list[tuple[Any, Any]]:
    """PyTorch lists them from the last axis."""
    pairs = list(zip(flat[::2], flat[1::2], strict=True))[::-1]
    return [(0, 0)] * (x.ndim - len(pairs)) + pairs


@converts("constant_pad_nd")
def pad_with(out: Result, x: Traced, flat: list[Any], fill: Any) -> Traced:
    if all(type(width) is int and width <= 0 for width in flat):
        return x.copied(x.layout.pad(_widths(x, flat)))
    order, widths = memory_order(x), _widths(x, flat)
    cell = to_array(torch.scalar_tensor(fill, dtype=out.example.dtype))
    return restored(padded(permuted(x, order), [widths[k] for k in order], cell), order)


def with_boundary(x: Traced, mode: str, widths: list[tuple[int, int]]) -> Traced:
    """A negative width crops the result."""
    order = memory_order(x)
    wide = restored(extended(permuted(x, order), mode, np.maximum(widths, 0)[order].tolist()), order)
    return wide.copied(wide.layout.pad(np.minimum(widths, 0).tolist()))


def _pad_by(mode: str, _: Result, x: Traced, flat: list[int]) -> Traced:
    return with_boundary(x, mode, _widths(x, flat))


for _name, _mode in (("reflection", "reflect"), ("replication", "replicate")):
    converts(" ".join(f"{_name}_pad{rank}d" for rank in (1, 2, 3)))(partial(_pad_by, _mode))
