"""Blocks of memory, and the buffers by which a plan names them before they exist."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from viewstack.backends.arrays import new_array
from viewstack.graph.dtypes import Array
from viewstack.graph.layout import Layout
from viewstack.lowering.panel import CACHE_LINE

_BYTE = np.dtype(np.uint8)
_LARGEST_KEPT_ARENA = 2**27


def address_of(array: Array) -> int:
    """The `data` field of NumPy's C struct, which follows the object's head. `array.ctypes` takes ten times as long."""
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


class Memory:
    """A run of bytes and its address. It keeps them alive."""

    __slots__ = ("address", "bytes")

    def __init__(self, data: Array) -> None:
        self.bytes = data
        self.address = address_of(data)

    @classmethod
    def spanning(cls, array: Array) -> "Memory":
        """The bytes from the array's lowest element to its highest."""
        if array.flags.c_contiguous:
            return cls(array.reshape(-1).view(np.uint8))
        start, stop = Layout.of(array).reach()
        lowest = array[tuple(slice(-1, None) if stride < 0 else slice(1) for stride in array.strides)]
        return cls(as_strided(lowest.reshape(1).view(np.uint8), (stop - start,), (1,)))

    @classmethod
    def empty(cls, size: int) -> "Memory":
        """Fresh memory that starts on a cache line."""
        data = new_array((size + CACHE_LINE,), _BYTE)
        skip = -data.ctypes.data % CACHE_LINE
        return cls(data[skip : skip + size])

    @classmethod
    def zeros(cls, size: int) -> "Memory":
        """Unused lanes compute on whatever is there, and some processors are slow on stray denormals."""
        memory = cls.empty(size)
        memory.bytes[:] = 0
        return memory


class Buffer:
    """`size` bytes that a call may touch."""

    size: int


class Argument(Buffer):
    """The memory of the array that a run is given at `position`, which must have this layout."""

    def __init__(self, position: int, layout: Layout) -> None:
        start, stop = layout.reach()
        self.position, self.dtype, self.size = position, layout.dtype, stop - start
        self.first = Place(self, -start)


class Literal(Buffer):
    """Bytes that the plan itself holds."""

    def __init__(self, data: bytes) -> None:
        self.memory, self.size = Memory(np.frombuffer(data, np.uint8)), len(data)


class Scratch(Buffer):
    """Memory that each thread has its own copy of. It is as large as the calls on it need."""

    size = 2**62


class Place(NamedTuple):
    buffer: Buffer
    offset: int = 0

    def moved(self, offset: int) -> "Place":
        return Place(self.buffer, self.offset + offset)


class _Kept(threading.local):
    memory = Memory.zeros(0)
    arena = Memory.zeros(0)


_kept = _Kept()


def take_scratch(size: int) -> Memory:
    """The calling thread's scratch, reused from call to call. Tiles are cache-sized, so it stays small."""
    if _kept.memory.bytes.size < size:
        _kept.memory = Memory.zeros(size)
    return _kept.memory


@contextmanager
def arena(size: int) -> Iterator[Memory]:
    """The calling thread's arena, kept from call to call so that its pages stay mapped. A run inside has another."""
    memory, _kept.arena = _kept.arena, _Kept.arena
    if memory.bytes.size < size:
        del memory
        memory = Memory.empty(size)
    try:
        yield memory
    finally:
        _kept.arena = memory if memory.bytes.size <= _LARGEST_KEPT_ARENA else _Kept.arena
