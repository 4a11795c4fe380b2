"""A box for each of many pieces, in arrays, so that no Python runs for each piece."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from viewstack.graph.dtypes import Array
from viewstack.graph.nodes import Operand
from viewstack.views.analysis.footprint import Ranges


class Boxes(NamedTuple):
    """The ends have a row for each axis and a column for each piece. They mean nothing where no box is `present`."""

    starts: Array
    stops: Array
    present: Array

    @classmethod
    def of(cls, spans: Sequence[Sequence[Array | int]], present: Array) -> "Boxes":
        """From each axis' start and stop. A number serves every piece."""
        starts, stops = np.empty((2, len(spans), len(present)), np.int64)
        for axis, (start, stop) in enumerate(spans):
            starts[axis], stops[axis] = start, stop
        return cls(starts, stops, present)

    @classmethod
    def absent(cls, rank: int, count: int) -> "Boxes":
        return cls.of([(0, 0)] * rank, np.zeros(count, bool))

    @property
    def cells(self) -> Array:
        """As floats, since the box of a view may have more cells than an int64 counts."""
        return np.where(self.present, np.prod(self.stops - self.starts, axis=0, dtype=float), 0)

    def at(self, piece: int) -> Ranges:
        return tuple(zip(self.starts[:, piece].tolist(), self.stops[:, piece].tolist(), strict=True))

    def take(self, pieces: Array) -> "Boxes":
        return Boxes(self.starts[:, pieces], self.stops[:, pieces], self.present[pieces])

    def hull(self, other: "Boxes | None") -> "Boxes":
        if other is None:
            return self
        starts = np.where(self.present & (~other.present | (self.starts < other.starts)), self.starts, other.starts)
        stops = np.where(self.present & (~other.present | (self.stops > other.stops)), self.stops, other.stops)
        return Boxes(starts, stops, self.present | other.present)


# For each label, the indices at which its pieces start, and then its size.
Cuts: TypeAlias = dict[int, list[int]]


class Steps(NamedTuple):
    """Where each piece starts and stops along some of a node's labels. It takes the others whole."""

    labels: Sequence[int]
    boxes: Boxes

    @classmethod
    def grid(cls, cuts: Mapping[int, Sequence[int]], labels: Sequence[int]) -> "Steps":
        """The pieces between the cuts, in row-major order."""
        edges = [np.array(cuts[label]) for label in labels]
        counts = [len(own) - 1 for own in edges]
        present = np.ones(counts, bool).ravel()
        places = np.indices(counts).reshape(len(counts), len(present))
        return cls(labels, Boxes.of([(own[k], own[k + 1]) for own, k in zip(edges, places, strict=True)], present))

    def boxes_of(self, operand: Operand) -> Boxes:
        """Those of the operand's view."""
        spans = dict(zip(self.labels, zip(self.boxes.starts, self.boxes.stops, strict=True), strict=True))
        axes = zip(operand.labels, operand.shape, strict=True)
        return Boxes.of([spans.get(label, (0, size)) for label, size in axes], self.boxes.present)
