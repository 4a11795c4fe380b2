"""Whether two views mean the same: one shape, and one offset or padding at every index."""

from collections.abc import Iterable, Mapping
from math import prod
from types import MappingProxyType
from typing import NamedTuple, cast

import numpy as np

from viewstack import limits
from viewstack.errors import BindError, LimitError
from viewstack.expr.text import show_shape
from viewstack.ops.gather import offsets
from viewstack.views.analysis.sampling import sample_bindings
from viewstack.views.binding import bind_all, check_known
from viewstack.views.view import View, stack_of

_SAMPLES, _TRIES = 48, 1000
_LISTED_AT_ONCE = 2**18
# The cells that one sampled binding may take. If none is this small, the limit is that for concrete views.
_SAMPLED_CELLS = 2**21


class Comparison(NamedTuple):
    """`difference` is in words, or None. `sampled` counts the bindings, where they stood in for a proof.

    A difference is at the `values` of the symbols, and at the index `place` unless it is in the shapes or guards.
    """

    difference: str | None
    sampled: int = 0
    values: Mapping[str, int] = MappingProxyType({})
    place: tuple[int, ...] | None = None


def compare(a: View, b: View, bindings: Iterable[Mapping[str, int]] | None = None) -> Comparison:
    """Symbolic views are compared at the bindings, or at a seeded sample. One that only one view allows differs."""
    stacks = stack_of(a), stack_of(b)
    if bindings is None and not any(stack.symbols for stack in stacks):
        bindings = [{}]
    if bindings is not None:
        for values in bindings:
            check_known(values, *stacks)
            if difference := _compare_at(a, b, values, limits.COMPARED_CELLS):
                return difference
        return Comparison(None)
    if a == b:
        return Comparison(None)
    seen, large, compared = set(), [], 0
    for values in sample_bindings(stacks, _TRIES):
        if (key := frozenset(values.items())) in seen:
            continue
        seen.add(key)
        try:
            if difference := _compare_at(a, b, values, _SAMPLED_CELLS):
                return difference
            compared += 1
        except BindError:
            continue
        except LimitError:
            large.append(values)
        if compared + len(large) == _SAMPLES:
            break
    if not compared and not large:
        raise BindError("no binding was found that the views allow: give some")
    return Comparison(None, compared) if compared else compare(a, b, large[:2])._replace(sampled=len(large[:2]))


def _compare_at(a: View, b: View, values: Mapping[str, int], budget: int) -> Comparison | None:
    at = f"with {', '.join(f'{name}={value}' for name, value in sorted(values.items()))}, " if values else ""
    bound, refusals = [], []
    for ordinal, view in (("first", a), ("second", b)):
        try:
            bound.append(View(bind_all(stack_of(view), values)))
        except BindError as error:
            refusals.append((ordinal, error))
    if len(refusals) == 2 or any(s.name not in values for view in (a, b) for s in stack_of(view).symbols):
        raise refusals[0][1]
    if refusals:
        return Comparison(f"{at}only the {refusals[0][0]} view is refused: {refusals[0][1]}", 0, values)
    a, b = bound
    if a.shape != b.shape:
        shapes = " and ".join(show_shape(stack_of(view).shape) for view in bound)
        return Comparison(f"{at}the shapes are {shapes}", 0, values)
    if (index := _first_difference(a, b, budget)) is None:
        return None
    first, second = ("padding" if (offset := v.offset_at(index)) is None else f"offset {offset}" for v in bound)
    return Comparison(f"{at}index {index} is {first} in the first view and {second} in the second", 0, values, index)


def _first_difference(a: View, b: View, budget: int) -> tuple[int, ...] | None:
    """Halves the views until a part has the same blocks in both, or is small enough to list."""
    pending = [[(0, cast(int, size)) for size in a.shape]]
    while pending:
        box = pending.pop()
        parts, size = [view.shrink(box) for view in (a, b)], prod(stop - start for start, stop in box)
        parts = [part.simplify() for part in parts] if size > _LISTED_AT_ONCE else parts
        if stack_of(parts[0]).levels == stack_of(parts[1]).levels:
            continue
        if size > _LISTED_AT_ONCE:
            axis = next(axis for axis, (start, stop) in enumerate(box) if stop - start > 1)
            start, stop = box[axis]
            halves = ((start + stop) // 2, stop), (start, (start + stop) // 2)
            pending += [[*box[:axis], half, *box[axis + 1 :]] for half in halves]
            continue
        if (budget := budget - size) < 0:
            raise LimitError(f"the views have unlike blocks, and too many cells to compare: their shape is {a.shape}")
        if (unequal := np.asarray(offsets(parts[0]) != offsets(parts[1]))).any():
            within = np.unravel_index(unequal.argmax(), unequal.shape)
            return tuple(start + int(step) for (start, _), step in zip(box, within, strict=True))
    return None
