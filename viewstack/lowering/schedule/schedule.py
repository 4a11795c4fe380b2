"""A schedule is a value. Any gives the right result: what it supposes of strides is tested when the code runs."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from viewstack.expr.core import Dim
from viewstack.graph.dtypes import DType
from viewstack.graph.layout import Vector
from viewstack.lowering.stages.stage import Form, Stage, Value, loop_form


class Vectorization(NamedTuple):
    """How a kernel goes through a strided box.

    `order` has the loops from the outermost in, those of the result first. The loop `lanes` runs
    in vectors of these `widths`. The loop `jammed` takes `copies` steps at once. Each of the `joins` is an outer loop
    and an inner one, which become one if every array steps through them so. A sum is kept in the dtype `total`.
    """

    order: Vector
    lanes: int | None = None
    widths: Vector = (1,)
    jammed: int | None = None
    copies: int = 1
    unrolled: Vector = ()
    joins: tuple[tuple[int, int], ...] = ()
    total: DType | None = None


class Partitioning(NamedTuple):
    """How a stage with bends or conditions is cut into strided boxes.

    The `serial` loops go step by step, and then the others by `runs`, the last of them through every `period`-th step.
    A `kernel` takes each box, as vectors if the arrays have these `steps` in bytes along its lanes, or with None any.
    A stage that `is_jagged` has so many boxes that finding them takes much of its time.
    """

    serial: Vector
    runs: Vector
    period: int
    kernel: Vectorization
    steps: tuple[int | None, ...] = ()
    is_jagged: bool = False


class Blocking(NamedTuple):
    """How a matrix product runs on the micro-kernel, in BLIS's words. The operand `a` is read a cell at a time.

    The `batch` loops go step by step. The `rows`, `columns` and `depth` are cut into blocks of MC, NC and KC cells.
    A block of the other operand is copied to a panel by the kernel `pack`, unless that is None since it lies so.
    The micro-kernel has these `widths` in cells. `finish` applies the epilogue to a block of sums.
    A product of one row takes several `panels` at once, if they were packed beforehand. One that `fetches_ends` asks
    for the lines that `finish` will touch while it multiplies.
    """

    a: int
    batch: Vector
    rows: Vector
    columns: Vector
    depth: Vector
    mc: int
    nc: int
    kc: int
    widths: Vector
    pack: Vectorization | None
    finish: Vectorization
    joins: tuple[tuple[int, int], ...] = ()
    panels: int = 1
    fetches_ends: bool = False


Placement: TypeAlias = Vectorization | Partitioning | Blocking


class Tiling(NamedTuple):
    """For each axis, the most steps in a tile or None for all, and a number that its length is a multiple of.

    What an axis leaves of its capacity goes to those before it in `order`. The axes `shared` are cut further while
    threads would idle. `cycles` is about what 1,024 steps take. If there are `borders`, each axis has a tile so wide at
    each end.
    """

    order: Vector
    capacities: tuple[Dim | None, ...]
    multiples: tuple[Dim, ...]
    shared: Vector
    cycles: Dim
    borders: tuple[Dim, ...] = ()


class Group(NamedTuple):
    """Stages that run together, a tile of the last one's result at a time. They have their own numbers for values.

    A value in `tiled` is kept in scratch. Its entry is the axis, if any, whose stride is padded to whole cache lines.
    """

    values: tuple[Value, ...]
    stages: tuple[Stage, ...]
    placements: tuple[Placement, ...]
    tiled: tuple[tuple[int, int | None], ...]
    tiling: Tiling


class Launch(NamedTuple):
    """A group, and the pipeline's number for each of its values."""

    group: Group
    numbers: Vector


def tiles_cut_loops(stages: tuple[Stage, ...]) -> bool:
    """Whether a group's tiles are of its last stage's loops. If several stages write its result, they are of that."""
    return sum(stage.result == stages[-1].result for stage in stages) == 1


def cuttable_axes(stages: tuple[Stage, ...], rank: int) -> int:
    """The number of the first axes that tiles may cut. An update goes in order, so that the last of two writes wins."""
    last = stages[-1]
    if last.formula.reduction == "update":
        return 0
    return last.kept if tiles_cut_loops(stages) and not last.formula.combine else rank


def uncut_loops(placement: Placement) -> Vector:
    """A block of columns that was packed beforehand starts only where a panel does."""
    return placement.columns if isinstance(placement, Blocking) and placement.pack is None else ()


def is_padding(stage: Stage, placement: Placement, values: Sequence[Value]) -> bool:
    """Whether a stage only copies a value, by runs along each axis. Within a run, the value can stand for it."""
    if not isinstance(placement, Partitioning) or placement.serial or not placement.runs or placement.period > 1:
        return False
    moving = tuple(form for form in stage.write.coordinates if form != Form())
    is_whole = moving == tuple(map(loop_form, range(len(stage.extents))))
    dtypes = {values[value].dtype for value in (*stage.sources, stage.result)}
    return is_whole and stage.formula.moves and len(stage.sources) == 1 and dtypes == {stage.formula.dtype}


def parallel_loops(stage: Stage) -> list[int]:
    """Those whose steps never write the same cell."""
    if not stage.formula.combine:
        return list(range(stage.kept))
    alone = (form.terms[0][0] for form in stage.write.coordinates if len(form.terms) == 1)
    return sorted({loop for loop in alone if loop < stage.kept})
