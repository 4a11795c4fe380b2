"""Proving that no cell is read twice, and undoing a view for which that holds."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from viewstack.expr.core import Dim, index_variable, product
from viewstack.expr.division import divide
from viewstack.expr.facts import Facts
from viewstack.expr.polynomial import affine_parts
from viewstack.views.analysis import merging, traversal
from viewstack.views.analysis.layout import cropped, is_blank
from viewstack.views.analysis.reduction import reduced, restored
from viewstack.views.construct import reach
from viewstack.views.draft import Draft
from viewstack.views.index.nesting import nesting_order
from viewstack.views.index.polish import standing_facts
from viewstack.views.movement import edits, resample
from viewstack.views.movement.reshape import regroup
from viewstack.views.stack import Axis, Level, Shape, Stack, row_major

# A concrete view of up to this many elements is checked cell by cell if no proof is found.
_MOST_COMPARED = 2**16


class _Roll(NamedTuple):
    """Positions are `(outer, inner)`, and the inner one is rolled by `shift`."""

    outer: Dim
    inner: Dim
    shift: Dim


class _Layer(NamedTuple):
    """A level whose axes nest in `order`. Its offsets, after the `rolls` in turn, are positions in `below`."""

    level: Level
    order: list[tuple[int, int]]
    rolls: list[_Roll]
    below: Shape


def is_disjoint(stack: Stack) -> bool:
    simple = merging.simplify(stack)
    if any(is_blank(form) or _layers(form, _facts_if_real(form)) for form in _forms(stack, simple)):
        return True
    size = product(stack.shape)
    if stack.symbols or cast(int, size) > _MOST_COMPARED:
        return False
    found = traversal.Walker(simple.levels).runs(cast(int, size))
    cells = [start + k * step for start, length, step in found if start is not None for k in range(length)]
    return len(set(cells)) == len(cells)


def invert(stack: Stack) -> Stack | None:
    """Undo each level in turn, from the top down, as ops on an array of the view's shape."""
    forms = _forms(stack, merging.simplify(stack))
    if any(map(is_blank, forms)):
        nothing = Level((Axis(1, 0, 1),)), Level(tuple(Axis(size, 0) for size in stack.source))
        return Draft(stack._replace(levels=nothing, source=stack.shape)).finish()
    for form in forms:
        draft = Draft(form._replace(levels=(Level(tuple(row_major(form.shape))),), source=form.shape))
        real = all(draft.facts.proves(axis.real - 1) for level in form.levels for axis in level.axes)
        if real and (layers := _layers(form, draft.facts)):
            for layer in layers:
                _undo(draft, layer)
            levels = restored(draft.finish().levels, stack.guards, stack.source)
            return merging.simplify(stack._replace(levels=levels, source=stack.shape))
    return None


def _forms(stack: Stack, simple: Stack) -> list[Stack]:
    """Ways to write the stack. A proof may be found for one and not for another."""
    return list(dict.fromkeys([cropped(simple), stack, reduced(simple), reduced(stack)]))


def _facts_if_real(stack: Stack) -> Facts:
    facts = standing_facts(stack)
    for level in stack.levels:
        for axis in level.axes:
            facts.assume(axis.real - 1)
    return facts


def _layers(stack: Stack, facts: Facts) -> list[_Layer]:
    """The stack from the top down as layers that each read no cell twice, or none if that is not proved."""
    layers, levels = [], list(stack.levels)
    while levels:
        level = levels.pop()
        rolls: list[_Roll] = []
        for k in reversed(range(len(levels[-1].axes) if levels else 0)):
            lower = levels[-1]
            if lower.axes[k].stride == 0 and not lower.axes[k].padded and lower.axes[k].size != 1:
                found = _within_one_copy(level, lower.shape, k, facts)
                if found is None:
                    return []
                level, levels[-1] = found[0], lower._replace(axes=lower.axes[:k] + lower.axes[k + 1 :])
                # An outer roll is found after an inner one, which then applies to fewer outer positions.
                rolls = [found[1], *(r._replace(outer=divide(r.outer, lower.axes[k].size, facts)[0]) for r in rolls)]
        order = nesting_order(level.axes, facts)
        if order is None:
            return []
        layers.append(_Layer(level, order, rolls, levels[-1].shape if levels else stack.source))
    return layers


def _within_one_copy(level: Level, below: Shape, axis: int, facts: Facts) -> tuple[Level, _Roll] | None:
    """The level over `below` without a repeating axis, if it reads at most one copy's length of it: a roll."""
    outer, inner = product(below[:axis]), product(below[axis + 1 :])
    variables = [index_variable(f"c{k}", entry.real) for k, entry in enumerate(level.axes)]
    flat = level.offset + sum((v.expr * entry.stride for v, entry in zip(variables, level.axes, strict=True)), 0)
    row, place = (affine_parts(part) for part in divide(flat, below[axis] * inner, facts))
    if row is None or place is None:
        return None

    def with_strides(strides: Sequence[Dim], offset: Dim) -> Level:
        return Level(tuple(entry._replace(stride=s) for entry, s in zip(level.axes, strides, strict=True)), offset)

    low, high = reach(with_strides([place[0].get(v, 0) for v in variables], place[1]), facts)
    if not facts.proves(inner - 1 - (high - low)):
        return None
    strides = [row[0].get(v, 0) * inner + place[0].get(v, 0) for v in variables]
    return with_strides(strides, row[1] * inner + place[1] - low), _Roll(outer, inner, low)


def _undo(draft: Draft, layer: _Layer) -> None:
    """Lay the level's real cells out at their offsets, from the innermost axis out."""
    (axes, start), order, rolls, below = layer
    for k, axis in enumerate(axes):
        edits.reframe(draft, k, axis.left, axis.real)
    for k, sign in order:
        if sign < 0:
            edits.reverse(draft, k)
            start += (axes[k].real - 1) * axes[k].stride
    nested = [k for k, _ in reversed(order)]
    draft.axes = [draft.axes[k] for k in (*nested, *(k for k in range(len(axes)) if k not in nested))]
    regroup(draft, len(nested), len(draft.axes), [1])
    for k, sign in order:
        step, last = sign * axes[k].stride, len(draft.axes) - 1
        edits.reframe(draft, last, 0, step)
        regroup(draft, last - 1, last + 1, [axes[k].real * step])
    edits.reframe(draft, 0, -start, product(below))
    for outer, inner, shift in rolls:
        regroup(draft, 0, len(draft.axes), [outer, inner])
        resample.rotate(draft, 1, shift)
    regroup(draft, 0, len(draft.axes), below)


def most_readers(stack: Stack) -> int:
    """A bound on how many elements of a concrete stack read any one cell of its source."""
    most = 1
    for level in stack.levels:
        span = 0
        for stride, cells in sorted((abs(cast(int, axis.stride)), cast(int, axis.real)) for axis in level.axes):
            # For a given offset, this axis can move only as far as those with smaller strides can make up for.
            most *= min(cells, span // stride + 1) if stride else cells
            span += stride * max(cells - 1, 0)
    # A roll is a stretch of two copies, which the strides alone would count twice.
    rolled = most > 1 and len(stack.levels) > 1 and _layers(stack, Facts())
    return min(1 if rolled else most, cast(int, product(stack.shape)))
