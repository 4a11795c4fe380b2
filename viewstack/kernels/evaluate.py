"""An index expression at every point of a box of loops, with NumPy."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from viewstack import limits
from viewstack.expr.core import Atom, Dim, terms_of
from viewstack.expr.walk import OPERATORS, calls_in, combine
from viewstack.jobs.job import Array
from viewstack.kernels.nest import Loop
from viewstack.kernels.tiling import Tiling
from viewstack.views.indexing import Access

# Every division keeps an int64 temporary of up to this many cells.
_PIECE = 2**14


class Evaluator:
    def __init__(self, read: Access, loops: Sequence[Loop]) -> None:
        self._read = read
        self._loops = loops
        values = [read.offset, *read.conditions]
        self._calls = calls_in(values)
        values += [child for atom in self._calls for child in atom.children]
        # Offsets fit 63 bits, but a sum on the way to one may not. Python's integers are slow and exact.
        self._dtype = np.int64 if max(map(_magnitude, values)) <= limits.INTEGER else object

    def pieces(self, origin: Sequence[int], extents: Sequence[int]) -> Iterator[tuple[slice, Array]]:
        """Runs of the box's row-major positions, each with its offsets: -1 for padding."""
        for piece in Tiling(extents, _PIECE):
            known: dict[Atom, Any] = {}
            for axis, loop in enumerate(self._loops):
                first = origin[axis] + piece.origin[axis]
                indices = np.arange(first, first + piece.extents[axis]).astype(self._dtype)
                known[loop.variable] = indices.reshape((-1,) + (1,) * (len(extents) - 1 - axis))
            for atom in self._calls:
                known[atom] = OPERATORS[atom.op](*(combine(child, known) for child in atom.children))
            valid: Any = True
            for condition in self._read.conditions:
                valid = valid & (combine(condition, known) >= 0)
            offsets = np.full(piece.extents, -1, np.int64)
            np.copyto(offsets, combine(self._read.offset, known), casting="unsafe", where=valid)
            yield slice(piece.start, piece.start + piece.size), offsets.reshape(-1)


def _magnitude(value: Dim) -> float:
    return sum(
        abs(scale) * prod(max(-atom.range[0], atom.range[1], 1) for atom in monomial)
        for monomial, scale in terms_of(value).items()
    )
