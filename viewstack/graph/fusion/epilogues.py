"""Making the one reader of a reduction its epilogue, so that the totals are never stored."""

from collections import Counter
from collections.abc import Sequence

from viewstack.expr.core import product
from viewstack.graph.dtypes import CELL_TYPES, native
from viewstack.graph.elementwise.expressions import TOTAL, cost_of
from viewstack.graph.elementwise.terms import Cell, Term, Terms
from viewstack.graph.fusion.inlining import MOST_COST, MOST_OPERANDS
from viewstack.graph.fusion.operands import is_elementwise, is_in_order, seen_through
from viewstack.graph.nodes import Graph, Node, Operand
from viewstack.views.analysis.inversion import invert
from viewstack.views.construct import whole
from viewstack.views.stack import Stack


def with_epilogues(nodes: Sequence[Node], graph: Graph) -> list[Node]:
    """`graph` has the dtypes and the outputs."""
    reads = Counter([*graph.outputs, *(operand.value for node in nodes for operand in node.reads)])
    writes, kept = Counter(node.result for node in nodes), dict[object, Node]()
    for position, node in enumerate(nodes):
        alone = writes[node.result] == 1
        for k, operand in enumerate(node.operands if alone and is_elementwise(node) else ()):
            reduction = kept.get(operand.value) if reads[operand.value] == 1 else None
            if (
                reduction
                and reduction.reduction
                and not reduction.is_indexed
                and (both := _together(reduction, node, k, graph))
            ):
                del kept[operand.value]
                node = both
                break
        kept[node.result if alone else (position,)] = node
    return list(kept.values())


def _together(first: Node, reader: Node, number: int, graph: Graph) -> Node | None:
    """A product stays plain, for the kernels that multiply matrices. Those can also write through any view."""
    if not (reader.dtype.isnative and reader.dtype.name in CELL_TYPES):
        return None
    if (view := _destination(first.target, reader.operands[number], first.multiplies)) is None:
        return None
    terms, target = Terms(), Operand(reader.result, view, first.target.labels)
    others = [k for k in range(len(reader.operands)) if k != number]
    extras = [seen_through(reader.operands[k], target)._replace(read_as=reader.operand_types[k].name) for k in others]

    def earlier(term: Term) -> Cell:
        if term.op == "total":
            return terms.add(Term("total", dtype=first.dtype.name), first.dtype)
        return terms.read(int(term.leaf), first.extra_types[int(term.leaf)])

    total = terms.include(first.epilogue, earlier, first.dtype).to(native(graph.dtypes[first.result]))
    cells = {k: terms.read(len(first.extras) + at, reader.operand_types[k]) for at, k in enumerate(others)}
    cells[number] = total.to(reader.operand_types[number])
    epilogue = terms.finish(
        terms.include(reader.body, lambda term: cells[int(term.leaf)], reader.dtype).to(reader.dtype)
    )
    both = first._replace(
        target=target,
        extras=(*first.extras, *extras),
        epilogue=TOTAL if epilogue[-1] == Term("total", dtype=first.dtype.name) else epilogue,
    )
    if len(both.extras) > MOST_OPERANDS or cost_of(both.epilogue, both.extra_types, both.dtype)[0] > MOST_COST:
        return None
    both = both.untyped()
    return both if both.is_plain or not first.multiplies else None


def _destination(target: Operand, read: Operand, any_view: bool) -> Stack | None:
    """The view through which each total goes to the one cell that reads it."""
    view, shape = read.view, target.view.shape
    if len(read.layers) > 1 or read.boundary or view.padded or not is_in_order(target.view):
        return None
    if is_in_order(view):
        same_axes = [size for size in shape if size != 1] == [size for size in view.shape if size != 1]
        return whole(shape, view.shape) if same_axes or any_view else None
    inverse = invert(view) if any_view and product(view.shape) == product(view.source) else None
    return None if inverse is None or inverse.padded else seen_through(Operand(0, inverse), target).view
