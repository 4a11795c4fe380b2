"""Turning a view round: from each cell of the source to the elements that read it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import cast

from viewstack import limits
from viewstack.errors import LimitError
from viewstack.expr.core import product
from viewstack.expr.division import ceildiv
from viewstack.expr.facts import Facts
from viewstack.expr.walk import typical
from viewstack.views.analysis import merging, traversal
from viewstack.views.analysis.layout import cropped, is_blank
from viewstack.views.analysis.readers import Layer, layers_of, taps_of
from viewstack.views.analysis.reduction import reduced, restored
from viewstack.views.analysis.sampling import typical_sizes
from viewstack.views.draft import Draft, build
from viewstack.views.index.polish import standing_facts
from viewstack.views.movement import arrange, edits, resample
from viewstack.views.movement.overlapping import join_overlaps
from viewstack.views.movement.reshape import regroup
from viewstack.views.movement.swizzling import swizzle
from viewstack.views.stack import Axis, Level, Stack, Swizzle, row_major, split_broadcast

# A concrete view of up to this many elements is checked cell by cell if no proof is found.
_MOST_COMPARED = 2**16


def is_disjoint(stack: Stack) -> bool:
    for form in _forms(stack):
        if is_blank(form) or ((layers := layers_of(form, _facts_if_real(form))) and taps_of(layers) == 1):
            return True
    size = product(stack.shape)
    if stack.symbols or cast(int, size) > _MOST_COMPARED:
        return False
    found = traversal.Walker(merging.simplify(stack).levels).runs(cast(int, size))
    cells = [start + k * step for start, length, step in found if start is not None for k in range(length)]
    return len(set(cells)) == len(cells)


def most_readers(stack: Stack) -> int:
    """A bound on how many elements of a stack read any one cell of its source, at any sizes."""
    if is_blank(stack):
        return 0
    layers = layers_of(stack, Facts())
    bounds = product(stack.shape), limits.INTEGER if layers is None else taps_of(layers), limits.INTEGER
    return min(bound for bound in bounds if isinstance(bound, int))


def invert(stack: Stack) -> Stack | None:
    plan = _best_plan(stack)
    if plan is not None and taps_of(plan[1]) == 1:
        with suppress(LimitError):
            return merging.simplify(build("invert", _turned_round(stack, *plan), arrange.squeeze, -1))
    return None


def adjoint(stack: Stack) -> Stack | None:
    """A symbolic one is left unmerged, since that search can take far longer than all the rest."""
    plan = _best_plan(stack)
    if plan is None:
        return None
    if stack.symbols:
        with suppress(LimitError):
            return _turned_round(stack, *plan)
        return None
    # The taps of the levels multiply, so in a deep stack they can outnumber the elements.
    if cast(int, taps_of(plan[1])) <= max(cast(int, product(stack.shape)), 1):
        with suppress(LimitError):
            return merging.simplify(_turned_round(stack, *plan))
    return build("find the adjoint", None, _with_a_tap_for_each_element, merging.simplify(stack))


def _forms(stack: Stack) -> Iterator[Stack]:
    """Ways to write the stack. A proof may be found for one and not for another."""
    simple = merging.simplify(stack)
    yield from dict.fromkeys([cropped(simple), stack, reduced(simple), reduced(stack)])
    with suppress(LimitError):
        yield cropped(merging.simplify(_with_broadcasts_apart(simple)))


def _with_broadcasts_apart(stack: Stack) -> Stack:
    """A level's broadcast axes get a level of their own. It may merge with those above, where the padding could not."""
    levels: list[Level] = []
    for level in stack.levels[:-1]:
        levels += split_broadcast(level) if any(axis.padded for axis in level.axes) else [level]
    return stack._replace(levels=(*levels, stack.levels[-1]))


def _facts_if_real(stack: Stack) -> Facts:
    facts = standing_facts(stack)
    for level in stack.levels:
        for axis in level.axes:
            facts.assume(axis.real - 1)
    return facts


def _best_plan(stack: Stack) -> tuple[Stack, list[Layer]] | None:
    """The form that has the fewest taps, with its layers. One that reads nothing has none."""
    plans = []
    for form in _forms(stack):
        if is_blank(form):
            return form, []
        if layers := layers_of(form, Draft(form).facts):
            plans.append((form, layers))
            if taps_of(layers) == 1:
                return plans[-1]
    return min(plans, key=lambda plan: typical(taps_of(plan[1]), typical_sizes([stack])), default=None)


