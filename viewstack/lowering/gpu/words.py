"""A cell that no register holds, such as a complex number or text, can only be moved: as some integers in a row."""

from functools import cache
from math import gcd

from viewstack import limits
from viewstack.errors import ShapeError
from viewstack.graph.dtypes import CELL_TYPES, DType, named
from viewstack.lowering.stages.stage import Pipeline

_MOST_WORDS = 64


@cache
def word_of(dtype: DType) -> DType:
    return dtype if dtype.name in CELL_TYPES else named(f"int{8 * gcd(dtype.itemsize, 8)}")


def words_in(dtype: DType) -> int:
    return dtype.itemsize // word_of(dtype).itemsize


def check_words(pipeline: Pipeline) -> None:
    for stage in pipeline.stages:
        dtypes = {stage.formula.dtype, *(pipeline.values[k].dtype for k in (*stage.sources, stage.result))}
        for dtype in (dtype for dtype in dtypes if word_of(dtype) != dtype):
            limits.check(words_in(dtype), _MOST_WORDS, "on the GPU, the number of words in an element")
            if len(dtypes) > 1 or not stage.formula.moves or stage.formula.combine:
                what = "complex numbers" if dtype.kind == "c" else f"cells of {dtype}"
                raise ShapeError(f"on the GPU, {what} can be gathered but not converted or computed with")
