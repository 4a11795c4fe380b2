"""A graph on chunked inputs as lazy Dask arrays. A task computes a piece of a value and of those before it."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from math import prod
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.task_spec import Task

from viewstack.backends.arrays import array_of
from viewstack.backends.dask.boxes import Boxes
from viewstack.backends.dask.cuts import is_piecewise
from viewstack.backends.dask.footprints import Footprints
from viewstack.backends.dask.layers import lazy_array
from viewstack.backends.dask.pieces import DEFAULT_CHUNK_BYTES, NodeCuts, Pieces, find_cuts, is_plain
from viewstack.backends.dask.plans import SumPlan
from viewstack.backends.dask.two_stages import combining, partial_of
from viewstack.backends.temporaries import spilled_like
from viewstack.graph.constant import Constant
from viewstack.graph.dtypes import Array
from viewstack.graph.layout import Vector, unbroadcast
from viewstack.graph.nodes import Graph, Node, Operand
from viewstack.graph.passes import with_one_layer
from viewstack.views.construct import whole

# A NumPy array up to this size goes to each worker whole, as weights do.
_WHOLE_BYTES = 2**25
# The values that one task may compute on the way to its own.
_MOST_INNER = 32


def lazy_results(graph: Graph, inputs: Sequence[Any], threads: int) -> list[Any]:
    """An input is a Dask array, a future of a `Constant`, or else an array or a `Constant` that each worker gets."""
    arrays = _Arrays(with_one_layer(graph), list(map(_as_value, inputs)), threads)
    return [arrays.values[value] for value in graph.outputs]


def in_chunks(array: Array, limit: int, hold: Callable[[Any, Array], Any] = lambda _, chunk: chunk) -> Any:
    """The array in chunks of at most `limit` bytes. `da.from_array` would copy it and hash it first."""
    chunks = da.core.normalize_chunks("auto" if array.size else -1, array.shape, limit=limit, dtype=array.dtype)
    name = f"array-{uuid.uuid4().hex}"
    places = zip(np.ndindex(*map(len, chunks)), da.core.slices_from_chunks(chunks), strict=True)
    graph = {(name, *place): hold((name, *place), array[(*box, ...)]) for place, box in places}
    return da.Array(graph, name, chunks, meta=np.empty((0,) * array.ndim, array.dtype))


def detached(given: Any) -> Any:
    """An input of a lazy result, safe from later writes. `lazy_results` itself copies the small ones."""
    if not isinstance(given, np.ndarray) or given.nbytes <= _WHOLE_BYTES:
        return given
    cells = unbroadcast(given)
    copy = spilled_like(cells)
    copy[...] = cells
    return np.broadcast_to(copy, given.shape)


def _as_value(given: Any) -> Any:
    """One task holds a small array, so Dask sends it to a worker once, and the worker packs it once."""
    if isinstance(given, np.ndarray) and given.nbytes > _WHOLE_BYTES:
        return in_chunks(given, 2 * DEFAULT_CHUNK_BYTES)
    if not isinstance(given, np.ndarray | Constant):
        return given
    # Dask's token of an array hashes its bytes in memory order and ignores its strides, so the copy is row-major.
    copy = np.array(array_of(given), order="C")
    return Task(f"weights-{tokenize(copy, copy.dtype)}", Constant, copy)


class _Arrays:
    """The array of each value. While one is pending, that only stands for it, with the chunks that it would have."""

    def __init__(self, graph: Graph, inputs: Sequence[Any], threads: int) -> None:
        self._graph, self._dtypes, self._threads = graph, list(graph.dtypes), threads
        self.values, self._pending = dict(enumerate(inputs)), dict[int, NodeCuts]()
        self._readers = defaultdict[int | None, set[int]](set)
        for node in graph.nodes:
            for operand in node.reads:
                self._readers[operand.value].add(node.result)
        self._order = {node.result: position for position, node in enumerate(graph.nodes)}
        for value in sorted(self._order, key=self._order.__getitem__):
            self._plan(value, graph.writers[value])

    def _plan(self, value: int, writers: Sequence[Node]) -> None:
        cuts = [find_cuts(node, self._dtypes, self.values) for node in writers]
        shape, plain, is_output = self._graph.shapes[value], is_plain(writers), value in self._graph.outputs
        deep = any(len(own.cuts[label]) > 2 for node, own in zip(writers, cuts, strict=True) for label in node.reduced)
        if (plain and is_output) or deep or not is_piecewise(self._graph, value):
            cut = [self._cut_up(node, own, plain) for node, own in zip(writers, cuts, strict=True)]
            self.values[value] = _reshaped(cut[0].array(), shape) if plain else _added(cut, shape)
            return
        largest = max(range(len(writers)), key=lambda k: prod(writers[k].target.shape))
        edges = _edges_in_value(writers[largest].target, cuts[largest], shape)
        chunks = tuple(tuple(stop - start for start, stop in pairwise(own)) for own in edges)
        self.values[value] = da.empty(shape, dtype=self._dtypes[value], chunks=chunks)
        self._pending[value] = NodeCuts(dict(enumerate(edges)), cuts[largest].chunk_bytes)
        if is_output:
            self._make(value)

    def _make(self, wanted: int) -> None:
        """A pending value is computed in tasks of its own, after any others that must be."""
        stack = [wanted]
        while stack:
            value = stack[-1]
            if isinstance(found := self._try(self._graph.writers[value], self._pending[value], True, trims=True), int):
                stack.append(found)
            else:
                self.values[value] = found.array()
                del self._pending[stack.pop()]

    def _pieces(self, node: Node, cuts: NodeCuts, fuses: bool) -> Pieces:
        while isinstance(found := self._try([node], cuts, fuses, trims=False), int):
            self._make(found)
        return found

    def _try(self, writers: Sequence[Node], cuts: NodeCuts, fuses: bool, trims: bool) -> Pieces | int:
        """Or a pending value that must be made first, since other tasks read it too or its halo is too large."""
        nodes, inner = list(writers), {writers[0].result}
        while needed := {own.value for node in nodes for own in node.reads if own.value in self._pending} - inner:
            value = max(needed, key=self._order.__getitem__)
            if not (fuses and self._readers[value] <= inner and len(inner) <= _MOST_INNER):
                return value
            nodes[:0] = self._graph.writers[value]
            inner.add(value)
        pieces = Pieces(nodes, self._dtypes, self.values, self._threads, cuts, trims)
        return pieces if (dear := pieces.find_dear_value()) is None else dear

    def _cut_up(self, node: Node, cuts: NodeCuts, fuses: bool) -> Pieces:
        """Where the pieces cut a reduction, they give partial results, which another node combines."""
        if all(len(cuts.cuts[label]) == 2 for label in node.reduced):
            return self._pieces(node, cuts, fuses)
        self._dtypes.append(node.dtype)
        first = partial_of(node, Operand(number := len(self._dtypes) - 1, whole(node.target.shape), node.target.labels))
        for value in {own.value for own in node.operands} - {own.value for own in node.extras}:
            self._readers[value] = self._readers[value] - {node.result} | {number}
        self.values[number] = self._pieces(first, cuts, fuses).array()
        last = combining(node, number, self.values[number].shape)
        return self._cut_up(last, find_cuts(last, self._dtypes, self.values), fuses)


def _reshaped(array: Any, shape: Vector) -> Any:
    """In one step, Dask only merges axes or splits them."""
    try:
        return array.reshape(shape)
    except NotImplementedError:
        return array.reshape(-1).reshape(shape)


def _edges_in_value(target: Operand, cuts: NodeCuts, shape: Vector) -> list[list[int]]:
    """Along each axis of a value, where the cuts of the label that moves furthest along it fall."""
    footprint, edges = Footprints(target.view), []
    for axis, size in enumerate(shape):
        steps, inside = footprint.steps(axis), []
        if steps:
            main = max(reversed(steps), key=lambda k: abs(steps[k]))
            starts = np.array(cuts.cuts[target.labels[main]][1:-1], np.int64)
            spans = [(starts if k == main else 0, length) for k, length in enumerate(target.shape)]
            rest = footprint.of_each(Boxes.of(spans, np.ones(len(starts), bool)))
            inside = (rest.stops if steps[main] < 0 else rest.starts)[axis, rest.present].tolist()
        edges.append(sorted({0, *inside, size}))
    return edges


def _added(writers: Sequence[Pieces], shape: Vector) -> Any:
    """Each piece is computed into the box that it reaches, and the boxes are added where they overlap."""
    plans, limit = [writer.plan for writer in writers], max(2**16, *(writer.chunk_bytes for writer in writers))
    chunks = da.core.normalize_chunks("auto" if prod(shape) else -1, shape, limit=limit, dtype=plans[0].dtype)
    total = SumPlan(f"sum-{tokenize([plan.name for plan in plans])}", plans, chunks)
    return lazy_array(total, chunks, plans[0].dtype, [array for writer in writers for array in writer.arrays])
