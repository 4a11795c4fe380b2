"""The thread pool. Generated code releases the GIL."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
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
