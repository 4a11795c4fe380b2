"""The msgpack envelope: a name, a version, the view and a checksum."""

import zlib

import msgpack

from viewstack import limits
from viewstack.errors import FormatError, LimitError
from viewstack.serde import schema
from viewstack.views.stack import Stack

VERSION = 1

# A msgpack array of four, the first of which is the string "viewstack".
_MAGIC = b"\x94\xa9viewstack"


def pack(stack: Stack) -> bytes:
    unsigned: bytes = msgpack.packb(["viewstack", VERSION, schema.encode(stack), bytes(4)])[:-4]
    limits.check(len(unsigned) + 4, limits.FILE_BYTES, "the size of the view in bytes")
    return unsigned + _checksum(unsigned)


def unpack(data: bytes) -> Stack:
    if not data.startswith(_MAGIC):
        raise FormatError("not a viewstack view" if data else "not a viewstack view: there are no bytes")
    if len(data) > limits.FILE_BYTES:
        raise LimitError(f"the view is larger than the limit of {limits.FILE_BYTES} bytes")
    try:
        _, version, body, checksum = msgpack.unpackb(data)
    except (ValueError, TypeError, msgpack.UnpackException):
        raise FormatError("the view is cut short or damaged: it is not one whole msgpack value") from None
    if type(version) is int and version > VERSION:
        raise FormatError(f"the view has format version {version}, and this reads up to {VERSION}: upgrade viewstack")
    if checksum != _checksum(data[:-4]):
        raise FormatError("the view is damaged: its checksum does not match")
    if type(version) is not int or version != VERSION:
        raise FormatError("the view has no valid format version")
    return schema.decode(body)


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "big")
