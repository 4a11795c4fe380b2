"""NumPy's reductions and running totals that skip NaNs."""

from collections.abc import Callable
from functools import partial
from math import inf, nan
from typing import Any

import numpy as np

from viewstack.errors import ShapeError
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.functions import reductions
from viewstack.frontends.numpy.lookups import checked
from viewstack.frontends.numpy.operands import as_operand, as_traced, converted
from viewstack.frontends.numpy.table import implements
from viewstack.graph.dtypes import arithmetic_dtype, kind_of


def _filled(array: Any, number: float) -> Any:
    """With the number for each NaN. NumPy does not look for those of bfloat16."""
    return np.where(np.isnan(array), number, array) if array.dtype.kind == "f" else array


def _total(
    function: Callable[..., Any],
    neutral: int,
    /,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    return function(_filled(a, neutral), axis, dtype, keepdims=keepdims, initial=initial, where=where)


implements(np.nansum)(partial(_total, np.sum, 0))
implements(np.nanprod)(partial(_total, np.prod, 1))
implements(np.nancumsum)(lambda a, axis=None, dtype=None, out=None: np.cumsum(_filled(a, 0), axis, dtype))
implements(np.nancumprod)(lambda a, axis=None, dtype=None, out=None: np.cumprod(_filled(a, 1), axis, dtype))


def _extreme(
    op: str, /, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, initial: Any = None, where: Any = True
) -> Any:
    if kind_of(a.dtype) != "f":
        return reductions.extreme(op, a, axis, None, keepdims, initial, where)
    is_number, worst = ~np.isnan(a), np.array(inf if op == "min" else -inf, a.dtype)
    start = None if initial is None else worst
    best: Any = reductions.extreme(op, np.where(is_number, a, worst), axis, None, keepdims, start, where)
    best = np.where(np.any(is_number, axis, keepdims=keepdims, where=where), best, np.array(nan, a.dtype))
    if initial is not None:
        best = (np.fmin if op == "min" else np.fmax)(best, converted(as_traced(a.recording, initial), best.dtype))
    return best.as_scalar()


implements(np.nanmin)(partial(_extreme, "min"))
implements(np.nanmax)(partial(_extreme, "max"))


def _position(op: str, /, a: Traced, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    if a.dtype.kind != "f":
        return getattr(a, op)(axis, keepdims=keepdims)
    found = getattr(_filled(a, np.inf if op == "argmin" else -np.inf), op)(axis, keepdims=keepdims)
    return checked(found, np.isnan(a).all(axis), "empty").as_scalar()


implements(np.nanargmin)(partial(_position, "argmin"))
implements(np.nanargmax)(partial(_position, "argmax"))


def _divided(total: Any, count: Any) -> Any:
    quotient = total / converted(count, arithmetic_dtype(total.dtype))
    return converted(quotient, total.dtype).as_scalar()


@implements(np.nanmean)
def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    if a.dtype.kind != "f":
        return reductions.mean(a, axis, dtype, None, keepdims, where=where)
    total = np.sum(_filled(a, 0), axis, reductions.mean_dtype(a, dtype), keepdims=keepdims, where=where)
    return _divided(total, np.sum(~np.isnan(a), axis, keepdims=keepdims, where=where))


def _spread(
    finish: Callable[[Any], Any],
    /,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    """Unlike `var`, the variance is NaN where no degree of freedom is left."""
    if correction is not None:
        if ddof != 0:
            raise ShapeError("give `ddof` or `correction`, and not both")
        ddof = correction
    if a.dtype.kind != "f":
        return finish(reductions.var(a, axis, dtype, None, ddof, keepdims, where=where, mean=mean))
    centre = nanmean(a, axis, dtype, keepdims=True, where=where) if mean is None else as_operand(a.recording, mean)
    deviations: Any = np.broadcast_to(converted(a - centre, a.dtype), a.shape)
    squares = np.where(np.isnan(a), 0, deviations * deviations)
    total = np.sum(squares, axis, reductions.mean_dtype(a, dtype), keepdims=keepdims, where=where)
    freedom = np.sum(~np.isnan(a), axis, keepdims=keepdims, where=where) - ddof
    variance: Any = np.where(freedom > 0, _divided(total, freedom), nan)
    return finish(variance.as_scalar())


implements(np.nanvar)(partial(_spread, lambda variance: variance))
implements(np.nanstd)(partial(_spread, np.sqrt))
