"""Arrays that are laid out from others: diagonal matrices, grids, blocks and repetitions."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from viewstack.errors import ShapeError
from viewstack.frontends.numpy.functions.arguments import fixed_size
from viewstack.frontends.numpy.functions.movement import padded
from viewstack.frontends.numpy.operands import as_traced, recording_of
from viewstack.frontends.numpy.recording import Recording
from viewstack.frontends.numpy.table import implements
from viewstack.views.arguments import items


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> Any:
    if v.ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise ShapeError(f"it takes a vector or a matrix, and not the shape {v.shape}")
    row: Any = padded(v, [(max(k, 0), max(-k, 0))], np.zeros((), v.dtype))
    return np.triu(np.tril(np.broadcast_to(row, (row.size, row.size)), k), k)


implements(np.diagflat)(lambda v, k=0: diag(np.ravel(v), k))


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: Any = "xy") -> Any:
    container: Any = type(np.meshgrid(0, 0, copy=copy, sparse=sparse, indexing=indexing))
    recording, axes = recording_of(*xi), list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines: list[Any] = [as_traced(recording, values).ravel() for values in xi]
    grids: Any = [
        np.expand_dims(line, tuple(k for k in axes if k != axis)) for line, axis in zip(lines, axes, strict=True)
    ]
    if not sparse:
        grids = np.broadcast_arrays(*grids)
    return container(grid.copied() if copy else grid for grid in grids)


@implements(np.block)
def block(arrays: Any) -> Any:
    depths, blocks = zip(*_blocks(arrays, 0), strict=True)
    if len(set(depths)) > 1:
        raise ShapeError("the lists must all be nested to one depth")
    recording = recording_of(*blocks)
    parts = [as_traced(recording, part) for part in blocks]
    joined = _joined(recording, arrays, depths[0], max(depths[0], *(part.ndim for part in parts)))
    if joined.dtype.name != np.result_type(*(part.dtype for part in parts)).name:
        raise recording.refuse("these dtypes", "NumPy promotes them in a way that depends on the size, so use one")
    return joined.copied()


def _blocks(nested: Any, depth: int) -> Iterator[tuple[int, Any]]:
    if isinstance(nested, tuple) or (isinstance(nested, list) and not nested):
        raise ShapeError("blocks are arranged in lists that are not empty")
    if isinstance(nested, list):
        for part in nested:
            yield from _blocks(part, depth + 1)
    else:
        yield depth, nested


def _joined(recording: Recording, nested: Any, depth: int, rank: int) -> Any:
    if depth:
        return np.concatenate([_joined(recording, part, depth - 1, rank) for part in nested], -depth)
    array: Any = as_traced(recording, nested)
    return np.expand_dims(array, tuple(range(rank - array.ndim)))


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    shape, cells = items(new_shape, "the shape"), a.ravel()
    if any(size < 0 for size in shape):
        raise ShapeError(f"a size must not be negative, as in {shape}")
    count = prod(shape)
    if cells.dims[0] == a.recording.conditions.dim(count, "the shape"):
        return cells.reshape(shape).copied()
    if not (length := fixed_size(cells, 0)):
        return np.zeros_like(cells, shape=shape)
    repeated: Any = np.tile(cells, (count + length - 1) // length)
    return repeated[:count].reshape(shape).copied()
