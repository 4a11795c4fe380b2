"""A plan's calls as a table that machine code walks.

A row is the code, the parameters, a list to prefetch, and a base and an offset for each of six places. Arrays come
from main memory at a fraction of the speed of a cache. So while the micro-kernel computes, it prefetches the cache
lines of the calls that follow it: a list has a base, an offset, a table of lines and their number for each.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice

import numpy as np

from viewstack.backends.cpu.runtime.calls import BoundKernel, KernelCall
from viewstack.backends.cpu.runtime.memory import Argument, Buffer, Literal, Memory, Place
from viewstack.backends.cpu.variants import POINTERS
from viewstack.lowering.panel import CACHE_LINE
from viewstack.lowering.tiling import round_up

ROW_BYTES = 8 * (3 + 2 * POINTERS)

SCRATCH, ABSOLUTE, FIRST_ARGUMENT = range(3)
# Fewer lines than this are not worth an entry of a list.
_FEWEST_LINES = 16


class Table:
    """`arguments` has, for each base after the first two, its array and the offset of its first element."""

    def __init__(self, tasks: Sequence[Sequence[KernelCall]], threads: int) -> None:
        calls = [call for task in tasks for call in task]
        self.scratch_bytes = 0
        self.arguments: list[tuple[int, int]] = []
        self._homes: dict[Buffer, tuple[int, int]] = {}
        self._allocate(calls)
        self._lines = cache(_padded_lines)
        rows, lists, listed = array("q"), array("q", [0] * 4), []
        for number, task in enumerate(tasks):
            # Threads take tasks in turn, so this is the likeliest to come next on the same core.
            after = tasks[number + threads] if number + threads < len(tasks) else ()
            for position, (kernel, places) in enumerate(task):
                assert isinstance(kernel.code, int)
                listed.append(8 * len(lists) * bool(kernel.prefetches))
                if kernel.prefetches:
                    lists.extend(
                        [*self._to_prefetch(kernel, chain(islice(task, position + 1, None), after)), 0, 0, 0, 0]
                    )
                rows.extend((kernel.code, kernel.words.address, 0, *chain.from_iterable(map(self._home, places))))
                rows.extend([ABSOLUTE, 0] * (POINTERS - len(places)))
        self._lists, self.rows = (Memory(np.frombuffer(words, np.int64)) for words in (lists, rows))
        self.rows.bytes[2 :: ROW_BYTES // 8] = np.add(listed, self._lists.address)
        self.starts = Memory(np.cumsum([0, *map(len, tasks)], dtype=np.int64))
        self._kernels = {call.kernel for call in calls}  # They own their parameters.

    def _allocate(self, calls: Iterable[KernelCall]) -> None:
        ends: dict[Buffer, int] = defaultdict(int)
        for call in calls:
            call.check()
            for (buffer, offset), (_, stop) in zip(call.places, call.kernel.reaches, strict=True):
                ends[buffer] = max(ends[buffer], offset + stop)
        for buffer, end in ends.items():
            if isinstance(buffer, Argument):
                self._homes[buffer] = FIRST_ARGUMENT + len(self.arguments), 0
                self.arguments.append((buffer.position, buffer.first.offset))
            elif isinstance(buffer, Literal):
                self._homes[buffer] = ABSOLUTE, buffer.memory.address
            else:
                self._homes[buffer] = SCRATCH, self.scratch_bytes
                self.scratch_bytes += round_up(end, CACHE_LINE)

    def _home(self, place: Place) -> tuple[int, int]:
        base, start = self._homes[place.buffer]
        return base, start + place.offset

    def _to_prefetch(self, multiply: BoundKernel, following: Iterable[KernelCall]) -> Iterator[int]:
        for kernel, places in following:
            if kernel.prefetches:
                return
            for side, place in enumerate(places):
                if isinstance(place.buffer, Argument) and (lines := self._lines(kernel, side, multiply.prefetches)):
                    yield from (*self._home(place), lines.address, lines.bytes.size)


def _padded_lines(kernel: BoundKernel, side: int, least: int) -> Memory | None:
    """The kernel reads `least` lines at a time."""
    lines = kernel.lines(side)
    return Memory(np.pad(lines, (0, max(least - len(lines), 0)), "edge")) if len(lines) >= _FEWEST_LINES else None
