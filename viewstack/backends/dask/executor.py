"""The executor that runs graphs on a Dask cluster. Dask does the scheduling, the retries and the progress."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from viewstack.backends.executor import Executable, Executor, Signature
from viewstack.backends.foreign import is_dask
from viewstack.errors import ExecutorError, ShapeError
from viewstack.graph.checks import refuse_updates
from viewstack.graph.constant import Constant
from viewstack.graph.dtypes import Array
from viewstack.graph.expansion import expanded
from viewstack.graph.nodes import Graph
from viewstack.graph.passes import concrete

# A NumPy array goes to the cluster in chunks of between these sizes. Dask warns of a message past 10 MB.
_LEAST_CHUNK_BYTES, _MOST_CHUNK_BYTES = 2**18, 2**22


class Lazily(Executor):
    """For Dask arrays with no executor: their graph runs wherever Dask would run it."""

    def _compile(self, graph: Graph, signature: Signature, threads: int | None) -> Executable:
        refuse_updates(graph, "on Dask")
        # Dask already runs a task on each core.
        return partial(self._execute, expanded(concrete(graph)), threads or 1)

    def _holds(self, array: object) -> bool:
        return is_dask(array)

    def _own_outputs(self, graph: Graph, arrays: Sequence[Any], outs: Sequence[Any], like: Sequence[Any]) -> Any:
        """Outputs of None ask for lazy results."""
        return list(outs) if all(out is None for out in outs) else None

    def _execute(self, graph: Graph, threads: int, inputs: Sequence[Any], outputs: Sequence[Any]) -> Sequence[Any]:
        from viewstack.backends.dask.task_graph import detached, lazy_results

        if outputs[0] is None:
            return lazy_results(graph, self._placed(list(map(detached, inputs))), threads)
        self._store(lazy_results(graph, self._placed(inputs), threads), outputs)
        return outputs

    def _placed(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return inputs

    def _store(self, results: Sequence[Any], outputs: Sequence[Array]) -> None:
        from dask import array, base, local, threaded

        # Another process would write to its own copy of an output.
        if all(out.ndim for out in outputs) and base.get_scheduler(collections=results) in (
            threaded.get,
            local.get_sync,
        ):
            array.store(results, outputs, lock=False)
        else:
            for out, result in zip(outputs, base.compute(*results), strict=True):
                out[...] = result


class DaskExecutor(Lazily):
    """Runs work on the cluster of `client`, a `distributed.Client`.

    A Dask array gives a lazy Dask array, and no process holds the whole of either. NumPy arrays give a NumPy array.

    >>> from distributed import Client
    >>> with Client(processes=False, host="tcp://127.0.0.1", dashboard_address="127.0.0.1:0") as client:
    ...     vs.lazy(np.arange(4.0), executor=vs.DaskExecutor(client)).sum().item()
    6.0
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

    def _placed(self, inputs: Sequence[Any]) -> Sequence[Any]:
        if self._client.status != "running":
            raise ExecutorError(f"the Dask client is {self._client.status}")
        arrays = [self._kept(value) if isinstance(value, Constant) else value for value in inputs]
        plain = [k for k, value in enumerate(arrays) if isinstance(value, np.ndarray)]
        if plain and not any(map(is_dask, arrays)):
            largest = max(plain, key=lambda k: arrays[k].size)
            arrays[largest] = self._spread(arrays[largest])
        return arrays

    def _store(self, results: Sequence[Any], outputs: Sequence[Array]) -> None:
        from concurrent.futures import CancelledError

        from dask.array.core import slices_from_chunks
        from distributed import KilledWorker, as_completed

        futures = self._client.compute([chunk for result in results for chunk in result.to_delayed().flat])
        boxes = [
            (out, box) for out, got in zip(outputs, results, strict=True) for box in slices_from_chunks(got.chunks)
        ]
        # Two outputs that are computed alike share their futures.
        targets = defaultdict(list)
        for future, target in zip(futures, boxes, strict=True):
            targets[future.key].append(target)
        try:
            for future in as_completed({future.key: future for future in futures}.values(), loop=self._client.loop):
                for out, box in targets[future.key]:
                    out[box] = future.result()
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
