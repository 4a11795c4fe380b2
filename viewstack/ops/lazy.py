"""Arrays with a view that is not yet applied, and their contraction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from numbers import Number
from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import DTypeLike

from viewstack.backends.arrays import as_array, fill_bytes, new_array
from viewstack.backends.executor import Executor
from viewstack.backends.foreign import Tensor, as_input, is_dask
from viewstack.errors import ShapeError
from viewstack.graph.job import Array, DType, Job, Operand, arithmetic_dtype, comparison_dtype
from viewstack.ops import subscripts
from viewstack.ops.gather import gather_job, gathered_dtype
from viewstack.ops.reduction import Reduction, reduce_view
from viewstack.ops.strided import as_strided_array
from viewstack.ops.submit import (
    Bindings,
    Options,
    arithmetic_result,
    check_placement,
    comparison_result,
    submit,
    unless_given,
)
from viewstack.ops.viewed import BoundView, Values, bind_view, whole
from viewstack.views.arguments import distinct_axes
from viewstack.views.binding import bind, bindings_from_shape, check_known, merge_bindings, read_bindings
from viewstack.views.movable import Axes, Movable
from viewstack.views.stack import Stack
from viewstack.views.view import View, stack_of


@dataclass(frozen=True, eq=False, repr=False)
class LazyArray(Movable):
    """An array with a view. Movement ops change the view, and `np.asarray` materializes it. Make one with `lazy`."""

    _array: Array
    _stack: Stack
    _given: Stack
    _values: Values
    _fill: Any
    dtype: DType
    executor: Executor | None
    _threads: int | None
    # Whether `dtype` is not the source's own. A bfloat16 source only passes for float32.
    _converts: bool

    # So that `array @ lazy` comes here, where NumPy would materialize the view.
    __array_priority__ = 100

    @property
    def view(self) -> View:
        """The view, with the symbols bound that the array's shape or `bindings` gave."""
        return View(self._stack)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        bound, same = (
            self._bound({}),
            self._array.dtype == self.dtype == np.dtype(self.dtype if dtype is None else dtype),
        )
        shares = same and (copy is False or (copy is None and self.executor is None))
        if shares and (strided := as_strided_array(self._array, bound.concrete)) is not None:
            return strided
        if copy is False:
            raise ShapeError("this LazyArray needs a copy: it has padding, another dtype, or no stride for each axis")
        job = gather_job(bound, self._fill, self.dtype)
        # A lazy Dask result would be computed by the default client, and not by the executor's.
        out = new_array(job.shape, job.dtype) if is_dask(self._array) else None
        result = submit(job, [self._array], self.executor, self._threads, out)
        return np.asarray(result.cpu() if isinstance(self._array, Tensor) else result, dtype)

    def __eq__(self, other: object) -> Any:
        """Element by element with an array, a sequence or one value. Two lazy arrays compare by identity."""
        if isinstance(other, str | bytes | date | timedelta):
            return np.asarray(self) == other if self.dtype.kind in "SUVMm" else NotImplemented
        if isinstance(other, np.ndarray | np.generic | Number | Sequence):
            return np.asarray(self) == other
        return np.asarray(self) == as_array(other) if hasattr(other, "__dlpack__") else NotImplemented

    def __ne__(self, other: object) -> Any:
        return equal if (equal := self.__eq__(other)) is NotImplemented else ~equal

    __hash__ = object.__hash__

    def __matmul__(self, other: Any) -> Array:
        return _matmul(self, _as_lazy(other))

    def __rmatmul__(self, other: Any) -> Array:
        return _matmul(_as_lazy(other), self)

    def sum(self, axis: Axes | None = None, *, keepdims: bool = False, **options: Unpack[Options]) -> Array:
        """The sum over some axes or all, which counts the fill. Like all arithmetic here, it is floating-point."""
        return self._reduce("sum", axis, keepdims, **options)

    def mean(self, axis: Axes | None = None, *, keepdims: bool = False, **options: Unpack[Options]) -> Array:
        """The mean over some axes or all, which counts the fill."""
        return self._reduce("mean", axis, keepdims, **options)

    def max(self, axis: Axes | None = None, *, keepdims: bool = False, **options: Unpack[Options]) -> Array:
        """The greatest element over some axes or all, which may be the fill. A NaN wins."""
        return self._reduce("max", axis, keepdims, **options)

    def min(self, axis: Axes | None = None, *, keepdims: bool = False, **options: Unpack[Options]) -> Array:
        """The least element over some axes or all, which may be the fill. A NaN wins."""
        return self._reduce("min", axis, keepdims, **options)

    def _reduce(
        self,
        name: Reduction,
        axis: Axes | None,
        keepdims: bool,
        executor: Executor | None = None,
        threads: int | None = None,
        out: Array | None = None,
        dtype: DTypeLike | None = None,
        bindings: Bindings | None = None,
    ) -> Array:
        (view,) = _bind_sides([self], bindings)
        axes = range(self.ndim) if axis is None else distinct_axes(axis, self.ndim)
        compares = name in ("max", "min")
        if compares and any(view.shape[k] == 0 for k in axes):
            raise ShapeError(f"the {name} of no elements is undefined: axes {tuple(axes)} of {view.shape} have none")
        kind = (comparison_result if compares else arithmetic_result)(dtype, self.dtype)
        array, threads = _rounded(self, comparison_dtype(kind)), self._threads if threads is None else threads
        return reduce_view(
            name,
            array,
            view,
            _fill_of(self),
            axes,
            keepdims,
            kind,
            executor or self.executor,
            threads,
            out,
            _like(dtype, self),
        )

    def __repr__(self) -> str:
        return f"LazyArray(shape={self.shape}, dtype={self.dtype})"

    def _with_stack(self, stack: Stack) -> Self:
        if stack is self._stack:
            return self
        stack = bind(stack, dict(self._values))
        return replace(self, _stack=stack, _given=stack)

    def _bound(self, more: dict[str, int]) -> BoundView:
        """The view with every symbol bound, where `more` gives those that are still free."""
        values = dict(self._values)
        names = {*values, *(symbol.name for symbol in self._given.symbols)}
        merge_bindings(values, {name: value for name, value in more.items() if name in names})
        return bind_view(self._given, tuple(sorted(values.items())), self._array.shape)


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

    `executor` and `threads` carry through to whatever is computed from it.
    """
    check_placement(executor, threads)
    array = as_input(x)
    given, values = whole(array).given if view is None else stack_of(view), read_bindings(bindings)
    check_known(values, given)
    values = bindings_from_shape(given, array.shape, values)
    pairs = tuple(sorted(values.items()))
    stack = bind_view(given, pairs, array.shape).concrete if len(values) == len(given.symbols) else bind(given, values)
    kind = gathered_dtype(array.dtype, dtype)
    if kind.kind in "biu" and not np.can_cast(array.dtype, kind):
        raise ShapeError(f"a lazy {array.dtype} array cannot be read as {kind}, which would change its values")
    fill_bytes(fill, kind)
    converts = dtype is not None and (kind != array.dtype or (isinstance(array, Tensor) and kind.name != array.kind))
    return LazyArray(array, stack, given, pairs, fill, kind, executor, threads, converts)


def einsum(
    spec: str,
    a: Any,
    b: Any,
    *,
    executor: Executor | None = None,
    threads: int | None = None,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
    bindings: Bindings | None = None,
) -> Array:
    """NumPy's `einsum` of two arrays or lazy arrays, fused through their views: neither is materialized."""
    if not isinstance(spec, str):
        raise ShapeError(f"the spec must be a string such as 'mk,kf->mf', not {type(spec).__name__}")
    sides = _as_lazy(a), _as_lazy(b)
    views = _bind_sides(sides, bindings)
    *labels, result = subscripts.parse(spec, (sides[0].ndim, sides[1].ndim))
    sizes = _label_sizes(spec, labels, views)
    kind = arithmetic_result(dtype, sides[0].dtype, sides[1].dtype)
    operands = tuple(
        _operand(view, names, sizes, _fill_of(side).astype(arithmetic_dtype(kind)).tobytes())
        for view, names, side in zip(views, labels, sides, strict=True)
    )
    job = Job("contract", operands, result, tuple(sizes[label] for label in result), kind)
    executor = executor or sides[0].executor or sides[1].executor
    threads = sides[0]._threads or sides[1]._threads if threads is None else threads
    return submit(
        job,
        [_rounded(side, arithmetic_dtype(kind)) for side in sides],
        executor,
        threads,
        out,
        like=_like(dtype, *sides),
    )


