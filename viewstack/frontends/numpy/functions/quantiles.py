"""Quantiles and percentiles of a few cells, with their NaNs or without."""

from collections.abc import Callable
from functools import partial
from math import inf, nan
from typing import Any

import numpy as np

from viewstack.errors import ShapeError
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.functions.reductions import Axes
from viewstack.frontends.numpy.functions.sorting import number_count, order_statistics, short_count
from viewstack.frontends.numpy.lookups import take
from viewstack.frontends.numpy.operands import as_traced, converted, recording_of
from viewstack.frontends.numpy.table import implements
from viewstack.graph.dtypes import Array, DType, arithmetic_dtype

_METHODS = ("linear", "midpoint", "lower", "higher", "nearest")


class _Quantiles:
    """Where they lie among cells in order. NumPy itself is asked, since its versions round `q` in different ways."""

    def __init__(self, function: Callable[..., Any], q: Any, method: str, dtype: DType) -> None:
        self._ask, self._cell_dtype = partial(function, q=q, method=method), dtype
        self.dtype = self._ask(np.zeros(2, dtype)).dtype
        with np.errstate(invalid="ignore"):
            # Even with no weight, an infinite neighbour makes an interpolation NaN.
            self.interpolates = self.dtype.kind == "f" and (
                dtype.kind != "f" or np.isnan(self._ask(np.full(2, inf, dtype))).any()
            )

    def ranks(self, count: int) -> Array:
        """Of the cell that each is, or from which it is interpolated."""
        cells = np.arange(count, dtype="int32" if self._cell_dtype.kind == "b" else self._cell_dtype)
        return np.ravel(self._ask(cells, method="lower") if self.interpolates else self._ask(cells)).astype("int32")

    def fractions(self, count: int) -> Any:
        """Of the way from that cell to the next. Where the next is nearer, they are negative and count from there."""
        ranks, has_infs = self.ranks(count), self._cell_dtype.kind == "f"

        def of_step(low: float, high: float) -> Any:
            """Each quantile of cells that go from `low` to `high` just after its rank."""
            steps = np.where(np.tri(count, dtype=bool), low, high)
            found = self._ask(steps.astype(self._cell_dtype if has_infs else "int8"), axis=1)
            return found.reshape(-1, count)[np.arange(len(ranks)), ranks]

        forward, backward = of_step(0, 1), -abs(of_step(-1, 0))
        with np.errstate(invalid="ignore"):
            # A fraction may have been rounded up to a half. From the upper end, a step to inf gives NaN.
            is_nearer = np.isnan(of_step(0, inf)) & (forward > 0) if has_infs else forward >= 0.5
        return np.where(is_nearer, backward, forward)


def _quantile(
    function: Callable[..., Any],
    skips_nans: bool,
    /,
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: Any = "linear",
    keepdims: bool = False,
) -> Any:
    recording = recording_of(a, q)
    if type(q) is Traced:
        raise recording.refuse("a traced `q`", "give it as a number or a list")
    if method not in _METHODS:
        raise recording.refuse(f"method={method!r}", f"use one of {', '.join(_METHODS)}")
    if a.dtype.kind not in "biuf" or not a.dtype.isnative:
        raise recording.refuse(f"the dtype {a.dtype}", "convert it to float32 or float64")
    if np.ndim(q) > 1 or not np.size(q):
        raise recording.refuse(f"a `q` of shape {np.shape(q)}", "give one number, or a list of some")
    if skips_nans and a.size == 0:
        return np.nanmean(a, axis, keepdims=keepdims)
    axes = Axes(a, axis, keepdims)
    if not (count := short_count(a, axes)):
        raise ShapeError("there is no quantile of no cells")
    quantiles = _Quantiles(function, q, method, a.dtype)
    if skips_nans and a.dtype.kind == "f":
        found = _of_numbers(a, axes, count, quantiles)
    else:
        found = _of_all(a, axes, count, quantiles)
    if keepdims:
        found = np.expand_dims(found, tuple(1 + k for k in axes.reduced))
    return converted(found if np.ndim(q) else found[0], quantiles.dtype).as_scalar()


def _of_all(array: Any, axes: Axes, count: int, quantiles: _Quantiles) -> Any:
    ranks = quantiles.ranks(count)
    found = order_statistics(array, axes, ranks)
    if quantiles.interpolates:
        fractions = np.expand_dims(quantiles.fractions(count), tuple(range(1, found.ndim)))
        found = _between(found, order_statistics(array, axes, np.minimum(ranks + 1, count - 1)), fractions)
    return np.where(np.isnan(array).any(axes.reduced), nan, found) if array.dtype.kind == "f" else found


def _of_numbers(array: Any, axes: Axes, count: int, quantiles: _Quantiles) -> Any:
    """The ranks and the fractions are looked up by how many cells are not NaN."""
    numbers = number_count(array, axes)
    last = np.maximum(numbers - 1, 0)

    def looked_up(column: Callable[[int], Array]) -> Any:
        table = np.stack([column(size) for size in range(1, count + 1)], 1)
        return take(as_traced(array.recording, table), last, 1)

    ranks = looked_up(quantiles.ranks)
    found = order_statistics(array, axes, ranks)
    if quantiles.interpolates:
        following = order_statistics(array, axes, np.minimum(ranks + 1, last))
        found = _between(found, following, looked_up(quantiles.fractions))
    return np.where(numbers == 0, nan, found)


def _between(low: Any, high: Any, fraction: Any) -> Any:
    """The gap has the dtype of the cells, so that of integers wraps, as NumPy's does."""
    return np.where(np.signbit(fraction), high, low) + (high - low) * fraction


implements(np.quantile)(partial(_quantile, np.quantile, False))
implements(np.percentile)(partial(_quantile, np.percentile, False))
implements(np.nanquantile)(partial(_quantile, np.quantile, True))
implements(np.nanpercentile)(partial(_quantile, np.percentile, True))


@implements(np.nanmedian)
def nanmedian(a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False) -> Any:
    if a.dtype.kind not in "biuf":
        raise a.recording.refuse(f"the dtype {a.dtype}", "convert it to float32 or float64")
    if a.dtype.kind != "f":
        return np.median(a, axis, keepdims=keepdims)
    axes = Axes(a, axis, keepdims)
    if not short_count(a, axes):
        return np.nanmean(a, axis, keepdims=keepdims)
    numbers = number_count(a, axes)
    low, high = (order_statistics(a, axes, rank[None])[0] for rank in ((numbers - 1) >> 1, numbers >> 1))
    # For several medians NumPy adds two cells in their own dtype, which can overflow, even if they are the same cell.
    if axes.kept:
        middle = (low + high) / 2
    else:
        middle = np.where(numbers & 1, low, (converted(low, arithmetic_dtype(a.dtype)) + high) / 2)
    return axes.finish(np.where(numbers == 0, nan, middle), a.dtype.newbyteorder("="))
