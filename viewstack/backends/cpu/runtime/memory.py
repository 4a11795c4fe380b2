"""Blocks of memory, and the arena that each thread keeps."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from viewstack.backends.cpu.abi import LARGEST_KEPT_WORKSPACE
from viewstack.errors import LimitError
from viewstack.graph.dtypes import Array
from viewstack.lowering.schedule.machine import CACHE_LINE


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
    def empty(cls, size: int) -> "Memory":
        """Fresh memory that starts on a cache line."""
        try:
            data = np.empty(size + CACHE_LINE, np.uint8)
        except (MemoryError, ValueError):
            raise LimitError(f"{size} bytes of intermediate values do not fit in memory") from None
        skip = -data.ctypes.data % CACHE_LINE
        return cls(data[skip : skip + size])

    @classmethod
    def zeros(cls, size: int) -> "Memory":
        memory = cls.empty(size)
        memory.bytes[:] = 0
        return memory


class _Kept(threading.local):
    arena = Memory.zeros(0)


_kept = _Kept()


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
        _kept.arena = memory if memory.bytes.size <= LARGEST_KEPT_WORKSPACE else _Kept.arena
