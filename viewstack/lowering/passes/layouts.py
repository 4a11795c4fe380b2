"""A computed value is first laid out as what it is computed from lies, so that a transposed view moves nothing."""

from typing import cast

from viewstack.lowering.hints import Hints
from viewstack.lowering.stages.runs import rough_strides
from viewstack.lowering.stages.stage import Pipeline, Stage, Value, in_bytes

# An axis that is shorter than this is no row.
_SHORTEST_ROW = 16


def follow_layouts(pipeline: Pipeline, hints: Hints) -> Pipeline:
    values, seen = list(pipeline.values), set(pipeline.stored)
    for stage in pipeline.stages:
        if stage.sources and stage.result not in seen and not stage.formula.multiplies:
            seen.add(stage.result)
            source = max(stage.sources, key=lambda value: hints(values[value].nbytes))
            inner = _axis_along_rows(stage.mapped(hints), source, values[source].mapped(hints))
            shape = values[stage.result].shape
            if inner is not None and any(hints(size) >= _SHORTEST_ROW for size in shape[inner + 1 :]):
                values[stage.result] = values[stage.result]._replace(inner=inner)
    return pipeline._replace(values=tuple(values))


def _axis_along_rows(stage: Stage, source: int, value: Value) -> int | None:
    """The axis of its result that a stage steps through as it goes along a row of a source."""
    read = next(read for read in stage.reads if read.value == source)
    strides = rough_strides(stage, in_bytes(read, value))
    for axis, form in enumerate(stage.write.coordinates):
        for loop, scale in form.terms:
            is_row = loop < stage.kept and cast(int, stage.extents[loop]) >= _SHORTEST_ROW and scale in (1, -1)
            if is_row and 0 < abs(strides[loop]) <= 2 * value.dtype.itemsize:
                return axis
    return None
