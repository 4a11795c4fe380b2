"""Upsampling. The cell that a result reads is a quotient of its position, which a view can give."""

from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import torch
from torch._prims_common import suggest_memory_format

from viewstack.errors import ShapeError
from viewstack.expr.core import Dim
from viewstack.expr.division import divide
from viewstack.expr.facts import maximum
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.lookups import positions
from viewstack.frontends.numpy.operands import as_traced, compute
from viewstack.frontends.numpy.sizes import size_of
from viewstack.frontends.torch.layouts import elementwise, reshaped, widened
from viewstack.frontends.torch.operators.creation import INT64
from viewstack.frontends.torch.operators.lookups import take_along
from viewstack.frontends.torch.operators.movement import with_boundary
from viewstack.frontends.torch.table import Result, arguments_of, converts
from viewstack.frontends.torch.tensors import to_array
from viewstack.graph.dtypes import Array, kind_of, named
from viewstack.graph.elementwise.terms import call

_FLOAT32 = named("float32")
# PyTorch finds the nearest cell in float32. Up to this whole factor, that is the exact quotient.
_LARGEST_REPEAT = 32


def _nearest(shift: float, out: Result, x: Traced, scales: list[Any]) -> Traced:
    is_fixed = all(isinstance(size, int) for size in (*x.dims[1:], *out.shape[1:]))
    for axis, scale in enumerate(scales, 2):
        size, length = x.dims[axis], out.shape[axis]
        factor, rest = divide(length, size, out.recording.conditions.facts)
        if rest == 0 and factor in range(1, _LARGEST_REPEAT + 1) and scale in (None, factor):
            x = x.copied(x.layout.repeat(factor, axis))
        elif is_fixed:
            x = take_along(x, as_traced(out.recording, _cells_that_pytorch_reads(out, axis)), axis)
        else:
            if scale is not None and 1 < scale < 3 and 0 < scale % 1 < 0.5:
                # Some of PyTorch's kernels ignore the scale where a size stays the same, or just doubles.
                out.recording.require(length - int(scale) * size - 1)
            sizes = [size_of(out.recording, own) for own in (size, length)]
            step = compute(out.recording, lambda a, b: a / b, sizes, [_FLOAT32] * 2) if scale is None else 1 / scale
            operands = positions(out.recording, (length,)), step, sizes[0]
            index = compute(
                out.recording,
                lambda k, step, size: call("minimum", ((k + shift) * step).to(INT64), size - 1),
                operands,
                [_FLOAT32, _FLOAT32, INT64],
            )
            x = take_along(x, index, axis)
    return x


def _cells_that_pytorch_reads(out: Result, axis: int) -> Array:
    """Its kernels round in different ways, and it picks one by the sizes, the layout and the dtype. So it is asked."""
    example, (_, lengths, *scales) = out.given(0), arguments_of(out.node)
    shape = [1, *out.sizes.shape(example.shape)[1:]]
    layout = suggest_memory_format(example)
    dtype = torch.promote_types(example.dtype, torch.float32)
    counting = torch.arange(shape[axis], dtype=dtype).view(-1, *[1] * (len(shape) - 1 - axis))
    image = counting.expand(shape).contiguous(memory_format=layout)
    result = out.node.target(image, lengths and list(out.shape[2:]), *scales)
    return to_array(result[tuple(slice(None) if k == axis else 0 for k in range(len(shape)))].long())


def _linear(out: Result, x: Traced, align_corners: bool, scales: list[Any]) -> Traced:
    """An axis at a time, from the last. Each result lies between two cells of the image with its edges repeated."""
    if kind_of(x.dtype) != "f":
        raise ShapeError("it interpolates integers")
    for axis, scale in reversed(list(enumerate(scales, 2))):
        size, length = x.dims[axis], out.shape[axis]
        if size == length:
            continue
        step, start, divisor = _sampling(out, size, length, align_corners, scale)
        wide = with_boundary(x, "replicate", [(k == axis, k == axis) for k in range(x.ndim)])
        before, after = (
            wide.copied(
                wide.layout.narrow(axis, k, size + 1).affine(
                    [(length, step)], axis=axis, offset=start + divisor, divisor=divisor
                )
            )
            for k in (0, 1)
        )
        share = reshaped(_shares(out, length, step, start, divisor), (length, *[1] * (x.ndim - 1 - axis)))
        x = elementwise(out.recording, lambda a, b, t: a * (1 - t) + b * t, [before, after, share], widened(out.dtype))
    return x


def _sampling(out: Result, size: Dim, length: Dim, align_corners: bool, scale: float | None) -> tuple[Dim, Dim, Dim]:
    """Result `k` lies at `(k * step + start) / divisor` in the image."""
    facts = out.recording.conditions.facts
    if align_corners:
        return size - 1, 0, maximum(length - 1, 1, facts)
    factor, rest = divide(length, size, facts)
    if scale is not None:
        length, size = Fraction(scale).limit_denominator(2**16).as_integer_ratio()
    elif rest == 0 and isinstance(factor, int):
        length, size = factor, 1
    return 2 * size, size - length, 2 * length


def _shares(out: Result, length: Dim, step: Dim, start: Dim, divisor: Dim) -> Traced:
    """How far each result lies past the cell before it."""
    dtype = widened(out.dtype)
    if isinstance(length, int) and isinstance(step, int) and isinstance(start, int) and isinstance(divisor, int):
        return as_traced(out.recording, ((np.arange(length) * step + start) % divisor / divisor).astype(dtype))
    operands = (
        positions(out.recording, (length,)),
        *(size_of(out.recording, own) for own in (step, start + divisor, divisor)),
    )
    return compute(
        out.recording,
        lambda k, step, start, n: call("remainder", k * step + start, n).to(dtype) / n.to(dtype),
        operands,
        [INT64] * 4,
    )


def _register(name: str, rank: int, resample: Any) -> None:
    """The scales come as a list, or one for each axis."""
    converts(f"{name}.vec")(lambda out, x, _, *rest: resample(out, x, *rest[:-1], rest[-1] or [None] * rank))
    converts(name)(lambda out, x, _, *rest: resample(out, x, *rest[:-rank], list(rest[-rank:])))


for _rank, _name in enumerate(("linear", "bilinear", "trilinear"), 1):
    _register(f"upsample_nearest{_rank}d", _rank, partial(_nearest, 0.0))
    _register(f"_upsample_nearest_exact{_rank}d", _rank, partial(_nearest, 0.5))
    _register(f"upsample_{_name}{_rank}d", _rank, _linear)
