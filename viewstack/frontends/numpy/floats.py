"""A float argument is an input of the program. What Python computes from it is put on a tape, which each call runs."""

import operator
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from viewstack.frontends.numpy.array import Deferred, Traced
from viewstack.frontends.numpy.recording import Cells, Recording
from viewstack.frontends.numpy.refusals import PlainArrayError, is_users
from viewstack.frontends.numpy.state.places import acts_alike
from viewstack.frontends.numpy.table import dispatch_function, dispatch_ufunc
from viewstack.graph.dtypes import named
from viewstack.views.stack import Level, Stack

FLOATS = (float, np.float64, np.float32)
# The operations that treat a traced scalar just as they do a number.
_TAKE_SCALARS = frozenset(
    (
        *("ufunc.__call__", "pow", "setitem", "fill", np.where, np.clip, np.copyto, np.full, np.full_like),
        *(np.array, np.asarray, np.gradient, np.trapezoid, np.isclose, np.fill_diagonal),
    )
)
# The length of the input that holds the floats, until the trace has ended.
ANY_LENGTH = 2**40
_F8 = named("float64")


class _Entry(NamedTuple):
    """A function of earlier values on the tape. It depends on the arguments at these positions."""

    function: Callable[..., Any]
    operands: tuple[int, ...]
    result: int
    roots: frozenset[int]
    is_guard: bool


class Tape:
    """`values` has the arguments, the constants and the results as they were traced. Those at `inputs` are read."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.values, self.inputs = list(arguments), dict[int, int]()
        self._entries: dict[object, _Entry] = {}
        # The arguments that the function needs as plain numbers.
        self.needed: frozenset[int] = frozenset()

    def record(self, function: Callable[..., Any], operands: Sequence[Any], recording: Recording) -> Any:
        """A result that is no float is given as it is, and holds only while later calls get the same."""
        key = function, *[(each.position,) if type(each) is Float else (type(each), repr(each)) for each in operands]
        if key in self._entries:
            entry = self._entries[key]
            return self.values[entry.result] if entry.is_guard else Float(recording, self, entry.result, entry.roots)
        positions, roots = [], frozenset[int]()
        for operand in operands:
            if type(operand) is Float:
                positions.append(operand.position)
                roots |= operand.roots
            else:
                positions.append(len(self.values))
                self.values.append(operand)
        result = function(*(self.values[position] for position in positions))
        is_guard = type(result) not in FLOATS
        self._entries[key] = _Entry(function, tuple(positions), len(self.values), roots, is_guard)
        self.values.append(result)
        return result if is_guard else Float(recording, self, len(self.values) - 1, roots)

    def guard(self, function: Callable[[Any], bool], number: "Float") -> None:
        """The function must give True, even now."""
        if (function, number.position) not in self._entries:
            entry = _Entry(function, (number.position,), len(self.values), number.roots, True)
            self._entries[function, number.position] = entry
            self.values.append(True)

    def run(self, arguments: Sequence[Any]) -> list[Any] | frozenset[int]:
        """The values for other arguments, or else the positions of those for which the trace does not hold."""
        values = [*arguments, *self.values[len(arguments) :]]
        for function, operands, position, roots, is_guard in self._entries.values():
            try:
                result = function(*[values[operand] for operand in operands])
            except (ArithmeticError, ValueError, TypeError):
                return roots
            if type(result) is not type(values[position]) or (is_guard and not acts_alike(result, values[position])):
                return roots
            values[position] = result
        return values


def _is_plain(value: Any) -> bool:
    return type(value) in (Float, int, bool, float) or (issubclass(type(value), np.number | np.bool))


def _arithmetic(function: Any, is_swapped: bool = False) -> Any:
    def method(self: "Float", *others: Any) -> Any:
        if all(map(_is_plain, others)):
            return self.apply(function, *((*others, self) if is_swapped else (self, *others)))
        if not any(isinstance(other, np.ndarray | np.generic) for other in others):
            self.need()
        return NotImplemented

    return method


def _is_general_exponent(value: float) -> bool:
    """The others have quicker and exact forms, in NumPy too."""
    return value not in (-1, 0, 0.5, 1, 2, 3, 4)


class Float(Deferred):
    """The value at a `position` on the tape, which depends on the arguments at the positions in `roots`."""

    __slots__ = ("position", "recording", "roots", "tape")

    def __init__(self, recording: Recording, tape: Tape, position: int, roots: frozenset[int]) -> None:
        self.recording, self.tape, self.position, self.roots = recording, tape, position, roots

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        """The function may catch an error here, or ask for one of NumPy, and a later call would not."""
        with suppress(Exception):
            if all(action in ("ignore", "warn") for action in np.geterr().values()):
                return self.tape.record(function, operands, self.recording)
        self.tape.needed = self.tape.needed.union(*(each.roots for each in operands if type(each) is Float))
        self.need()

    def need(self, *_: object, **__: object) -> NoReturn:
        """The function is then traced again, with the real numbers."""
        self.tape.needed |= self.roots
        raise self.recording.refuse(
            "a float argument as a plain number", "it is traced again for each value", PlainArrayError
        )

    def resolved(self, key: object, is_written: bool) -> Traced:
        if key not in _TAKE_SCALARS or is_written:
            self.need()
        value = self.tape.values[self.position]
        place = self.tape.inputs.setdefault(self.position, len(self.tape.inputs))
        cells = Cells(self.recording.floats(), Stack((Level((), place),), (ANY_LENGTH,)), _F8)
        scalar = Traced(self.recording, cells, True)
        scalar.weak = type(value) is float
        return scalar.astype(np.float32) if type(value) is np.float32 else scalar

    def as_exponent(self) -> None:
        self.tape.guard(_is_general_exponent, self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.tape.values[self.position])

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, True)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv), _arithmetic(operator.floordiv, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __pow__, __rpow__ = _arithmetic(operator.pow), _arithmetic(operator.pow, True)
    __neg__, __pos__, __abs__ = map(_arithmetic, (operator.neg, operator.pos, operator.abs))
    __lt__, __le__, __gt__, __ge__ = map(_arithmetic, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = map(_arithmetic, (operator.eq, operator.ne))
    __bool__, __int__, __round__ = map(_arithmetic, (bool, int, round))
    __hash__ = __array__ = __complex__ = __divmod__ = __rdivmod__ = __floor__ = __ceil__ = __trunc__ = need
    __reduce_ex__ = need

    def __float__(self) -> float:
        """A library that only writes it, as `logging` does, may catch what this would raise."""
        if is_users(sys._getframe(1)) and sys._getframe(1).f_globals.get("__name__") != "logging":
            self.need()
        return float.fromhex(self.apply(lambda value: float(value).hex(), self))

    def __format__(self, spec: str) -> str:
        return self.apply(partial(_formatted, spec), self)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return self.apply(repr, self)  # type: ignore[no-any-return]

    def __str__(self) -> str:
        return self.apply(str, self)  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        self.need()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and ufunc.nout == 1 and not kwargs and all(map(_is_plain, inputs)):
            return self.apply(ufunc, *inputs)
        return dispatch_ufunc(self.recording, ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, _: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function not in _TAKE_SCALARS:
            self.need()
        return dispatch_function(self.recording, function, args, kwargs)


def _formatted(spec: str, value: Any) -> str:
    return format(value, spec)
