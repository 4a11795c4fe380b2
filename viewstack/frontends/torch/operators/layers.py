"""Matrix products, convolutions and pools."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from viewstack.errors import ShapeError
from viewstack.expr.division import divide
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.operands import broadcast
from viewstack.frontends.torch.layouts import memory_order, permuted, reduced, reshaped, restored, widened
from viewstack.frontends.torch.operators.creation import scalar
from viewstack.frontends.torch.operators.pointwise import arithmetic
from viewstack.frontends.torch.operators.reductions import mean_of
from viewstack.frontends.torch.table import Result, converts, operator_named
from viewstack.ops.conv import conv
from viewstack.ops.conv_transpose import conv_transpose
from viewstack.ops.pool import avg_pool, max_pool
from viewstack.views.stack import Shape

_RESHAPES = tuple(map(operator_named, ("view", "_unsafe_view")))


def _leading_axes(out: Result, kept: int) -> Shape:
    """PyTorch flattens a product's leading axes, and then restores them. Here they stay apart, so no view divides."""
    user, *others = out.node.users or [None]
    if user is not None and not others and user.target in _RESHAPES:
        shape = out.sizes.shape(user.meta["val"].shape)
        if len(shape) > kept and shape[-kept:] == out.shape[-kept:]:
            return shape[:-kept]
    return out.shape[:-kept]


def _product(out: Result, a: Traced, b: Traced) -> Traced:
    leading = _leading_axes(out, a.ndim - 1)
    a, b = reshaped(a, (*leading, *a.dims[1:])), reshaped(b, (*leading, *b.dims[1:])) if b.ndim == 3 else b
    spec = "...k,kn->...n" if out.example.ndim == 2 else "...mk,...kn->...mn"
    return np.einsum(spec, a, b, dtype=widened(out.dtype))  # type: ignore[no-any-return]


converts("mm bmm")(lambda out, a, b: reshaped(_product(out, a, b), out.shape))


@converts("addmm")
def linear(out: Result, bias: Traced, a: Traced, b: Traced, beta: Any, alpha: Any) -> Traced:
    """As in BLAS, a factor of 0 leaves its term out, whatever that holds."""
    if alpha == 0:
        scaled = scalar(out, 0) if beta == 0 else arithmetic(out, lambda bias, beta: bias * beta, bias, beta)
        return broadcast(scaled, out.shape)
    total = _product(out, a, b)
    total = total if bias.ndim < 2 else reshaped(total, out.shape)
    if (beta, alpha) == (1, 1):
        total = arithmetic(out, lambda total, bias: total + bias, total, bias)
    elif beta == 0:
        total = arithmetic(out, lambda total, alpha: total * alpha, total, alpha)
    else:
        total = arithmetic(out, lambda total, bias, a, b: total * a + bias * b, total, bias, alpha, beta)
    return reshaped(total, out.shape)


def _channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def _each(values: list[int], count: int) -> tuple[int, ...]:
    """PyTorch takes one value for all the axes."""
    return tuple(values * count if len(values) == 1 else values)


@converts("convolution")
def convolution(out: Result, x: Traced, weights: Traced, bias: Any, *options: Any) -> Traced:
    stride, padding, dilation, transposed, more, groups = options
    order, count = _channels_last(x.ndim), x.ndim - 2
    if not all(isinstance(size, int) for size in (*weights.dims, x.dims[1])):
        raise ShapeError("the sizes of its weights are dynamic")
    sweeps = {"stride": _each(stride, count), "padding": _each(padding, count), "dilation": _each(dilation, count)}
    layer: Any = conv
    if transposed:
        layer = partial(conv_transpose, output_padding=_each(more, count))
    elif (weights.dims[2:], sweeps["stride"], sweeps["dilation"]) == ((3, 3), (1, 1), (1, 1)):
        layer = partial(conv, algorithm=out.algorithm)
    result = layer(permuted(x, order), weights, bias, groups=groups, channels_last=True, dtype=out.dtype, **sweeps)
    return restored(result, order)


def _pooled(
    pool: Callable[..., Any], count: int, x: Traced, kernel: list[int], stride: list[int], padding: list[int]
) -> Traced:
    """In the layout that the image has."""
    images = x if x.ndim == count + 2 else reshaped(x, (1, *x.dims))
    last = memory_order(images)[-1] == 1
    order = _channels_last(images.ndim) if last else list(range(images.ndim))
    sweeps = {"stride": _each(stride or kernel, count), "padding": _each(padding, count)}
    result = restored(pool(permuted(images, order), _each(kernel, count), channels_last=last, **sweeps), order)
    return result if images is x else reshaped(result, result.dims[1:])


def _max_pool(count: int, out: Result, x: Traced, *options: Any) -> Any:
    out.only_first("its indices")
    *sweeps, dilation, ceil_mode = options
    return (_pooled(partial(max_pool, dilation=_each(dilation, count), ceil_mode=ceil_mode), count, x, *sweeps),)


def _avg_pool(count: int, out: Result, x: Traced, *options: Any) -> Traced:
    *sweeps, ceil_mode, counts_padding, divisor = options
    if divisor is not None or out.dtype.kind in "iu":
        raise ShapeError("it has a divisor_override, or divides integers")
    return _pooled(partial(avg_pool, ceil_mode=ceil_mode, count_include_pad=counts_padding), count, x, *sweeps)


def _adaptive_max_pool(out: Result, x: Traced, lengths: list[Any]) -> Any:
    out.only_first("its indices")
    return (_adaptive_pool(partial(reduced, "max"), out, x, lengths),)


def _adaptive_pool(reduce: Callable[..., Traced], out: Result, x: Traced, lengths: list[Any]) -> Traced:
    """An axis at a time. Where its windows differ in length, each is reduced by itself."""
    facts = out.recording.conditions.facts
    for axis in range(x.ndim - len(lengths), x.ndim):
        size, count = x.dims[axis], out.shape[axis]
        if not isinstance(count, int):
            raise ShapeError("the size of its result is dynamic")
        side, rest = divide(size, count, facts)
        if rest == 0:
            windows = x.copied(x.layout.reshape((count, side), axes=(axis, axis + 1)))
            x = reshaped(reduce(windows, [axis + 1]), (*x.dims[:axis], count, *x.dims[axis + 1 :]))
        else:
            spans = [
                (divide(k * size, count, facts)[0], -divide(-(k + 1) * size, count, facts)[0]) for k in range(count)
            ]
            parts = [reduce(x.copied(x.layout.narrow(axis, start, stop - start)), [axis]) for start, stop in spans]
            x = np.concatenate(parts, axis)  # type: ignore[assignment]
    return x


for _count in (2, 3):
    converts(f"max_pool{_count}d_with_indices")(partial(_max_pool, _count))
    converts(f"avg_pool{_count}d")(partial(_avg_pool, _count))
    converts(f"_adaptive_avg_pool{_count}d")(partial(_adaptive_pool, mean_of))
    converts(f"adaptive_max_pool{_count}d")(_adaptive_max_pool)
