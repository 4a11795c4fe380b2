"""Lowering for a GPU: from a concrete graph to launches, each with its loops."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, cast

from viewstack import limits
from viewstack.graph.dtypes import DType, long_sum_dtype, named
from viewstack.graph.layout import Layout, Vector
from viewstack.graph.nodes import Failure, Graph
from viewstack.loops.arithmetic import variable
from viewstack.loops.tree import Function
from viewstack.loops.verifying import verify
from viewstack.lowering.gpu.blocks import Piece, grid_loop
from viewstack.lowering.gpu.cells import OUTLIERS
from viewstack.lowering.gpu.epilogues import join_epilogues
from viewstack.lowering.gpu.grouping import Group, group_stages
from viewstack.lowering.gpu.kinds import VECTOR_BYTES, cells_of, sides_of, size_of, sums_in_float64, whole_spans
from viewstack.lowering.gpu.lifting import lifted
from viewstack.lowering.gpu.packing import keep_halves, pack_operands
from viewstack.lowering.gpu.schedule import GpuScheduler
from viewstack.lowering.gpu.words import check_words, word_of
from viewstack.lowering.hints import Hints
from viewstack.lowering.passes.boxes import separate_boxes
from viewstack.lowering.passes.gathering import gather_scatters
from viewstack.lowering.passes.layouts import follow_layouts
from viewstack.lowering.passes.split_k import in_parts
from viewstack.lowering.schedule.constants import constant_origins
from viewstack.lowering.stages.bounds import span_of, with_bends
from viewstack.lowering.stages.stage import Stage, Value
from viewstack.lowering.stages.staging import staged

# The most thread blocks that CUDA launches along one axis.
_GRID = 2**31 - 1
_MOST_PIECES = 8
# Along one side of a box. Neighbouring threads do not share blocks of cells as a processor's lanes do.
_MOST_TAPS = 64


class Kernel(NamedTuple):
    """Its function takes buffers of these `dtypes`, then the `numbers`, and then the `bits` of some constants."""

    function: Function
    dtypes: tuple[DType, ...]
    numbers: Vector
    bits: Vector
    is_wide: bool
    blocks: int
    warps: int
    stages: int


class Launch(NamedTuple):
    """A kernel on some values, of which it writes the last. One that `checks` indices takes their outliers too."""

    kernel: Kernel
    values: Vector
    checks: tuple[int, Failure] | None


class Launches(NamedTuple):
    """A value that is `packed` is made from one constant by one launch, and can be kept."""

    values: tuple[Value, ...]
    launches: tuple[Launch, ...]
    packed: frozenset[int]


def lower_for_gpu(
    graph: Graph, arrays: Sequence[Layout], constants: Iterable[int], scheduler: GpuScheduler
) -> Launches:
    """For a concrete graph with no time loop, scan or update, which has been checked against these arrays.

    An array of bfloat16 may stand for a value of float32.
    """
    hints, described = Hints({}, ()), (Value(a.dtype, a.shape, None if a.is_row_major else a.strides) for a in arrays)
    given = dict(zip((*range(graph.inputs), *graph.outputs), described, strict=True))
    graph = separate_boxes(gather_scatters(graph, hints), hints, _MOST_TAPS)
    pipeline = staged(graph, given, hints, frozenset(), blocks_channels=False)._replace(constants=frozenset(constants))
    check_words(pipeline)
    pipeline = pack_operands(keep_halves(follow_layouts(join_epilogues(pipeline), hints)))
    values, launches = list(pipeline.values), []
    pieces = [piece for group in group_stages(pipeline) for piece in _scheduled(group, values, scheduler)]
    for together in _in_launches(pieces, values):
        stored = [value for piece in together for value in piece.group.stored[:-1]]
        root = together[0].group.stages[-1]
        checks = (size_of(root, [root.kept]), root.failure) if root.formula.is_indexed else None
        numbers = (*dict.fromkeys(stored), root.result)
        launches.append(Launch(_kernel(*_renumbered(together, numbers, values)), numbers, checks))
    origins, writes = constant_origins(pipeline), Counter(launch.values[-1] for launch in launches)
    made = (launch.values for launch in launches if len(launch.values) == 2 and writes[launch.values[1]] == 1)
    packed = frozenset(result for source, result in made if origins.get(result) == source)
    return Launches(tuple(values), tuple(launches), packed)


def _scheduled(group: Group, values: list[Value], scheduler: GpuScheduler) -> Iterator[Piece]:
    """A reduction that has too few results to fill the device is split. Its partial totals are a new value."""
    tiling, root = scheduler.tiling(group), group.stages[-1]
    if tiling.parts == 1:
        yield Piece(group, tiling)
        return
    dtype = root.formula.dtype
    if sums_in_float64(root) or (root.formula.reduction == "sum" and not sides_of(root)):
        dtype = long_sum_dtype(dtype)
    adding, finishing = in_parts(root, tiling.parts, len(values), dtype)
    values.append(Value(dtype, (tiling.parts, *root.extents[: root.kept])))
    yield Piece(_ending_in(adding, group, values), tiling)
    last = _ending_in(finishing, group, values)
    yield Piece(last, scheduler.tiling(last)._replace(parts=1))


def _ending_in(root: Stage, group: Group, values: Sequence[Value]) -> Group:
    stages = [root]
    for stage in reversed(group.stages[:-1]):
        if any(stage.result in reader.sources for reader in stages):
            stages.append(stage)
    return Group(tuple(values), tuple(reversed(stages)))


def _in_launches(pieces: Sequence[Piece], values: Sequence[Value]) -> list[list[Piece]]:
    """Pieces that set distinct cells of one value share a launch."""

    def is_a_part(root: Stage) -> bool:
        is_all = not root.reads and size_of(root, range(root.kept)) == cells_of(values[root.result])
        return not (is_all or root.formula.combine or root.formula.is_indexed)

    launches: list[list[Piece]] = []
    for piece in pieces:
        root, (group, tiling) = piece.group.stages[-1], launches[-1][-1] if launches else piece
        is_alike = group.stages[-1].result == root.result and tiling.warps == piece.tiling.warps
        if (
            launches
            and is_alike
            and is_a_part(root)
            and is_a_part(group.stages[-1])
            and len(launches[-1]) < _MOST_PIECES
        ):
            launches[-1].append(piece)
        else:
            launches.append([piece])
    return launches


def _renumbered(pieces: Sequence[Piece], stored: Vector, values: Sequence[Value]) -> tuple[tuple[Piece, ...], int]:
    """With the stored values first, so that the layers of a network and the steps of a loop are equal."""
    order = dict.fromkeys((*stored, *(stage.result for piece in pieces for stage in piece.group.stages)))
    numbers, own = {value: k for k, value in enumerate(order)}, tuple(values[value] for value in order)
    renumbered = (
        Piece(group._replace(values=own, stages=tuple(stage.renumbered(numbers) for stage in group.stages)), tiling)
        for group, tiling in pieces
    )
    return tuple(renumbered), len(stored)


def _reach(group: Group) -> int:
    """The greatest offset of any element, in words."""
    values = [group.values[value] for value in group.stored]
    layouts = (Layout(value.dtype, cast(Vector, value.shape), cast(Vector, value.whole_strides)) for value in values)
    found = [layout.reach()[1] // word_of(layout.dtype).itemsize for layout in layouts]
    for stage in group.stages:
        for number in (read.coordinates[0] for read in stage.reads if read.value is None):
            found += map(abs, cast(Vector, span_of(number, with_bends(stage, whole_spans(stage)))))
    return max(found)


@lru_cache(maxsize=512)
def _kernel(pieces: tuple[Piece, ...], stored: int) -> Kernel:
    (group, _), blocks = pieces[0], sum(piece.blocks for piece in pieces)
    limits.check(blocks, _GRID, "on the GPU, the number of thread blocks")
    buffers = {value: variable(f"a{value}") for value in range(stored)}
    dtypes = tuple(word_of(value.dtype) for value in group.values[:stored])
    has_vectors = any(tiling.has_vectors for _, tiling in pieces)
    vector = VECTOR_BYTES // min(dtype.itemsize for dtype in dtypes) if has_vectors else 1
    body, numbers, bits, is_wide = lifted(
        grid_loop(pieces, buffers), vector, max(_reach(piece.group) for piece in pieces)
    )
    outliers = [OUTLIERS] if group.stages[-1].formula.is_indexed else []
    verify(function := Function("kernel", "grid", (*buffers.values(), *outliers, *numbers, *bits), body))
    dtypes += (named("int64"),) * len(outliers)
    warps, stages = pieces[0].tiling.warps, max(tiling.stages for _, tiling in pieces)
    return Kernel(function, dtypes, tuple(numbers.values()), tuple(bits.values()), is_wide, blocks, warps, stages)
