"""`jit`: a program for each signature of a plain NumPy function, and the choice of one at each call."""

import inspect
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from viewstack.backends.foreign import is_dask
from viewstack.backends.overlap import may_overlap
from viewstack.errors import OutOfRangeError, ShapeError
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.floats import FLOATS
from viewstack.frontends.numpy.plain_arrays import Plain, recording_of_any
from viewstack.frontends.numpy.refusals import TraceError, users_line
from viewstack.frontends.numpy.state.places import acts_alike, items_of
from viewstack.frontends.numpy.state.snapshot import Snapshot
from viewstack.frontends.numpy.tracing import LAYOUTS, Argument, DetailsNeededError, Trace, trace
from viewstack.graph.dtypes import Array
from viewstack.ops.lazy import LazyArray
from viewstack.programs.arguments import STAND_INS, as_argument, check_callable, is_array
from viewstack.programs.calling import check_writable
from viewstack.programs.program import Program
from viewstack.programs.structures import containers_in, flatten, key_of, seen_through, unflatten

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


class _Traced(NamedTuple):
    """A trace, which is right while all of its `checks` hold. `reached` are the other arrays that it reads."""

    program: Program
    trace: Trace
    returned: Any
    checks: dict[Callable[[], bool], str]
    reached: list[Array]


class _Call(NamedTuple):
    """The `leaves` of the arguments are their arrays and floats, as they were given."""

    structure: Any
    has_keywords: bool
    leaves: list[Any]
    executor: Executor | None
    threads: int | None

    def arguments(self, leaves: Iterator[Any]) -> tuple[Sequence[Any], Mapping[str, Any]]:
        given = unflatten(self.structure, leaves)
        return given if self.has_keywords else (given, {})


# The latest trace of a signature, if that may be used again, or the details that a trace needs.
_Slot = list[_Traced | frozenset[int] | None]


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
        held = args if not kwargs else (*args, *kwargs.values())
        return self._call(_Call(structure, bool(kwargs), leaves, executor, threads), held, _NONE)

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

    def _call(self, given: _Call, held: Sequence[Any], fixed: frozenset[int]) -> Any:
        """The floats at the `fixed` positions among the leaves are constants. With `LAYOUTS`, a trace is told those.

        `held` are the arguments themselves.
        """
        arrays, varying, specs = [], [], list[Any]()
        for position, leaf in enumerate(given.leaves):
            if type(leaf) not in FLOATS:
                array = as_argument(leaf, given.executor)
                arrays.append(array)
                is_numpy = type(array) is np.ndarray
                is_row_major = (is_numpy and array.flags.c_contiguous) if LAYOUTS in fixed else None
                specs.append((array.shape, array.dtype, is_row_major, is_numpy))
            elif position in fixed:
                specs.append(key_of(leaf))
            else:
                varying.append(position)
                specs.append(type(leaf))
        try:
            latest = self._latest(given.structure, given.has_keywords, tuple(specs))
        except TypeError as error:
            raise TraceError(
                f"an argument that is not an array must be hashable, as a constant: {error}\n  at {users_line()}"
            ) from None
        traced = latest[0]
        if traced is None or (type(traced) is _Traced and not all(map(call, traced.checks))):
            check_placement(given.executor, given.threads)
            self._log_change(traced)
            try:
                traced, is_repeatable = self._trace(given, held, arrays, specs, varying)
                latest[0] = traced if is_repeatable else None
                self._make_room_for(latest)
            except DetailsNeededError as error:
                traced = error.positions
        values = traced.trace.tape.run([given.leaves[k] for k in varying]) if isinstance(traced, _Traced) else traced
        if isinstance(traced, _Traced) and isinstance(values, list):
            return _run(traced, given, arrays, values)
        result = self._call(given, held, fixed | {k if k == LAYOUTS else varying[k] for k in values})
        # Not before now, since the trace may have failed for another cause.
        if values is traced:
            latest[0] = traced
        return result

    def _trace(
        self, given: _Call, held: Sequence[Any], arrays: list[Any], specs: Sequence[Any], varying: list[int]
    ) -> tuple[_Traced, bool]:
        """With whether it may be used again."""
        returned: list[Any] = []
        positions = [k for k, leaf in enumerate(given.leaves) if type(leaf) not in FLOATS]

        def results(stand_in: Callable[..., Any], inputs: list[Traced], floats: list[Any]) -> Sequence[Any]:
            leaves = dict(enumerate(given.leaves)) | dict(zip((*positions, *varying), (*inputs, *floats), strict=True))
            args, kwargs = given._replace(structure=seen_through(given.structure, stand_in)).arguments(
                iter(leaves.values())
            )
            copies = [(copy, items_of(copy)) for copy in containers_in((*args, *kwargs.values()))]
            found: list[Any] = []
            returned[:] = [flatten(stand_in(self._function, True)(*args, **kwargs), is_array, found)]
            _check_no_hidden_arrays(returned[0])
            for copy, items in copies:
                _check_unchanged(copy, items, state)
            _check_not_written([*containers_in(tuple(held)), *arrays], state)
            return found

        state = Snapshot(self._function, *given.arguments(repeat(None)))
        arguments = [Argument(*specs[k]) for k in positions]
        if not state.can_be_restored and any(argument.is_row_major is None for argument in arguments):
            raise DetailsNeededError(frozenset([LAYOUTS]))
        # `type` would tell a float from what stands for it.
        if varying and (not state.can_be_restored or "type" in state.names.identity_tests):
            raise DetailsNeededError(frozenset(range(len(varying))))
        made = trace(results, arguments, [given.leaves[k] for k in varying], state)
        names = self._names_of(given, positions)
        data = made.program._replace(input_names=(*names, "floats")[: len(made.program.shapes)])
        traced = _Traced(Program(data), made, returned[0], state.checks(), state.arrays() if made.written else [])
        if reason := state.why_not_repeatable():
            _log.info("%s will be traced again in its next call: %s", getattr(self, "__name__", "a function"), reason)
        return traced, not reason

    def _names_of(self, given: _Call, positions: Sequence[int]) -> list[str]:
        """For messages: the parameters that are the leaves at these positions."""
        leaves = [object() for _ in given.leaves]
        args, kwargs = given.arguments(iter(leaves))
        named = {id(value): name for name, value in (*zip(self._own, args, strict=False), *kwargs.items())}
        return [named.get(id(leaves[position]), f"array_{k}") for k, position in enumerate(positions)]

    def _make_room_for(self, newest: _Slot) -> None:
        """The oldest traces go once their constants are too large."""
        if not isinstance(traced := newest[0], _Traced):
            return
        held = set(traced.program._data.constants)
        room = max(_OLD_BYTES, _OLD_SHARE * sum(constant.nbytes for constant in held))
        slots = [slot for slot in self._slots.copy().values() if slot is not newest and slot[0] is not None]
        for slot in reversed(slots):
            older = slot[0]
            more = set(older.program._data.constants if isinstance(older, _Traced) else ()) - held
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


