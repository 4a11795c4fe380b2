"""The same offsets in as few levels as can be found."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from viewstack.errors import LimitError
from viewstack.expr import guards
from viewstack.views.analysis.fitting import fit_level
from viewstack.views.analysis.probing import promising_shape
from viewstack.views.index.indexing import Access, access, as_indices, index_variables
from viewstack.views.index.polish import polish, standing_facts
from viewstack.views.stack import Level, Stack, canonical_levels, check_stack_limits, row_major

# The whole stack is always tried. Of the other runs of levels, only those up to this long are.
LONGEST_RUN = 8


def simplify(stack: Stack) -> Stack:
    top = len(stack.levels) - 1
    while top > 0:
        merged = _merge_down_from(stack, top)
        if merged is None:
            top -= 1
        else:
            # The levels just above are tried again, since they now reach deeper.
            top = min(top + len(merged.levels) - len(stack.levels) + LONGEST_RUN, len(merged.levels) - 1)
            stack = merged
    return stack


@lru_cache(maxsize=256)
def read_of(stack: Stack) -> Access:
    """What the element at the stack's index variables reads."""
    return access(stack.levels, as_indices(index_variables(stack)), guards.facts_from(stack.guards))


@lru_cache(maxsize=1024)
def _merge_down_from(stack: Stack, top: int) -> Stack | None:
    """The stack with the longest run that ends at level `top` merged, or None if there is none."""
    is_view = top == len(stack.levels) - 1
    for bottom in sorted({*range(max(top + 1 - LONGEST_RUN, 0), top), *([0] if is_view else [])}):
        with suppress(LimitError):
            levels = _merged(stack._replace(levels=stack.levels[bottom : top + 1]), is_view)
            if levels:
                levels = canonical_levels([*stack.levels[:bottom], *levels, *stack.levels[top + 1 :]])
                check_stack_limits(stack._replace(levels=levels))
                return stack._replace(levels=levels)
    return None


@lru_cache(maxsize=1024)
def _merged(run: Stack, keep_shape: bool) -> Sequence[Level]:
    """Fewer levels that read what the run does, or none.

    A level that is only read by position may take any shape. So may the view's, under a plain reshape.
    """
    if run.symbols:
        return _fit(run)
    if keep_shape and promising_shape(run.levels, keep_shape=True) is not None and (levels := _fit(run)):
        return levels
    shape = promising_shape(run.levels, keep_shape=False) if len(run.levels) > 1 + keep_shape else None
    if shape is None or (keep_shape and shape == run.shape):
        return []
    levels = _fit(run if shape == run.shape else run._replace(levels=(*run.levels, Level(tuple(row_major(shape))))))
    return [*levels, Level(tuple(row_major(run.shape)))] if levels and keep_shape else levels


def _fit(run: Stack) -> list[Level]:
    read = read_of(run)
    if run.symbols:
        (offset,), conditions = polish(run, [read.offset], read.conditions)
        read = Access(offset, tuple(conditions))
    level = fit_level(read, index_variables(run), standing_facts(run))
    return [] if level is None else [level]
