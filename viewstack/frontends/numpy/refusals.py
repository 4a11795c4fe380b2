"""What cannot be traced, and the line of the user's code at which that was met."""

import linecache
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import Any

from viewstack.errors import ViewError

_LIBRARIES = ("viewstack", "numpy", "scipy", "einops", "opt_einsum", "contextlib")


class TraceError(ViewError, TypeError):
    """The function does something that has no graph."""


def users_line(frames: Iterable[tuple[FrameType, int]] | None = None) -> str:
    """Of frames that go from the innermost out, by default the caller's. It is empty if none is the user's."""
    for frame, number in traceback.walk_stack(None) if frames is None else frames:
        if is_users(frame):
            return source_line(frame.f_code.co_filename, number, frame.f_globals)
    return ""


def is_users(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES


def source_line(path: str, number: int, scope: dict[str, Any] | None = None) -> str:
    text = linecache.getline(path, number, scope).strip()
    return f"{path}:{number}: {text}" if text else f"{path}:{number}"


def with_users_line(error: ViewError, otherwise: str) -> ViewError:
    """An error that already has a line keeps it."""
    if "\n  at " in str(error):
        return error
    where = users_line(reversed(list(traceback.walk_tb(error.__traceback__)))) or otherwise
    return type(error)(f"{error}\n  at {where}").with_traceback(error.__traceback__)
