"""The executor's own process: it answers requests on one socket until the other end closes.

A request is `{job, inputs, out, threads, attach, release}`. `attach` numbers the segments whose descriptors come
with it, and `release` names segments and constants to forget. An array is `{segment, offset, dtype, shape, strides}`.
An input may also be `{constant, array}`, and after that `{constant}`. The reply is `{}` or `{error, message}`.
"""

import mmap
import os
import socket
import sys
from contextlib import suppress
from typing import Any

import numpy as np

from viewstack import limits
from viewstack.errors import ExecutorError, FormatError, LimitError, ViewError
from viewstack.executors import channel
from viewstack.jobs.job import Array, Constant, Input
from viewstack.jobs.wire import integers, read_dtype, unpack_job
from viewstack.kernels.cpu.run import run_job
from viewstack.kernels.layout import Layout


class Session:
    """What one client has sent and may refer to again."""

    def __init__(self) -> None:
        self._segments: dict[int, mmap.mmap] = {}
        self._constants: dict[int, Constant] = {}

    def answer(self, request: object, descriptors: list[int]) -> dict[str, str]:
        try:
            self._run(request, descriptors)
        except ViewError as error:
            return _refusal(error)
        except MemoryError:
            return _refusal(LimitError("the executor ran out of memory"))
        except Exception as error:
            return _refusal(ExecutorError(f"the executor failed with {type(error).__name__}: {error}"))
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        return {}

    def _run(self, request: object, descriptors: list[int]) -> None:
        match request:
            case {
                "job": bytes(job),
                "inputs": [*inputs],
                "out": out,
                "threads": int() | None as threads,
                "attach": [*attach],
                "release": {"segments": segments, "constants": constants},
            } if len(attach) == len(descriptors):
                for number in integers(segments):
                    self._segments.pop(number, None)
                for number in integers(constants):
                    self._constants.pop(number, None)
                for number, descriptor in zip(integers(attach), descriptors, strict=True):
                    self._segments[number] = mmap.mmap(descriptor, 0)
                limits.check(threads or 0, limits.THREADS, "the number of threads")
                arrays = [self._input(fields) for fields in inputs]
                run_job(unpack_job(job), arrays, self._array(out), threads)
            case _:
                raise FormatError("a request needs job, inputs, out, threads, attach and release")

    def _input(self, fields: object) -> Input:
        match fields:
            case {"constant": int(number), "array": array}:
                self._constants[number] = Constant(self._array(array).copy())
                return self._constants[number]
            case {"constant": int(number)} if number in self._constants:
                return self._constants[number]
        return self._array(fields)

    def _array(self, fields: Any) -> Array:
        match fields:
            case {"segment": int(number), "offset": int(offset), "dtype": dtype, "shape": shape, "strides": strides}:
                layout = Layout(read_dtype(dtype), integers(shape), integers(strides))
                if number in self._segments and len(layout.shape) == len(layout.strides):
                    start, stop = layout.reach()
                    if -start <= offset <= len(self._segments[number]) - stop:
                        return np.ndarray(layout.shape, layout.dtype, self._segments[number], offset, layout.strides)
        raise FormatError("an array must lie inside an attached segment")


def serve(connection: socket.socket) -> None:
    session = Session()
    with connection, suppress(EOFError, ConnectionError):
        channel.send(connection, {})
        while True:
            channel.send(connection, session.answer(*channel.receive(connection)))


def _refusal(error: ViewError) -> dict[str, str]:
    return {"error": type(error).__name__, "message": str(error)}


def main() -> None:
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.setblocking(True)
    serve(connection)
