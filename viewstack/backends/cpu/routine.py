"""An entry of the loop IR as machine code, and a call of it on addresses."""

import struct
from collections.abc import Callable, Sequence
from functools import cache, lru_cache

from viewstack.backends.cpu.codegen import jit
from viewstack.backends.cpu.codegen.functions import without_numbers
from viewstack.backends.cpu.runtime import jobs
from viewstack.backends.cpu.runtime.memory import arena
from viewstack.backends.cpu.target import Target
from viewstack.expr.core import Symbol
from viewstack.loops.tree import Body, Function
from viewstack.loops.verifying import verify
from viewstack.lowering.emit.entry import Routine


class LoadedRoutine:
    def __init__(self, routine: Routine, target: Target) -> None:
        entry, table = without_numbers(routine.entry)
        self._code = jit.loaded(_shared(entry.name, entry.parameters, entry.body), target)
        self._entry, self._support = jobs.ENTRY(self._code.address), jit.support(target)
        self._table = struct.pack(f"{len(table)}Q", *(number % 2**64 for number in table))
        self._pack = _packer(len(entry.parameters))

    def __call__(self, addresses: Sequence[int], workspace: int, threads: int, sizes: Sequence[int]) -> None:
        if not workspace:
            jobs.run(self._entry, self._pack(*addresses, 0, threads, *sizes), self._table, threads, self._support)
            return
        with arena(workspace) as memory:
            arguments = self._pack(*addresses, memory.address, threads, *sizes)
            jobs.run(self._entry, arguments, self._table, threads, self._support)


@lru_cache(maxsize=256)
def _shared(name: str, parameters: tuple[Symbol, ...], body: Body) -> Function:
    entry = Function(name, "entry", parameters, body)
    verify(entry)
    return entry


@cache
def _packer(words: int) -> Callable[..., bytes]:
    return struct.Struct(f"{words}q").pack
