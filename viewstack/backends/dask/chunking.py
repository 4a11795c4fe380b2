"""Where to cut the labels of a node whose inputs are in chunks."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple, cast

import numpy as np

from viewstack import limits
from viewstack.backends.dask.boxes import Boxes, Cuts, Steps
from viewstack.backends.dask.footprints import Footprints
from viewstack.expr.polynomial import affine_parts
from viewstack.graph.dtypes import Array
from viewstack.graph.nodes import Operand

# A piece may hold this many input chunks' worth of bytes: enough for a uint8 chunk, its halo and a float32 result.
_CHUNKS_IN_A_PIECE = 6
_SMALL_BYTES, _LARGE_BYTES = 2**16, 2**25


class ChunkedOperand(NamedTuple):
    """An operand of which a piece gets only the box that it reads."""

    operand: Operand
    footprint: Footprints
    itemsize: int

    def bytes_read(self, steps: Steps) -> Array:
        return self.itemsize * self.footprint.of_each(steps.boxes_of(self.operand)).cells


def aligned(source: ChunkedOperand, chunks: Sequence[Sequence[int]]) -> Cuts:
    """Cuts at which the middle of a window crosses into the next chunk, so that only halos come from neighbours."""
    operand, sizes, cuts = source.operand, cast(tuple[int, ...], source.operand.view.shape), {}
    for axis, (coordinate, lengths) in enumerate(zip(source.footprint.coordinates, chunks, strict=True)):
        parts, steps = affine_parts(coordinate), source.footprint.steps(axis)
        if parts is None or not steps or len(lengths) < 2:
            continue
        main = max(steps, key=lambda k: abs(steps[k]) * (sizes[k] - 1))
        first = cast(int, parts[1]) + sum(step * ((sizes[k] - 1) // 2) for k, step in steps.items() if k != main)
        first -= operand.boundary.widths[axis][0] if operand.boundary else 0
        step, edges = steps[main], np.cumsum(lengths[:-1])
        found = np.unique(-((first - edges) // step) if step > 0 else (edges - first) // step + 1)
        cuts[operand.labels[main]] = [0, *found[(found > 0) & (found < sizes[main])].tolist(), sizes[main]]
    return cuts


def refined(
    cuts: Cuts, kept: Sequence[int], itemsize: int, sources: Sequence[ChunkedOperand], chunk_bytes: int
) -> Cuts:
    """The cuts, with more wherever a piece would be much larger than a chunk. `kept` are the result's labels."""
    wanted, labels = max(_CHUNKS_IN_A_PIECE * chunk_bytes, _SMALL_BYTES), sorted(cuts)
    is_kept = np.isin(labels, kept)

    def cost(pieces: Boxes) -> Array:
        result = itemsize * Boxes(pieces.starts[is_kept], pieces.stops[is_kept], pieces.present).cells
        return sum((source.bytes_read(Steps(labels, pieces)) for source in sources), result)

    def best_cuts(pieces: Boxes, whole: Array) -> tuple[Array, Array]:
        """For each piece, the axis that is best halved, and whether that is worth it."""
        must, lengths = whole > _LARGE_BYTES, pieces.stops - pieces.starts
        shares = np.full(lengths.shape, np.inf)
        for axis in range(len(labels)):
            if (able := (lengths[axis] > 1) & (must | is_kept[axis])).any():
                first, second = pieces.take(able), pieces.take(able)
                first.stops[axis] = second.starts[axis] = (first.starts[axis] + first.stops[axis]) // 2
                # A cut of a summed label makes partial results, so it has to gain more.
                shares[axis, able] = (cost(first) + cost(second)) / (2 * whole[able]) + (0 if is_kept[axis] else 0.1)
        least = shares.min(axis=0)
        return np.where(shares == least, lengths, 0).argmax(axis=0), np.where(must, least < np.inf, least <= 0.8)

    while labels:
        limits.check(prod(len(edges) - 1 for edges in cuts.values()), limits.SHARDS, "the number of pieces")
        pieces = Steps.grid(cuts, labels).boxes
        costs = cost(pieces)
        pieces = pieces.take(costs > wanted)
        axes, is_worth = best_cuts(pieces, costs[costs > wanted])
        if not is_worth.any():
            break
        middles = _halved(pieces.take(is_worth), axes[is_worth])
        cuts = {label: sorted([*edges, *middles[labels.index(label)]]) for label, edges in cuts.items()}
    return cuts


def _halved(pieces: Boxes, axes: Array) -> list[list[int]]:
    """The new cuts along each axis. A cut goes through the whole grid, so a piece that one crosses needs no other."""
    middles: list[list[int]] = [[] for _ in pieces.starts]
    crossed = set[tuple[int, int]]()
    for axis, middle in zip(axes.tolist(), ((pieces.starts + pieces.stops) // 2).T.tolist(), strict=True):
        if crossed.isdisjoint(enumerate(middle)):
            crossed.add((axis, middle[axis]))
            middles[axis].append(middle[axis])
    return middles
