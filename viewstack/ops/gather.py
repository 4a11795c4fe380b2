"""Materializing a view: its offsets, or its elements."""

from functools import lru_cache
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from viewstack.backends.arrays import fill_bytes
from viewstack.backends.executor import Executor
from viewstack.errors import ShapeError
from viewstack.expr.core import product
from viewstack.graph.dtypes import DType, check_conversion
from viewstack.graph.nodes import Graph, Node, Operand
from viewstack.ops.arguments import ArgumentGraph, ArraySpec, Bindings, Request, Result
from viewstack.views.binding import BoundView, bind_view
from viewstack.views.view import View, stack_of


def offsets(
    view: View,
    *,
    executor: Executor | None = None,
    threads: int | None = None,
    out: Result | None = None,
    dtype: DTypeLike | None = None,
    bindings: Bindings | None = None,
) -> Result:
    """The source offset of each element of `view`, and -1 for padding, as `int64` by default.

    `executor`, `threads`, `out`, `dtype` and `bindings` are as for `gather`.

    >>> vs.offsets(vs.View.contiguous(3).flip(0).pad([(1, 0)]))
    array([-1,  2,  1,  0])
    """
    request = Request((), executor, threads, np.int64 if dtype is None else dtype, bindings, stack := stack_of(view))
    bound, kind = bind_view(stack, tuple(request.bindings.items()), None), cast(DType, request.dtype)
    cells = cast(int, product(bound.concrete.source))
    if kind.kind != "i" or cells - 1 > np.iinfo(kind).max:
        raise ShapeError(f"offsets from -1 to {cells - 1} need a signed integer dtype that holds them, not {kind}")
    return request.run(gather_graph((), bound, b"", kind), out)


def gather(
    x: Any,
    view: View,
    fill: Any = 0,
    *,
    executor: Executor | None = None,
    threads: int | None = None,
    out: Result | None = None,
    dtype: DTypeLike | None = None,
    bindings: Bindings | None = None,
) -> Result:
    """The `view` of `x` as a new array, with `fill` for padding. `x` may be lazy, and have any fixed-size dtype.

    Every computing function takes these keywords. `executor` is where the work runs, by default in this process, on at
    most `threads` threads. `out` is an array for the result, and `dtype` is the result's. `bindings` gives values, by
    name, to the symbols that the shapes of the arrays do not.

    >>> vs.gather([1, 2, 3], vs.View.contiguous(3).pad([(1, 0)]).window(2, axis=0), fill=9).tolist()
    [[9, 1], [1, 2], [2, 3]]
    """
    request = Request((x,), executor, threads, dtype, bindings, stack := stack_of(view))
    (spec,) = request.specs
    bound, kind = (
        bind_view(stack, tuple(request.bindings.items()), spec.shape),
        gathered_dtype(spec.dtype, request.dtype),
    )
    return request.run(gather_graph(request.specs, bound, fill_bytes(fill, kind), kind), out)


def gathered_dtype(source: DType, wanted: DType | None) -> DType:
    if wanted is not None:
        check_conversion(source, wanted)
    return source if wanted is None else wanted


@lru_cache(maxsize=256)
def gather_graph(specs: tuple[ArraySpec, ...], view: BoundView | None, fill: bytes, dtype: DType) -> Graph:
    """With no argument, the view's offsets. With no view, the whole of the argument."""
    graph, labels = ArgumentGraph(specs, dtype), tuple(range(len((view or specs[0]).shape)))
    if view is None:
        operand = graph.argument(0, labels)
    else:
        stack = graph.view(view)
        operand = Operand(graph.source(0) if specs else None, stack, labels, fill)
    return graph.finish(graph.add(Node(graph.target(dtype, labels), dtype, (operand,))))
