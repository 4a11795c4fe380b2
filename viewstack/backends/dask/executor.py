"""The executor that runs jobs on a Dask cluster. Dask does the scheduling, the retries and the progress."""

import uuid
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from viewstack.backends.executor import Executor, Request
from viewstack.backends.foreign import is_dask
from viewstack.errors import ExecutorError, ShapeError
from viewstack.graph.job import Array, Constant, Input, Job

# A NumPy array goes to the cluster in chunks of between these sizes. Dask warns of a message past 10 MB.
_LEAST_CHUNK_BYTES, _MOST_CHUNK_BYTES = 2**18, 2**22


class Lazily(Executor):
    """For Dask arrays with no executor: their graph runs wherever Dask would run it."""

    def _holds(self, value: object) -> bool:
        return is_dask(value)

    def _submit(self, request: Request) -> Any:
        if request.out is not None:
            return None
        return self._graph(request.job, request.inputs, request.threads).reshape(request.shape)

    def _run(self, job: Job, inputs: Sequence[Input], out: Array, threads: int | None) -> None:
        from dask import base, local, threaded

        result = self._graph(job, inputs, threads)
        # Another process would write to its own copy of `out`.
        if out.ndim and base.get_scheduler(collections=[result]) in (threaded.get, local.get_sync):
            result.store(out, lock=False)
        else:
            out[...] = result.compute()

    def _graph(self, job: Job, inputs: Sequence[Any], threads: int | None) -> Any:
        from viewstack.backends.dask.task_graph import lazy_result

        # Dask already runs a task on each core.
        return lazy_result(job, inputs, threads or 1)


class DaskExecutor(Lazily):
    """Runs jobs on the cluster of a `distributed.Client`.

    A Dask array gives a lazy Dask array, and no process holds the whole of either. NumPy arrays give a NumPy array.
    """

    def __init__(self, client: Any) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise ExecutorError("DaskExecutor needs Dask: install viewstack's extra `dask`") from None
        if not isinstance(client, Client) or client.asynchronous:
            raise ShapeError(f"DaskExecutor takes a synchronous distributed.Client, not {client!r:.80}")
        self._client = client
        self._weights = WeakKeyDictionary[Constant, Any]()

    def _graph(self, job: Job, inputs: Sequence[Any], threads: int | None) -> Any:
        self._check_open()
        return super()._graph(job, [self._kept(v) if isinstance(v, Constant) else v for v in inputs], threads)

    def _run(self, job: Job, inputs: Sequence[Input], out: Array, threads: int | None) -> None:
        from concurrent.futures import CancelledError

        from dask.array.core import slices_from_chunks
        from distributed import KilledWorker, as_completed

        self._check_open()
        arrays: list[Any] = list(inputs)
        plain = [k for k, value in enumerate(arrays) if isinstance(value, np.ndarray)]
        if plain and not any(map(is_dask, arrays)):
            largest = max(plain, key=lambda k: arrays[k].size)
            arrays[largest] = self._spread(arrays[largest])
        result = self._graph(job, arrays, threads)
        futures = self._client.compute(list(result.to_delayed().flat))
        targets = dict(zip(futures, slices_from_chunks(result.chunks), strict=True))
        try:
            for future in as_completed(futures, loop=self._client.loop):
                out[targets[future]] = future.result()
                future.release()
        except (KilledWorker, CancelledError) as error:
            raise ExecutorError(f"the cluster gave up on the job: {error}") from None
        finally:
            for future in futures:
                future.release()

    def _spread(self, array: Array) -> Any:
        """As tasks and not by `scatter`, since Dask can run a task again when its worker dies."""
        from viewstack.backends.dask.task_graph import in_chunks

        share = array.nbytes // (2 * max(sum(self._client.nthreads().values()), 1))
        limit = min(max(share, _LEAST_CHUNK_BYTES), _MOST_CHUNK_BYTES)
        return in_chunks(array, limit, lambda key, chunk: self._client.submit(np.asarray, chunk, key=key))

    def _kept(self, weights: Constant) -> Any:
        """A layer's weights stay on the cluster for as long as the layer lives, or until the cluster restarts."""
        if weights not in self._weights or self._weights[weights].cancelled():
            self._weights[weights] = self._client.submit(Constant, weights.array, key=f"weights-{uuid.uuid4().hex}")
        return self._weights[weights]

    def _check_open(self) -> None:
        if self._client.status != "running":
            raise ExecutorError(f"the Dask client is {self._client.status}")