def _bind_sides(sides: Sequence[LazyArray], bindings: Bindings | None) -> list[BoundView]:
    values = read_bindings(bindings)
    check_known(values, *(side._given for side in sides), also=[name for s in sides for name, _ in s._values])
    return [side._bound(values) for side in sides]


def _as_lazy(value: Any) -> LazyArray:
    return value if isinstance(value, LazyArray) else lazy(value)


def _matmul(a: LazyArray, b: LazyArray) -> Array:
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ShapeError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    rows, columns = "m" * (a.ndim > 1), "f" * (b.ndim > 1)
    return einsum(f"...{rows}k,...k{columns}->...{rows}{columns}", a, b)


def _label_sizes(spec: str, labels: list[subscripts.Labels], views: list[BoundView]) -> dict[int, int]:
    """As in NumPy, a size of 1 in one operand broadcasts to the size in the other."""
    sizes: dict[int, int] = {}
    for names, view in zip(labels, views, strict=True):
        own: dict[int, int] = {}
        for label, size in zip(names, view.shape, strict=True):
            other = sizes.get(label, 1)
            if own.setdefault(label, size) != size or (size != other and 1 not in (size, other)):
                raise ShapeError(
                    f"cannot contract {views[0].shape} with {views[1].shape} by {spec!r}:"
                    f" {subscripts.name_of(label)} has both sizes {other} and {size}"
                )
            sizes[label] = other if size == 1 else size
    return sizes


def _operand(view: BoundView, labels: subscripts.Labels, sizes: dict[int, int], fill: bytes) -> Operand:
    shape = tuple(sizes[label] for label in labels)
    if shape == view.shape:
        return view.operand(labels, fill)
    return Operand(stack_of(View(view.concrete).expand(shape)), labels, (), fill)


def _rounded(side: LazyArray, dtype: DType) -> Array:
    """The source. Kernels convert only once, so it is copied if it must first be rounded to another type."""
    exact = side.dtype == dtype or np.can_cast(side._array.dtype, side.dtype)
    return side._array if exact else side._array.astype(side.dtype)


def _like(dtype: DTypeLike | None, *sides: LazyArray) -> Sequence[Any]:
    converted = any(side._converts for side in sides)
    return () if converted else unless_given(dtype, *(side._array for side in sides))


def _fill_of(side: LazyArray) -> Array:
    return np.frombuffer(fill_bytes(side._fill, side.dtype), side.dtype)
