"""The public functions that store and read views."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal, TypeAlias

from viewstack import limits
from viewstack.errors import FormatError, LimitError
from viewstack.replacing import replacing
from viewstack.serde import binary, json_reader, json_writer, zyx
from viewstack.serde.fields import located
from viewstack.views.stack import Stack
from viewstack.views.view import View, stack_of

Format: TypeAlias = Literal["msgpack", "json", "zyx"]

_READERS: dict[str, Callable[[bytes], Stack]] = {
    "msgpack": binary.unpack,
    "json": json_reader.unpack,
    "zyx": zyx.unpack,
}
_SUFFIXES: dict[str, Format] = {".json": "json", ".zyx": "zyx"}


def dumps(view: View, format: Format | None = None) -> bytes:
    """The bytes of `view`: msgpack, or readable JSON if `format` is "json". Equal views give equal bytes.

    >>> len(vs.dumps(vs.View.contiguous((3, 224, 224)).T))
    44
    """
    if _known(format) == "zyx":
        raise FormatError("the zyx layout can only be read: write msgpack or json")
    pack = json_writer.pack if format == "json" else binary.pack
    return pack(stack_of(view))


def loads(data: bytes | bytearray | memoryview | str, format: Format | None = None) -> View:
    """The view in `data`, whose `format` is msgpack by default. It is checked, and never run as code.

    >>> vs.loads(vs.dumps(vs.View.contiguous((2, 3)).T))
    View(shape=(3, 2), source_shape=(2, 3), blocks=1)
    """
    read = _READERS[_known(format)]
    if isinstance(data, str) and format == "json":
        data = data.encode(errors="surrogatepass")
    if not isinstance(data, bytes | bytearray | memoryview):
        raise FormatError(f"a view is read from bytes, not {type(data).__name__}")
    if len(data) > limits.FILE_BYTES:
        raise LimitError(f"the view is larger than the limit of {limits.FILE_BYTES} bytes")
    return View(read(bytes(data)))


# A pickle holds `viewstack.loads` and the view's bytes, so it does not depend on where any private class is.
loads.__module__ = "viewstack"


def save(view: View, path: str | os.PathLike[str], format: Format | None = None) -> None:
    """Write `view` to the file `path`. If that fails, any file there is left as it was.

    The default `format` is JSON for the suffix `.json`, and otherwise msgpack.

    >>> vs.save(vs.im2col((1, 3, 8, 8), 3), "patches.json")
    """
    data = dumps(view, format or format_of(path))
    with replacing(path) as file:
        file.write(data)


def load(path: str | os.PathLike[str], format: Format | None = None) -> View:
    """Read a view from the file `path`. By default the suffix chooses the `format`: `.json`, `.zyx`, or else msgpack.

    >>> vs.save(vs.View.contiguous((2, 3)).T, "transposed.view")
    >>> vs.load("transposed.view").shape
    (3, 2)
    """
    with Path(path).open("rb") as file:
        data = file.read(limits.FILE_BYTES + 1)
    with located(os.fspath(path)):
        return loads(data, format or format_of(path))


def format_of(path: str | os.PathLike[str]) -> Format | None:
    return _SUFFIXES.get(Path(path).suffix.lower())


def _known(format: object) -> str:
    if format is not None and (not isinstance(format, str) or format not in _READERS):
        raise FormatError(f"format must be one of {', '.join(_READERS)}, not {format!r:.40}")
    return format or "msgpack"
