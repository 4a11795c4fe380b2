"""A compiled entry in this process, and a call of it on addresses."""

import struct
from collections.abc import Callable, Sequence
from functools import cache

from viewstack.backends.cpu.abi import packed_words
from viewstack.backends.cpu.codegen import jit
from viewstack.backends.cpu.compiled import CompiledRoutine
from viewstack.backends.cpu.runtime import jobs
from viewstack.backends.cpu.runtime.memory import arena
from viewstack.backends.cpu.target import Target


class LoadedRoutine:
    def __init__(self, routine: CompiledRoutine, target: Target) -> None:
        self._code = jit.loaded(routine.entry, target)
        self._entry, self._support = jobs.ENTRY(self._code.address), jit.support(target)
        self._table = packed_words(routine.table)
        self._pack = _packer(routine.parameters)

    def __call__(self, addresses: Sequence[int], workspace: int, threads: int, sizes: Sequence[int]) -> None:
        if not workspace:
            jobs.run(self._entry, self._pack(*addresses, 0, threads, *sizes), self._table, threads, self._support)
            return
        with arena(workspace) as memory:
            arguments = self._pack(*addresses, memory.address, threads, *sizes)
            jobs.run(self._entry, arguments, self._table, threads, self._support)


@cache
def _packer(words: int) -> Callable[..., bytes]:
    return struct.Struct(f"{words}q").pack
