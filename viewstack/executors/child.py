"""One child process, and what it has been sent."""

import os
import socket
import subprocess
import sys
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

from viewstack.errors import ExecutorError
from viewstack.executors import channel

_START_SECONDS = 60

# A fresh interpreter with the parent's import path. The user's script is never imported, so it needs no guard.
_BOOT = "import sys; sys.path[:] = sys.argv[2:]; from viewstack.executors.worker import main; main()"


class Ledger:
    """The numbers of the objects that the child holds a twin of. It notes when one of them is collected."""

    def __init__(self) -> None:
        self._held: dict[int, weakref.ref[Any]] = {}
        self._gone: deque[int] = deque()

    def add(self, value: Any) -> bool:
        """True if `value` is new to the child."""
        number, gone = value.id, self._gone
        if number in self._held:
            return False
        self._held[number] = weakref.ref(value, lambda _: gone.append(number))
        return True

    def take_gone(self) -> list[int]:
        numbers = [self._gone.popleft() for _ in range(len(self._gone))]
        for number in numbers:
            del self._held[number]
        return numbers


class Child:
    def __init__(self) -> None:
        self.segments, self.constants = Ledger(), Ledger()
        self._parent = os.getpid()
        self._connection, theirs = socket.socketpair()
        with theirs:
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _BOOT, str(theirs.fileno()), *map(str, sys.path)],
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Ctrl-C in a terminal or a notebook is for the parent.
                )
            except OSError as error:
                self._connection.close()
                raise ExecutorError(f"cannot start the executor: {error}") from None
        self.pid = self._process.pid
        self.stop = weakref.finalize(self, _stop, self._process, self._connection, self._parent)
        self.exchange(None, (), _START_SECONDS)

    @property
    def usable(self) -> bool:
        """False once it is stopped, and in a fork of the process that started it."""
        return self.stop.alive and os.getpid() == self._parent

    def exchange(self, request: object, descriptors: Sequence[int], timeout: float | None) -> Any:
        """Send a request, if any, and return the reply. If none comes, the child is stopped."""
        try:
            self._connection.settimeout(timeout)
            if request is not None:
                channel.send(self._connection, request, descriptors)
            return channel.receive(self._connection)[0]
        except BaseException as error:
            # After Ctrl-C too: a late reply must not be taken for the next call's.
            self.stop()
            if isinstance(error, TimeoutError):
                raise ExecutorError(f"the executor did not answer within {timeout} seconds") from None
            if isinstance(error, EOFError | OSError):
                raise ExecutorError(f"the executor died, with status {self._process.returncode}") from None
            raise


def _stop(process: "subprocess.Popen[bytes]", connection: socket.socket, parent: int) -> None:
    connection.close()
    if os.getpid() == parent:
        process.kill()
        process.wait()
