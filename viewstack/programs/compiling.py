"""From a plain NumPy function to a program."""

import inspect
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, update_wrapper
from itertools import product, repeat
from numbers import Number
from operator import attrgetter, call
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from viewstack.backends.dispatch import check_placement
from viewstack.backends.executor import Executor
from viewstack.backends.foreign import Placeholder, as_input, is_dask
from viewstack.backends.overlap import may_overlap
from viewstack.errors import BindError, ShapeError
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.refusals import TraceError, users_line
from viewstack.frontends.numpy.sizes import Size
from viewstack.frontends.numpy.state.places import acts_alike, items_of
from viewstack.frontends.numpy.state.snapshot import Snapshot
from viewstack.frontends.numpy.tracing import trace
from viewstack.graph.names import distinct_names
from viewstack.ops.lazy import LazyArray
from viewstack.programs.binding import unsolved_dims
from viewstack.programs.program import Input, Program, shape_of
from viewstack.programs.structures import containers_in, flatten, unflatten

_log = logging.getLogger("viewstack")
_SIGNATURES = 256
# Older traces may hold so many bytes of constants that the newest does not share, or so many times as much as it does.
_OLD_BYTES, _OLD_SHARE = 2**27, 3
_PLAIN = frozenset((int, float, bool, str, tuple, list, dict, type(None)))


def export(function: Callable[..., Any], *inputs: Any) -> Program:
    """The program of a plain NumPy `function`, for `inputs` that are each an `Input`, or an array that stands for one.

    Arrays that the function closes over are copied in as constants. It returns an array, or a tuple or a dict of
    them. The inputs are named as its parameters, unless an `Input` has a name, and the outputs as its keys or fields.

    >>> steps = vs.export(lambda x: x[1:] - x[:-1], vs.Input(vs.dim("n"), "int64"))
    >>> steps(np.array([1, 4, 9]))
    array([3, 5])
    """
    _check_callable(function)
    for number, given in enumerate(inputs):
        if not (isinstance(given, Input | np.generic) or _is_array(given)):
            raise ShapeError(f"input {number} must be an Input or an array, not {given!r:.80}: close over a constant")
    arrays = (given if isinstance(given, Input | LazyArray) else _as_argument(given, None) for given in inputs)
    specs = [(shape_of(Input(array.shape)), array.dtype) for array in arrays]
    input_names, keys = _input_names(function, inputs), list[Any]()
    if unknown := unsolved_dims([shape for shape, _ in specs]):
        raise BindError(
            f"no size gives the value of {min(unknown)}: one must be that dim, or a multiple of it plus a number"
        )

    def results(*arrays: Any) -> Sequence[Any]:
        returned = function(*arrays)
        if type(returned) is not Traced and isinstance(returned, dict):
            keys[:], listed = returned, list(returned.values())
        elif type(returned) is not Traced and isinstance(returned, tuple | list):
            keys[:], listed = getattr(returned, "_fields", [None] * len(returned)), list(returned)
        else:
            keys[:], listed = [None], [returned]
        if not listed or not all(_is_result(own) or isinstance(own, int | float | np.generic) for own in listed):
            raise TraceError(
                f"a program gives an array or a tuple of arrays or a dict, and the function returns {returned!r:.80}"
            )
        return listed

    program = trace(results, specs, Snapshot(function, [None] * len(specs), {})).program
    output_names = distinct_names((key if isinstance(key, str) else None for key in keys), "y")
    return Program(program._replace(input_names=input_names, output_names=output_names))


def _input_names(function: Callable[..., Any], inputs: Sequence[Any]) -> tuple[str, ...]:
    """A name that an `Input` gives goes before a parameter's."""
    given = [each.name if isinstance(each, Input) else None for each in inputs]
    if repeated := [name for name in given if name is not None and given.count(name) > 1]:
        raise ShapeError(f"two inputs have the name {repeated[0]!r}")
    parameters: list[str | None] = []
    with suppress(TypeError, ValueError):
        listed = inspect.signature(function).parameters.values()
        parameters += (each.name for each in listed if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD))
    parameters = [None if name in given else name for name in parameters] + [None] * len(given)
    return distinct_names((name or parameter for name, parameter in zip(given, parameters, strict=False)), "x")


