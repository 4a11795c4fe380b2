"""A lowered module as machine code, and a call of it on arrays."""

import struct
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, cast

from viewstack.backends.arrays import Constant, Input
from viewstack.backends.compiling import compiling
from viewstack.backends.cpu.codegen import jit
from viewstack.backends.cpu.codegen.functions import without_numbers
from viewstack.backends.cpu.runtime import jobs
from viewstack.backends.cpu.runtime.memory import Memory, address_of, arena
from viewstack.backends.cpu.target import Target
from viewstack.errors import ShapeError
from viewstack.expr.core import Symbol
from viewstack.graph.dtypes import Array
from viewstack.loops.tree import Body, Function
from viewstack.loops.verifying import verify
from viewstack.lowering.emit.entry import Routine
from viewstack.lowering.lower import Module, Prepack, lower_prepack
from viewstack.lowering.schedule.scheduler import Scheduler

# A constant keeps this many packings, or more if between them they are no larger than as many copies. It needs another
# for another dtype or schedule, and one for each phase of a transposed convolution.
_KEPT, _SMALL_BYTES = 4, 2**18


class _Routine:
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


class _Packing:
    """Equal prepacks share one, so it is the key under which a constant keeps what it makes."""

    def __init__(self, prepack: Prepack, scheduler: Scheduler, target: Target) -> None:
        routine = lower_prepack(prepack, scheduler)
        self._run = _Routine(routine, target)
        self._workspace, self._size = cast(int, routine.workspace), cast(int, prepack.values[-1].nbytes)

    def of(self, constant: Any, threads: int) -> Array:
        packed: Array | None = constant.packed.get(self)
        if packed is None:
            packed = Memory.empty(self._size).bytes
            with compiling():
                self._run([address_of(constant.array), address_of(packed)], self._workspace, threads, ())
            entries, most = [*constant.packed.items(), (self, packed)], _KEPT * constant.array.nbytes + _SMALL_BYTES
            while len(entries) > _KEPT and sum(array.nbytes for _, array in entries) > most:
                del entries[0]
            constant.packed = dict(entries)
        return packed


_packing = lru_cache(maxsize=1024)(_Packing)


class LoadedModule:
    def __init__(self, module: Module, scheduler: Scheduler, target: Target) -> None:
        self._run, self._is_threaded = _Routine(module.run, target), module.is_threaded
        self._packings = [(value, _packing(prepack, scheduler, target)) for value, prepack in module.prepacks]

    def __call__(
        self, sizes: Sequence[int], workspace: int, threads: int, inputs: Sequence[Input], outputs: Sequence[Array]
    ) -> Sequence[Array]:
        addresses = [address_of(value.array if type(value) is Constant else value) for value in inputs]  # type: ignore[arg-type]
        for out in outputs:
            # Generated code would write through a read-only mapping, which NumPy cannot stop.
            if not out.flags.writeable:
                raise ShapeError("the array for the result is read-only")
            addresses.append(address_of(out))
        threads = threads if self._is_threaded else 1
        packed = [packing.of(inputs[value], threads) for value, packing in self._packings]
        self._run(addresses + list(map(address_of, packed)), workspace, threads, sizes)
        return outputs
