"""Computing an elementwise value inside the nodes that read it, where that is cheaper than storing it."""

from collections import defaultdict
from typing import NamedTuple

from viewstack import limits
from viewstack.graph.dtypes import CELL_TYPES, DType, holds_exactly, native
from viewstack.graph.elementwise.expressions import TOTAL, cost_of
from viewstack.graph.elementwise.terms import Cell, Expression, Term, Terms
from viewstack.graph.fusion.operands import is_elementwise, repeats, seen_through
from viewstack.graph.nodes import Graph, Node, Operand

# Larger kernels gain little, and are slow to compile.
MOST_OPERANDS, MOST_COST = 32, 600
# The instructions that are computed again for each reader. A value that is larger than its sources is dearer to store.
_CHEAP, _CHEAP_IF_LARGER = 2, 12


class _Use(NamedTuple):
    """An operand, in the labels of the node that it ends up in, and the dtype that it is read as."""

    operand: Operand
    dtype: DType


class _Kernel:
    """A node that is kept. `inlined` has the producer of some of its uses, and that producer's own, readers first."""

    def __init__(self, node: Node) -> None:
        self.node, self.uses = node, [_Use(own._replace(read_as=""), own.dtype(node.dtype)) for own in node.reads]
        self.inlined: dict[_Use, tuple[Node, list[_Use]]] = {}
        self.operands, self.cost = set(self.uses), _cost(node)
        # These have kernels of their own, which read through any view but compute nothing else.
        self.only_views = node.accumulates or node.multiplies or node.is_indexed

    def has_room(self, node: Node, count: int) -> bool:
        operands = len(self.operands) + count * (len(node.operands) - 1)
        return not self.only_views and operands <= MOST_OPERANDS and self.cost + count * _cost(node) <= MOST_COST

    def inline(self, use: _Use, node: Node, uses: list[_Use]) -> None:
        self.inlined[use], self.cost = (node, uses), self.cost + _cost(node)
        self.operands = self.operands - {use} | set(uses)

    def finish(self, dtypes: tuple[DType, ...]) -> Node:
        count = len(self.node.operands)
        operands, body = self._expression(self.node.body, self.uses[:count], dtypes)
        node = self.node._replace(operands=operands, body=body)
        if node.epilogue != TOTAL:
            extras, epilogue = self._expression(node.epilogue, self.uses[count:], dtypes)
            node = node._replace(extras=extras, epilogue=epilogue)
        return node.untyped()

    def _expression(
        self, expression: Expression, uses: list[_Use], dtypes: tuple[DType, ...]
    ) -> tuple[tuple[Operand, ...], Expression]:
        terms, dtype, needed, pending = Terms(), self.node.dtype, dict[_Use, None](), uses[::-1]
        # Depth first, so that the operands keep their order.
        while pending:
            if (use := pending.pop()) not in needed:
                needed[use] = None
                pending += self.inlined[use][1][::-1] if use in self.inlined else []
        stored = {use: k for k, use in enumerate(use for use in needed if use not in self.inlined)}
        cells = {use: terms.read(k, use.dtype) for use, k in stored.items()}

        def include(expression: Expression, uses: list[_Use], dtype: DType) -> Cell:
            def leaf(term: Term) -> Cell:
                return (
                    cells[uses[int(term.leaf)]]
                    if term.op == "read"
                    else terms.add(Term("total", dtype=dtype.name), dtype)
                )

            return terms.include(expression, leaf, dtype)

        for use, (node, own) in reversed(self.inlined.items()):
            if use in needed:
                steps = (
                    []
                    if node.only_moves and own[0].dtype == use.dtype
                    else [node.dtype, dtypes[node.result], use.dtype]
                )
                cells[use] = include(node.body, own, node.dtype)
                for step in steps:
                    cells[use] = cells[use].to(native(step))
        operands = (
            own._replace(read_as="" if kind == dtype and own.value is not None else kind.name) for own, kind in stored
        )
        return tuple(operands), terms.finish(include(expression, uses, dtype))


