"""An executor on a Unix socket. Each client gets a process of its own, so none can stall or crash another."""

import errno
import multiprocessing
import os
import signal
import socket
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from viewstack import limits
from viewstack.backends.executor import Executor
from viewstack.backends.process import channel
from viewstack.backends.process.session import refusal
from viewstack.backends.process.worker import work
from viewstack.errors import LimitError

_REAP_SECONDS = 0.5


def serve(path: str, backend: Callable[[], Executor], ready: Callable[[], None]) -> None:
    """Serve until an exception such as `KeyboardInterrupt`, then stop the workers and remove the socket."""
    with _listening(path) as listener:
        listener.settimeout(_REAP_SECONDS)
        try:
            ready()
            while True:
                multiprocessing.active_children()  # Reaps those that have ended.
                with suppress(TimeoutError, ConnectionError), listener.accept()[0] as connection:
                    _admit(connection, listener, backend)
        finally:
            for worker in multiprocessing.active_children():
                worker.kill()
                worker.join()


def _admit(connection: socket.socket, listener: socket.socket, backend: Callable[[], Executor]) -> None:
    server = os.getpid()

    def main() -> None:
        listener.close()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        connection.setblocking(True)
        work(connection, backend, server, server)

    try:
        limits.check(len(multiprocessing.active_children()) + 1, limits.CLIENTS, "the number of clients")
        # This process has run no kernel and so started no thread, which makes a fork safe as well as quick.
        multiprocessing.get_context("fork").Process(target=main).start()
    except LimitError as error:
        channel.send(connection, refusal(error))
    except OSError as error:
        channel.send(connection, refusal(LimitError(f"cannot start a worker: {error.strerror}")))


@contextmanager
def _listening(path: str) -> Iterator[socket.socket]:
    _remove_if_stale(path)
    with socket.socket(socket.AF_UNIX) as listener:
        # The socket is private from the moment it exists.
        mask = os.umask(0o177)
        try:
            listener.bind(path)
        finally:
            os.umask(mask)
        own = os.lstat(path)
        try:
            listener.listen()
            yield listener
        finally:
            with suppress(OSError):
                if os.path.samestat(own, os.lstat(path)):
                    os.unlink(path)


def _remove_if_stale(path: str) -> None:
    """A server that was killed leaves its socket behind. Anything else at the path is someone's, and stays."""
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(os.lstat(path).st_mode):
        raise FileExistsError(errno.EEXIST, "it exists and is not a socket", path)
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(path) != errno.ECONNREFUSED:
            raise FileExistsError(errno.EADDRINUSE, "another server is using it", path)
    os.unlink(path)
