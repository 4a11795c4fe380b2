"""The generator of what Python would otherwise do for a module: keeping memory between calls, and helper threads.

A call takes a *context*, which has a job, and buffers that grow as they are needed. A helper is started by the first
call that wants it, and ends once none has for a moment. So an idle library has no thread.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from viewstack import limits
from viewstack.backends.cpu import abi
from viewstack.backends.cpu.codegen.builder import Builder, Value, Word
from viewstack.backends.cpu.codegen.support import generate_support, record_of
from viewstack.backends.cpu.native.object_file import ObjectFile
from viewstack.loops.statuses import SLOTS
from viewstack.lowering.schedule.machine import CACHE_LINE

# What all calls share: two mutexes, for which zeros are the first value, and then what the first of them guards.
_LOCK, _STATE_LOCK, _IDLE_CONTEXTS, _IS_CLOSED, _CORES, _HELPERS = 0, 64, 128, 136, 144, 192
# In a helper's cache line, after its mailbox and `STOPS`: how many calls want it, its stage, and its pthread.
_WANTED, _STAGE, _PTHREAD = 16, 24, 32
_ABSENT, _RUNNING, _ENDED = range(3)
# A context: the next idle one, how many threads it serves, its job, and for each buffer its block and its size.
_NEXT, _CAPACITY, JOB, _BUFFERS, _CONTEXT_BYTES = 0, 8, 16, 24, 56
# The module's workspace, and the new values of the inputs that it writes.
WORKSPACE, RESULTS = range(2)
# Linux's own numbers, and the words in its sets of signals and of cores.
_SIG_SETMASK, _MADV_HUGEPAGE, _SET_WORDS = 2, 14, 16
_PAGE, _HUGE_BUFFER = 2**16, 2**22


def generate_host(k: Builder, file: ObjectFile) -> None:
    generate_support(k, "calloc", "free")
    file.add_variable("viewstack.shared", _HELPERS + limits.THREADS * CACHE_LINE)
    for generate in (_threads, _take, _give_back, _discard, _buffer, _enlist, _dismiss, _serve, _forks, _close):
        generate(k)
    file.add_hook(".init_array", "viewstack.open")
    file.add_hook(".fini_array", "viewstack.close")


def _shared(k: Builder, field: int) -> Word:
    return k.address_of_data("viewstack.shared") + field


def _helper(k: Builder, number: Word) -> Word:
    return _shared(k, _HELPERS) + number * CACHE_LINE


def _is_closed(k: Builder) -> Value:
    return k.read(_shared(k, _IS_CLOSED)).differs(0)


def _buffer_of(context: Word, number: Word | int) -> tuple[Word, Word]:
    """Where its block is kept, and its size."""
    block = context + _BUFFERS + number * 16
    return block, block + 8


@contextmanager
def _locked(k: Builder, mutex: int = _LOCK) -> Iterator[None]:
    k.call("pthread_mutex_lock", _shared(k, mutex))
    yield
    k.call("pthread_mutex_unlock", _shared(k, mutex))


def holding_the_state(k: Builder) -> AbstractContextManager[None]:
    return _locked(k, _STATE_LOCK)


def _threads(k: Builder) -> None:
    """How many a call gets. The cores are those that the first such caller may run on."""
    with k.function("viewstack.threads", 1) as (wanted,):
        k.give_if(k.word(0) < wanted, k.minimum(wanted, limits.THREADS))
        with k.when(k.atomic_load(_shared(k, _CORES)).equals(0)):
            cores, count = k.local_words(_SET_WORDS), k.variable(0)
            has_failed = k.as_int32(k.call("sched_getaffinity", 0, 8 * _SET_WORDS, cores)).differs(0)
            k.give_if(has_failed, limits.THREADS)
            with k.loop(8 * _SET_WORDS, 8) as offset:
                count.set(count.get() + k.count_bits(k.read(cores + offset)))
            k.exchange(_shared(k, _CORES), 0, k.maximum(count.get(), 1))
        k.give(k.atomic_load(_shared(k, _CORES)))


def _take(k: Builder) -> None:
    """A context for so many threads, or 0 if there is no memory."""
    with k.function("viewstack.take", 1) as (threads,):
        with _locked(k):
            idle = k.read(_shared(k, _IDLE_CONTEXTS))
            with k.when(idle.differs(0)):
                k.write(_shared(k, _IDLE_CONTEXTS), k.read(idle + _NEXT))
        with k.when(idle.differs(0)):
            k.give_if(threads - 1 < k.read(idle + _CAPACITY), idle)
            k.call("viewstack.discard", idle)
        context = k.call("calloc", threads * abi.THREAD_BYTES + (_CONTEXT_BYTES + CACHE_LINE + abi.JOB_BYTES), 1)
        k.give_if(context.equals(0), 0)
        job = (context + _CONTEXT_BYTES).aligned(CACHE_LINE)
        k.write(context + _CAPACITY, threads)
        k.write(context + JOB, job)
        k.write(job + abi.MAILBOXES, _shared(k, _HELPERS))
        k.write(job + abi.RESERVE, k.address_of("viewstack_reserve", 3))
        with k.loop(threads) as number:
            k.write(record_of(job, number) + abi.JOB, job)
            k.write(record_of(job, number) + abi.NUMBER, number)
        k.give(context)


def _give_back(k: Builder) -> None:
    """It is kept for a later call, unless it has grown large."""
    with k.function("viewstack.give_back", 1) as (context,):
        scratch = k.read(k.read(context + JOB) + abi.RESERVED) // k.read(context + _CAPACITY)
        buffers = k.maximum(*(k.read(_buffer_of(context, number)[1]) for number in (WORKSPACE, RESULTS)))
        excess = k.maximum(scratch - abi.LARGEST_KEPT_SCRATCH, buffers - abi.LARGEST_KEPT_WORKSPACE)
        with _locked(k):
            is_kept = k.code.and_(excess < 1, k.code.not_(_is_closed(k)))
            with k.when(is_kept):
                k.write(context + _NEXT, k.read(_shared(k, _IDLE_CONTEXTS)))
                k.write(_shared(k, _IDLE_CONTEXTS), context)
        k.give_if(is_kept, 0)
        k.call("viewstack.discard", context)


def _discard(k: Builder) -> None:
    with k.function("viewstack.discard", 1) as (context,):
        with k.loop(k.read(context + _CAPACITY)) as number, k.loop(SLOTS) as slot:
            k.call("free", k.read(record_of(k.read(context + JOB), number) + abi.BLOCKS + slot * abi.BLOCK_BYTES))
        for buffer in (WORKSPACE, RESULTS):
            k.call("free", k.read(_buffer_of(context, buffer)[0]))
        k.call("free", context)


def _buffer(k: Builder) -> None:
    """The start of one of at least this size, or 0 if there is no memory. It asks for large pages, as NumPy does."""
    with k.function("viewstack.buffer", 3) as (context, number, size):
        buffer, room = _buffer_of(context, number)
        with k.when(k.read(room) < size + 1):
            k.call("free", k.read(buffer))
            block = k.call("calloc", size + CACHE_LINE, 1)
            k.write(buffer, block)
            k.write(room, k.choose(block.equals(0), 0, size + 1))
            with k.when(k.word(_HUGE_BUFFER) < k.read(room)):
                k.call("madvise", block.aligned(_PAGE), (size - _PAGE) & -_PAGE, _MADV_HUGEPAGE)
        k.give(k.read(buffer).aligned(CACHE_LINE))


def _enlist(k: Builder) -> None:
    """So many helpers watch until they are dismissed. The caller does the work of any that cannot be started."""
    with k.function("viewstack.enlist", 1) as (count,), _locked(k), k.loop(count) as number:
        helper = _helper(k, number)
        k.write(helper + _WANTED, k.read(helper + _WANTED) + 1)
        with k.when(k.read(helper + _STAGE).differs(_RUNNING)), k.when(k.code.not_(_is_closed(k))):
            with k.when(k.read(helper + _STAGE).equals(_ENDED)):
                k.call("pthread_join", k.read(helper + _PTHREAD), 0)
            # A thread starts with the signals of its maker blocked. The user's handlers are for the user's threads.
            every, before = k.local_words(_SET_WORDS), k.local_words(_SET_WORDS)
            k.call("sigfillset", every)
            k.call("pthread_sigmask", _SIG_SETMASK, every, before)
            error = k.call("pthread_create", helper + _PTHREAD, 0, k.address_of("viewstack.serve", 1), helper)
            k.call("pthread_sigmask", _SIG_SETMASK, before, 0)
            k.write(helper + _STAGE, k.choose(k.as_int32(error).equals(0), _RUNNING, _ABSENT))


def _dismiss(k: Builder) -> None:
    with k.function("viewstack.dismiss", 1) as (count,), _locked(k), k.loop(count) as number:
        k.write(_helper(k, number) + _WANTED, k.read(_helper(k, number) + _WANTED) - 1)


def _serve(k: Builder) -> None:
    with k.function("viewstack.serve", 1) as (helper,):
        stage = k.variable(_RUNNING)
        with k.repeat(lambda: stage.get().equals(_RUNNING)):
            k.call("viewstack_watch", helper)
            with _locked(k):
                is_over = k.code.or_(k.read(helper + _WANTED).equals(0), _is_closed(k))
                stage.set(k.choose(is_over, _ENDED, _RUNNING))
                k.write(helper + _STAGE, stage.get())


def _forks(k: Builder) -> None:
    """A fork waits for the mutexes. The child has none of the helpers."""
    with k.function("viewstack.before_fork", 0):
        for mutex in (_STATE_LOCK, _LOCK):
            k.call("pthread_mutex_lock", _shared(k, mutex))
    with k.function("viewstack.after_fork", 0):
        for mutex in (_LOCK, _STATE_LOCK):
            k.call("pthread_mutex_unlock", _shared(k, mutex))
    with k.function("viewstack.in_the_child", 0):
        k.call("memset", _shared(k, _CORES), 0, _HELPERS - _CORES + limits.THREADS * CACHE_LINE)
        k.call("viewstack.after_fork")
    with k.function("viewstack.open", 0):
        hooks = (k.address_of(f"viewstack.{name}", 0) for name in ("before_fork", "after_fork", "in_the_child"))
        k.call("pthread_atfork", *hooks)


def _close(k: Builder) -> None:
    """At exit, or before the code is unloaded. Any later call starts no helper, and keeps no memory."""
    with k.function("viewstack.close", 0):
        with _locked(k):
            k.write(_shared(k, _IS_CLOSED), 1)
            idle = k.variable(k.read(_shared(k, _IDLE_CONTEXTS)))
            k.write(_shared(k, _IDLE_CONTEXTS), 0)
        with k.repeat(lambda: idle.get().differs(0)):
            context = idle.get()
            idle.set(k.read(context + _NEXT))
            k.call("viewstack.discard", context)
        with k.loop(limits.THREADS) as number:
            helper = _helper(k, number)
            # One that a call still wants may work for hours, and an exit must not wait for that.
            with _locked(k):
                k.exchange(helper + abi.STOPS, 0, 1)
                is_idle = k.code.and_(k.read(helper + _WANTED).equals(0), k.read(helper + _STAGE).differs(_ABSENT))
            with k.when(is_idle):
                k.call("pthread_join", k.read(helper + _PTHREAD), 0)
