"""Choosing the values that are stored whole, and for each of those the tiles in which it is computed."""

from collections.abc import Container, Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from viewstack.graph.dtypes import Array
from viewstack.graph.layout import Vector
from viewstack.graph.nodes import Node
from viewstack.lowering.pipeline.regions import Boxes, Regions, find_regions, tiled_shape
from viewstack.lowering.pipeline.stages import Stage
from viewstack.lowering.pipeline.staging import Pipeline

# A tile should take no more cycles than this, so that threads have tiles to share. None may keep more bytes than that.
_TILE_CYCLES, _MOST_BYTES = 2**17, 2**22
_MOST_TILED = 48
# A value of this size is stored only if that saves much work.
_LARGE_BYTES = 2**22
TILES_AT_ONCE = 2**12


class Group(NamedTuple):
    """A stored value, those that each of its tiles computes in scratch, the last first, and the tiles along each axis."""

    root: int
    tiled: Vector
    shape: Vector
    counts: Vector

    def tiles(self, numbers: Array) -> Boxes:
        """They count in row-major order, and differ in length by one at most."""
        counts = self.counts or (1,)
        places = np.array(np.unravel_index(numbers, counts))[: len(self.counts)].T
        return _tiles(self.shape, np.array(self.counts, np.int64), places)

    def batches(self) -> Iterator[Boxes]:
        count = prod(self.counts)
        return (self.tiles(np.arange(k, min(k + TILES_AT_ONCE, count))) for k in range(0, count, TILES_AT_ONCE))


def _tiles(shape: Vector, counts: Array, places: Array) -> Boxes:
    length, longer = np.divmod(np.array(shape, np.int64), counts)
    low, stop = (k * length + np.minimum(k, longer) for k in (places, places + 1))
    return Boxes(low, stop - 1, np.ones(len(places), bool))


def largest_boxes(pipeline: Pipeline, group: Group) -> dict[int, Vector]:
    """For each value in scratch, a shape that holds its box in every tile."""
    found: dict[int, Array] = {}
    for tiles in group.batches():
        for value, cells in find_regions(pipeline, group.root, group.tiled, tiles).cells.items():
            found[value] = np.maximum(cells.extents.max(axis=0), found.get(value, 0))
    return {value: tuple(shape.tolist()) for value, shape in found.items()}


