"""Choosing the tile of some fused stages, by halving it while that pays."""

from collections.abc import Sequence
from math import inf, prod
from typing import NamedTuple, cast

from viewstack.expr.core import Dim
from viewstack.graph.dtypes import SHORT_SUM
from viewstack.graph.layout import Vector
from viewstack.lowering.schedule.fusion import Fusion
from viewstack.lowering.schedule.machine import Machine
from viewstack.lowering.schedule.schedule import (
    Blocking,
    Partitioning,
    Vectorization,
    tiles_cut_loops,
)
from viewstack.lowering.schedule.tile_costs import MOST_BYTES, TileModel
from viewstack.lowering.stages.stage import FEW_STEPS, Value, in_bytes

# A tile should take no more cycles than the first, so that threads have tiles to share, and must not take more than
# the second, so that Ctrl-C is noticed.
_TILE_CYCLES, _MOST_CYCLES = 2**17, 2**26
# Threads cut so few tiles further, and may then repeat this share of their work.
_FEW_TILES, _REPEATED = 4, 0.15
# A tile takes more scratch than this only if its halos are deep.
_USUAL_BYTES = 2**21
# A value of this size is stored only if that saves much work.
_LARGE_BYTES = 2**22
# The processor follows only so many rows of a column's sum at once, if each is on a page of its own.
_STREAMS, _PAGE = 16, 4096


class Tile(NamedTuple):
    lengths: Vector
    cycles: float


def cost_of_storing(value: Value) -> float:
    return 5000 + cast(int, value.nbytes) * (3 if _is_large(value) else 0.3)


def _is_large(value: Value) -> bool:
    return cast(int, value.nbytes) > _LARGE_BYTES


def multiple_for(fusion: Fusion, axis: int, length: int) -> int:
    """Whole panels, whole vectors, and whole squares of Winograd's results."""
    placement = fusion.placements[-1]
    if isinstance(placement, Blocking) and placement.columns[-1] == axis:
        has_panels = placement.pack is None or fusion.shape[axis] >= placement.widths[0]
        if has_panels and tiles_cut_loops(fusion.stages):
            return placement.widths[0] * placement.panels
    if length >= 256 and axis == fusion.cuttable - 1:
        return 64
    return 4 if length >= 4 else 1


def search_tiles(fusion: Fusion, machine: Machine) -> Tile | int:
    """Halve a tile until it fits the cache. This stops at a value that its halo makes too dear, and gives that."""
    model = TileModel(fusion, machine)
    lengths = _first_lengths(fusion)
    weight = model.weigh(lengths)
    untiled = weight if lengths == fusion.shape else model.weigh(fusion.shape)
    allowed = {
        value: untiled.work[value] * (1.05 if value in model.products else 2) + cost_of_storing(fusion.values[value])
        for value in fusion.tiled
    }
    # A product's tiles are dear to make smaller, and are cut for the threads only when it runs.
    enough = 8 * _TILE_CYCLES if model.products else _TILE_CYCLES
    least, bulky = inf, _after_large_values(fusion)
    while weight.size > machine.tile_bytes or weight.cycles > enough:
        options = [(model.weigh(option, allowed), option) for option in _halvings(fusion, lengths)]
        if weight.scratch <= MOST_BYTES:
            options = [option for option in options if all(option[0].work[value] <= allowed[value] for value in bulky)]
        if not options:
            break
        least = min(least, weight.total)
        # While a tile is too large, a halving counts for what it frees. One across a deep halo frees little.
        # What spills is in the total already, so only the threads are worth a dearer tile.
        tolerance = 1.1 if weight.cycles > enough and not model.products else 1.02
        power, slack = (0.5, 1.3) if weight.scratch > _USUAL_BYTES else (0.03, tolerance)
        best, halved = min(options, key=lambda option: option[0].total * (option[0].size + machine.level_1) ** power)
        if best.total > slack * least and weight.scratch <= MOST_BYTES and weight.cycles <= _MOST_CYCLES:
            break
        weight, lengths = best, halved
        if any(weight.work[value] > allowed[value] for value in fusion.tiled):
            break
    dear = (value for value in reversed(fusion.tiled) if weight.work[value] > allowed[value])
    unwieldy = next(dear, None)
    if unwieldy is not None:
        return unwieldy
    unwieldy = model.too_large(lengths)
    if unwieldy is not None:
        return _or_a_smaller_one(fusion, unwieldy)
    repeated = _repeated_by_threads(fusion, model, lengths, machine)
    return Tile(lengths, weight.cycles) if repeated is None else repeated