def _is_leaf(value: object) -> bool:
    return type(value) in FLOATS or is_array(value)


def _run(traced: _Traced, given: _Call, arrays: list[Any], values: list[Any]) -> Any:
    """`values` are those on the tape."""
    program, (data, results, patches, tape, checking_lines) = traced.program, traced.trace
    outputs: Sequence[Any] = ()
    originals = [leaf for leaf in given.leaves if type(leaf) not in FLOATS] if data.writes or patches else []
    if tape.inputs:
        arrays = [*arrays, np.array([values[position] for position in tape.inputs], np.float64)]
    try:
        if originals:
            _check_writable(traced, originals, arrays)
        if data.graph.outputs:
            outputs = program._run(arrays, None, given.executor, given.threads)
    except ShapeError as error:
        lines = checking_lines if isinstance(error, OutOfRangeError) else [users_line(), *checking_lines]
        raise type(error)(f"{error}\n  at " + "\n  or ".join(lines)) from None
    for argument, key, output in patches:
        arrays[argument][key] = outputs[output]
    leaves = []
    for kind, position in results:
        leaf = (values if kind == "float" else originals if kind == "argument" else outputs)[position]
        leaves.append(leaf[()] if kind == "scalar" and type(leaf) is np.ndarray else leaf)
    return unflatten(traced.returned, iter(leaves))


def _check_writable(traced: _Traced, originals: Sequence[Any], arrays: Sequence[Any]) -> None:
    names = traced.program._data.input_names
    if traced.trace.patches:
        check_writable(arrays, names, traced.trace.written)
    for position in traced.trace.written:
        original, array, name = originals[position], arrays[position], names[position]
        if type(original) is LazyArray or is_dask(original):
            raise ShapeError(f"the function writes {name}, which is lazy: write to a .copy() of it")
        if type(array) is np.ndarray and any(may_overlap(array, other) for other in traced.reached):
            raise ShapeError(f"the function writes {name}, which it also reaches by another name: pass a copy")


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
