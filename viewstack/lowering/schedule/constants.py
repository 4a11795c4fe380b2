"""What depends only on a constant input is computed once, and kept with it."""

from viewstack.expr.core import Dim
from viewstack.lowering.stages.stage import Pipeline, Stage

# A value is kept if it is at most this many times as large as its constant, or else small.
_MOST_GROWTH, _SMALL_BYTES = 8, 2**16


def constant_origins(pipeline: Pipeline) -> dict[int, int]:
    """For each constant input and each value that can be kept, that input."""
    origins, writers = {value: value for value in pipeline.constants}, dict[int, list[Stage]]()
    for stage in pipeline.stages:
        writers[stage.result] = [*writers.pop(stage.result, ()), stage]
    for value, stages in writers.items():
        found = {origins.get(source) for stage in stages for source in stage.sources}
        origin = found.pop() if len(found) == 1 and value not in pipeline.outputs else None
        if origin is not None and all(_can_be_kept(stage, pipeline, origin) for stage in stages):
            origins[value] = origin
    return origins


def _can_be_kept(stage: Stage, pipeline: Pipeline, origin: int) -> bool:
    dims: list[Dim] = []

    def note(dim: Dim) -> Dim:
        dims.append(dim)
        return dim

    stage.mapped(note)
    size, given = pipeline.values[stage.result].nbytes, pipeline.values[origin].nbytes
    if not (isinstance(size, int) and isinstance(given, int) and all(isinstance(dim, int) for dim in dims)):
        return False
    return size <= _MOST_GROWTH * given + _SMALL_BYTES and not stage.formula.is_indexed
