"""From a graph as it was built to the one that every back end compiles."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial

from viewstack.errors import ShapeError
from viewstack.expr.core import Dim, product
from viewstack.expr.walk import typical
from viewstack.graph.builder import GraphBuilder
from viewstack.graph.checks import check_graph, check_operand
from viewstack.graph.dtypes import SHORT_SUM, DType, long_sum_dtype, neutral
from viewstack.graph.elementwise.terms import Cell, Term, Terms
from viewstack.graph.fusion.operands import is_whole, joined
from viewstack.graph.nodes import WHOLE, Graph, Node, Operand, TimeLoop
from viewstack.views.binding import bind_all
from viewstack.views.construct import assemble, whole
from viewstack.views.draft import Draft
from viewstack.views.stack import Level, Stack, row_major

# A table is sparsely read if it has so many times the cells that are taken from it.
_SPARSE = 4


@lru_cache(maxsize=256)
def concrete(graph: Graph) -> Graph:
    """The graph with its symbols bound, checked, and rewritten. The inputs and the outputs keep their numbers."""
    graph = replace(graph, nodes=bound_nodes(graph, bind_all), bindings=())
    check_graph(graph)
    return prepared(graph)


def prepared(graph: Graph) -> Graph:
    """A checked graph, concrete or not, as back ends take it."""
    return _accumulated_apart(normalized(rewritten(graph, _without_empty_sum)))


def normalized(graph: Graph) -> Graph:
    """With each view of a view as one, and lookups on whole values but for their tables."""
    return with_whole_lookups(rewritten(graph, with_joined_views), keeps_tables=True)


def bound_nodes(graph: Graph, bind: Callable[..., Stack]) -> tuple[Node, ...]:
    """With the graph's bindings applied to each view, and a view for each target."""
    bind_view = cache(partial(bind, values=dict(graph.bindings)))
    return tuple(_bound(node, bind_view) for node in graph.nodes)


def rewritten(graph: Graph, rewrite: Callable[[GraphBuilder, Node], Node]) -> Graph:
    """`rewrite` gives each node's replacement, and may first add other nodes for it to read."""
    builder = GraphBuilder(graph.dtypes, graph.inputs)
    for node in graph.nodes:
        builder.add(rewrite(builder, node))
    return replace(builder.finish(*graph.outputs), time_loops=graph.time_loops)


def with_one_layer(graph: Graph) -> Graph:
    """Halos are found through one view, so what an operand looks through becomes a value of its own."""
    copies: dict[tuple[Operand, DType], int] = {}

    def rewrite(builder: GraphBuilder, node: Node) -> Node:
        def apart(operand: Operand, dtype: DType) -> Operand:
            if not isinstance(inner := operand.source, Operand):
                return operand
            if (inner, dtype) not in copies:
                read = apart(inner, dtype)._replace(labels=tuple(range(len(inner.shape))))
                copies[inner, dtype] = builder.add(
                    Node(builder.target(dtype, read.labels, whole(inner.shape)), dtype, (read,))
                )
            return operand._replace(source=copies[inner, dtype])

        operands, extras = map(apart, node.operands, node.operand_types), map(apart, node.extras, node.extra_types)
        return node._replace(operands=tuple(operands), extras=tuple(extras))

    return rewritten(graph, rewrite)


def compacted(
    dtypes: Sequence[DType],
    given: Sequence[int],
    nodes: Sequence[Node],
    outputs: Sequence[int],
    time_loops: Sequence[TimeLoop] = (),
) -> Graph:
    """The graph of these nodes, with the `given` values as its inputs and no gaps in the numbers."""
    numbers = {value: k for k, value in enumerate(dict.fromkeys([*given, *(node.result for node in nodes)]))}

    def renumber(layer: Operand) -> Operand:
        return layer._replace(source=numbers[layer.source]) if isinstance(layer.source, int) else layer

    nodes = [node.with_reads(renumber)._replace(target=renumber(node.target)) for node in nodes]
    return Graph(
        tuple(dtypes[value] for value in numbers),
        len(given),
        tuple(nodes),
        tuple(map(numbers.__getitem__, outputs)),
        time_loops=tuple(loop.renumbered(numbers) for loop in time_loops),
    )


def _bound(node: Node, bind_view: Callable[[Stack], Stack]) -> Node:
    def bind(layer: Operand) -> Operand:
        stack = bind_view(layer.view)
        if not stack.symbols:
            assemble(Draft(), stack.levels, stack.source)
        if isinstance(layer.source, Operand):
            check_operand(Operand(0, stack, boundary=layer.boundary), layer.source.shape)
        return layer._replace(view=stack)

    node = node.with_reads(bind)
    if node.target.view != WHOLE:
        return node._replace(target=bind(node.target))
    if not (sizes := node.sizes).keys() >= set(node.target.labels):
        raise ShapeError(f"the operands do not give a result with labels {node.target.labels}")
    return node._replace(target=node.target._replace(view=whole(tuple(sizes[label] for label in node.target.labels))))


