"""The adjoint of `gather`."""

from functools import lru_cache
from typing import Any

from numpy.typing import DTypeLike

from viewstack.backends.executor import Executor
from viewstack.errors import ShapeError
from viewstack.expr.core import Expr
from viewstack.expr.text import show_shape
from viewstack.graph.dtypes import DType, arithmetic_dtype
from viewstack.graph.nodes import Graph, Node
from viewstack.ops.arguments import ArgumentGraph, ArraySpec, Bindings, Request, Result, arithmetic_result
from viewstack.views.binding import BoundView, bind_view
from viewstack.views.stack import Shape, Stack
from viewstack.views.view import View, stack_of


def scatter_add(
    y: Any,
    view: View,
    *,
    executor: Executor | None = None,
    threads: int | None = None,
    out: Result | None = None,
    dtype: DTypeLike | None = None,
    bindings: Bindings | None = None,
) -> Result:
    """An array of the `source_shape` of `view`, in which each cell is the sum of the elements of `y` that read it.

    `y` has the view's shape, and its elements at padding are dropped. A symbol that is a whole axis of `y` or of
    `out` is bound from it. What `out` held is replaced, not added to. `executor`, `threads`, `dtype` and `bindings`
    are as for `gather`.

    >>> vs.scatter_add(np.ones((3, 2)), vs.View.contiguous(4).window(2, axis=0))
    array([1., 2., 2., 1.])
    """
    request = Request((y,), executor, threads, dtype, bindings, stack := stack_of(view))
    (spec,) = request.specs
    values = _whole_axes(stack, stack.source, getattr(out, "shape", ())) | _whole_axes(stack, stack.shape, spec.shape)
    bound = bind_view(stack, tuple((values | request.bindings).items()), None)
    if bound.shape != spec.shape:
        raise ShapeError(f"the view has shape {show_shape(bound.shape)}, and y has shape {spec.shape}")
    return request.run(_scatter_graph(spec, bound, arithmetic_result(request.dtype_of_sums(out), spec.dtype)), out)


@lru_cache(maxsize=256)
def _scatter_graph(spec: ArraySpec, view: BoundView, dtype: DType) -> Graph:
    graph, labels = ArgumentGraph([spec], working := arithmetic_dtype(dtype)), tuple(range(len(spec.shape)))
    target = graph.target(dtype, labels, graph.view(view))
    return graph.finish(graph.add(Node(target, working, (graph.argument(0, labels),), accumulates=True)))


def _whole_axes(stack: Stack, declared: Shape, sizes: tuple[int, ...]) -> dict[str, Any]:
    names = {symbol.value: symbol.name for symbol in stack.symbols}
    return {
        names[dim]: size if isinstance(size, Expr) else int(size)
        for dim, size in zip(declared, sizes, strict=False)
        if dim in names
    }
