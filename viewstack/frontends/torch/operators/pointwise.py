"""Elementwise operators."""

import operator
from collections.abc import Callable
from functools import partial
from math import inf, pi, sqrt
from typing import Any

import numpy as np
import torch

from viewstack.errors import ShapeError
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.lookups import checked
from viewstack.frontends.numpy.operands import converted
from viewstack.frontends.numpy.sizes import Size
from viewstack.frontends.torch.layouts import elementwise, widened, wrapped
from viewstack.frontends.torch.table import Result, converts
from viewstack.frontends.torch.tensors import dtype_of
from viewstack.graph.dtypes import BOOL
from viewstack.graph.elementwise.terms import Cell, call, where


def arithmetic(out: Result, function: Callable[..., Cell], *operands: Any) -> Traced:
    """In the result's dtype, or the wider one that PyTorch also computes in."""
    return elementwise(out.recording, lambda *cells: function(*cells).to(out.dtype), operands, widened(out.dtype))


def _define(names: str, function: Callable[..., Cell], count: int = 1) -> None:
    converts(names)(lambda out, *given: arithmetic(out, function, *given[:count]))


def _rounding(op: str) -> Callable[[Cell], Cell]:
    return lambda x: call(op, x) if x.dtype.kind == "f" else x


def _sigmoid(x: Cell) -> Cell:
    return 1 / (1 + call("quick_exp", -x))


def _clamped(x: Cell, low: Any, high: Any) -> Cell:
    """With the bound first, each is one instruction."""
    x = x if low is None else call("maximum", low, x)
    return x if high is None else call("minimum", high, x)


for _name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "erf"):
    _define(_name, partial(call, _name))
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _define(_name, partial(call, _name))
    _define(f"a{_name}", partial(call, f"arc{_name}"))
for _name, _op in (("floor", "floor"), ("ceil", "ceil"), ("trunc", "trunc"), ("round", "rint")):
    _define(_name, _rounding(_op))
for _name in ("maximum", "minimum", "fmax", "fmin", "hypot"):
    _define(_name, partial(call, _name), 2)
for _name in ("copysign", "bitwise_and", "bitwise_or", "bitwise_xor"):
    _define(f"{_name}.Tensor {_name}.Scalar", partial(call, _name), 2)
_define("abs", abs)
_define("neg", operator.neg)
_define("sign", lambda x: where(x.equals(x), call("sign", x), 0))
_define("reciprocal", lambda x: 1 / x)
_define("rsqrt", lambda x: 1 / call("sqrt", x))
_define("sigmoid", _sigmoid)
_define("silu", lambda x: x / (1 + call("quick_exp", -x)))
_define("relu", lambda x: _clamped(x, 0, None))
_define("mul.Tensor mul.Scalar", operator.mul, 2)
_define("atan2", partial(call, "arctan2"), 2)
converts("bitwise_not")(lambda out, x: elementwise(out.recording, operator.invert, [x], out.dtype))


def _sum(sign: Callable[[Cell, Cell], Cell], out: Result, a: Any, b: Any, alpha: Any) -> Traced:
    if type(alpha) in (int, float, bool) and alpha == 1:
        return arithmetic(out, sign, a, b)
    return arithmetic(out, lambda a, b, alpha: sign(a, b * alpha), a, b, alpha)


converts("add.Tensor add.Scalar")(partial(_sum, operator.add))
converts("sub.Tensor sub.Scalar")(partial(_sum, operator.sub))


def _divisor(out: Result, divisor: Any) -> Any:
    """PyTorch raises where an integer is divided by zero, so the program checks any divisor that might be."""
    if out.dtype.kind not in "iu":
        return divisor
    if type(divisor) is Size:
        out.recording.require(divisor.dim, "!=")
        return divisor
    if type(divisor) is Traced:
        constant = out.recording.constant_under(divisor.cells)
        known = None if constant is None else constant.cells()
    else:
        known = wrapped(divisor, out.dtype)
    if known is not None and np.asarray(known).astype(out.dtype).all():
        return divisor
    if type(divisor) is not Traced:
        raise ShapeError("it divides an integer by zero")
    divisor = converted(divisor, out.dtype)
    return checked(divisor, divisor == 0, "division")