def _without_empty_sum(_: GraphBuilder, node: Node) -> Node:
    if node.reduction not in ("sum", "prod") or all(node.sizes[label] != 0 for label in node.reduced):
        return node
    return epilogue_of(node, None)


def padded_after(operand: Operand, widths: Mapping[int, Dim]) -> Operand:
    """With so much more padding at the end of the axes that have these labels, and a new top level on all of it."""
    *below, top = operand.view.levels
    longer = []
    for axis, label in zip(top.axes, operand.labels, strict=True):
        width = widths.get(label, 0)
        longer.append(axis._replace(size=axis.size + width, right=axis.right + width))
    level = top._replace(axes=tuple(longer))
    return operand._replace(view=operand.view._replace(levels=(*below, level, Level(tuple(row_major(level.shape))))))


def epilogue_of(node: Node, totals: Operand | None) -> Node:
    """The node that applies an epilogue to stored totals, or with None to that of no cells."""
    terms, extras = Terms(), node.typed().extras

    def leaf(term: Term) -> Cell:
        if term.op == "read":
            return terms.read(int(term.leaf), node.extra_types[int(term.leaf)])
        if totals is None:
            return terms.constant(neutral(str(node.reduction), node.dtype), node.dtype)
        return terms.read(len(extras), totals.dtype(node.dtype))

    value = terms.include(node.epilogue, leaf, node.dtype)
    return Node(node.target, value.dtype, (*extras, *filter(None, [totals])), terms.finish(value)).untyped()


def with_joined_views(_: GraphBuilder, node: Node) -> Node:
    return node.with_reads(joined)


def with_whole_lookups(graph: Graph, keeps_tables: bool) -> Graph:
    """A lookup reads and writes whole values, and an update reads them. Other views and conversions become copies.

    If it `keeps_tables`, one that has strides, or of which little is read, is left as a view.
    """

    def stays(node: Node) -> bool:
        table = node.operands[0]
        if node.reduction != "lookup" or not isinstance(table.source, int) or table.boundary or table.padded:
            return False
        is_sparse = _SPARSE * typical(product(node.target.shape)) < typical(product(table.shape))
        return graph.dtypes[table.source] == node.dtype and (is_sparse or len(table.view.levels) == 1)

    def stored(builder: GraphBuilder, operand: Operand, dtype: DType) -> Operand:
        alone = isinstance(operand.source, int) and graph.dtypes[operand.source] == dtype
        if alone and is_whole(operand):
            return operand
        copy = builder.target(dtype, operand.labels, whole(operand.shape))
        builder.add(Node(copy, dtype, (operand._replace(read_as=""),)))
        return copy._replace(read_as=operand.read_as)

    def rewrite(builder: GraphBuilder, node: Node) -> Node:
        if not node.is_indexed:
            return node
        (first, index), types = node.operands, node.operand_types
        first = first if keeps_tables and stays(node) else stored(builder, first, types[0])
        node = node._replace(operands=(first, stored(builder, index, types[1])))
        if is_whole(node.target) or node.reduction == "update":
            return node
        found = builder.target(node.dtype, node.target.labels, whole(node.target.shape))
        builder.add(node._replace(target=found))
        return Node(node.target, node.dtype, (found,))

    return rewritten(graph, rewrite) if any(node.is_indexed for node in graph.nodes) else graph


def _accumulated_apart(graph: Graph) -> Graph:
    """A value that is added to in another dtype than its own is added up in a new one, and then converted.

    One whose cells each get one addition at most is simply set.
    """

    def rewrite(sums: dict[int, Operand], builder: GraphBuilder, node: Node) -> Node:
        value = node.result
        if not (adders := [writer for writer in graph.writers[value] if writer.accumulates]):
            return node
        from viewstack.views.analysis.inversion import most_readers

        additions = sum(most_readers(adder.target.view) for adder in adders)
        if additions == len(graph.writers[value]) == 1 and node.target.boundary is None:
            return node._replace(accumulates=False)
        dtype = long_sum_dtype(adders[0].dtype) if additions > SHORT_SUM else adders[0].dtype
        changed = node.computed_in(dtype) if node.accumulates else node
        if dtype == graph.dtypes[value]:
            return changed
        if value not in sums:
            sums[value] = builder.target(dtype, tuple(range(len(shape := graph.shapes[value]))), whole(shape))
        changed = changed._replace(target=node.target._replace(source=sums[value].source))
        if node is not graph.writers[value][-1]:
            return changed
        builder.add(changed)
        return Node(sums[value]._replace(source=value), graph.dtypes[value], (sums[value],))

    return rewritten(graph, partial(rewrite, {}))
