"""Writing a file so that it appears whole or not at all."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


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
    partial = target.with_name(f".{os.urandom(16).hex()}.partial")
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
        is_of_another = error.filename is not None and os.fspath(error.filename) != os.fspath(partial)
        raise OSError(error.errno, error.strerror, error.filename if is_of_another else os.fspath(path)) from None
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
