"""What a layer keeps in place of its tasks, and how it makes them. A plan grows with the sum of its chunk counts."""

from collections.abc import Mapping, Sequence
from itertools import chain
from math import prod
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import Task, TaskRef

from viewstack.backends.dask.boxes import Boxes, Cuts, Steps
from viewstack.backends.dask.cuts import CutTable, Halos
from viewstack.backends.dask.halos import Chunked, Overlaps
from viewstack.backends.dask.tasks import Assembly, Piece
from viewstack.backends.dask.transfers import Delivery, Senders, Transfers, delivered, keys_of
from viewstack.graph.dtypes import Array, DType
from viewstack.graph.wire import unpack_graph


class ChunkedInput(NamedTuple):
    name: str
    layout: Chunked
    dtype: DType


class PiecePlan(NamedTuple):
    """A task for each piece of a packed graph, between the cuts of `labels` and of the reduced labels in `depth`.

    If it `trims`, the labels are the axes of the result. An input is chunked, a task, or a future.
    """

    name: str
    graph: bytes
    cuts: Cuts
    labels: Sequence[int]
    depth: Sequence[int]
    trims: bool
    inputs: Sequence[Any]
    dtype: DType
    threads: int

    @property
    def counts(self) -> list[int]:
        """The pieces along each axis. All of the depth is one axis."""
        counts = [len(self.cuts[label]) - 1 for label in self.labels]
        return [*counts, prod(len(self.cuts[label]) - 1 for label in self.depth)] if self.depth else counts

    @property
    def _chunked(self) -> dict[int, ChunkedInput]:
        return {number: value for number, value in enumerate(self.inputs) if isinstance(value, ChunkedInput)}

    def table(self, pieces: Array) -> CutTable:
        halos, steps = Halos(unpack_graph(self.graph), self._chunked), self._steps()
        boxes = steps.boxes.take(pieces)
        return halos.of_boxes(boxes) if self.trims else halos.of_steps(steps._replace(boxes=boxes))

    def written(self) -> Boxes:
        """The box of the result that each piece writes in."""
        graph = unpack_graph(self.graph)
        return Halos(graph, ()).reached(graph.nodes[-1].target, self._steps())

    def tasks(self, chunks: Array, written: Boxes | None = None) -> dict[Any, Any]:
        """With `written`, a piece gives that box of the result."""
        graph, table = dict[Any, Any](), self.table(np.arange(prod(self.counts)))
        boxes = dict(table.boxes)
        if written is not None:
            boxes[unpack_graph(self.graph).outputs[0]] = written
        labels = {position: own.labels for position, own in table.steps.items()}
        ranks = {value: len(own.starts) for value, own in boxes.items()}
        dtypes = {number: value.dtype for number, value in self._chunked.items()}
        piece = Piece(self.graph, labels, ranks, self.trims, bool(self.depth), dtypes, self.dtype, self.threads)
        columns = [*(own.boxes for own in table.steps.values()), *boxes.values()]
        if self.trims:
            columns.append(self._steps().boxes)
        deliveries: dict[int, list[Delivery]] = {}
        for name in dict.fromkeys(value.name for value in self._chunked.values()):
            deliveries |= self._read(graph, name, boxes, chunks)
        placements, arguments = [], []
        for number, value in enumerate(self.inputs):
            if number in deliveries:
                placements.append([delivery.placements for delivery in deliveries[number]])
                arguments.append([delivery.parts for delivery in deliveries[number]])
                continue
            if isinstance(value, Task):
                graph[value.key], value = value, TaskRef(value.key)
            arguments.append([[value]] * len(chunks))
        keys, rows = keys_of([self.name], chunks, self.counts), _rows([own.take(chunks) for own in columns])
        for key, row, *given in zip(keys, rows, *placements, *arguments, strict=True):
            parts = chain.from_iterable(given[len(placements) :])
            graph[key] = Task(key, piece, row, tuple(given[: len(placements)]), *parts)
        return graph

    def _read(
        self, graph: dict[Any, Any], array: str, boxes: Mapping[int, Boxes], pieces: Array
    ) -> dict[int, list[Delivery]]:
        """What some pieces get of one array. It is an input for each boundary that it has, and those share bundles."""
        inputs = {number: value for number, value in self._chunked.items() if value.name == array}
        overlaps, count = [Overlaps(value.layout, boxes[k]) for k, value in inputs.items()], prod(self.counts)
        parts = [own.parts(pieces) for own in overlaps]
        if len(pieces) < count:
            chunks = np.concatenate([own.chunk for own in parts])
            parts = [own.parts(own.near(chunks)) for own in overlaps]
        parts = [own._replace(box=own.box + k * count) for k, own in enumerate(parts)]
        box, chunk, in_box, in_chunk, is_whole = map(np.concatenate, zip(*parts, strict=True))
        _, layout, dtype = next(iter(inputs.values()))
        senders = Senders(array, list(map(len, layout.chunks)), dtype.itemsize)
        receivers = np.concatenate([pieces + k * count for k in range(len(inputs))])
        found = delivered(graph, self.name, senders, Transfers(chunk, in_chunk, is_whole, box, in_box), receivers)
        return {number: found[k * len(pieces) : (k + 1) * len(pieces)] for k, number in enumerate(inputs)}

    def _steps(self) -> Steps:
        return Steps.grid(self.cuts, (*self.labels, *self.depth))


def _rows(columns: Sequence[Boxes]) -> list[bytes]:
    """As a `Piece` reads them."""
    fields: list[Array] = []
    for starts, stops, present in columns:
        fields += present, *chain.from_iterable(zip(starts, stops, strict=True))
    return [row.tobytes() for row in np.stack(fields, axis=1).astype(np.int64, copy=False)]


class SumPlan(NamedTuple):
    """A task for each chunk of a value, which adds up what the pieces of its writers put there."""

    name: str
    writers: Sequence[PiecePlan]
    chunks: Sequence[Sequence[int]]

    def tasks(self, chunks: Array) -> dict[Any, Any]:
        graph, dtype, counts = dict[Any, Any](), self.writers[0].dtype, list(map(len, self.chunks))
        addends = []
        for number, writer in enumerate(self.writers):
            writer, boxes = writer._replace(name=f"box-{number}-{self.name}"), writer.written()
            overlaps = Overlaps(Chunked(self.chunks), boxes)
            parts = overlaps.parts(overlaps.near(chunks))
            graph |= writer.tasks(np.unique(parts.box[np.isin(parts.chunk, chunks)]), boxes)
            is_whole = np.bincount(parts.box)[parts.box] == 1
            transfers = Transfers(parts.box, parts.in_box, is_whole, parts.chunk, parts.in_chunk)
            senders = Senders(writer.name, writer.counts, dtype.itemsize)
            addends.append(delivered(graph, self.name, senders, transfers, chunks))
        for key, *deliveries in zip(keys_of([self.name], chunks, counts), *addends, strict=True):
            shape = tuple(lengths[place] for lengths, place in zip(self.chunks, key[1:], strict=True))
            total = Assembly(shape, dtype, b"".join(delivery.placements for delivery in deliveries))
            graph[key] = Task(key, total.add, *(part for delivery in deliveries for part in delivery.parts))
        return graph
