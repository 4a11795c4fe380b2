"""Running one job for the command: from .npy files, in pieces that a progress bar counts, to .npy files."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from math import prod
from pathlib import Path
from tokenize import TokenError
from types import SimpleNamespace
from typing import Any, BinaryIO, cast

import numpy as np
import typer
from rich.progress import Progress

from viewstack.backends.arrays import Input, array_of
from viewstack.backends.executor import Executable, Executor, Signature
from viewstack.backends.process.executor import ProcessExecutor
from viewstack.backends.triton.executor import GpuExecutor
from viewstack.cli.options import Device
from viewstack.cli.output import console, is_stdout, writing
from viewstack.errors import FormatError, ShapeError
from viewstack.graph.constant import Constant
from viewstack.graph.dtypes import Array
from viewstack.graph.elementwise.expressions import PRODUCT
from viewstack.graph.nodes import Graph
from viewstack.graph.passes import concrete
from viewstack.graph.pieces import Cut, restricted
from viewstack.views.analysis.sharding import even_ranges

# A piece reads about this many cells, which takes some tenths of a second.
_PIECE_PRODUCTS, _PIECE_CELLS, _MOST_PIECES, _LEAST_EXTENT = 2**33, 2**26, 100, 16
_QUIET_SECONDS = 0.5


def load_array(path: Path) -> Array:
    if path.is_fifo():
        raise FormatError(f"{path}: an array is mapped into memory, so it must be a file and not a pipe")
    try:
        array: Array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, TypeError, SyntaxError, TokenError, OverflowError) as error:
        raise FormatError(f"{path}: not a whole .npy file of a fixed-size dtype: {error!s:.100}") from None
    return array


class Running(Executor):
    """Hands a graph to another executor, piece by piece."""

    def __init__(self, inner: Executor, files: Sequence[BinaryIO]) -> None:
        self._inner, self._files = inner, files
        self.summaries: list[str] = []

    def save(self, result: Array) -> None:
        """To the next file."""
        file = self._files[len(self.summaries)]
        # Given a real file, NumPy asks for its position, which a pipe does not have.
        np.save(file if file.seekable() else cast(BinaryIO, SimpleNamespace(write=file.write)), result)
        self.summaries.append(f"{result.dtype} {result.shape}")

    def _with_own_dtypes(self, graph: Graph, like: Sequence[Any]) -> Graph:
        return self._inner._with_own_dtypes(graph, like)

    def _compile(self, graph: Graph, signature: Signature, threads: int | None) -> Executable:
        return partial(self._in_pieces, concrete(graph), threads)

    def _in_pieces(
        self, graph: Graph, threads: int | None, inputs: Sequence[Input], outputs: Sequence[Array]
    ) -> Sequence[Array]:
        node, screen, start = graph.nodes[0], console(stderr=True), time.monotonic()
        shape, multiplies = node.target.shape, node.body == PRODUCT
        axis = max(range(len(shape)), key=shape.__getitem__, default=0)
        work = prod(node.sizes.values()) // (_PIECE_PRODUCTS if multiplies else _PIECE_CELLS)
        count = min(work, _MOST_PIECES, max(shape, default=0) // _LEAST_EXTENT)
        if count <= 1 or len(graph.nodes) > 1 or not node.target.reshapes or not node.is_plain:
            with screen.status("running") if work and screen.is_terminal else ExitStack():
                return self._inner._run(graph, inputs, outputs, threads)
        # So that each array crosses to the executor once.
        shares = isinstance(self._inner, ProcessExecutor) and self._inner.share
        kept: list[Input] = [shares(array_of(value)) if shares else Constant(array_of(value)) for value in inputs]
        bar = Progress(console=screen, transient=True, disable=not screen.is_terminal)
        task = bar.add_task("multiplying" if multiplies else "gather" if inputs else "offsets", total=count)
        try:
            for span in even_ranges(shape[axis], count):
                part = outputs[0].reshape(shape, copy=False)[(slice(None),) * axis + (slice(*span),)]
                self._inner._run(
                    restricted(graph, Cut({0: {node.target.labels[axis]: span}}, {})), kept, [part], threads
                )
                bar.advance(task)
                if time.monotonic() - start > _QUIET_SECONDS:
                    bar.start()
        finally:
            if bar.live.is_started:
                bar.stop()
        return outputs


@contextmanager
def running(outputs: Sequence[Path], device: Device, socket: Path | None) -> Iterator[Running]:
    if socket is not None and device is Device.CUDA:
        raise ShapeError("a server chooses its own device: give --device to viewstack serve")
    with ExitStack() as stack:
        files = [stack.enter_context(writing(output, binary=True)) for output in outputs]
        if device is Device.CUDA:
            job = Running(GpuExecutor(), files)
        else:
            job = Running(stack.enter_context(ProcessExecutor.connect(socket) if socket else ProcessExecutor()), files)
        yield job
    if not any(map(is_stdout, outputs)):
        typer.echo(f"wrote {', '.join(job.summaries)}")
