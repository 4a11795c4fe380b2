"""Marks the time that goes into lowering and compiling, which an executor's timeout leaves out."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from viewstack.locks import ForkSafeLock

_lock = ForkSafeLock()
_listeners: list[Callable[[bool], None]] = []
_depth = 0


@contextmanager
def listening(listener: Callable[[bool], None]) -> Iterator[None]:
    """`listener` gets True when this process begins to compile, on any thread, and False when it has ended."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextmanager
def compiling() -> Iterator[None]:
    _step(1)
    try:
        yield
    finally:
        _step(-1)


def _step(change: int) -> None:
    global _depth
    if _listeners:
        with _lock:
            _depth += change
            if _depth == (change > 0):
                for listener in _listeners:
                    listener(change > 0)
