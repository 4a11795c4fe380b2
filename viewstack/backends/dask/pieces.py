"""Some nodes, cut where the chunks of their operands are. Each piece depends on just the parts that it reads."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.task_spec import Task

from viewstack.backends.dask.boxes import Cuts
from viewstack.backends.dask.chunking import ChunkedOperand, aligned, refined
from viewstack.backends.dask.footprints import Footprints
from viewstack.backends.dask.halos import Chunked
from viewstack.backends.dask.layers import lazy_array
from viewstack.backends.dask.plans import ChunkedInput, PiecePlan
from viewstack.graph.dtypes import DType
from viewstack.graph.nodes import Node, Operand
from viewstack.graph.passes import compacted
from viewstack.graph.wire import pack_graph

# What stands for the size of a chunk in a node with no chunked input.
DEFAULT_CHUNK_BYTES = 2**21
# The tasks may between them compute a value this many times over, halos included.
_MOST_REPEATED = 3


class NodeCuts(NamedTuple):
    cuts: Cuts
    chunk_bytes: int


def is_plain(writers: Sequence[Node]) -> bool:
    """Whether the pieces of one node are the chunks of its value."""
    return len(writers) == 1 and not writers[0].accumulates and writers[0].target.reshapes


def _as_source(operand: Operand, array: Any) -> Any:
    return array.reshape(-1) if len(operand.view.source) == 1 != array.ndim else array


def find_cuts(node: Node, dtypes: Sequence[DType], values: Mapping[int, Any]) -> NodeCuts:
    given = [(own, values[own.value]) for own in node.reads if own.value is not None]
    chunked = sorted(
        ((own, _as_source(own, value)) for own, value in given if isinstance(value, da.Array)),
        key=lambda pair: pair[1].nbytes,
    )
    sources = [ChunkedOperand(own, Footprints(own.view), array.itemsize) for own, array in chunked]
    sizes = [prod(array.chunksize) * array.itemsize for _, array in chunked]
    # Small chunks of weights are no reason to cut up the result of an image that goes whole.
    whole_sizes = [value.args[0].nbytes // 8 for _, value in given if isinstance(value, Task)]
    chunk_bytes = max(*sizes, *whole_sizes, 0) if sizes else DEFAULT_CHUNK_BYTES
    kept, itemsize = node.target.labels, dtypes[node.result].itemsize
    cuts = {label: [0, size] for label, size in node.sizes.items()}
    for source, (_, array) in zip(sources, chunked, strict=True):
        cuts |= {label: edges for label, edges in aligned(source, array.chunks).items() if label in kept}
    # The taps of a stencil read one box between them.
    sources = list({(own.operand.value, own.operand.labels): own for own in sources}.values())
    if not is_plain([node]):
        sources, itemsize = [*sources, ChunkedOperand(node.target, Footprints(node.target.view), itemsize)], 0
    # Any index may name any entry of a lookup's table.
    uncut = {label: cuts[label] for label in node.reduced if node.reduction == "lookup"}
    return NodeCuts(refined(cuts, kept, itemsize, sources, chunk_bytes) | uncut, chunk_bytes)


class Pieces:
    """The cuts are those of the last node's labels, or if it `trims`, of the axes of its value."""

    def __init__(
        self,
        nodes: Sequence[Node],
        dtypes: Sequence[DType],
        values: Mapping[int, Any],
        threads: int,
        cuts: NodeCuts,
        trims: bool,
    ) -> None:
        self.chunk_bytes, last = cuts.chunk_bytes, nodes[-1]
        self._computed = list(dict.fromkeys(node.result for node in nodes))
        self.arrays: list[Any] = []
        inputs: list[Any] = []
        numbers, types = dict[object, int](), list(dtypes)

        def as_input(operand: Operand) -> Operand:
            """The box of a chunked array comes with any boundary written in."""
            if operand.value is None or operand.value in self._computed:
                return operand
            chunked = isinstance(value := values[operand.value], da.Array)
            if (key := (operand.value, chunked and (operand.boundary, len(operand.view.source)))) not in numbers:
                numbers[key] = len(types)
                types.append(dtypes[operand.value])
                if chunked:
                    self.arrays.append(array := _as_source(operand, value))
                    value = ChunkedInput(array.name, Chunked(array.chunks, operand.boundary), array.dtype)
                inputs.append(value)
            return operand._replace(source=numbers[key], boundary=None if chunked else operand.boundary)

        own = [node.with_reads(as_input) for node in nodes]
        self._graph = compacted(types, list(numbers.values()), own, [last.result])
        packed, dtype = pack_graph(self._graph), dtypes[last.result]
        keys = [value.key if isinstance(value, Task) else _key_of(value) for value in inputs]
        edges = {label: np.array(own) for label, own in cuts.cuts.items()}
        kind = last.reduction or ("scatter" if last.accumulates else "gather" if last.only_moves else "fused")
        name = f"{kind}-{tokenize(packed, dtype, threads, edges, trims, *keys)}"
        labels = tuple(cuts.cuts) if trims else last.target.labels
        depth = () if trims else tuple(label for label in last.reduced if len(cuts.cuts[label]) > 2)
        self.plan = PiecePlan(name, packed, cuts.cuts, labels, depth, trims, inputs, dtype, threads)

    def find_dear_value(self) -> int | None:
        """The last inner value that the tasks would repeat too often, judging by the first task and a middle one."""
        if len(self._computed) == 1:
            return None
        graph, counts = self._graph, [len(self.plan.cuts[k]) - 1 for k in (*self.plan.labels, *self.plan.depth)]
        middle = np.ravel_multi_index(tuple((count - 1) // 2 for count in counts), counts) if counts else 0
        samples = self.plan.table(np.array([0, middle])).boxes
        for number, value in reversed(list(enumerate(self._computed[:-1], graph.inputs))):
            cells = samples[number].cells.max() if number in samples else 0
            if cells * prod(counts) > _MOST_REPEATED * prod(graph.shapes[number]) and cells > self._least_dear(number):
                return value
        return None

    def _least_dear(self, number: int) -> int:
        """Uneven chunks make a piece seem dear that is no larger than a chunk. Totals stand for much more work."""
        reduces = any(node.reduction for node in self._graph.writers[number])
        return 0 if reduces else self.chunk_bytes // max(self._graph.dtypes[number].itemsize, 1)

    def array(self) -> Any:
        """With an axis for each label of the target, and where the pieces cut a reduction, one for its parts."""
        plan = self.plan
        chunks = [tuple(stop - start for start, stop in pairwise(plan.cuts[label])) for label in plan.labels]
        if plan.depth:
            chunks.append((1,) * plan.counts[-1])
        return lazy_array(plan, chunks, plan.dtype, self.arrays)


def _key_of(value: Any) -> Any:
    return (value.name, value.layout.boundary) if isinstance(value, ChunkedInput) else value
