"""What a symbolic graph requires of its sizes. Where that holds, `concrete` accepts it, and only a 0 is empty."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain

from viewstack import limits
from viewstack.expr.core import Dim, Symbol, call, product
from viewstack.expr.guards import Guard, facts_from
from viewstack.graph.nodes import Graph, Operand, written_shape
from viewstack.views.construct import reach
from viewstack.views.stack import Shape, Stack, blank_levels


def requirements_of(graph: Graph, shapes: Mapping[int, Shape]) -> Iterator[Dim]:
    """Dims that must not be negative. Each target has a view, and `shapes` are those of any inputs."""
    for node in graph.nodes:
        sizes = node.sizes
        if node.reduction in ("max", "min") and 0 in sizes.values() and 0 not in node.target.shape:
            yield -1
        yield from equal_shapes(written_shape(node), graph.shapes[node.result])
        for operand in (*node.reads, node.target):
            yield from equal_shapes(operand.view.shape, [sizes[label] for label in operand.labels])
            shape = graph.shapes.get(operand.value, shapes.get(operand.value))  # type: ignore[arg-type]
            yield from _of_layers(operand, shape)


def equal_shapes(left: Sequence[Dim], right: Sequence[Dim]) -> Iterator[Dim]:
    if len(left) != len(right):
        yield -1
    for first, second in zip(left, right, strict=False):
        if first != second:
            yield from (first - second, second - first)


def _of_layers(operand: Operand, shape: Shape | None) -> Iterator[Dim]:
    for layer in reversed(operand.layers):
        yield from _of_view(layer.view)
        if shape is not None and layer.boundary is not None:
            around = layer.boundary.around(shape)
            for axis, size in enumerate(shape):
                if any(layer.boundary.widths[axis]) and not isinstance(size, int):
                    yield size - layer.boundary.least_size(axis)
            shape = around
        if shape is not None and len(layer.view.source) == 1:
            yield product(shape) - layer.view.source[0]
        elif shape is not None:
            yield from equal_shapes(layer.view.source, shape)
        shape = layer.view.shape


def requirements_of_symbols(view: Stack) -> list[Dim]:
    """Their declared bounds, and the guards."""
    return list(chain(*map(requirements_of_symbol, view.symbols), *map(requirements_of_guard, view.guards)))


def requirements_of_symbol(name: Symbol) -> list[Dim]:
    found = [name.expr - name.minimum]
    if name.maximum is not None:
        found.append(name.maximum - name.expr)
    if name.multiple_of > 1:
        found.append(-call("%", name.expr, name.multiple_of))
    return found


def requirements_of_guard(guard: Guard) -> list[Dim]:
    relation, value = guard
    if relation == "!=":
        return [call("max", value, -value) - 1]
    return [value, -value] if relation == "==" else [value]


@lru_cache(maxsize=1024)
def _of_view(view: Stack) -> tuple[Dim, ...]:
    found = [*requirements_of_symbols(view), *(size - 1 for size in (*view.source, *view.shape) if size != 0)]
    facts, below = facts_from(view.guards), product(view.source)
    is_blank = view.levels == blank_levels(view.shape)
    if is_blank:
        found.append(limits.INTEGER // 4 - product(view.shape))
    for level in () if is_blank else view.levels:
        for axis in level.axes:
            found += axis.left, axis.right, axis.real - 1
            facts.assume(axis.real - 1)
        low, high = reach(level, facts)
        found += low, below - 1 - high
        below = product(level.shape)
        found.append(limits.INTEGER // 4 - below)
    return tuple(dim for dim in dict.fromkeys(found) if not isinstance(dim, int) or dim < 0)
