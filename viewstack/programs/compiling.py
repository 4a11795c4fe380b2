"""`jit`: a program for each signature of a plain NumPy function, and the choice of one at each call."""

import inspect
import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, update_wrapper
from operator import attrgetter, call
from types import MethodType
from typing import Any

import numpy as np

from viewstack.backends.dispatch import check_placement
from viewstack.backends.executor import Executor
from viewstack.errors import ViewError
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.floats import FLOATS
from viewstack.frontends.numpy.plain_arrays import Plain, recording_of_any
from viewstack.frontends.numpy.refusals import TraceError, users_line
from viewstack.frontends.numpy.state.snapshot import Snapshot
from viewstack.frontends.numpy.tracing import LAYOUTS, DetailsNeededError
from viewstack.programs.arguments import STAND_INS, as_argument, check_callable, is_array
from viewstack.programs.structures import flatten, key_of, unflatten
from viewstack.programs.traces import Call, TracedCall, is_row_major

_log = logging.getLogger("viewstack")
_SIGNATURES = 256
# Older traces may hold so many bytes of constants that the newest does not share, or so many times as much as it does.
_OLD_BYTES, _OLD_SHARE = 2**27, 3
_NONE = frozenset[int]()


def jit(
    function: Callable[..., Any], *, executor: Executor | None = None, threads: int | None = None
) -> Callable[..., Any]:
    """A plain NumPy `function`, traced for each signature and then run fused. It is also a decorator.

    Arrays and floats are inputs, also inside tuples, lists and dicts, and it may write its arrays. Other arguments are
    constants of the signature. It is traced again when a global, an attribute or an array that it reaches has changed.
    `executor` and `threads` are as for `gather`, and a call may give them too.

    >>> @vs.jit
    ... def steps(x):
    ...     return np.abs(x[1:] - x[:-1])
    >>> steps(np.array([1, 9, 4]))
    array([8, 5])
    """
    check_callable(function)
    check_placement(executor, threads)
    return _Compiled(function, executor, threads)


# The latest trace of a signature, if that may be used again, or the details that a trace needs.
_Slot = list[TracedCall | frozenset[int] | None]


class _Compiled:
    def __init__(self, function: Callable[..., Any], executor: Executor | None, threads: int | None) -> None:
        update_wrapper(self, function, updated=())
        self._function, self._executor, self._threads = function, executor, threads
        self._latest: Callable[..., _Slot] = lru_cache(maxsize=_SIGNATURES)(lambda *_: [None])
        # The slots that have a trace, by their identity, from the one that was traced first.
        self._slots: dict[int, _Slot] = {}
        self._own: Any = ()
        with suppress(TypeError, ValueError):
            self._own = inspect.signature(function).parameters

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """A keyword that the function itself has is its own."""
        executor = self._executor if "executor" in self._own else kwargs.pop("executor", self._executor)
        threads = self._threads if "threads" in self._own else kwargs.pop("threads", self._threads)
        leaves: list[Any] = []
        structure = flatten((args, kwargs) if kwargs else args, _is_leaf, leaves)
        if not STAND_INS.isdisjoint(map(type, leaves)):
            return self._inside_a_trace(leaves, args, kwargs)
        held = (*args, *kwargs.values()) if kwargs else args
        return self._call(Call(structure, bool(kwargs), leaves, held, executor, threads), _NONE)

    def _inside_a_trace(self, leaves: list[Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """It is traced with the function that calls it. Its results are new, but for an argument that it writes."""
        arrays = {id(leaf): leaf.as_argument() if type(leaf) is Plain else leaf for leaf in leaves}
        versions = {key: array.memory.version for key, array in arrays.items() if type(array) is Traced}
        function = recording_of_any(leaves).stand_in(self._function, True)
        returned = flatten(function(*args, **kwargs), is_array, results := list[Any]())

        def new(result: Any) -> Any:
            is_written = id(result) in versions and arrays[id(result)].memory.version > versions[id(result)]
            return result.copy() if isinstance(result, np.ndarray) and not is_written else result

        return unflatten(returned, map(new, results))

    def _call(self, given: Call, fixed: frozenset[int]) -> Any:
        """The floats at the `fixed` positions among the leaves are constants. With `LAYOUTS`, a trace is told those."""
        arrays, varying, specs = [], [], list[Any]()
        for position, leaf in enumerate(given.leaves):
            if type(leaf) not in FLOATS:
                array = as_argument(leaf, given.executor)
                arrays.append(array)
                specs.append((type(array), array.shape, array.dtype, is_row_major(array) if LAYOUTS in fixed else None))
            elif position in fixed:
                specs.append(key_of(leaf))
            else:
                varying.append(position)
                specs.append(type(leaf))
        try:
            slot = self._latest(given.structure, given.has_keywords, LAYOUTS in fixed, tuple(specs))
        except TypeError as error:
            raise TraceError(
                f"an argument that is not an array must be hashable, as a constant: {error}\n  at {users_line()}"
            ) from None
        latest, state = slot[0], None
        if latest is None or (isinstance(latest, TracedCall) and not all(map(call, latest.checks))):
            self._log_change(latest)
            check_placement(given.executor, given.threads)
            state = given.snapshot(self._function)
            try:
                latest = TracedCall(
                    self._function, given, arrays, given.names(self._own), varying, LAYOUTS in fixed, state
                )
                self._keep(latest, slot, state)
            except DetailsNeededError as error:
                latest = error.positions
        values = latest.tape.run([given.leaves[k] for k in varying]) if isinstance(latest, TracedCall) else latest
        if isinstance(latest, TracedCall) and isinstance(values, list):
            try:
                return latest.run(given, arrays, values)
            except ViewError:
                if state is not None:
                    state.restore()
                raise
        if state is not None:
            state.restore()
        result = self._call(given, fixed | {k if k == LAYOUTS else varying[k] for k in values})
        # Not before now, since the trace may have failed for another cause.
        if values is latest:
            slot[0] = latest
        return result

    def _keep(self, traced: TracedCall, slot: _Slot, state: Snapshot) -> None:
        reason = state.why_not_repeatable()
        slot[0] = None if reason else traced
        if reason:
            _log.info("%s will be traced again in its next call: %s", getattr(self, "__name__", "a function"), reason)
        self._make_room_for(slot)

    def _make_room_for(self, newest: _Slot) -> None:
        """The oldest traces go once their constants are too large."""
        if not isinstance(traced := newest[0], TracedCall):
            return
        held = set(traced.constants)
        room = max(_OLD_BYTES, _OLD_SHARE * sum(constant.nbytes for constant in held))
        slots = [slot for slot in self._slots.copy().values() if slot is not newest and slot[0] is not None]
        for slot in reversed(slots):
            older = slot[0]
            more = set(older.constants if isinstance(older, TracedCall) else ()) - held
            held |= more
            room -= sum(constant.nbytes for constant in more)
            if more and room < 0:
                slot[0] = None
                held -= more
        for slot in slots[:-_SIGNATURES]:
            slot[0] = None
        self._slots = {id(slot): slot for slot in (*slots, newest) if slot[0] is not None}

    def _log_change(self, outdated: TracedCall | None) -> None:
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


def _is_leaf(value: object) -> bool:
    return type(value) in FLOATS or is_array(value)
