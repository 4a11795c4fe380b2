"""Strict reading of decoded maps and arrays, with errors that give their place."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

import msgpack

from viewstack.errors import FormatError, LimitError, ShapeError


class Pairs:
    """A map as it was written. Decoders keep only the last of a repeated key, so they are given this as a hook."""

    def __init__(self, items: Sequence[tuple[Any, Any]]) -> None:
        self.items = list(items)


def decode_msgpack(data: bytes | bytearray, what: str) -> Any:
    try:
        # Skipping allocates nothing, and refuses arrays that claim more items than there are.
        skipper = msgpack.Unpacker(max_buffer_size=len(data) + 1)
        skipper.feed(data)
        skipper.skip()
        return msgpack.unpackb(data, object_pairs_hook=Pairs)
    except (ValueError, TypeError, RecursionError, msgpack.UnpackException):  # The pure-Python decoder recurses.
        raise FormatError(f"{what} is cut short or damaged: it is not one whole msgpack value") from None


def mapping(value: object, where: str) -> dict[str, Any]:
    if not isinstance(value, Pairs):
        raise FormatError(f"{where} must be a map of keys to values")
    found: dict[str, Any] = {}
    for key, entry in value.items:
        if not isinstance(key, str) or key in found:
            raise FormatError(
                f"{where} has {'a duplicate key' if key in found else 'a key that is not text'} {key!r:.40}"
            )
        found[key] = entry
    return found


def record(value: object, where: str, *required: str, **defaults: Any) -> dict[str, Any]:
    """A map that has each of the required keys, and no others but those with defaults."""
    found, known = mapping(value, where), [*required, *defaults]
    for key in found:
        if key not in known:
            close = get_close_matches(key[:40].strip().lower(), known, 1)
            hint = f"did you mean {close[0]!r}?" if close else f"its keys are {', '.join(known)}"
            raise FormatError(f"{where} has an unknown key {key!r:.40}: {hint}")
    for key in required:
        if key not in found:
            raise FormatError(f"{where} has no key {key!r}")
    return defaults | found


def array(value: object, what: str, *lengths: int) -> Sequence[Any]:
    if not isinstance(value, list | tuple) or (lengths and len(value) not in lengths):
        count = f" of length {' or '.join(map(str, lengths))}" if lengths else ""
        raise FormatError(f"{what} must be an array{count}")
    return value


def binary_field(value: object, what: str) -> bytes:
    if not isinstance(value, bytes):
        raise FormatError(f"{what} must be bytes")
    return value


def integer(value: object, what: str) -> int:
    if type(value) is not int:
        raise FormatError(f"{what} must be an integer")
    return value


def integers(value: object, what: str, *lengths: int) -> tuple[int, ...]:
    return tuple(integer(entry, f"each item of {what}") for entry in array(value, what, *lengths))


@contextmanager
def located(where: str) -> Iterator[None]:
    """Say where a refusal arose. What would be a bad argument is, in stored data, a bad format."""
    try:
        yield
    except (FormatError, LimitError, ShapeError) as error:
        raise (LimitError if isinstance(error, LimitError) else FormatError)(f"{where}: {error}") from None
