"""The public functions that store and read views."""

import os
import shutil
import uuid
from pathlib import Path

from viewstack import limits
from viewstack.errors import FormatError, LimitError
from viewstack.serde import binary
from viewstack.views.view import View, stack_of


def dumps(view: View) -> bytes:
    """The view as versioned msgpack. Equal views give equal bytes."""
    return binary.pack(stack_of(view))


def loads(data: bytes | bytearray | memoryview) -> View:
    """The view that `dumps` gave `data` for. It is checked, and never run as code."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise FormatError(f"a view is read from bytes, not {type(data).__name__}")
    return View(binary.unpack(bytes(data)))


def save(view: View, path: str | os.PathLike[str]) -> None:
    """Write the view to a file. If that fails, any file already there is left as it was."""
    data = dumps(view)
    target = Path(path).resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> View:
    """Read a file that `save` wrote."""
    with Path(path).open("rb") as file:
        data = file.read(limits.FILE_BYTES + 1)
    try:
        return loads(data)
    except (FormatError, LimitError) as error:
        raise type(error)(f"{os.fspath(path)}: {error}") from None
