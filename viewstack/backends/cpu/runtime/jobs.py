"""Running a module's entry: its job, the helper threads, and its status as an exception."""

import ctypes
import threading
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from viewstack import limits
from viewstack.backends.cpu import abi
from viewstack.backends.cpu.runtime.memory import Memory
from viewstack.backends.cpu.runtime.threads import ThreadPool, pool
from viewstack.errors import LimitError, ShapeError
from viewstack.graph.checks import check_indices
from viewstack.loops.statuses import Status
from viewstack.lowering.schedule.machine import CACHE_LINE

ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_size_t)
_WATCH = ctypes.CFUNCTYPE(None, ctypes.c_size_t)
_free = ctypes.PYFUNCTYPE(None, ctypes.c_size_t)(("PyMem_RawFree", ctypes.pythonapi))
_raise = ctypes.PYFUNCTYPE(None, *[ctypes.c_size_t] * 3)(("PyErr_Restore", ctypes.pythonapi))


class MagnitudeError(Exception):
    """A value is not finite, or too large for Winograd's algorithm."""


class Job:
    """What a call shares with its helpers. It owns their scratch, and is reused so that those pages stay mapped."""

    def __init__(self, threads: int, reserve: int) -> None:
        self.threads, self._free = threads, _free
        memory = Memory.zeros(abi.JOB_BYTES + threads * abi.THREAD_BYTES)
        self.address, self.fields = memory.address, memory.bytes.data.cast("q")
        self.fields[abi.RESERVE // 8] = reserve
        records = memory.bytes[abi.JOB_BYTES :].view(np.int64).reshape(threads, -1)
        records[:, abi.JOB // 8], records[:, abi.NUMBER // 8] = self.address, range(threads)
        self._blocks = records[:, abi.BLOCKS // 8 :: abi.BLOCK_BYTES // 8]

    def __del__(self) -> None:
        for block in self._blocks[self._blocks != 0].tolist():
            self._free(block)


class _Kept(threading.local):
    job: Job | None = None


_kept = _Kept()


def run(entry: Callable[..., int], arguments: bytes, table: bytes, threads: int, support: dict[str, int]) -> None:
    """A call from a handler of signals, inside this one, has a job of its own."""
    job, _kept.job = _kept.job, None
    if job is None or job.threads < threads:
        limits.check(threads, limits.THREADS, "the number of threads")  # Each helper has a mailbox.
        job = Job(threads, support["viewstack_reserve"])
    if threads == 1:
        job.fields[abi.THREADS // 8] = 1
        status = entry(arguments, table, job.address)
    else:
        status = _helpers(pool(), support["viewstack_watch"]).run(partial(entry, arguments, table), job, threads)
    if status:
        _raise_for(job)
    if job.fields[abi.RESERVED // 8] <= job.threads * abi.LARGEST_KEPT_SCRATCH:
        _kept.job = job


def _raise_for(job: Job) -> None:
    status, (first, second) = job.fields[abi.STATUS // 8], job.fields[abi.DETAILS // 8 :][:2]
    if job.fields[abi.EXCEPTION // 8]:
        _raise(*job.fields[abi.EXCEPTION // 8 :][:3])
    if status == Status.MEMORY:
        raise LimitError(f"{first} bytes of scratch do not fit in memory")
    if status == Status.MAGNITUDE:
        raise MagnitudeError
    if status == Status.SIZES:
        raise ShapeError("a view does not fit its array at these sizes")
    check_indices(first, first, second, Status(status).name.lower())  # type: ignore[arg-type]


class _Helpers:
    """They watch their mailboxes while any call may need them, and for a moment after. So an idle process sleeps."""

    def __init__(self, threads: ThreadPool, watch: int) -> None:
        self._threads, self._watch = threads, _WATCH(watch)
        self._mailboxes = Memory.zeros(limits.THREADS * CACHE_LINE)
        # A helper may still be watching while the interpreter shuts down, so its mailbox is never freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._mailboxes))
        self._watching: set[int] = set()
        # How many helpers each call that is running can use.
        self._wanted: list[int] = []

    def run(self, entry: Callable[[int], int], job: Job, threads: int) -> int:
        job.fields[abi.THREADS // 8], job.fields[abi.MAILBOXES // 8] = threads, self._mailboxes.address
        self._wanted.append(threads - 1)
        try:
            for number in range(self._threads.grow(threads - 1)):
                if number not in self._watching:
                    self._watching.add(number)
                    self._threads.offer(partial(self._serve, number))
            return entry(job.address)
        finally:
            self._wanted.remove(threads - 1)

    def _serve(self, number: int) -> None:
        while True:
            self._watch(self._mailboxes.address + number * CACHE_LINE)
            self._watching.discard(number)
            if max(self._wanted, default=0) <= number or number in self._watching:
                return
            self._watching.add(number)


_helpers = lru_cache(maxsize=1)(_Helpers)
