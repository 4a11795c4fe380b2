"""A job as msgpack. Its views travel in the format of `dumps`, with their symbols unbound."""

import re
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from typing import cast, get_args

import msgpack
import numpy as np

from viewstack import limits
from viewstack.backends.compiling import compiling
from viewstack.errors import FormatError
from viewstack.graph.job import Boundary, DType, Job, Operand, Operation
from viewstack.serde import binary
from viewstack.serde.fields import array, decode_msgpack, integer, integers, mapping, record

# A larger job is not kept once it has been read.
_CACHED_BYTES = 2**14


@lru_cache(maxsize=256)
def pack_job(job: Job) -> bytes:
    operands = [
        {"view": binary.pack(view), "labels": labels, "bindings": dict(bindings), "fill": fill, "border": border}
        for view, labels, bindings, fill, border in job.operands
    ]
    fields = {
        "op": job.op,
        "operands": operands,
        "labels": job.labels,
        "shape": job.shape,
        "dtype": dtype_text(job.dtype),
    }
    return bytes(msgpack.packb(fields))


def unpack_job(data: object) -> Job:
    if not isinstance(data, bytes):
        raise FormatError("job must be bytes that hold msgpack")
    return (_unpack_job if len(data) <= _CACHED_BYTES else _unpack_job.__wrapped__)(data)


@lru_cache(maxsize=256)
@compiling()
def _unpack_job(data: bytes) -> Job:
    fields = record(decode_msgpack(data, "the job"), "the job", "op", "operands", "labels", "shape", "dtype")
    if fields["op"] not in get_args(Operation):
        raise FormatError(f"op must be one of {', '.join(get_args(Operation))}")
    operands = tuple(map(_operand, array(fields["operands"], "operands", 1, 2, 3)))
    labels, shape = (read_axes(fields[key], f"the job's {key}") for key in ("labels", "shape"))
    return Job(fields["op"], operands, labels, shape, read_dtype(fields["dtype"]))


def read_axes(value: object, what: str) -> tuple[int, ...]:
    limits.check(len(array(value, what)), limits.RANK, f"the length of {what}")
    return integers(value, what)


def dtype_text(dtype: DType) -> str:
    """NumPy's type string, or the name of a number of ml_dtypes, whose type string NumPy cannot read."""
    return dtype.name if dtype.type.__module__ == "ml_dtypes" and dtype.kind != "V" else dtype.str


def read_dtype(text: object) -> DType:
    """A dtype from its `dtype_text`. Object dtypes hold addresses, so they never cross."""
    if isinstance(text, str) and re.fullmatch(r"(b?float|u?int|b?complex)[0-9]\w*", text):
        with suppress(ImportError, AttributeError):
            return cast(DType, np.dtype(getattr(import_module("ml_dtypes"), text)))
        raise FormatError(f"{text!r:.40} is not a type string, nor a dtype of an ml_dtypes that is installed here")
    if isinstance(text, str) and re.fullmatch(r"[<>|][biufcmMSUV][0-9]{1,8}(\[[0-9]{0,9}[a-zA-Z]{1,2}\])?", text):
        try:
            return np.dtype(text)
        except (TypeError, ValueError):
            pass
    raise FormatError(f"{text if isinstance(text, str) else type(text).__name__!r:.40} is not a fixed-size dtype")


def _operand(value: object) -> Operand:
    fields = record(value, "an operand", "view", "labels", bindings=None, fill=b"", border=None)
    if not isinstance(fields["view"], bytes) or not isinstance(fields["fill"], bytes):
        raise FormatError("an operand's view and fill must be bytes")
    given = {} if fields["bindings"] is None else mapping(fields["bindings"], "bindings")
    bindings = tuple((name, integer(number, "a binding")) for name, number in given.items())
    labels = read_axes(fields["labels"], "an operand's labels")
    return Operand(binary.unpack(fields["view"]), labels, bindings, fields["fill"], _border(fields["border"]))


def _border(fields: object) -> Boundary | None:
    match fields:
        case None:
            return None
        case [str(mode), [*widths]]:
            return Boundary(mode, tuple((a, b) for a, b in (integers(pair, "a border's widths", 2) for pair in widths)))
    raise FormatError("a border is a mode and a pair of widths for each axis")
