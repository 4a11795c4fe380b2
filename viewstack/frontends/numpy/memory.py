"""What an array and its views share. A write replaces one piece of it, and records nothing until that is read."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from viewstack.expr.core import Dim, product
from viewstack.expr.walk import typical
from viewstack.frontends.numpy.keys import Box, Region
from viewstack.frontends.numpy.recording import Cells, Recording
from viewstack.frontends.numpy.refusals import UnknownLayoutError, users_line
from viewstack.frontends.numpy.steps import Step
from viewstack.graph.nodes import Node
from viewstack.views.construct import whole
from viewstack.views.stack import Shape, Stack
from viewstack.views.view import View, stack_of

# For each of the first axes, the terms and the offset that `View.affine` takes.
_Spans: TypeAlias = tuple[tuple[tuple[tuple[Dim, int], ...], Dim], ...]
# What is put together from more pieces than these takes their place.
_FEW_PIECES = 8


class _Piece(NamedTuple):
    """A box of the memory. Its cells lie in those of a box `around` it."""

    box: Box
    around: Box
    cells: Cells

    def within(self, box: Box) -> Cells:
        if box == self.around:
            return self.cells
        return Cells(self.cells.value, _cut(self.cells.view, self.around, box), self.cells.dtype)


@dataclass
class _Kin:
    """Memories that may be one, as when NumPy's reshape makes a view or a copy by how the cells lie."""

    writes: int = 0
    last_write: str = ""


class _UndecidedError(Exception):
    """How two boxes lie depends on the sizes."""


