"""A concrete node as a nest of loops, split until the divisions in its index expressions vanish."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import chain, permutations
from typing import cast

from viewstack.backends.triton.access_map import shared_access_map
from viewstack.expr.core import Atom, Dim, index_variable
from viewstack.expr.facts import Facts
from viewstack.graph.layout import Layout, Vector
from viewstack.graph.nodes import Node, Operand
from viewstack.views.construct import whole
from viewstack.views.index.indexing import NOTHING, Access, access, unravel
from viewstack.views.index.splitting import is_one_run, split_loops


class Nest:
    """Each label as loops, outermost first, and in terms of them what the node reads and writes.

    There is a layout for each of its reads and then for its target. Offsets count the bytes of that array's memory or,
    with no layout, the cells of the view's source. `reads` has what `trace` gives, for each operand and extra.
    """

    def __init__(self, node: Node, layouts: Sequence[Layout | None]) -> None:
        def trace_all(index: Callable[[int], Dim]) -> tuple[list[list[Access]], list[Dim]]:
            traced = [
                _shared_trace(operand, tuple(map(index, operand.labels)), layout)
                for operand, layout in zip((*node.reads, node.target), layouts, strict=True)
            ]
            return traced, [value for *_, read in traced for value in (read.offset, *read.conditions)]

        sizes = node.sizes
        windows = node.reduction is not None
        splitting, traced, _ = split_loops(sizes, lambda found, _: trace_all(found.index), keep_windows=windows)
        self._labels, loops = [label for label in sizes for _ in splitting.loops([label])], splitting.loops(sizes)
        self.extents = cast(Vector, tuple(loop.extent for loop in loops))
        variables = tuple(loop.variable for loop in loops)
        *self.reads, (self.target,) = ([shared_access_map(layer, variables) for layer in layers] for layers in traced)
        while pair := self._one_run(node.target.labels):
            self._join(*pair)

    def loops(self, labels: Iterable[int]) -> list[int]:
        return [loop for label in labels for loop, owner in enumerate(self._labels) if owner == label]

    def _one_run(self, kept: Vector) -> tuple[int, int] | None:
        """Two coupled loops that every array reads as one, as after a reshape. Apart, they would cut runs short."""
        maps = [*chain.from_iterable(self.reads), self.target]
        for outer, inner in permutations(sorted(set().union(*(layer.coupled for layer in maps))), 2):
            if (self._labels[outer] in kept) == (self._labels[inner] in kept) and all(
                is_one_run(layer.slopes[outer], layer.slopes[inner], self.extents[inner]) for layer in maps
            ):
                return outer, inner
        return None

    def _join(self, outer: int, inner: int) -> None:
        extents, variables = list(self.extents), list(self.target.variables)
        extents[inner] *= extents[outer]
        both = index_variable(variables[inner].name, extents[inner])
        values: list[tuple[Atom, Dim]] = [(variables[outer], 0), (variables[inner], both.expr)]
        variables[inner] = both
        del extents[outer], variables[outer], self._labels[outer]
        self.extents, self.target = tuple(extents), self.target.substituted(values, variables)
        self.reads = [[layer.substituted(values, variables) for layer in layers] for layers in self.reads]


def trace(operand: Operand, indices: Sequence[Dim], layout: Layout | None) -> list[Access]:
    """For each layer, the conditions under which neither it nor one outside it is padding. The last has the offset."""
    facts, found = Facts(), [Access(0, ())]
    memory = layout.level() if layout is not None and 0 not in layout.shape else None
    for source, stack, _, _, boundary, _ in operand.layers:
        shape = source.shape if isinstance(source, Operand) else layout.shape if layout and memory else None
        joined = memory is not None and boundary is None and not isinstance(source, Operand)
        levels = stack.levels
        if memory is not None and joined:
            levels = (memory,) if stack == whole(memory.shape) else (memory, *levels)
        offset, conditions = NOTHING if -1 in found[-1].conditions else access(levels, indices, facts)
        if shape is not None and not joined and -1 not in conditions:
            indices = unravel(offset, boundary.around(shape) if boundary else shape, facts)
            if boundary is not None:
                indices = [boundary.cell(index, k, shape[k], facts) for k, index in enumerate(indices)]
            offset = 0 if isinstance(source, Operand) or memory is None else access((memory,), indices, facts).offset
        found.append(Access(0 if isinstance(source, Operand) else offset, found[-1].conditions + conditions))
    return found[1:]


_shared_trace = lru_cache(maxsize=256)(trace)


def sort_loops(
    kept: Sequence[int], in_a: Callable[[int], bool], in_b: Callable[[int], bool]
) -> tuple[Vector, Vector, Vector]:
    """A product's batch, rows (M) and columns (N): what both operands or neither move along, only `a`, and only `b`."""
    rows = tuple(loop for loop in kept if in_a(loop) and not in_b(loop))
    columns = tuple(loop for loop in kept if in_b(loop) and not in_a(loop))
    return tuple(loop for loop in kept if loop not in rows + columns), rows, columns
