"""The arrays and the keywords of a computing function, as the inputs of its graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from viewstack.backends.arrays import array_of, as_array, as_dtype, fill_bytes
from viewstack.backends.dispatch import run_graph
from viewstack.backends.executor import Executor
from viewstack.backends.foreign import as_input, is_known_finite
from viewstack.errors import ShapeError
from viewstack.expr.core import Dim, Expr, product
from viewstack.expr.walk import typical
from viewstack.graph.builder import GraphBuilder
from viewstack.graph.constant import Constant
from viewstack.graph.dtypes import (
    Array,
    DType,
    arithmetic_dtype,
    check_real,
    comparison_dtype,
    converted,
    holds_exactly,
    is_bfloat16,
    kind_of,
    named,
)
from viewstack.graph.elementwise.expressions import TOTAL, apply, constant
from viewstack.graph.elementwise.terms import Term, Terms
from viewstack.graph.layout import Vector
from viewstack.graph.nodes import Graph, Node, Operand, number_operand
from viewstack.views.binding import BoundView, Values, bind_view, check_known, merge_bindings, read_bindings
from viewstack.views.construct import whole
from viewstack.views.movable import Movable
from viewstack.views.stack import Stack

Bindings: TypeAlias = Mapping[Any, int]
# A NumPy array, except that a Dask array or a CUDA tensor gives its own kind.
Result: TypeAlias = Array | Any


@dataclass(frozen=True, eq=False, repr=False)
class ViewedArray(Movable):
    """The data of a `LazyArray`. `_stack` is `_given` with the `_values` bound."""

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

    def _bound(self, more: Mapping[str, int]) -> BoundView:
        """The view with every symbol bound, where `more` gives those that are still free."""
        values = dict(self._values)
        names = {*values, *(symbol.name for symbol in self._given.symbols)}
        merge_bindings(values, {name: value for name, value in more.items() if name in names})
        return bind_view(self._given, tuple(sorted(values.items())), self._array.shape)


class ArraySpec(NamedTuple):
    """All that a graph depends on in an argument. That of a lazy array has a view, and a fill of its `dtype`."""

    shape: Vector
    dtype: DType
    stored: DType
    view: BoundView | None = None
    fill: bytes = b""


@lru_cache(maxsize=256)
def _plain_spec(shape: Vector, dtype: DType) -> ArraySpec:
    as_array(np.empty(0, dtype))  # Refuses objects.
    return ArraySpec(shape, dtype, dtype)


def _is_concrete(specs: Sequence[ArraySpec]) -> bool:
    """False in a function that is traced with symbolic sizes."""
    shapes = [*(spec.shape for spec in specs), *(spec.view.concrete.source for spec in specs if spec.view)]
    return not any(isinstance(size, Expr) for shape in shapes for size in shape)


def _is_small_part(view: BoundView) -> bool:
    return 2 * typical(product(view.shape)) < typical(product(view.concrete.source))


class Request:
    """One call. Its `specs` key the cache of the function's graphs, so a repeated call builds nothing."""

    __slots__ = ("_arrays", "_executor", "_like", "_threads", "bindings", "dtype", "specs")

    def __init__(
        self,
        values: Sequence[Any],
        executor: Executor | None,
        threads: int | None,
        dtype: DTypeLike | None,
        bindings: Bindings | None,
        *views: Stack,
    ) -> None:
        """`bindings` may name the symbols of the `views` and of the lazy arrays."""
        self.dtype = None if dtype is None else as_dtype(dtype)
        self.bindings = {} if bindings is None else read_bindings(bindings)
        if self.bindings:
            lazies = [value for value in values if isinstance(value, ViewedArray)]
            bound = [name for value in lazies for name, _ in value._values]
            check_known(self.bindings, *views, *(value._given for value in lazies), also=bound)
        arrays, specs, converts = [], [], dtype is not None
        for value in values:
            if type(value) is not np.ndarray and type(value) is not Constant:
                if isinstance(value, ViewedArray):
                    view, fill = value._bound(self._meant_for(value, views)), fill_bytes(value._fill, value.dtype)
                    moves = (
                        isinstance(executor, Executor) and value.executor is None and not executor._holds(value._array)
                    )
                    executor, threads = executor or value.executor, value._threads if threads is None else threads
                    converts |= value._converts
                    # An executor would be sent the whole source, so a small part of one is taken out first.
                    if not (moves and _is_small_part(view)):
                        arrays.append(value._array)
                        specs.append(ArraySpec(view.shape, value.dtype, value._array.dtype, view, fill))
                        continue
                    value = replace(value, _stack=view.concrete, _given=view.concrete, _values=())
                value = as_input(value, executor)
            arrays.append(value)
            specs.append(_plain_spec(value.shape, value.dtype))
        self._arrays, self.specs, self._executor, self._threads = arrays, tuple(specs), executor, threads
        self._like = () if converts else arrays

    def _meant_for(self, lazy: ViewedArray, views: Sequence[Stack]) -> dict[str, int]:
        """A name that the lazy array has bound already is left to a view that has it too."""
        theirs = {symbol.name for view in views for symbol in view.symbols} & dict(lazy._values).keys()
        return {name: value for name, value in self.bindings.items() if name not in theirs}

    def dtype_of_sums(self, out: Any) -> DType | None:
        """The dtype that is asked for. For integers, an `out` of floats asks for its own."""
        if self.dtype is None and out is not None and all(spec.dtype.kind in "biu" for spec in self.specs):
            given = as_input(out, self._executor).dtype if hasattr(out, "__dlpack__") else None
            return given if given is not None and given.kind == "f" else None
        return self.dtype

    def is_finite(self, number: int) -> bool:
        """Whether an argument is known to hold no infinity and no NaN."""
        array, spec = array_of(self._arrays[number]), self.specs[number]
        return all(map(is_known_finite, (array, np.frombuffer(spec.fill, spec.dtype))))

    def run(self, graph: Graph, out: Any, *more: Array, out_is_new: bool = False) -> Result:
        """The graph's inputs are the arguments, and then `more`."""
        inputs = [*self._arrays, *more]
        return run_graph(graph, inputs, (out,), self._executor, self._threads, self._like, out_is_new)[0]


