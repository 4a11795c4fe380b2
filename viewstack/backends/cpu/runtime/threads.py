"""The thread pool, and running numbered tasks of Python on it. Generated code and NumPy's copies release the GIL."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import cache, partial
from itertools import count
from queue import SimpleQueue


class ThreadPool:
    """Daemon threads. `ThreadPoolExecutor` refuses work once the main thread ends, while others may still compute."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._size = 0
        self.offer = self._queue.put

    def grow(self, wanted: int) -> int:
        """How many of the wanted workers there are. None may take up an offer, so the caller must work too."""
        with suppress(RuntimeError):
            while self._size < wanted:
                threading.Thread(target=self._serve, name="viewstack", daemon=True).start()
                self._size += 1
        return min(wanted, self._size)

    def _serve(self) -> None:
        while True:
            self._queue.get()()


pool = cache(ThreadPool)

if hasattr(os, "register_at_fork"):
    # A forked child has the pool and none of its threads.
    os.register_at_fork(after_in_child=pool.cache_clear)


def run_tasks(start: Callable[[], Callable[[int], Iterable[None] | None]], total: int, threads: int) -> None:
    """Each thread gets a function from `start`, and each number below `total` is given to one of those.

    No task is still running when this returns or raises. A long task may yield, and is dropped there after Ctrl-C.
    """
    numbers = count()
    stopped = False

    def work() -> None:
        task = start()
        while not stopped and (number := next(numbers)) < total:
            for _ in task(number) or ():
                if stopped:
                    return

    def join() -> None:
        offers[:] = [offer for offer in offers if not offer.cancel()]
        wait(offers)

    offers = [Future[None]() for _ in range(pool().grow(threads - 1))]
    for offer in offers:
        pool().offer(partial(_fulfil, offer, work))
    try:
        work()
        join()
    except BaseException:
        stopped = True
        join()
        raise
    for offer in offers:
        offer.result()


def _fulfil(offer: Future[None], work: Callable[[], None]) -> None:
    if offer.set_running_or_notify_cancel():
        try:
            work()
        except BaseException as error:
            offer.set_exception(error)
        else:
            offer.set_result(None)
