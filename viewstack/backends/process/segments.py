"""Memory that two processes share. It has no name, so nothing is left behind when both let go of it."""

import ctypes
import errno
import mmap
import os
import stat
import sys
import tempfile
import weakref
from functools import cache
from itertools import count

import numpy as np

from viewstack.backends.temporaries import write_zeros
from viewstack.errors import FormatError, LimitError
from viewstack.graph.dtypes import Array

_ids = count()

# Linux's own numbers. Python names them, and has `os.memfd_create`, only if it was built against a new C library.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_GET_SEALS = 1033, 1034
_F_SEAL_SEAL, _F_SEAL_SHRINK, _F_SEAL_GROW = 1, 2, 4

_UNSEALED = "a segment must be a memfd that is sealed with F_SEAL_SHRINK"


class Segment(mmap.mmap):
    """A mapping, with the descriptor that gives another process the same bytes. Arrays on it keep it alive."""

    id: int
    descriptor: int
    address: int


def allocate(size: int) -> Segment:
    size = max(size, 1)
    _check_size(size)
    try:
        descriptor = _reserve(size)
        try:
            segment = Segment(descriptor, size)
        except BaseException:
            os.close(descriptor)
            raise
    except OSError as error:
        raise LimitError(f"cannot allocate {size} bytes of shared memory: {error.strerror}") from None
    weakref.finalize(segment, os.close, descriptor)
    segment.id, segment.descriptor = next(_ids), descriptor
    segment.address = np.frombuffer(segment, np.uint8).ctypes.data
    return segment


def attach(descriptor: int) -> mmap.mmap:
    """Map a client's segment. One that could shrink, or run out of memory later, would kill this process."""
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or not status.st_size:
            raise FormatError("a segment must be a file that is not empty")
        _check_size(status.st_size)
        if sys.platform == "linux":
            import fcntl

            if not fcntl.fcntl(descriptor, _F_GET_SEALS) & _F_SEAL_SHRINK:
                raise FormatError(_UNSEALED)
            if status.st_blocks * 512 < status.st_size:
                raise FormatError("a segment must have its memory allocated: call posix_fallocate on it")
        return mmap.mmap(descriptor, status.st_size)
    except OSError as error:
        if error.errno == errno.EINVAL:
            raise FormatError(_UNSEALED) from None
        kind = FormatError if isinstance(error, PermissionError) else LimitError
        raise kind(f"cannot map a segment to read and write: {error.strerror}") from None


def _check_size(size: int) -> None:
    if size > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise LimitError(f"{size} bytes of shared memory are more than this machine has")


def segment_of(array: Array) -> Segment | None:
    """The segment that the array is a view of, if any."""
    owner: object = array
    while owner is not None and not isinstance(owner, Segment):
        owner = getattr(owner, "base", None)
    return owner


@cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _reserve(size: int) -> int:
    """A descriptor of `size` bytes. They are allocated now: memory that runs out later gives SIGBUS."""
    if sys.platform == "linux":
        import fcntl

        descriptor = _c_library().memfd_create(b"viewstack", _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
        if descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        with open(descriptor, "wb") as file:
            os.posix_fallocate(file.fileno(), 0, size)
            fcntl.fcntl(file, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_GROW | _F_SEAL_SEAL)
            return os.dup(file.fileno())
    else:
        with tempfile.TemporaryFile() as file:
            write_zeros(file, size)
            return os.dup(file.fileno())
