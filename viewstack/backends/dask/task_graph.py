"""A graph on chunked inputs as lazy Dask arrays. Each piece of a node depends on just the parts that it reads."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from math import prod
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from viewstack.backends.arrays import Constant, array_of
from viewstack.backends.dask import tasks
from viewstack.backends.dask.chunking import ChunkedOperand, Cuts, aligned, grid, refined
from viewstack.backends.dask.halos import Chunked
from viewstack.backends.dask.tasks import Assembly, Piece, Placement
from viewstack.graph.builder import GraphBuilder
from viewstack.graph.dtypes import Array, DType
from viewstack.graph.layout import Vector
from viewstack.graph.nodes import Graph, Node, Operand
from viewstack.graph.passes import combining, partial_of, rewritten
from viewstack.graph.pieces import Spans, alone, box_of
from viewstack.graph.wire import pack_graph
from viewstack.views.analysis.footprint import Footprint, Ranges
from viewstack.views.construct import whole

# What stands for the size of a chunk in a node with no chunked input.
_DEFAULT_CHUNK_BYTES = 2**21
# A NumPy array up to this size goes to each worker whole, as weights do.
_WHOLE_BYTES = 2**25
# A task costs more than sending this many bytes, so such parts of a chunk, mostly its edges and corners, go together.
_BUNDLED_BYTES = 2**15


def lazy_results(graph: Graph, inputs: Sequence[Any], threads: int) -> list[Any]:
    """An input is a Dask array, a future of a `Constant`, or else an array or a `Constant` that each worker gets."""
    graph = rewritten(graph, _with_one_layer)
    values, dtypes = dict(enumerate(map(_as_value, inputs))), list(graph.dtypes)
    for node in graph.nodes:
        if node is (writers := graph.writers[node.result])[-1]:
            cut = [_cut_up(writer, dtypes, values, threads) for writer in writers]
            shape = graph.shapes[node.result]
            values[node.result] = cut[0].array().reshape(shape) if _is_plain(writers) else _added(cut, shape)
    return [values[value] for value in graph.outputs]


def in_chunks(array: Array, limit: int, hold: Callable[[Any, Array], Any] = lambda _, chunk: chunk) -> Any:
    """The array in chunks of at most `limit` bytes. `da.from_array` would copy it and hash it first."""
    chunks = da.core.normalize_chunks("auto" if array.size else -1, array.shape, limit=limit, dtype=array.dtype)
    name = f"array-{uuid.uuid4().hex}"
    places = zip(np.ndindex(*map(len, chunks)), da.core.slices_from_chunks(chunks), strict=True)
    graph = {(name, *place): hold((name, *place), array[(*box, ...)]) for place, box in places}
    return da.Array(graph, name, chunks, meta=np.empty((0,) * array.ndim, array.dtype))


def _as_value(given: Any) -> Any:
    """One task holds a small array, so Dask sends it to a worker once, and the worker packs it once."""
    if isinstance(given, np.ndarray) and given.nbytes > _WHOLE_BYTES:
        return in_chunks(given, 2 * _DEFAULT_CHUNK_BYTES)
    if not isinstance(given, np.ndarray | Constant):
        return given
    # Dask's token of an array hashes its bytes in memory order and ignores its strides, so the copy is row-major.
    copy = np.array(array_of(given), order="C")
    return Task(f"weights-{tokenize(copy, copy.dtype)}", Constant, copy)


def _with_one_layer(builder: GraphBuilder, node: Node) -> Node:
    """Halos are found through one view. What an operand looks through is computed apart, a chunk at a time."""

    def apart(layer: Operand) -> Operand:
        if not isinstance(inner := layer.source, Operand):
            return layer
        target = builder.target(node.dtype, tuple(range(len(inner.shape))), whole(inner.shape))
        return layer._replace(source=builder.add(Node(target, node.dtype, (inner._replace(labels=target.labels),))))

    return node.with_reads(apart)


def _is_plain(writers: Sequence[Node]) -> bool:
    """Whether the pieces of one node are the chunks of its value."""
    return len(writers) == 1 and not writers[0].accumulates and writers[0].target.reshapes


def _cut_up(node: Node, dtypes: list[DType], values: dict[int, Any], threads: int) -> "_Pieces":
    """Where the pieces cut a reduction, they give a new value of partial results, and another node combines those."""
    pieces = _Pieces(node, dtypes, values, threads)
    depths = [spans for _, spans in grid(pieces.cuts, node.reduced)]
    if len(depths) == 1:
        return pieces
    dtypes.append(node.dtype)
    first = partial_of(node, Operand(number := len(dtypes) - 1, whole(node.target.shape), node.target.labels))
    partials = _Pieces(first, dtypes, values, threads, pieces.cuts)
    values[number] = da.stack([partials.array(depth) for depth in depths], axis=-1)
    return _cut_up(combining(node, number, values[number].shape), dtypes, values, threads)


def _added(writers: Sequence["_Pieces"], shape: Vector) -> Any:
    """Each piece is computed into the box that it reaches, and the boxes are added where they overlap."""
    dtype, limit = writers[0].dtype, max(2**16, *(writer.chunk_bytes for writer in writers))
    layer = _Layer(f"sum-{tokenize([writer.name for writer in writers])}")
    chunks = da.core.normalize_chunks("auto" if prod(shape) else -1, shape, limit=limit, dtype=dtype)
    result, addends = Chunked(chunks), defaultdict[Vector, list[tuple[Placement, Any]]](list)
    for writer in writers:
        for box, summed in writer.boxes(layer):
            for part in result.parts(box):
                addends[part.chunk].append(layer.cut(summed, part.target, part.source, dtype))
    for place in np.ndindex(*map(len, chunks)):
        lengths = tuple(along[k] for along, k in zip(chunks, place, strict=True))
        total = Assembly(lengths, dtype, [placement for placement, _ in addends[place]])
        layer.add((layer.name, *place), total.add, *(part for _, part in addends[place]))
    return layer.array(chunks, dtype)


class _Layer:
    """The tasks of one Dask array."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.tasks: dict[Any, Any] = {}
        self.arrays: dict[str, Any] = {}
        self._bundles: dict[Any, list[Sequence[range]]] = defaultdict(list)

    def add(self, key: Any, function: Any, *arguments: Any) -> Any:
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def cut(self, chunk: Any, source: Sequence[range], target: Sequence[range], dtype: DType) -> tuple[Placement, Any]:
        """The task that takes a part out of a chunk, where the chunk is."""
        if prod(map(len, source)) * dtype.itemsize > _BUNDLED_BYTES:
            ends = (end for cells in source for end in (cells.start, cells.stop))
            return Placement(target, None), self.add((f"halo-{self.name}", *chunk.key, *ends), tasks.cut, chunk, source)
        self._bundles[chunk.key].append(source)
        return Placement(target, len(self._bundles[chunk.key]) - 1), TaskRef((f"halos-{self.name}", *chunk.key))

    def read(self, array: Any, layout: Chunked, box: Ranges | None) -> tuple[Assembly | None, list[Any]]:
        self.arrays[array.name], found = array, []
        for part in () if box is None else layout.parts(box):
            chunk = TaskRef((array.name, *part.chunk))
            if layout.is_whole(part):
                found.append((Placement(part.target, None), chunk))
            else:
                found.append(self.cut(chunk, part.source, part.target, array.dtype))
        shape = (0,) * array.ndim if box is None else tuple(stop - start for start, stop in box)
        return Assembly(shape, array.dtype, [placement for placement, _ in found]), [task for _, task in found]

    def read_whole(self, value: Any) -> tuple[None, list[Any]]:
        if isinstance(value, Task):
            self.tasks[value.key], value = value, TaskRef(value.key)
        return None, [value]

    def array(self, chunks: Sequence[Sequence[int]], dtype: DType) -> Any:
        for key, parts in self._bundles.items():
            self.add((f"halos-{self.name}", *key), tasks.bundle, TaskRef(key), parts)
        graph = HighLevelGraph.from_collections(self.name, self.tasks, dependencies=list(self.arrays.values()))
        return da.Array(graph, self.name, tuple(chunks), meta=np.empty((0,) * len(chunks), dtype))


