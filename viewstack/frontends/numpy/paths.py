"""A view of an array is a path of moves from its memory. A read follows the path, and a write goes back along it."""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

from viewstack.expr.core import product
from viewstack.frontends.numpy.keys import Key, Slice, indexed, region_of
from viewstack.frontends.numpy.memory import Memory
from viewstack.frontends.numpy.recording import Cells, Recording
from viewstack.graph.fusion.operands import is_in_order
from viewstack.views.analysis.inversion import invert
from viewstack.views.construct import whole
from viewstack.views.stack import Shape, Stack
from viewstack.views.view import View, stack_of

# A basic key, or any other movement op.
Move: TypeAlias = Key | Callable[[View], View]
Path: TypeAlias = tuple[Move, ...]


def followed(view: Stack, path: Path) -> Stack:
    for move in path:
        view = indexed(view, move) if isinstance(move, tuple) else stack_of(move(View(view)))
    return view


def read(memory: Memory, path: Path) -> Cells:
    key = path[0] if path and memory.is_in_pieces else None
    region = region_of(memory.shape, key) if isinstance(key, tuple) else None
    if (
        region is None
        or 0 in region.counts
        or any(step > 1 and not isinstance(n, int) for step, n in zip(region.steps, region.counts, strict=True))
    ):
        cells = memory.cells()
    else:
        cells, path = memory.read(region.box), (region.inner, *path[1:])
    return cells._replace(view=followed(cells.view, path)) if path else cells


def write(recording: Recording, memory: Memory, path: Path, cells: Cells) -> None:
    """The cells have the shape that the path leads to."""
    if 0 in cells.view.shape:
        return
    if not path:
        memory.replace(cells)
        return
    before, move = path[:-1], path[-1]
    if not isinstance(move, tuple):
        view = followed(whole(followed(whole(memory.shape), before).shape), (move,))
        write(recording, memory, before, cells._replace(view=_undone(recording, view, cells.view)))
    elif before:
        part = Memory(recording, read(memory, before))
        write(recording, part, (move,), cells)
        write(recording, memory, before, part.cells())
    elif (region := region_of(memory.shape, move)) is None:
        raise recording.refuse("a symbolic step", "give the input a fixed size")
    else:
        memory.write(region, cells._replace(view=_ascending(cells.view, region.inner, region.counts)))


@lru_cache(maxsize=4096)
def _ascending(view: Stack, inner: Key, counts: Shape) -> Stack:
    """The cells that a key takes, in the order of their places and with an axis for each of the array's."""
    kept = (entry for entry in inner if entry != 0)
    forwards = tuple(Slice(None, None, -1 if entry is not None and entry.step < 0 else None) for entry in kept)
    view = indexed(view, forwards)
    return view if view.shape == counts else stack_of(View(view).reshape(counts))


def _undone(recording: Recording, move: Stack, view: Stack) -> Stack:
    """The view's cells, in the places that the move takes them from."""
    if is_in_order(move):
        return stack_of(View(view).reshape(move.source))
    inverse = invert(move) if product(move.shape) == product(move.source) else None
    if inverse is None or inverse.padded:
        raise recording.refuse("a write through this view", "write to the array that it is a view of")
    return stack_of(View(view).then(View(inverse)))