def _remainder(op: str, out: Result, a: Any, b: Any) -> Traced:
    """PyTorch first rounds both to the result's dtype, and a remainder magnifies that."""

    def remainder(a: Cell, b: Cell) -> Cell:
        return call(op, *(cell.to(out.dtype).to(cell.dtype) for cell in (a, b)))

    return arithmetic(out, remainder, a, _divisor(out, b))


for _name in ("fmod", "remainder"):
    converts(f"{_name}.Tensor {_name}.Scalar")(partial(_remainder, _name))


@converts("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode true_divide.Tensor")
def divide(out: Result, a: Any, b: Any, rounding: str | None = None) -> Traced:
    def truncated(a: Cell, b: Cell) -> Cell:
        if a.dtype.kind == "f":
            return call("trunc", (a / b).to(out.dtype).to(a.dtype))
        return call("floor_divide", a - call("fmod", a, b), b)

    functions: dict[Any, Any] = {None: operator.truediv, "floor": partial(call, "floor_divide"), "trunc": truncated}
    return arithmetic(out, functions[rounding], a, _divisor(out, b))


@converts("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def power(out: Result, base: Any, exponent: Any) -> Traced:
    """PyTorch takes the same shortcuts."""
    shortcuts: dict[float, Callable[[Cell], Cell]] = {
        1: lambda x: x,
        2: lambda x: x * x,
        3: lambda x: x * x * x,
        0.5: partial(call, "sqrt"),
        -0.5: lambda x: 1 / call("sqrt", x),
        -1: lambda x: 1 / x,
        -2: lambda x: 1 / (x * x),
    }
    known = type(exponent) in (int, float)
    if out.dtype.kind in "bi" and not (known and exponent >= 0 and wrapped(exponent, out.dtype) == exponent):
        raise ShapeError(f"an integer exponent may be negative, or outside the range of {out.dtype}")
    if known and exponent in shortcuts:
        return arithmetic(out, shortcuts[exponent], base)
    return arithmetic(out, partial(call, "power"), base, exponent)


@converts("clamp clamp.Tensor hardtanh")
def clamp(out: Result, x: Traced, low: Any, high: Any) -> Traced:
    def function(x: Cell, *bounds: Cell) -> Cell:
        return _clamped(x, None if low is None else bounds[0], None if high is None else bounds[-1])

    bounds = [bound for bound in (low, high) if bound is not None]
    if any(type(bound) is int and wrapped(bound, out.dtype) != bound for bound in bounds):
        raise ShapeError(f"a bound is outside the range of {out.dtype}")
    return arithmetic(out, function, x, *bounds)


@converts("gelu")
def gelu(out: Result, x: Traced, approximate: str) -> Traced:
    if approximate == "tanh":
        return arithmetic(out, lambda x: x * _sigmoid(x * (x * x * 0.044715 + 1) * sqrt(8 / pi)), x)
    return arithmetic(out, partial(call, "gelu"), x)


@converts("where.self")
def choose(out: Result, condition: Traced, a: Traced, b: Traced) -> Traced:
    return elementwise(out.recording, where, [condition, a, b], [BOOL, out.dtype, out.dtype])


def _comparison(relation: Callable[[Cell, Cell], Cell], out: Result, a: Any, b: Any) -> Traced:
    numbers = {torch.SymInt: 1, torch.SymFloat: 1.0}
    common = dtype_of(torch.result_type(*(numbers.get(type(own), own) for own in map(out.given, (0, 1)))))
    return elementwise(out.recording, lambda *cells: relation(*(c.to(widened(common)) for c in cells)), [a, b], common)


for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    _relation = {"eq": Cell.equals, "ne": Cell.differs}.get(_name, getattr(operator, _name))
    converts(f"{_name}.Tensor {_name}.Scalar")(partial(_comparison, _relation))


def _logical(function: Callable[..., Cell], out: Result, *operands: Traced) -> Traced:
    return elementwise(out.recording, function, operands, BOOL)


for _name, _op in (("and", "and_"), ("or", "or_"), ("xor", "xor"), ("not", "invert")):
    converts(f"logical_{_name}")(partial(_logical, getattr(operator, _op)))


@converts("isnan")
def is_nan(out: Result, x: Traced) -> Traced:
    return elementwise(out.recording, lambda x: x.differs(x), [x], widened(x.dtype))


@converts("isinf")
def is_infinite(out: Result, x: Traced) -> Traced:
    return elementwise(
        out.recording, lambda x: abs(x).equals(inf) if x.dtype.kind == "f" else x.differs(x), [x], widened(x.dtype)
    )
