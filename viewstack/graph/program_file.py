"""A program as plain data, and its file: a msgpack header, and then the cells of its constants."""

import struct
import zlib
from collections.abc import Iterator
from io import BufferedIOBase
from math import prod
from typing import Any, NamedTuple

import msgpack
import numpy as np

from viewstack import limits
from viewstack.errors import FormatError
from viewstack.graph.checks import check_structure
from viewstack.graph.constant import Constant, shared_constant
from viewstack.graph.dtypes import Array, DType
from viewstack.graph.names import check_name, distinct_names
from viewstack.graph.nodes import WHOLE, Graph
from viewstack.graph.wire import dtype_text, pack_graph, read_axes, read_dtype, unpack_graph
from viewstack.serde import binary
from viewstack.serde.fields import array, binary_field, decode_msgpack, integer, integers, located, record
from viewstack.views.stack import Shape, Stack

MAGIC, VERSION = binary.PROGRAM_MAGIC, 2
# The magic, the version, and the length and the checksum of the header.
_PREFIX = struct.Struct(f">{len(MAGIC)}sHII")
_SINCE_VERSION_2: dict[str, Any] = {"input_names": None, "output_names": None, "writes": ()}
_ALIGNMENT = 64
_FIRST_ROOM = 2**28


class ProgramData(NamedTuple):
    """The graph's inputs are those that have `shapes`, and then the `constants`.

    Each shape is that of a view. `conditions` is a view that has every dim, and the guards. The first outputs
    are the new values of the inputs and the constants that it `writes`. The others are its results, which have names.
    """

    graph: Graph
    shapes: tuple[Stack, ...]
    conditions: Stack
    constants: tuple[Constant, ...]
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    writes: tuple[int, ...] = ()

    @property
    def given_shapes(self) -> list[Shape]:
        """Those of the graph's inputs."""
        return [*(view.shape for view in self.shapes), *(constant.shape for constant in self.constants)]

    @property
    def weights(self) -> dict[int, Constant]:
        """The constants that it never writes, by their numbers in the graph."""
        numbered = enumerate(self.constants, len(self.shapes))
        return {value: constant for value, constant in numbered if value not in self.writes}

    @property
    def has_state(self) -> bool:
        """Whether it writes a constant."""
        return any(number >= len(self.shapes) for number in self.writes)


def pack_program(program: ProgramData) -> Iterator[Any]:
    """The file, in pieces of bytes. It has only one constant unpacked at a time."""
    graph, constants = program.graph, program.constants
    for dtype in graph.dtypes:
        if read_dtype(dtype_text(dtype)) != dtype:
            raise FormatError(f"a file cannot hold the dtype {dtype}")
    header = msgpack.packb(
        {
            "graph": pack_graph(graph),
            "inputs": list(map(binary.pack, program.shapes)),
            "conditions": binary.pack(program.conditions),
            "constants": [
                {"shape": constant.shape, "checksum": zlib.crc32(_bytes_of(constant))} for constant in constants
            ],
            "input_names": program.input_names,
            "output_names": program.output_names,
            "writes": program.writes,
        }
    )
    limits.check(len(header), limits.PROGRAM_BYTES, "the size of the program's header in bytes")
    yield _PREFIX.pack(MAGIC, VERSION, len(header), zlib.crc32(header)) + header
    end = _PREFIX.size + len(header)
    for constant in constants:
        yield bytes(-end % _ALIGNMENT)
        yield _bytes_of(constant)
        end += -end % _ALIGNMENT + constant.nbytes


def _bytes_of(constant: Constant) -> memoryview:
    return constant.cells().reshape(-1).view(np.uint8).data


