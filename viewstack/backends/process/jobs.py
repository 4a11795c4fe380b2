"""A job of protocol 1, as the graph of one node that it stands for."""

from collections.abc import Sequence
from typing import Any

from viewstack.errors import FormatError, ShapeError
from viewstack.graph.checks import check_operand
from viewstack.graph.dtypes import DType, arithmetic_dtype, comparison_dtype
from viewstack.graph.elementwise.expressions import FIRST, PLUS_BIAS, PRODUCT, TOTAL, apply, read
from viewstack.graph.nodes import WHOLE, Graph, Node, Operand
from viewstack.graph.wire import read_axes, read_bindings, read_boundary, read_dtype
from viewstack.serde import binary
from viewstack.serde.fields import array, binary_field, decode_msgpack, record
from viewstack.views.binding import bind_all
from viewstack.views.construct import whole

# For each op: the operands of its body, its reduction, and the epilogue of one more operand, if it may have one.
_OPS: dict[str, tuple[int, Any, Any]] = {
    "offsets": (1, None, None),
    "gather": (1, None, None),
    "scatter": (1, None, None),
    "contract": (2, "sum", PLUS_BIAS),
    "winograd": (2, "sum", PLUS_BIAS),
    "sum": (1, "sum", apply("divide", TOTAL, read(0))),
    "max": (1, "max", None),
    "min": (1, "min", None),
}


def graph_of_job(data: object, inputs: Sequence[DType], out: tuple[int, ...]) -> Graph:
    """`inputs` are the dtypes of the request's arrays, and `out` is the shape of its result."""
    decoded = decode_msgpack(binary_field(data, "a job"), "the job")
    fields = record(decoded, "the job", "op", "operands", "labels", "shape", "dtype")
    if not isinstance(op := fields["op"], str) or op not in _OPS:
        raise FormatError(f"op must be one of {', '.join(_OPS)}")
    operands = [_operand(k, each) for k, each in enumerate(array(fields["operands"], "operands", 1, 2, 3))]
    labels, shape = (read_axes(fields[key], f"the job's {key}") for key in ("labels", "shape"))
    (count, reduction, epilogue), dtype, first = _OPS[op], read_dtype(fields["dtype"]), operands[0]
    if not count <= len(operands) <= count + bool(epilogue) or len(inputs) != len(operands) - (op == "offsets"):
        raise ShapeError(f"a {op} job cannot have {len(operands)} operands and {len(inputs)} arrays")
    if shape != out:
        raise ShapeError(f"the result is {dtype} {shape}, and its array has shape {out}")
    target = Operand(len(inputs), WHOLE, labels)
    if op == "scatter":
        check_operand(first, shape)
        view = first.view._replace(source=first.boundary.around(shape) if first.boundary else shape)
        target, values = first._replace(source=1, view=view), Operand(0, whole(first.shape), first.labels)
        node = Node(target, arithmetic_dtype(dtype), (values,), accumulates=True)
    elif reduction is None:
        node = Node(target, dtype, (first if inputs else Operand(None, first.view, first.labels),))
    else:
        working, extras = (arithmetic_dtype if reduction == "sum" else comparison_dtype)(dtype), tuple(operands[count:])
        body = tuple(operands[:count]), PRODUCT if count == 2 else FIRST
        node = Node(target, working, *body, reduction, extras, epilogue if extras else TOTAL)
        node = node._replace(algorithm="winograd" if op == "winograd" else "direct")
    return Graph((*inputs, dtype), len(inputs), (node,), (len(inputs),))


def _operand(number: int, value: object) -> Operand:
    """Each operand binds its own symbols."""
    fields = record(value, "an operand", "view", "labels", bindings=None, fill=b"", border=None)
    view = bind_all(binary.unpack(binary_field(fields["view"], "a view")), read_bindings(fields["bindings"]))
    labels, fill = read_axes(fields["labels"], "an operand's labels"), binary_field(fields["fill"], "a fill")
    return Operand(number, view, labels, fill, read_boundary(fields["border"]))
