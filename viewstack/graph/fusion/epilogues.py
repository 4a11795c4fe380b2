"""Making the one reader of a reduction its epilogue, so that the totals are never stored."""

from collections import Counter
from collections.abc import Mapping, Sequence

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

# The writers of each value that one operand alone reads.
_Sources = Mapping[int | None, Sequence[Node]]
# Some nodes that take the place of others, and the values that are then no longer stored.
_Merged = tuple[list[Node], list[int | None]]


def with_epilogues(nodes: Sequence[Node], graph: Graph) -> list[Node]:
    """`graph` has the dtypes and the outputs. `kept` has the writers of each value, where the last of them stood."""
    reads = Counter([*graph.outputs, *(operand.value for node in nodes for operand in node.reads)])
    writes, kept = Counter(node.result for node in nodes), dict[int | None, list[Node]]()
    for node in nodes:
        writers = [*kept.pop(node.result, ()), node]
        if len(writers) == writes[node.result]:
            sources = {
                operand.value: kept[operand.value]
                for writer in writers
                for operand in writer.operands
                if reads[operand.value] == 1 and operand.value in kept
            }
            merged, gone = (
                _into_its_source(node, sources, graph) if len(writers) == 1 else _in_place(writers, sources, graph)
            )
            writers = merged or writers
            for value in gone:
                del kept[value]
        kept[node.result] = writers
    return [node for writers in kept.values() for node in writers]


def _into_its_source(reader: Node, sources: _Sources, graph: Graph) -> _Merged:
    """The source is a reduction, or is written by several products, as a transposed convolution's result is."""
    for number, operand in enumerate(reader.operands if is_elementwise(reader) else ()):
        writers = sources.get(operand.value, [])
        if len(writers) == 1 and writers[0].reduction and not (writers[0].is_indexed or writers[0].scans):
            views = [_destination(writers[0].target, operand, writers[0].multiplies)]
        elif len(writers) > 1 and all(writer.multiplies for writer in writers) and _is_all_set(operand, writers, graph):
            views = [_part_of(reader, writer.target) for writer in writers]
        else:
            continue
        merged = [_together(*pair, reader, number, graph) for pair in zip(writers, views, strict=True)]
        if None not in merged:
            return list(filter(None, merged)), [operand.value]
    return [], []


def _is_all_set(read: Operand, writers: Sequence[Node], graph: Graph) -> bool:
    """Whether it reads a whole value in order, which has no cell that stays zero."""
    if len(read.layers) > 1 or read.boundary or not is_in_order(read.view):
        return False
    return not graph.needs_zeros(writers[0].result) and not any(writer.target.padded for writer in writers)


def _part_of(reader: Node, target: Operand) -> Stack | None:
    return target.view if target.view.source == reader.target.view.shape else None


def _in_place(parts: Sequence[Node], sources: _Sources, graph: Graph) -> _Merged:
    """Products that are only joined write their parts themselves. With any other part, all are copied by tiles."""
    merged, gone = [], []
    for part in parts:
        alone = part._replace(target=part.target._replace(view=whole(part.target.view.shape)))
        if part.multiplies or part.target.padded or any(len(writers) > 1 for writers in sources.values()):
            return [], []
        found, values = _into_its_source(alone, sources, graph)
        if not (found and found[0].multiplies):
            return [], []
        inside = found[0].target
        merged.append(found[0]._replace(target=inside._replace(view=seen_through(part.target, inside).view)))
        gone += values
    return merged, gone


def _together(first: Node, view: Stack | None, reader: Node, number: int, graph: Graph) -> Node | None:
    """A product stays plain, for the kernels that multiply matrices. Those can also write through any view."""
    if view is None or not (reader.dtype.isnative and reader.dtype.name in CELL_TYPES):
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
