"""Split-K: a deep reduction adds a tile at a time to totals in memory, and a second stage finishes those."""

from math import prod

import numpy as np

from viewstack.graph.dtypes import DType, long_sum_dtype, neutral
from viewstack.graph.elementwise.expressions import FIRST, TOTAL
from viewstack.lowering.hints import Hints
from viewstack.lowering.stages.stage import (
    Form,
    Pipeline,
    Reference,
    Stage,
    Value,
    fill_stage,
    in_bytes,
    loop_form,
)

# A reduction is deep if it is long, if it is fairly long and has few results, or if it runs down long columns.
_LONG, _FAIRLY_LONG, _FEW_RESULTS = 2**16, 2**12, 2**12
_TALL, _TALL_BYTES = 64, 2**20
# With more results than this, their totals would take too much memory.
_MOST_RESULTS = 2**21
# Threads share out so many parts, whatever their number, so that it changes no bit of the result.
_MOST_PARTS, _MOST_TOTALS, _CELLS_IN_A_PART = 32, 2**15, 2**16


def is_deep(stage: Stage, pipeline: Pipeline, hints: Hints) -> bool:
    extents = list(map(hints, stage.extents))
    depth, results = prod(extents[stage.kept :]), prod(extents[: stage.kept])
    if results > _MOST_RESULTS or stage.formula.is_indexed:
        return False
    if depth > _LONG or (stage.formula.multiplies and depth > _FAIRLY_LONG and results <= _FEW_RESULTS):
        return True
    for read in stage.reads[: len(stage.formula.operands)] if depth >= _TALL else ():
        if stage.formula.multiplies and read.value in pipeline.constants:
            continue  # It is packed to lie as it is read.
        offset = in_bytes(read, None if read.value is None else pipeline.values[read.value])
        moving = sorted((abs(hints(stride)), loop) for loop, stride in offset.terms if extents[loop] > 1)
        reads_once = len({stride for stride, _ in moving}) == sum(extent > 1 for extent in extents)
        if reads_once and moving[0][1] < stage.kept <= moving[-1][1] and moving[-1][0] * depth >= _TALL_BYTES:
            return not _shares_a_sum(stage, pipeline)
    return False


def _shares_a_sum(stage: Stage, pipeline: Pipeline) -> bool:
    """Whether another stage too needs a float sum that this one does. Unless the two share tiles, that is stored."""
    needed, shared = set(stage.sources), set[int]()
    for earlier in reversed(pipeline.stages):
        if earlier.result not in needed or earlier.result in pipeline.stored:
            continue
        readers = sum(earlier.result in reader.sources for reader in pipeline.stages)
        if readers > 1 or earlier.result in shared:
            if earlier.formula.sums_floats:
                return True
            shared.update(earlier.sources)
        needed.update(earlier.sources)
    return False


def split_k(pipeline: Pipeline, deep: list[bool], hints: Hints) -> Pipeline:
    """`deep` says of each stage whether to split it."""
    values, stages = list(pipeline.values), list[Stage]()
    for stage, is_split in zip(pipeline.stages, deep, strict=True):
        formula, kept = stage.formula, stage.kept
        if not is_split or not formula.reduction or formula.is_indexed or formula.scans or kept == len(stage.extents):
            stages.append(stage)
            continue
        results, steps = (prod(map(hints, extents)) for extents in (stage.extents[:kept], stage.extents))
        parts = max(min(_MOST_PARTS, _MOST_TOTALS // results, steps // _CELLS_IN_A_PART), 1)
        dtype = long_sum_dtype(formula.dtype) if formula.reduction == "sum" else formula.dtype
        totals = len(values)
        values.append(Value(dtype, (parts, *stage.extents[:kept])))
        nothing = np.array(neutral(str(formula.reduction), dtype), dtype).tobytes()
        adding, finishing = in_parts(stage, parts, totals, dtype)
        adding = adding._replace(formula=adding.formula._replace(combine=formula.reduction))
        stages += fill_stage(dtype, values[totals].shape, totals, nothing), adding, finishing
    return pipeline._replace(values=tuple(values), stages=tuple(stages))


def in_parts(stage: Stage, parts: int, totals: int, dtype: DType) -> tuple[Stage, Stage]:
    """The stage that writes each part's totals along the first axis of a value, and the one that finishes them."""
    formula, kept = stage.formula, stage.kept
    cell, count = tuple(map(loop_form, range(kept))), len(formula.operands)
    adding = formula._replace(extras=(), epilogue=TOTAL, combine=None)
    finishing = stage._replace(
        formula=formula._replace(operands=(dtype,), body=FIRST),
        extents=(*stage.extents[:kept], parts),
        reads=(Reference(totals, (loop_form(kept), *cell)), *stage.reads[count:]),
    )
    write = Reference(totals, (Form(), *cell))
    return Stage(adding, stage.extents, kept, stage.reads[:count], write, parts=parts), finishing
