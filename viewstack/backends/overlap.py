"""Whether writing an array could change another one, or another of its own elements."""

import mmap
import os
import sys
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from viewstack.errors import ShapeError
from viewstack.graph.dtypes import Array

# The exact test is NP-complete. NumPy gives up after this many steps, which real strides never need.
_MOST_WORK = 10**6


class _Mapping(NamedTuple):
    """The byte at an address is the one at `address + shift` in the file with this device and inode."""

    file: tuple[object, object]
    shift: int


_mappings = WeakKeyDictionary[mmap.mmap, _Mapping | None]()


@lru_cache(maxsize=256)
def check_distinct_elements(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int, name: str = "out") -> None:
    """Refuse an array to write in which two elements share a byte."""
    if 0 in shape or not itemsize:
        return
    if any(size > 1 and not stride for size, stride in zip(shape, strides, strict=True)):
        raise ShapeError(f"{name} is broadcast, so its elements share memory")
    # Only addresses are compared, so no memory has to be behind them.
    rest = as_strided(np.empty(1, f"V{itemsize}"), shape, strides)
    while rest.ndim:
        if _share_a_byte(rest[:1], rest[1:]):
            raise ShapeError(
                f"the elements of {name} share memory: its shape is {shape} and its byte strides {strides}"
            )
        rest = rest[0, ...]


def _share_a_byte(a: Array, b: Array) -> bool:
    try:
        return np.shares_memory(a, b, max_work=_MOST_WORK)  # type: ignore[arg-type]
    except (np.exceptions.TooHardError, OverflowError):
        return True


def sharing_pairs(arrays: Mapping[int, Array]) -> Iterator[tuple[int, int]]:
    """The numbers of those that share a byte. Parts of one array that interleave do not."""
    spans = sorted((*byte_bounds(array), number) for number, array in arrays.items())
    for position, (_, stop, number) in enumerate(spans):
        for *_, other in spans[position + 1 : bisect_left(spans, (stop,))]:
            if _share_a_byte(arrays[number], arrays[other]):
                yield number, other
    mapped = [(number, array) for number, array in arrays.items() if array.base is not None and file_of(array)]
    for (number, a), (other, b) in combinations(mapped, 2):
        if not np.may_share_memory(a, b) and may_overlap(a, b):
            yield number, other


def may_overlap(a: Array, b: Array) -> bool:
    """Two maps of one file share memory too, at different addresses."""
    if np.may_share_memory(a, b):
        return True
    if a.base is None or b.base is None:
        return False
    owners = _owners(a), _owners(b)
    if not any(isinstance(chain[-1], mmap.mmap) for chain in owners):
        return False
    first, second = map(_mapping, (a, b), owners)
    if first is None or second is None or first.file != second.file:
        return False
    (a_start, a_stop), (b_start, b_stop), apart = byte_bounds(a), byte_bounds(b), second.shift - first.shift
    return a_start < b_stop + apart and b_start + apart < a_stop


def file_of(array: Array) -> str | None:
    """The name of the file that a view of an `np.memmap` maps."""
    return next((owner.filename for owner in _owners(array) if isinstance(owner, np.memmap)), None)


def _owners(array: Array) -> list[Any]:
    """The array, and each object that the one before it borrows its memory from."""
    chain: list[Any] = [array]
    while (owner := getattr(chain[-1], "obj" if isinstance(chain[-1], memoryview) else "base", None)) is not None:
        chain.append(owner)
    return chain


def _mapping(array: Array, owners: list[Any]) -> _Mapping | None:
    if not array.size or (isinstance(owners[-1], np.ndarray) and owners[-1].flags.owndata):
        return None
    if sys.platform != "linux":
        return _from_file_name(owners)
    if not isinstance(owners[-1], mmap.mmap):
        return _from_kernel(array)
    if owners[-1] not in _mappings:
        _mappings[owners[-1]] = _from_kernel(array)
    return _mappings[owners[-1]]


def _from_kernel(array: Array) -> _Mapping | None:
    """Linux knows the file of any address, however it was mapped and whatever it is called now."""
    address = byte_bounds(array)[0]
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, _, offset, device, inode = line.split()[:5]
        start, stop = (int(end, 16) for end in span.split(b"-"))
        if start <= address < stop and int(inode):
            return _Mapping((device, inode), int(offset, 16) - start)
    return None


def _from_file_name(owners: list[Any]) -> _Mapping | None:
    whole = next((owner for owner in reversed(owners) if isinstance(owner, np.memmap)), None)
    if whole is None or whole.filename is None or not os.path.exists(whole.filename):
        return None
    status = os.stat(whole.filename)
    return _Mapping((status.st_dev, status.st_ino), whole.offset - byte_bounds(whole)[0])
