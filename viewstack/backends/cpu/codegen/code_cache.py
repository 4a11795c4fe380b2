"""Machine code on disk. It is run as it is found, so it is kept only where no other user can write."""

import hashlib
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from viewstack.serde.files import replacing

# A file has one function, of a few kilobytes.
MOST_FILES = 8192


def cached_code(description: str, make: Callable[[], bytes]) -> bytes:
    """A file holds a digest of its key and its code, then the code. One that does not match is replaced."""
    key = hashlib.sha256(description.encode()).digest()
    if (folder := _private_folder()) is None:
        return make()
    path = folder / f"{key.hex()}.kernel"
    with suppress(OSError), open(path, "rb", opener=_open_no_link) as file:
        stored = file.read() if _is_private(os.fstat(file.fileno())) else b""
        if stored[:32] == hashlib.sha256(key + stored[32:]).digest():
            return stored[32:]
    code = make()
    with suppress(OSError):
        _make_room(folder)
    with suppress(OSError):
        path.unlink(missing_ok=True)
        # A file that a crash leaves incomplete fails its digest, so none has to wait for the disk.
        with replacing(path, 0o600, durable=False) as written:
            written.write(hashlib.sha256(key + code).digest() + code)
    return code


@cache
def _make_room(folder: Path) -> None:
    """Once in a process, the oldest files go if there are too many."""
    paths = list(folder.glob("*.kernel"))
    if len(paths) > MOST_FILES:
        for path in sorted(paths, key=lambda path: path.lstat().st_mtime)[: len(paths) - MOST_FILES // 2]:
            path.unlink(missing_ok=True)


def _private_folder() -> Path | None:
    """For a user with no home directory, platformdirs raises, or gives a path that still starts with `~`."""
    with suppress(OSError, RuntimeError, KeyError):
        folder = platformdirs.user_cache_path("viewstack")
        if folder.is_absolute():
            folder.mkdir(0o700, parents=True, exist_ok=True)
            return folder if _is_private(folder.stat()) else None
    return None


def _is_private(status: os.stat_result) -> bool:
    """Windows has no such bits. There the folder is in the user's own profile."""
    if not hasattr(os, "geteuid"):
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _open_no_link(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0))
