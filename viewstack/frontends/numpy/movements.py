"""The one view that a function makes of its argument, if it only moves data."""

from collections.abc import Callable
from typing import Any

from viewstack.errors import ViewError
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.recording import Cells, Recording
from viewstack.frontends.numpy.refusals import TraceError, with_users_line
from viewstack.frontends.numpy.tracing import unless_refused
from viewstack.frontends.torch.extra import needing_pytorch
from viewstack.graph.dtypes import DType, named
from viewstack.graph.nodes import Node, Operand
from viewstack.views.draft import Draft, build
from viewstack.views.stack import Stack
from viewstack.views.view import View, stack_of

_ADVICE = "a view only moves and pads the cells of one array"


class Movements(Recording):
    """Every value is a view of the first input. A node that does anything else is refused."""

    has_boundaries = False

    def __init__(self) -> None:
        super().__init__()
        self._views: dict[int, View] = {}

    def input(self, shape: Any, dtype: DType) -> Cells:
        cells = super().input(shape, dtype)
        self._views[cells.value] = View(cells.view)
        return cells

    def input_through(self, view: View) -> Traced:
        """The first input, as a view reads it. Since nothing is computed here, its cells may be padding."""
        stack = stack_of(view)
        self.conditions = Draft(stack)
        return Traced(self, self.input(stack.source, named("float32"))._replace(view=stack))

    def write(self, dtype: DType, *nodes: Node, fresh: bool = False) -> Cells:
        (operand, *_), node = nodes[0].operands or (Operand(None, nodes[0].target.view),), nodes[0]
        if len(nodes) > 1:
            raise self.refuse("pieces that are not evenly spaced in one array", _ADVICE)
        if not node.only_moves or operand.value not in self._views or dtype != self.dtypes[operand.value]:
            raise self.refuse("", f"it does more than move data, and {_ADVICE}")
        view = self._views[operand.value]
        for layer in reversed(operand.layers):
            if layer.boundary and layer.boundary.mode != "circular":
                raise self.refuse(
                    f"{layer.boundary.mode} padding", "a view has one stride along an axis, and cannot turn back"
                )
            for axis, (before, after) in enumerate(layer.boundary.widths if layer.boundary else ()):
                view = _wrapped(view, axis, before, after) if before or after else view
            view = view.then(View(layer.view))
        cells = super().write(dtype, *nodes, fresh=fresh)
        self._views[cells.value] = view
        return cells

    def has_view_of(self, result: Any) -> bool:
        return type(result) is Traced and (0 in result.dims or result.cells.value in self._views)

    def view_of(self, result: Any) -> Stack:
        if not self.has_view_of(result):
            raise TraceError(f"the function must return one array that it made of its argument, not {result!r:.80}")
        if 0 in result.dims:
            view = next(iter(self._views.values())).reshape(-1)[:0].reshape(result.dims)
        else:
            view = self._views[result.cells.value].then(result.layout)

        def with_guards(draft: Draft) -> None:
            draft.adopt(self.conditions.symbols)
            for guard in self.conditions.finish().guards:
                draft.holds(guard.value, guard.relation)

        return build("guard", stack_of(view), with_guards)


def _wrapped(view: View, axis: int, before: int, after: int) -> View:
    """Enough copies of the axis end to end, and a run of those."""
    size: Any = stack_of(view).shape[axis]
    copies = -(-max(before, after) // (size if isinstance(size, int) else 1))
    tiled = view.tile([2 * copies + 1 if k == axis else 1 for k in range(view.ndim)])
    return tiled.narrow(axis, copies * size - before, before + size + after)


def view_of_function(function: Callable[..., Any], source: Any) -> Stack:
    if not callable(function):
        raise TraceError(f"expected a function, not {function!r:.80}")
    recording = Movements()
    if hasattr(source, "data_ptr"):
        with needing_pytorch():
            from viewstack.frontends.torch.tracing import trace_function
        return recording.view_of(trace_function(recording, function, source))
    shape = stack_of(
        View.contiguous(source.shape if hasattr(source, "__array_interface__") and source.ndim else source)
    ).shape
    try:
        array = Traced(recording, recording.input(shape, named("float32")), read_only="an input")
        return recording.view_of(unless_refused(recording, lambda: function(array)))
    except ViewError as error:
        raise with_users_line(error, "the end of the function") from None
    except (AttributeError, TypeError) as error:
        error.add_note("A shape stands for a NumPy array. For a PyTorch function, give an example tensor.")
        raise
    finally:
        recording.is_open = False
