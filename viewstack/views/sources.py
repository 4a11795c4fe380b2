"""Matching a view's source to the shape of an array."""

from math import prod

from viewstack.errors import BindError, ShapeError
from viewstack.expr.text import show_shape
from viewstack.views.stack import Stack


def bindings_from_shape(stack: Stack, shape: tuple[int, ...], given: dict[str, int]) -> dict[str, int]:
    """The given values of the stack's symbols, and one for each other symbol that is a whole axis of the source."""
    values = {symbol.name: given[symbol.name] for symbol in stack.symbols if symbol.name in given}
    sizes = (prod(shape),) if len(stack.source) == 1 else shape
    if len(sizes) != len(stack.source):
        raise _mismatch(stack, shape)
    names = {symbol.value: symbol.name for symbol in stack.symbols}
    for declared, size in zip(stack.source, sizes, strict=True):
        if declared in names and values.setdefault(names[declared], size) != size and len(sizes) > 1:
            name = names[declared]
            raise BindError(f"{name} is given as both {values[name]} and {size}, by an array of shape {shape}")
    return values


def check_source(stack: Stack, shape: tuple[int, ...]) -> None:
    """Refuse an array that is not a concrete stack's source. A flat source takes any array at least as large."""
    match stack.source:
        case (int(cells),) if cells <= prod(shape):
            return
    if stack.source != shape:
        raise _mismatch(stack, shape)


def _mismatch(stack: Stack, shape: tuple[int, ...]) -> ShapeError:
    return ShapeError(f"the view reads a source of shape {show_shape(stack.source)}, and the array has shape {shape}")
