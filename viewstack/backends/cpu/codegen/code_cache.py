"""Machine code and modules on disk. They are run as found, so are kept only where no other user can write."""

import hashlib
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

import platformdirs
import xxhash

from viewstack.replacing import replacing

CODE_SUFFIX = "kernel"
# Of each kind. A file has one function or one module, in a few kilobytes.
MOST_FILES = 8192
_OF_THIS_PROCESS = os.urandom(16).hex()


def key_of(*description: object) -> str:
    """The name of what is made from this description, by these versions."""
    versions = [import_module(name).__version__ for name in ("viewstack", "llvmlite", "numpy")]
    return hashlib.sha256(repr((versions, description)).encode()).hexdigest()


def source_digest() -> str:
    """Of viewstack's own code, which a checkout changes without a new version.

    If that has changed since this process imported it, the process may run a mixture. Its digest is then its own.
    """
    package = import_module("viewstack")
    with suppress(OSError):
        paths = _sources(os.path.dirname(str(package.__file__)))
        if all(os.stat(path).st_ctime_ns < package._IMPORTED_AT for path in paths):
            return _digest_of_files(paths)
    return _OF_THIS_PROCESS


@cache
def _sources(package: str) -> tuple[str, ...]:
    found = (os.path.join(folder, name) for folder, _, names in os.walk(package) for name in names)
    return tuple(sorted(path for path in found if path.endswith(".py")))


@cache
def _digest_of_files(paths: tuple[str, ...]) -> str:
    digest = xxhash.xxh3_128()
    for path in paths:
        with open(path, "rb") as file:
            digest.update(file.read())
    return str(digest.hexdigest())


def cached_code(key: str, make: Callable[[], bytes]) -> bytes:
    code = read(key, CODE_SUFFIX)
    if code is None:
        code = make()
        write(key, CODE_SUFFIX, code)
    return code


def read(key: str, suffix: str) -> bytes | None:
    """A file holds a digest of its name and its content, and then that content. None unless they match."""
    if (folder := _private_folder()) is not None:
        with suppress(OSError), open(folder / f"{key}.{suffix}", "rb", opener=_open_no_link) as file:
            stored = file.read() if _is_private(os.fstat(file.fileno())) else b""
            if stored[:32] == _digest(key, suffix, stored[32:]):
                return stored[32:]
    return None


def write(key: str, suffix: str, content: bytes) -> None:
    """It does nothing where it cannot."""
    if (folder := _private_folder()) is None:
        return
    with suppress(OSError):
        _make_room(folder, suffix)
    with suppress(OSError):
        path = folder / f"{key}.{suffix}"
        path.unlink(missing_ok=True)
        # A file that a crash leaves incomplete fails its digest, so none has to wait for the disk.
        with replacing(path, 0o600, durable=False) as file:
            file.write(_digest(key, suffix, content) + content)


def _digest(key: str, suffix: str, content: bytes) -> bytes:
    return hashlib.sha256(f"{key}.{suffix}".encode() + content).digest()


@cache
def _make_room(folder: Path, suffix: str) -> None:
    """Once in a process, the oldest files go if there are too many."""
    paths = list(folder.glob(f"*.{suffix}"))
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
