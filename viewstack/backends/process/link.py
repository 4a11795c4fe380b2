"""One connection to an executor, and what has been sent over it."""

import os
import socket
import subprocess
import sys
import time
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import count
from typing import Any

from viewstack.backends.process import channel
from viewstack.errors import ExecutorError, ViewError
from viewstack.serde.fields import decode_msgpack, mapping

# The bound on starting, and on all the compiling of one call that has a shorter timeout.
_START_SECONDS = 120
_KEPT_GRAPHS = 512

# A fresh interpreter with the parent's import path. The user's script is never imported, so it needs no guard.
_BOOT = "import sys; sys.path[:] = sys.argv[3:]; from viewstack.backends.process.worker import main; main()"


class Ledger:
    """The numbers of the objects that the executor holds a twin of. It notes when one of them is collected."""

    def __init__(self) -> None:
        self._held: dict[int, weakref.ref[Any]] = {}
        self._gone: deque[int] = deque()

    def add(self, value: Any) -> bool:
        """True if `value` is new to the executor."""
        number, gone = value.id, self._gone
        if number in self._held:
            return False
        self._held[number] = weakref.ref(value, lambda _: gone.append(number))
        return True

    def take_gone(self) -> list[int]:
        numbers = [self._gone.popleft() for _ in range(len(self._gone))]
        for number in numbers:
            # One that was doubted may have been added again for this very request.
            if number in self._held and self._held[number]() is None:
                del self._held[number]
        return numbers

    def doubt(self, numbers: Sequence[int]) -> None:
        """These came with a request that was refused, so they are released, and sent again when next needed."""
        for number in numbers:
            del self._held[number]
            self._gone.append(number)


class SentGraphs:
    """The numbers of the graphs that the executor holds, by their bytes, the least recently used first."""

    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}
        self._unused = count()
        self._gone: list[int] = []

    def fields(self, packed: bytes) -> dict[str, Any]:
        """Those of a request that runs the graph."""
        known = self._numbers.pop(packed, None)
        self._numbers[packed] = next(self._unused) if known is None else known
        if len(self._numbers) > _KEPT_GRAPHS:
            self.drop(next(iter(self._numbers)))
        return {"graph": self._numbers[packed], "define": packed} if known is None else {"graph": known}

    def drop(self, packed: bytes) -> None:
        self._gone.append(self._numbers.pop(packed))

    def take_gone(self) -> list[int]:
        gone, self._gone = self._gone, []
        return gone


class Link:
    """To a new child process, or to the server at `path`."""

    def __init__(self, path: str | None) -> None:
        self.segments, self.constants, self.graphs = Ledger(), Ledger(), SentGraphs()
        self._owner = os.getpid()
        self._process: subprocess.Popen[bytes] | None
        self._connection, self._process = _start_child() if path is None else (_connect(path), None)
        self.stop = weakref.finalize(self, _stop, self._connection, self._process, self._owner)
        greeting = self.call(None, (), _START_SECONDS)
        if greeting.get("viewstack") != channel.GREETING:
            self.stop()
            cause = greeting.get("message", "its greeting is of another version: upgrade the older side")
            raise ExecutorError(f"the executor refused the connection: {cause}")
        self.pid: int = greeting.get("pid", 0)

    @property
    def usable(self) -> bool:
        """False once it is stopped, and in a fork of the process that made it."""
        return self.stop.alive and os.getpid() == self._owner

    def call(self, request: object, descriptors: Sequence[int], timeout: float | None) -> dict[str, Any]:
        """The reply to a request, or with None the next message. If none comes, the link is stopped."""
        # The seconds for the job, and for compiling.
        allowed = None if timeout is None else (timeout, max(timeout, _START_SECONDS))
        spent, compiling = [0.0, 0.0], False
        try:
            self._wait_at_most(timeout)
            if request is not None:
                channel.send(self._connection, request, descriptors)
            while True:
                start, message = time.monotonic(), self._receive()
                if allowed is None or "compiling" not in message:
                    return message
                spent[compiling] += time.monotonic() - start
                compiling = bool(message["compiling"])
                # A message that is already there counts as in time, however late this process looks.
                self._wait_at_most(max(allowed[compiling] - spent[compiling], 1e-6))
        except BaseException as error:
            # After Ctrl-C too: a late reply must not be taken for the next call's.
            self.stop()
            if isinstance(error, TimeoutError) and allowed:
                task = "finish compiling" if compiling else "answer"
                raise ExecutorError(f"the executor did not {task} within {allowed[compiling]} seconds") from None
            if isinstance(error, EOFError | OSError):
                status = "or was stopped" if self._process is None else f"with status {self._process.returncode}"
                raise ExecutorError(f"the executor died {status}") from None
            if isinstance(error, ViewError):
                raise ExecutorError(f"the exchange with the executor broke down: {error}") from None
            raise

    def _wait_at_most(self, seconds: float | None) -> None:
        if self._connection.gettimeout() != seconds:
            self._connection.settimeout(seconds)

    def _receive(self) -> dict[str, Any]:
        body, unasked = channel.receive(self._connection)
        for descriptor in unasked:
            os.close(descriptor)
        return mapping(decode_msgpack(body, "the reply"), "a reply")


def _start_child() -> tuple[socket.socket, "subprocess.Popen[bytes]"]:
    try:
        ours, theirs = socket.socketpair()
        with theirs, ExitStack() as undo:
            undo.enter_context(ours)
            process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, str(theirs.fileno()), str(os.getpid()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C in a terminal or a notebook is for the parent.
            )
            undo.pop_all()
    except OSError as error:
        raise ExecutorError(f"cannot start the executor: {error}") from None
    return ours, process


def _connect(path: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(_START_SECONDS)
        connection.connect(path)
    except OSError as error:
        connection.close()
        raise ExecutorError(f"cannot connect to {path}: {error.strerror or error}") from None
    return connection


def _stop(connection: socket.socket, process: "subprocess.Popen[bytes] | None", owner: int) -> None:
    with connection:
        if os.getpid() == owner:
            if process is not None:
                process.kill()
                process.wait()
            # A fork of this process may hold the socket too, and closing would then not hang up.
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
