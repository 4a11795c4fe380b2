"""Choosing the values that are stored whole, and for each of those the tiles in which it is computed."""

from collections.abc import Container, Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from viewstack.graph.arena import Arena, place_values
from viewstack.graph.dtypes import Array
from viewstack.graph.layout import Vector
from viewstack.graph.nodes import Node
from viewstack.lowering.pipeline import costs
from viewstack.lowering.pipeline.regions import Boxes, find_regions, tiled_shape
from viewstack.lowering.pipeline.staging import Pipeline

# A tile should take no more cycles than this, so that threads have tiles to share. None may keep more bytes than that.
_TILE_CYCLES, _MOST_BYTES = 2**17, 2**22
_MOST_TILED, _FEW_CELLS = 48, 8
# The share of its time that a tile loses each time that it doubles past the cache.
_SPILL = 0.2
_TILES_AT_ONCE = 2**12


class Group(NamedTuple):
    """A stored value, those that its tiles compute in scratch, the last first, and the tiles along each axis."""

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
        return (self.tiles(np.arange(k, min(k + _TILES_AT_ONCE, count))) for k in range(0, count, _TILES_AT_ONCE))


def _tiles(shape: Vector, counts: Array, places: Array) -> Boxes:
    length, longer = np.divmod(np.array(shape, np.int64), counts)
    low, stop = (k * length + np.minimum(k, longer) for k in (places, places + 1))
    return Boxes(low, stop - 1, np.ones(len(places), bool))


class Scratch(NamedTuple):
    """For each value of a group, a shape that holds its box in every tile, and the mean bytes of that box."""

    boxes: dict[int, Vector]
    mean_bytes: dict[int, float]
    arena: Arena


def plan_scratch(pipeline: Pipeline, group: Group) -> Scratch:
    largest, cells = dict[int, Array](), dict[int, float]()
    for tiles in group.batches():
        for value, own in find_regions(pipeline, group.root, group.tiled, tiles).cells.items():
            largest[value] = np.maximum(own.extents.max(axis=0), largest.get(value, 0))
            cells[value] = cells.get(value, 0) + own.cells.sum() / prod(group.counts)
    boxes, sizes = (
        {k: tuple(box.tolist()) for k, box in largest.items()},
        {k: pipeline.values[k].dtype.itemsize for k in cells},
    )
    # One more byte gives a value with no cells an address too.
    arena = place_values(_uses(pipeline, group), {k: prod(box) * sizes[k] + 1 for k, box in boxes.items()})
    return Scratch(boxes, {k: cells[k] * sizes[k] for k in cells}, arena)


def _uses(pipeline: Pipeline, group: Group) -> list[list[int]]:
    """For each value in turn, it and those that it reads."""
    return [[value, *pipeline.sources(value)] for value in (*group.tiled[::-1], group.root)]


