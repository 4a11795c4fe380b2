"""The adjoint of `gather`."""

from typing import Any, cast

from numpy.typing import DTypeLike

from viewstack.backends.executor import Executor
from viewstack.backends.foreign import as_input
from viewstack.errors import ShapeError
from viewstack.expr.text import show_shape
from viewstack.graph.job import Array, Job
from viewstack.ops.submit import Bindings, arithmetic_result, submit, unless_given
from viewstack.ops.viewed import bind_view
from viewstack.views.binding import check_known, read_bindings
from viewstack.views.stack import Shape, Stack
from viewstack.views.view import View, stack_of


def scatter_add(
    y: Any,
    view: View,
    *,
    executor: Executor | None = None,
    threads: int | None = None,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
    bindings: Bindings | None = None,
) -> Array:
    """An array of the view's `source_shape`, in which each cell is the sum of the elements of `y` that read it.

    `y` has the view's shape, and its elements at padding are dropped. A symbol that is a whole axis of `y` or of
    `out` is bound from it. What `out` held is replaced, not added to.
    """
    array, stack, values = as_input(y), stack_of(view), read_bindings(bindings)
    check_known(values, stack)
    values = (
        _whole_axes(stack, stack.source, getattr(out, "shape", ()))
        | _whole_axes(stack, stack.shape, array.shape)
        | values
    )
    bound = bind_view(stack, tuple(sorted(values.items())), None)
    if bound.shape != array.shape:
        raise ShapeError(f"the view has shape {show_shape(bound.shape)}, and y has shape {array.shape}")
    source = cast(tuple[int, ...], bound.concrete.source)
    job = Job("scatter", (bound.operand(),), (), source, arithmetic_result(dtype, array.dtype))
    return submit(job, [array], executor, threads, out, like=unless_given(dtype, array))


def _whole_axes(stack: Stack, declared: Shape, sizes: tuple[int, ...]) -> dict[str, int]:
    names = {symbol.value: symbol.name for symbol in stack.symbols}
    return {names[dim]: int(size) for dim, size in zip(declared, sizes, strict=False) if dim in names}
