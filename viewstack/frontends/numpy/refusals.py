"""What cannot be traced, and the line of the user's code at which that was met."""

import linecache
import traceback
from collections.abc import Iterable
from types import FrameType

from viewstack.errors import ViewError

_LIBRARIES = ("viewstack", "numpy", "scipy", "einops", "opt_einsum", "contextlib")


class TraceError(ViewError, TypeError):
    """The function does something that has no graph."""


def users_line(frames: Iterable[tuple[FrameType, int]] | None = None) -> str:
    """Of frames that go from the innermost out, by default the caller's. It is empty if none is the user's."""
    for frame, number in traceback.walk_stack(None) if frames is None else frames:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES:
            path = frame.f_code.co_filename
            text = linecache.getline(path, number, frame.f_globals).strip()
            return f"{path}:{number}" + f": {text}" * bool(text)
    return ""


def with_users_line(error: ViewError, otherwise: str) -> ViewError:
    where = users_line(reversed(list(traceback.walk_tb(error.__traceback__)))) or otherwise
    return type(error)(f"{error}\n  at {where}").with_traceback(error.__traceback__)
