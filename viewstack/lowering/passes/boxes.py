"""A sum, a maximum or a minimum over a box of windows, one axis at a time, and along each axis in blocks.

Four neighbouring windows share all but their ends. What they share is a window on the totals of blocks of four cells,
which is the same problem at a quarter of the size. So a cell costs the same whatever the side. Nothing is ever
subtracted, so a result reads only its window.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate
from math import prod
from typing import NamedTuple, cast

from viewstack.expr.core import Dim
from viewstack.expr.division import ceildiv, floordiv
from viewstack.expr.facts import Facts
from viewstack.expr.polynomial import exact_quotient
from viewstack.graph.builder import GraphBuilder
from viewstack.graph.elementwise.expressions import FIRST, TOTAL, cost_of
from viewstack.graph.elementwise.operations import COMBINING
from viewstack.graph.elementwise.terms import Cell, Terms, call
from viewstack.graph.nodes import Graph, Node, Operand
from viewstack.graph.passes import epilogue_of, padded_after, rewritten
from viewstack.lowering.hints import Hints
from viewstack.lowering.passes.interleaving import MOST_CHANNELS, channel_operand, chosen
from viewstack.views.construct import whole
from viewstack.views.stack import Axis, Level

# More taps than this are taken in blocks. A pass of its own costs about as much as so many taps.
_MOST_TAPS, _PASS = 11, 3
_BLOCK, _FEWEST_WINDOWS = 4, 12
_LOGICAL = {"max": "bitwise_or", "min": "bitwise_and"}


class _Sweep(NamedTuple):
    """So many `windows` along the axis `place`, `step` cells apart, each of `taps` cells `dilation` apart."""

    place: int
    tap: int
    windows: Dim
    step: int
    taps: int
    dilation: int
    # How many times it is taken in blocks.
    levels: int = 0

    @property
    def span(self) -> Dim:
        return (self.windows - 1) * self.step + (self.taps - 1) * self.dilation + 1


def separate_boxes(graph: Graph, hints: Hints, most_taps: int = _MOST_TAPS) -> Graph:
    def rewrite(builder: GraphBuilder, node: Node) -> Node:
        if node.reduction not in ("sum", "max", "min"):
            return node
        found = [_find_sweeps(node, operand, hints, most_taps) for operand in node.typed().operands]
        sweeps = found[0][1] if found and found[0] else []
        if not _gains(sweeps) or any(other is None or set(other[1]) != set(sweeps) for other in found):
            return node
        return _in_passes(builder, node.typed(), [image for image, _ in filter(None, found)], sweeps)

    return rewritten(graph, rewrite)


def _find_sweeps(node: Node, operand: Operand, hints: Hints, most_taps: int) -> tuple[Operand, list[_Sweep]] | None:
    """The image under an operand's windows, and their sweeps from the outermost in."""
    if operand.value is None or set(operand.labels) != set(node.sizes):
        return None
    *below, (top, offset, swizzle) = operand.view.levels
    axes = dict(zip(operand.labels, top, strict=True))
    if len(axes) < len(top) or any(axis.padded for axis in top) or 0 in operand.view.shape:
        return None
    sweeps: list[_Sweep] = []
    for tap in (label for label in node.reduced if axes[label].size != 1):
        free = (k for k in axes if k in node.target.labels and all(k != sweep.place for sweep in sweeps))
        options = [sweep for place in free if (sweep := _sweep(place, tap, axes))]
        if not options:
            return None
        sweeps.append(min(options, key=lambda sweep: sweep.step * sweep.dilation))
    for sweep in sweeps:
        along = axes[sweep.place if sweep.step == 1 else sweep.tap]
        axes[sweep.place] = Axis(sweep.span, along.stride)
    axes = {label: axis for label, axis in axes.items() if label in node.target.labels}
    view = operand.view._replace(levels=(*below, Level(tuple(axes.values()), offset, swizzle)))
    sweeps.sort(key=lambda sweep: -abs(hints(axes[sweep.place].stride)))
    return operand._replace(view=view, labels=tuple(axes)), [_with_levels(sweep, hints, most_taps) for sweep in sweeps]


