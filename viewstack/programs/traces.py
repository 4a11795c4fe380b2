"""One trace of a compiled function: making it from a call, and running it for another."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product, repeat
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from viewstack.backends.executor import Executor
from viewstack.backends.foreign import is_dask
from viewstack.backends.overlap import may_overlap
from viewstack.errors import OutOfRangeError, ShapeError
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.floats import FLOATS
from viewstack.frontends.numpy.refusals import TraceError, users_line
from viewstack.frontends.numpy.state.places import acts_alike, items_of
from viewstack.frontends.numpy.state.snapshot import Snapshot
from viewstack.frontends.numpy.tracing import LAYOUTS, Argument, DetailsNeededError, trace
from viewstack.ops.lazy import LazyArray
from viewstack.programs.arguments import is_array
from viewstack.programs.calling import check_writable
from viewstack.programs.program import Program
from viewstack.programs.structures import containers_in, flatten, seen_through, unflatten

# What stands for a float has these, and a float does not.
_PROTOCOLS = frozenset(("__array__", "__array_ufunc__", "__array_function__"))


class Call(NamedTuple):
    """The `leaves` of the arguments are their arrays and floats, as they were given. `held` are the arguments."""

    structure: Any
    has_keywords: bool
    leaves: list[Any]
    held: tuple[Any, ...]
    executor: Executor | None
    threads: int | None

    def arguments(self, leaves: Iterator[Any]) -> tuple[Sequence[Any], Mapping[str, Any]]:
        given = unflatten(self.structure, leaves)
        return given if self.has_keywords else (given, {})

    @property
    def array_positions(self) -> list[int]:
        return [position for position, leaf in enumerate(self.leaves) if type(leaf) not in FLOATS]

    def snapshot(self, function: Callable[..., Any]) -> Snapshot:
        return Snapshot(function, *self.arguments(repeat(None)))

    def names(self, parameters: Iterable[str]) -> list[str]:
        """Those of its arrays, for messages."""
        leaves = [object() for _ in self.leaves]
        args, kwargs = self.arguments(iter(leaves))
        named = {id(value): name for name, value in (*zip(parameters, args, strict=False), *kwargs.items())}
        return [named.get(id(leaves[position]), f"array_{k}") for k, position in enumerate(self.array_positions)]


class TracedCall:
    """It is right for a call of the same signature while all of its `checks` hold, and its `tape` runs."""

    def __init__(
        self,
        function: Callable[..., Any],
        call: Call,
        arrays: Sequence[Any],
        names: Sequence[str],
        varying: Sequence[int],
        knows_layouts: bool,
        state: Snapshot,
    ) -> None:
        """The floats at the `varying` positions among the leaves are inputs too."""

        def results(stand_in: Callable[..., Any], inputs: list[Traced], floats: list[Any]) -> Sequence[Any]:
            leaves = dict(enumerate(call.leaves))
            leaves |= zip((*call.array_positions, *varying), (*inputs, *floats), strict=True)
            args, kwargs = call._replace(structure=seen_through(call.structure, stand_in)).arguments(
                iter(leaves.values())
            )
            copies = [(copy, items_of(copy)) for copy in containers_in((*args, *kwargs.values()))]
            found: list[Any] = []
            self._returned = flatten(stand_in(function, True)(*args, **kwargs), is_array, found)
            _check_no_hidden_arrays(self._returned)
            for copy, items in copies:
                _check_unchanged(copy, items, state)
            _check_not_written([*containers_in(call.held), *arrays], state)
            return found

        if not (state.can_be_restored or knows_layouts):
            raise DetailsNeededError(frozenset([LAYOUTS]))
        tells_floats_apart = "type" in state.names.identity_tests or not _PROTOCOLS.isdisjoint(state.names.attributes)
        if varying and (tells_floats_apart or not state.can_be_restored):
            raise DetailsNeededError(frozenset(range(len(varying))))
        takes_patches = all(type(array) is np.ndarray for array in arrays)
        arguments = [
            Argument(array.shape, array.dtype, is_row_major(array) if knows_layouts else None, takes_patches)
            for array in arrays
        ]
        self._trace = trace(results, arguments, [call.leaves[position] for position in varying], state)
        data, self.tape = self._trace.program, self._trace.tape
        self._names = (*names, "floats")[: len(data.shapes)]
        self._program, self.constants = Program(data._replace(input_names=self._names)), data.constants
        self._written = self._trace.written
        self.checks, self._reached = state.checks(), state.arrays() if self._written else []

    def run(self, call: Call, arrays: list[Any], values: list[Any]) -> Any:
        """`values` are those on the tape."""
        data, results, patches, tape, checking_lines = self._trace
        outputs: Sequence[Any] = ()
        originals = [call.leaves[position] for position in call.array_positions] if self._written else []
        if tape.inputs:
            arrays = [*arrays, np.array([values[position] for position in tape.inputs], np.float64)]
        try:
            if self._written:
                self._check_writable(originals, arrays)
            if data.graph.outputs:
                outputs = self._program._run(arrays, None, call.executor, call.threads)
        except ShapeError as error:
            lines = checking_lines if isinstance(error, OutOfRangeError) else [users_line(), *checking_lines]
            raise type(error)(f"{error}\n  at " + "\n  or ".join(lines)) from None
        for argument, key, output in patches:
            arrays[argument][key] = outputs[output]
        leaves = []
        for kind, position in results:
            leaf = (values if kind == "float" else originals if kind == "argument" else outputs)[position]
            leaves.append(leaf[()] if kind == "scalar" and type(leaf) is np.ndarray else leaf)
        return unflatten(self._returned, iter(leaves))

    def _check_writable(self, originals: Sequence[Any], arrays: Sequence[Any]) -> None:
        """The program checks only what it writes itself, and only against its other inputs."""
        if self._trace.patches:
            check_writable(arrays, self._names, self._written)
        for position in self._written:
            original, array, name = originals[position], arrays[position], self._names[position]
            if type(original) is LazyArray or is_dask(original):
                raise ShapeError(f"the function writes {name}, which is lazy: write to a .copy() of it")
            if type(array) is np.ndarray and any(may_overlap(array, other) for other in self._reached):
                raise ShapeError(f"the function writes {name}, which it also reaches by another name: pass a copy")


def is_row_major(array: Any) -> bool:
    return type(array) is np.ndarray and array.flags.c_contiguous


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
