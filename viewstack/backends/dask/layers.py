"""The tasks of one Dask array, with those that cut the parts which they read out of other arrays' chunks."""

from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from viewstack.backends.dask import tasks
from viewstack.backends.dask.halos import Chunked
from viewstack.backends.dask.tasks import Assembly, Placement
from viewstack.graph.dtypes import DType
from viewstack.views.analysis.footprint import Ranges

# A task costs more than sending this many bytes, so such parts of a chunk, mostly its edges and corners, go together.
_BUNDLED_BYTES = 2**15


class Layer:
    def __init__(self, name: str) -> None:
        self.name = name
        self.tasks: dict[Any, Any] = {}
        self.arrays: dict[str, Any] = {}
        self._bundles: dict[Any, list[Sequence[range]]] = defaultdict(list)

    def add(self, key: Any, function: Any, *arguments: Any) -> Any:
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def cut(self, chunk: Any, source: Sequence[range], target: Sequence[range], dtype: DType) -> tuple[Placement, Any]:
        """The task that takes a part out of a chunk, where the chunk is."""
        if prod(map(len, source)) * dtype.itemsize > _BUNDLED_BYTES:
            ends = (end for cells in source for end in (cells.start, cells.stop))
            return Placement(target, None), self.add((f"halo-{self.name}", *chunk.key, *ends), tasks.cut, chunk, source)
        self._bundles[chunk.key].append(source)
        return Placement(target, len(self._bundles[chunk.key]) - 1), TaskRef((f"halos-{self.name}", *chunk.key))

    def read(self, array: Any, layout: Chunked, box: Ranges | None) -> tuple[Assembly | None, list[Any]]:
        self.arrays[array.name], found = array, []
        for part in () if box is None else layout.parts(box):
            chunk = TaskRef((array.name, *part.chunk))
            if layout.is_whole(part):
                found.append((Placement(part.target, None), chunk))
            else:
                found.append(self.cut(chunk, part.source, part.target, array.dtype))
        shape = (0,) * array.ndim if box is None else tuple(stop - start for start, stop in box)
        return Assembly(shape, array.dtype, [placement for placement, _ in found]), [task for _, task in found]

    def read_whole(self, value: Any) -> tuple[None, list[Any]]:
        if isinstance(value, Task):
            self.tasks[value.key], value = value, TaskRef(value.key)
        return None, [value]

    def array(self, chunks: Sequence[Sequence[int]], dtype: DType) -> Any:
        for key, parts in self._bundles.items():
            self.add((f"halos-{self.name}", *key), tasks.bundle, TaskRef(key), parts)
        graph = HighLevelGraph.from_collections(self.name, self.tasks, dependencies=list(self.arrays.values()))
        return da.Array(graph, self.name, tuple(chunks), meta=np.empty((0,) * len(chunks), dtype))
