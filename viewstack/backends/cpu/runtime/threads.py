"""Running numbered tasks on several threads. Generated code and NumPy's copies release the GIL."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import cache
from itertools import count
from queue import SimpleQueue


class _Pool:
    """Daemon threads. `ThreadPoolExecutor` refuses work once the main thread ends, while others may still compute."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[tuple[Future[None], Callable[[], None]]] = SimpleQueue()
        self._size = 0

    def offer(self, work: Callable[[], None], copies: int) -> list[Future[None]]:
        """Let threads take up the work. None may, so the caller must do it too."""
        with suppress(RuntimeError):
            while self._size < copies:
                threading.Thread(target=self._serve, name="viewstack", daemon=True).start()
                self._size += 1
        offers: list[Future[None]] = [Future() for _ in range(min(copies, self._size))]
        for offer in offers:
            self._queue.put((offer, work))
        return offers

    def _serve(self) -> None:
        while True:
            _fulfil(*self._queue.get())


def _fulfil(offer: Future[None], work: Callable[[], None]) -> None:
    if offer.set_running_or_notify_cancel():
        try:
            work()
        except BaseException as error:
            offer.set_exception(error)
        else:
            offer.set_result(None)


_pool = cache(_Pool)

if hasattr(os, "register_at_fork"):
    # A forked child has the pool and none of its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)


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
        helpers[:] = [helper for helper in helpers if not helper.cancel()]
        wait(helpers)

    helpers = _pool().offer(work, threads - 1)
    try:
        work()
        join()
    except BaseException:
        stopped = True
        join()
        raise
    for helper in helpers:
        helper.result()
