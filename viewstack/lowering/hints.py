"""The sizes that a symbolic graph is scheduled for, and what its code then requires of the real ones."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from viewstack.expr.core import Atom, Call, Dim, Symbol, product
from viewstack.expr.walk import OPERATORS, combine, symbols_in, typical
from viewstack.graph.nodes import Graph
from viewstack.graph.requirements import Evaluation


class SizeClass(NamedTuple):
    """Sizes up to `largest` share one module, which is scheduled for the `typical` one."""

    typical: int
    largest: int


_HUGE = SizeClass(2**17, 2**40)
# A lone node is quick to lower, so it may have a class for each size of image in a network.
_OF_A_NODE = (*map(SizeClass, (1, 3, 7, 14, 28, 56, 112, 224, 1024), (1, 3, 7, 15, 31, 63, 127, 255, 4095)), _HUGE)
_OF_A_PIPELINE = SizeClass(1, 1), SizeClass(4, 7), SizeClass(1024, 4095), _HUGE
_OF_A_NETWORK = SizeClass(1, 1), SizeClass(4, 7), SizeClass(256, 4095), _HUGE
# With more products a graph is a network.
MOST_PRODUCTS = 4
_MANY_ROWS = 8


@lru_cache(maxsize=256)
def size_classes(graph: Graph) -> tuple[SizeClass, ...]:
    if len(graph.nodes) == 1:
        return _OF_A_NODE
    return _OF_A_NETWORK if sum(node.multiplies for node in graph.nodes) > MOST_PRODUCTS else _OF_A_PIPELINE


def class_of(size: int, classes: tuple[SizeClass, ...]) -> SizeClass:
    return next((found for found in classes if size <= found.largest), _HUGE)


def classes_at(graph: Graph, sizes: Sequence[tuple[str, int]]) -> tuple[tuple[str, SizeClass], ...]:
    """A network's layers care only for their number of rows. With enough of those, a small batch needs no module."""
    classes, rows = size_classes(graph), _rows_of_a_network(graph)
    count = rows.at(dict(sizes))
    merged = {symbol.name for symbol in rows.symbols} if count and count[0] >= _MANY_ROWS else ()
    return tuple((name, class_of(max(size, _MANY_ROWS) if name in merged else size, classes)) for name, size in sizes)


@lru_cache(maxsize=256)
def _rows_of_a_network(graph: Graph) -> Evaluation:
    """Those of the layer that has the most work."""
    layers: list[tuple[int, Dim]] = [(0, 0)]
    for node in graph.nodes if size_classes(graph) is _OF_A_NETWORK else ():
        if node.multiplies and not symbols_in(node.operands[1].view.shape):
            rows = product(size for label, size in node.sizes.items() if label not in node.operands[1].labels)
            layers.append((typical(product(node.sizes.values())), rows))
    return Evaluation([], [max(layers, key=lambda layer: layer[0])[1]])


class _Values(dict[Atom, int]):
    def __missing__(self, atom: Atom) -> int:
        assert isinstance(atom, Call)
        left, right = (combine(child, self) for child in atom.children)
        self[atom] = OPERATORS[atom.op](left, max(right, 1) if atom.op in ("//", "%") else right)
        return self[atom]


class Hints:
    """Calling it gives a dim's typical value. A hint may cost time, but only a requirement makes code right."""

    def __init__(self, classes: Mapping[Symbol, SizeClass], constants: Iterable[int]) -> None:
        """`constants` are the inputs that are the same in every call."""
        self.constants = frozenset(constants)
        self._typical = _Values({name: _nearest(name, sizes.typical) for name, sizes in classes.items()})
        self._largest = _Values({name: _nearest(name, sizes.largest) for name, sizes in classes.items()})
        self.requirements: dict[Dim, None] = {}

    def __call__(self, value: Dim) -> int:
        return value if isinstance(value, int) else combine(value, self._typical)

    def largest(self, value: Dim) -> int:
        """Of a dim that grows with the sizes."""
        return value if isinstance(value, int) else combine(value, self._largest)

    def suppose(self, name: Symbol, value: int) -> None:
        self._typical[name] = self._largest[name] = value

    def require(self, value: Dim) -> None:
        """The module asserts at its entry that the value is not negative."""
        if not isinstance(value, int) or value < 0:
            self.requirements[value] = None


def _nearest(name: Symbol, size: int) -> int:
    size = int(max(min(size, name.range[1]), name.range[0]))
    return max(size - size % name.multiple_of, name.multiple_of)