def jit(
    function: Callable[..., Any], *, executor: Executor | None = None, threads: int | None = None
) -> Callable[..., Any]:
    """A plain NumPy `function`, traced for each signature and then run fused. It is also a decorator.

    Arrays are inputs, also inside tuples, lists and dicts. Other arguments are constants of the signature. It is
    traced again when a global, an attribute or another array that it can reach has changed.
    `executor` and `threads` are as for `gather`, and a call may give them too.

    >>> @vs.jit
    ... def steps(x):
    ...     return np.abs(x[1:] - x[:-1])
    >>> steps(np.array([1, 9, 4]))
    array([8, 5])
    """
    _check_callable(function)
    check_placement(executor, threads)
    return _Compiled(function, executor, threads)


class _Traced(NamedTuple):
    """A trace, which is right while all of its `checks` hold."""

    program: Program
    returned: Any
    scalars: list[bool]
    checks: dict[Callable[[], bool], str]


class _Compiled:
    def __init__(self, function: Callable[..., Any], executor: Executor | None, threads: int | None) -> None:
        update_wrapper(self, function, updated=())
        self._function, self._executor, self._threads = function, executor, threads
        # For each signature, a list that holds its latest trace, if that may be used again.
        self._latest: Callable[..., list[_Traced | None]] = lru_cache(maxsize=_SIGNATURES)(lambda *_: [None])
        # The same lists, by their identity, from the one that was traced first.
        self._slots: dict[int, list[_Traced | None]] = {}
        self._own: Any = ()
        with suppress(TypeError, ValueError):
            self._own = inspect.signature(function).parameters

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """A keyword that the function itself has is its own."""
        executor = self._executor if "executor" in self._own else kwargs.pop("executor", self._executor)
        threads = self._threads if "threads" in self._own else kwargs.pop("threads", self._threads)
        given: list[Any] = []
        structure = flatten((args, kwargs) if kwargs else args, _is_array, given)
        arrays = [_as_argument(array, executor) for array in given]
        # Inside a function that is being traced, this one is traced with it.
        if any(type(array) is Placeholder or type(array) is Size for array in arrays):
            returned = flatten(self._function(*args, **kwargs), _is_result, given := [])
            return unflatten(returned, (own.copy() if isinstance(own, np.ndarray) else own for own in given))
        specs = tuple([(array.shape, array.dtype) for array in arrays])
        try:
            latest = self._latest(structure, bool(kwargs), specs)
        except TypeError as error:
            raise TraceError(
                f"an argument that is not an array must be hashable, as a constant: {error}\n  at {users_line()}"
            ) from None
        traced = latest[0]
        if traced is None or not all(map(call, traced.checks)):
            check_placement(executor, threads)
            self._log_change(traced)
            held = [*containers_in((*args, *kwargs.values())), *arrays]
            traced, is_repeatable = self._trace(structure, bool(kwargs), specs, held)
            latest[0] = traced if is_repeatable else None
            self._make_room_for(latest)
        program, returned, scalars, _ = traced
        results = program._run(arrays, None, executor, threads) if scalars else ()
        return unflatten(
            returned,
            (
                own[()] if scalar and type(own) is np.ndarray else own
                for own, scalar in zip(results, scalars, strict=True)
            ),
        )

    def _trace(self, structure: Any, keywords: bool, specs: Any, held: list[Any]) -> tuple[_Traced, bool]:
        """With whether it may be used again. `held` has the arrays, the lists and the dicts that the call gave."""
        returned: list[Any] = []

        def arguments(arrays: Iterator[Any]) -> Any:
            given = unflatten(structure, arrays)
            return given if keywords else (given, {})

        def results(*arrays: Any) -> Sequence[Any]:
            args, kwargs = arguments(iter(arrays))
            copies = [(copy, items_of(copy)) for copy in containers_in((*args, *kwargs.values()))]
            found: list[Any] = []
            returned.append(flatten(self._function(*args, **kwargs), _is_result, found))
            _check_no_hidden_arrays(returned[0])
            for copy, items in copies:
                _check_unchanged(copy, items, state)
            _check_not_written(held, state)
            return found

        state = Snapshot(self._function, *arguments(repeat(None)))
        data, scalars = trace(results, specs, state)
        traced = _Traced(Program(data), returned[0], scalars, state.checks())
        if reason := state.why_not_repeatable():
            _log.info("%s will be traced again in its next call: %s", getattr(self, "__name__", "a function"), reason)
        return traced, not reason

    def _make_room_for(self, newest: list[_Traced | None]) -> None:
        """The oldest traces go once their constants are too large."""
        if (traced := newest[0]) is None:
            return
        held = set(traced.program._data.constants)
        room = max(_OLD_BYTES, _OLD_SHARE * sum(constant.nbytes for constant in held))
        slots = [slot for slot in self._slots.copy().values() if slot is not newest and slot[0] is not None]
        for slot in reversed(slots):
            more = set((slot[0] or traced).program._data.constants) - held
            held |= more
            room -= sum(constant.nbytes for constant in more)
            if more and room < 0:
                slot[0] = None
                held -= more
        for slot in slots[:-_SIGNATURES]:
            slot[0] = None
        self._slots = {id(slot): slot for slot in (*slots, newest) if slot[0] is not None}

    def _log_change(self, outdated: _Traced | None) -> None:
        if outdated is not None and _log.isEnabledFor(logging.INFO):
            changed = {f"`{name}`" for check, name in outdated.checks.items() if not check()}
            name = getattr(self, "__name__", "a function")
            _log.info("%s is traced again, after a change of %s", name, " and ".join(sorted(changed)))

    def __get__(self, instance: object, _: object = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        """By name if it took the place of its function, as a decorator does."""
        module, name = sys.modules.get(self.__module__), getattr(self, "__qualname__", "")
        with suppress(AttributeError):
            if attrgetter(name)(module) is self:
                return name
        return _Compiled, (self._function, self._executor, self._threads)


def _check_callable(function: object) -> None:
    if not callable(function):
        raise ShapeError(f"expected a function, not {function!r:.80}")


def _is_array(value: object) -> bool:
    kind = type(value)
    if kind in _PLAIN or issubclass(kind, np.generic):
        return False
    return kind is Size or issubclass(kind, np.ndarray | LazyArray) or hasattr(kind, "__dlpack__") or is_dask(value)


def _is_result(value: object) -> bool:
    return type(value) is Traced or _is_array(value)


def _as_argument(value: Any, executor: Executor | None) -> Any:
    if (kind := type(value)) is Size:
        return value
    if kind is not np.ndarray and issubclass(kind, np.ndarray) and not issubclass(kind, np.memmap):
        raise TraceError(f"a {type(value).__name__} has operations of its own: pass a plain array\n  at {users_line()}")
    return as_input(value, executor)


def _check_unchanged(copy: Any, items: list[Any], state: Snapshot) -> None:
    """The function gets copies of the lists and the dicts among its arguments, so a write to one would be lost."""
    now = items_of(copy)
    if len(now) != len(items) or not all(map(acts_alike, now, items)):
        before = set(map(id, items))
        keys = [key for key in copy if id(copy[key]) not in before] if type(copy) is dict else dir(list)
        raise TraceError(
            f"cannot trace a change of a {type(copy).__name__} that is an argument: return the new one"
            f"\n  at {state.line_of_a_write(keys)}"
        )


def _check_not_written(arguments: list[Any], state: Snapshot) -> None:
    """A write to an argument under another name would reach the program's input too early, or its copy not at all."""
    for written, argument in product(state.written(), arguments):
        are_arrays = isinstance(written, np.ndarray) and isinstance(argument, np.ndarray)
        if written is argument or (are_arrays and may_overlap(written, argument)):
            raise TraceError(
                f"cannot trace a write to what is also an argument: pass a copy\n  at {state.line_of_a_write(())}"
            )


def _check_no_hidden_arrays(structure: Any) -> None:
    """Any other object that is returned might hold a traced array."""
    if structure is not None and type(content := structure[1]) is tuple:
        for item in content:
            _check_no_hidden_arrays(item)
    elif structure is not None and not isinstance(content.value, Number | str | bytes | np.generic | np.dtype | None):
        raise TraceError(
            f"a {type(content.value).__name__} cannot be returned: use arrays and numbers, in tuples, lists and dicts"
        )
