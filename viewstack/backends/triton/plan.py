"""From a node to a kernel's source, its arguments and the tiles to try. It needs neither Triton nor a GPU."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from viewstack import limits
from viewstack.backends.triton import generators
from viewstack.backends.triton.generators import Parameter
from viewstack.backends.triton.groups import Grouping
from viewstack.backends.triton.nest import Nest, sort_loops
from viewstack.backends.triton.source import KernelSource
from viewstack.graph.dtypes import DEEP_SUM
from viewstack.graph.elementwise.expressions import FIRST, PRODUCT
from viewstack.graph.layout import Layout, Vector
from viewstack.graph.nodes import Node

# The most thread blocks that CUDA launches along one axis.
_GRID = 2**31 - 1


class TensorLayout(NamedTuple):
    """An array as a kernel sees it: strides count cells of `kind`. An element is `words` of those in a row."""

    kind: str
    shape: Vector
    strides: Vector
    words: int = 1

    @property
    def layout(self) -> Layout:
        """With one byte to a cell, so that the planner's byte offsets count cells."""
        return Layout(np.dtype(np.uint8), self.shape, self.strides)


class Tile(NamedTuple):
    """One choice for the autotuner."""

    blocks: tuple[tuple[str, int], ...]
    warps: int = 4
    stages: int = 3


