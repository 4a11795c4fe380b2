"""Frames on a Unix socket: a 4-byte big-endian length, that much msgpack, and perhaps file descriptors."""

import os
import select
import socket
from array import array
from collections.abc import Sequence
from importlib.util import find_spec

import msgpack

from viewstack import limits
from viewstack.errors import ExecutorError, FormatError, LimitError

# The version of the frames and the greeting. Released clients of either protocol accept no other number.
GREETING = 1
FRAME_BYTES = 4 * limits.FILE_BYTES
# The most that Linux passes with one message.
DESCRIPTORS = 253

_PIECE = 2**16


class OversizedFrame(LimitError):
    """The frame's `length` bytes are still to be read."""

    length: int


def check_posix(what: str) -> None:
    if not hasattr(socket, "AF_UNIX") or find_spec("fcntl") is None:
        raise ExecutorError(f"{what} needs a POSIX system, such as Linux or macOS, for its Unix sockets")


def send(connection: socket.socket, message: object, descriptors: Sequence[int] = ()) -> None:
    body = msgpack.packb(message)
    limits.check(len(body), FRAME_BYTES, "the size of a message in bytes")
    limits.check(len(descriptors), DESCRIPTORS, "the number of new shared arrays in one call")
    frame = len(body).to_bytes(4, "big") + body
    # Without this flag, a program that has not ignored SIGPIPE would die with its peer.
    quiet = getattr(socket, "MSG_NOSIGNAL", 0)
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", descriptors))] if descriptors else []
    if (sent := connection.sendmsg([frame], rights, quiet)) < len(frame):
        connection.sendall(frame[sent:], quiet)


def receive(connection: socket.socket, patience: float | None = None) -> tuple[bytes, list[int]]:
    """The next frame's body, and its descriptors for the caller to close. Raises `EOFError` if the peer is gone.

    Once a frame has begun, the peer may pause for no more than `patience` seconds.
    """
    start, descriptors, _, _ = socket.recv_fds(connection, 4, DESCRIPTORS)
    if not start:
        raise EOFError
    try:
        length = int.from_bytes(start + _read(connection, 4 - len(start), patience), "big")
        if length > FRAME_BYTES:
            error = OversizedFrame(f"a frame of {length} bytes is past the limit of {FRAME_BYTES}")
            error.length = length
            raise error
        return bytes(_read(connection, length, patience)), descriptors
    except BaseException:
        for descriptor in descriptors:
            os.close(descriptor)
        raise


def skip(connection: socket.socket, size: int, patience: float) -> None:
    """Drop this many bytes, or as many as come."""
    while size and (piece := _some(connection, size, patience)):
        size -= len(piece)


def _read(connection: socket.socket, size: int, patience: float | None) -> bytearray:
    data = bytearray()
    while len(data) < size:
        if not (piece := _some(connection, size - len(data), patience)):
            raise FormatError(f"the frame is cut short: {size - len(data)} more bytes did not come")
        data += piece
    return data


def _some(connection: socket.socket, most: int, patience: float | None) -> bytes:
    if patience is not None:
        waiter = select.poll()
        waiter.register(connection, select.POLLIN)
        if not waiter.poll(1000 * patience):
            return b""
    return connection.recv(min(most, _PIECE))