class Memory:
    """If it `is_row_major`, NumPy's array would surely be so."""

    __slots__ = (
        "_kin",
        "_parts",
        "_pieces",
        "_recording",
        "_seen",
        "_whole",
        "_writes",
        "_written",
        "is_row_major",
        "shape",
    )

    def __init__(self, recording: Recording, cells: Cells) -> None:
        self._recording, self.shape, self._writes = recording, cells.view.shape, 0
        self.is_row_major = len(self.shape) < 2
        # It has all its cells as one, or pieces that cover it once between them, or both.
        self._whole: Cells | None = cells
        self._pieces: list[_Piece] = []
        # What has been read of the pieces since the last write. Two masks are the same only if their cells are.
        self._parts: dict[Box, Cells] | None = None
        self._kin: _Kin | None = None
        self._seen = 0
        self._written: tuple[Box, ...] | None = ()

    @property
    def version(self) -> int:
        """The number of its writes."""
        return self._writes

    @property
    def root(self) -> "Memory":
        return self

    @property
    def is_in_pieces(self) -> bool:
        return self._whole is None or self._parts is not None

    @property
    def has_kin(self) -> bool:
        return self.root._kin is not None

    def may_be(self, other: "Memory") -> None:
        """From now on a write to either leaves the other's cells unknown."""
        other = other.root
        self._kin = other._kin = other._kin or _Kin()
        self._seen = other._seen

    def check_known(self) -> None:
        if self._kin is not None and self._seen != self._kin.writes:
            raise self._recording.refuse(
                f"an array that may or may not have seen the write at {self._kin.last_write}",
                "NumPy's reshape is a view only of some layouts, so make the array row-major first, with .copy()",
                UnknownLayoutError,
            )

    def cells(self) -> Cells:
        self.check_known()
        if self._whole is None:
            self._whole = self._joined(self._box, [(piece.box, piece) for piece in self._pieces])
        return self._whole

    def read(self, box: Box) -> Cells:
        """Of a box that has cells. Most of the memory is read from all of it, so that a stencil has one source."""
        self.check_known()
        if not self.is_in_pieces:
            return self._find(box)
        self._parts = self._parts or {}
        if box not in self._parts:
            self._parts[box] = self._find(box)
        return self._parts[box]

    def _find(self, box: Box) -> Cells:
        if self._whole is None:
            with suppress(_UndecidedError):
                found = [(common, self._pieces[k]) for k, common in self._overlaps(box)]
                if len(found) == 1 and (found[0][1].box == box or not self._is_most(box)):
                    return found[0][1].within(box)
                if not self._is_most(box):
                    cells = self._joined(box, found)
                    if len(found) > _FEW_PIECES:
                        self._put(box, cells)
                    return cells
        return _Piece(self._box, self._box, self.cells()).within(box)

    def replace(self, cells: Cells) -> None:
        self._note_write()
        self._whole, self._pieces, self._written = cells, [], None

    def write(self, region: Region, cells: Cells) -> None:
        """The cells have the region's counts as their shape."""
        box, written = region.box, self._written
        if region.counts == self.shape:
            self.replace(cells)
        elif any(step > 1 for step in region.steps):
            self.replace(self._interleaved(region, cells))
        else:
            self._note_write()
            # A loop that keeps writing the inside of an array then leaves its edges where they first were.
            if self._whole is not None and not (self._is_most(box) and any(piece.box == box for piece in self._pieces)):
                self._pieces = [_Piece(self._box, self._box, self._whole)]
            try:
                self._put(box, cells)
            except _UndecidedError:
                self._pieces = [_Piece(self._box, self._box, self.cells())]
                self._put(box, cells)
            self._whole = None
        if written is not None and box not in written:
            written = (*written, box) if len(written) < _FEW_PIECES else None
        self._written = written

    def few_written(self) -> tuple[Box, ...] | None:
        """The boxes that hold all of its writes, if those are few and small."""
        if self._written is None or 4 * typical(sum(map(_volume, self._written))) > typical(product(self.shape)):
            return None
        return self._written

    def _note_write(self) -> None:
        self.check_known()
        self._writes, self._parts = self._writes + 1, None
        if self._kin is not None:
            self._kin.writes = self._seen = self._seen + 1
            self._kin.last_write = users_line()

    @property
    def _box(self) -> Box:
        return tuple([(0, size) for size in self.shape])

    def _is_most(self, box: Box) -> bool:
        return _is_most(box, self.shape)

    def _put(self, box: Box, cells: Cells) -> None:
        for position, common in self._overlaps(box):
            old = self._pieces.pop(position)
            self._pieces += (old._replace(box=rest) for rest in _without(old.box, common))
        self._pieces.append(_Piece(box, box, cells))

    def _overlaps(self, box: Box) -> list[tuple[int, Box]]:
        """The positions of the pieces that a box meets, from the newest, with what they have in common."""
        if len(self._pieces) == 1:
            return [(0, box)]
        found, left = [], _volume(box)
        for position in reversed(range(len(self._pieces))):
            common = self._common(self._pieces[position].box, box)
            if common is not None:
                found.append((position, common))
                left -= _volume(common)
                if left == 0:
                    break
        return found

    def _common(self, box: Box, other: Box) -> Box | None:
        if not self._recording.conditions.symbols:
            return _common_numbers(box, other)
        spans = list(zip(box, other, strict=True))
        if any(self._proves(start - end) or self._proves(first - stop) for (start, stop), (first, end) in spans):
            return None
        common = tuple(
            (self._sorted(start, first)[1], self._sorted(stop, end)[0]) for (start, stop), (first, end) in spans
        )
        if not all(self._proves(stop - start) for start, stop in common):
            raise _UndecidedError
        return common

    def _sorted(self, a: Dim, b: Dim) -> tuple[Dim, Dim]:
        if self._proves(b - a):
            return a, b
        if self._proves(a - b):
            return b, a
        raise _UndecidedError

    def _proves(self, value: Dim) -> bool:
        return value >= 0 if isinstance(value, int) else self._recording.conditions.facts.proves(value)

    def _joined(self, box: Box, parts: Sequence[tuple[Box, _Piece]]) -> Cells:
        target = _Piece(box, box, Cells(0, whole(_shape_of(box)), parts[0][1].cells.dtype))
        ordered = sorted(
            parts, key=lambda part: [start if type(start) is int else typical(start) for start, _ in part[0]]
        )
        return pieced(
            self._recording, [(target.within(common).view, piece.within(common)) for common, piece in ordered]
        )

    def _interleaved(self, region: Region, cells: Cells) -> Cells:
        """A value with these cells, and the old ones before, after and between them."""
        old, all_cells, pieces = self.cells(), whole(self.shape), []
        chosen: _Spans = ()
        for size, (first, stop), count, step in zip(self.shape, region.box, region.counts, region.steps, strict=True):
            self._recording.require(count - (step > 1))
            before, after, between = ((first, 1),), ((size - stop, 1),), ((count - 1, step), (step - 1, 1))
            for terms, start in ((before, 0), (after, stop), (between, first + 1)):
                if all(extent != 0 for extent, _ in terms):
                    spans = *chosen, (terms, start)
                    pieces.append((_within(all_cells, spans), old._replace(view=_within(old.view, spans))))
            chosen = *chosen, (((count, step),), first)
        return pieced(self._recording, [(_within(all_cells, chosen), cells), *pieces])


