"""The executor's own process: it answers one client until that client, or its own parent, is gone."""

import os
import select
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from viewstack.backends.cpu.executable import InProcess
from viewstack.backends.executor import Executor
from viewstack.backends.process import channel
from viewstack.backends.process.session import Session, refusal
from viewstack.errors import ViewError

# A frame that pauses for this many seconds counts as cut short.
PATIENCE = 5.0
_WATCH_MILLISECONDS, _LINGER_SECONDS = 200, 0.0005


def work(connection: socket.socket, backend: Callable[[], Executor], parent: int, pid: int) -> None:
    """`pid` is the process that the client knows as the executor."""
    threading.Thread(target=_exit_when_alone, args=(connection, parent), daemon=True).start()
    converse(connection, backend, pid)


def converse(connection: socket.socket, backend: Callable[[], Executor], pid: int) -> None:
    session, incoming = Session(backend, partial(channel.send, connection)), select.poll()
    incoming.register(connection, select.POLLIN)
    with suppress(EOFError, ConnectionError):
        channel.send(connection, {"viewstack": channel.GREETING, "pid": pid})
        while True:
            _linger(incoming)
            try:
                reply = session.answer(*channel.receive(connection, PATIENCE))
            except (ViewError, MemoryError) as error:
                channel.send(connection, refusal(error))
                if isinstance(error, channel.OversizedFrame):
                    channel.skip(connection, error.length, PATIENCE)
            else:
                channel.send(connection, reply)


def _linger(incoming: "select.poll") -> None:
    """The next request often follows at once, and to wake a core that has gone to sleep takes longer than to wait."""
    until = time.monotonic() + _LINGER_SECONDS
    while not incoming.poll(0) and time.monotonic() < until:
        os.sched_yield()


def _exit_when_alone(connection: socket.socket, parent: int) -> None:
    """Even in the middle of a job. A fork of the client may keep the socket open, so the parent is watched too."""
    hang_up = select.poll()
    hang_up.register(connection, select.POLLHUP)
    while os.getppid() == parent and not hang_up.poll(_WATCH_MILLISECONDS):
        pass
    os._exit(0)


def main() -> None:
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.setblocking(True)
    work(connection, InProcess, int(sys.argv[2]), os.getpid())
