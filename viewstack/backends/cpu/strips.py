"""Running a graph a strip of its result at a time, where a matrix product would otherwise need a large value whole."""

from collections.abc import Callable, Container, Iterator, Sequence
from functools import lru_cache
from itertools import product
from math import inf, prod
from typing import Any

from viewstack.backends.arrays import Input
from viewstack.backends.compiling import compiling
from viewstack.backends.executor import Executable, Signature, signature_of
from viewstack.graph.dtypes import Array
from viewstack.graph.layout import Layout, Vector
from viewstack.graph.nodes import Graph
from viewstack.graph.passes import with_one_layer
from viewstack.graph.pieces import Cut, restricted
from viewstack.lowering.halos import Halos, is_piecewise, reads_axes
from viewstack.views.analysis.footprint import Ranges
from viewstack.views.analysis.sharding import as_slices, even_ranges

# Strips are tried once the stored values take this many bytes, and those of a strip take a quarter of it.
LARGE_BYTES = 2**24
# A network has more matrix products than this. Its strips would fetch the weights again, and its arena is reused.
MOST_PRODUCTS = 4
# The strips may between them repeat a node this many times, unless each does only a few steps of it.
_MOST_WORK, _FEW_STEPS = 1.5, 2**16


class Strips:
    """Strips that differ only in where they lie have equal graphs, and so share an executable."""

    def __init__(
        self, graph: Graph, halos: Halos, counts: Vector, compile_graph: Callable[[Graph, Signature], Executable]
    ) -> None:
        self._ranges = [even_ranges(size, count) for size, count in zip(graph.output_types[0][0], counts, strict=True)]
        self._result, self._compile = graph.outputs[0], compile_graph
        self._piece = lru_cache(maxsize=1024)(lambda box: (cut := halos.of_box(box), restricted(graph, cut)))

    def __call__(self, inputs: Sequence[Input], outputs: Sequence[Array]) -> Sequence[Array]:
        for box in product(*self._ranges):
            with compiling():
                cut, graph = self._piece(box)
                parts = [_part(value, cut.boxes[k]) if k in cut.boxes else value for k, value in enumerate(inputs)]
                out = [_part(outputs[0], box)]
                executable = self._compile(graph, signature_of(parts, out))
            executable(parts, out)
        return outputs


def _part(array: Any, box: Ranges | None) -> Any:
    return array[(*as_slices(((0, 0),) * array.ndim if box is None else box), ...)]


def plan_strips(
    graph: Graph,
    inputs: Sequence[Layout],
    constants: Container[int],
    compile_graph: Callable[[Graph, Signature], Executable],
) -> Strips | None:
    """The result is halved along the axis that repeats the least work, for as long as that is worth it."""
    graph = with_one_layer(graph)
    if len(graph.outputs) > 1 or not all(is_piecewise(graph, value) for value in graph.writers):
        return None
    reads = [operand for node in graph.nodes for operand in node.reads]
    boxed = {
        k
        for k, layout in enumerate(inputs)
        if k not in constants and all(reads_axes(own, layout.shape) for own in reads if own.value == k)
    }
    halos, (shape, _), (result,) = Halos(graph, boxed), *graph.output_types, graph.outputs
    sizes = [node.sizes for node in graph.nodes]

    def cuts(counts: Vector, places: Callable[[int], set[int]]) -> Iterator[tuple[Ranges, Cut]]:
        ranges = (
            [even_ranges(size, count)[k] for k in places(count)] for size, count in zip(shape, counts, strict=True)
        )
        return ((box, halos.of_box(box)) for box in product(*ranges))

    def costs(counts: Vector) -> tuple[float, int]:
        """The steps of all the strips, and the bytes in one, if each is like the first or the middle one."""
        work, size = 0.0, 0
        for box, (spans, boxes) in (*cuts(counts, lambda _: {0}), *cuts(counts, lambda count: {count // 2})):
            steps = {k: prod((sizes[k] | {j: b - a for j, (a, b) in own.items()}).values()) for k, own in spans.items()}
            repeats = any(
                own * prod(counts) > _MOST_WORK * prod(sizes[k].values()) and own > _FEW_STEPS
                for k, own in steps.items()
            )
            held = ((k, own) for k, own in boxes.items() if k >= graph.inputs and k != result)
            work = max(work, inf if repeats or boxes[result] != box else sum(steps.values()))
            size = max(size, sum(prod(b - a for a, b in own or ()) * graph.dtypes[k].itemsize for k, own in held))
        return work * prod(counts), size

    counts = (1,) * len(shape)
    _, size = costs(counts)
    while size > LARGE_BYTES // 4:
        options = [(*counts[:k], min(2 * n, shape[k]), *counts[k + 1 :]) for k, n in enumerate(counts) if n < shape[k]]
        # Outer axes are preferred, since they keep the rows long.
        scored = [(work * 1.03**k, own, option) for k, option in enumerate(options) for work, own in [costs(option)]]
        if not (useful := [entry for entry in scored if entry[0] < inf and entry[1] < 0.75 * size]):
            break
        _, size, counts = min(useful)
    if prod(counts) == 1 or any(cut.boxes[result] != box for box, cut in cuts(counts, lambda count: set(range(count)))):
        return None
    return Strips(graph, halos, counts, compile_graph)
