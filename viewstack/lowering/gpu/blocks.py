"""A launch as loops: one over its thread blocks, each of which finds its tile, and in those the loops of threads."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from math import prod
from typing import NamedTuple, cast

from viewstack.expr.core import Dim, Symbol, call
from viewstack.loops.tree import Body, If, Statement
from viewstack.lowering.gpu.cells import Evaluator
from viewstack.lowering.gpu.grouping import Group
from viewstack.lowering.gpu.interior import interior_of
from viewstack.lowering.gpu.kinds import kept_loops, size_of
from viewstack.lowering.gpu.scopes import Scopes
from viewstack.lowering.gpu.tiling import Tiling
from viewstack.lowering.gpu.words import words_in


class Piece(NamedTuple):
    """A launch has one, or several that write distinct cells of one value."""

    group: Group
    tiling: Tiling

    def turns(self, loop: int) -> int:
        """A jammed loop counts its groups of copies."""
        return -(-size_of(self.group.stages[-1], [loop]) // (self.tiling.copies if loop == self.tiling.jammed else 1))

    @property
    def outer_loops(self) -> list[int]:
        """Those of which a block has one step."""
        inside = {loop for axis in self.tiling.axes for loop in axis.loops}
        return [loop for loop in kept_loops(self.group.stages[-1]) if loop not in inside]

    @property
    def grid(self) -> list[int]:
        """The number of parts, the turns of the outer loops, and the tiles along each axis that blocks share."""
        axes = (axis for axis in self.tiling.axes if not axis.walks)
        tiles = [-(-prod(map(self.turns, axis.loops)) // axis.width) for axis in axes]
        return [*[self.tiling.parts] * (self.tiling.parts > 1), *map(self.turns, self.outer_loops), *tiles]

    @property
    def blocks(self) -> int:
        return prod(self.grid)


def grid_loop(pieces: Sequence[Piece], buffers: Mapping[int, Symbol]) -> Body:
    scopes, first = Scopes(), 0
    with scopes.loop("block", 0, sum(piece.blocks for piece in pieces), "parallel") as block:
        for piece in pieces:
            own = scopes.let("block", block - first, (0, piece.blocks - 1)) if first else block
            first += piece.blocks
            with ExitStack() as branch:
                if len(pieces) > 1:
                    room = scopes.let("room", call("min", own, scopes.let("left", first - 1 - block)))
                    branch.enter_context(scopes.nested(_when(room), is_branch=True))
                _Block(scopes, piece, buffers, own).emit()
    return scopes.body


def _when(condition: Dim) -> Callable[[Body], Statement]:
    return lambda body: If(condition, body)


class _Block:
    def __init__(self, scopes: Scopes, piece: Piece, buffers: Mapping[int, Symbol], number: Dim) -> None:
        self._scopes, self._piece, self._buffers = scopes, piece, buffers
        self._root, places = piece.group.stages[-1], list[Dim]()
        for count in reversed(piece.grid[1:]):
            places.append(scopes.let("at", call("%", number, count), (0, count - 1)))
            number = scopes.let("rest", call("//", number, count))
        remaining = iter([number, *reversed(places)])
        self._part = next(remaining) if piece.tiling.parts > 1 else 0
        self._steps = {loop: self._step(loop, next(remaining)) for loop in piece.outer_loops}
        self._firsts = [
            0 if axis.walks else scopes.let("first", next(remaining) * axis.width, multiple=axis.width)
            for axis in piece.tiling.axes
        ]

    def emit(self) -> None:
        group, tiling = self._piece
        if not tiling.peels:
            self._tile(group, False)
            return
        ((loops, width, _),), (first,) = tiling.axes, self._firsts
        # Only where a tile is a box can it tell how far it is from the edges.
        borders, stages = interior_of(group, [*self._steps, *loops[:1]] if group.halos else [])
        inner = size_of(self._root, loops[1:])
        rooms = [prod(map(self._piece.turns, loops)) - borders.get(loops[0], 0) * inner - width - first]
        for loop, border in borders.items():
            if loop in self._steps:
                last = self._steps[loop] + (tiling.copies if loop == tiling.jammed else 1)
                rooms += self._steps[loop] - border, size_of(self._root, [loop]) - border - last
            else:
                rooms.append(first - border * inner)
        room = self._scopes.let("room", rooms[0])
        for other in rooms[1:]:
            room = self._scopes.let("room", call("min", room, other))
        with self._scopes.nested(_when(room), is_branch=True):
            self._tile(group._replace(stages=stages), True)
        with self._scopes.nested(_when(-1 - room), is_branch=True):
            self._tile(group, False)

    def _step(self, loop: int, turn: Dim) -> Dim:
        """The last copies of a jammed loop are moved back, to end where it does."""
        tiling, extent = self._piece.tiling, size_of(self._root, [loop])
        if loop != tiling.jammed or tiling.copies == 1:
            return turn
        start = self._scopes.let("start", turn * tiling.copies, (0, extent), tiling.copies)
        return self._scopes.let("row", call("min", start, extent - tiling.copies), (0, extent - tiling.copies))

    def _tile(self, group: Group, is_full: bool) -> None:
        scopes, tiling, steps = self._scopes, self._piece.tiling, dict(self._steps)
        with ExitStack() as threads:
            for axis, first in zip(tiling.axes, self._firsts, strict=True):
                turns = list(map(self._piece.turns, axis.loops))
                stop = first + axis.width if is_full else prod(turns)
                counter = threads.enter_context(
                    scopes.along("j", cast(int, stop), axis.width)
                    if axis.walks
                    else scopes.loop("i", first, stop, "threads", axis.width)
                )
                for loop, turn in zip(axis.loops, scopes.digits(counter, turns), strict=True):
                    steps[loop] = self._step(loop, turn)
            writes = []
            for word in range(words_in(group.values[self._root.result].dtype)):
                evaluator = Evaluator(scopes, group, tiling, self._buffers, word)
                for copy in range(tiling.copies):
                    moved = {loop: step + (copy if loop == tiling.jammed else 0) for loop, step in steps.items()}
                    writes.append(evaluator.write(moved, self._part))
            # A load could not be moved ahead of a store.
            for write in writes:
                scopes.add(write)
