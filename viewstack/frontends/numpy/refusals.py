"""What cannot be traced, and the line of the user's code at which that was met."""

import dis
import linecache
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import Any

from viewstack.errors import ViewError
from viewstack.frontends.numpy.state.libraries import is_library, package_of

_LIBRARIES = ("viewstack", "numpy", "scipy", "einops", "opt_einsum", "contextlib")
_PASSING_ON = ("numpy.stand_ins", "numpy.plain_arrays")
PLAIN_TARGET = "make the target with np.zeros_like(x, shape=...), where x is a traced array"


class TraceError(ViewError, TypeError):
    """The function does something that has no graph."""


class PlainArrayError(TraceError):
    """Something that is not traced would have to take a traced value."""


class UnknownLayoutError(TraceError):
    """Whether two arrays share their memory depends on strides that are not known."""


def conversion_advice(frame: FrameType, otherwise: str) -> str:
    """The remedy for the code in this frame, which wants the cells of a traced array."""
    while frame.f_back and str(frame.f_globals.get("__name__")).endswith(_PASSING_ON):
        frame = frame.f_back
    if package_of(frame.f_globals.get("__name__")) == "viewstack":
        return "a size, a shift or the end of a slice cannot depend on data, so index by positions: a[i + np.arange(n)]"
    if not is_users(frame) or is_library(str(frame.f_globals.get("__name__"))):
        return "call that library outside the compiled function"
    running = (each for each in dis.get_instructions(frame.f_code) if each.offset <= frame.f_lasti)
    instruction = max(running, key=lambda each: each.offset)
    if instruction.opname in ("STORE_SUBSCR", "STORE_SLICE"):
        return PLAIN_TARGET
    if instruction.opname in ("BINARY_SUBSCR", "BINARY_SLICE") or instruction.argrepr == "[]":
        return "only a traced array takes a traced index, so pass what is indexed as an argument"
    return otherwise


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
