"""Reading an operand one tile at a time."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from math import prod

import numpy as np

from viewstack.errors import ShapeError
from viewstack.jobs.job import DType
from viewstack.kernels.band import Band, Vector, find_band
from viewstack.kernels.cpu.copying import copy
from viewstack.kernels.cpu.memory import Memory, Region, reach, scratch
from viewstack.kernels.evaluate import Evaluator
from viewstack.kernels.layout import Layout, dot, row_major_strides
from viewstack.kernels.nest import Loop, as_affine
from viewstack.views.indexing import Access

# A band also holds the cells that a step skips. Past this many times its tile's size, gathering is cheaper.
_SPARSEST_BAND = 16

Recipe = Callable[[Memory], Region]


class Reader:
    """Gives a tile of an operand as a strided region, with one axis per loop.

    The region is the array itself if the tile is affine and has no padding, a band if its real cells form a box,
    and otherwise the tile gathered cell by cell. A `staged` reader always gives scratch of the working dtype.
    """

    def __init__(
        self, read: Access, loops: Sequence[Loop], layout: Layout, dtype: DType, fill: bytes, *, staged: bool = False
    ) -> None:
        if len(fill) not in (0, dtype.itemsize):
            raise ShapeError(f"a fill of {len(fill)} bytes is not one {dtype}")
        self._affine = as_affine(read, loops)
        self._evaluator = Evaluator(read, loops)
        self._source, self._dtype, self._staged = layout, dtype, staged
        self._unit = layout.unit
        self._fill = np.frombuffer(fill or bytes(dtype.itemsize), dtype).reshape(())
        self._slot = "staged" if staged else "passing"
        self._band = lru_cache(maxsize=32)(self._find_band)
        self._recipe = lru_cache(maxsize=256)(self._find_recipe)

    def read(self, memory: Memory, origin: Vector, extents: Vector) -> Region:
        """The tile. It lasts until this thread's next read by a reader of the same kind."""
        return self._recipe(origin, extents)(memory)

    def footprint(self, extents: Vector) -> int:
        """The bytes of scratch that a tile of this shape takes."""
        band = self._band(extents)
        return (prod(extents) if band is None else band.size) * self._dtype.itemsize

    def _find_band(self, extents: Vector) -> Band | None:
        band = self._affine and find_band(self._affine, extents)
        return band if band and band.size <= _SPARSEST_BAND * prod(extents) else None

    def _find_recipe(self, origin: Vector, extents: Vector) -> Recipe:
        band = self._band(extents)
        if band is None or self._affine is None:
            return partial(self._gather, origin, extents)
        real = band.transfer(origin)
        padded = real is None or real.shape != band.shape
        if not padded and not self._staged:
            steps = [step[0] for step in self._affine.steps]
            offset = (self._affine.constant[0] + dot(origin, steps)) * self._unit
            return partial(Region, offset=offset, layout=self._in_source(extents, steps))
        itemsize = self._dtype.itemsize
        whole, tile = self._in_scratch((band.size,), (1,)), self._in_scratch(extents, band.tile_strides)
        if real is not None:
            source, target = (
                self._in_source(real.shape, band.source_strides),
                self._in_scratch(real.shape, band.strides),
            )
            # The cells that a step skips are no part of the view, so nothing promises that the array has them.
            (low, high), (start, stop) = reach(source), reach(self._source)
            if not -low <= real.source * self._unit <= stop - start - high:
                return partial(self._gather, origin, extents)

        def stage(memory: Memory) -> Region:
            space = scratch(self._slot, band.size * itemsize)
            if padded:
                Region(space, 0, whole).array()[...] = self._fill
            if real is not None:
                copy(Region(space, real.target * itemsize, target), Region(memory, real.source * self._unit, source))
            return Region(space, band.tile_offset * itemsize, tile)

        return stage

    def _gather(self, origin: Vector, extents: Vector, memory: Memory) -> Region:
        size = prod(extents)
        space = scratch(self._slot, size * self._dtype.itemsize)
        tile = Region(space, 0, self._in_scratch((size,), (1,))).array()
        count = (memory.size - self._source.dtype.itemsize) // self._unit + 1
        cells = Region(memory, 0, self._in_source((count,), (1,))).array()
        for run, offsets in self._evaluator.pieces(origin, extents):
            real = offsets >= 0
            if real.all():
                tile[run] = cells[offsets]
            else:
                tile[run] = self._fill
                tile[run][real] = cells[offsets[real]]
        return Region(space, 0, self._in_scratch(extents, row_major_strides(extents, 1)))

    def _in_source(self, shape: Vector, steps: Sequence[int]) -> Layout:
        strides = (step * self._unit if size > 1 else 0 for size, step in zip(shape, steps, strict=True))
        return Layout(self._source.dtype, shape, tuple(strides))

    def _in_scratch(self, shape: Vector, steps: Sequence[int]) -> Layout:
        return Layout(self._dtype, shape, tuple(step * self._dtype.itemsize for step in steps))


class Result:
    """Gives a tile of the result array as a region, with one axis per loop."""

    def __init__(self, layout: Layout, strides: Vector) -> None:
        self._dtype, self._first, self._strides = layout.dtype, -layout.reach()[0], strides

    def tile(self, memory: Memory, origin: Vector, extents: Vector) -> Region:
        return Region(memory, self._first + dot(origin, self._strides), Layout(self._dtype, extents, self._strides))
