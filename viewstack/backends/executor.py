"""The one interface of every back end: compile a graph for some arrays, and then run it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from viewstack.graph.constant import Constant
from viewstack.graph.dtypes import DType
from viewstack.graph.layout import Layout, Vector
from viewstack.graph.nodes import Graph

# The number of inputs. Then for each input and output its dtype, shape and strides, and whether it is a `Constant`.
Signature: TypeAlias = tuple[int, *tuple[tuple[DType, Vector, Vector, bool], ...]]
# It takes inputs and outputs of the signature, of which no output overlaps another array, and gives the results.
Executable: TypeAlias = Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]]


class Executor(ABC):
    """Where work runs: a `ProcessExecutor`, a `DaskExecutor` or a `GpuExecutor`. Pass one as `executor=`.

    It is exported for annotations and `isinstance`. Its methods are private, so it is not for subclassing.

    >>> with vs.ProcessExecutor() as worker:
    ...     isinstance(worker, vs.Executor)
    True
    """

    @abstractmethod
    def _compile(self, graph: Graph, signature: Signature, threads: int | None) -> Executable:
        """Every executor takes NumPy arrays, and writes to them."""

    def _run(self, graph: Graph, inputs: Sequence[Any], outputs: Sequence[Any], threads: int | None) -> Sequence[Any]:
        return self._compile(graph, signature_of(inputs, outputs), threads)(inputs, outputs)

    def _holds(self, array: object) -> bool:
        """Whether this is an array of the executor's own kind, which it takes as it is."""
        return False

    def _run_on_own(self, graph: Graph, inputs: Sequence[Any], like: Sequence[Any]) -> Sequence[Any] | None:
        """New results for inputs of which the first is a tensor, or None to take the general way."""
        return None

    def _own_outputs(self, graph: Graph, arrays: Sequence[Any], outs: Sequence[Any], like: Sequence[Any]) -> Any:
        """Beside such an array, what to give the executable for the user's `outs`, or None for NumPy arrays."""
        return None

    def _with_own_dtypes(self, graph: Graph, like: Sequence[Any]) -> Graph:
        """The graph with the results that this executor gives by default. `like` are the arrays that decide them."""
        return graph


def signature_of(inputs: Sequence[Any], outputs: Sequence[Any]) -> Signature:
    """An output of None, which a lazy executor makes itself, is left out."""
    described = [
        value.described if type(value) is Constant else (value.dtype, value.shape, getattr(value, "strides", ()), False)
        for value in (*inputs, *outputs)
        if value is not None
    ]
    return len(inputs), *described


def layouts_of(signature: Signature) -> tuple[list[Layout], list[Layout], set[int]]:
    """Those of the inputs and of the outputs, and the numbers of the inputs that are constant."""
    count, *arrays = signature
    layouts = [Layout(*array[:3]) for array in arrays]
    return layouts[:count], layouts[count:], {k for k, array in enumerate(arrays) if array[3]}
