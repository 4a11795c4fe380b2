"""What the convolutions and the pools share: their labels, and reading their options."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from viewstack import limits
from viewstack.errors import ShapeError
from viewstack.expr.declare import as_int
from viewstack.graph.nodes import Graph, Node
from viewstack.ops.arguments import ArraySpec
from viewstack.views.arguments import is_sequence, items, one_each
from viewstack.views.binding import BoundView
from viewstack.views.construct import whole
from viewstack.views.draft import Draft
from viewstack.views.movement.patches import Sweep, read_sweeps
from viewstack.views.view import View, stack_of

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


def concrete_sweeps(sizes: Sequence[int], kernel: Any, stride: Any, padding: Any, dilation: Any) -> list[Sweep[int]]:
    options = {"kernel": kernel, "stride": stride, "dilation": dilation}
    kernel, stride, dilation = (per_axis(value, len(sizes), f"the {name}", 1) for name, value in options.items())
    return read_sweeps(Draft(), sizes, kernel, stride, padding, dilation)


def with_unit_axes(spec: ArraySpec, count: int) -> ArraySpec:
    """An image that lacks its first axes, as a lazy one that has them."""
    view = View(spec.view.concrete if spec.view else whole(spec.shape))[(None,) * count]
    return spec._replace(shape=(1,) * count + spec.shape, view=BoundView(stack_of(view), (), stack_of(view)))


def without_unit_axes(graph: Graph, count: int) -> Graph:
    """The graph, with a result that lacks its first axes. It is written through a view, and not as `WHOLE`."""

    def shorter(node: Node) -> Node:
        view = node.target.view._replace(source=node.target.view.source[count:])
        return node._replace(target=node.target._replace(view=view)) if node.result in graph.outputs else node

    return replace(graph, nodes=tuple(map(shorter, graph.nodes)))


def spatial_sizes(image: tuple[int, ...], channels_last: bool) -> tuple[int, ...]:
    if 0 in image[1:]:
        raise ShapeError(f"only the batch axis of x may be empty, and its shape is {image}")
    return image[1:-1] if channels_last else image[2:]


def check_channels(image: tuple[int, ...], weights: tuple[int, ...], channels: int, groups: int, last: bool) -> None:
    """An image that came with no batch axis has been given one."""
    if len(image) != len(weights) or image[-1 if last else 1] != channels:
        spatial = ", ".join("DHW"[2 - len(weights) :])
        expected = f"(N, {spatial}, {channels})" if last else f"(N, {channels}, {spatial})"
        raise ShapeError(f"x must have shape {expected} for w of shape {weights} and groups={groups}, not {image}")
