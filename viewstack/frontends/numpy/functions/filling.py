"""NumPy's functions that write values, over and over, to some cells of an array."""

from collections.abc import Callable
from typing import Any

import numpy as np

from viewstack.errors import ShapeError
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.lookups import assignable
from viewstack.frontends.numpy.operands import as_operand, as_traced, recording_of, sample
from viewstack.frontends.numpy.table import implements
from viewstack.graph.dtypes import Array


def _as_cells(target: Traced, values: Any, write: Callable[[Array, Any], None]) -> Any:
    """A traced vector of the target's dtype. `write` fills a plain one, and so converts or raises as NumPy does."""
    operand = as_operand(target.recording, values)
    if type(operand) is Traced:
        write(np.zeros(1, target.dtype), sample(operand))
        return assignable(operand, target.dtype).ravel()
    cells = np.zeros(np.size(operand), target.dtype)
    write(cells, values)
    return as_traced(target.recording, cells)


def _write_flat(cells: Array, values: Any) -> None:
    cells.flat[:] = values


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    if a.ndim != 2:
        raise a.recording.refuse(f"an array of shape {a.shape}", "use np.where with a mask of the diagonal")
    if wrap and a.shape[0] > a.shape[1]:
        raise a.recording.refuse("wrap=True", "use np.where with a mask of the diagonals")
    values = _as_cells(a, val, _write_flat)
    if values.size != 0:
        a[...] = np.where(np.triu(np.tril(np.ones_like(a, bool))), np.resize(values, a.shape[1]), a)


@implements(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    recording = recording_of(a, mask, values)
    chosen = as_traced(recording, mask)
    if not recording.conditions.holds(chosen.ravel().dims[0] - a.ravel().dims[0], "=="):
        raise ShapeError(f"a mask of shape {chosen.shape} does not fit shape {a.shape}")
    cells = _as_cells(a, values, lambda plain, given: np.putmask(plain, np.ones(plain.shape, bool), given))
    if cells.size != 0:
        a[...] = np.where(chosen.reshape(a.shape), np.resize(cells, a.shape), a)
