"""From tiles of a result, the boxes of the values before it that each tile needs, halos included.

Every function takes many tiles at once: an array has a row for each.
"""

from collections.abc import Container, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np

from viewstack.expr.core import Atom, Dim, terms_of
from viewstack.expr.walk import calls_in
from viewstack.graph.dtypes import Array
from viewstack.lowering.pipeline.stages import Reference, Stage
from viewstack.lowering.pipeline.staging import Pipeline

_FAR = 2**62


class Boxes(NamedTuple):
    """The least and the greatest index along each axis, and whether the box has any cell."""

    low: Array
    high: Array
    real: Array

    @property
    def extents(self) -> Array:
        return np.where(self.real[:, None], self.high - self.low + 1, 0)

    @property
    def cells(self) -> Array:
        return cast(Array, self.extents.prod(axis=1, dtype=np.float64) * self.real)

    def hull(self, other: "Boxes | None") -> "Boxes":
        if other is None:
            return self
        low, high = (
            choose(np.where(self.real[:, None], self[k], far), np.where(other.real[:, None], other[k], far))
            for k, choose, far in ((0, np.minimum, _FAR), (1, np.maximum, -_FAR))
        )
        real = self.real | other.real
        return Boxes(low * real[:, None], high * real[:, None], real)

    def within(self, shape: Sequence[int]) -> "Boxes":
        low, high = np.maximum(self.low, 0), np.minimum(self.high, np.array(shape, np.int64) - 1)
        return Boxes(low, high, self.real & (low <= high).all(axis=1))


class Regions(NamedTuple):
    """The steps of each stage, the last stage first, and the cells of each value that is kept in scratch."""

    steps: dict[Stage, Boxes]
    cells: dict[int, Boxes]


def tiled_shape(pipeline: Pipeline, root: int) -> tuple[int, ...]:
    """Tiles cut the loops of a value's one stage, or the value itself if it has several."""
    stages = pipeline.stages[root]
    return stages[0].extents if len(stages) == 1 else pipeline.values[root].shape


def find_regions(pipeline: Pipeline, root: int, tiled: Sequence[int], tiles: Boxes) -> Regions:
    """`tiled` are the values that are kept in scratch, the last first."""
    found, members = Regions({}, {}), frozenset(tiled)
    for value in (root, *tiled):
        needed, stages = tiles if value == root else found.cells.get(value), pipeline.stages[value]
        for stage in reversed(stages) if needed is not None else ():
            assert needed is not None
            found.steps[stage] = steps = (
                needed if value == root and len(stages) == 1 else steps_for(stage.matrices[-1], stage.extents, needed)
            )
            if value != root:
                found.cells[value] = _image(*_spread(stage.matrices[-1:]), steps).hull(found.cells[value])
            for source, cells in _reads_of(stage, steps, members):
                found.cells[source] = cells.within(pipeline.values[source].shape).hull(found.cells.get(source))
    return found


def steps_for(write: Array, extents: Sequence[int], cells: Boxes) -> Boxes:
    """The steps that write some cells. Of the loops along one axis, only the one with the longest step is cut."""
    last = np.array(extents) - 1
    low, high, real = np.zeros((len(cells.real), len(last)), np.int64), np.tile(last, (len(cells.real), 1)), cells.real
    for axis, row in enumerate(write):
        steps, loop = row[:-1] * last, int(np.argmax(np.abs(row[:-1])))
        steps[loop] = 0
        least = cells.low[:, axis] - row[-1] - steps[steps > 0].sum()
        most = cells.high[:, axis] - row[-1] - steps[steps < 0].sum()
        if not (step := row[loop]):
            real = real & (least <= 0) & (most >= 0)
        else:
            first, final = (least, most) if step > 0 else (most, least)
            low[:, loop], high[:, loop] = -(-first // step), final // step
    return Boxes(low, high, real).within(extents)


def _spread(matrices: Sequence[Array]) -> tuple[Array, Array, Array]:
    """The steps that some matrices share, and the least and the greatest of their first values."""
    firsts = np.array([matrix[:, -1] for matrix in matrices])
    return matrices[0][:, :-1].T, firsts.min(axis=0), firsts.max(axis=0)


def _image(steps: Array, least: Array, most: Array, boxes: Boxes) -> Boxes:
    up, down = np.maximum(steps, 0), np.minimum(steps, 0)
    return Boxes(boxes.low @ up + boxes.high @ down + least, boxes.high @ up + boxes.low @ down + most, boxes.real)


@lru_cache(maxsize=256)
def _stencils(stage: Stage) -> list[tuple[int | None, tuple[Array, Array, Array]]]:
    """Reads of one value that differ only in where they start are taken together."""
    alike: dict[tuple[int | None, bytes], list[Array]] = {}
    for read, matrix in zip(stage.reads, stage.matrices, strict=False):
        alike.setdefault((read.value, matrix[:, :-1].tobytes()), []).append(matrix)
    return [(value, _spread(matrices)) for (value, _), matrices in alike.items()]


def _reads_of(stage: Stage, steps: Boxes, members: Container[int | None]) -> list[tuple[Any, Boxes]]:
    if stage.follows:
        return [(read.value, _bounds(stage, read, steps)) for read in stage.reads if read.value in members]
    return [(value, _image(*stencil, steps)) for value, stencil in _stencils(stage) if value in members]


def _bounds(stage: Stage, read: Reference, steps: Boxes) -> Boxes:
    """By interval arithmetic. Every divisor of a concrete view is a positive number."""
    known: dict[Atom, tuple[Array, Array]] = {
        variable: (steps.low[:, k], steps.high[:, k]) for k, variable in enumerate(stage.loops.variables)
    }

    def bounds(value: Dim) -> tuple[Array, Array]:
        low = high = np.zeros(len(steps.real), np.int64)
        for monomial, scale in terms_of(value).items():
            least, most = known[monomial[0]][:: 1 if scale > 0 else -1] if monomial else (1, 1)
            low, high = low + scale * least, high + scale * most
        return low, high

    for atom in calls_in(read.coordinates):
        (a, b), (c, d) = map(bounds, atom.children)
        if atom.op == "%":
            unwrapped = a // c == b // c
            known[atom] = np.where(unwrapped, a % c, 0), np.where(unwrapped, b % c, c - 1)
        else:
            operate = {"//": np.floor_divide, "min": np.minimum, "max": np.maximum}[atom.op]
            known[atom] = operate(a, c), operate(b, d)
    ends = np.array(list(map(bounds, read.coordinates)), np.int64).reshape(-1, 2, len(steps.real))
    return Boxes(ends[:, 0].T, ends[:, 1].T, steps.real)
