"""Messages over a Unix socket: a 4-byte big-endian length, that much msgpack, and perhaps file descriptors."""

import os
import socket
from collections.abc import Sequence
from typing import Any

import msgpack

from viewstack import limits
from viewstack.jobs.wire import unpack_message

_FRAME_BYTES = 4 * limits.FILE_BYTES
_DESCRIPTORS = 8


def send(connection: socket.socket, message: object, descriptors: Sequence[int] = ()) -> None:
    body = msgpack.packb(message)
    limits.check(len(body), _FRAME_BYTES, "the size of a message in bytes")
    frame = len(body).to_bytes(4, "big") + body
    sent = socket.send_fds(connection, [frame], descriptors) if descriptors else 0
    if sent < len(frame):
        connection.sendall(frame[sent:])


def receive(connection: socket.socket) -> tuple[Any, list[int]]:
    """The next message and its descriptors, which the caller must close. Raises `EOFError` if the peer is gone."""
    start, descriptors, _, _ = socket.recv_fds(connection, 4, _DESCRIPTORS)
    try:
        length = int.from_bytes(start + _read(connection, 4 - len(start)), "big")
        limits.check(length, _FRAME_BYTES, "the size of a message in bytes")
        return unpack_message(_read(connection, length)), descriptors
    except BaseException:
        for descriptor in descriptors:
            os.close(descriptor)
        raise


def _read(connection: socket.socket, size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        if not (piece := connection.recv(size - len(data))):
            raise EOFError
        data += piece
    return data
