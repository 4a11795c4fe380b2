"""Weights are held once in a process, however many sizes, traces and programs use them."""

import secrets
from collections.abc import Callable
from itertools import count
from math import prod
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import xxhash

from viewstack.graph.dtypes import Array, DType

_ids = count()
# A file cannot be made to have the hash of other weights, since it cannot know this.
_SEED = secrets.randbits(64)


class Constant:
    """An input that never changes, so an executor may keep it, and keep it `packed` for its own kernels."""

    def __init__(self, array: Any) -> None:
        self.id, self.packed = next(_ids), dict[Any, Any]()
        self.dtype: DType = array.dtype
        self.shape: tuple[int, ...] = array.shape
        self.nbytes, self.is_numpy = prod(self.shape) * self.dtype.itemsize, type(array) is np.ndarray
        # Its entry in an executable's signature.
        self.described = self.dtype, self.shape, getattr(array, "strides", ()), True
        self._cells: Callable[[], Array] = lambda: array

    @property
    def array(self) -> Array:
        """It is kept from now on, even if it had been let go."""
        array = self._cells()
        self._cells = lambda: array
        return array

    def cells(self) -> Array:
        """The array, for one use."""
        return self._cells()

    def let_go(self, unpack: Callable[[], Array]) -> None:
        """The array is freed, since `unpack` can make it again from a packed one."""
        self._cells = unpack

    def __reduce__(self) -> tuple[Any, ...]:
        # Its id and the addresses in `packed` mean nothing in a copy.
        return Constant, (self.cells(),)


_shared = WeakValueDictionary[object, Constant]()


def shared_constant(array: Array, *, copy: bool) -> Constant:
    """The one that has these cells. Without `copy`, the array is row-major and is given away."""
    cells = np.asarray(array, order="C")
    key = cells.dtype, cells.shape, xxhash.xxh3_128_intdigest(cells.reshape(-1).view(np.uint8).data, _SEED)
    found = _shared.get(key)
    if found is not None:
        return found
    return _shared.setdefault(key, Constant(np.array(cells) if copy and np.may_share_memory(cells, array) else cells))
