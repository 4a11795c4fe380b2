"""The generator of the code that walks a table of calls. `walker` describes the mailboxes."""

from viewstack.backends.cpu.codegen.builder import Builder, Word
from viewstack.backends.cpu.target import Target
from viewstack.backends.cpu.variants import POINTERS
from viewstack.lowering.panel import CACHE_LINE

# A worker gives up after looking this often at an empty mailbox, which takes a millisecond or two. That spans a
# round trip to an executor, and a worker that sleeps may wake on the core of its caller.
_PATIENCE = 8000


def walk_kernel(_: Target) -> str:
    """Its words are `worker, give_way, mailbox`. Worker 0 offers a job, and has more words. The others help.

    Those words are `others` and the job: `first, stop, starts, rows, scratch_bytes` and the bases.
    Base 0 is the scratch of worker 0, which those of the others follow.
    """
    k = Builder()
    worker, give_way, mailbox = k.row(k.words, 3)
    with k.when(worker.equals(0)):
        others, first = k.row(k.words + 24, 2)
        job = k.local_words([first, k.words + 40])
        with k.loop(others) as other:
            k.exchange(mailbox + other * CACHE_LINE, 0, job)
        _work(k, job, worker)
        with k.loop(others) as other:
            k.exchange(mailbox + other * CACHE_LINE, job, 0)
            with k.repeat(lambda: k.atomic_load(mailbox + other * CACHE_LINE).equals(job + 1)):
                k.call(give_way)
    with k.when(worker.differs(0)):
        idle = k.variable(0)
        with k.loop(_PATIENCE, counter=idle):
            offer = k.atomic_load(mailbox)
            with k.when(offer.differs(0)), k.when(k.exchange(mailbox, offer, offer + 1)):
                _work(k, offer, worker)
                k.exchange(mailbox, offer + 1, 0)
                idle.set(0)
            k.call(give_way)
    return k.finish()


def _work(k: Builder, job: Word, worker: Word) -> None:
    """Take tasks until none is left. A job is the number of the next task, and the address of the rest."""
    (rest,) = k.row(job + 8, 1)
    stop, starts, rows, scratch_bytes = k.row(rest, 4)
    task = k.variable(k.atomic_add(job, 1))
    with k.repeat(lambda: task.get() < stop):
        first, last = k.row(starts + task.get() * 8, 2)
        with k.loop(last, counter=k.variable(first)) as call:
            code, words, to_prefetch, *places = k.row(rows, 3 + 2 * POINTERS, call)
            addresses = [
                k.row(rest + 32, 1, base)[0] + offset + k.choose(base.equals(0), worker * scratch_bytes, 0)
                for base, offset in zip(places[::2], places[1::2], strict=True)
            ]
            k.call(code, words, *addresses, to_prefetch, rest + 32)
        task.set(k.atomic_add(job, 1))
