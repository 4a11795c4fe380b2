"""Which parts of which chunks make up a box of a chunked array, or of that array with a boundary."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, product
from typing import NamedTuple, cast

from viewstack.expr.facts import Facts
from viewstack.graph.boundary import Boundary
from viewstack.views.analysis.footprint import Ranges


class Part(NamedTuple):
    """`box[target] = chunk[source]`, where one cell may stand for many."""

    chunk: tuple[int, ...]
    source: tuple[range, ...]
    target: tuple[range, ...]


class Chunked:
    def __init__(self, chunks: Sequence[Sequence[int]], boundary: Boundary | None = None) -> None:
        self._edges = [[0, *accumulate(lengths)] for lengths in chunks]
        self.boundary = boundary

    def parts(self, box: Ranges) -> Iterator[Part]:
        for runs in product(*(list(self._runs(axis, *span)) for axis, span in enumerate(box))):
            yield Part(tuple(r[0] for r in runs), tuple(r[1] for r in runs), tuple(r[2] for r in runs))

    def is_whole(self, part: Part) -> bool:
        spans = zip(self._edges, part.chunk, part.source, strict=True)
        return all(cells == range(edges[k + 1] - edges[k]) for edges, k, cells in spans)

    def _runs(self, axis: int, start: int, stop: int) -> Iterator[tuple[int, range, range]]:
        edges, done = self._edges[axis], 0
        while done < stop - start:
            cell, step, length = self._stretch(axis, start + done)
            chunk = bisect_right(edges, cell) - 1
            first = cell - edges[chunk]
            length = min(length, stop - start - done, {1: edges[chunk + 1] - cell, -1: first + 1, 0: length}[step])
            source = range(first, first + step * length, step) if step else range(first, first + 1)
            yield chunk, source, range(done, done + length)
            done += length

    def _stretch(self, axis: int, position: int) -> tuple[int, int, int]:
        """The cell at a position, the step to the next one, and for how many positions that step holds."""
        size = self._edges[axis][-1]
        before, after = self.boundary.widths[axis] if self.boundary else (0, 0)
        if self.boundary is None or 0 <= position - before < size:
            return position - before, 1, size + before - position
        length = (before if position < before else before + size + after) - position
        cell, following = (cast(int, self.boundary.cell(position + k, axis, size, Facts())) for k in (0, length > 1))
        # Where the boundary wraps or turns on an edge cell, that is a stretch by itself.
        steady = abs(following - cell) == 1 or self.boundary.mode == "replicate" or size == 1
        return (cell, following - cell, length) if steady else (cell, 1, 1)


def slices(ranges: Sequence[range]) -> tuple[slice, ...]:
    return tuple(slice(cells.start, cells.stop if cells.stop >= 0 else None, cells.step) for cells in ranges)