class Picked(Memory):
    """What NumPy gives as a view, at an index that is data. It reads and writes the `source` by these functions."""

    __slots__ = ("_read", "_source", "_write")

    def __init__(
        self, recording: Recording, source: Memory, read: Callable[[], Cells], write: Callable[[Cells], None]
    ) -> None:
        self._source, self._read, self._write = source, read, write
        super().__init__(recording, read())
        self.is_row_major = False

    @property
    def version(self) -> int:
        return self._source.version

    @property
    def root(self) -> Memory:
        return self._source.root

    def cells(self) -> Cells:
        return self._read()

    def replace(self, cells: Cells) -> None:
        self._write(cells)

    def write(self, region: Region, cells: Cells) -> None:
        changed = Memory(self._recording, self._read())
        changed.write(region, cells)
        self._write(changed.cells())


def pieced(recording: Recording, pieces: Sequence[tuple[Stack, Cells]]) -> Cells:
    """The value in which each of these views, which cover it once between them, holds the cells beside it."""
    dtype = pieces[0][1].dtype
    real = tuple(piece for piece in pieces if 0 not in piece[0].shape) or pieces[:1]
    key = dtype, *[(view, cells.view) for view, cells in real]
    if recording.replays is not None and key in recording.replays:
        form = recording.replays[key]
        return Cells(recording.add(Step(form, tuple([cells.value for _, cells in real]))), form.whole, dtype)
    nodes = (Node(Cells(0, view, dtype).operand(), dtype, (cells.operand(),)) for view, cells in real)
    with recording.logging() as log:
        joined = recording.write(dtype, *nodes)
    if recording.replays is not None:
        recording.replays[key] = log[0][1].form
    return joined


@lru_cache(maxsize=4096)
def _is_most(box: Box, shape: Shape) -> bool:
    return 2 * typical(_volume(box)) > typical(product(shape))


def _shape_of(box: Box) -> Shape:
    return tuple([stop - start for start, stop in box])


@lru_cache(maxsize=4096)
def _volume(box: Box) -> Dim:
    return product(_shape_of(box))


@lru_cache(maxsize=4096)
def _common_numbers(box: Any, other: Any) -> Box | None:
    common = tuple((max(start, first), min(stop, end)) for (start, stop), (first, end) in zip(box, other, strict=True))
    return common if all(start < stop for start, stop in common) else None


def _without(box: Box, inner: Box) -> Iterator[Box]:
    """For each axis, what lies before and after the inner box, within it along the earlier axes."""
    for axis, ((start, stop), (first, end)) in enumerate(zip(box, inner, strict=True)):
        for span in ((start, first), (end, stop)):
            if span[0] != span[1]:
                yield *inner[:axis], span, *box[axis + 1 :]


@lru_cache(maxsize=4096)
def _cut(view: Stack, around: Box, box: Box) -> Stack:
    spans = zip(box, around, strict=True)
    return _within(view, tuple((((stop - start, 1),), start - first) for (start, stop), (first, _) in spans))


@lru_cache(maxsize=4096)
def _within(stack: Stack, spans: _Spans) -> Stack:
    view, axis = View(stack), 0
    for terms, start in spans:
        (count, step), *inner = terms
        if inner or step > 1:
            view = view.affine(list(terms), axis=axis, offset=start)
        elif (start, count) != (0, stack_of(view).shape[axis]):
            view = view.narrow(axis, start, count)
        axis += len(terms)
    return stack_of(view)