def read_program(file: BufferedIOBase) -> ProgramData:
    """The constants are read into memory, since a mapping would follow later writes. Sizes are checked at a call."""
    version, header = _read_header(file)
    keys, more = ("graph", "inputs", "conditions", "constants"), _SINCE_VERSION_2 if version > 1 else {}
    fields = _SINCE_VERSION_2 | record(decode_msgpack(header, "the header"), "the header", *keys, **more)
    with located("the graph"):
        check_structure(graph := unpack_graph(fields["graph"]))
    shapes, listed = array(fields["inputs"], "the inputs"), array(fields["constants"], "the constants")
    if len(shapes) + len(listed) != graph.inputs or not graph.outputs:
        raise FormatError("the graph must have an input for each input and constant, and an output")
    if any(node.target.view == WHOLE for node in graph.nodes):
        raise FormatError("in a program, every target has a view")
    constants, end = [], _PREFIX.size + len(header)
    for number, (entry, dtype) in enumerate(zip(listed, graph.dtypes[len(shapes) :], strict=False)):
        cells = _read_constant(file, -end % _ALIGNMENT, entry, dtype, number)
        constants.append(shared_constant(cells, copy=False))
        end += -end % _ALIGNMENT + constants[-1].nbytes
    if file.read(1):
        raise FormatError("the program is damaged: there are bytes after its end")
    conditions, *views = (binary.unpack(binary_field(own, "a view")) for own in (fields["conditions"], *shapes))
    writes = _read_writes(fields["writes"], graph)
    return ProgramData(
        # In version 1 every convolution of a converted model says "auto", which no user had asked for.
        graph.directly if version == 1 else graph,
        tuple(views),
        conditions,
        tuple(constants),
        _read_names(fields["input_names"], len(views), "x"),
        _read_names(fields["output_names"], len(graph.outputs) - len(writes), "y"),
        writes,
    )


def _read_writes(value: object, graph: Graph) -> tuple[int, ...]:
    writes = integers(value, "the writes")
    if (
        len(set(writes)) < len(writes)
        or len(writes) > len(graph.outputs)
        or not set(writes) <= set(range(graph.inputs))
    ):
        raise FormatError("the writes must be distinct inputs of the graph, with an output for each")
    for written, output in zip(writes, graph.outputs, strict=False):
        if graph.dtypes[written] != graph.dtypes[output]:
            raise FormatError(f"what is written to input {written} must have its dtype")
    return writes


def _read_names(value: object, count: int, prefix: str) -> tuple[str, ...]:
    if value is None:
        return distinct_names([None] * count, prefix)
    names: Any = tuple(array(value, "the names"))
    for name in names:
        check_name(name)
    if len(names) != count or distinct_names(names, prefix) != names:
        raise FormatError(f"there must be {count} distinct names, and none of out, threads and executor")
    return names  # type: ignore[no-any-return]


def _read_header(file: BufferedIOBase) -> tuple[int, bytes]:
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


def _read_constant(file: BufferedIOBase, gap: int, entry: object, dtype: DType, number: int) -> Array:
    fields = record(entry, "a constant", "shape", "checksum")
    shape = read_axes(fields["shape"], "a constant's shape")
    limits.check_integer(prod(filter(None, shape)) * max(dtype.itemsize, 1), "the size of a constant")
    size, padding = prod(shape) * dtype.itemsize, file.read(gap)
    cells = _read_bytes(file, max(size, 0))
    if min(shape, default=0) < 0 or len(padding) < gap or len(cells) < size or not dtype.itemsize:
        raise FormatError(f"the program is cut short or damaged: constant {number} does not fit in it")
    if any(padding) or zlib.crc32(cells.data) != integer(fields["checksum"], "a checksum"):
        raise FormatError(f"the program is damaged: the checksum of constant {number} does not match")
    return np.ndarray(shape, dtype, cells)


def _read_bytes(file: BufferedIOBase, size: int) -> Array:
    """Fewer at its end. The size may be false, so a large room grows only as the file fills it."""
    cells = np.empty(min(size, _FIRST_ROOM), np.uint8)
    count = file.readinto(cells.data)
    while count == len(cells) < size:
        cells.resize(min(size, 2 * count), refcheck=False)
        count += file.readinto(cells[count:].data)
    return cells[:count]