def _sweep(place: int, tap: int, axes: dict[int, Axis]) -> _Sweep | None:
    """None unless the windows along one axis overlap."""
    (count, pitch, _, _), (taps, reach, _, _) = axes[place], axes[tap]
    if not isinstance(taps, int) or pitch == 0 or reach == 0:
        return None
    step, dilation = exact_quotient(pitch, reach), exact_quotient(reach, pitch)
    if isinstance(step, int) and 0 < step < taps:
        return _Sweep(place, tap, count, step, taps, 1)
    # A tap of a row further down is a whole multiple of a column's stride too, and further than the row is long.
    is_near = isinstance(dilation, int) and 0 < dilation < (count if isinstance(count, int) else 64)
    return _Sweep(place, tap, count, 1, taps, cast(int, dilation)) if is_near else None


def _gains(sweeps: Sequence[_Sweep]) -> bool:
    cost, cells = -_PASS, 1
    for sweep in reversed(sweeps):
        cost += cells * ((_MOST_TAPS if sweep.levels else sweep.taps) + _PASS)
        cells *= sweep.step
    return cost < prod(sweep.taps for sweep in sweeps) and bool(sweeps)


def _with_levels(sweep: _Sweep, hints: Hints, most_taps: int) -> _Sweep:
    """Each level has a quarter of the cells, so it may take more taps whole."""
    if sweep.step != 1 or sweep.dilation != 1:
        return sweep
    taps, windows, levels = sweep.taps, hints(sweep.windows), 0
    while taps > max(most_taps, _BLOCK ** (levels + 1)) and windows >= _FEWEST_WINDOWS:
        taps, windows, levels = taps // _BLOCK - 1, windows // _BLOCK, levels + 1
    return sweep._replace(levels=levels)


def _in_whole_blocks(sweep: _Sweep) -> _Sweep:
    """With more windows, which read padding and are cropped."""
    unit = _BLOCK**sweep.levels
    return sweep._replace(windows=ceildiv(sweep.windows, unit, Facts()) * unit)


def _in_passes(builder: GraphBuilder, node: Node, images: Sequence[Operand], sweeps: Sequence[_Sweep]) -> Node:
    channels = _interleaved_channels(images[0], sweeps[-1]) if sweeps[-1].levels else []
    if any(sweep.levels for sweep in sweeps):
        widths = {sweep.place: _in_whole_blocks(sweep).windows - sweep.windows for sweep in sweeps}
        images = [padded_after(image, widths) for image in images]
    image, sweeping = images[0], node._replace(extras=(), epilogue=TOTAL)
    if len(images) > 1 or cost_of(node.body, node.operand_types, node.dtype)[0] > 1:
        image = _stored(builder, sweeping._replace(operands=tuple(images), reduction=None), channels)
        sweeping = sweeping._replace(body=FIRST)
    elif channels:
        image = _stored(builder, Node(node.target, image.dtype(node.dtype), (image,)), channels)
    for sweep in sweeps:
        if sweep is sweeps[-1] and not sweep.levels:
            return node._replace(operands=(_windows(image, sweep),), body=sweeping.body)
        totals = _totals(builder, sweeping, image, _in_whole_blocks(sweep))
        image, sweeping = _cells(totals, sweep._replace(step=1), 0), sweeping._replace(body=FIRST)
    return epilogue_of(node, image)


def _interleaved_channels(image: Operand, sweep: _Sweep) -> list[int]:
    """The labels inside the sweep's axis, if they have so few cells that blocks are quicker a plane at a time."""
    axes = dict(zip(image.labels, image.view.levels[-1].axes, strict=True))
    pixel = axes[sweep.place].stride
    if not isinstance(pixel, int) or abs(pixel) > MOST_CHANNELS:
        return []
    return [label for label, axis in axes.items() if isinstance(axis.stride, int) and abs(axis.stride) < abs(pixel)]


def _stored(builder: GraphBuilder, node: Node, outermost: Sequence[int]) -> Operand:
    """An elementwise node's result, as a new value with the axes of its operands."""
    sizes = dict(zip(node.operands[0].labels, node.operands[0].view.shape, strict=True))
    labels = tuple(sorted(sizes, key=lambda label: label not in outermost))
    target = builder.target(node.dtype, labels, whole(tuple(sizes[label] for label in labels)))
    builder.add(node._replace(target=target))
    return target._replace(read_as=node.dtype.name)


