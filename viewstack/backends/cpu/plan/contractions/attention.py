"""The plan for attention. A task takes a few queries through every node, so the scores are never stored whole.

In scratch the lanes run along the queries. A reduction over the keys then combines whole vectors, and the keys and
the values are read where they are.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from viewstack.backends.compiling import compiling
from viewstack.backends.cpu import target as targets
from viewstack.backends.cpu.plan.contractions.multiplying import Loops, Strides, bind_micro_kernel
from viewstack.backends.cpu.plan.packing import Packer, TargetWriter
from viewstack.backends.cpu.plan.pipelines.stage_calls import bind_in_scratch
from viewstack.backends.cpu.runtime.calls import KernelCall
from viewstack.backends.cpu.runtime.memory import Argument, Literal, Place, Scratch
from viewstack.backends.cpu.runtime.task_list import TaskList
from viewstack.backends.cpu.sizes import sizes_of
from viewstack.backends.cpu.variants import Variant
from viewstack.graph.dtypes import DType, native
from viewstack.graph.elementwise.expressions import TOTAL
from viewstack.graph.layout import Layout
from viewstack.graph.nodes import Node, Operand
from viewstack.graph.passes import epilogue_of
from viewstack.lowering.attention import Attention, Step
from viewstack.lowering.nest import Nest
from viewstack.lowering.tiling import Box, ceil_div, round_up

# The keys that the second product takes at a time, so that their weights stay in level 1.
_KEYS_AT_ONCE = 96
_CALLS_IN_A_TABLE, _KEPT_TABLES = 4000, 64


class _Tile(NamedTuple):
    """Where a value lies in scratch, with the bytes from one query to the next, and from one row to the next."""

    start: int
    dtype: DType
    across: int
    down: int


class _Reader:
    """The packers of a step's stored operands, and the boxes of its tasks."""

    def __init__(
        self, step: Step, layout: Callable[[int], Layout], argument: Callable[[int], Argument], inner: Sequence[int]
    ) -> None:
        node = self.node = step.node
        self.layouts = [layout(own.value or 0) for own in (*node.reads, node.target)]
        self.nest, labels = Nest(node, self.layouts, as_labelled=True), sorted(node.sizes)
        self.queries, self.keys, self.features = (-1 if own is None else labels.index(own) for own in step[2:])
        self._batch = [labels.index(label) for label in step.batch]
        self.packers = {
            k: Packer(own, self.nest.reads[k], argument(own.value or 0), native(own.dtype(node.dtype)))
            for k, own in enumerate(node.reads)
            if own.value not in inner
        }

    def box(self, matrix: int, queries: range, *whole: int) -> Box:
        """With all of the loops in `whole`."""
        origin, extents = [0] * len(self.nest.extents), [1] * len(self.nest.extents)
        for loop in reversed(self._batch):
            matrix, origin[loop] = divmod(matrix, self.nest.extents[loop])
        origin[self.queries], extents[self.queries] = queries.start, len(queries)
        for loop in (loop for loop in whole if loop >= 0):
            extents[loop] = self.nest.extents[loop]
        return Box(tuple(origin), tuple(extents))

    def strides(self, tile: _Tile, rows: int) -> tuple[int, ...]:
        return tuple({self.queries: tile.across, rows: tile.down}.get(k, 0) for k in range(len(self.nest.extents)))


