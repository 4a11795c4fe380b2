"""A compiled module in this process, and a call of it on arrays."""

from collections.abc import Sequence
from typing import cast

from viewstack.backends.arrays import Input, array_of
from viewstack.backends.cpu.compiled import CompiledModule
from viewstack.backends.cpu.packing import Packing
from viewstack.backends.cpu.routine import LoadedRoutine
from viewstack.backends.cpu.runtime.memory import address_of
from viewstack.backends.cpu.target import Target
from viewstack.errors import ShapeError
from viewstack.graph.constant import Constant
from viewstack.graph.dtypes import Array


class LoadedModule:
    def __init__(self, module: CompiledModule, target: Target) -> None:
        self._run, self._is_threaded = LoadedRoutine(module.run, target), module.is_threaded
        distinct = {packing.key: packing for _, packing in module.packings}
        loaded = {key: Packing(packing, target) for key, packing in distinct.items()}
        self._packings = [(value, loaded[packing.key]) for value, packing in module.packings]
        self._only_packed, self.arguments = module.only_packed, module.arguments

    def __call__(
        self, sizes: Sequence[int], workspace: int, threads: int, inputs: Sequence[Input], outputs: Sequence[Array]
    ) -> Sequence[Array]:
        for out in outputs:
            # Generated code would write through a read-only mapping, which NumPy cannot stop.
            if not out.flags.writeable:
                raise ShapeError("the array for the result is read-only")
        threads, unread = threads if self._is_threaded else 1, self._only_packed
        # These are held until the call ends, since another thread may make a constant let go of one.
        arrays = [None if number in unread else array_of(value) for number, value in enumerate(inputs)]
        arrays += outputs
        for value, packing in self._packings:
            arrays.append(packing.of(cast(Constant, inputs[value]), threads, alone=value in unread))
        self._run([0 if array is None else address_of(array) for array in arrays], workspace, threads, sizes)
        return outputs
