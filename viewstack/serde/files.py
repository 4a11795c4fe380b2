"""The public functions that store and read views."""

import copyreg
import os
import shutil
import stat
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal, TypeAlias

from viewstack import limits
from viewstack.errors import FormatError, LimitError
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
copyreg.pickle(View, lambda view: (loads, (dumps(view),)))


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


@contextmanager
def replacing(path: str | os.PathLike[str], mode: int = 0o666, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole. A pipe or a device is written to, never replaced.

    A new file has the `mode`, less the umask. One that replaces another is private until it has that one's access.
    """
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as file:
            yield file
        return
    target = Path(path).resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    mode = 0o600 if target.exists() else mode
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        if target.exists():
            _copy_access(target, partial)
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            partial.unlink()


def _copy_access(old: Path, new: Path) -> None:
    """Its owner and its group where this user may give them, its mode, and its access control list."""
    status = old.stat()
    for owners in ((status.st_uid, -1), (-1, status.st_gid)) if hasattr(os, "chown") else ():
        with suppress(OSError):
            os.chown(new, *owners)
    if new.stat().st_gid == status.st_gid:
        shutil.copystat(old, new)
        os.utime(new)
    else:
        # What the old group was allowed must not pass to another.
        new.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)
