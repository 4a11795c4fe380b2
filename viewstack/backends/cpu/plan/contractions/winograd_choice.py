"""Finding a 3x3 convolution in a node, and seeing its image and its result as Winograd's windows."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, cast

from viewstack.backends.compiling import compiling
from viewstack.backends.cpu import target as targets
from viewstack.backends.cpu.plan.contractions.winograd import (
    BATCH,
    CELL_COLUMN,
    CELL_ROW,
    CHANNEL,
    COLUMN,
    FILTER,
    GROUP,
    LOOPS,
    RESULT_COLUMN,
    RESULT_ROW,
    ROW,
    NotFiniteError,
    Winograd,
)
from viewstack.backends.cpu.plan.contractions.winograd_weights import Compiler, Weights
from viewstack.backends.cpu.plan.pieces import Plan, bounded
from viewstack.backends.cpu.sizes import sizes_of
from viewstack.graph.fusion.operands import seen_through
from viewstack.graph.layout import Layout, Vector
from viewstack.graph.nodes import Node, Operand
from viewstack.lowering.nest import Nest
from viewstack.lowering.tiling import ceil_div
from viewstack.lowering.toom_cook import TAPS
from viewstack.views.stack import Axis, Level, Stack
from viewstack.views.view import View, stack_of

# With fewer channels or filters in a group, the transforms cost more than they save.
_FEWEST_CHANNELS = 16
# "auto" needs this many pixels to pay for transforming the weights, or if they are kept, for reading more of them.
_FEWEST_PIXELS = {False: 400, True: 16}
# It also needs this many products for each tap, to pay for its extra calls.
_FEWEST_PRODUCTS = {False: 800_000, True: 150_000}


def plan_winograd(
    node: Node,
    layouts: Sequence[Layout],
    constant: Sequence[bool],
    threads: int,
    compile: Compiler,
    direct: Callable[[], Plan],
) -> Plan | None:
    """The plan, or None unless the node is a 3x3 convolution with stride 1 that would gain.

    `direct` gives the plan of the direct algorithm, to which "auto" falls back if a result is not finite.
    """
    if not (node.multiplies and len(node.operands) == 2 and node.dtype.kind == "f"):
        return None
    patches, weights = node.operands
    if weights.shape[3:] != (TAPS, TAPS) or min(weights.shape[1:3]) < _FEWEST_CHANNELS:
        return None
    group, filters, channel, *taps = weights.labels
    places = [label for label in patches.labels if label not in weights.labels]
    kept = [*places[:1], group, filters, *places[1:]]
    if len(places) != 3 or sorted(patches.labels) != sorted({*places, group, channel, *taps}):
        return None
    if sorted(node.target.labels) != sorted(kept) or any(len(set(e.labels)) < len(e.labels) for e in node.extras):
        return None
    *below, windows = patches.view.levels
    axes = dict(zip(patches.labels, windows.axes, strict=True))
    lines = [_swept(axes[place], axes[tap]) for place, tap in zip(places[1:], taps, strict=True)]
    if lines[0] is None or lines[1] is None or node.accumulates:
        return None
    pixels = prod(node.sizes[label] for label in places)
    gains = pixels >= _FEWEST_PIXELS[constant[1]] and pixels * prod(weights.shape[:3]) >= _FEWEST_PRODUCTS[constant[1]]
    if node.algorithm == "auto" and not gains:
        return None
    top = Level((axes[places[0]], axes[group], axes[channel], lines[0], lines[1]), windows.offset)
    result = View(node.target.view).permute(list(map(node.target.labels.index, kept)))
    batch, _, _, *sizes = cast(Vector, result.shape)
    side = _choose_side(batch, sizes, prod(weights.shape[1:3]) * node.dtype.itemsize)
    widths = [(0, 0)] * 3 + [(0, -size % side) for size in sizes]

    def in_windows(view: View, span: int = side) -> Stack:
        return stack_of(view.pad(widths).window(span, axis=(3, 4), step=side))

    def by_results(extra: Operand) -> Operand:
        """One that is the same at every place, as a bias is, keeps only its group and its filter."""
        own = View.contiguous(extra.shape).permute([extra.labels.index(k) for k in kept if k in extra.labels])
        own = own[tuple(slice(None) if label in extra.labels else None for label in kept)]
        if not any(extra.moves_along(label) for label in places):
            return seen_through(
                extra, Operand(0, stack_of(own[0, :, :, 0, 0].expand(result.shape[1:3])), (GROUP, FILTER))
            )
        return seen_through(extra, Operand(0, in_windows(own.expand(result.shape)), results))

    results = BATCH, GROUP, FILTER, ROW, COLUMN, RESULT_ROW, RESULT_COLUMN
    read = in_windows(View(patches.view._replace(levels=(*below, top))), side + TAPS - 1)
    # The weights keep their place among the reads, but only their transform is used.
    by_windows = node._replace(
        target=node.target._replace(view=in_windows(result), labels=results),
        operands=(
            patches._replace(view=read, labels=(BATCH, GROUP, CHANNEL, ROW, COLUMN, CELL_ROW, CELL_COLUMN)),
            weights._replace(labels=(GROUP, FILTER, CHANNEL, len(LOOPS), len(LOOPS) + 1)),
        ),
        extras=tuple(map(by_results, node.extras)),
    )
    nr = sizes_of(target := targets.host()).widths[0] * target.vector_bytes // node.dtype.itemsize
    transformed = Weights(weights, layouts[1].dtype, node.dtype, side, nr, threads, compile)
    planner = partial(Winograd, by_windows, weights=transformed, threads=threads)
    plan = bounded(planner, Nest(by_windows, layouts, as_labelled=True), layouts, (BATCH, ROW, COLUMN))
    return _OrDirect(plan, direct)


def _swept(places: Axis, taps: Axis) -> Axis | None:
    """The axis of the padded image that these two sweep, if each moves one cell at a time."""
    if places.padded or places.size == 1:
        return None if places.padded else taps
    return None if taps.padded or places.stride != taps.stride else Axis(places.size + TAPS - 1, taps.stride)


class _OrDirect:
    def __init__(self, plan: Plan, direct: Callable[[], Plan]) -> None:
        self._plan, self._direct = plan, direct

    def run(self, values: list[Any]) -> None:
        try:
            self._plan.run(values)
        except NotFiniteError:
            with compiling():
                plan = self._direct()
            plan.run(values)


def _choose_side(batch: int, sizes: Sequence[int], weight_bytes: int) -> int:
    """Larger squares need fewer products, and more transformed weights, which few windows cannot pay for."""

    def cost(side: int) -> int:
        cells = (side + TAPS - 1) ** 2
        to_fetch = 16 if cells * weight_bytes > 2**24 else 8
        return cells * max(batch * prod(ceil_div(size, side) for size in sizes), to_fetch)

    return min((2, 4), key=cost)
