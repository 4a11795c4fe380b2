"""Which parts of which chunks make up boxes of a chunked array, or of that array with a boundary."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, cast

import numpy as np

from viewstack.backends.dask.boxes import Boxes
from viewstack.expr.facts import Facts
from viewstack.graph.boundary import Boundary
from viewstack.graph.dtypes import Array


class Parts(NamedTuple):
    """A row for each `box[in_box] = chunk[in_chunk]`, where one cell may stand for many. They are in order of box.

    Boxes and chunks are numbered row-major. `in_box` and `in_chunk` have a start and a stop for each axis, and run
    backwards where the stop is the smaller.
    """

    box: Array
    chunk: Array
    in_box: Array
    in_chunk: Array
    is_whole_chunk: Array


class _Runs(NamedTuple):
    """The stretches of an axis in which the cells come from one chunk at one step, of 1, -1 or 0."""

    start: Array
    stop: Array
    chunk: Array
    cell: Array
    step: Array


class Chunked:
    def __init__(self, chunks: Sequence[Sequence[int]], boundary: Boundary | None = None) -> None:
        self.chunks, self.boundary = chunks, boundary

    def runs(self, axis: int, start: int, stop: int) -> Iterator[tuple[int, int, int, int, int]]:
        """The rows of `_Runs` that cover a range of positions."""
        edges = [0, *accumulate(self.chunks[axis])]
        while start < stop:
            cell, step, length = self._stretch(axis, edges[-1], start)
            chunk = bisect_right(edges, cell) - 1
            first = cell - edges[chunk]
            length = min(length, stop - start, {1: edges[chunk + 1] - cell, -1: first + 1, 0: length}[step])
            yield start, start + length, chunk, first, step
            start += length

    def _stretch(self, axis: int, size: int, position: int) -> tuple[int, int, int]:
        """The cell at a position, the step to the next one, and for how many positions that step holds."""
        before, after = self.boundary.widths[axis] if self.boundary else (0, 0)
        if self.boundary is None or 0 <= position - before < size:
            return position - before, 1, size + before - position
        length = (before if position < before else before + size + after) - position
        cell, following = (cast(int, self.boundary.cell(position + k, axis, size, Facts())) for k in (0, length > 1))
        # Where the boundary wraps or turns on an edge cell, that is a stretch by itself.
        steady = abs(following - cell) == 1 or self.boundary.mode == "replicate" or size == 1
        return (cell, following - cell, length) if steady else (cell, 1, 1)


class Overlaps:
    """Where some boxes meet the chunks."""

    def __init__(self, layout: Chunked, boxes: Boxes) -> None:
        self._chunks, self._boxes = layout.chunks, boxes
        self._runs, self._first, self._last = list[_Runs](), list[Array](), list[Array]()
        for axis, (starts, stops) in enumerate(zip(boxes.starts, boxes.stops, strict=True)):
            hull = (
                (int(starts[boxes.present].min()), int(stops[boxes.present].max())) if boxes.present.any() else (0, 0)
            )
            runs = _Runs(*np.array(list(layout.runs(axis, *hull)), np.int64).reshape(-1, len(_Runs._fields)).T)
            self._runs.append(runs)
            self._first.append(np.searchsorted(runs.stop, starts, "right"))
            self._last.append(np.searchsorted(runs.start, stops))

    def near(self, chunks: Array) -> Array:
        """The boxes that meet any of these chunks, and perhaps some more."""
        is_near = self._boxes.present.copy()
        places = places_of(chunks, list(map(len, self._chunks)))
        for runs, first, last, along in zip(self._runs, self._first, self._last, places, strict=True):
            before = np.append(0, np.cumsum(np.isin(runs.chunk, along)))
            is_near &= before[last] > before[first]
        return np.flatnonzero(is_near)

    def parts(self, boxes: Array) -> Parts:
        """Those of the boxes with these numbers."""
        box, chosen = boxes[self._boxes.present[boxes]], list[Array]()
        for first, last in zip(self._first, self._last, strict=True):
            counts = last[box] - first[box]
            run = np.arange(counts.sum()) + np.repeat(last[box] - np.cumsum(counts), counts)
            box, chosen = np.repeat(box, counts), [*(np.repeat(own, counts) for own in chosen), run]
        in_box, in_chunk = np.empty((2, len(box), len(chosen), 2), np.int64)
        chunk, is_whole = np.zeros(len(box), np.int64), np.ones(len(box), bool)
        for axis, (runs, run, lengths) in enumerate(zip(self._runs, chosen, self._chunks, strict=True)):
            corner, own = self._boxes.starts[axis, box], _Runs(*(column[run] for column in runs))
            start, stop = np.maximum(own.start, corner), np.minimum(own.stop, self._boxes.stops[axis, box])
            cell = own.cell + own.step * (start - own.start)
            end = cell + np.where((own.step == 0) | (stop - start == 1), 1, own.step * (stop - start))
            in_box[:, axis, 0], in_box[:, axis, 1] = start - corner, stop - corner
            in_chunk[:, axis, 0], in_chunk[:, axis, 1] = cell, end
            chunk = chunk * len(lengths) + own.chunk
            is_whole &= (cell == 0) & (end == np.array(lengths)[own.chunk])
        return Parts(box, chunk, in_box, in_chunk, is_whole)


def places_of(numbers: Array, counts: Sequence[int]) -> Sequence[Array]:
    """Along each axis of a grid, where the cells with these row-major numbers are."""
    return np.unravel_index(numbers, counts) if counts else ()
