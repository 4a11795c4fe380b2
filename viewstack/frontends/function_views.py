"""What `View.from_function` calls. The tracers load NumPy or PyTorch, so they are imported at the first call."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from viewstack.views.stack import Stack


def trace_movements(function: Callable[..., Any], source: Any) -> "Stack":
    from viewstack.frontends.numpy.movements import view_of_function

    return view_of_function(function, source)
