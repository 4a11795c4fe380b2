"""The ops in the NumPy tracer's table, as ops of views. Importing this loads NumPy."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from viewstack.cli.dialects.dialect import Calls, Pieces
from viewstack.errors import FormatError, ShapeError, ViewError
from viewstack.expr.public import is_sympy
from viewstack.frontends.numpy import names
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.functions import movement
from viewstack.frontends.numpy.movements import Movements
from viewstack.frontends.numpy.sizes import WITHOUT_A_NUMBER, size_of
from viewstack.frontends.numpy.table import IMPLEMENTATIONS, OUTSIDE, dispatch
from viewstack.views.view import View


class _Step(Movements):
    """The recording of one op of a chain. `name` is what the user called it."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def refuse(self, what: str, advice: str, kind: type = ViewError) -> ViewError:
        """Advice to the author of a function is of no use in a chain."""
        if not what:
            return FormatError(f"{self._name} does more than move data, so it cannot be in a chain")
        cause = f"{self._name} cannot take {what}"
        if advice == WITHOUT_A_NUMBER:
            return ShapeError(f"{cause}: give it a value with --bind")
        return ShapeError(cause if advice.endswith(OUTSIDE) else f"{cause}: {advice}")

    def pieces(self, piece: Callable[[int], Any], count: Any, container: type = list) -> Pieces:
        return Pieces(lambda number: self.outcome(piece(number)), count if type(count) is int else None)

    def argument(self, value: Any) -> Any:
        """As a traced function would have it."""
        if isinstance(value, View):
            raise self.refuse("a second array", "a chain moves the cells of one")
        if isinstance(value, tuple | list):
            return type(value)(map(self.argument, value))
        return size_of(self, self.conditions.dim(value, "a size")) if is_sympy(value) else value

    def outcome(self, result: Any) -> Any:
        """A view, or pieces that are views."""
        if isinstance(result, Pieces):
            return result
        if type(result) in (tuple, list) and result and type(result[0]) is Traced:
            return self.pieces(result.__getitem__, len(result))
        if not self.has_view_of(result):
            raise FormatError(f"{self._name} gives no view, so it cannot be in a chain")
        return View(self.view_of(result))


def apply(key: object, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    """The op that has this key in the table, on the first view among the arguments."""
    step = _Step(name)
    subject = next(place for place, value in enumerate(arguments) if isinstance(value, View))
    array = step.input_through(arguments[subject])
    traced = [array if place == subject else step.argument(value) for place, value in enumerate(arguments)]
    named = {keyword: step.argument(value) for keyword, value in keywords.items()}
    try:
        return step.outcome(dispatch(step, key, name, *traced, **named))
    except ViewError as error:
        # `dispatch` puts the op's name before the cause, where a chain points at the op.
        if isinstance(error.__cause__, ViewError):
            raise error.__cause__ from None
        if error.__cause__ is not None:
            raise step.refuse(f"these arguments ({error.__cause__})", OUTSIDE) from None
        raise


def _ops(keys: Mapping[str, object]) -> Calls:
    return {name: partial(apply, key, name) for name, key in keys.items()}


FUNCTION_KEYS = names.function_keys()
FUNCTIONS, METHODS, PROPERTIES = _ops(FUNCTION_KEYS), _ops(names.method_keys()), _ops(names.property_keys())
COMPUTING_METHODS = frozenset(
    name for name, key in names.method_keys().items() if IMPLEMENTATIONS[key].__module__ != movement.__name__
)
