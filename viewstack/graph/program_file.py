"""A program as plain data, and its file: a msgpack header, and then the cells of its constants."""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import Any, BinaryIO, NamedTuple

import msgpack
import numpy as np

from viewstack import limits
from viewstack.errors import FormatError
from viewstack.graph.checks import check_structure
from viewstack.graph.dtypes import Array, DType
from viewstack.graph.nodes import WHOLE, Graph
from viewstack.graph.wire import dtype_text, pack_graph, read_axes, read_dtype, unpack_graph
from viewstack.serde import binary
from viewstack.serde.fields import array, binary_field, decode_msgpack, integer, located, record
from viewstack.views.stack import Stack

MAGIC, VERSION = binary.PROGRAM_MAGIC, 2
# The magic, the version, and the length and the checksum of the header.
_PREFIX = struct.Struct(f">{len(MAGIC)}sHII")
_ALIGNMENT = 64
_PIECE_BYTES = 2**20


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


def read_program(file: BinaryIO) -> ProgramData:
    """The constants are read into memory, since a mapping would follow later writes. Sizes are checked at a call."""
    version, header = _read_header(file)
    fields = record(decode_msgpack(header, "the header"), "the header", "graph", "inputs", "conditions", "constants")
    with located("the graph"):
        check_structure(graph := unpack_graph(fields["graph"]))
    shapes, listed = array(fields["inputs"], "the inputs"), array(fields["constants"], "the constants")
    if len(shapes) + len(listed) != graph.inputs or not graph.outputs:
        raise FormatError("the graph must have an input for each input and constant, and an output")
    if any(node.target.view == WHOLE for node in graph.nodes):
        raise FormatError("in a program, every target has a view")
    constants, end = [], _PREFIX.size + len(header)
    for number, (entry, dtype) in enumerate(zip(listed, graph.dtypes[len(shapes) :], strict=False)):
        constants.append(_read_constant(file, -end % _ALIGNMENT, entry, dtype, number))
        end += -end % _ALIGNMENT + constants[-1].nbytes
    if file.read(1):
        raise FormatError("the program is damaged: there are bytes after its end")
    conditions, *views = (binary.unpack(binary_field(own, "a view")) for own in (fields["conditions"], *shapes))
    return ProgramData(_from_version_1(graph) if version == 1 else graph, tuple(views), conditions, tuple(constants))


def _read_header(file: BinaryIO) -> tuple[int, bytes]:
    """The version, and the header's bytes."""
    prefix = file.read(_PREFIX.size)
    if prefix.startswith(binary.MAGIC):
        raise FormatError("not a viewstack program: it is a view")
    if not MAGIC.startswith(prefix[: len(MAGIC)]):
        raise FormatError("not a viewstack program")
    if len(prefix) < _PREFIX.size:
        raise FormatError("the program is cut short")
    _, version, length, checksum = _PREFIX.unpack(prefix)
    if not 1 <= version <= VERSION:
        raise FormatError(
            f"the program has format version {version}, and this viewstack reads 1 to {VERSION}: it is newer or damaged"
        )
    limits.check(length, limits.PROGRAM_BYTES, "the size of the program's header in bytes")
    header = file.read(length)
    if len(header) < length or zlib.crc32(header) != checksum:
        raise FormatError("the program is cut short or damaged: its checksum does not match")
    return version, header


def _read_constant(file: BinaryIO, gap: int, entry: object, dtype: DType, number: int) -> Array:
    fields = record(entry, "a constant", "shape", "checksum")
    shape = read_axes(fields["shape"], "a constant's shape")
    limits.check_integer(prod(filter(None, shape)) * max(dtype.itemsize, 1), "the size of a constant")
    size, padding, cells = prod(shape) * dtype.itemsize, file.read(gap), bytearray()
    # A piece at a time, so that a false size takes no more memory than the file has bytes.
    while len(cells) < size and (piece := file.read(min(size - len(cells), _PIECE_BYTES))):
        cells += piece
    if min(shape, default=0) < 0 or len(padding) < gap or len(cells) < size or not dtype.itemsize:
        raise FormatError(f"the program is cut short or damaged: constant {number} does not fit in it")
    if any(padding) or zlib.crc32(cells) != integer(fields["checksum"], "a checksum"):
        raise FormatError(f"the program is damaged: the checksum of constant {number} does not match")
    return np.ndarray(shape, dtype, cells)


def _from_version_1(graph: Graph) -> Graph:
    """There every convolution of a converted model says "auto", which no user had asked for."""
    nodes = (node._replace(algorithm="direct") if node.algorithm == "auto" else node for node in graph.nodes)
    return replace(graph, nodes=tuple(nodes))
