"""A job on chunked inputs as a lazy Dask array. Each piece depends on just the parts of chunks that it reads."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from viewstack.backends.dask import tasks
from viewstack.backends.dask.chunking import ChunkedOperand, Cuts, aligned, grid, refined
from viewstack.backends.dask.halos import Chunked
from viewstack.backends.dask.tasks import Assembly, Piece, Placement
from viewstack.graph.checks import scatter_dtype
from viewstack.graph.job import Array, Constant, DType, Job, array_of, working_dtype
from viewstack.graph.pieces import Spans, box_of, concrete_job, label_sizes
from viewstack.graph.wire import pack_job
from viewstack.views.analysis.footprint import Footprint, Ranges

# What stands for the size of a chunk in a job with no chunked input.
_DEFAULT_CHUNK_BYTES = 2**21
# A NumPy array up to this size goes to each worker whole, as weights do.
_WHOLE_BYTES = 2**25
# A task costs more than sending this many bytes, so such parts of a chunk, mostly its edges and corners, go together.
_BUNDLED_BYTES = 2**15


def lazy_result(job: Job, inputs: Sequence[Any], threads: int) -> Any:
    """An input is a Dask array, a future of a `Constant`, or else an array or a `Constant` that each worker gets."""
    graph = _Graph(concrete_job(job), inputs, threads)
    return graph.scatter() if job.op == "scatter" else graph.compute()


def in_chunks(array: Array, limit: int, hold: Callable[[Any, Array], Any] = lambda _, chunk: chunk) -> Any:
    """The array in chunks of at most `limit` bytes. `da.from_array` would copy it and hash it first."""
    chunks = da.core.normalize_chunks("auto" if array.size else -1, array.shape, limit=limit, dtype=array.dtype)
    name = f"array-{uuid.uuid4().hex}"
    places = zip(np.ndindex(*map(len, chunks)), da.core.slices_from_chunks(chunks), strict=True)
    graph = {(name, *place): hold((name, *place), array[(*box, ...)]) for place, box in places}
    return da.Array(graph, name, chunks, meta=np.empty((0,) * array.ndim, array.dtype))


class _Graph:
    def __init__(self, job: Job, inputs: Sequence[Any], threads: int) -> None:
        self._job, self._threads, self._inputs = job, threads, list(inputs)
        for k, (operand, value) in enumerate(zip(job.operands, inputs, strict=False)):
            if isinstance(value, np.ndarray) and value.nbytes > _WHOLE_BYTES:
                self._inputs[k] = value = in_chunks(value, 2 * _DEFAULT_CHUNK_BYTES)
            if isinstance(value, da.Array) and job.op != "scatter" and len(operand.view.source) == 1 != value.ndim:
                self._inputs[k] = value.reshape(-1)
        self._chunked = {k: value for k, value in enumerate(self._inputs) if isinstance(value, da.Array)}
        sizes = [prod(array.chunksize) * array.itemsize for array in self._chunked.values()]
        # Small chunks of weights are no reason to cut up the result of an image that goes whole.
        whole = [value.nbytes // 8 for value in self._inputs if isinstance(value, np.ndarray)]
        self._chunk_bytes = max(*sizes, *whole, 0) if sizes else _DEFAULT_CHUNK_BYTES
        # Dask's token of an array hashes its bytes in memory order and ignores its strides, so the copy is row-major.
        copies = {
            k: np.array(array_of(value), order="C")
            for k, value in enumerate(self._inputs)
            if isinstance(value, np.ndarray | Constant)
        }
        self._wholes = {k: Task(f"weights-{tokenize(copy, copy.dtype)}", Constant, copy) for k, copy in copies.items()}
        names = [self._wholes[k].key if k in copies else value for k, value in enumerate(self._inputs)]
        self._name = f"{job.op}-{tokenize(pack_job(job), job.dtype, threads, *names)}"
        self._tasks: dict[Any, Any] = {}
        self._bundles: dict[Any, list[Sequence[range]]] = defaultdict(list)

    def compute(self) -> Any:
        job, sizes = self._job, label_sizes(self._job)
        sources = {
            k: ChunkedOperand(job.operands[k], Footprint(job.operands[k].view), array.itemsize)
            for k, array in self._chunked.items()
        }
        cuts = {label: [0, size] for label, size in sizes.items()}
        for k in sorted(sources, key=lambda k: self._chunked[k].nbytes):
            cuts |= {j: edges for j, edges in aligned(sources[k], self._chunked[k].chunks).items() if j in job.labels}
        cuts = refined(cuts, job.labels, job.dtype.itemsize, list(sources.values()), self._chunk_bytes)
        depths = [spans for _, spans in grid(cuts, [label for label in cuts if label not in job.labels])]
        if len(depths) == 1:
            return self._pieces(self._name, job, cuts, {}, sources)
        first = replace(job, dtype=working_dtype(job))
        # Only one partial sum takes the bias.
        others = replace(first, operands=job.operands[:2])
        partials = da.stack(
            [
                self._pieces(f"partial{k}-{self._name}", others if k else first, cuts, depth, sources)
                for k, depth in enumerate(depths)
            ]
        )
        total = getattr(partials, job.op)(axis=0) if job.op in ("max", "min") else partials.sum(axis=0, dtype=float)
        return total.astype(job.dtype)

    def scatter(self) -> Any:
        """Each chunk of values is added into the box that it reaches, and the boxes are added where they overlap."""
        job = replace(self._job, dtype=scatter_dtype(self._job))
        (operand,), values = job.operands, self._chunked[0]
        source = ChunkedOperand(operand, Footprint(operand.view), job.dtype.itemsize)
        cuts = {j: [0, *accumulate(lengths)] for j, lengths in zip(operand.labels, values.chunks, strict=True)}
        cuts = refined(cuts, operand.labels, values.itemsize, [source], self._chunk_bytes)
        self._chunked[0] = values = values.rechunk(_chunks(cuts, operand.labels))
        chunks = da.core.normalize_chunks("auto", job.shape, limit=max(self._chunk_bytes, 2**16), dtype=job.dtype)
        result, packed = Chunked(chunks), pack_job(job)
        addends: dict[tuple[int, ...], list[tuple[Placement, Any]]] = defaultdict(list)
        for place, spans in grid(cuts, operand.labels):
            if (box := source.footprint.of(box_of(operand, spans))) is not None:
                piece = Piece(packed, spans, {0: box}, [None], self._threads)
                summed = self._add((f"box-{self._name}", *place), piece, TaskRef((values.name, *place)))
                for part in result.parts(box):
                    addends[part.chunk].append(self._cut(self._name, summed, part.target, part.source, job.dtype))
        for place in np.ndindex(*map(len, chunks)):
            shape = tuple(lengths[k] for lengths, k in zip(chunks, place, strict=True))
            total = Assembly(shape, job.dtype, [placement for placement, _ in addends[place]])
            self._add((self._name, *place), total.add, *(part for _, part in addends[place]))
        return self._array(self._name, chunks, job.dtype).astype(self._job.dtype)

    def _pieces(self, name: str, job: Job, cuts: Cuts, depth: Spans, sources: dict[int, ChunkedOperand]) -> Any:
        packed, count = pack_job(job), min(len(self._inputs), len(job.operands))
        layouts = {k: Chunked(array.chunks, self._job.operands[k].boundary) for k, array in self._chunked.items()}
        whole = {k: self._whole(k) for k in range(count) if k not in sources}
        for place, spans in grid(cuts, job.labels):
            spans |= depth
            boxes = {k: sources[k].footprint.of(box_of(job.operands[k], spans)) for k in range(count) if k in sources}
            reads = [
                self._read(name, k, layouts[k], boxes[k]) if k in boxes else (None, [whole[k]]) for k in range(count)
            ]
            piece = Piece(packed, spans, boxes, [assembly for assembly, _ in reads], self._threads)
            self._add((name, *place), piece, *(part for _, parts in reads for part in parts))
        return self._array(name, _chunks(cuts, job.labels), job.dtype)

    def _read(self, name: str, number: int, layout: Chunked, box: Ranges | None) -> tuple[Assembly | None, list[Any]]:
        array, found = self._chunked[number], []
        for part in () if box is None else layout.parts(box):
            chunk = TaskRef((array.name, *part.chunk))
            if layout.is_whole(part):
                found.append((Placement(part.target, None), chunk))
            else:
                found.append(self._cut(name, chunk, part.source, part.target, array.dtype))
        shape = (0,) * array.ndim if box is None else tuple(stop - start for start, stop in box)
        return Assembly(shape, array.dtype, [placement for placement, _ in found]), [task for _, task in found]

    def _whole(self, number: int) -> Any:
        """One task holds the array, so Dask sends it to a worker once, and the worker packs it once."""
        if number not in self._wholes:
            return self._inputs[number]
        task = self._wholes[number]
        self._tasks[task.key] = task
        return TaskRef(task.key)

    def _cut(
        self, name: str, chunk: Any, source: Sequence[range], target: Sequence[range], dtype: DType
    ) -> tuple[Placement, Any]:
        """The task that takes a part out of a chunk, where the chunk is."""
        if prod(map(len, source)) * dtype.itemsize > _BUNDLED_BYTES:
            ends = (end for cells in source for end in (cells.start, cells.stop))
            return Placement(target, None), self._add((f"halo-{name}", *chunk.key, *ends), tasks.cut, chunk, source)
        self._bundles[chunk.key].append(source)
        return Placement(target, len(self._bundles[chunk.key]) - 1), TaskRef((f"halos-{name}", *chunk.key))

    def _add(self, key: Any, function: Any, *arguments: Any) -> Any:
        self._tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def _array(self, name: str, chunks: Sequence[Sequence[int]], dtype: DType) -> Any:
        for key, parts in self._bundles.items():
            self._add((f"halos-{name}", *key), tasks.bundle, TaskRef(key), parts)
        layer, self._tasks, self._bundles = self._tasks, {}, defaultdict(list)
        graph = HighLevelGraph.from_collections(name, layer, dependencies=list(self._chunked.values()))
        return da.Array(graph, name, tuple(chunks), meta=np.empty((0,) * len(chunks), dtype))


def _chunks(cuts: Cuts, labels: Sequence[int]) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(stop - start for start, stop in pairwise(cuts[label])) for label in labels)
