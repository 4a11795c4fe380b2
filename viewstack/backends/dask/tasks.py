"""What a Dask worker runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from viewstack.backends.arrays import Constant, Input, as_array, new_array
from viewstack.backends.cpu.executable import InProcess
from viewstack.backends.dask.halos import slices
from viewstack.graph.dtypes import Array, DType, kind_of
from viewstack.graph.pieces import Cut, restricted
from viewstack.graph.wire import unpack_graph
from viewstack.views.analysis.footprint import Ranges


class Placement(NamedTuple):
    """Where a part goes. If it comes in a bundle with others, `item` is its place there."""

    target: Sequence[range]
    item: int | None


@dataclass(frozen=True)
class Assembly:
    """An array that is put together from parts."""

    shape: tuple[int, ...]
    dtype: DType
    placements: Sequence[Placement]

    def join(self, *parts: Any) -> Array:
        if len(parts) == 1 and self.placements[0].item is None and np.shape(parts[0]) == self.shape:
            return as_array(parts[0])
        array = new_array(self.shape, self.dtype)
        for (target, item), part in zip(self.placements, parts, strict=True):
            array[slices(target)] = as_array(part) if item is None else part[item]
        return array

    def add(self, *parts: Any) -> Array:
        array = np.zeros(self.shape, self.dtype)
        for (target, item), part in zip(self.placements, parts, strict=True):
            array[slices(target)] += part if item is None else part[item]
        return array


@dataclass(frozen=True)
class Piece:
    """A piece of a packed graph. It gives the box that is `kept`, or all. An input with no assembly is whole."""

    graph: bytes
    cut: Cut
    kept: Ranges | None
    assemblies: Sequence[Assembly | None]
    dtype: DType
    threads: int

    def __call__(self, *arrays: Any) -> Array:
        graph, pending = restricted(_unpacked(self.graph), self.cut), iter(arrays)
        inputs: list[Input] = [
            _whole(next(pending)) if assembly is None else assembly.join(*(next(pending) for _ in assembly.placements))
            for assembly in self.assemblies
        ]
        if kind_of(self.dtype) == "V":
            # Such a dtype is only ever copied, and a packed one has lost the names of its fields.
            nodes = tuple(node._replace(dtype=self.dtype) for node in graph.nodes)
            graph = replace(graph, dtypes=(self.dtype,) * len(graph.dtypes), nodes=nodes)
        out = new_array(graph.output_types[0][0], self.dtype)
        InProcess()._run(graph, inputs, [out], self.threads)
        if self.kept is None:
            return out
        computed = zip(self.kept, self.cut.boxes[_unpacked(self.graph).outputs[0]] or (), strict=True)
        inside: Any = (*(slice(start - first, stop - first) for (start, stop), (first, _) in computed), ...)
        return np.asarray(out[inside])


_unpacked = lru_cache(maxsize=256)(unpack_graph)


def _whole(value: Any) -> Input:
    return value if isinstance(value, Constant) else as_array(value)


def cut(chunk: Array, ranges: Sequence[range]) -> Array:
    """A copy, so that the chunk can be freed."""
    return as_array(chunk[slices(ranges)]).copy("K")


def bundle(chunk: Array, parts: Sequence[Sequence[range]]) -> tuple[Array, ...]:
    return tuple(cut(chunk, ranges) for ranges in parts)
