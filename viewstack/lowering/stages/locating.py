"""From an operand's views to the cell that it reads, and splitting labels into loops until that is affine."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from viewstack.expr.core import Call, Dim, Symbol, index_variable, product
from viewstack.expr.facts import Facts
from viewstack.expr.guards import facts_from
from viewstack.expr.walk import calls_in
from viewstack.graph.fusion.operands import repeats
from viewstack.graph.nodes import Node, Operand
from viewstack.views.construct import whole
from viewstack.views.index.indexing import access, coordinates_of
from viewstack.views.index.splitting import Splitting, split_loops
from viewstack.views.stack import Level, Shape, row_major, split_broadcast

_CHANNEL_BLOCK = 8


class Location(NamedTuple):
    """A cell, by its coordinates or if it is `flat` by its row-major position. It is real where the conditions hold."""

    coordinates: tuple[Dim, ...]
    conditions: tuple[Dim, ...]
    flat: bool

    @property
    def is_affine(self) -> bool:
        return not self.conditions and not bends_in(self.coordinates)


def bends_in(values: Sequence[Dim]) -> list[Call]:
    return [atom for atom in calls_in(values) if atom.indexed]


class Counters(NamedTuple):
    """The first `kept` loops are those of the result. `indices` has each label in terms of them."""

    variables: tuple[Symbol, ...]
    extents: Shape
    kept: int
    indices: dict[int, Dim]

    def of(self, operand: Operand) -> tuple[Dim, ...]:
        return tuple([self.indices[label] for label in operand.labels])


def locate(operand: Operand, indices: Sequence[Dim], shape: Shape, flat: bool = False) -> Location:
    """In the operand's value, which has this shape. Padding has no coordinates that matter."""
    return _locate(operand.on(0)._replace(labels=(), fill=b"", read_as=""), tuple(indices), shape, flat)


@lru_cache(maxsize=1024)
def _locate(operand: Operand, indices: Sequence[Dim], shape: Shape, flat: bool) -> Location:
    facts = facts_from(guard for layer in operand.layers for guard in layer.view.guards)
    conditions: tuple[Dim, ...] = ()
    for source, view, _, _, boundary, _ in operand.layers:
        below = source.view.shape if isinstance(source, Operand) else shape
        around = boundary.around(below) if boundary else below
        wants_position = flat and boundary is None and not isinstance(source, Operand)
        if wants_position or view.levels != (Level(tuple(row_major(around))),):
            for index, size in zip(indices, view.shape, strict=True):
                facts.assume(size - 1 - index)
            read = access(view.levels, indices, facts, joined=wants_position)
            conditions += read.conditions
            if wants_position:
                return Location((read.offset,), conditions, True)
            # The view's own spelling of the sizes is the one that its strides are multiples of.
            indices = coordinates_of(read, view.source if len(view.source) == len(around) > 1 else around, facts)
        if boundary is not None and -1 not in conditions:
            indices = [boundary.cell(index, axis, below[axis], facts) for axis, index in enumerate(indices)]
    if not flat:
        return Location(tuple(indices), conditions, False)
    position = sum(index * axis.stride for index, axis in zip(indices, row_major(shape), strict=True))
    return Location((position,), conditions, True)


def factorings(operand: Operand, shape: Shape) -> Iterator[tuple[Operand, Operand]]:
    """Pairs of an operand on the same value, which has this shape, and an unpadded one on that. The first shares most.

    So windows and slices of one padded array have the same lower part. In the last pair, the upper only broadcasts.
    """
    view, levels = operand.view, operand.view.levels
    below = operand.source.view.shape if isinstance(operand.source, Operand) else shape

    def pair(lower_levels: Sequence[Level], upper_levels: Sequence[Level]) -> tuple[Operand, Operand]:
        lower = view._replace(levels=tuple(lower_levels))
        upper = view._replace(levels=tuple(upper_levels), source=lower.shape)
        return operand._replace(view=lower), Operand(0, upper, operand.labels)

    first = max((k + 1 for k, level in enumerate(levels) if any(axis.padded for axis in level.axes)), default=0)
    # What lies above the last swizzle may be strided, where the swizzle is not.
    first = max([first, *(k + 1 for k, level in enumerate(levels) if level.swizzle)])
    for cut in range(first, len(levels)) if operand.value is not None else ():
        source = operand.boundary.around(below) if operand.boundary else below
        yield pair(levels[:cut] or whole(source).levels, levels[cut:])
    moving, spread = split_broadcast(levels[-1])
    yield pair((*levels[:-1], moving), (spread,))


def find_counters(
    node: Node, indexing: Callable[[Counters], list[Dim]], splits_result: bool, blocks_channels: bool
) -> Counters:
    """Labels are split until the divisions vanish from the expressions that `indexing` gives."""
    sizes, labels = node.sizes, node.target.labels
    # A product adds in the order of its weights' axes, in which they are quickest to pack.
    first = node.operands[1].labels if node.multiplies else ()
    reduced = [label for label in dict.fromkeys((*first, *sizes)) if label not in labels]
    channels = _channel_blocks(node, reduced) if blocks_channels else {}
    unsplit = Splitting({label: sizes[label] for label in labels if not splits_result})

    def trace(splitting: Splitting, _: Facts) -> tuple[Counters, list[Dim]]:
        results = splitting if splits_result else unsplit
        in_a_block = splitting.loops(channels)[-1:]
        depth = [loop for loop in splitting.loops(reduced) if loop not in in_a_block]
        loops = [*results.loops(labels), *depth, *in_a_block]
        indices = {label: (results if label in labels else splitting).index(label) for label in sizes}
        variables, extents = tuple(loop.variable for loop in loops), tuple(loop.extent for loop in loops)
        counters = Counters(variables, extents, len(results.loops(labels)), indices)
        return counters, indexing(counters)

    def known() -> Facts:
        facts = Facts()
        for size in sizes.values():
            facts.assume(size - 1)
        return facts

    split = {label: size for label, size in sizes.items() if splits_result or label not in labels}
    return split_loops(split, trace, known, keep_windows=True, factors=channels)[1]


def _channel_blocks(node: Node, reduced: Sequence[int]) -> dict[int, list[Dim]]:
    """A convolution takes a block of channels at each tap.

    One channel at a time would keep a cache line for each tap of each row, and where pixels are a power of two apart,
    those lines fall on few sets of the cache.
    """
    sizes = node.sizes
    channel, *taps = [label for label in reduced if sizes[label] != 1] or [0]
    count = sizes[channel] if node.multiplies and taps and repeats(node.operands[0]) else None
    if not isinstance(count, int) or count <= _CHANNEL_BLOCK or count % _CHANNEL_BLOCK:
        return {}
    # With few filters, the lanes run along all the channels.
    filters = product(size for label, size in sizes.items() if label not in node.operands[0].labels)
    if isinstance(filters, int) and filters < _CHANNEL_BLOCK:
        return {}
    return {channel: [count // _CHANNEL_BLOCK, _CHANNEL_BLOCK]}


def label_counters(labels: Sequence[int], sizes: Mapping[int, Dim], kept: int) -> Counters:
    """A loop for each label, however short."""
    variables = tuple(index_variable(f"l{label}", sizes[label]) for label in labels)
    indices: dict[int, Dim] = {
        label: 0 if sizes[label] == 1 else variable.expr for label, variable in zip(labels, variables, strict=True)
    }
    return Counters(variables, tuple(sizes[label] for label in labels), kept, indices)