class Grouping:
    """`groups` has one for each value with stages that is stored. Those that are `deep` may cut their reductions."""

    def __init__(self, pipeline: Pipeline, deep: Container[int], tile_bytes: int) -> None:
        self._pipeline, self._deep, self._tile_bytes = pipeline, deep, tile_bytes
        self._order = {step: k for k, step in enumerate(pipeline.steps) if isinstance(step, int)}
        self._readers: dict[int | None, set[int]] = {}
        for value in self._order:
            for source in self._sources(value):
                self._readers.setdefault(source, set()).add(value)
        self._stored = {*pipeline.layouts, *(value for value in self._order if value in deep)}
        self._stored.update(
            operand.value
            for step in pipeline.steps
            if isinstance(step, Node)
            for operand in step.reads
            if operand.value is not None
        )
        self.groups = {root: self._group(root) for root in reversed(self._order) if root in self._stored}

    def _sources(self, value: int) -> set[int]:
        return {read.value for stage in self._pipeline.stages[value] for read in stage.reads if read.value is not None}

    def _upstream(self, root: int) -> Vector:
        """The values before it that are not stored, the last first."""
        found, pending = list[int](), self._sources(root) - self._stored
        while pending:
            pending.remove(value := max(pending, key=self._order.__getitem__))
            if len(found) < _MOST_TILED:
                found.append(value)
                pending |= self._sources(value) - self._stored
            else:
                self._stored.add(value)
        return tuple(found)

    def _group(self, root: int) -> Group:
        shape = tiled_shape(self._pipeline, root) if self._pipeline.stages[root] else ()
        while True:
            tiled = self._upstream(root)
            shared = (value for value in tiled if not self._readers[value] <= {root, *tiled})
            unwanted = next((value for value in shared if not self._is_cheap(value)), None)
            if unwanted is None:
                group, unwanted = self._search(Group(root, tiled, shape, (1,) * len(shape)))
            if unwanted is None:
                sizes = largest_boxes(self._pipeline, group).items()
                large = (k for k, box in sizes if prod(box) * self._pipeline.values[k].dtype.itemsize > _MOST_BYTES)
                if (unwanted := min(large, key=tiled.index, default=None)) is None:
                    return group
            self._stored.add(unwanted)

    def _is_cheap(self, value: int) -> bool:
        """Whether a value that several groups read is computed by each. A sum of floats might round otherwise in one."""
        stages = [stage for own in (value, *self._upstream(value)) for stage in self._pipeline.stages[own]]
        if any(stage.node.reduction in ("sum", "prod") and stage.node.dtype.kind == "f" for stage in stages):
            return False
        cycles = sum(self._cycles(stage, np.array([stage.extents]))[0] for stage in stages)
        return bool((len(self._readers[value]) - 1) * cycles < self._cost_of_storing(value))

    def _cost_of_storing(self, value: int) -> float:
        size = self._pipeline.values[value].nbytes
        return size * (3 if size > _LARGE_BYTES else 0.3)

    def _cycles(self, stage: Stage, extents: Array) -> Array:
        """A short row wastes lanes, and memory is slow to start on each."""
        (body, epilogue, widest), lanes = stage.costs, self._pipeline.lanes[stage]
        cells, results = (extents[:, :stop].prod(axis=1, dtype=np.float64) for stop in (None, stage.kept))
        row = np.maximum(extents[:, lanes.loops].prod(axis=1, dtype=np.float64), 1)
        rows = (results if lanes.loops < (stage.kept,) else cells) / row
        vectors = (cells * body * (1 + 16 / row) + results * (epilogue + 2)) * widest / 64
        return np.asarray(vectors + 100 * (rows + (cells > 0)))

    def _bytes(self, group: Group, regions: Regions) -> Array:
        """What a tile keeps in the cache: its scratch, and about as much as its largest stage reads from memory."""
        values, found = self._pipeline.values, [np.zeros(1)]
        for stage, steps in regions.steps.items():
            for reference, matrix in zip(
                (*stage.reads, stage.write)[-len(stage.matrices) :], stage.matrices, strict=True
            ):
                if reference.value is not None and reference.value not in group.tiled:
                    spans = (steps.extents - 1) @ np.abs(matrix[:, :-1].T) + 1
                    moved = steps.extents[:, matrix[:, :-1].any(axis=0)].prod(axis=1, dtype=np.float64)
                    cells = np.minimum(spans.prod(axis=1, dtype=np.float64), moved)
                    found = [np.maximum(found[0], cells * values[reference.value].dtype.itemsize)]
        return sum((cells.cells * values[value].dtype.itemsize for value, cells in regions.cells.items()), found[0])

    def _search(self, group: Group) -> tuple[Group, int | None]:
        """Halve a tile until it fits the cache. This stops at a value that its halo makes too dear, and gives that."""
        stages, allowed = self._pipeline.stages[group.root], dict[int, float]()
        cuttable = stages[0].kept if len(stages) == 1 and group.root not in self._deep else len(group.shape)
        while stages:
            options = [group.counts, *_halvings(group, cuttable)]
            counts = np.array(options, np.int64).reshape(len(options), -1)
            regions = find_regions(self._pipeline, group.root, group.tiled, _tiles(group.shape, counts, counts // 2))
            tiles, work = counts.prod(axis=1, dtype=np.float64), dict[int, Array]()
            for stage, steps in regions.steps.items():
                work[stage.node.result] = work.get(stage.node.result, 0) + self._cycles(stage, steps.extents) * tiles
            allowed = allowed or {
                k: 2 * own[0] + self._cost_of_storing(k) + 5e4 for k, own in work.items() if k != group.root
            }
            if (
                dear := next((k for k in group.tiled if k in work and work[k][0] > allowed.get(k, np.inf)), None)
            ) is not None:
                return group, dear
            total = sum(np.minimum(own, allowed.get(value, np.inf)) for value, own in work.items()) + 0 * tiles
            sizes = self._bytes(group, regions) + 0 * tiles
            if len(options) == 1 or (sizes[0] <= self._tile_bytes and total[0] <= _TILE_CYCLES * tiles[0]):
                break
            best = 1 + int(np.argmin((total * (sizes + 1) ** 0.1)[1:]))
            if total[best] > 1.1 * total[0] and sizes[0] <= _MOST_BYTES / 2:
                break
            group = group._replace(counts=options[best])
        return group, None


def _halvings(group: Group, axes: int) -> Sequence[Vector]:
    return [
        (*group.counts[:k], min(2 * count, size), *group.counts[k + 1 :])
        for k, (count, size) in enumerate(zip(group.counts[:axes], group.shape, strict=False))
        if count < size
    ]
