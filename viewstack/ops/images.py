"""What the convolutions and the pools share: their labels, and reading their options."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from viewstack import limits
from viewstack.errors import ShapeError
from viewstack.expr.declare import as_int
from viewstack.views.arguments import is_sequence, items, one_each
from viewstack.views.draft import Draft
from viewstack.views.movement.patches import Sweep, read_sweeps

Ints: TypeAlias = int | Sequence[int]

# Each spatial axis adds its number to `PLACE`, `TAP` and `PHASE`.
BATCH, GROUP, CHANNEL, FILTER, PLACE, TAP, PHASE = 0, 1, 2, 3, 10, 20, 30


def frozen(value: Any, what: str, depth: int = 2) -> Any:
    """An option as ints and tuples, which can key a cache."""
    if type(value) is int:
        return value
    if depth and is_sequence(value):
        return tuple([frozen(entry, what, depth - 1) for entry in items(value, what)])
    return value if isinstance(value, str) else as_int(value, what)


def per_axis(value: Any, count: int, what: str, least: int) -> tuple[int, ...]:
    """An int, or one for each spatial axis."""
    values = tuple(as_int(entry, what) for entry in one_each(value, count, what))
    if min(values) < least:
        raise ShapeError(f"{what} must be at least {least}, not {min(values)}")
    limits.check_integer(max(values), what)
    return values


def plain_sweeps(sizes: Sequence[int], kernel: Any, stride: Any, padding: Any, dilation: Any) -> list[Sweep[int]]:
    """`read_sweeps` for the functions whose padding is one number for each axis."""
    options = (kernel, "kernel", 1), (stride, "stride", 1), (padding, "padding", 0), (dilation, "dilation", 1)
    return read_sweeps(Draft(), sizes, *(per_axis(v, len(sizes), f"the {name}", least) for v, name, least in options))


def spatial_sizes(image: tuple[int, ...], channels_last: bool) -> tuple[int, ...]:
    if 0 in image[1:]:
        raise ShapeError(f"only the batch axis of x may be empty, and its shape is {image}")
    return image[1:-1] if channels_last else image[2:]


def check_channels(image: tuple[int, ...], weights: tuple[int, ...], channels: int, groups: int, last: bool) -> None:
    if len(image) != len(weights) or image[-1 if last else 1] != channels:
        spatial = ", ".join("DHW"[2 - len(weights) :])
        expected = f"(N, {spatial}, {channels})" if last else f"(N, {channels}, {spatial})"
        raise ShapeError(f"x must have shape {expected} for w of shape {weights} and groups={groups}, not {image}")
