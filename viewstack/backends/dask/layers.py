"""A Dask layer that makes its tasks when they are first asked for, and for a slice only those that it needs."""

from collections.abc import Collection, Iterator, Sequence
from itertools import product
from math import prod
from typing import Any, Protocol

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph, Layer, MaterializedLayer

from viewstack.graph.dtypes import Array, DType


class Plan(Protocol):
    @property
    def name(self) -> str: ...

    def tasks(self, chunks: Array) -> dict[Any, Any]:
        """Those of the chunks with these rising row-major numbers, and those that cut out what they read."""


class LazyLayer(Layer):  # type: ignore[misc]
    has_legacy_tasks = False

    def __init__(self, plan: Plan, counts: Sequence[int]) -> None:
        super().__init__()
        self._plan, self._counts = plan, tuple(counts)
        self._made: dict[Any, Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_made": None}

    def __getitem__(self, key: Any) -> Any:
        return self._tasks()[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._tasks())

    def __len__(self) -> int:
        return len(self._tasks())

    def keys(self) -> Any:
        return self._tasks().keys()

    def is_materialized(self) -> bool:
        return self._made is not None

    def get_output_keys(self) -> set[Any]:
        return set(product([self._plan.name], *map(range, self._counts)))

    def cull(self, keys: set[Any], all_hlg_keys: Collection[Any]) -> tuple[Any, dict[Any, Any]]:
        places = [key[1:] for key in keys if isinstance(key, tuple) and key[0] == self._plan.name]
        if not places:
            tasks = {}
        elif len(places) == prod(self._counts):
            tasks = self._tasks()
        else:
            tasks = self._plan.tasks(np.sort(np.ravel_multi_index(tuple(np.transpose(places)), self._counts)))
        culled = MaterializedLayer(tasks, self.annotations, self.collection_annotations)
        return culled, {key: task.dependencies for key, task in tasks.items()}

    def _tasks(self) -> dict[Any, Any]:
        if self._made is None:
            self._made = self._plan.tasks(np.arange(prod(self._counts)))
        return self._made


def lazy_array(plan: Plan, chunks: Sequence[Sequence[int]], dtype: DType, inputs: Sequence[Any]) -> Any:
    graph = HighLevelGraph.from_collections(plan.name, LazyLayer(plan, list(map(len, chunks))), dependencies=inputs)
    return da.Array(graph, plan.name, tuple(chunks), meta=np.empty((0,) * len(chunks), dtype))
