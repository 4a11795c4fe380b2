"""An index expression at every point of a box of loops, with NumPy."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from viewstack.expr.core import Atom
from viewstack.expr.walk import evaluate, fits_64_bits
from viewstack.jobs.job import Array
from viewstack.kernels.nest import Loop
from viewstack.kernels.tiling import Tiling
from viewstack.views.indexing import Access

# Every division keeps an int64 temporary of up to this many cells.
_PIECE = 2**14


class Evaluator:
    def __init__(self, read: Access, loops: Sequence[Loop]) -> None:
        self._values = [read.offset, *read.conditions]
        self._loops = loops
        self._dtype = np.int64 if fits_64_bits(self._values) else object

    def pieces(self, origin: Sequence[int], extents: Sequence[int]) -> Iterator[tuple[slice, Array]]:
        """Runs of the box's row-major positions, each with its offsets: -1 for padding."""
        for piece in Tiling(extents, _PIECE):
            known: dict[Atom, Any] = {}
            for axis, loop in enumerate(self._loops):
                first = origin[axis] + piece.origin[axis]
                indices = np.arange(first, first + piece.extents[axis]).astype(self._dtype)
                known[loop.variable] = indices.reshape((-1,) + (1,) * (len(extents) - 1 - axis))
            offset, *conditions = evaluate(self._values, known)
            valid: Any = True
            for condition in conditions:
                valid = valid & (condition >= 0)
            offsets = np.full(piece.extents, -1, np.int64)
            np.copyto(offsets, offset, casting="unsafe", where=valid)
            yield slice(piece.start, piece.start + piece.size), offsets.reshape(-1)
