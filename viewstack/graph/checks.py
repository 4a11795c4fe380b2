"""What is checked of a graph, and of its arrays, before any back end compiles it. A graph may come from anywhere."""

from collections.abc import Sequence

from viewstack.errors import OutOfRangeError, ShapeError
from viewstack.graph.dtypes import (
    arithmetic_dtype,
    can_read_as,
    check_conversion,
    check_real,
    comparison_dtype,
    kind_of,
    named,
)
from viewstack.graph.elementwise.expressions import FIRST, TOTAL, types_of
from viewstack.graph.fusion.operands import is_whole
from viewstack.graph.layout import Layout, Vector
from viewstack.graph.nodes import Failure, Graph, Node, Operand, written_shape
from viewstack.graph.time_loops import check_time_loops
from viewstack.views.binding import check_source
from viewstack.views.construct import whole

# What each check of data has found, if it fails.
FAILURES: dict[Failure, str] = {
    "index": "an index is outside its table",
    "division": "an integer is divided by zero",
    "assignment": "an assignment: the array's dtype cannot hold the scalar that is assigned to it",
    "order": "a table that is searched is not in rising order",
    "weights": "the weights sum to zero",
    "empty": "there is no cell, or only NaN, to take the greatest or the least of",
}
# What several indices become as one, where any is outside its own axis.
OUTSIDE_AN_AXIS = -(2**63)
# The kinds of a node's dtype and of its result, where those may differ.
_SIMILAR = ({"f"}, {"i"}, {"u"})


def check_graph(graph: Graph) -> None:
    """For a graph whose views are concrete and stay inside their sources."""
    check_structure(graph)
    for node in graph.nodes:
        if written_shape(node) != graph.shapes[node.result]:
            raise ShapeError(f"the nodes that write value {node.result} must agree on its shape")
        _check_labels(node)


def check_structure(graph: Graph) -> None:
    """All that does not depend on the sizes."""
    computed = range(graph.inputs, len(graph.dtypes))
    if not 0 <= graph.inputs <= len(graph.dtypes) or graph.writers.keys() != set(computed):
        raise ShapeError("the nodes must write every value that is not an input, and no other")
    if len(set(graph.outputs)) < len(graph.outputs) or not all(value in computed for value in graph.outputs):
        raise ShapeError("the outputs must be distinct computed values")
    pending, added_to = {value: len(nodes) for value, nodes in graph.writers.items()}, set()
    for node in graph.nodes:
        for value in (operand.value for operand in node.reads if operand.value is not None):
            if value not in range(len(graph.dtypes)) or pending.get(value):
                raise ShapeError(f"value {value} is read before it is whole")
        if node.result in added_to and not node.accumulates:
            raise ShapeError(f"the nodes that write value {node.result} must set before they add")
        pending[node.result] -= 1
        added_to.update([node.result] * node.accumulates)
        if node.reduction == "update":
            _check_update(node, graph)
        if node.scans:
            _check_scan(node, graph)
        (_check_indexed if node.is_indexed else _check_types)(node, graph)
    if graph.time_loops:
        check_time_loops(graph)


def _check_labels(node: Node) -> None:
    sizes, kept = node.sizes, set(node.target.labels)
    for operand in (*node.reads, node.target):
        if len(operand.labels) != len(operand.shape):
            raise ShapeError(f"{len(operand.labels)} labels do not fit a view of shape {operand.shape}")
        for label, size in zip(operand.labels, operand.shape, strict=True):
            if sizes[label] != size:
                raise ShapeError(f"label {label} has both sizes {size} and {sizes[label]}")
    if node.target.boundary and not node.accumulates:
        raise ShapeError("only a node that accumulates can write through a boundary")
    if len(kept) < len(node.target.labels):
        raise ShapeError(f"the labels of a result must be distinct, not {node.target.labels}")
    if not all(kept.issuperset(operand.labels) for operand in (node.extras if node.reduction else node.reads)):
        raise ShapeError("the labels of a bias or a divisor must be in the result, as must all that are not reduced")
    if node.reduction in ("max", "min") and 0 in sizes.values() and 0 not in node.target.shape:
        raise ShapeError(f"a {node.reduction} must reduce at least one cell")


def _check_types(node: Node, graph: Graph) -> None:
    dtype, result = node.dtype, graph.dtypes[node.result]
    if node.accumulates if node.reduction else (node.extras or node.epilogue != TOTAL):
        raise ShapeError("only a node with a reduction has an epilogue, and only one without accumulates")
    if node.target.read_as or any(layer.read_as for operand in node.reads for layer in operand.layers[1:]):
        raise ShapeError("only the outermost layer of what is read names a dtype")
    if not (plain := node.is_plain):
        named(dtype.name if dtype.isnative else dtype.str)
    if not node.only_moves and (plain or node.reduction or node.accumulates):
        adds = node.reduction in ("sum", "prod", "cumsum", "cumprod") or node.accumulates
        if dtype != (arithmetic_dtype if adds else comparison_dtype)(dtype):
            raise ShapeError(f"a node cannot compute in {dtype}")
    types_of(node.body, node.operand_types, dtype, False)
    for operand in node.reads:
        own = operand.dtype(dtype)
        if operand.value is None:
            _check_offsets(node, operand, graph)
        elif plain:
            check_real(*[graph.dtypes[operand.value]] * (not node.only_moves))
            check_conversion(graph.dtypes[operand.value], own)
        elif not can_read_as(graph.dtypes[operand.value], own):
            raise ShapeError(f"{graph.dtypes[operand.value]} cannot be read as {own}: read it as it is, and cast it")
        for layer in operand.layers:
            if len(layer.fill) not in (0, own.itemsize):
                raise ShapeError(f"a fill of {len(layer.fill)} bytes is not one {own}")
    final = node.final_type
    if result not in (final, final.newbyteorder()) and {kind_of(result), kind_of(final)} not in _SIMILAR:
        raise ShapeError(f"a node that computes in {final} cannot write {result}")


