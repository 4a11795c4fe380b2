"""What an executor holds for one client, and its answer to a request. It trusts nothing in one."""

import mmap
import os
from collections.abc import Callable
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np

from viewstack import errors, limits
from viewstack.backends.arrays import Input, new_array
from viewstack.backends.compiling import compiling, listening
from viewstack.backends.executor import Executor, signature_of
from viewstack.backends.overlap import check_distinct_elements
from viewstack.backends.process import segments
from viewstack.errors import ExecutorError, FormatError, LimitError, ViewError
from viewstack.graph.constant import Constant, shared_constant
from viewstack.graph.dtypes import Array
from viewstack.graph.layout import Layout
from viewstack.graph.nodes import Graph
from viewstack.graph.wire import read_axes, read_bindings, read_dtype, unpack_graph
from viewstack.serde.fields import Pairs, array, decode_msgpack, integer, integers, mapping, record

_OPTIONAL_KEYS: dict[str, Any] = {
    "define": None,
    "bindings": None,
    "id": 0,
    "threads": None,
    "attach": (),
    "release": Pairs([]),
    "notices": False,
}
_UPGRADE = (
    "this request is of protocol 1, and the server speaks only protocol 2: "
    "upgrade the client to viewstack 0.3 or later, or send a graph in the place of the job"
)
_KNOWN_REQUESTS, _KNOWN_BYTES = 256, 2**14


class Session:
    """`backend` is called at the first request, since a GPU must not be started before the server forks."""

    def __init__(self, backend: Callable[[], Executor], send: Callable[[object], None] = lambda _: None) -> None:
        self._backend, self._send = cache(backend), send
        self._notices = False
        self._segments: dict[int, mmap.mmap] = {}
        self._constants: dict[int, Constant] = {}
        self._graphs: dict[int, Graph] = {}
        # A loop sends the same requests again. Once checked, they hold until something that is kept here changes.
        self._known: dict[bytes, tuple[int, bool, Callable[[], object]]] = {}
        self._changes = 0

    def answer(self, body: bytes, descriptors: list[int]) -> dict[str, Any]:
        number = None
        try:
            with listening(self._notify):
                if descriptors or (known := self._known.get(body)) is None:
                    request = decode_msgpack(body, "the message")
                    number = integer(mapping(request, "a request").get("id", 0), "id")
                    changes, self._notices = self._changes, mapping(request, "a request").get("notices") is True
                    with compiling():
                        known = number, self._notices, self._prepare(request, descriptors)
                    if changes == self._changes and len(body) <= _KNOWN_BYTES and len(self._known) < _KNOWN_REQUESTS:
                        self._known[body] = known
                number, self._notices, run = known
                run()
        except Exception as error:
            return refusal(error, number)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        return {"id": number}

    def _notify(self, busy: bool) -> None:
        if self._notices:
            self._send({"compiling": busy})

    def _prepare(self, request: object, descriptors: list[int]) -> Callable[[], object]:
        if "job" in mapping(request, "a request"):
            raise FormatError(_UPGRADE)
        fields = record(request, "a request", "graph", "inputs", "outputs", **_OPTIONAL_KEYS)
        self._update(fields, descriptors)
        if (threads := fields["threads"]) is not None and not 1 <= integer(threads, "threads") <= limits.THREADS:
            raise FormatError(f"threads must be from 1 to {limits.THREADS}")
        inputs = [self._input(value) for value in array(fields["inputs"], "inputs")]
        outputs = [self._array(value, "out") for value in array(fields["outputs"], "outputs")]
        graph = self._graph(fields).bound(read_bindings(fields["bindings"]))
        return partial(self._backend()._compile(graph, signature_of(inputs, outputs), threads), inputs, outputs)

    def _graph(self, fields: dict[str, Any]) -> Graph:
        number = integer(fields["graph"], "a graph's number")
        if fields["define"] is not None:
            limits.check(len(self._graphs.keys() | {number}), limits.GRAPHS, "the number of graphs that are kept")
            self._forget()
            self._graphs[number] = unpack_graph(fields["define"])
        if number not in self._graphs:
            raise FormatError(f"graph {number} has not been sent")
        return self._graphs[number]

    def _update(self, fields: dict[str, Any], descriptors: list[int]) -> None:
        released = record(fields["release"], "release", segments=(), constants=(), graphs=())
        for key, held in (("segments", self._segments), ("constants", self._constants), ("graphs", self._graphs)):
            for number in integers(released[key], key):
                self._forget()
                held.pop(number, None)
        attached = integers(fields["attach"], "attach")
        if len(attached) != len(descriptors):
            raise FormatError(f"attach lists {len(attached)} segments, and {len(descriptors)} descriptors arrived")
        for number, descriptor in zip(attached, descriptors, strict=True):
            self._forget()
            self._segments[number] = segments.attach(descriptor)

    def _forget(self) -> None:
        self._known.clear()
        self._changes += 1

    def _input(self, value: object) -> Input:
        if "constant" not in mapping(value, "an input"):
            return self._array(value, "an input")
        fields = record(value, "a constant", "constant", array=None)
        number = integer(fields["constant"], "a constant's number")
        if fields["array"] is not None:
            given = self._array(fields["array"], "a constant")
            kept = new_array(given.shape, given.dtype)
            kept[...] = given
            self._forget()
            self._constants[number] = shared_constant(kept, copy=False)
        if number not in self._constants:
            raise FormatError(f"constant {number} has not been sent")
        return self._constants[number]

    def _array(self, value: object, what: str) -> Array:
        fields = record(value, what, "segment", "offset", "dtype", "shape", "strides")
        shape, strides = (read_axes(fields[key], f"the {key} of {what}") for key in ("shape", "strides"))
        number, offset = (integer(fields[key], f"the {key} of {what}") for key in ("segment", "offset"))
        layout = Layout(read_dtype(fields["dtype"]), shape, strides)
        if number not in self._segments:
            raise FormatError(f"{what} is in segment {number}, which is not attached")
        if len(shape) != len(strides) or min(shape, default=0) < 0:
            raise FormatError(f"{what} has shape {shape} and strides {strides}")
        for bytes_spanned in (prod(filter(None, shape)) * max(layout.dtype.itemsize, 1), *strides):
            limits.check_integer(bytes_spanned, f"the size of {what}")
        (start, stop), segment = layout.reach(), self._segments[number]
        if not -start <= offset <= len(segment) - stop:
            raise FormatError(f"{what} takes bytes {offset + start} to {offset + stop} of a segment of {len(segment)}")
        if what == "out" and prod(shape) * layout.dtype.itemsize > stop - start:
            raise LimitError(f"a result of shape {shape} does not fit in the {stop - start} bytes of out")
        if what == "out":
            check_distinct_elements(shape, strides, layout.dtype.itemsize)
        return np.ndarray(shape, layout.dtype, segment, offset, strides)


def refusal(error: Exception, number: int | None = None) -> dict[str, Any]:
    if isinstance(error, MemoryError):
        error = LimitError("the executor ran out of memory")
    elif not isinstance(error, ViewError):
        error = ExecutorError(f"the executor failed with {type(error).__name__}: {error}")
    kind = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
    return {"id": number, "error": kind.__name__, "message": str(error)[:4096]}
