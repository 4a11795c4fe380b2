"""Running a plan's tasks: from a table that machine code walks, or else call by call from Python."""

import ctypes
from collections.abc import Iterator, Sequence

from viewstack.backends.arrays import Input, array_of
from viewstack.backends.cpu.runtime.calls import BoundKernel, KernelCall, Tasks
from viewstack.backends.cpu.runtime.memory import Argument, Buffer, Literal, Memory, Scratch, address_of, take_scratch
from viewstack.backends.cpu.runtime.table import Table
from viewstack.backends.cpu.runtime.threads import run_tasks
from viewstack.backends.cpu.runtime.walker import walk
from viewstack.backends.cpu.variants import POINTERS

# Calls past this size are not kept. Their nest is cut into pieces, or if it cannot be, Python makes them.
_TABLE_BYTES = 2**21
# A call counts as this much besides its parameters, for the time that it takes to plan.
_CALL_BYTES = 400
# Machine code does not notice Ctrl-C, so it is given only this many tasks for each thread at a time.
_TASKS_AT_ONCE = 64

_KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * (POINTERS + 3))
_NOTHING_TO_PREFETCH = Memory.zeros(32)


class TaskList:
    """Tasks that are checked once and then run many times, on arrays of the layouts that they were planned for."""

    def __init__(self, tasks: Tasks, count: int, threads: int) -> None:
        self._tasks, self._count, self._threads = tasks, count, min(threads, count)
        calls, self.tables = _listed(tasks, count)
        self._table = Table(calls, self._threads) if calls else None
        at_once = _TASKS_AT_ONCE * self._threads
        self._batches = [(first, min(first + at_once, count)) for first in range(0, count if calls else 0, at_once)]

    def run(self, values: Sequence[Input]) -> None:
        if (table := self._table) is None:
            memories = [Memory.spanning(array_of(value)) for value in values]
            run_tasks(lambda: _Driver(self._tasks, memories), self._count, self._threads)
            return
        scratch = take_scratch(table.scratch_bytes * self._threads)
        bases = [address_of(array_of(values[k])) - first for k, first in table.arguments]
        shared = table.starts.address, table.rows.address, table.scratch_bytes, scratch.address, 0, *bases
        for first, stop in self._batches:
            walk(self._threads, first, stop, *shared)


def _listed(tasks: Tasks, count: int) -> tuple[list[list[KernelCall]], float]:
    """Every call of every task, unless some are not machine code. If they are too many, the tables they would fill."""
    listed: list[list[KernelCall]] = []
    kernels: set[BoundKernel] = set()
    rows = words = 0
    for number in range(count):
        listed.append([])
        for call in tasks(number):
            if not isinstance(call.kernel.code, int):
                return [], 0
            rows, words = rows + _CALL_BYTES, words + call.kernel.words.bytes.nbytes * (call.kernel not in kernels)
            if rows + words > _TABLE_BYTES:
                return [], (rows + words) * count / (number + 1) / _TABLE_BYTES
            kernels.add(call.kernel)
            listed[-1].append(call)
        if (tables := rows * count / (number + 1) / _TABLE_BYTES) > (1 if number >= 16 else 3):
            return [], tables
    return listed, 0


class _Driver:
    """Makes the calls of one thread as they are planned."""

    def __init__(self, tasks: Tasks, arguments: Sequence[Memory]) -> None:
        self._tasks, self._arguments = tasks, arguments
        self._scratch: dict[Buffer, Memory] = {}

    def __call__(self, number: int) -> Iterator[None]:
        for call in self._tasks(number):
            call.check()
            kernel, places = call
            for (buffer, offset), (_, stop) in zip(places, kernel.reaches, strict=True):
                if isinstance(buffer, Scratch):
                    self._reserve(buffer, offset + stop)
            found = [(self._memory(buffer), offset) for buffer, offset in places]
            if isinstance(kernel.code, int):
                addresses = [memory.address + offset for memory, offset in found]
                nothing = _NOTHING_TO_PREFETCH.address
                _KERNEL(kernel.code)(
                    kernel.words.address, *addresses, *[0] * (POINTERS - len(places)), nothing, nothing
                )
            else:
                kernel.code(*((memory.bytes, offset) for memory, offset in found))
            yield

    def _memory(self, buffer: Buffer) -> Memory:
        if isinstance(buffer, Argument):
            return self._arguments[buffer.position]
        return buffer.memory if isinstance(buffer, Literal) else self._scratch[buffer]

    def _reserve(self, buffer: Scratch, size: int) -> None:
        old = self._scratch.get(buffer)
        if old is None or old.bytes.size < size:
            self._scratch[buffer] = Memory.zeros(size + size // 4)
            if old is not None:
                self._scratch[buffer].bytes[: old.bytes.size] = old.bytes