def _repeated_by_threads(fusion: Fusion, model: TileModel, lengths: Vector, machine: Machine) -> int | None:
    """Among products in too few tiles, the last value that is dear to compute again in each half of one."""
    has_products = any(stage.formula.multiplies for stage in fusion.stages)
    tiles = prod(-(-size // length) for size, length in zip(fusion.shape, lengths, strict=True))
    axes = shared_axes(fusion, fusion.shape, machine) if has_products and fusion.tiled and tiles < _FEW_TILES else ()
    if not axes:
        return None
    halved = tuple(-(-length // 2) if axis == axes[0] else length for axis, length in enumerate(lengths))
    whole, halves, behind = model.weigh(lengths), model.weigh(halved), dict[int, set[int]]()
    for stage in fusion.stages:
        behind.setdefault(stage.result, {stage.result}).update(*(behind.get(value, ()) for value in stage.sources))
    for value in reversed(fusion.tiled):
        again = sum(halves.work[earlier] - whole.work[earlier] for earlier in behind[value])
        is_repeated = halves.work[value] > 1.5 * whole.work[value]
        if is_repeated and again > max(cost_of_storing(fusion.values[value]), _REPEATED * whole.total):
            return value
    return None


def shared_axes(fusion: Fusion, sizes: Sequence[Dim], machine: Machine) -> Vector:
    """Those to cut further if threads would idle. A tile that adds to its target has one length for all."""
    last, placement, shape = fusion.stages[-1], fusion.placements[-1], fusion.shape
    if last.formula.combine:
        return ()
    long = [axis for axis in range(fusion.cuttable) if shape[axis] > FEW_STEPS]
    if isinstance(placement, Blocking) and tiles_cut_loops(fusion.stages):
        column = placement.columns[-1]
        # Two threads have nothing to share in under two panels.
        if shape[column] < 2 * placement.widths[0]:
            long = [axis for axis in long if axis != column] or long
        # Threads take different columns of large weights.
        weights = prod(shape[loop] for loop in (column, *placement.depth)) * last.formula.dtype.itemsize
        alone = not any(stage.formula.multiplies for stage in fusion.stages[:-1])
        if alone and weights > machine.tile_bytes and shape[column] >= 4 * placement.widths[0]:
            return (column,)
    # A symbolic size may turn out to be 1.
    return tuple(long[:1] if long and isinstance(sizes[long[0]], int) else long[:2])


def _after_large_values(fusion: Fusion) -> set[int]:
    """The tiled values that are large, or are computed from one. To store any may mean storing a large one."""
    found = {value for value in fusion.tiled if _is_large(fusion.values[value])}
    for stage in fusion.stages:
        if stage.result in fusion.tiled and not found.isdisjoint(stage.sources):
            found.add(stage.result)
    return found


def _or_a_smaller_one(fusion: Fusion, value: int) -> int:
    """A reduction of a value, once that is stored, has tiles of its own, in which the value may fit."""
    sizes = {later: cast(int, fusion.values[later].nbytes) for later in fusion.tiled}
    after = {value}
    for stage in fusion.stages:
        if stage.result in sizes and not after.isdisjoint(stage.sources):
            if 8 * sizes[stage.result] <= sizes[value]:
                return stage.result
            after.add(stage.result)
    return value


def _first_lengths(fusion: Fusion) -> Vector:
    """A reduction that adds to its target takes only so many steps as its totals are good for."""
    last, placement, lengths = fusion.stages[-1], fusion.placements[-1], list(fusion.shape)
    if not last.formula.combine or last.kept == len(lengths) or isinstance(placement, Partitioning):
        return tuple(lengths)
    room = 8 * SHORT_SUM if isinstance(placement, Blocking) else SHORT_SUM
    if isinstance(placement, Vectorization) and (placement.lanes or 0) >= last.kept:
        room *= placement.widths[0]
    elif isinstance(placement, Vectorization):
        offsets = (in_bytes(read, None if read.value is None else fusion.values[read.value]) for read in last.reads)
        strides = (abs(cast(int, stride)) for form in offsets for loop, stride in form.terms if loop >= last.kept)
        room = _STREAMS if max(strides, default=0) >= _PAGE // 4 else room
    if any(isinstance(other, Blocking) for other in fusion.placements[:-1]):
        # A product wants a square tile, where memory wants long rows.
        while prod(lengths[last.kept :]) > room:
            longest = max(range(last.kept, len(lengths)), key=lengths.__getitem__)
            lengths[longest] = 1 << (lengths[longest] - 1).bit_length() - 1
    for loop in reversed(fusion.order[last.kept :]):
        lengths[loop] = max(min(lengths[loop], room), 1)
        room //= lengths[loop]
    return tuple(lengths)


def _halvings(fusion: Fusion, lengths: Vector) -> list[Vector]:
    """Axes of a few cells in all, such as colours, share cache lines. They are cut last, as are joined ones."""
    options, cuttable, placement = {}, fusion.cuttable, fusion.placements[-1]
    for axis in range(cuttable):
        half = -(-lengths[axis] // 2)
        half += -half % multiple_for(fusion, axis, half)
        if half < lengths[axis]:
            options[axis] = (*lengths[:axis], half, *lengths[axis + 1 :])
    jammed = placement.jammed if isinstance(placement, Vectorization) and tiles_cut_loops(fusion.stages) else None
    late = {axis for axis in options if prod(fusion.shape[axis:cuttable]) <= FEW_STEPS}
    late.update(axis for axis in options if axis == jammed and lengths[axis] <= FEW_STEPS)
    if isinstance(placement, Blocking) and tiles_cut_loops(fusion.stages):
        late.update(inner for outer, inner in placement.joins if lengths[outer] > 1)
    return [option for axis, option in options.items() if axis not in late] or list(options.values())
