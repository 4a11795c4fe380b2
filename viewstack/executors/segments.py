"""Memory that two processes share. It has no name, so nothing is left behind when both let go of it."""

import mmap
import os
import sys
import tempfile
import weakref
from itertools import count

import numpy as np

from viewstack.errors import LimitError
from viewstack.jobs.job import Array

_ids = count()


class Segment(mmap.mmap):
    """A mapping, with the descriptor that gives another process the same bytes. Arrays on it keep it alive."""

    id: int
    descriptor: int
    address: int


def allocate(size: int) -> Segment:
    size = max(size, 1)
    if size > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise LimitError(f"{size} bytes of shared memory are more than this machine has")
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


def segment_of(array: Array) -> Segment | None:
    """The segment that the array is a view of, if any."""
    owner: object = array
    while owner is not None and not isinstance(owner, Segment):
        owner = getattr(owner, "base", None)
    return owner


def _reserve(size: int) -> int:
    """A descriptor of `size` bytes. They are allocated now: memory that runs out later gives SIGBUS."""
    if sys.platform == "linux":
        import fcntl

        with open(os.memfd_create("viewstack", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING), "wb") as file:
            os.posix_fallocate(file.fileno(), 0, size)
            fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL)
            return os.dup(file.fileno())
    else:
        with tempfile.TemporaryFile() as file:
            for done in range(0, size, 2**20):
                file.write(bytes(min(2**20, size - done)))
            return os.dup(file.fileno())
