"""Forking while other threads work. They do not exist in the child, so a lock that one held would stay locked."""

import _imp
import functools
import os
import sys
import threading
import time
import traceback
import weakref
from contextlib import ExitStack
from importlib import import_module
from typing import TYPE_CHECKING

# An import that takes longer than this may be waiting for the thread that forks.
_LONGEST_IMPORT_SECONDS = 60


class ForkSafeLock:
    """A reentrant lock that starts afresh in a forked child."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


if TYPE_CHECKING or sys.version_info >= (3, 12):
    cached_property = functools.cached_property
else:

    class cached_property(functools.cached_property):
        """Python 3.11's holds a lock while it computes."""

        def __get__(self, instance, owner=None):
            return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))


_locks: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()
_held_across_the_fork: list[ExitStack] = []


def _before_fork() -> None:
    """LLVM and a half-imported module cannot start afresh, so the fork waits until no other thread is inside them."""
    deadline = time.monotonic() + _LONGEST_IMPORT_SECONDS
    while True:
        with ExitStack() as held:
            if library := getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None):
                held.enter_context(library._lock)
            # No import can begin while this is held.
            _imp.acquire_lock()
            held.callback(_imp.release_lock)
            if not _another_thread_imports_for_us() or time.monotonic() > deadline:
                _held_across_the_fork.append(held.pop_all())
                return
        time.sleep(0.001)


def _another_thread_imports_for_us() -> bool:
    for thread, innermost in sys._current_frames().items():
        modules = {str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(innermost)}
        is_ours = any(module.partition(".")[0] == "viewstack" for module in modules)
        if thread != threading.get_ident() and is_ours and "importlib._bootstrap" in modules:
            return True
    return False


def _after_fork() -> None:
    if _held_across_the_fork:
        _held_across_the_fork.pop().close()


def _in_the_child() -> None:
    _after_fork()
    for lock in _locks:
        lock._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    # The hook that is registered last runs first. That of `logging` takes a lock which many an import needs.
    import_module("logging")
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_the_child)