def _check_update(node: Node, graph: Graph) -> None:
    *earlier, last = graph.writers[node.result]
    is_in_place = node.result in graph.outputs[len(graph.outputs) - len(graph.in_place) :]
    if node is not last or not (earlier or is_in_place) or not all(writer.sets for writer in earlier):
        raise ShapeError("an update is the last node of its value, after others that set cells")
    if node.target.padded or node.target.boundary or [len(operand.labels) for operand in node.operands[1:]] != [1]:
        raise ShapeError("an update has an index of one axis, and a target with no padding")


def _check_scan(node: Node, graph: Graph) -> None:
    labels = node.target.labels
    is_alone = len(graph.writers[node.result]) == 1 and not node.extras and node.epilogue == TOTAL
    is_aligned = labels and node.operands and all(operand.labels == labels for operand in node.operands)
    if not (is_alone and is_aligned and (0 in node.target.shape or is_whole(node.target))):
        raise ShapeError("a scan writes a whole value by itself, with its operands' labels and no epilogue")


def _check_indexed(node: Node, graph: Graph) -> None:
    bare = Node(node.target, node.dtype, node.operands, FIRST, node.reduction, failure=node.failure)
    plain = node == bare and len(node.operands) == 2
    if not plain or node.operand_types != (node.dtype, named("int64")) or graph.dtypes[node.result] != node.dtype:
        raise ShapeError("a lookup has only a table of its own dtype and an index that is read as int64")
    for operand, dtype in zip(node.operands, node.operand_types, strict=True):
        if operand.value is None or not can_read_as(graph.dtypes[operand.value], dtype):
            raise ShapeError(f"a lookup needs a value that can be read as {dtype}")
    (table, index), kept = (operand.labels for operand in node.operands), node.target.labels
    if node.reduction == "update":
        table, kept = kept, table
    spliced = ((*table[:k], *index, *table[k + 1 :]) for k, label in enumerate(table) if label not in kept)
    if kept not in spliced:
        raise ShapeError("the labels of a lookup are those of its table, with the index's in the place of one")


def refuse_updates(graph: Graph, place: str) -> None:
    if any(node.reduction == "update" for node in graph.nodes):
        raise ShapeError(f"a program that updates an array at an index runs on the CPU, and not {place}")


def check_indices(least: int, most: int, size: int, failure: Failure) -> None:
    """Those of a lookup, when it runs."""
    if least >= 0 and most < size:
        return
    if failure != "index":
        raise ShapeError(FAILURES[failure])
    if least == OUTSIDE_AN_AXIS:
        raise OutOfRangeError("an index is outside its axis")
    raise OutOfRangeError(f"the index {least if least < 0 else most} is outside a table of {size} entries")


def _check_offsets(node: Node, operand: Operand, graph: Graph) -> None:
    if len(operand.layers) > 1 or operand.boundary:
        raise ShapeError("offsets are those of one view, with no boundary")
    if operand.read_as == "int64":
        return
    alone = node.only_moves and not node.target.boundary and len(node.reads) == len(graph.writers[node.result]) == 1
    result = graph.dtypes[node.result]
    if not (alone and node.target.view == whole(node.target.shape) and node.dtype == result and result.kind == "i"):
        raise ShapeError(f"offsets are read as int64, or copied to a whole value of signed integers, not {result}")


def check_arrays(graph: Graph, inputs: Sequence[Layout], outputs: Sequence[Layout]) -> None:
    """Every view of a checked graph against what it reads or writes. Strides do not matter here."""
    if (len(inputs), len(outputs)) != (graph.inputs, len(graph.outputs)):
        wanted = f"{graph.inputs} inputs and {len(graph.outputs)} outputs"
        raise ShapeError(f"the graph has {wanted}, not {len(inputs)} and {len(outputs)}")
    for value, layout in enumerate(inputs):
        if layout.dtype != graph.dtypes[value]:
            raise ShapeError(f"input {value} is {graph.dtypes[value]}, and its array is {layout.dtype}")
    for value, layout in zip(graph.outputs, outputs, strict=True):
        dtype, shape = graph.dtypes[value], graph.shapes[value]
        if (layout.dtype, layout.shape) != (dtype, shape):
            raise ShapeError(f"the result is {dtype} {shape}, and its array is {layout.dtype} {layout.shape}")
    shapes = dict(enumerate(layout.shape for layout in inputs)) | graph.shapes
    for node in graph.nodes:
        for operand in (*node.reads, node.target):
            if operand.value is not None:
                check_operand(operand, shapes[operand.value])


def check_operand(operand: Operand, shape: Vector) -> None:
    for layer in reversed(operand.layers):
        check_source(layer.view, layer.boundary.around(shape) if layer.boundary else shape)
        shape = layer.shape
