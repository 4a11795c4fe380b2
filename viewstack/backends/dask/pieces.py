"""Some nodes, cut where the chunks of their operands are. Each piece depends on just the parts that it reads."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import dask.array as da
from dask.base import tokenize
from dask.task_spec import Task

from viewstack.backends.dask.chunking import ChunkedOperand, Cuts, aligned, grid, refined
from viewstack.backends.dask.halos import Chunked
from viewstack.backends.dask.layers import Layer
from viewstack.backends.dask.tasks import Piece
from viewstack.graph.dtypes import DType
from viewstack.graph.nodes import Node, Operand
from viewstack.graph.passes import compacted
from viewstack.graph.pieces import Cut, Spans, box_of
from viewstack.graph.wire import pack_graph
from viewstack.lowering.halos import Halos
from viewstack.views.analysis.footprint import Footprint, Ranges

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
    sources = [ChunkedOperand(own, Footprint(own.view), array.itemsize) for own, array in chunked]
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
        sources, itemsize = [*sources, ChunkedOperand(node.target, Footprint(node.target.view), itemsize)], 0
    # Any index may name any entry of a lookup's table.
    uncut = {label: cuts[label] for label in node.reduced if node.reduction == "lookup"}
    return NodeCuts(refined(cuts, kept, itemsize, sources, chunk_bytes) | uncut, chunk_bytes)


class Pieces:
    """The cuts are those of the last node's labels, or with `box` of that view of all of its value."""

    def __init__(
        self,
        nodes: Sequence[Node],
        dtypes: Sequence[DType],
        values: Mapping[int, Any],
        threads: int,
        cuts: NodeCuts,
        box: Operand | None,
    ) -> None:
        (self._cuts, self.chunk_bytes), self._threads, self._box, last = cuts, threads, box, nodes[-1]
        self._target, self.dtype, self._computed = (
            box or last.target,
            dtypes[last.result],
            list(dict.fromkeys(n.result for n in nodes)),
        )
        self._inputs: list[Any] = []
        self._layouts: dict[int, Chunked] = {}
        numbers, types = dict[object, int](), list(dtypes)

        def as_input(operand: Operand) -> Operand:
            """The box of a chunked array comes with any boundary written in."""
            if operand.value is None or operand.value in self._computed:
                return operand
            chunked = isinstance(value := values[operand.value], da.Array)
            if (key := (operand.value, chunked and (operand.boundary, len(operand.view.source)))) not in numbers:
                numbers[key] = len(types)
                types.append(dtypes[operand.value])
                self._inputs.append(_as_source(operand, value) if chunked else value)
                if chunked:
                    self._layouts[len(self._inputs) - 1] = Chunked(self._inputs[-1].chunks, operand.boundary)
            return operand._replace(source=numbers[key], boundary=None if chunked else operand.boundary)

        own = [node.with_reads(as_input) for node in nodes]
        self._graph = compacted(types, list(numbers.values()), own, [last.result])
        self._halos, self._packed = Halos(self._graph, self._layouts), pack_graph(self._graph)
        keys = [value.key if isinstance(value, Task) else value for value in self._inputs]
        edges = [layout.boundary for layout in self._layouts.values()]
        kind = last.reduction or ("scatter" if last.accumulates else "gather" if last.only_moves else "fused")
        self.name = f"{kind}-{tokenize(self._packed, self.dtype, threads, self._cuts, edges, *keys)}"

    def find_dear_value(self) -> int | None:
        """The last inner value that the tasks would repeat too often, judging by the first task and a middle one."""
        graph, count = self._graph, prod(len(edges) - 1 for edges in self._cuts.values())
        if len(self._computed) == 1:
            return None
        first = {label: (edges[0], edges[1]) for label, edges in self._cuts.items()}
        middle = {label: (edges[len(edges) // 2 - 1], edges[len(edges) // 2]) for label, edges in self._cuts.items()}
        samples = [self._cut(spans).boxes for spans in (first, middle)]
        for number, value in reversed(list(enumerate(self._computed[:-1], graph.inputs))):
            cells = max(prod(stop - start for start, stop in boxes.get(number) or ()) for boxes in samples)
            if cells * count > _MOST_REPEATED * prod(graph.shapes[number]) and cells > self._least_dear(number):
                return value
        return None

    def _least_dear(self, number: int) -> int:
        """Uneven chunks make a piece seem dear that is no larger than a chunk. Totals stand for much more work."""
        reduces = any(node.reduction for node in self._graph.writers[number])
        return 0 if reduces else self.chunk_bytes // max(self._graph.dtypes[number].itemsize, 1)

    def array(self, depth: Spans | None = None) -> Any:
        """With an axis for each label of the target. `depth` is a part of what is reduced."""
        labels, layer = self._target.labels, Layer(self.name + (f"-{tokenize(depth)}" if depth else ""))
        for place, spans in grid(self._cuts, labels):
            cut = self._cut({**spans, **(depth or {})})
            self._add(layer, (layer.name, *place), cut, box_of(self._target, spans) if self._box else None)
        return layer.array([tuple(stop - start for start, stop in pairwise(self._cuts[k])) for k in labels], self.dtype)

    def boxes(self, layer: Layer) -> Iterator[tuple[Ranges, Any]]:
        """For each piece, the box of the value that it writes in, and the task that gives the box."""
        footprint = Footprint(self._target.view)
        for place, spans in grid(self._cuts, self._target.labels):
            if (box := footprint.of(box_of(self._target, spans))) is not None:
                cut = self._cut(spans)
                cut = cut._replace(boxes={**cut.boxes, self._graph.outputs[0]: box})
                yield box, self._add(layer, (f"box-{layer.name}-{self.name}", *place), cut, None)

    def _cut(self, spans: Spans) -> Cut:
        return self._halos.of_box(box_of(self._box, spans)) if self._box else self._halos.of_spans(spans)

    def _add(self, layer: Layer, key: Any, cut: Cut, kept: Ranges | None) -> Any:
        reads = [
            layer.read(value, self._layouts[k], cut.boxes[k]) if k in self._layouts else layer.read_whole(value)
            for k, value in enumerate(self._inputs)
        ]
        piece = Piece(self._packed, cut, kept, [assembly for assembly, _ in reads], self.dtype, self._threads)
        return layer.add(key, piece, *(part for _, parts in reads for part in parts))
