"""The generator of what every module calls: sharing a parallel loop among threads, scratch, failures and signals.

A helper thread watches a mailbox, which is 0, or the address of a thread's record on offer, or that address plus 1 once
the helper has taken it. The caller works too, so a loop ends even if no helper takes it up.
"""

from collections.abc import Callable

from viewstack.backends.cpu import abi
from viewstack.backends.cpu.codegen.builder import Builder, Word
from viewstack.backends.cpu.target import Target
from viewstack.loops.statuses import Status
from viewstack.lowering.schedule.machine import CACHE_LINE

# A helper gives up after looking this often at an empty mailbox, which takes a millisecond or two. That spans a
# round trip to an executor, and a helper that sleeps may wake on the core of its caller.
_PATIENCE = 8000
# Asking for signals takes the interpreter's lock, which another thread may keep for milliseconds.
_CYCLES_BETWEEN_SIGNALS = 2**27
# Blocks of scratch start so many bytes apart within a page, so that their rows do not meet in the cache.
_SKEW, _PAGE = 5 * CACHE_LINE, 4096


def support_text(target: Target) -> str:
    """For Python as the host, which has signals to handle, and traces its memory."""
    k = Builder(target)
    generate_support(k, "PyMem_RawCalloc", "PyMem_RawFree", _ask_for_signals)
    return k.finish()


def generate_support(
    k: Builder, calloc: str, free: str, on_poll: Callable[[Builder, Word, Word], None] | None = None
) -> None:
    """`on_poll` takes a thread, and the cycles until it polls again."""
    for generate in (_fail, _launch, _next_task, _watch):
        generate(k)
    _reserve(k, calloc, free)
    with k.function("viewstack_poll", 2) as (thread, cycles):
        if on_poll is not None:
            on_poll(k, thread, cycles)
        k.give(k.atomic_load(k.read(thread + abi.JOB) + abi.STATUS))


def _fail(k: Builder) -> None:
    with k.function("viewstack_fail", 4) as (job, status, *details):
        with k.when(k.exchange(job + abi.STATUS, 0, status)):
            for number, detail in enumerate(details):
                k.write(job + abi.DETAILS + 8 * number, detail)
        k.give(status)


def record_of(job: Word, number: Word | int) -> Word:
    return job + abi.JOB_BYTES + number * abi.THREAD_BYTES


def _launch(k: Builder) -> None:
    """It gives the status, once no helper is in the group."""
    with k.function("viewstack_launch", 3) as (job, function, arguments):
        for field, value in (
            (abi.FUNCTION, function),
            (abi.ARGUMENTS, arguments),
            (abi.NEXT_TASK, 0),
            (abi.OFFERED, 0),
        ):
            k.write(job + field, value)
        k.call(function, arguments, record_of(job, 0))
        with k.loop(k.read(job + abi.OFFERED)) as helper:
            mailbox, offer = k.read(job + abi.MAILBOXES) + helper * CACHE_LINE, record_of(job, helper + 1)
            k.exchange(mailbox, offer, 0)
            with k.repeat(lambda: k.atomic_load(mailbox).equals(offer + 1)):
                k.call("sched_yield")
        k.give(k.read(job + abi.STATUS))


def _next_task(k: Builder) -> None:
    """With the first task, the caller offers the group to the helpers."""
    with k.function("viewstack_next_task", 2) as (thread, tasks):
        job = k.read(thread + abi.JOB)
        task = k.atomic_add(job + abi.NEXT_TASK, 1)
        with k.when(task.equals(0)):
            helpers = k.minimum(k.read(job + abi.THREADS), tasks) - 1
            k.write(job + abi.OFFERED, helpers)
            with k.loop(helpers) as helper:
                k.exchange(k.read(job + abi.MAILBOXES) + helper * CACHE_LINE, 0, record_of(job, helper + 1))
        k.give(task)


def _ask_for_signals(k: Builder, thread: Word, cycles: Word) -> None:
    """An exception that a handler of signals raises is kept in the job."""
    job = k.read(thread + abi.JOB)
    with k.when(k.read(thread + abi.NUMBER).equals(0)):
        spent = k.read(job + abi.CYCLES) + cycles
        k.write(job + abi.CYCLES, k.choose(spent < _CYCLES_BETWEEN_SIGNALS, spent, 0))
        with k.when(k.word(_CYCLES_BETWEEN_SIGNALS - 1) < spent):
            state = k.call("PyGILState_Ensure")
            k.call("PyErr_CheckSignals")
            k.call("PyErr_Fetch", *(job + abi.EXCEPTION + 8 * number for number in range(3)))
            k.call("PyGILState_Release", state)
            with k.when(k.read(job + abi.EXCEPTION).differs(0)):
                k.call("viewstack_fail", job, Status.CANCELLED, 0, 0)


def _reserve(k: Builder, calloc: str, free: str) -> None:
    """It gives 0 if there is no memory. Unused lanes compute on what is there, and stray denormals would be slow."""
    with k.function("viewstack_reserve", 3) as (thread, slot, size):
        block = thread + abi.BLOCKS + slot * abi.BLOCK_BYTES
        with k.when(k.read(block + 8) < size):
            room, skew = size + size // 4, slot * _SKEW - slot * _SKEW // _PAGE * _PAGE
            k.call(free, k.read(block))
            found = k.call(calloc, room + 2 * _PAGE, 1)
            k.atomic_add(k.read(thread + abi.JOB) + abi.RESERVED, room - k.read(block + 8))
            k.write(block, found)
            k.write(block + 8, k.choose(found.equals(0), 0, room))
            k.write(block + 16, k.choose(found.equals(0), 0, (found + _PAGE) // _PAGE * _PAGE + skew))
        k.give(k.read(block + 16))


def _watch(k: Builder) -> None:
    with k.function("viewstack_watch", 1) as (mailbox,):
        idle = k.variable(0)
        with k.loop(_PATIENCE, counter=idle):
            k.give_if(k.atomic_load(mailbox + abi.STOPS).differs(0), 0)
            offer = k.atomic_load(mailbox)
            with k.when(offer.differs(0)), k.when(k.exchange(mailbox, offer, offer + 1)):
                job = k.read(offer + abi.JOB)
                k.call(k.read(job + abi.FUNCTION), k.read(job + abi.ARGUMENTS), offer)
                k.exchange(mailbox, offer + 1, 0)
                idle.set(0)
            k.call("sched_yield")
