"""The basic keys of an array: integers, slices, `None` and `...`, and the box of cells that one names."""

from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from viewstack.errors import ShapeError
from viewstack.expr.core import Dim, Expr
from viewstack.expr.public import HeldDim, is_sympy
from viewstack.views.construct import whole
from viewstack.views.stack import Shape, Stack
from viewstack.views.view import View, stack_of

# For each axis, a start and a stop.
Box: TypeAlias = tuple[tuple[Dim, Dim], ...]


class Slice(NamedTuple):
    """Python's own cannot be hashed before version 3.12."""

    start: Any
    stop: Any
    step: Any


Key: TypeAlias = tuple[Any, ...]
_ALL = Slice(None, None, None)


def basic_key(entries: tuple[Any, ...]) -> Key:
    """One that can be hashed and compared."""
    return tuple([Slice(_dim(e.start), _dim(e.stop), _dim(e.step)) if type(e) is slice else _dim(e) for e in entries])


def _dim(entry: Any) -> Any:
    if type(entry) in (int, Expr) or entry is None or entry is ...:
        return entry
    if issubclass(type(entry), HeldDim):
        return entry.dim
    if is_sympy(entry):
        return entry
    if not hasattr(type(entry), "__index__"):
        raise ShapeError(f"an index must be an integer, not {entry!r:.80}")
    return entry.__index__()


@lru_cache(maxsize=4096)
def indexed(view: Stack, key: Key) -> Stack:
    return stack_of(View(view)[tuple([slice(*entry) if type(entry) is Slice else entry for entry in key])])


class Region(NamedTuple):
    """The cells of a key lie `steps` apart in a `box`. `inner` is the key that takes them from that box."""

    box: Box
    counts: Shape
    steps: tuple[int, ...]
    inner: Key


@lru_cache(maxsize=4096)
def region_of(shape: Shape, key: Key) -> Region | None:
    """Of a key that fits the shape. None if a step is symbolic."""
    at = next((k for k, entry in enumerate(key) if entry is ...), len(key))
    named = sum(entry is not None and entry is not ... for entry in key)
    entries = *key[:at], *[_ALL] * (len(shape) - named), *key[at + 1 :]
    box, counts, steps, inner, sizes = list[tuple[Dim, Dim]](), [], [], list[Any](), iter(shape)
    for entry in entries:
        if entry is None:
            inner.append(None)
            continue
        line = indexed(whole((next(sizes),)), (entry,)).levels[-1]
        count, stride = line.axes[0][:2] if line.axes else (1, 0)
        if not isinstance(stride, int):
            return None
        step, first = max(abs(stride), 1), line.offset + (count - 1) * min(stride, 0)
        box.append((first, first + (count - 1) * step + 1))
        counts.append(count)
        steps.append(step)
        inner.append(Slice(None, None, stride or 1) if line.axes else 0)
    return Region(tuple(box), tuple(counts), tuple(steps), tuple(inner))
