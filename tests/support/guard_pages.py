"""Memory that faults one byte too far."""

import ctypes
import mmap

import numpy as np

_libc = ctypes.CDLL(None)


def guarded_bytes(size, at_end=True):
    """Bytes that end, or else start, at a page which cannot be read or written."""
    room = size + -size % mmap.PAGESIZE
    memory = mmap.mmap(-1, room + 2 * mmap.PAGESIZE, mmap.MAP_PRIVATE)
    # Behind ctypes it is not taken for a map of a file, which each call would look up among the process's maps.
    pages = np.frombuffer((ctypes.c_uint8 * len(memory)).from_buffer(memory), np.uint8)
    for start in (0, mmap.PAGESIZE + room):
        assert _libc.mprotect(ctypes.c_void_p(pages.ctypes.data + start), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return pages[mmap.PAGESIZE + (room - size) * at_end :][:size]


def guarded(rnd, x):
    y = guarded_bytes(x.nbytes, rnd.random() < 0.7).view(x.dtype).reshape(x.shape)
    y = np.flip(y, rnd.randrange(y.ndim)) if y.ndim and rnd.random() < 0.2 else y
    y[...] = x
    return y
