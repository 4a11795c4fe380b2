"""Watching what a `GpuExecutor` launches, and compiling that for a GPU that need not be there."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

from viewstack.backends.foreign import Tensor
from viewstack.backends.triton import executable, executor, launch, tensors
from viewstack.lowering.gpu.lower import Kernel
from viewstack.lowering.gpu.schedule import GpuScheduler

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ROOT = Path(__file__).parents[2]


class Launched(NamedTuple):
    """`stored` is the size in bytes of the value that it writes."""

    code: launch.Code
    kernel: Kernel
    stored: int


class Compiled(NamedTuple):
    ptx: str
    ttgir: str
    spilled_bytes: int
    shared_bytes: int


def on_device(array, dtype=None):
    """Without a GPU, a CPU tensor is marked to be treated as a CUDA one is."""
    tensor = torch.as_tensor(array).to(DEVICE, dtype)
    return tensor if tensor.is_cuda else Tensor(tensor)


def blank(*shape, dtype=torch.float32):
    """For launches that do not run. Its pages are never touched."""
    return on_device(torch.empty(shape, dtype=dtype, device=DEVICE))


def forget():
    executable.compile_graph.cache_clear()
    executor.known_calls.clear()


@contextmanager
def recorded(runs=False):
    """A list of the launches. Unless it `runs` them, they are the same whatever the device."""
    seen, pending, lower, launcher = [], [], executable.lower_for_gpu, launch.launcher

    def lowering(graph, layouts, constants, scheduler):
        found = lower(graph, layouts, constants, scheduler if runs else GpuScheduler())
        pending.extend((each.kernel, found.values[each.values[-1]].nbytes) for each in found.launches)
        return found

    def watched(code, *arguments):
        entry, run = Launched(code, *pending.pop(0)), launcher(code, *arguments) if runs else lambda *_: None
        return lambda *given: (seen.append(entry), run(*given))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(executable, "lower_for_gpu", lowering)
        patch.setattr(launch, "launcher", watched)
        if not runs:
            patch.setattr(tensors, "copy_to_host", lambda *_: None)
            patch.setattr(executable, "Dialect", lambda tf32, _, real=executable.Dialect: real(tf32))
        forget()
        try:
            yield seen
        finally:
            forget()


def compiled(launches, capability=90):
    """In another process, since this one may have the interpreter."""
    command = [sys.executable, "-m", "tests.peers.gpu_compile", str(capability)]
    text, environment = json.dumps([each.code for each in launches]), os.environ | {"TRITON_INTERPRET": "0"}
    found = subprocess.check_output(command, input=text, env=environment, cwd=ROOT, text=True)
    return [Compiled(*each) for each in json.loads(found)]
