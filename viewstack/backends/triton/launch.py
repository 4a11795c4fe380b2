"""Compiling a plan's source with Triton, and launching it."""

import hashlib
import linecache
from collections.abc import Sequence
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import triton
import triton.language as tl

from viewstack.backends.compiling import compiling
from viewstack.backends.triton.plan import Launch, Tile
from viewstack.locks import ForkSafeLock

# The autotuner keeps a call's arguments on itself, and the interpreter patches `triton.language` while it runs.
_lock = ForkSafeLock()


def interpreted() -> bool:
    return not isinstance(tl.zeros, triton.runtime.JITFunction)


def launch(plan: Launch, tensors: Sequence[Any], accumulates: bool) -> None:
    with _lock:
        kernel = _tuned(plan.source, _tiles_to_try(plan), accumulates)
        # Triton compiles here, and only queues the kernel. Its interpreter runs the kernel, and compiles nothing.
        with nullcontext() if interpreted() else compiling():
            kernel[lambda blocks: (plan.programs(blocks),)](*tensors, *plan.numbers, enable_fp_fusion=plan.contracts)


def _tiles_to_try(plan: Launch) -> tuple[Tile, ...]:
    """The interpreter has no clock to tune by."""
    return plan.tiles[:1] if interpreted() else plan.tiles


def jitted(source: str) -> Any:
    # Triton reads a function's text through `inspect`, which looks in this cache.
    name = f"<viewstack {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    scope: dict[str, Any] = {"__name__": __name__, "tl": tl}
    exec(compile(source, name, "exec"), scope)
    return triton.jit(scope["kernel"], do_not_specialize=["batch"])


@lru_cache(maxsize=256)
def _tuned(source: str, tiles: tuple[Tile, ...], accumulates: bool) -> Any:
    """The key is empty, so the tile that wins at the first batch size serves the others."""
    configs = [triton.Config(dict(tile.blocks), num_warps=tile.warps, num_stages=tile.stages) for tile in tiles]
    return triton.autotune(configs, key=[], reset_to_zero=["out"] if accumulates else None)(jitted(source))
