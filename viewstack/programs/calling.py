"""One call of a program: its graph at the sizes of the arrays, and its writes to them and to its own state."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from viewstack.backends.cpu.other_dtypes import has_other_dtypes
from viewstack.backends.dispatch import run_graph
from viewstack.backends.executor import Executor
from viewstack.backends.overlap import check_distinct_elements, sharing_pairs
from viewstack.errors import ShapeError
from viewstack.graph.constant import shared_constant
from viewstack.graph.in_place import updated_in_place
from viewstack.graph.names import shown
from viewstack.graph.nodes import Graph
from viewstack.graph.program_file import ProgramData
from viewstack.locks import ForkSafeLock
from viewstack.programs.binding import Binder


class Caller:
    """A constant that the program writes is its state. That is an array of its own, which one call has at a time."""

    def __init__(self, program: ProgramData) -> None:
        self._program, self._lock = program, ForkSafeLock()
        numbered = list(enumerate(program.constants, len(program.shapes)))
        self._held = [np.array(constant.cells()) if k in program.writes else constant for k, constant in numbered]
        self._has_state = program.has_state
        here, self._copied = graph_for_this_process(program.graph, program.writes)
        self._written = {number for number in program.writes if number < len(program.shapes)}
        self._only_written = _only_written(here, self._written.intersection(self._copied))
        graph, binder = replace(program.graph, reused=True), Binder(program)
        self._bound = lru_cache(maxsize=256)(
            lambda is_here, *arrays: (here if is_here else graph).bound(binder.values(arrays))
        )

    def __call__(
        self, arrays: list[Any], outs: Sequence[Any] | None, executor: Executor | None, threads: int | None
    ) -> Sequence[Any]:
        """The results. `arrays` are as `as_input` gives them, and `outs` has an array or None for each result."""
        outs = (None,) * len(self._program.output_names) if outs is None else outs
        if not self._program.writes:
            graph = self._bound(False, *[(array.shape, array.dtype) for array in arrays])
            return run_graph(graph, arrays + self._held, outs, executor, threads)
        if not self._has_state:
            return self._writing(arrays, outs, executor, threads)
        with self._lock:
            return self._writing(arrays, outs, executor, threads)

    def _writing(
        self, arrays: list[Any], outs: Sequence[Any], executor: Executor | None, threads: int | None
    ) -> Sequence[Any]:
        is_here = executor is None and all(type(array) is np.ndarray for array in arrays)
        graph, inputs = self._bound(is_here, *[(array.shape, array.dtype) for array in arrays]), arrays + self._held
        given = [*arrays, *(out for out in outs if isinstance(out, np.ndarray))]
        check_writable(given, [*self._program.input_names, *["out"] * len(outs)], self._written)
        targets = [inputs[number] for number in (self._copied if is_here else self._program.writes)]
        # What `as_input` has wrapped goes back as the user's own array.
        targets = [getattr(target, "tensor", target) for target in targets]
        for number in self._only_written if is_here else ():
            # With no input in its memory, it is written directly.
            inputs[number] = np.broadcast_to(np.zeros((), arrays[number].dtype), arrays[number].shape)
        return run_graph(graph, inputs, [*targets, *outs], executor, threads)[len(targets) :]

    def now(self) -> ProgramData:
        """The program, starting from the state that it has reached."""
        with self._lock:
            constants = (shared_constant(held, copy=True) if type(held) is np.ndarray else held for held in self._held)
            return self._program._replace(constants=tuple(constants))  # type: ignore[arg-type]


def _only_written(graph: Graph, written: set[int]) -> set[int]:
    """Those of the inputs that it does not read, unless a check of data could stop it halfway."""
    if not written or any(node.is_indexed for node in graph.nodes):
        return set()
    return written.difference(operand.value for node in graph.nodes for operand in node.reads)


def check_writable(arrays: Sequence[Any], names: Sequence[str], written: Collection[int]) -> None:
    """A write that another array could see would not come at the time that it does in the function."""
    plain = {number: array for number, array in enumerate(arrays) if isinstance(array, np.ndarray)}
    for number, array in plain.items():
        if number in written:
            if not array.flags.writeable:
                raise ShapeError(f"the program writes {shown(names[number])}, which is read-only")
            check_distinct_elements(array.shape, array.strides, array.itemsize, shown(names[number]))
    for pair in sharing_pairs(plain):
        first, other = sorted(pair, key=lambda number: number not in written)
        if first in written:
            raise ShapeError(
                f"the program writes {shown(names[first])}, which may not share memory with {shown(names[other])}"
            )


def graph_for_this_process(graph: Graph, writes: Sequence[int]) -> tuple[Graph, Sequence[int]]:
    """As `updated_in_place`, unless the graph may run twice, as Winograd's algorithm may, or in parts."""
    graph = replace(graph, reused=True)
    if not writes or has_other_dtypes(graph) or graph.may_use_winograd or graph.time_loops:
        return graph, writes
    return updated_in_place(graph, writes)
