"""From a job to a kernel's source, its arguments and the tiles to try. It needs neither Triton nor a GPU."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from viewstack import limits
from viewstack.backends.triton import generators
from viewstack.backends.triton.generators import Parameter
from viewstack.backends.triton.groups import Grouping
from viewstack.backends.triton.source import KernelSource
from viewstack.graph.checks import DEEP_SUM, checked_nest, constant_result, scatter_dtype
from viewstack.graph.job import Job, working_dtype
from viewstack.graph.layout import Layout, Vector
from viewstack.lowering.nest import Nest
from viewstack.lowering.tiling import ceil_div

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

    def programs(self, blocks: dict[str, Any]) -> int:
        return prod(ceil_div(size, blocks.get(name, 1)) for name, size in self.sizes)


class LaunchOptions(NamedTuple):
    """`raw` moves elements as their bits. Triton's interpreter cannot multiply bfloat16, which `widen` avoids."""

    raw: bool = False
    tf32: bool = False
    widen: bool = False


def plan_job(job: Job, buffers: Sequence[TensorLayout], result: TensorLayout, options: LaunchOptions) -> Launch | float:
    """A plan, or the value of every element if there is nothing to read."""
    layouts = [buffer.layout for buffer in buffers]
    nest = checked_nest(job, layouts, result.layout)
    if (constant := constant_result(job, nest)) is not None:
        return constant
    scatters, working = job.op == "scatter", scatter_dtype(job) if job.op == "scatter" else working_dtype(job)
    kept = job.operands[0].labels if scatters else job.labels
    members = _members(job, nest, kept, working == np.float32)
    strides = nest.strides(kept, (buffers[0] if scatters else result).strides)
    distance = tuple(stride or nest.access_maps[0].distances[loop] for loop, stride in enumerate(strides))
    grouping = Grouping(nest, members, kept[0] if kept else None, distance)
    if scatters:
        arrays = [Parameter("a", grouping.strided(kept, layouts[0]))]
        out = Parameter("out", grouping.operand(0, kept, result.layout))
    else:
        arrays = [
            Parameter(
                "abc"[k],
                grouping.operand(k, operand.labels, layouts[k] if layouts else None),
                _fill(operand.fill, result if options.raw else None, working),
            )
            for k, operand in enumerate(job.operands)
        ]
        out = Parameter("out", grouping.strided(kept, result.layout))
    code, groups = KernelSource(grouping.batch), grouping.groups
    kind = "uint8" if working.kind == "b" and job.op != "gather" else result.kind if options.raw else working.name
    deep = job.op not in ("max", "min") and groups["k"].inner > DEEP_SUM
    if "n" in groups:
        kind = _multiplied_as(buffers, arrays, options)
        generators.product(code, list(groups.values()), arrays, out, kind, "tf32" if options.tf32 else "ieee", deep)
        tiles = _product_tiles(kind != "float32" or options.tf32, None if groups["n"].batched else groups["n"].inner)
    elif job.op in ("offsets", "gather", "scatter"):
        generators.movement(code, job.op, groups["m"], arrays[0], out, kind)
        tiles = [Tile((("ROWS", rows),), warps) for rows, warps in ((1024, 4), (256, 2), (4096, 8))]
    else:
        op = "contract" if job.op == "winograd" else job.op
        generators.reduction(code, op, groups["m"], groups["k"], arrays, out, "float64" if deep else kind)
        tiles = _reduction_tiles(groups["k"].inner)
    steps = {f"{array.name}_step": array.pointer.step for array in (*arrays, out) if array.pointer.step is not None}
    names = [*(array.name for array in arrays[: len(buffers)]), "out", "batch", *steps]
    cut_by = {"g": "", "m": "ROWS", "n": "COLUMNS"}
    sizes = tuple((cut_by[name], group.size(grouping.batch)) for name, group in groups.items() if name != "k")
    source = code.text(names, [name for name, _ in tiles[0].blocks])
    plan = Launch(source, tuple(tiles), (grouping.batch, *steps.values()), sizes)
    grids = {tile: plan.programs(dict(tile.blocks)) for tile in tiles}
    limits.check(min(grids.values()), _GRID, "on the GPU, the number of thread blocks")
    return plan._replace(tiles=tuple(tile for tile in tiles if grids[tile] <= _GRID))


def _members(job: Job, nest: Nest, kept: Vector, in_float32: bool) -> dict[str, list[int]]:
    """The labels of each group: those that both operands share, the rows, the columns and the depth."""
    depth = [label for label in nest.sizes if label not in kept]
    if job.op in ("contract", "winograd") and in_float32 and nest.loops(depth):
        a, b = (set(operand.labels) for operand in job.operands[:2])
        rows, columns = ([label for label in kept if label in own] for own in (a - b, b - a))
        # The batch counts as many, whatever its size.
        if all(side and (side[0] == kept[0] or prod(nest.sizes[k] for k in side) >= 4) for side in (rows, columns)):
            return {"g": [label for label in kept if label in a & b], "m": rows, "n": columns, "k": depth}
    return {"m": list(kept), "k": depth}


def _fill(fill: bytes, raw: TensorLayout | None, working: np.dtype[Any]) -> Any:
    if raw is not None:
        return tuple(np.frombuffer(fill, raw.kind).tolist()) if fill else (0,) * raw.words
    return np.frombuffer(fill, working).item() if fill else 0


def _multiplied_as(buffers: Sequence[TensorLayout], arrays: Sequence[Parameter], options: LaunchOptions) -> str:
    """A 16-bit type if both operands have it. Their products are exact in float32, so only the speed differs."""
    kinds, halves = {buffer.kind for buffer in buffers[:2]}, ["float16"] if options.widen else ["float16", "bfloat16"]
    plain = len(kinds) == 1 and all(array.fill == 0 for array in arrays[:2])
    return buffers[0].kind if plain and buffers[0].kind in halves else "float32"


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
