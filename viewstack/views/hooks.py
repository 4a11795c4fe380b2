"""What the layers above the views do for them. `viewstack/__init__.py` hands these down, and loads no view to do so."""

from collections.abc import Callable
from typing import Any

# Each is called when the type of a view is looked up in a dict, as by a library that dispatches on types.
on_type_lookup: list[Callable[[], None]] = []
# The stack that `View.from_function` gives for a function and its source.
trace_movements: Callable[[Callable[[Any], Any], Any], Any]
# A view as a pickle holds it.
pickled: Callable[[Any], tuple[Any, ...]]
