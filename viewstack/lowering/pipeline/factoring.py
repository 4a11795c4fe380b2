"""Splitting a node's labels into loops, and its operands into a part that is copied and a strided view of that."""

from collections.abc import Iterator, Sequence
from typing import cast

from viewstack.expr.core import Dim, index_variable
from viewstack.expr.facts import Facts
from viewstack.graph.layout import Vector
from viewstack.graph.nodes import Node, Operand
from viewstack.lowering.pipeline.stages import Loops, locate
from viewstack.views.analysis.sharding import shrunk
from viewstack.views.construct import whole
from viewstack.views.index.splitting import Splitting, split_loops
from viewstack.views.stack import Level, Stack

# A result's last axis is not split into rows shorter than this.
_SHORTEST_ROW = 8


def factorings(operand: Operand, shape: Vector) -> Iterator[tuple[Operand, Operand]]:
    """Pairs of an operand on the same value, which has this shape, and an unpadded one on that. The first shares most.

    So windows and slices of one padded array have the same lower part. In the last pair, the upper only broadcasts.
    """
    view, levels = operand.view, operand.view.levels
    below = operand.source.shape if isinstance(operand.source, Operand) else shape
    first = max((k + 1 for k, level in enumerate(levels) if any(axis.padded for axis in level.axes)), default=0)
    for cut in range(first, len(levels)) if operand.value is not None else ():
        source = operand.boundary.around(below) if operand.boundary else below
        lower = Stack(levels[:cut], view.source) if cut else whole(source)
        yield operand._replace(view=lower), Operand(0, Stack(levels[cut:], lower.shape), operand.labels)
    sizes = [cast(int, axis.size) if axis.stride or axis.padded else 1 for axis in levels[-1].axes]
    lower = shrunk(view, tuple((0, size) for size in sizes))
    axes = tuple(
        axis._replace(size=size) for axis, size in zip(whole(lower.shape).levels[0].axes, view.shape, strict=True)
    )
    yield operand._replace(view=lower), Operand(0, Stack((Level(axes),), lower.shape), operand.labels)


def find_loops(node: Node, shapes: Sequence[Vector], splits_result: bool) -> Loops:
    """Labels are split until the divisions in the reads vanish. `shapes` are those of the values that are read."""
    sizes, labels = node.sizes, node.target.labels
    tops = [next(factorings(operand, shape))[1] for operand, shape in zip(node.reads, shapes, strict=True)]
    unsplit = Splitting({label: sizes[label] for label in labels if not splits_result})

    def loops_of(splitting: Splitting) -> Loops:
        results = splitting if splits_result else unsplit
        # There is always a loop of the result, for a kernel to run along.
        kept = [loop.variable for loop in results.loops(labels)] or [index_variable("one", 1)]
        index = {label: (results if label in labels else splitting).index(label) for label in sizes}
        return Loops((*kept, *(loop.variable for loop in splitting.loops(node.reduced))), len(kept), index)

    def trace(splitting: Splitting, _: Facts) -> tuple[Loops, list[Dim]]:
        loops = loops_of(splitting)
        found = (locate(top, loops.of(top), cast(Vector, top.view.source)) for top in tops)
        return loops, [value for reference in found for value in reference.coordinates]

    loops = split_loops({k: size for k, size in sizes.items() if splits_result or k not in labels}, trace)[1]
    row = next((sizes[label] for label in reversed(labels) if sizes[label] > 1), 1)
    short = cast(int, loops.variables[loops.kept - 1].maximum) + 1 < min(row, _SHORTEST_ROW)
    return find_loops(node, shapes, False) if short else loops


def writes_a_box(target: Operand, shape: Vector) -> bool:
    """Whether each label moves along one axis of the target's value, which has this shape, at a constant step."""
    splitting = Splitting(dict(zip(target.labels, target.shape, strict=True)))
    cell = locate(target, list(map(splitting.index, target.labels)), shape)
    moved = [atom for value in cell.coordinates if not isinstance(value, int) for atom in value.atoms()]
    return cell.is_affine and len(moved) == len(set(moved)) == len(splitting.loops(target.labels))