class Grouping:
    """`groups` has one for each value with stages that is stored. Those that are `deep` may cut their reductions.

    The `margins` are so thin that they compute what they need again, whatever it is.
    """

    def __init__(self, pipeline: Pipeline, deep: Container[int], margins: Container[int], tile_bytes: int) -> None:
        self._pipeline, self._deep, self._margins, self._tile_bytes = pipeline, deep, margins, tile_bytes
        self._order = {step: k for k, step in enumerate(pipeline.steps) if isinstance(step, int)}
        self._readers: dict[int | None, set[int]] = {}
        for value in (value for value in self._order if value not in margins):
            for source in self._pipeline.sources(value):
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

    def _upstream(self, root: int) -> Vector:
        """The values before it that are not stored, the last first."""
        found, pending = list[int](), self._pipeline.sources(root) - self._stored
        while pending:
            pending.remove(value := max(pending, key=self._order.__getitem__))
            if len(found) < _MOST_TILED:
                found.append(value)
                pending |= self._pipeline.sources(value) - self._stored
            else:
                self._stored.add(value)
        return tuple(found)

    def _group(self, root: int) -> Group:
        shape = tiled_shape(self._pipeline, root) if self._pipeline.stages[root] else ()
        while True:
            tiled = self._upstream(root)
            shared = (value for value in tiled if root not in self._margins and self._readers[value] - {root, *tiled})
            unwanted = next((value for value in shared if not self._is_cheap(value)), None)
            if unwanted is None:
                group, unwanted = self._search(Group(root, tiled, shape, (1,) * len(shape)))
            if unwanted is None and (unwanted := self._too_large(group)) is None:
                return group
            self._stored.add(unwanted)

    def _too_large(self, group: Group) -> int | None:
        """The search looks at a tile in the middle. One at an edge may need much more, where a boundary wraps round."""
        boxes, means, arena = plan_scratch(self._pipeline, group)
        sizes = {k: prod(boxes[k]) * self._pipeline.values[k].dtype.itemsize for k in group.tiled if k in boxes}
        uneven = (value for value, size in sizes.items() if size > max(3 * means[value], self._tile_bytes))
        return next(uneven, max(sizes, key=sizes.__getitem__) if arena.size > _MOST_BYTES else None)

    def _is_cheap(self, value: int) -> bool:
        """Whether a value that several groups read is computed by each. A sum of floats could differ in one."""
        stages = [stage for own in (value, *self._upstream(value)) for stage in self._pipeline.stages[own]]
        if any(stage.node.reduction in ("sum", "prod") and stage.node.dtype.kind == "f" for stage in stages):
            return False
        cycles = sum(costs.cycles(self._pipeline, stage, np.array([stage.extents]), False)[0] for stage in stages)
        return bool((len(self._readers[value]) - 1) * cycles < costs.of_storing(self._pipeline.values[value]))

    def _search(self, group: Group) -> tuple[Group, int | None]:
        """Halve a tile until it fits the cache. This stops at a value that its halo makes too dear, and gives that."""
        pipeline, stages, deep = self._pipeline, self._pipeline.stages[group.root], group.root in self._deep
        cuttable = stages[0].kept if len(stages) == 1 and not deep else len(group.shape)
        least, allowed = np.inf, dict[int, float]()
        while stages:
            # Each option is judged by a tile in its middle. The first is the one that stands.
            options = [group.counts, *_halvings(group, cuttable)]
            counts = np.array(options, np.int64).reshape(len(options), -1)
            regions = find_regions(pipeline, group.root, group.tiled, _tiles(group.shape, counts, counts // 2))
            tiles, work = counts.prod(axis=1, dtype=np.float64), dict.fromkeys(group.tiled, np.zeros(len(options)))
            for stage, steps in regions.steps.items():
                own = costs.cycles(pipeline, stage, steps.extents, deep and stage is stages[0]) * tiles
                work[stage.node.result] = work.get(stage.node.result, 0) + own
            allowed = allowed or {k: 2 * work[k][0] + costs.of_storing(pipeline.values[k]) for k in group.tiled}
            if dear := [value for value in group.tiled if work[value][0] > allowed[value]]:
                return group, dear[0]
            sizes = costs.bytes_in_use(pipeline, _uses(pipeline, group), regions) + np.ones(len(options))
            total = work[group.root] + sum(np.minimum(work[value], allowed[value]) for value in group.tiled)
            total *= 1 + _SPILL * np.log2(np.maximum(sizes / self._tile_bytes, 1))
            if len(options) == 1 or (sizes[0] <= self._tile_bytes and total[0] <= _TILE_CYCLES * tiles[0]):
                break
            best, least = 1 + int(np.argmin((total * sizes**0.1)[1:])), min(least, total[0])
            if total[best] > 1.15 * least and sizes[0] <= _MOST_BYTES / 2:
                break
            group = group._replace(counts=options[best])
        return group, None


def _halvings(group: Group, axes: int) -> Sequence[Vector]:
    """Axes of a few cells in all, such as colours, share cache lines. They are cut last."""
    uncut = [k for k in range(axes) if group.counts[k] < group.shape[k]]
    chosen = [k for k in uncut if prod(group.shape[k:axes]) > _FEW_CELLS] or uncut
    return [(*group.counts[:k], min(2 * group.counts[k], group.shape[k]), *group.counts[k + 1 :]) for k in chosen]
