"""How a kernel sweeps an image, and the patches that it sees."""

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar, cast

from viewstack.errors import ShapeError
from viewstack.expr.core import Dim
from viewstack.expr.division import ceildiv, floordiv
from viewstack.expr.facts import maximum
from viewstack.views.arguments import is_sequence, one_each, pair
from viewstack.views.draft import Draft
from viewstack.views.movement import edits
from viewstack.views.movement.resample import slide

_Size = TypeVar("_Size", bound=Dim)


class Sweep(NamedTuple, Generic[_Size]):
    """How a kernel moves along one axis of an image. The convolutions and the pools all describe theirs so."""

    kernel: _Size
    stride: _Size
    dilation: _Size
    before: _Size
    after: _Size

    @property
    def reach(self) -> _Size:
        """The cells from a window's first tap to its last."""
        return cast(_Size, self.dilation * (self.kernel - 1) + 1)


def read_sweeps(
    draft: Draft, sizes: Sequence[Dim], kernel: object, stride: object, padding: object, dilation: object
) -> list[Sweep[Any]]:
    """A convolution's options, checked and spelled out for each spatial axis."""
    options = {"kernel": kernel, "stride": stride, "dilation": dilation, "padding": padding}
    columns = {name: one_each(value, len(sizes), f"the {name}") for name, value in options.items()}
    sweeps = []
    for axis, size in enumerate(sizes):
        taps, step, gap = (
            draft.at_least(1, columns[name][axis], f"the {name} on spatial axis {axis}")
            for name in ("kernel", "stride", "dilation")
        )
        reach = Sweep(taps, step, gap, 0, 0).reach
        sweeps.append(Sweep(taps, step, gap, *_read_widths(draft, columns["padding"][axis], size, reach, step)))
    return sweeps


def take_patches(draft: Draft, first: int, sweeps: Sequence[Sweep[Any]]) -> None:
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
