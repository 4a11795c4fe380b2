"""What a symbolic graph requires of its sizes. Where that holds, `concrete` accepts it and nothing is empty."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from viewstack import limits
from viewstack.expr.core import Atom, Call, Dim, Symbol, call, product
from viewstack.expr.guards import facts_from
from viewstack.expr.walk import OPERATORS, atoms_in, combine
from viewstack.graph.nodes import Graph, Operand, written_shape
from viewstack.views.construct import reach
from viewstack.views.stack import Shape, Stack


def requirements_of(graph: Graph, shapes: Mapping[int, Shape]) -> Iterator[Dim]:
    """Dims that must not be negative. Each target has a view, and `shapes` are those of any inputs."""
    for node in graph.nodes:
        sizes = node.sizes
        yield from _equal(written_shape(node), graph.shapes[node.result])
        for operand in (*node.reads, node.target):
            yield from _equal(operand.view.shape, [sizes[label] for label in operand.labels])
            shape = graph.shapes.get(operand.value, shapes.get(operand.value))  # type: ignore[arg-type]
            yield from _of_layers(operand, shape)


def _equal(left: Sequence[Dim], right: Sequence[Dim]) -> Iterator[Dim]:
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
            yield from (size - layer.boundary.least_size(axis) for axis, size in enumerate(shape))
            shape = around
        if shape is not None and len(layer.view.source) == 1:
            yield product(shape) - layer.view.source[0]
        elif shape is not None:
            yield from _equal(layer.view.source, shape)
        shape = layer.view.shape


def requirements_of_symbols(view: Stack) -> list[Dim]:
    """Their declared bounds, and the guards."""
    found: list[Dim] = []
    for name in view.symbols:
        found += name.expr - name.minimum, 0 if name.maximum is None else name.maximum - name.expr
        if name.multiple_of > 1:
            found.append(-call("%", name.expr, name.multiple_of))
    for relation, value in view.guards:
        found.append(call("max", value, -value) - 1 if relation == "!=" else value)
        if relation == "==":
            found.append(-value)
    return found


@lru_cache(maxsize=1024)
def _of_view(view: Stack) -> tuple[Dim, ...]:
    found = [*requirements_of_symbols(view), *(size - 1 for size in view.source)]
    facts, below = facts_from(view.guards), product(view.source)
    for level in view.levels:
        for axis in level.axes:
            found += axis.left, axis.right, axis.real - 1
            facts.assume(axis.real - 1)
        low, high = reach(level, facts)
        found += low, below - 1 - high
        below = product(level.shape)
        found.append(limits.INTEGER // 4 - below)
    return tuple(dim for dim in dict.fromkeys(found) if not isinstance(dim, int) or dim < 0)


class Evaluation:
    """Some dims, at sizes that meet some requirements. It is quick, since each new size pays for it."""

    def __init__(self, requirements: Sequence[Dim], dims: Sequence[Dim]) -> None:
        self._requirements = list(dict.fromkeys(requirements))
        atoms = atoms_in([*self._requirements, *dims])
        self.symbols = [atom for atom in atoms if isinstance(atom, Symbol)]
        self._dims, self._calls = dims, [atom for atom in atoms if isinstance(atom, Call)]

    def at(self, sizes: Mapping[str, object]) -> list[int] | None:
        """None unless each symbol has a number, the requirements hold, and all fits in 64 bits."""
        known: dict[Atom, Any] = {name: sizes.get(name.name) for name in self.symbols}
        if not all(type(size) is int for size in known.values()):
            return None
        for atom in self._calls:
            left, right = combine(atom.children[0], known), combine(atom.children[1], known)
            if max(abs(left), abs(right)) > limits.INTEGER // 2 or (right < 1 and atom.op in ("//", "%")):
                return None
            known[atom] = OPERATORS[atom.op](left, right)
        if not all(0 <= combine(requirement, known) <= limits.INTEGER // 2 for requirement in self._requirements):
            return None
        return [combine(dim, known) for dim in self._dims]
