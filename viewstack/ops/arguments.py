"""The arrays and the keywords of a computing function, as the inputs of its graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import DTypeLike

from viewstack.backends.arrays import Constant, as_array, as_dtype, fill_bytes
from viewstack.backends.dispatch import run_graph
from viewstack.backends.executor import Executor
from viewstack.backends.foreign import as_input
from viewstack.errors import ShapeError
from viewstack.graph.builder import GraphBuilder
from viewstack.graph.dtypes import Array, DType, arithmetic_dtype, check_real, comparison_dtype, converted
from viewstack.graph.layout import Vector
from viewstack.graph.nodes import Graph, Node, Operand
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
            if type(value) is Constant:
                spec = _plain_spec(value.array.shape, value.array.dtype)
            elif type(value) is np.ndarray or not isinstance(value, ViewedArray):
                value = value if type(value) is np.ndarray else as_input(value)
                spec = _plain_spec(value.shape, value.dtype)
            else:
                view, fill = value._bound(self.bindings), fill_bytes(value._fill, value.dtype)
                executor, threads = executor or value.executor, value._threads if threads is None else threads
                spec, converts = (
                    ArraySpec(view.shape, value.dtype, value._array.dtype, view, fill),
                    converts or value._converts,
                )
                value = value._array
            arrays.append(value)
            specs.append(spec)
        self._arrays, self.specs, self._executor, self._threads = arrays, tuple(specs), executor, threads
        self._like = () if converts else arrays

    def run(self, graph: Graph, out: Any, *more: Array) -> Result:
        """The graph's inputs are the arguments, and then `more`."""
        return run_graph(graph, [*self._arrays, *more], (out,), self._executor, self._threads, self._like)[0]


class ArgumentGraph(GraphBuilder):
    """A graph on a request's arguments, whose nodes compute in `working`."""

    def __init__(self, specs: Sequence[ArraySpec], working: DType) -> None:
        super().__init__(spec.stored for spec in specs)
        self._specs, self._working = specs, working

    def source(self, number: int) -> int | Operand:
        """What a view of an argument reads: its array, or a lazy array's own view of that."""
        _, dtype, stored, view, fill = self._specs[number]
        if view is None:
            return number
        if dtype != self._working and not np.can_cast(stored, dtype):
            # A kernel converts only once, so a source that must first be rounded to another type is copied.
            cells = whole(shape := cast(Vector, view.concrete.source))
            target = self.target(dtype, tuple(range(len(shape))), cells)
            number = self.add(Node(target, dtype, (Operand(number, cells, target.labels),)))
        return Operand(number, self.view(view), (), converted(fill, dtype, self._working))

    def argument(self, number: int, labels: Vector) -> Operand:
        """The whole of an argument."""
        if isinstance(source := self.source(number), Operand):
            return source._replace(labels=labels)
        return Operand(source, whole(self._specs[number].shape), labels)


def arithmetic_result(dtype: DTypeLike | None, *inputs: DType) -> DType:
    """The dtype of a sum of products."""
    check_real(*inputs)
    result = np.result_type(*inputs, np.float32) if dtype is None else as_dtype(dtype)
    arithmetic_dtype(result)
    return result


def comparison_result(dtype: DType | None, source: DType) -> DType:
    """The dtype of a maximum or a minimum."""
    check_real(source)
    result = source if dtype is None else dtype
    if comparison_dtype(result).kind != "f" and not np.can_cast(source, result):
        raise ShapeError(f"{source} cannot be compared as {result}, which would change its values")
    return result
