"""The patches of a convolution, as a view."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from viewstack.errors import ShapeError
from viewstack.expr.choice import maximum
from viewstack.expr.core import Dim, product
from viewstack.expr.division import ceildiv, floordiv
from viewstack.views import construct
from viewstack.views.arguments import is_sequence, one_each, pair
from viewstack.views.draft import Draft
from viewstack.views.movable import Dims, build
from viewstack.views.movement import edits
from viewstack.views.movement.resample import slide
from viewstack.views.movement.reshape import regroup
from viewstack.views.view import View

Padding: TypeAlias = "Dims | Sequence[Any] | str"


class Sweep(NamedTuple):
    """How a kernel moves along one axis of an image."""

    kernel: Dim
    stride: Dim
    dilation: Dim
    before: Dim
    after: Dim


def im2col(shape: Dims, kernel: Dims, stride: Dims = 1, padding: Padding = 0, dilation: Dims = 1) -> View:
    """The `(N·ΠO, C·ΠK)` patch view of an `(N, C, *spatial)` source.

    `padding` is one width, one width or pair per axis, "same" or "valid".
    """

    def fill(draft: Draft) -> None:
        construct.contiguous(draft, shape)
        spatial = draft.shape[2:]
        if not spatial:
            raise ShapeError(f"the shape must be (N, C, *spatial), and it has {len(draft.axes)} axes")
        take_patches(draft, 2, read_sweeps(draft, spatial, kernel, stride, padding, dilation))
        rows = 1 + len(spatial)
        draft.axes.insert(rows, draft.axes.pop(1))
        regroup(draft, 0, len(draft.axes), [product(draft.shape[:rows]), product(draft.shape[rows:])])

    return View(build("make an im2col view", None, fill))


def read_sweeps(
    draft: Draft, sizes: Sequence[Dim], kernel: object, stride: object, padding: object, dilation: object
) -> list[Sweep]:
    """A convolution's options, checked and spelled out for each spatial axis."""
    options = {"kernel": kernel, "stride": stride, "dilation": dilation, "padding": padding}
    columns = {name: one_each(value, len(sizes), f"the {name}") for name, value in options.items()}
    sweeps = []
    for axis, size in enumerate(sizes):
        taps, step, gap = (
            draft.at_least(1, columns[name][axis], f"the {name} on spatial axis {axis}")
            for name in ("kernel", "stride", "dilation")
        )
        widths = _read_widths(draft, columns["padding"][axis], size, gap * (taps - 1) + 1, step)
        sweeps.append(Sweep(taps, step, gap, *widths))
    return sweeps


def take_patches(draft: Draft, first: int, sweeps: Sequence[Sweep]) -> None:
    """Pad the axes from `first` on and slide the kernel over them. Its own axes go last."""
    for axis, sweep in enumerate(sweeps, first):
        edits.reframe(draft, axis, -sweep.before, draft.axes[axis].size + sweep.before + sweep.after)
    for axis, sweep in enumerate(sweeps, first):
        slide(draft, axis, sweep.kernel, sweep.stride, sweep.dilation)


def _read_widths(draft: Draft, padding: object, size: Dim, reach: Dim, step: Dim) -> tuple[Dim, Dim]:
    if not isinstance(padding, str):
        before, after = pair(padding, "the padding of an axis") if is_sequence(padding) else (padding, padding)
        return draft.at_least(0, before, "the padding"), draft.at_least(0, after, "the padding")
    if padding == "valid":
        return 0, 0
    if padding != "same":
        raise ShapeError(f"the padding must be widths, 'same' or 'valid', not {padding!r:.80}")
    total = maximum((ceildiv(size, step, draft.facts) - 1) * step + reach - size, 0, draft.facts)
    before = floordiv(total, 2, draft.facts)
    for width in (before, total - before):
        draft.facts.assume(width)
    return before, total - before