def inlined(graph: Graph) -> list[Node]:
    """The nodes that the outputs still need. Readers are decided first, so each value knows where it ends up."""
    chains, kernels = _chain_costs(graph), list[_Kernel]()
    readers = defaultdict[int | None, dict[_Kernel, dict[_Use, None]]](dict)

    def note(kernel: _Kernel, uses: list[_Use]) -> None:
        for use in uses:
            readers[use.operand.value].setdefault(kernel, {})[use] = None

    for node in reversed(graph.nodes):
        uses = [(kernel, use) for kernel, own in readers[node.result].items() for use in own]
        found = {}
        if node.result in chains and not _wraps_a_computed_value(node, [use for _, use in uses], chains):
            found = {key: own for key in uses if node.only_moves and (own := _as_view(node, key[1], graph))}
            if len(found) < len(uses) and _is_worth_inlining(node, readers[node.result], chains[node.result], graph):
                found |= {key: _operands_for(node, key[1]) for key in uses if key not in found}
        for (kernel, use), own in found.items():
            kernel.inline(use, node, own)
            note(kernel, own)
        if len(found) < len(uses) or node.result in graph.outputs:
            kernels.append(_Kernel(node))
            note(kernels[-1], kernels[-1].uses)
    return [kernel.finish(graph.dtypes) for kernel in reversed(kernels)]


def _cost(node: Node) -> int:
    return 0 if node.only_moves else cost_of(node.body, node.operand_types, node.dtype)[0]


def _chain_costs(graph: Graph) -> dict[int | None, int]:
    """For each elementwise value, the instructions in it and in all that would be inlined with it."""
    costs: dict[int | None, int] = {}
    for node in graph.nodes:
        if len(graph.writers[node.result]) == 1 and is_elementwise(node):
            behind = {operand.value for operand in node.operands if not repeats(operand)}
            costs[node.result] = min(_cost(node) + sum(costs.get(value, 0) for value in behind), MOST_COST)
    return costs


def _wraps_a_computed_value(node: Node, uses: list[_Use], chains: dict[int | None, int]) -> bool:
    """A tile at one edge would need the cells at the other. So the value is computed with its boundary, and kept so."""
    operand = node.operands[0]
    wraps = node.only_moves and operand.boundary is not None and operand.boundary.mode == "circular"
    return wraps and bool(chains.get(operand.value)) and (len(uses) > 1 or any(repeats(use.operand) for use in uses))


def _fits(node: Node, use: _Use) -> bool:
    """Offsets are those of one view."""
    layers = len(use.operand.layers) + max(len(operand.layers) for operand in node.operands)
    offsets = any(operand.value is None for operand in node.operands)
    return layers <= limits.LAYERS and not (offsets and any(own.boundary or own.padded for own in use.operand.layers))


def _as_view(move: Node, use: _Use, graph: Graph) -> list[_Use]:
    """A move's own operand in place of the use, if one conversion does for both."""
    operand = move.operands[0]
    if operand.value is None or not _fits(move, use) or native(graph.dtypes[move.result]) != native(move.dtype):
        return []
    stored = graph.dtypes[operand.value]
    if native(move.dtype) != native(use.dtype) and not holds_exactly(stored, move.dtype):
        return []
    return [_Use(seen_through(operand.with_fills(move.dtype, use.dtype), use.operand), use.dtype)]


def _operands_for(node: Node, use: _Use) -> list[_Use]:
    typed = zip(node.operands, node.operand_types, strict=True)
    return [_Use(seen_through(own.with_fills(kind, native(kind)), use.operand), native(kind)) for own, kind in typed]


def _is_worth_inlining(node: Node, readers: dict[_Kernel, dict[_Use, None]], chain: int, graph: Graph) -> bool:
    """Padding is filled in after the value is computed, and a window would compute it again for each tap."""
    uses = [use for own in readers.values() for use in own]
    if node.result in graph.outputs or not all(use.dtype.name in CELL_TYPES and _fits(node, use) for use in uses):
        return False
    if any(layer.padded for use in uses for layer in use.operand.layers) or any(repeats(use.operand) for use in uses):
        return False
    if not all(kernel.has_room(node, len(own)) and kernel.node.dtype.isnative for kernel, own in readers.items()):
        return False
    # The epilogue of a product costs no pass, so its readers have nothing to gain.
    if len(uses) > 1 and any(own.multiplies for read in node.operands for own in graph.writers.get(read.value, ())):  # type: ignore[arg-type]
        return False
    larger = all(map(repeats, node.operands))
    return (len(uses) - 1) * chain <= (_CHEAP_IF_LARGER if larger else _CHEAP)
