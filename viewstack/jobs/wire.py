"""A job as msgpack. Its views travel in the format of `dumps`, with their symbols unbound."""

import re
from functools import lru_cache
from typing import Any, get_args

import msgpack
import numpy as np

from viewstack.errors import FormatError
from viewstack.jobs.job import Border, DType, Job, Operand, Operation
from viewstack.serde import binary


@lru_cache(maxsize=256)
def pack_job(job: Job) -> bytes:
    operands = [
        {"view": binary.pack(view), "labels": labels, "bindings": dict(bindings), "fill": fill, "border": border}
        for view, labels, bindings, fill, border in job.operands
    ]
    fields = {"op": job.op, "operands": operands, "labels": job.labels, "shape": job.shape, "dtype": job.dtype.str}
    return bytes(msgpack.packb(fields))


@lru_cache(maxsize=256)
def unpack_job(data: bytes) -> Job:
    match unpack_message(data):
        case {"op": op, "operands": [*operands], "labels": labels, "shape": shape, "dtype": dtype}:
            if op in get_args(Operation):
                return Job(op, tuple(map(_operand, operands)), integers(labels), integers(shape), read_dtype(dtype))
    raise FormatError("a job needs a known op, operands, labels, a shape and a dtype")


def unpack_message(data: bytes | bytearray) -> Any:
    try:
        return msgpack.unpackb(data)
    except (ValueError, TypeError, msgpack.UnpackException):
        raise FormatError("a message is not one whole msgpack value") from None


def integers(value: object) -> tuple[int, ...]:
    if not isinstance(value, list) or any(type(entry) is not int for entry in value):
        raise FormatError("expected an array of integers")
    return tuple(value)


def read_dtype(text: object) -> DType:
    """A dtype from its `str`. Object dtypes hold addresses, so they never cross."""
    if isinstance(text, str) and re.fullmatch(r"[<>|][biufcmMSUV]\d{1,9}(\[\w+\])?", text):
        try:
            return np.dtype(text)
        except (TypeError, ValueError):
            pass
    raise FormatError(f"{text!r:.40} is not a fixed-size dtype")


def _operand(fields: object) -> Operand:
    match fields:
        case {"view": bytes(view), "labels": labels, "bindings": dict(bindings), "fill": bytes(fill), **rest}:
            values = tuple(zip(bindings, integers(list(bindings.values())), strict=True))
            return Operand(binary.unpack(view), integers(labels), values, fill, _border(rest.get("border")))
    raise FormatError("an operand needs a view, labels, bindings and a fill")


def _border(fields: object) -> Border | None:
    match fields:
        case None:
            return None
        case [str(mode), [*widths]] if all(len(integers(pair)) == 2 for pair in widths):
            return Border(mode, tuple((before, after) for before, after in map(integers, widths)))
    raise FormatError("a border is a mode and a pair of widths for each axis")
