"""Which sizes share a module. That is a fixed function of the sizes, so no bit depends on earlier calls."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, cast

from viewstack.expr.core import Dim, product
from viewstack.expr.walk import symbols_in, typical
from viewstack.graph.cases import USUAL, Case
from viewstack.graph.evaluation import Evaluation
from viewstack.graph.nodes import Graph
from viewstack.loops.arithmetic import holds, most


class SizeClass(NamedTuple):
    """Sizes up to `largest` share one module, which is scheduled for the `typical` one."""

    typical: int
    largest: int


class Variant(NamedTuple):
    """What one module of a symbolic graph is for: a case, and a class for each dim."""

    case: Case
    classes: tuple[tuple[str, SizeClass], ...]


_ONE, _FEW, _HUGE, _ANY = SizeClass(1, 1), SizeClass(4, 7), SizeClass(2**17, 2**40), SizeClass(256, 2**40)
# A lone node is quick to lower, so it may have a class for each size of image in a network.
_OF_A_NODE = (*map(SizeClass, (1, 3, 7, 14, 28, 56, 112, 224, 1024), (1, 3, 7, 15, 31, 63, 127, 255, 4095)), _HUGE)
_OF_A_BUILT_LAYER = _ONE, SizeClass(7, 7), SizeClass(14, 15), SizeClass(28, 63), SizeClass(224, 4095), _HUGE
_OF_A_VOLUME = _ONE, _FEW, SizeClass(28, 63), SizeClass(224, 4095), _HUGE
_OF_A_PIPELINE = _ONE, _FEW, SizeClass(1024, 4095), _HUGE
_OF_A_NETWORK = _ONE, _FEW, SizeClass(256, 4095), _HUGE
_OF_MANY_DIMS = (_FEW, SizeClass(64, 2**40)), (SizeClass(8, 2**40),)
# With more products a graph is a network.
MOST_PRODUCTS = 4
# A built library has a module for each choice of classes, so a graph with more dims has fewer classes.
# A program of one node, which may be built, would otherwise take far longer to build than a network.
_MOST_CHOICES, _MOST_FOR_A_BUILT_NODE = 1024, 256
_MANY_ROWS = 8


class Classing:
    """`counted` has, for each of a graph's dims, the size that decides its class."""

    def __init__(self, graph: Graph) -> None:
        dims = {symbol.name: symbol.expr for layer in graph.layers for symbol in layer.view.symbols}
        is_network = sum(node.multiplies for node in graph.nodes) > MOST_PRODUCTS
        if len(graph.nodes) == 1:
            tables = [_OF_A_NODE, _OF_A_BUILT_LAYER, _OF_A_VOLUME, _OF_A_PIPELINE]
        else:
            tables = [_OF_A_NETWORK if is_network else _OF_A_PIPELINE]
        limit = _MOST_FOR_A_BUILT_NODE if graph.reused and len(graph.nodes) == 1 else _MOST_CHOICES
        self.classes = next(table for table in (*tables, *_OF_MANY_DIMS) if len(table) ** len(dims) <= limit)
        # The last class has no end.
        self.ends = [sizes.largest for sizes in self.classes[:-1]]
        self.counted: dict[str, Dim] = dict(sorted(dims.items()))
        # A network's layers care only for their number of rows. With enough of those, a small batch needs no module.
        rows = _rows_of_the_largest_layer(graph) if is_network else 0
        for symbol in symbols_in([rows]):
            self.counted[symbol.name] = most(symbol.expr, _MANY_ROWS * holds(rows - _MANY_ROWS))
        self._sizes = Evaluation.of([], list(self.counted.values()))

    def at(self, sizes: Mapping[str, int], case: Case) -> Variant:
        """A case other than the usual one has a single module."""
        counted = self._sizes.at(sizes) if case == USUAL else None
        classes = [_ANY] * len(self.counted) if counted is None else [class_of(size, self.classes) for size in counted]
        return Variant(case, tuple(zip(self.counted, classes, strict=True)))

    @property
    def number(self) -> Dim:
        """`number_of` the variant that some sizes are in, as an expression of them."""
        return self._from_digits([sum(holds(size - end - 1) for end in self.ends) for size in self.counted.values()])

    def number_of(self, variant: Variant) -> int:
        """In the usual case. It has a digit for each dim, which is the position of its class."""
        return cast(int, self._from_digits([self.classes.index(sizes) for _, sizes in variant.classes]))

    def _from_digits(self, digits: Sequence[Dim]) -> Dim:
        return sum(digit * len(self.classes) ** place for place, digit in enumerate(digits))


classing_of = lru_cache(maxsize=256)(Classing)


def class_of(size: int, classes: tuple[SizeClass, ...]) -> SizeClass:
    return next((found for found in classes if size <= found.largest), classes[-1])


def _rows_of_the_largest_layer(graph: Graph) -> Dim:
    layers: list[tuple[int, Dim]] = [(0, 0)]
    for node in graph.nodes:
        if node.multiplies and not symbols_in(node.operands[1].view.shape):
            rows = product(size for label, size in node.sizes.items() if label not in node.operands[1].labels)
            layers.append((typical(product(node.sizes.values())), rows))
    return max(layers, key=lambda layer: layer[0])[1]
