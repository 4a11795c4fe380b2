"""Where to cut the labels of a node whose inputs are in chunks."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, product
from math import prod
from typing import NamedTuple, TypeAlias, cast

from viewstack import limits
from viewstack.expr.polynomial import affine_parts
from viewstack.graph.nodes import Operand
from viewstack.graph.pieces import Spans, box_of
from viewstack.views.analysis.footprint import Footprint

# For each label, the indices at which its pieces start, and then its size.
Cuts: TypeAlias = dict[int, list[int]]

# A piece may hold this many input chunks' worth of bytes: enough for a uint8 chunk, its halo and a float32 result.
_CHUNKS_IN_A_PIECE = 6
_SMALL_BYTES, _LARGE_BYTES = 2**16, 2**25


class ChunkedOperand(NamedTuple):
    """An operand of which a piece gets only the box that it reads."""

    operand: Operand
    footprint: Footprint
    itemsize: int

    def bytes_read(self, spans: Spans) -> int:
        box = self.footprint.of(box_of(self.operand, spans))
        return 0 if box is None else self.itemsize * prod(stop - start for start, stop in box)


def grid(cuts: Cuts, labels: Sequence[int]) -> Iterator[tuple[tuple[int, ...], dict[int, tuple[int, int]]]]:
    """Each piece's place along the labels, and its spans."""
    for cells in product(*(enumerate(pairwise(cuts[label])) for label in labels)):
        yield tuple(place for place, _ in cells), {label: span for label, (_, span) in zip(labels, cells, strict=True)}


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
        step, edges = steps[main], accumulate(lengths[:-1])
        found = {-((first - edge) // step) if step > 0 else (edge - first) // step + 1 for edge in edges}
        cuts[operand.labels[main]] = [0, *sorted(cut for cut in found if 0 < cut < sizes[main]), sizes[main]]
    return cuts


def refined(
    cuts: Cuts, kept: Sequence[int], itemsize: int, sources: Sequence[ChunkedOperand], chunk_bytes: int
) -> Cuts:
    """The cuts, with more wherever a piece would be much larger than a chunk. `kept` are the result's labels."""
    wanted = max(_CHUNKS_IN_A_PIECE * chunk_bytes, _SMALL_BYTES)

    def cost(spans: Spans) -> int:
        result = itemsize * prod(spans[label][1] - spans[label][0] for label in kept)
        return result + sum(source.bytes_read(spans) for source in sources)

    def best_cut(spans: dict[int, tuple[int, int]]) -> tuple[int, int] | None:
        if (whole := cost(spans)) <= wanted:
            return None
        must, options = whole > _LARGE_BYTES, []
        for label, (start, stop) in spans.items():
            if stop - start > 1 and (must or label in kept):
                middle = (start + stop) // 2
                share = sum(cost(spans | {label: half}) for half in ((start, middle), (middle, stop))) / (2 * whole)
                # A cut of a summed label makes partial results, so it has to gain more.
                options.append((share + 0.1 * (label not in kept), start - stop, label, middle))
        return min(options)[2:] if options and (must or min(options)[0] <= 0.8) else None

    while True:
        limits.check(prod(len(edges) - 1 for edges in cuts.values()), limits.SHARDS, "the number of pieces")
        added: dict[tuple[int, tuple[int, int]], int] = {}
        for _, spans in grid(cuts, list(cuts)):
            if added.keys().isdisjoint(spans.items()) and (cut := best_cut(spans)):
                added[cut[0], spans[cut[0]]] = cut[1]
        if not added:
            return cuts
        cuts = {k: sorted([*edges, *(at for (j, _), at in added.items() if j == k)]) for k, edges in cuts.items()}
