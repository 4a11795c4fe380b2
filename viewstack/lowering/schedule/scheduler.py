"""The choices that make a schedule. This one goes by the cost models, and tests pass in one that draws at random."""

from collections.abc import Sequence
from typing import Any, TypeVar

from viewstack.graph.layout import Vector
from viewstack.lowering.hints import Hints
from viewstack.lowering.passes.split_k import is_deep
from viewstack.lowering.schedule.borders import choose_borders
from viewstack.lowering.schedule.fusion import Fusion
from viewstack.lowering.schedule.machine import Machine
from viewstack.lowering.schedule.schedule import Partitioning, Vectorization
from viewstack.lowering.schedule.tiling import Tile, search_tiles
from viewstack.lowering.stages.stage import Pipeline, Stage

_Option = TypeVar("_Option", bound=Sequence[Any])
_Placement = TypeVar("_Placement", Vectorization, Partitioning)


class Scheduler:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    def splits(self, stage: Stage, pipeline: Pipeline, hints: Hints) -> bool:
        """Whether a reduction is taken a part at a time."""
        return stage.kept < len(stage.extents) and not stage.formula.combine and is_deep(stage, pipeline, hints)

    def best(self, options: Sequence[_Option]) -> _Option:
        """Each starts with its cycles."""
        return min(options, key=lambda option: option[0])

    def adjusted(self, stage: Stage, placement: _Placement) -> _Placement:
        return placement

    def tile(self, fusion: Fusion) -> Tile | int:
        """The tile of some fused stages, or else one of their values, which is then stored."""
        return search_tiles(fusion, self.machine)

    def borders(self, fusion: Fusion) -> Vector:
        return choose_borders(fusion)
