"""An array seen through a view."""

from functools import lru_cache
from typing import NamedTuple, cast

from viewstack.graph.job import Array, Operand
from viewstack.views.binding import bind_all, bindings_from_shape, check_source
from viewstack.views.stack import Stack
from viewstack.views.view import View, stack_of

Values = tuple[tuple[str, int], ...]


class BoundView(NamedTuple):
    """A view as it was given, which is what an executor gets, the values of its symbols, and the two combined."""

    given: Stack
    values: Values
    concrete: Stack

    @property
    def shape(self) -> tuple[int, ...]:
        return cast(tuple[int, ...], self.concrete.shape)

    def operand(self, labels: tuple[int, ...] | None = None, fill: bytes = b"") -> Operand:
        return Operand(self.given, tuple(range(len(self.shape))) if labels is None else labels, self.values, fill)


@lru_cache(maxsize=256)
def bind_view(stack: Stack, given: Values, array_shape: tuple[int, ...] | None) -> BoundView:
    """Bind every symbol, from `given` or from the shape of the array that the view must fit."""
    values = dict(given) if array_shape is None else bindings_from_shape(stack, array_shape, dict(given))
    concrete = bind_all(stack, values)
    if array_shape is not None:
        check_source(concrete, array_shape)
    return BoundView(stack, tuple(sorted(values.items())), concrete)


def whole(array: Array) -> BoundView:
    return bind_view(_contiguous(array.shape), (), array.shape)


@lru_cache(maxsize=256)
def _contiguous(shape: tuple[int, ...]) -> Stack:
    return stack_of(View.contiguous(shape))