class _Pieces:
    """A node, cut where the chunks of its operands are."""

    def __init__(
        self, node: Node, dtypes: Sequence[DType], values: dict[int, Any], threads: int, cuts: Cuts | None = None
    ) -> None:
        self._node, self._threads, self.dtype = node, threads, dtypes[node.result]
        self._packed = pack_graph(alone(node, dtypes))
        self._inputs = [values[operand.value] for operand in node.reads if operand.value is not None]
        self._sources: dict[int, ChunkedOperand] = {}
        for k, (operand, value) in enumerate(zip(node.reads, self._inputs, strict=False)):
            if isinstance(value, da.Array):
                self._inputs[k] = value.reshape(-1) if len(operand.view.source) == 1 != value.ndim else value
                self._sources[k] = ChunkedOperand(operand, Footprint(operand.view), value.itemsize)
        self._layouts = {k: Chunked(self._inputs[k].chunks, node.reads[k].boundary) for k in self._sources}
        sizes = [prod(self._inputs[k].chunksize) * source.itemsize for k, source in self._sources.items()]
        # Small chunks of weights are no reason to cut up the result of an image that goes whole.
        whole_sizes = [value.args[0].nbytes // 8 for value in self._inputs if isinstance(value, Task)]
        self.chunk_bytes = max(*sizes, *whole_sizes, 0) if sizes else _DEFAULT_CHUNK_BYTES
        keys = [value.key if isinstance(value, Task) else value for value in self._inputs]
        self.cuts = cuts or self._find_cuts()
        kind = node.reduction or ("scatter" if node.accumulates else "gather")
        self.name = f"{kind}-{tokenize(self._packed, self.dtype, threads, self.cuts, *keys)}"

    def _find_cuts(self) -> Cuts:
        kept, sources = self._node.target.labels, list(self._sources.values())
        cuts = {label: [0, size] for label, size in self._node.sizes.items()}
        for k in sorted(self._sources, key=lambda k: self._inputs[k].nbytes):
            cuts |= {j: edges for j, edges in aligned(self._sources[k], self._inputs[k].chunks).items() if j in kept}
        if _is_plain([self._node]):
            return refined(cuts, kept, self.dtype.itemsize, sources, self.chunk_bytes)
        written = ChunkedOperand(self._node.target, Footprint(self._node.target.view), self.dtype.itemsize)
        return refined(cuts, kept, 0, [*sources, written], self.chunk_bytes)

    def array(self, depth: Spans | None = None) -> Any:
        """With an axis for each label of the target. `depth` is a part of what is reduced."""
        labels, layer = self._node.target.labels, _Layer(self.name + (f"-{tokenize(depth)}" if depth else ""))
        for place, spans in grid(self.cuts, labels):
            self._add(layer, (layer.name, *place), {**spans, **(depth or {})}, {})
        return layer.array([tuple(stop - start for start, stop in pairwise(self.cuts[k])) for k in labels], self.dtype)

    def boxes(self, layer: _Layer) -> Iterator[tuple[Ranges, Any]]:
        """For each piece, the box of the value that it writes in, and the task that gives the box."""
        target, footprint = self._node.target, Footprint(self._node.target.view)
        for place, spans in grid(self.cuts, target.labels):
            if (box := footprint.of(box_of(target, spans))) is not None:
                yield box, self._add(layer, (f"box-{layer.name}-{self.name}", *place), spans, {len(self._inputs): box})

    def _add(self, layer: _Layer, key: Any, spans: Spans, written: dict[int, Ranges | None]) -> Any:
        boxes = {k: source.footprint.of(box_of(source.operand, spans)) for k, source in self._sources.items()}
        reads = [
            layer.read(value, self._layouts[k], boxes[k]) if k in boxes else layer.read_whole(value)
            for k, value in enumerate(self._inputs)
        ]
        assemblies = [assembly for assembly, _ in reads]
        piece = Piece(self._packed, spans, boxes | written, assemblies, self.dtype, self._threads)
        return layer.add(key, piece, *(part for _, parts in reads for part in parts))
