"""Reductions, and the normalizations that are made of them."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import Any

import numpy as np

from viewstack.expr.core import Dim, product
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.functions.scans import running
from viewstack.frontends.numpy.operands import converted
from viewstack.frontends.numpy.sizes import size_of
from viewstack.frontends.torch.layouts import elementwise, memory_order, permuted, reduced, reshaped, restored, widened
from viewstack.frontends.torch.table import Result, converts
from viewstack.graph.dtypes import BOOL, DType, named
from viewstack.graph.elementwise.terms import Cell, call

_FLOAT64 = named("float64")


def _axes(x: Traced, given: Any) -> list[int]:
    """None, or none, means all."""
    listed = [given] if isinstance(given, int) else given or range(x.ndim)
    return sorted(axis % x.ndim for axis in listed) if x.ndim else []


def as_type(x: Traced, dtype: DType) -> Traced:
    order = memory_order(x)
    return restored(converted(permuted(x, order), dtype), order)


def _over(total: Traced, count: Dim) -> Traced:
    return elementwise(total.recording, lambda a, b: a / b, [total, size_of(total.recording, count)], total.dtype)


def mean_of(x: Traced, axes: Sequence[int]) -> Traced:
    return _over(reduced("sum", x, axes), product(x.dims[k] for k in axes))


def _reduction(op: str, out: Result, x: Traced, axes: Any = None, *_: Any) -> Traced:
    return reshaped(reduced(op, as_type(x, out.dtype), _axes(x, axes)), out.shape)


converts("sum.dim_IntList")(partial(_reduction, "sum"))
converts("prod.dim_int")(partial(_reduction, "prod"))
converts("prod")(lambda out, x, _: _reduction("prod", out, x))
converts("amax max")(partial(_reduction, "max"))
converts("amin min")(partial(_reduction, "min"))


@converts("any any.dim any.dims")
def any_of(out: Result, x: Traced, axes: Any = None, *_: Any) -> Traced:
    return reshaped(reduced("sum", as_type(x, BOOL), [] if axes == [] else _axes(x, axes)), out.shape)


@converts("mean.dim")
def mean(out: Result, x: Traced, axes: Any, *_: Any) -> Traced:
    return reshaped(mean_of(as_type(x, widened(out.dtype)), _axes(x, axes)), out.shape)


converts("mean")(lambda out, x, _: mean(out, x, None))


@converts("linalg_vector_norm")
def vector_norm(out: Result, x: Traced, order: float, axes: Any, *_: Any) -> Traced:
    def each(function: Callable[[Cell], Cell], array: Traced) -> Traced:
        return elementwise(out.recording, function, [array], widened(out.dtype))

    parts: dict[float, tuple[Callable[[Cell], Cell], str, Callable[[Cell], Cell]]] = {
        0: (lambda x: x.differs(0).to(x.dtype), "sum", abs),
        1: (abs, "sum", abs),
        2: (lambda x: x * x, "sum", partial(call, "sqrt")),
        inf: (abs, "max", abs),
        -inf: (abs, "min", abs),
    }
    general = lambda x: call("power", abs(x), order), "sum", lambda x: call("power", x, 1 / order)
    before, op, after = parts.get(order, general)
    return reshaped(each(after, reduced(op, each(before, x), _axes(x, axes))), out.shape)


def _position(find: Any, out: Result, x: Traced, axis: int | None, *_: Any) -> Traced:
    return reshaped(find(as_type(x, widened(x.dtype)), axis if x.ndim else None), out.shape)


for _op, _find in (("max", np.argmax), ("min", np.argmin)):
    converts(f"arg{_op}")(partial(_position, _find))
    converts(f"{_op}.dim")(lambda *given, op=_op, find=_find: (_reduction(op, *given), _position(find, *given)))


def _moments(x: Traced, axes: Sequence[int], dtype: DType) -> tuple[Traced, Traced]:
    """The mean, and the sum of the squares around it.

    The mean of equal cells must be exact, as it is by Welford's algorithm in PyTorch, or they would seem to have a
    spread. A sum in float64 sees to that for narrower cells, and a second pass for those of float64.
    """
    centre = as_type(mean_of(as_type(x, _FLOAT64), axes), dtype)
    if x.dtype == _FLOAT64:
        error = mean_of(elementwise(x.recording, operator.sub, [x, centre], dtype), axes)
        centre = elementwise(x.recording, operator.add, [centre, error], dtype)
    squares = elementwise(x.recording, lambda x, m: (x - m) * (x - m), [x, centre], dtype)
    return centre, reduced("sum", squares, axes)


def _spread(finish: Callable[[Cell], Cell], out: Result, x: Traced, given: Any, correction: Any, _: bool) -> Traced:
    """In float64, as in PyTorch, so that the squares of float32 do not overflow."""
    axes = _axes(x, given)
    squares = _moments(x, axes, _FLOAT64)[1]
    count = size_of(out.recording, product(x.dims[k] for k in axes))
    operands = squares, count, 1 if correction is None else correction
    found = elementwise(out.recording, lambda s, n, less: finish(s / call("maximum", 0, n - less)), operands, _FLOAT64)
    return reshaped(found, out.shape)


def _spread_and_mean(finish: Callable[[Cell], Cell], out: Result, x: Traced, axes: Any, *options: Any) -> Any:
    return _spread(finish, out, x, axes, *options), reshaped(mean_of(as_type(x, _FLOAT64), _axes(x, axes)), out.shape)


for _name, _finish in (("var", lambda variance: variance), ("std", partial(call, "sqrt"))):
    converts(f"{_name}.correction")(partial(_spread, _finish))
    converts(f"{_name}_mean.correction")(partial(_spread_and_mean, _finish))


def _standardized(x: Traced, centre: Traced, scale: Traced, gain: Traced | None, bias: Traced | None) -> Traced:
    def function(x: Cell, centre: Cell, scale: Cell, *affine: Cell) -> Cell:
        scaled = (x - centre) * scale if gain is None else (x - centre) * scale * affine[0]
        return scaled if bias is None else scaled + affine[-1]

    affine = (own for own in (gain, bias) if own is not None)
    return elementwise(x.recording, function, [x, centre, scale, *affine], widened(x.dtype))


def _inverse_deviation(variance: Traced, epsilon: float) -> Traced:
    return elementwise(variance.recording, lambda v: 1 / call("sqrt", v + epsilon), [variance], widened(variance.dtype))


def _normalized(x: Traced, axes: Sequence[int], gain: Any, bias: Any, epsilon: float) -> tuple[Traced, Traced, Traced]:
    """With the mean and the inverse of the standard deviation."""
    centre, squares = _moments(x, axes, widened(x.dtype))
    scale = _inverse_deviation(_over(squares, product(x.dims[k] for k in axes)), epsilon)
    return _standardized(x, centre, scale, gain, bias), centre, scale


def _by_channel(x: Traced, *vectors: Traced | None) -> list[Any]:
    return [None if own is None else reshaped(own, (x.dims[1], *[1] * (x.ndim - 2))) for own in vectors]


@converts("native_layer_norm")
def layer_norm(out: Result, x: Traced, shape: list[Any], gain: Any, bias: Any, epsilon: float) -> Any:
    return _normalized(x, range(x.ndim - len(shape), x.ndim), gain, bias, epsilon)


@converts("native_group_norm")
def group_norm(out: Result, x: Traced, gain: Any, bias: Any, *options: Any) -> Any:
    *_, groups, epsilon = options
    grouped = x.copied(x.layout.reshape((groups, -1), axes=(1, 2)))
    gain, bias = (None if own is None else reshaped(own, (groups, -1, *[1] * (x.ndim - 2))) for own in (gain, bias))
    result, *statistics = _normalized(grouped, range(2, grouped.ndim), gain, bias, epsilon)
    return reshaped(result, x.dims), *(reshaped(own, grouped.dims[:2]) for own in statistics)


@converts("_native_batch_norm_legit_no_training")
def batch_norm(out: Result, x: Traced, gain: Any, bias: Any, centre: Traced, variance: Traced, *options: Any) -> Any:
    out.only_first("the batch's statistics")
    return (_standardized(x, *_by_channel(x, centre, _inverse_deviation(variance, options[1]), gain, bias)),)


@converts("_native_batch_norm_legit.no_stats")
def instance_norm(out: Result, x: Traced, gain: Any, bias: Any, _: bool, __: float, epsilon: float) -> Any:
    result, *statistics = _normalized(x, [0, *range(2, x.ndim)], *_by_channel(x, gain, bias), epsilon)  # type: ignore[call-arg]
    return result, *(reshaped(own, x.dims[1:2]) for own in statistics)


def _exponentials(x: Traced, axis: int) -> tuple[Traced, Traced, Traced]:
    """The greatest cell, the exponential of each less that, and their sum."""
    most = reduced("max", x, axes := _axes(x, axis))
    powers = elementwise(x.recording, lambda x, most: call("exp", x - most), [x, most], most.dtype)
    return most, powers, reduced("sum", powers, axes)


@converts("_softmax")
def softmax(out: Result, x: Traced, axis: int, half_to_float: bool) -> Traced:
    _, powers, total = _exponentials(x, axis)
    share = elementwise(out.recording, lambda total: 1 / total, [total], total.dtype)
    return elementwise(out.recording, lambda power, share: power * share, [powers, share], total.dtype)


@converts("_log_softmax")
def log_softmax(out: Result, x: Traced, axis: int, half_to_float: bool) -> Traced:
    most, _, total = _exponentials(x, axis)
    logarithm = elementwise(out.recording, partial(call, "log"), [total], total.dtype)
    return elementwise(out.recording, lambda x, most, rest: x - most - rest, [x, most, logarithm], total.dtype)


@converts("cumsum")
def running_sum(out: Result, x: Traced, axis: int, _: Any) -> Traced:
    """As in PyTorch, float32 is added up in float64."""
    total = as_type(as_type(x, out.dtype), _FLOAT64 if out.dtype == np.float32 else out.dtype)
    return running("sum", total, axis % x.ndim) if x.ndim else total
