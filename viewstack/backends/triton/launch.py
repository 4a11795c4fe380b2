"""Compiling a kernel's source with Triton, and launching it."""

import hashlib
import linecache
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from viewstack.backends.compiling import compiling
from viewstack.locks import ForkSafeLock

# The interpreter patches `triton.language` while it runs.
_lock = ForkSafeLock()


class Code(NamedTuple):
    """All that machine code depends on. Each buffer is `aligned` to 16 bytes, or not."""

    text: str
    types: tuple[str, ...]
    aligned: tuple[bool, ...]
    warps: int
    stages: int


def interpreted() -> bool:
    return not isinstance(tl.zeros, triton.runtime.JITFunction)


def launcher(code: Code, blocks: int, numbers: Sequence[int], device: Any) -> Callable[[Sequence[Any], int], None]:
    """What queues the kernel, given its buffers and a stream of the device, which is the current one."""
    if interpreted():
        return lambda tensors, _: _interpret(code, blocks, *map(_as_words, tensors), *numbers)
    run = _loaded(code, device)[blocks, 1, 1]
    return lambda tensors, stream: run(*[tensor.data_ptr() for tensor in tensors], *numbers, stream=stream)


def current_stream(device: Any) -> int:
    return 0 if device.type == "cpu" else int(triton.runtime.driver.active.get_current_stream(device.index))


def compiled(code: Code, target: Any) -> Any:
    """Triton gets no number to specialize on. Products and sums stay apart, so all kernels round a value alike."""
    function = _jitted(code.text)
    aligned = {(k,): [["tt.divisibility", 16]] for k, is_aligned in enumerate(code.aligned) if is_aligned}
    source = triton.compiler.ASTSource(function, dict(zip(function.arg_names, code.types, strict=True)), {}, aligned)
    return triton.compile(
        source, target, {"num_warps": code.warps, "num_stages": code.stages, "enable_fp_fusion": False}
    )


@lru_cache(maxsize=1024)
def _loaded(code: Code, device: Any) -> Any:
    """Each `device` has its own copy."""
    with _lock, compiling():
        return compiled(code, triton.runtime.driver.active.get_current_target())


def _interpret(code: Code, blocks: int, *arguments: Any) -> None:
    # It would warn of NaN in unused lanes.
    with _lock, np.errstate(all="ignore"):
        _jitted(code.text)[blocks,](*arguments)


def _as_words(tensor: Any) -> Any:
    """The interpreter takes a buffer's type from its tensor."""
    if tensor.is_complex():
        return tensor.unsqueeze(-1).view(torch.int64)
    return tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor


@lru_cache(maxsize=256)
def _jitted(text: str) -> Any:
    # Triton reads a function's text through `inspect`, which looks in this cache.
    name = f"<viewstack {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    scope: dict[str, Any] = {"__name__": __name__, "tl": tl}
    exec(compile(text, name, "exec"), scope)
    return triton.jit(scope["kernel"])
