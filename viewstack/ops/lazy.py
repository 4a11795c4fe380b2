"""Arrays with a view that is not yet applied."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta
from functools import lru_cache
from math import prod
from numbers import Number
from typing import Any, Self, cast

import numpy as np
from numpy.typing import DTypeLike

from viewstack.backends.arrays import as_array, as_dtype, fill_bytes, new_array
from viewstack.backends.dispatch import check_placement
from viewstack.backends.executor import Executor
from viewstack.backends.foreign import Tensor, as_input, is_dask
from viewstack.errors import ShapeError
from viewstack.expr.walk import symbols_in
from viewstack.graph.dtypes import Array, DType, arithmetic_dtype, comparison_dtype
from viewstack.graph.elementwise.expressions import FIRST
from viewstack.graph.layout import Vector
from viewstack.graph.nodes import Graph, Node
from viewstack.ops.arguments import (
    ArgumentGraph,
    ArraySpec,
    Bindings,
    Request,
    Result,
    ViewedArray,
    arithmetic_result,
    as_mean,
    comparison_result,
)
from viewstack.ops.einsum import einsum
from viewstack.ops.gather import gather_graph, gathered_dtype
from viewstack.ops.strided import as_strided_array
from viewstack.views.arguments import distinct_axes
from viewstack.views.binding import bind, bind_view, bindings_from_shape, check_known, read_bindings
from viewstack.views.construct import whole
from viewstack.views.movable import Axes
from viewstack.views.stack import Stack
from viewstack.views.view import View, stack_of


class LazyArray(ViewedArray):
    """An array with a view. Make one with `lazy`.

    Movement ops change the view, every computing function reads through it, and `np.asarray` materializes it. It has
    a `dtype`, and the `executor` on which whatever is computed from it runs.

    >>> np.asarray(vs.lazy([[1, 2], [3, 4]]).T.reshape(-1))
    array([1, 3, 2, 4])
    """

    # So that `array @ lazy` comes here, where NumPy would materialize the view.
    __array_priority__ = 100

    @property
    def view(self) -> View:
        """The view, with the symbols bound that the array's shape or `bindings` gave.

        >>> vs.lazy(np.ones((2, 3))).T.view
        View(shape=(3, 2), source_shape=(2, 3), blocks=1)
        """
        return View(self._stack)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        same = self._array.dtype == self.dtype == np.dtype(self.dtype if dtype is None else dtype)
        shares = same and (copy is False or (copy is None and self.executor is None))
        bound = self._bound({})
        if shares and (strided := as_strided_array(self._array, bound.concrete)) is not None:
            return strided
        if copy is False:
            raise ShapeError("this LazyArray needs a copy: it has padding, another dtype, or no stride for each axis")
        request = Request((self,), None, None, self.dtype, None)
        # A lazy Dask result would be computed by the default client, and not by the executor's.
        out = new_array(bound.shape, self.dtype) if is_dask(self._array) else None
        result = request.run(gather_graph(request.specs, None, b"", self.dtype), out, out_is_new=True)
        return np.asarray(result.cpu() if isinstance(self._array, Tensor) else result, dtype)

    def __eq__(self, other: object) -> Any:
        """Element by element with an array, a sequence or one value. Two lazy arrays compare by identity."""
        if isinstance(other, str | bytes | date | timedelta):
            return np.asarray(self) == other if self.dtype.kind in "SUVMm" else NotImplemented
        if isinstance(other, Sequence):
            try:
                np.broadcast_shapes(self.shape, np.shape(other))
            except ValueError:
                return NotImplemented
        if isinstance(other, np.ndarray | np.generic | Number | Sequence):
            return np.asarray(self) == other
        return np.asarray(self) == as_array(other) if hasattr(other, "__dlpack__") else NotImplemented

    def __ne__(self, other: object) -> Any:
        return equal if (equal := self.__eq__(other)) is NotImplemented else ~equal

    __hash__ = object.__hash__

    def __matmul__(self, other: Any) -> Result:
        return _matmul(self, other)

    def __rmatmul__(self, other: Any) -> Result:
        return _matmul(other, self)

    def sum(
        self,
        axis: Axes | None = None,
        *,
        keepdims: bool = False,
        executor: Executor | None = None,
        threads: int | None = None,
        out: Result | None = None,
        dtype: DTypeLike | None = None,
        bindings: Bindings | None = None,
    ) -> Result:
        """The sum over one `axis`, several or all, which counts the fill. That of integers is exact, as in NumPy.

        `keepdims` is NumPy's, and `executor`, `threads`, `out`, `dtype` and `bindings` are as for `gather`.

        >>> vs.lazy([1.0, 5, 3]).window(2, axis=0).sum(axis=1)
        array([6., 8.])
        """
        return self._reduce("sum", axis, keepdims, Request((self,), executor, threads, dtype, bindings), out)

    def mean(
        self,
        axis: Axes | None = None,
        *,
        keepdims: bool = False,
        executor: Executor | None = None,
        threads: int | None = None,
        out: Result | None = None,
        dtype: DTypeLike | None = None,
        bindings: Bindings | None = None,
    ) -> Result:
        """The mean over one `axis`, several or all, which counts the fill.

        `keepdims` is NumPy's, and `executor`, `threads`, `out`, `dtype` and `bindings` are as for `gather`.

        >>> vs.lazy([1.0, 5, 3]).window(2, axis=0).mean(axis=1)
        array([3., 4.])
        """
        return self._reduce("mean", axis, keepdims, Request((self,), executor, threads, dtype, bindings), out)

    def max(
        self,
        axis: Axes | None = None,
        *,
        keepdims: bool = False,
        executor: Executor | None = None,
        threads: int | None = None,
        out: Result | None = None,
        dtype: DTypeLike | None = None,
        bindings: Bindings | None = None,
    ) -> Result:
        """The greatest element over one `axis`, several or all, which may be the fill. A NaN wins.

        `keepdims` is NumPy's, and `executor`, `threads`, `out`, `dtype` and `bindings` are as for `gather`.

        >>> vs.lazy([1.0, 5, 3]).window(2, axis=0).max(axis=1)
        array([5., 5.])
        """
        return self._reduce("max", axis, keepdims, Request((self,), executor, threads, dtype, bindings), out)

    def min(
        self,
        axis: Axes | None = None,
        *,
        keepdims: bool = False,
        executor: Executor | None = None,
        threads: int | None = None,
        out: Result | None = None,
        dtype: DTypeLike | None = None,
        bindings: Bindings | None = None,
    ) -> Result:
        """The least element over one `axis`, several or all, which may be the fill. A NaN wins.

        `keepdims` is NumPy's, and `executor`, `threads`, `out`, `dtype` and `bindings` are as for `gather`.

        >>> vs.lazy([1.0, 5, 3]).window(2, axis=0).min(axis=1)
        array([1., 3.])
        """
        return self._reduce("min", axis, keepdims, Request((self,), executor, threads, dtype, bindings), out)

    def _reduce(self, name: str, axis: Axes | None, keepdims: bool, request: Request, out: Any) -> Result:
        axes = tuple(range(self.ndim) if axis is None else distinct_axes(axis, self.ndim))
        dtype = request.dtype_of_sums(out) if name == "sum" else request.dtype
        return request.run(_reduction_graph(name, request.specs[0], axes, bool(keepdims), dtype), out)

    def __repr__(self) -> str:
        return f"LazyArray(shape={self.shape}, dtype={self.dtype})"

    def _with_stack(self, stack: Stack) -> Self:
        if stack is self._stack:
            return self
        stack = bind(stack, dict(self._values))
        return replace(self, _stack=stack, _given=stack)


def lazy(
    x: Any,
    view: View | None = None,
    fill: Any = 0,
    *,
    executor: Executor | None = None,
    threads: int | None = None,
    dtype: DTypeLike | None = None,
    bindings: Bindings | None = None,
) -> LazyArray:
    """`x` seen through `view`, with `fill` for padding. Nothing is copied, so later changes to `x` show.

    Its elements are read as `dtype`, and `bindings` gives values to the view's symbols. `executor` and `threads` carry
    through to whatever is computed from it.

    >>> np.asarray(vs.lazy([1, 2, 3], fill=9).flip(0).pad([(1, 0)]))
    array([9, 3, 2, 1])
    """
    check_placement(executor, threads)
    array = as_input(x, executor)
    given, values = whole(array.shape) if view is None else stack_of(view), read_bindings(bindings)
    check_known(values, given)
    values = bindings_from_shape(given, array.shape, values)
    pairs = tuple(sorted(values.items()))
    stack = bind_view(given, pairs, array.shape).concrete if len(values) == len(given.symbols) else bind(given, values)
    if dims := symbols_in(array.shape):
        # The array is traced, so the view now has its dims, which stand for themselves.
        given, pairs = stack, tuple((own.name, cast(int, own.value)) for own in dims)
    kind = gathered_dtype(array.dtype, None if dtype is None else as_dtype(dtype))
    if kind.kind in "biu" and not np.can_cast(array.dtype, kind):
        raise ShapeError(f"a lazy {array.dtype} array cannot be read as {kind}, which would change its values")
    fill_bytes(fill, kind)
    converts = dtype is not None and (kind != array.dtype or (isinstance(array, Tensor) and kind.name != array.kind))
    return LazyArray(array, stack, given, pairs, fill, kind, executor, threads, converts)


def _dims(array: Any) -> Any:
    return array._stack.shape if isinstance(array, LazyArray) else array.shape


def _matmul(*sides: Any) -> Result:
    executor = next(side.executor for side in sides if isinstance(side, LazyArray))
    a, b = (side if isinstance(side, LazyArray) else as_input(side, executor) for side in sides)
    if not (a.ndim and b.ndim) or _dims(a)[-1] != _dims(b)[max(b.ndim - 2, 0)]:
        raise ShapeError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    rows, columns = "m" * (a.ndim > 1), "f" * (b.ndim > 1)
    return einsum(f"...{rows}k,...k{columns}->...{rows}{columns}", a, b)


@lru_cache(maxsize=256)
def _reduction_graph(name: str, spec: ArraySpec, axes: Vector, keepdims: bool, dtype: DType | None) -> Graph:
    shape, count, compares = spec.shape, prod(spec.shape[k] for k in axes), name in ("max", "min")
    if compares and not count:
        raise ShapeError(f"the {name} of no elements is undefined: axes {axes} of {shape} have none")
    kind = (
        comparison_result(dtype, spec.dtype)
        if compares
        else arithmetic_result(dtype, spec.dtype, divides=name == "mean")
    )
    graph, labels = (
        ArgumentGraph([spec], working := (comparison_dtype if compares else arithmetic_dtype)(kind)),
        tuple(range(len(shape))),
    )
    target = graph.target(kind, kept := tuple(k for k in labels if k not in axes))
    if keepdims:
        with_ones = tuple(1 if k in axes else size for k, size in enumerate(shape))
        target = target._replace(view=whole(tuple(shape[k] for k in kept), with_ones))
    reduction: Any = name if compares else "sum"
    node = Node(target, working, (graph.argument(0, labels),), FIRST, reduction)
    return graph.finish(graph.add(as_mean(node, count) if name == "mean" else node))