class ArgumentGraph(GraphBuilder):
    """A graph on a request's arguments, whose nodes compute in `working`."""

    def __init__(self, specs: Sequence[ArraySpec], working: DType) -> None:
        super().__init__(spec.stored for spec in specs)
        self._specs, self._working = specs, working

    def view(self, bound: BoundView) -> Stack:
        """The dims of a traced function could have the same names as the view's own, so then it is bound at once."""
        return super().view(bound) if _is_concrete(self._specs) else bound.concrete

    def source(self, number: int) -> int | Operand:
        """What a view of an argument reads: its array, or a lazy array's own view of that."""
        _, dtype, stored, view, fill = self._specs[number]
        if view is None:
            return number
        if dtype == self._working or holds_exactly(stored, dtype):
            return Operand(number, self.view(view), (), converted(fill, dtype, self._working))
        # A kernel converts only once, so what must be rounded first is copied: the source, or a smaller view.
        small = _is_small_part(view)
        cells = whole(view.shape if small else view.concrete.source)
        target = self.target(dtype, tuple(range(len(cells.shape))), cells)
        rounded = self.add(
            Node(target, dtype, (Operand(number, self.view(view) if small else cells, target.labels, fill),))
        )
        return rounded if small else Operand(rounded, self.view(view), (), converted(fill, dtype, self._working))

    def argument(self, number: int, labels: Vector) -> Operand:
        """The whole of an argument."""
        if isinstance(source := self.source(number), Operand):
            return source._replace(labels=labels)
        return Operand(source, whole(self._specs[number].shape), labels)


def as_mean(node: Node, count: Dim) -> Node:
    """A sum, divided by a number of cells that is symbolic only in a traced function."""
    if isinstance(count, int):
        return node._replace(epilogue=apply("divide", TOTAL, constant(count)))
    terms = Terms()
    mean = terms.add(Term("total"), node.dtype) / terms.read(0, named("int64")).to(node.dtype)
    return node._replace(extras=(number_operand(count),), epilogue=terms.finish(mean))


def arithmetic_result(dtype: DTypeLike | None, *inputs: DType, divides: bool = False) -> DType:
    """The dtype of a sum of products, or with `divides` of a mean. Integers have that of NumPy's `sum`."""
    check_real(*inputs)
    if dtype is None:
        if not divides and all(kind.kind in "biu" for kind in inputs):
            return np.ones(0, np.result_type(*inputs)).sum().dtype  # type: ignore[no-any-return]
        return np.result_type(np.float32, *(kind for kind in inputs if not is_bfloat16(kind)))
    if arithmetic_dtype(result := as_dtype(dtype)).kind != "f" and (divides or "f" in map(kind_of, inputs)):
        what = "a mean" if divides else "arithmetic on floats"
        raise ShapeError(f"the result of {what} is bfloat16, float16, float32 or float64, not {result}")
    return result


def comparison_result(dtype: DType | None, source: DType) -> DType:
    """The dtype of a maximum or a minimum."""
    check_real(source)
    result = source if dtype is None else dtype
    if comparison_dtype(result).kind != "f" and not np.can_cast(source, result):
        raise ShapeError(f"{source} cannot be compared as {result}, which would change its values")
    return result
