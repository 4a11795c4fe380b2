"""Thin tiles along a result's borders, so that no other tile meets padding, and none of those has to copy for it."""

from collections.abc import Sequence
from math import prod
from typing import cast

from viewstack.graph.layout import Vector
from viewstack.lowering.schedule.fusion import Fusion
from viewstack.lowering.schedule.schedule import Vectorization, is_padding, tiles_cut_loops
from viewstack.lowering.stages.runs import straight_run

# The copies must be this share of a group's cycles, and the borders at most that share of its result.
_DEAR, _THIN = 0.1, 0.16
_WIDTHS = (1, 2, 4, 8, 16, 32)


def choose_borders(fusion: Fusion) -> Vector:
    """For each axis, the width of the tile at each end, or nothing if no axis has any."""
    shape, steps = fusion.shape, [prod(cast(Vector, stage.extents)) for stage in fusion.stages]
    cycles = [count * cost for count, (cost, _) in zip(steps, fusion.costs, strict=True)]
    copies = [
        number
        for number, (stage, placement) in enumerate(zip(fusion.stages, fusion.placements, strict=True))
        if stage.result in fusion.tiled and is_padding(stage, placement, fusion.values)
    ]
    for number in copies:
        # One that reads a stored value also waits for memory, with nothing to compute meanwhile.
        cycles[number] *= 1 if fusion.stages[number].sources[0] in fusion.tiled else 2
    if sum(cycles[number] for number in copies) <= _DEAR * sum(cycles) or fusion.stages[-1].formula.combine:
        return ()
    for width in _WIDTHS:
        borders = [
            width if axis < fusion.cuttable and 2 * width < _THIN * size else 0 for axis, size in enumerate(shape)
        ]
        if not any(borders):
            return ()
        if _is_inside(fusion, copies, borders):
            break
    else:
        return ()
    for axis in (axis for axis, width in enumerate(borders) if width):
        borders[axis] = 0 if _is_inside(fusion, copies, [*borders[:axis], 0, *borders[axis + 1 :]]) else borders[axis]
    borders = [width and max(width, _least_row(fusion, axis)) for axis, width in enumerate(borders)]
    inside = prod(max(size - 2 * width, 0) / size for size, width in zip(shape, borders, strict=True))
    return tuple(borders) if any(borders) and inside > 1 - _THIN else ()


def _is_inside(fusion: Fusion, copies: Sequence[int], borders: Sequence[int]) -> bool:
    """Whether the copies need no padding within these borders."""
    regions = fusion.regions_of([(width, size - 1 - width) for size, width in zip(fusion.shape, borders, strict=True)])
    runs = (straight_run(fusion.stages[number], regions.steps[number].spans) for number in copies)
    return all(cast(int, room) >= 0 for _, _, room in runs)


def _least_row(fusion: Fusion, axis: int) -> int:
    """A tile must be as wide as a vector along an axis that has the lanes."""
    kernels = [placement for placement in fusion.placements if isinstance(placement, Vectorization)]
    vector = max((kernel.widths[-2] for kernel in kernels if len(kernel.widths) > 1), default=1)
    inner, root = prod(fusion.shape[axis + 1 : fusion.cuttable]), fusion.placements[-1]
    has_lanes = not tiles_cut_loops(fusion.stages) or (isinstance(root, Vectorization) and root.lanes == axis)
    return vector if inner < vector or (has_lanes and axis >= fusion.cuttable - 2) else 1
