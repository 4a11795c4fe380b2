"""Cutting a table of offsets into boxes, in each of which it is affine or all padding."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from viewstack.graph.dtypes import Array
from viewstack.graph.layout import Vector


class Patch(NamedTuple):
    """A box of a table. `offset` is that of its first cell, or None for padding."""

    start: Vector
    shape: Vector
    offset: int | None
    steps: Vector


def find_patches(offsets: Array, real: Array, most: int) -> list[Patch] | None:
    """Patches that cover the table, or None if more than `most` would be needed."""
    patches: list[Patch] = []
    pending = [((0,) * offsets.ndim, np.where(real, offsets, 0), real)]
    while pending:
        start, table, mask = pending.pop()
        cuts = [(axis, _cuts(table, mask, axis, most)) for axis in range(table.ndim)]
        if not (options := [option for option in cuts if len(option[1]) > 2]):
            steps = [np.diff(table, axis=axis) for axis in range(table.ndim)]
            # Straight along each axis is not yet affine: the slope may change across the others.
            bent = [axis for axis, step in enumerate(steps) if step.size and np.ptp(step)]
            if not bent:
                first = int(table.flat[0]) if mask.flat[0] else None
                patches.append(Patch(start, table.shape, first, tuple(int(s.flat[0]) if s.size else 0 for s in steps)))
                continue
            options = [(axis, list(range(table.shape[axis] + 1))) for axis in bent]
        axis, ends = min(options, key=lambda option: len(option[1]))
        if len(patches) + len(pending) + len(ends) - 1 > most:
            return None
        for low, high in pairwise(ends):
            part = (slice(None),) * axis + (slice(low, high),)
            pending.append(((*start[:axis], start[axis] + low, *start[axis + 1 :]), table[part], mask[part]))
    return patches


def _cuts(table: Array, real: Array, axis: int, most: int) -> list[int]:
    """The ends of the runs along an axis that have one slope and the same padding. It stops after `most` runs."""
    length = table.shape[axis]
    rows, masks = (np.moveaxis(array, axis, 0).reshape(length, -1) for array in (table, real))
    edges = (masks[1:] != masks[:-1]).any(axis=1)
    bends = np.diff(rows, 2, axis=0).any(axis=1)
    # A run that holds cells i - 1 and i may not take in cell i + 1 where `stops[i - 1]`.
    stops = np.flatnonzero(bends | edges[1:])
    ends = [0]
    while (first := ends[-1]) < length and len(ends) <= most + 1:
        if first + 1 == length or edges[first]:
            ends.append(first + 1)
        else:
            at = stops.searchsorted(first)
            ends.append(int(stops[at]) + 2 if at < len(stops) else length)
    return ends
