"""Running one job for the command: from .npy files, in pieces that a progress bar counts, to a .npy file."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from math import prod
from pathlib import Path
from tokenize import TokenError
from types import SimpleNamespace
from typing import Any, BinaryIO, cast

import numpy as np
import typer
from rich.progress import Progress

from viewstack.backends.executor import Executor
from viewstack.backends.process.executor import ProcessExecutor
from viewstack.backends.triton.executor import GpuExecutor
from viewstack.cli.options import Device
from viewstack.cli.output import console, is_stdout, writing
from viewstack.errors import FormatError, ShapeError
from viewstack.graph.job import Array, Constant, Input, Job, array_of
from viewstack.graph.pieces import concrete_job, label_sizes, restricted
from viewstack.views.analysis.sharding import even_ranges

# A piece reads about this many cells, which takes some tenths of a second.
_PIECE_WORK = {"contract": 2**33, "winograd": 2**33}
_PIECE_CELLS, _MOST_PIECES, _LEAST_EXTENT = 2**26, 100, 16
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
    """Hands a job to another executor, piece by piece."""

    def __init__(self, inner: Executor, file: BinaryIO) -> None:
        self._inner, self._file = inner, file
        self.summary = ""

    def save(self, result: Array) -> None:
        # Given a real file, NumPy asks for its position, which a pipe does not have.
        np.save(
            self._file if self._file.seekable() else cast(BinaryIO, SimpleNamespace(write=self._file.write)), result
        )
        self.summary = f"{result.dtype} {result.shape}"

    def _with_own_dtype(self, job: Job, like: Sequence[Any]) -> Job:
        return self._inner._with_own_dtype(job, like)

    def _run(self, job: Job, inputs: Sequence[Input], out: Array, threads: int | None) -> None:
        job, screen, start = concrete_job(job), console(stderr=True), time.monotonic()
        axis = max(range(out.ndim), key=job.shape.__getitem__, default=0)
        work = prod(label_sizes(job).values()) // _PIECE_WORK.get(job.op, _PIECE_CELLS)
        count = min(work, _MOST_PIECES, max(job.shape, default=0) // _LEAST_EXTENT)
        if count <= 1:
            with screen.status("running") if work and screen.is_terminal else ExitStack():
                self._inner._run(job, inputs, out, threads)
            return
        # So that each array crosses to the executor once.
        shares = isinstance(self._inner, ProcessExecutor) and self._inner.share
        kept: list[Input] = [shares(array_of(value)) if shares else Constant(array_of(value)) for value in inputs]
        bar = Progress(console=screen, transient=True, disable=not screen.is_terminal)
        task = bar.add_task("multiplying" if job.op in _PIECE_WORK else job.op, total=count)
        try:
            for span in even_ranges(job.shape[axis], count):
                part = out[(slice(None),) * axis + (slice(*span),)]
                self._inner._run(restricted(job, {job.labels[axis]: span}), kept, part, threads)
                bar.advance(task)
                if time.monotonic() - start > _QUIET_SECONDS:
                    bar.start()
        finally:
            if bar.live.is_started:
                bar.stop()


@contextmanager
def running(output: Path, device: Device, socket: Path | None) -> Iterator[Running]:
    if socket is not None and device is Device.CUDA:
        raise ShapeError("a server chooses its own device: give --device to viewstack serve")
    with ExitStack() as stack:
        file = stack.enter_context(writing(output, binary=True))
        if device is Device.CUDA:
            job = Running(GpuExecutor(), file)
        else:
            job = Running(stack.enter_context(ProcessExecutor.connect(socket) if socket else ProcessExecutor()), file)
        yield job
    if not is_stdout(output):
        typer.echo(f"wrote {job.summary}")
