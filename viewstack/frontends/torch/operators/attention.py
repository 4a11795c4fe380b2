"""Attention, as two products with reductions between them. The CPU runs those a few queries at a time."""

from math import inf
from typing import Any

import numpy as np

from viewstack.errors import ShapeError
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.lookups import positions
from viewstack.frontends.numpy.operands import compute
from viewstack.frontends.numpy.sizes import size_of
from viewstack.frontends.torch.layouts import reshaped, widened
from viewstack.frontends.torch.operators.creation import INT64
from viewstack.frontends.torch.table import Result, converts
from viewstack.graph.dtypes import BOOL
from viewstack.graph.elementwise.terms import Cell, call, where


@converts("scaled_dot_product_attention")
def attention(out: Result, q: Traced, k: Traced, v: Traced, mask: Any, *options: Any) -> Traced:
    dropout, causal, scale, _ = options
    return _attend(out, q, k, v, None if _hides_nothing(out.constant(3)) else mask, dropout, causal, scale)


@converts("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(out: Result, q: Traced, k: Traced, v: Traced, *options: Any) -> Any:
    dropout, causal, mask, scale = options
    out.only_first("the logarithms of its sums")
    return (_attend(out, q, k, v, None if _hides_nothing(out.constant(5)) else mask, dropout, causal, scale),)


def _hides_nothing(mask: Any) -> bool:
    return mask is not None and bool(not mask.any() if mask.is_floating_point() else mask.all())


def _attend(
    out: Result, q: Traced, k: Traced, v: Traced, mask: Any, dropout: float, causal: bool, scale: Any
) -> Traced:
    """A query that sees no key gives zeros, as in PyTorch."""
    if dropout:
        raise ShapeError("it has dropout: call model.eval()")
    recording, dtype = out.recording, widened(out.dtype)
    k, v = (_with_heads_of(q, own) for own in (k, v))
    scale = size_of(recording, q.dims[-1]) ** -0.5 if scale is None else scale
    scores: Any = np.einsum("...qd,...kd->...qk", q, k, dtype=dtype)
    # Where it can, the scale waits for the exponential, and saves a pass.
    late = scale if type(scale) is float and scale > 0 and (mask is None or mask.dtype == BOOL) else None
    if late is None:
        scores = compute(recording, lambda score, scale: score * scale, [scores, scale], [dtype] * 2)
    if mask is not None and mask.dtype == BOOL:
        # The heads share it, and adding it is the product's epilogue.
        mask = compute(recording, lambda seen, zero: where(seen, zero, zero.like(-inf)), [mask, 0], [BOOL, dtype])
    if mask is not None:
        scores = compute(recording, lambda score, bias: score + bias, [scores, mask], [dtype] * 2)
    if causal:
        rows, columns = positions(recording, (q.dims[-2], 1)), positions(recording, k.dims[-2:-1])
        scores = compute(
            recording, lambda score, i, j: where(j <= i, score, -inf), [scores, rows, columns], [dtype, INT64, INT64]
        )
    most = compute(recording, lambda most: where(most.equals(-inf), 0, most), [scores.max(-1, keepdims=True)], [dtype])

    def weight(score: Cell, most: Cell) -> Cell:
        """A subnormal one would be lost in the sum, and some processors are slow to multiply it."""
        return call("quick_exp", score - most if late is None else (score - most) * late)

    weights: Any = compute(recording, weight, [scores, most], [dtype] * 2)
    share = compute(
        recording, lambda total: where(total.equals(0), 0, 1 / total), [weights.sum(-1, keepdims=True)], [dtype]
    )
    mixed = np.einsum("...qk,...kd->...qd", weights, v, dtype=dtype)
    return reshaped(compute(recording, lambda total, share: total * share, [mixed, share], [dtype] * 2), out.shape)


def _with_heads_of(q: Traced, own: Traced) -> Traced:
    """Several heads of the queries may share one of the keys."""
    if min(q.ndim, own.ndim) < 3 or 1 in (q.dims[-3], own.dims[-3]) or own.dims[-3] == q.dims[-3]:
        return own
    return own.copied(own.layout.repeat(q.shape[-3] // own.shape[-3], -3))
