"""A graph as msgpack. Its views travel in the format of `dumps`, with their symbols unbound."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, cast, get_args

import msgpack
import numpy as np

from viewstack import limits
from viewstack.errors import FormatError
from viewstack.graph.boundary import Boundary
from viewstack.graph.dtypes import CELL_TYPES, DType, kind_of
from viewstack.graph.elementwise.expressions import FIRST, TOTAL
from viewstack.graph.elementwise.terms import Expression, Term
from viewstack.graph.nodes import WHOLE, Algorithm, Failure, Graph, Node, Operand, Reduction, TimeLoop
from viewstack.serde import binary
from viewstack.serde.fields import Pairs, array, binary_field, decode_msgpack, integer, integers, mapping, record
from viewstack.views.stack import Stack


@lru_cache(maxsize=256)
def pack_graph(graph: Graph) -> bytes:
    """Without its bindings, so that the bytes serve every size."""
    pack_view = cache(binary.pack)  # Layers repeat their views.
    dtypes, nodes = list(map(dtype_text, graph.dtypes)), [_node_fields(node, pack_view) for node in graph.nodes]
    fields = {"dtypes": dtypes, "inputs": graph.inputs, "nodes": nodes, "outputs": graph.outputs}
    if graph.time_loops:
        fields["time_loops"] = [loop._asdict() for loop in graph.time_loops]
    return bytes(msgpack.packb(fields))


def _node_fields(node: Node, pack_view: Callable[[Stack], bytes]) -> dict[str, Any]:
    """Those that have their default are left out."""
    fields: dict[str, Any] = node._asdict() | {
        "target": _operand_fields(node.target, pack_view),
        "dtype": dtype_text(node.dtype),
    }
    for key in ("operands", "extras"):
        fields[key] = [_operand_fields(operand, pack_view) for operand in fields[key]]
    for key in ("body", "epilogue"):
        fields[key] = [
            (op, *(arguments or [leaf] * (op != "total")), *[dtype] * bool(dtype))
            for op, arguments, leaf, dtype in fields[key]
        ]
    return {key: value for key, value in fields.items() if getattr(node, key) != Node._field_defaults.get(key, ...)}


def _operand_fields(operand: Operand, pack_view: Callable[[Stack], bytes]) -> dict[str, Any]:
    source = _operand_fields(operand.source, pack_view) if isinstance(operand.source, Operand) else operand.source
    fields = operand._asdict() | {
        "source": source,
        "boundary": operand.boundary and (operand.boundary.mode, operand.boundary.widths),
        "view": None if operand.view == WHOLE else pack_view(operand.view),
    }
    return {key: value for key, value in fields.items() if value or key == "source"}


def unpack_graph(data: object) -> Graph:
    """Only the types and the counts of its parts are checked here. `passes.concrete` checks their meaning."""
    decoded = decode_msgpack(binary_field(data, "a graph"), "the graph")
    fields = record(decoded, "the graph", "dtypes", "inputs", "nodes", "outputs", time_loops=())
    dtypes = tuple(map(read_dtype, _limited(fields["dtypes"], "the dtypes", 2 * limits.NODES)))
    read_view = cache(binary.unpack)
    nodes = tuple(_node(node, read_view) for node in _limited(fields["nodes"], "the nodes", limits.NODES))
    inputs = integer(fields["inputs"], "inputs")
    if not 0 <= inputs <= len(dtypes):
        raise FormatError(f"the graph has {len(dtypes)} values, so it cannot have {inputs} inputs")
    time_loops = tuple(map(_time_loop, _limited(fields["time_loops"], "the time loops", limits.NODES)))
    return Graph(dtypes, inputs, nodes, integers(fields["outputs"], "the outputs"), time_loops=time_loops)


def _time_loop(value: object) -> TimeLoop:
    fields = record(value, "a time loop", *TimeLoop._fields)
    pairs = (integers(pair, "a carried pair", 2) for pair in array(fields["carried"], "the carried values"))
    return TimeLoop(
        integer(fields["turns"], "the turns"),
        tuple((old, new) for old, new in pairs),
        integers(fields["sliced"], "the sliced values"),
        integers(fields["stacked"], "the stacked values"),
        integer(fields["last"], "a time loop's last value"),
    )


def _node(value: object, read_view: Callable[[bytes], Stack]) -> Node:
    fields = record(value, "a node", "target", "dtype", "operands", **Node._field_defaults)
    if fields["reduction"] not in (None, *get_args(Reduction)):
        raise FormatError(f"a reduction must be nil or one of {', '.join(get_args(Reduction))}")
    if not isinstance(fields["accumulates"], bool) or fields["algorithm"] not in get_args(Algorithm):
        raise FormatError(f"accumulates must be true or false, and algorithm one of {', '.join(get_args(Algorithm))}")
    if fields["failure"] not in get_args(Failure):
        raise FormatError(f"a failure must be one of {', '.join(get_args(Failure))}")
    for key in ("operands", "extras"):
        fields[key] = tuple(
            _operand(each, False, read_view) for each in _limited(fields[key], key, limits.NODE_OPERANDS)
        )
    for key, default in (("body", FIRST), ("epilogue", TOTAL)):
        fields[key] = default if fields[key] is default else _expression(fields[key], key)
    fields["target"], fields["dtype"] = _operand(fields["target"], True, read_view), read_dtype(fields["dtype"])
    return Node(**fields)


def _operand(value: object, written: bool, read_view: Callable[[bytes], Stack], depth: int = 1) -> Operand:
    limits.check(depth, limits.LAYERS, "the nesting of an operand")
    fields = record(value, "an operand", "source", view=None, labels=(), fill=b"", boundary=None, read_as="")
    if isinstance(source := fields["source"], Pairs) and not written:
        source = _operand(source, False, read_view, depth + 1)
    elif source is not None or written:
        integer(source, "an operand's source")
    view = WHOLE if written and fields["view"] is None else read_view(binary_field(fields["view"], "a view"))
    labels, fill = read_axes(fields["labels"], "an operand's labels"), binary_field(fields["fill"], "a fill")
    return Operand(source, view, labels, fill, read_boundary(fields["boundary"]), _type_name(fields["read_as"]))


def _type_name(value: object) -> str:
    if value not in ("", *CELL_TYPES):
        raise FormatError(f"the dtype of an operand or a term must be one of {', '.join(CELL_TYPES)}")
    return str(value)


def _expression(value: object, what: str) -> Expression:
    def term(fields: object) -> Term:
        match fields:
            case ["read", int(operand)]:
                return Term("read", (), operand)
            case ["constant", str(number)]:
                return Term("constant", (), number)
            case ["constant", str(number), dtype]:
                return Term("constant", (), number, _type_name(dtype))
            case ["total" | "cast" as op, *arguments, str(dtype)]:
                return Term(op, integers(arguments, "a term's arguments"), 0, _type_name(dtype))
            case [str(op), *arguments] if op not in ("read", "constant"):
                return Term(op, integers(arguments, "a term's arguments"))
        raise FormatError(f"a term of {what} must be an operation and its arguments")

    return tuple(map(term, _limited(value, what, limits.EXPRESSION_TERMS)))


def _limited(value: object, what: str, limit: int) -> Any:
    limits.check(len(array(value, what)), limit, f"the length of {what}")
    return value


def read_bindings(value: object) -> dict[str, int]:
    given = {} if value is None else mapping(value, "bindings")
    return {name: integer(number, "a binding") for name, number in given.items()}


def read_boundary(fields: object) -> Boundary | None:
    match fields:
        case None:
            return None
        case [str(mode), [*widths]]:
            pairs = (integers(pair, "a boundary's widths", 2) for pair in widths)
            return Boundary(mode, tuple((before, after) for before, after in pairs))
    raise FormatError("a boundary is a mode and a pair of widths for each axis")


def read_axes(value: object, what: str) -> tuple[int, ...]:
    return integers(_limited(value, what, limits.RANK), what)


def dtype_text(dtype: DType) -> str:
    """NumPy's type string, or the name of a number of ml_dtypes, whose type string NumPy cannot read."""
    return dtype.name if dtype.type.__module__ == "ml_dtypes" and kind_of(dtype) != "V" else dtype.str


def read_dtype(text: object) -> DType:
    """A dtype from its `dtype_text`. Object dtypes hold addresses, so they never cross."""
    if isinstance(text, str) and re.fullmatch(r"(b?float|u?int|b?complex)[0-9]\w*", text):
        with suppress(ImportError, AttributeError):
            return cast(DType, np.dtype(getattr(import_module("ml_dtypes"), text)))
        raise FormatError(f"{text!r:.40} is not a type string, nor a dtype of an ml_dtypes that is installed here")
    if isinstance(text, str) and re.fullmatch(r"[<>|][biufcmMSUV][0-9]{1,8}(\[[0-9]{0,9}[a-zA-Z]{1,2}\])?", text):
        try:
            return np.dtype(text)
        except (TypeError, ValueError):
            pass
    raise FormatError(f"{text if isinstance(text, str) else type(text).__name__!r:.40} is not a fixed-size dtype")
