"""Ops that reorder, add or remove whole axes."""

from viewstack.errors import ShapeError
from viewstack.expr.facts import maximum, minimum
from viewstack.expr.text import show, show_shape
from viewstack.views.arguments import axis_number, distinct_axes, items
from viewstack.views.draft import Draft
from viewstack.views.movement import edits
from viewstack.views.stack import Axis


def permute(draft: Draft, order: object) -> None:
    axes = distinct_axes(order, len(draft.axes))
    if len(axes) != len(draft.axes):
        raise ShapeError(f"the order {tuple(axes)} must name each of the {len(draft.axes)} axes")
    draft.axes = [draft.axes[axis] for axis in axes]


def transpose(draft: Draft) -> None:
    draft.axes.reverse()


def swapaxes(draft: Draft, axis1: object, axis2: object) -> None:
    first, second = axis_number(axis1, len(draft.axes)), axis_number(axis2, len(draft.axes))
    draft.axes[first], draft.axes[second] = draft.axes[second], draft.axes[first]


def flip(draft: Draft, axes: object) -> None:
    ndim = len(draft.axes)
    for axis in range(ndim) if axes is None else distinct_axes(axes, ndim):
        edits.reverse(draft, axis)


def expand(draft: Draft, shape: object) -> None:
    sizes = [draft.at_least(0, size, f"the size of axis {k}") for k, size in enumerate(items(shape, "the shape"))]
    if len(sizes) < len(draft.axes):
        raise ShapeError(f"{show_shape(sizes)} has fewer axes")
    draft.axes[:0] = [Axis(1, 0)] * (len(sizes) - len(draft.axes))
    for axis, (old, size) in enumerate(zip(draft.axes, sizes, strict=True)):
        if old.size == 1:
            draft.axes[axis] = Axis(size, 0, old.left * size, old.right * size)
        elif draft.holds(old.size - size, "=="):
            draft.axes[axis] = old._replace(size=size)
        else:
            raise ShapeError(f"axis {axis} of {show_shape(sizes)} is {show(size)}, and {show(old.size)} is not 1")


def squeeze(draft: Draft, axes: object) -> None:
    if axes is None:
        chosen = [axis for axis, size in enumerate(draft.shape) if size == 1]
    else:
        chosen = distinct_axes(axes, len(draft.axes))
    for axis in sorted(chosen, reverse=True):
        if not draft.holds(draft.axes[axis].size - 1, "=="):
            raise ShapeError(f"axis {axis} has size {show(draft.axes[axis].size)}, not 1")
        edits.select(draft, axis, 0)


def unsqueeze(draft: Draft, axis: object) -> None:
    draft.axes.insert(axis_number(axis, len(draft.axes) + 1), Axis(1, 0))


def diagonal(draft: Draft, offset: object, axis1: object, axis2: object) -> None:
    row, column = distinct_axes((axis1, axis2), len(draft.axes))
    shift, facts = draft.dim(offset, "the offset"), draft.facts
    starts = {row: maximum(-shift, 0, facts), column: maximum(shift, 0, facts)}
    room = minimum(draft.axes[row].size - starts[row], draft.axes[column].size - starts[column], facts)
    length = maximum(room, 0, facts)
    for axis, start in starts.items():
        if draft.axes[axis].padded:
            edits.reframe(draft, axis, start, length)
        else:
            edits.spread(draft, axis, [(length, 1)], start)
    a, b = draft.axes[row], draft.axes[column]
    left = maximum(a.left, b.left, facts)
    right = maximum(a.right, b.right, facts)
    if right != 0:
        right = minimum(right, length - left, facts)
    draft.offset += (left - a.left) * a.stride + (left - b.left) * b.stride
    draft.axes = [axis for k, axis in enumerate(draft.axes) if k not in starts]
    draft.axes.append(Axis(length, a.stride + b.stride, left, right))
