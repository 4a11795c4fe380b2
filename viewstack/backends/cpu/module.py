"""A lowered module as machine code, and a call of it on arrays."""

from collections.abc import Sequence
from typing import cast

from viewstack.backends.arrays import Input, array_of
from viewstack.backends.cpu.packing import packing_for
from viewstack.backends.cpu.routine import LoadedRoutine
from viewstack.backends.cpu.runtime.memory import address_of
from viewstack.backends.cpu.target import Target
from viewstack.errors import ShapeError
from viewstack.graph.constant import Constant
from viewstack.graph.dtypes import Array
from viewstack.lowering.lower import Module
from viewstack.lowering.schedule.scheduler import Scheduler


class LoadedModule:
    def __init__(self, module: Module, scheduler: Scheduler, target: Target) -> None:
        self._run, self._is_threaded = LoadedRoutine(module.run, target), module.is_threaded
        self._packings = [(value, packing_for(prepack, scheduler, target)) for value, prepack in module.prepacks]
        self._only_packed = module.only_packed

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
