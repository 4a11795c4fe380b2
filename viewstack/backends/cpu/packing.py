"""A constant as its kernels want it. Where that has all of its cells, it takes the constant's place in memory."""

from functools import lru_cache, partial
from typing import cast

import numpy as np

from viewstack.backends.arrays import new_array, strided
from viewstack.backends.compiling import compiling
from viewstack.backends.cpu.routine import LoadedRoutine
from viewstack.backends.cpu.runtime.memory import Memory, address_of
from viewstack.backends.cpu.target import Target
from viewstack.graph.constant import Constant
from viewstack.graph.dtypes import Array
from viewstack.graph.layout import Layout, Vector
from viewstack.locks import ForkSafeLock
from viewstack.lowering.lower import Prepack, lower_prepack
from viewstack.lowering.schedule.scheduler import Scheduler
from viewstack.lowering.stages.stage import in_bytes, loop_form

# A constant keeps this many packings, or more if between them they are no larger than as many copies. It needs another
# for another dtype or schedule, and one for each phase of a transposed convolution.
_KEPT, _SMALL_BYTES = 4, 2**18
# A smaller constant is not worth freeing.
_LARGE_BYTES = 2**16

# Threads that make their first calls together would each pack a copy.
_lock = ForkSafeLock()


class Packing:
    """Equal prepacks share one."""

    def __init__(self, prepack: Prepack, scheduler: Scheduler, target: Target) -> None:
        routine = lower_prepack(prepack, scheduler)
        self._run, self._prepack = LoadedRoutine(routine, target), prepack
        self._workspace, self._size = cast(int, routine.workspace), cast(int, prepack.values[-1].nbytes)
        # What it makes does not depend on its schedule. Text is hashed only once.
        self._key = repr((prepack.values, [entry.stage for entry in prepack.placed]))

    def of(self, constant: Constant, threads: int, *, alone: bool) -> Array:
        """It is `alone` if its module reads the constant only through packings."""
        packed: Array | None = constant.packed.get(self._key)
        if packed is not None:
            return packed
        with compiling(), _lock:
            packed = constant.packed.get(self._key)
            if packed is None:
                packed = self._pack(constant, threads)
                if alone and constant.nbytes >= _LARGE_BYTES and _only_rearranges(self._prepack):
                    constant.let_go(partial(_unpacked, self._prepack, packed))
        return packed

    def _pack(self, constant: Constant, threads: int) -> Array:
        array, packed = constant.cells(), Memory.empty(self._size).bytes
        self._run([address_of(array), address_of(packed)], self._workspace, threads, ())
        entries, most = [*constant.packed.items(), (self._key, packed)], _KEPT * constant.nbytes + _SMALL_BYTES
        while len(entries) > _KEPT and sum(kept.nbytes for _, kept in entries) > most:
            del entries[0]
        constant.packed = dict(entries)
        return packed


packing_for = lru_cache(maxsize=1024)(Packing)


def _only_rearranges(prepack: Prepack) -> bool:
    """Whether it is one copy, which takes each cell of a row-major constant once and as it is."""
    if len(prepack.placed) > 1:
        return False
    (constant, packed), stage = prepack.values, prepack.placed[0].stage
    if not (stage.formula.moves and constant.dtype == stage.formula.dtype == packed.dtype) or stage.formula.combine:
        return False
    is_whole = stage.write.coordinates == tuple(map(loop_form, range(len(stage.extents))))
    if stage.bends or not is_whole or constant.strides is not None or len(stage.conditions) > 1:
        return False
    offset, extents = in_bytes(stage.reads[0], constant), list(cast(Vector, stage.extents))
    strides = [cast(int, offset.slope({loop: 1})) for loop in range(len(extents))]
    if stage.conditions:
        # The last panel is not full. Its loop and that of its columns count as one.
        match stage.conditions[0]:
            case ((panel, int(step)), (column, -1)), int(last) if (
                step == -extents[column] and strides[panel] == -step * strides[column] and last < -step * extents[panel]
            ):
                extents[panel], extents[column] = 1, last + 1
            case _:
                return False
    outer_first = sorted(zip(map(abs, strides), extents, strict=True), reverse=True)
    steps, shape = zip(*outer_first, strict=True)
    cells = Layout(constant.dtype, shape, steps)
    return cells.is_row_major and cells.reach()[1] == constant.nbytes


def _unpacked(prepack: Prepack, packed: Array) -> Array:
    constant, stage = prepack.values[0], prepack.placed[0].stage
    offset, extents = in_bytes(stage.reads[0], constant), cast(Vector, stage.extents)
    array = new_array(cast(Vector, constant.shape), constant.dtype)
    first = array.reshape(-1)[cast(int, offset.constant) // array.itemsize :]
    cells = strided(first, extents, tuple(cast(int, offset.slope({loop: 1})) for loop in range(len(extents))))
    steps = np.indices(extents, sparse=True)
    is_real = stage.conditions[0].at(steps) >= 0 if stage.conditions else True  # type: ignore[arg-type, operator]
    np.copyto(
        cells, np.ndarray(extents, array.dtype, packed, 0, cast(Vector, prepack.values[1].whole_strides)), where=is_real
    )
    return array