class Launch(NamedTuple):
    """The kernel takes the arrays, then `numbers`. `sizes` are what each kind of block cuts, for the grid."""

    source: str
    tiles: tuple[Tile, ...]
    numbers: Vector
    sizes: tuple[tuple[str, int], ...]
    # Whether a product and a sum may round once. A value that two kernels both compute must be the same in each.
    contracts: bool

    def programs(self, blocks: dict[str, Any]) -> int:
        return prod(-(-size // blocks.get(name, 1)) for name, size in self.sizes)


class LaunchOptions(NamedTuple):
    """`raw` moves elements as their bits. Triton's interpreter cannot multiply bfloat16, which `widen` avoids."""

    raw: bool = False
    tf32: bool = False
    widen: bool = False


def plan_launch(node: Node, tensors: Sequence[TensorLayout], options: LaunchOptions) -> Launch:
    """`tensors` are those that the node reads, and then the one that it writes."""
    given, operands = iter(tensors), (*node.reads, node.target)
    layouts = [None if operand.value is None else next(given).layout for operand in operands]
    types = (*node.operand_types, *node.extra_types, node.dtype)
    nest, kept, words = Nest(node, layouts), node.target.labels, tensors[-1].words * options.raw
    # Neighbouring lanes should write neighbouring cells. Where lanes add to one cell, they should read them.
    maps = [nest.target, *(layers[-1] for layers in nest.reads[:1])][:: -1 if node.accumulates else 1]
    distance = tuple(near or far for near, far in zip(maps[0].distances, maps[-1].distances, strict=True))
    grouping = Grouping(nest, _members(node, nest), kept[0] if kept else None, distance)
    *arrays, out = (
        Parameter(
            "out" if k == len(node.reads) else f"a{k}",
            [grouping.pointer(layer, operand.labels * (j == 0), layouts[k]) for j, layer in enumerate(layers[::-1])],
            [_fill(layer.fill, tensors[-1] if words else None, types[k]) for layer in operand.layers[::-1]],
            counts=operand.value is None,
        )
        for k, (operand, layers) in enumerate(zip(operands, (*nest.reads, [nest.target]), strict=True))
    )
    out = out._replace(bfloat16=tensors[-1].kind == "bfloat16")
    code, groups = KernelSource(grouping.batch), grouping.groups
    kind, deep = (
        tensors[-1].kind if words else node.dtype.name,
        (node.reduction, node.dtype.kind) == ("sum", "f") and groups["k"].inner > DEEP_SUM,
    )
    if "n" in groups:
        kind, precision = _multiplied_as(tensors, arrays, options), "tf32" if options.tf32 else "ieee"
        generators.product(code, node, list(groups.values()), arrays, out, kind, precision, deep)
        tiles = _product_tiles(kind != "float32" or options.tf32, None if groups["n"].batched else groups["n"].inner)
    elif node.reduction:
        generators.reduction(
            code, node.computed_in(np.dtype("f8")) if deep else node, groups["m"], groups["k"], arrays, out
        )
        tiles = _reduction_tiles(groups["k"].inner)
    else:
        generators.elementwise(code, node, groups["m"], arrays, out, kind, words)
        tiles = [Tile((("ROWS", rows),), warps) for rows, warps in ((1024, 4), (256, 2), (4096, 8))]
    steps = {
        f"{name}_step": outermost.step for name, (outermost, *_), *_ in (*arrays, out) if outermost.step is not None
    }
    names = [*(array.name for array in arrays if not array.counts), "out", "batch", *steps]
    cut_by = {"g": "", "m": "ROWS", "n": "COLUMNS"}
    sizes = tuple((cut_by[name], group.size(grouping.batch)) for name, group in groups.items() if name != "k")
    source = code.text(names, [name for name, _ in tiles[0].blocks])
    plan = Launch(
        source, tuple(tiles), (grouping.batch, *steps.values()), sizes, node.body in (FIRST, PRODUCT) and node.is_plain
    )
    grids = {tile: plan.programs(dict(tile.blocks)) for tile in tiles}
    limits.check(min(grids.values()), _GRID, "on the GPU, the number of thread blocks")
    return plan._replace(tiles=tuple(tile for tile in tiles if grids[tile] <= _GRID))


def _members(node: Node, nest: Nest) -> dict[str, Sequence[int]]:
    """The labels of each group: those that both operands share, the rows, the columns and the depth."""
    kept, depth, sizes = node.target.labels, node.reduced, node.sizes
    if (
        (node.reduction, node.body, node.dtype.name) == ("sum", PRODUCT, "float32")
        and node.is_plain
        and nest.loops(depth)
    ):
        shared, rows, columns = sort_loops(kept, *(operand.labels.__contains__ for operand in node.operands[:2]))
        # The batch counts as many, whatever its size.
        if all(side and (side[0] == kept[0] or prod(sizes[k] for k in side) >= 4) for side in (rows, columns)):
            return {"g": shared, "m": rows, "n": columns, "k": depth}
    return {"m": kept, "k": depth}


def _fill(fill: bytes, raw: TensorLayout | None, working: np.dtype[Any]) -> Any:
    if raw is not None:
        return tuple(np.frombuffer(fill, raw.kind).tolist()) if fill else (0,) * raw.words
    return np.frombuffer(fill, working).item() if fill else 0


def _multiplied_as(tensors: Sequence[TensorLayout], arrays: Sequence[Parameter], options: LaunchOptions) -> str:
    """A 16-bit type if both operands have it. Their products are exact in float32, so only the speed differs."""
    kinds, halves = {tensor.kind for tensor in tensors[:2]}, ["float16"] if options.widen else ["float16", "bfloat16"]
    plain = len(kinds) == 1 and not any(fill for array in arrays[:2] for fill in array.fills)
    return tensors[0].kind if plain and tensors[0].kind in halves else "float32"


def _reduction_tiles(depth: int) -> list[Tile]:
    """A long sum needs many lanes: with few it rounds badly, and even the autotuner's trial takes too long."""
    if depth <= 64:
        shapes = [(256, 4), (512, 1), (64, 16)]
    elif depth <= 2**10:
        shapes = [(16, 128), (256, 1), (1, 1024)]
    else:
        shapes = [(16, 128), (64, 32), (1, 2048)] if depth <= 2**16 else [(8, 512), (1, 2048)]
    return [Tile((("ROWS", rows), ("DEPTH", lanes)), stages=1) for rows, lanes in shapes]


def _product_tiles(tensor_cores: bool, columns: int | None) -> list[Tile]:
    """`(rows, columns, depth, warps, stages)`, no wider than the columns need."""
    shapes = [(128, 64, 32, 4, 4), (128, 128, 32, 8, 3), (64, 64, 64, 4, 3), (128, 128, 64, 8, 3), (256, 64, 32, 8, 3)]
    shapes = shapes if tensor_cores else [(128, 64, 16, 8, 2), (64, 64, 16, 4, 2), (64, 32, 32, 4, 2)]
    widest = 128 if columns is None else max(16, 1 << (columns - 1).bit_length())
    tiles = (Tile((("ROWS", m), ("COLUMNS", min(n, widest)), ("DEPTH", k)), *rest) for m, n, k, *rest in shapes)
    return list(dict.fromkeys(tiles))
