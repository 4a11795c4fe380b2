"""The executor that runs graphs in a child process."""

import math
import os
from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from viewstack import errors, limits
from viewstack.backends.arrays import Input, array_of, as_array, as_dtype
from viewstack.backends.cpu.runtime.memory import address_of
from viewstack.backends.executor import Executable, Executor, Signature
from viewstack.backends.process.channel import check_posix
from viewstack.backends.process.link import Link
from viewstack.backends.process.segments import Segment, allocate, segment_of
from viewstack.errors import ExecutorError, ShapeError
from viewstack.expr.declare import as_int
from viewstack.graph.constant import Constant
from viewstack.graph.dtypes import Array
from viewstack.graph.nodes import Graph
from viewstack.graph.wire import dtype_text, pack_graph
from viewstack.locks import ForkSafeLock
from viewstack.views.arguments import items

# Arrays that are not shared cross through one segment. Up to this size it is kept for the next call.
_KEPT_BYTES = 2**28
_ALIGNMENT = 64

_ERRORS = {name: kind for name, kind in vars(errors).items() if isinstance(kind, type)}


class ProcessExecutor(Executor):
    """Runs work in a child process: views cross as msgpack, and arrays through shared memory.

    A call that takes longer than `timeout` seconds, or whose child dies, raises `ExecutorError`. The next call
    starts a new child. Starting and compiling are not counted. Calls from several threads take turns.

    >>> with vs.ProcessExecutor(timeout=60) as worker:
    ...     vs.offsets(vs.View.contiguous(3).flip(0), executor=worker)
    array([2, 1, 0])
    """

    def __init__(self, timeout: float | None = None) -> None:
        self._open(None, timeout)

    @classmethod
    def connect(cls, socket_path: str | os.PathLike[str], timeout: float | None = None) -> Self:
        """An executor on the `viewstack serve` that listens at `socket_path`. `timeout` is as for a child.

        After a failure, the next call connects again.

        >>> import subprocess
        >>> with subprocess.Popen(["viewstack", "serve", "--socket", "jobs"], stdout=subprocess.PIPE) as server:
        ...     ready = server.stdout.readline()
        ...     with vs.ProcessExecutor.connect("jobs") as worker:
        ...         print(vs.offsets(vs.View.contiguous(3), executor=worker))
        ...     server.terminate()
        [0 1 2]
        """
        if not isinstance(socket_path, str | os.PathLike):
            raise ShapeError(f"socket_path must be a path, not {socket_path!r:.80}")
        executor = cls.__new__(cls)
        executor._open(os.fspath(socket_path), timeout)
        return executor

    def _open(self, path: str | None, timeout: float | None) -> None:
        if timeout is not None and not (isinstance(timeout, Real) and 0 < timeout < 1e9):
            raise ShapeError(f"timeout must be a positive number of seconds or None, not {timeout!r:.80}")
        check_posix("a ProcessExecutor")
        self._path, self._timeout = path, timeout
        self._lock = ForkSafeLock()
        self._transit: Segment | None = None
        self._closed = False
        self._link = Link(path)

    @property
    def pid(self) -> int:
        """The process id of the latest child, or of the server.

        >>> with vs.ProcessExecutor() as worker:
        ...     worker.pid > 0
        True
        """
        return self._link.pid

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = float) -> Array:
        """A new array of this `shape` and `dtype` that crosses with no copy, as do its views. It outlives `close`.

        >>> with vs.ProcessExecutor() as worker:
        ...     vs.offsets(vs.View.contiguous(3), executor=worker, out=worker.empty(3, "int64"))
        array([0, 1, 2])
        """
        sizes, kind = tuple(as_int(size, "a size") for size in items(shape, "the shape")), as_dtype(dtype)
        if min(sizes, default=0) < 0:
            raise ShapeError(f"the shape {sizes} has a negative size")
        limits.check_integer(math.prod(filter(None, sizes)) * kind.itemsize, "the size of the array")
        return np.ndarray(sizes, kind, allocate(math.prod(sizes) * kind.itemsize))

    def share(self, x: object) -> Array:
        """A copy of `x` in an array from `empty`.

        >>> with vs.ProcessExecutor() as worker:
        ...     vs.lazy(worker.share([1.0, 2.0]), executor=worker).sum()
        array(3.)
        """
        array = as_array(x)
        shared = self.empty(array.shape, array.dtype)
        shared[...] = array
        return shared

    def close(self) -> None:
        """Stop the child or leave the server, once any call in progress is done. A `with` block ends with this.

        >>> worker = vs.ProcessExecutor()
        >>> worker.close()
        """
        with self._lock:
            self._closed, self._transit = True, None
            self._link.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _compile(self, graph: Graph, signature: Signature, threads: int | None) -> Executable:
        """The child compiles, at the first run."""
        return partial(self._request, pack_graph(graph), {"bindings": dict(graph.bindings), "threads": threads})

    def _request(
        self, packed: bytes, options: dict[str, Any], inputs: Sequence[Input], outputs: Sequence[Array]
    ) -> Sequence[Array]:
        with self._lock:
            if self._closed:
                raise ExecutorError("the executor is closed")
            if not self._link.usable:
                self._link, self._transit = Link(self._path), None
            try:
                reply = self._call(packed, options, inputs, outputs)
            except BaseException:
                # The ledgers may now list what the child never got.
                self._link.stop()
                raise
            finally:
                if self._transit is not None and len(self._transit) > _KEPT_BYTES:
                    self._transit = None
        if "error" not in reply:
            return outputs
        if str(reply.get("message")).startswith("a request has an unknown key 'graph'"):
            raise ExecutorError("the server speaks only protocol 1: restart it with this version of viewstack")
        raise _ERRORS.get(str(reply["error"]), ExecutorError)(reply.get("message"))

    def _call(self, packed: bytes, options: dict[str, Any], inputs: Sequence[Input], outputs: Sequence[Array]) -> Any:
        link = self._link
        sent = [not isinstance(value, Constant) or link.constants.add(value) for value in inputs]
        sources = [_without_repeats(array_of(value)) for value, new in zip(inputs, sent, strict=True) if new]
        twins = self._twins([*sources, *outputs])
        for twin, source in zip(twins, sources, strict=False):
            if twin is not source:
                twin[...] = source
        attach: list[Segment] = []

        def place(twin: Array, shape: tuple[int, ...]) -> dict[str, Any]:
            segment = segment_of(twin)
            assert segment is not None
            if link.segments.add(segment):
                attach.append(segment)
            return {
                "segment": segment.id,
                "offset": address_of(twin) - segment.address if twin.size else 0,
                "dtype": dtype_text(twin.dtype),
                "shape": shape,
                "strides": [stride if size > 1 else 0 for size, stride in zip(twin.shape, twin.strides, strict=True)],
            }

        fields: list[dict[str, Any]] = []
        for value, new in zip(inputs, sent, strict=True):
            array = {"array": place(twins.pop(0), value.shape)} if new else {}
            fields.append({"constant": value.id, **array} if isinstance(value, Constant) else array["array"])
        request = {
            **link.graphs.fields(packed),
            **options,
            "inputs": fields,
            "outputs": [place(twin, twin.shape) for twin in twins],
            "attach": [segment.id for segment in attach],
            "release": {key: getattr(link, key).take_gone() for key in ("segments", "constants", "graphs")},
            "notices": self._timeout is not None,
        }
        reply = link.call(request, [segment.descriptor for segment in attach], self._timeout)
        if "error" in reply:
            link.segments.doubt([segment.id for segment in attach])
            link.constants.doubt([field["constant"] for field in fields if field.keys() == {"constant", "array"}])
            link.graphs.drop(packed)
            return reply
        for out, twin in zip(outputs, twins, strict=True):
            if twin is not out:
                out[...] = twin
        return reply

    def _twins(self, arrays: Sequence[Array]) -> list[Array]:
        """Each array if it is shared, and otherwise an empty one like it in the transit segment."""
        offsets: dict[int, int] = {}
        size = 0
        for k, array in enumerate(arrays):
            if segment_of(array) is None:
                offsets[k] = size
                size += array.nbytes + -array.nbytes % _ALIGNMENT
        if offsets and (self._transit is None or len(self._transit) < size):
            self._transit = allocate(size)
        return [
            np.ndarray(array.shape, array.dtype, self._transit, offsets[k]) if k in offsets else array
            for k, array in enumerate(arrays)
        ]


def _without_repeats(array: Array) -> Array:
    """The array with each broadcast axis cut to one cell, so that the repeats are not copied."""
    if 0 not in array.strides:
        return array
    return array[tuple(slice(1 if stride == 0 else None) for stride in array.strides)]
