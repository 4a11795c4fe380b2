"""Blocks of memory, and strided regions that are checked against them."""

import threading
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from viewstack.errors import ShapeError
from viewstack.jobs.job import Array
from viewstack.kernels.layout import Layout

_ALIGNMENT = 64

reach = lru_cache(maxsize=4096)(Layout.reach)


class Memory:
    """A run of bytes and its address. It keeps them alive."""

    __slots__ = ("address", "bytes", "size")

    def __init__(self, data: Array) -> None:
        self.bytes = data
        self.size = data.size
        self.address = data.ctypes.data

    @classmethod
    def spanning(cls, array: Array) -> "Memory":
        """The bytes from the array's lowest element to its highest."""
        if array.flags.c_contiguous:
            return cls(array.reshape(-1).view(np.uint8))
        start, stop = reach(Layout.of(array))
        lowest = array[tuple(slice(-1, None) if stride < 0 else slice(1) for stride in array.strides)]
        return cls(as_strided(lowest.reshape(1).view(np.uint8), (stop - start,), (1,)))

    @classmethod
    def zeros(cls, size: int) -> "Memory":
        """Fresh memory that starts on a cache line."""
        data = np.zeros(size + _ALIGNMENT, np.uint8)
        skip = -data.ctypes.data % _ALIGNMENT
        return cls(data[skip : skip + size])

    def checked_address(self, offset: int, start: int, stop: int) -> int:
        """The address of `offset`, for generated code that touches the bytes `start` to `stop` from there."""
        if offset + start < 0 or offset + stop > self.size:
            raise ShapeError(f"a kernel would touch bytes {offset + start} to {offset + stop} of {self.size}")
        return self.address + offset


class Region(NamedTuple):
    memory: Memory
    offset: int
    layout: Layout

    def array(self) -> Array:
        """The region as an array. NumPy refuses one that leaves its memory."""
        dtype, shape, strides = self.layout
        return np.ndarray(shape, dtype, self.memory.bytes, self.offset, strides)

    def address(self) -> int:
        return self.memory.checked_address(self.offset, *reach(self.layout))


class _Scratch(threading.local):
    def __init__(self) -> None:
        self.slots: dict[str, Memory] = {}


_scratch = _Scratch()


def scratch(slot: str, size: int) -> Memory:
    """This thread's memory for one purpose, reused from call to call. Tiles are cache-sized, so it stays small."""
    memory = _scratch.slots.get(slot)
    if memory is None or memory.size < size:
        memory = _scratch.slots[slot] = Memory.zeros(size)
    return memory