def _totals(builder: GraphBuilder, node: Node, image: Operand, sweep: _Sweep) -> Operand:
    """A new value, with the node's reduction of each window along one axis."""
    target = builder.target(node.dtype, image.labels, whole(_cells(image, sweep, 0).view.shape))
    if sweep.levels:
        _by_blocks(builder, node._replace(target=target), image, sweep)
    else:
        builder.add(node._replace(target=target, operands=(_windows(image, sweep),)))
    return target._replace(read_as=node.dtype.name)


def _by_blocks(builder: GraphBuilder, node: Node, image: Operand, sweep: _Sweep) -> None:
    """The window at `4j + r` is the end of block j, the blocks after it that all four cover, and a few more cells."""
    blocks, covered = floordiv(sweep.windows, _BLOCK, Facts()), sweep.taps // _BLOCK - 1
    each_block = sweep._replace(windows=blocks, step=_BLOCK, taps=_BLOCK)
    totals = _totals_of_blocks(builder, node, image, each_block._replace(windows=blocks + covered - 1))
    coarse = sweep._replace(windows=blocks, taps=covered, levels=sweep.levels - 1)
    shared = _totals(builder, node._replace(body=FIRST), totals, coarse)

    taps, terms = [*range(_BLOCK), *range(_BLOCK * (covered + 1), sweep.taps + _BLOCK - 1)], Terms()
    cells = [_cell(terms, node, number, image) for number in range(len(taps))]
    heads, common, tails = cells[:_BLOCK], cells[_BLOCK : 1 - _BLOCK], cells[1 - _BLOCK :]
    combine = _combining(node)
    middle = reduce(combine, common, terms.read(len(taps), node.dtype))
    first, *others = reversed(list(accumulate(reversed(heads), combine, initial=middle))[1:])
    body = chosen(terms, len(taps) + 1, [first, *map(combine, others, accumulate(tails, combine))])
    operands = *(_cells(image, each_block, tap) for tap in taps), shared, channel_operand(sweep.tap, _BLOCK)
    builder.add(Node(_windows(node.target, each_block), node.dtype, operands, terms.finish(body)))


def _totals_of_blocks(builder: GraphBuilder, node: Node, image: Operand, sweep: _Sweep) -> Operand:
    """From the second block on."""
    operands, terms = tuple(_cells(image, sweep, _BLOCK + tap) for tap in range(_BLOCK)), Terms()
    total = reduce(_combining(node), [_cell(terms, node, number, image) for number in range(_BLOCK)])
    target = builder.target(node.dtype, image.labels, whole(operands[0].view.shape))
    builder.add(Node(target, node.dtype, operands, terms.finish(total)))
    return target._replace(read_as=node.dtype.name)


def _combining(node: Node) -> Callable[[Cell, Cell], Cell]:
    return partial(call, (_LOGICAL if node.dtype.kind == "b" else COMBINING)[str(node.reduction)])


def _cell(terms: Terms, node: Node, operand: int, image: Operand) -> Cell:
    """The node's body, on another operand."""
    cell = terms.read(operand, image.dtype(node.dtype))
    return terms.include(node.body, lambda _: cell, node.dtype).to(node.dtype)


def _cells(image: Operand, sweep: _Sweep, start: int) -> Operand:
    """The first cell of each window, if the first window is at `start`."""
    *below, (axes, offset, swizzle) = image.view.levels
    position = image.labels.index(sweep.place)
    stride = axes[position].stride
    places = Axis(sweep.windows, stride * sweep.step)
    top = Level((*axes[:position], places, *axes[position + 1 :]), offset + start * stride, swizzle)
    return image._replace(view=image.view._replace(levels=(*below, top)))


def _windows(image: Operand, sweep: _Sweep) -> Operand:
    stride, view = image.view.levels[-1].axes[image.labels.index(sweep.place)].stride, _cells(image, sweep, 0).view
    *below, (axes, offset, swizzle) = view.levels
    top = Level((*axes, Axis(sweep.taps, stride * sweep.dilation)), offset, swizzle)
    return image._replace(view=view._replace(levels=(*below, top)), labels=(*image.labels, sweep.tap))
