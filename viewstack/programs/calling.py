"""One call of a program: its graph at the sizes of the arrays, and its writes to them and to its own state."""

from collections.abc import Sequence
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
        self._check_writable([*arrays, *(out for out in outs if isinstance(out, np.ndarray))])
        targets = [inputs[number] for number in (self._copied if is_here else self._program.writes)]
        # What `as_input` has wrapped goes back as the user's own array.
        targets = [getattr(target, "tensor", target) for target in targets]
        return run_graph(graph, inputs, [*targets, *outs], executor, threads)[len(targets) :]

    def _check_writable(self, arrays: Sequence[Any]) -> None:
        """A write that another input could see would not come at the time that it does in the model.

        The arrays are the inputs, and then any that are given as `out`.
        """
        names = [*self._program.input_names, *["out"] * len(arrays)]
        writes = {number for number in self._program.writes if number < len(self._program.shapes)}
        plain = {number: array for number, array in enumerate(arrays) if isinstance(array, np.ndarray)}
        for number, array in plain.items():
            if number in writes:
                if not array.flags.writeable:
                    raise ShapeError(f"the program writes {shown(names[number])}, which is read-only")
                check_distinct_elements(array.shape, array.strides, array.itemsize, shown(names[number]))
        for pair in sharing_pairs(plain):
            written, other = sorted(pair, key=lambda number: number not in writes)
            if written in writes:
                raise ShapeError(
                    f"the program writes {shown(names[written])}, which may not share memory with {shown(names[other])}"
                )

    def now(self) -> ProgramData:
        """The program, starting from the state that it has reached."""
        with self._lock:
            constants = (shared_constant(held, copy=True) if type(held) is np.ndarray else held for held in self._held)
            return self._program._replace(constants=tuple(constants))  # type: ignore[arg-type]


def graph_for_this_process(graph: Graph, writes: Sequence[int]) -> tuple[Graph, Sequence[int]]:
    """As `updated_in_place`, unless the graph may run twice, as Winograd's algorithm may, or in parts."""
    graph = replace(graph, reused=True)
    if not writes or has_other_dtypes(graph) or graph.may_use_winograd or graph.time_loops:
        return graph, writes
    return updated_in_place(graph, writes)