def _turned_round(stack: Stack, form: Stack, layers: Sequence[Layer]) -> Stack:
    """Each layer is undone in turn, by ops on an array of the view's shape. The taps go first until the end."""
    if not layers:
        nothing = Level((Axis(1, 0, 1),)), Level(tuple(Axis(size, 0) for size in (*stack.source, 1)))
        return Draft(stack._replace(levels=nothing, source=stack.shape)).finish()
    draft = Draft(form._replace(levels=(Level(tuple(row_major((1, *form.shape)))),), source=form.shape))
    for layer in layers:
        _undo(draft, layer)
    draft.axes.append(draft.axes.pop(0))
    found = draft.finish()
    levels = restored(found.levels, stack.guards, (*stack.source, found.shape[-1]))
    return stack._replace(levels=levels, source=stack.shape)


def _undo(draft: Draft, layer: Layer) -> None:
    """Lay the level's real cells out at their offsets, from the innermost axis out."""
    level, start, cells = layer.level, layer.level.offset, product(layer.below)
    for k, axis in enumerate(level.axes, 1):
        edits.reframe(draft, k, axis.left, axis.real)
    for k in layer.backward:
        edits.reverse(draft, k + 1)
        start += (level.axes[k].real - 1) * level.axes[k].stride
    join_overlaps(draft, [pair._replace(windows=pair.windows + 1, taps=pair.taps + 1) for pair in layer.overlaps])
    repeats = [0, *(k + 1 for k in range(len(level.axes)) if k not in layer.order)]
    draft.axes = [*(draft.axes[k] for k in repeats), *(draft.axes[k + 1] for k in reversed(layer.order)), Axis(1, 0)]
    regroup(draft, 0, len(repeats), [product(draft.shape[: len(repeats)])])
    for k in layer.order:
        size, step, last = layer.axes[k].size, layer.axes[k].stride, len(draft.axes) - 1
        edits.reframe(draft, last, 0, step)
        regroup(draft, last - 1, last + 1, [size * step])
    edits.reframe(draft, 1, -start, cells)
    if level.swizzle:
        _swizzle_rows(draft, level.swizzle)
    for outer, inner, shift in layer.rolls:
        regroup(draft, 1, len(draft.axes), [outer, inner])
        resample.rotate(draft, 2, shift)
    regroup(draft, 1, len(draft.axes), layer.below)


def _with_a_tap_for_each_element(draft: Draft, stack: Stack) -> None:
    """Tap `e` of cell `c` is the element `e`, and is real if the stack takes `e` to `c`. Both are carried down it."""
    size, cells = product(stack.shape), product(stack.source)
    draft.source = stack.shape
    # Of the differences between an offset and `c`, only 0 is real.
    draft.top = Level((Axis(size, 1), Axis(1, 0)))
    element, cell, offset = edits.indices_of((size, cells, cells))
    edits.remap(draft, (element, cell, offset), (element.expr, offset.expr - cell.expr))
    for level in stack.levels:
        pitch = product(draft.shape[2:])
        if level.swizzle:
            regroup(draft, 2, len(draft.axes), [pitch])
            pitch = ceildiv(pitch, level.swizzle.period, draft.facts) * level.swizzle.period
            edits.reframe(draft, 2, 0, pitch)
        draft.push()
        draft.top = level._replace(axes=(Axis(size, cells * pitch), Axis(cells, pitch), *level.axes))
    regroup(draft, 2, len(draft.axes), [size])
    arrange.diagonal(draft, 0, 0, 2)
    regroup(draft, 0, 1, stack.source)


def _swizzle_rows(draft: Draft, pattern: Swizzle) -> None:
    """Each row of a matrix is swizzled by itself, so it must start where the pattern does."""
    rows, cells = draft.shape
    unit = pattern.group if rows == 1 else pattern.period
    edits.reframe(draft, 1, 0, ceildiv(cells, unit, draft.facts) * unit)
    swizzle(draft, pattern)
    edits.reframe(draft, 1, 0, cells)
