"""What a plan is made of: tasks, each a list of calls of kernels on places in memory."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from viewstack.backends.cpu.runtime.memory import Memory, Place
from viewstack.errors import ShapeError
from viewstack.graph.dtypes import Array

Reach: TypeAlias = tuple[int, int]


class BoundKernel:
    """A kernel with its parameters, and the bytes that it touches from each of its places.

    `code` is the address of machine code, or a function that takes the bytes and the offset of each place. The
    parameters are `words`, the position of each of the `tables`, and the tables.
    """

    # How many cache lines of later calls the kernel asks for at a time, if it does that.
    prefetches = 0
    # What keeps the code in memory, if it is not kept for good.
    owner: object = None

    def __init__(
        self, code: int | Callable[..., None], reaches: Sequence[Reach], words: Sequence[int] = (), *tables: Array
    ) -> None:
        self.code, self.reaches = code, reaches
        starts = 8 * np.cumsum([len(words) + len(tables), *(table.size for table in tables)])[:-1]
        self.words = Memory(np.concatenate([np.array(words, np.int64), starts, *(table.ravel() for table in tables)]))

    def lines(self, side: int) -> Array:
        """An offset in each cache line that is touched from one place, as far as that is known."""
        return np.empty(0, np.int64)


class KernelCall(NamedTuple):
    kernel: BoundKernel
    places: tuple[Place, ...]

    def check(self) -> None:
        """Machine code trusts its arguments, so no call is made without this."""
        for (buffer, offset), (start, stop) in zip(self.places, self.kernel.reaches, strict=True):
            if offset + start < 0 or offset + stop > buffer.size:
                raise ShapeError(f"a kernel would touch bytes {offset + start} to {offset + stop} of {buffer.size}")


# The calls of the task with this number. Tasks write different cells, so they may run in any order, or at once.
Tasks: TypeAlias = Callable[[int], Iterable[KernelCall]]
