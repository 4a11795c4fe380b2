"""A program as plain data, and its file: a msgpack header, and then constants that can be mapped into memory."""

import struct
import zlib
from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

import msgpack
import numpy as np

from viewstack import limits
from viewstack.errors import FormatError
from viewstack.graph.checks import check_structure
from viewstack.graph.dtypes import Array
from viewstack.graph.nodes import WHOLE, Graph
from viewstack.graph.wire import dtype_text, pack_graph, read_axes, read_dtype, unpack_graph
from viewstack.serde import binary
from viewstack.serde.fields import array, binary_field, decode_msgpack, integer, located, record
from viewstack.views.stack import Stack

MAGIC, VERSION = binary.PROGRAM_MAGIC, 1
# The magic, the version, and the length and the checksum of the header.
_PREFIX = struct.Struct(f">{len(MAGIC)}sHII")
_ALIGNMENT = 64


class ProgramData(NamedTuple):
    """The graph's inputs are those that have `shapes`, and then the `constants`.

    Each shape is that of a view. `conditions` is a view that has every dim, and the guards.
    """

    graph: Graph
    shapes: tuple[Stack, ...]
    conditions: Stack
    constants: tuple[Array, ...]


def pack_program(program: ProgramData) -> Iterator[Any]:
    """The file, in pieces of bytes."""
    graph, shapes, conditions, constants = program
    for dtype in graph.dtypes:
        if read_dtype(dtype_text(dtype)) != dtype:
            raise FormatError(f"a file cannot hold the dtype {dtype}")
    data = [constant.reshape(-1).view(np.uint8) for constant in constants]
    header = msgpack.packb(
        {
            "graph": pack_graph(graph),
            "inputs": list(map(binary.pack, shapes)),
            "conditions": binary.pack(conditions),
            "constants": [
                {"shape": own.shape, "checksum": zlib.crc32(raw.data)} for own, raw in zip(constants, data, strict=True)
            ],
        }
    )
    limits.check(len(header), limits.PROGRAM_BYTES, "the size of the program's header in bytes")
    yield _PREFIX.pack(MAGIC, VERSION, len(header), zlib.crc32(header)) + header
    end = _PREFIX.size + len(header)
    for raw in data:
        yield bytes(-end % _ALIGNMENT)
        yield raw.data
        end += -end % _ALIGNMENT + raw.size


def unpack_program(data: Any) -> ProgramData:
    """`data` is bytes or a mapped file, and the constants are views of it. Sizes are checked at a call."""
    if data[: len(MAGIC)] != MAGIC:
        cut = len(data) < len(MAGIC) and MAGIC.startswith(data[:])
        raise FormatError(
            "the program is cut short"
            if cut
            else "not a viewstack program" + ": it is a view" * (data[: len(binary.MAGIC)] == binary.MAGIC)
        )
    if len(data) < _PREFIX.size:
        raise FormatError("the program is cut short")
    _, version, length, checksum = _PREFIX.unpack_from(data)
    if version != VERSION:
        raise FormatError(
            f"the program has format version {version}, and this viewstack reads {VERSION}: it is newer, or damaged"
        )
    limits.check(length, limits.PROGRAM_BYTES, "the size of the program's header in bytes")
    header = data[_PREFIX.size : (end := _PREFIX.size + length)]
    if len(header) < length or zlib.crc32(header) != checksum:
        raise FormatError("the program is cut short or damaged: its checksum does not match")
    fields = record(decode_msgpack(header, "the header"), "the header", "graph", "inputs", "conditions", "constants")
    with located("the graph"):
        check_structure(graph := unpack_graph(fields["graph"]))
    shapes, listed = array(fields["inputs"], "the inputs"), array(fields["constants"], "the constants")
    if len(shapes) + len(listed) != graph.inputs or not graph.outputs:
        raise FormatError("the graph must have an input for each input and constant, and an output")
    if any(node.target.view == WHOLE for node in graph.nodes):
        raise FormatError("in a program, every target has a view")
    constants = []
    for number, (entry, dtype) in enumerate(zip(listed, graph.dtypes[len(shapes) :], strict=False)):
        own, start = record(entry, "a constant", "shape", "checksum"), end + -end % _ALIGNMENT
        shape = read_axes(own["shape"], "a constant's shape")
        limits.check_integer(prod(filter(None, shape)) * max(dtype.itemsize, 1), "the size of a constant")
        gap, end = data[end:start], start + prod(shape) * dtype.itemsize
        if min(shape, default=0) < 0 or end > len(data) or not dtype.itemsize:
            raise FormatError(f"the program is cut short or damaged: constant {number} does not fit in it")
        if any(gap) or zlib.crc32(memoryview(data)[start:end]) != integer(own["checksum"], "a checksum"):
            raise FormatError(f"the program is damaged: the checksum of constant {number} does not match")
        constants.append(np.ndarray(shape, dtype, data, start))
    if end != len(data):
        raise FormatError("the program is damaged: there are bytes after its end")
    conditions, *views = (binary.unpack(binary_field(own, "a view")) for own in (fields["conditions"], *shapes))
    return ProgramData(graph, tuple(views), conditions, tuple(constants))