class FusedAttention:
    """`arguments` are the stored values that it reads, and then the one that it writes."""

    def __init__(self, attention: Attention, layout: Callable[[int], Layout], threads: int) -> None:
        steps, inner = (attention.scoring, *attention.between, attention.mixing), attention.inner
        stored = (own.value or 0 for step in steps for own in step.node.reads if own.value not in inner)
        self.arguments = [*dict.fromkeys(stored), attention.mixing.node.result]
        buffers = {value: Argument(k, layout(value)) for k, value in enumerate(self.arguments)}
        self._readers = [_Reader(step, layout, buffers.__getitem__, inner) for step in steps]
        first, last, target = self._readers[0], self._readers[-1], targets.host()
        self._writer = TargetWriter(last.node, last.nest, [*map(layout, self.arguments)])
        self._dtype, self._room, self._end = first.node.dtype, Scratch(), 0
        self._lanes = target.vector_bytes // self._dtype.itemsize
        self._width, self._zero = sizes_of(target).widths[0] * self._lanes, Place(Literal(bytes(target.vector_bytes)))
        self._queries, self._keys = (first.nest.extents[loop] for loop in (first.queries, first.keys))
        self._tiles = self._place_inner(steps, layout)
        self._packed: dict[tuple[int, int], _Tile] = {}
        self._mixed = self._new(self._dtype, last.nest.extents[last.features])
        self._count = (
            prod(first.node.target.shape) // (self._queries * self._keys) * ceil_div(self._queries, self._width)
        )
        self._each = max(_CALLS_IN_A_TABLE // len(list(self._task(0))), 1)
        self._table = lru_cache(maxsize=_KEPT_TABLES)(
            lambda start: TaskList(lambda k: self._task(start + k), min(self._each, self._count - start), threads)
        )

    def run(self, values: list[Any]) -> None:
        for start in range(0, self._count, self._each):
            with compiling():
                table = self._table(start)
            table.run(values)

    def _new(self, dtype: DType, rows: int, by_query: bool = True) -> _Tile:
        row = dtype.itemsize * (self._width if by_query else 1)
        start, self._end = self._end, self._end + round_up(row * rows, targets.host().vector_bytes)
        return _Tile(start, dtype, dtype.itemsize * by_query, row * (rows > 1))

    def _place_inner(self, steps: Sequence[Step], layout: Callable[[int], Layout]) -> dict[int | None, _Tile]:
        """An elementwise node writes over an operand that no later node reads."""
        last_read = {own.value: k for k, step in enumerate(steps) for own in step.node.reads}
        tiles: dict[int | None, _Tile] = {}
        for k, (node, *_, keys, _) in enumerate(steps[:-1]):
            dtype, wide = layout(node.result).dtype, keys in node.target.labels
            dead = (tiles[own.value] for own in node.reads if own.value in tiles and last_read[own.value] == k)
            fitting = (tile for tile in dead if wide and tile.down and tile.dtype == dtype)
            tiles[node.result] = next(fitting, None) or self._new(dtype, self._keys if wide else 1)
        return tiles

    def _task(self, number: int) -> Iterator[KernelCall]:
        matrix, strip = divmod(number, ceil_div(self._queries, self._width))
        queries, (first, *between, last) = range(self._queries)[strip * self._width :][: self._width], self._readers
        scores = self._tiles[first.node.result]
        panel = yield from self._pack(first, 1, first.box(matrix, queries, first.features), first.features)
        yield from self._multiply(first, matrix, queries, first.keys, first.features, panel, scores)
        yield from self._finish(first, matrix, queries, first.keys, scores)
        for reader in between:
            tiles = yield from self._operands(reader, reader.box(matrix, queries, reader.keys), reader.keys, 0)
            rows = self._keys if reader.keys >= 0 else 1
            yield self._compute(reader.node, [*tiles, self._tiles[reader.node.result]], rows, queries)
        weights = self._tiles[last.node.operands[1].value]
        yield from self._multiply(last, matrix, queries, last.features, last.keys, weights, self._mixed)
        yield from self._finish(last, matrix, queries, last.features, self._mixed)
        box = last.box(matrix, queries, last.features)
        yield from self._writer.write(box, self._place(self._mixed), last.strides(self._mixed, last.features))

    def _place(self, tile: _Tile) -> Place:
        return Place(self._room, tile.start)

    def _pack(self, reader: _Reader, number: int, box: Box, rows: int) -> Generator[KernelCall, None, _Tile]:
        """An operand has one cell along what it does not move along, but for the panel of a product."""
        packer, is_panel = reader.packers[number], reader.node.multiplies and number == 1
        by_query, by_row = (is_panel or (loop >= 0 and packer.access_map.uses(loop)) for loop in (reader.queries, rows))
        if (key := (self._readers.index(reader), number)) not in self._packed:
            self._packed[key] = self._new(packer.dtype, box.extents[rows] if by_row else 1, by_query)
        strides = reader.strides(tile := self._packed[key], rows)
        extents = tuple(extent if stride else 1 for extent, stride in zip(box.extents, strides, strict=True))
        yield from packer.pack(Box(box.origin, extents), self._place(tile), strides)
        return tile

    def _operands(self, reader: _Reader, box: Box, rows: int, first: int) -> Generator[KernelCall, None, list[_Tile]]:
        tiles = []
        for k, operand in list(enumerate(reader.node.reads))[first:]:
            tiles.append(
                (yield from self._pack(reader, k, box, rows)) if k in reader.packers else self._tiles[operand.value]
            )
        return tiles

    def _multiply(
        self, reader: _Reader, matrix: int, queries: range, rows: int, depth: int, b: _Tile, c: _Tile
    ) -> Iterator[KernelCall]:
        box, packer, size = reader.box(matrix, queries[:1], rows, depth), reader.packers[0], self._dtype.itemsize
        height, deep = box.extents[rows], box.extents[depth]
        if not (found := packer.stored == self._dtype and packer.strided(box)):
            if (key := (self._readers.index(reader), 0)) not in self._packed:
                self._packed[key] = self._new(self._dtype, height * deep, False)
            dense = {reader.features: size, reader.keys: size * box.extents[reader.features]}
            found = self._place(self._packed[key]), tuple(dense.get(k, 0) for k in range(len(box.extents)))
            yield from packer.pack(box, *found)
        (a, steps), vectors = found, ceil_div(len(queries), self._lanes)
        each = ceil_div(deep, ceil_div(deep, _KEYS_AT_ONCE))
        for level in range(0, deep, each):
            strides = Strides((steps[rows], steps[depth]), (0, b.down), (c.down * bool(level), 0), (c.down, 0))
            extents, variant = (height, min(each, deep - level)), Variant("sum", self._dtype, "cell")
            kernel = bind_micro_kernel(variant, Loops((), (0,), (1,)), extents, strides, vectors, not level)
            start = self._place(c) if level else self._zero
            yield KernelCall(
                kernel, (a.moved(level * steps[depth]), self._place(b).moved(level * b.down), start, self._place(c))
            )

    def _finish(self, reader: _Reader, matrix: int, queries: range, rows: int, totals: _Tile) -> Iterator[KernelCall]:
        """A product's epilogue, in place."""
        if reader.node.epilogue != TOTAL:
            tiles = yield from self._operands(reader, reader.box(matrix, queries, rows), rows, 2)
            yield self._compute(_epilogue(reader.node), [*tiles, totals, totals], reader.nest.extents[rows], queries)

    def _compute(self, node: Node, tiles: list[_Tile], rows: int, queries: range) -> KernelCall:
        arrays = tuple((tile.dtype, tile.start, tile.down, tile.across) for tile in tiles)
        kernel, table = bind_in_scratch(node, arrays, rows, round_up(len(queries), self._lanes))
        return KernelCall(kernel, (Place(self._room), table))


@lru_cache(maxsize=64)
def _epilogue(node: Node) -> Node:
    return epilogue_of(node, Operand(0, node.target.view, read_as=node.dtype.name))
