"""A constant as its kernels want it. Where that has all of its cells, it takes the constant's place in memory."""

from functools import partial

import numpy as np

from viewstack.backends.arrays import new_array, strided
from viewstack.backends.compiling import compiling
from viewstack.backends.cpu.compiled import CompiledPacking, Rearrangement
from viewstack.backends.cpu.routine import LoadedRoutine
from viewstack.backends.cpu.runtime.memory import Memory, address_of
from viewstack.backends.cpu.target import Target
from viewstack.graph.constant import Constant
from viewstack.graph.dtypes import Array, DType
from viewstack.graph.layout import Vector
from viewstack.locks import ForkSafeLock

# A constant keeps this many packings, or more if between them they are no larger than as many copies. It needs another
# for another dtype or schedule, and one for each phase of a transposed convolution.
_KEPT, _SMALL_BYTES = 4, 2**18
# A smaller constant is not worth freeing.
_LARGE_BYTES = 2**16

# Threads that make their first calls together would each pack a copy.
_lock = ForkSafeLock()


class Packing:
    def __init__(self, compiled: CompiledPacking, target: Target) -> None:
        self._compiled, self._key, self._run = compiled, compiled.key, LoadedRoutine(compiled.routine, target)

    def of(self, constant: Constant, threads: int, *, alone: bool) -> Array:
        """It is `alone` if its module reads the constant only through packings."""
        packed: Array | None = constant.packed.get(self._key)
        if packed is not None:
            return packed
        with compiling(), _lock:
            packed, moves = constant.packed.get(self._key), self._compiled.rearrangement
            if packed is None:
                packed = self._kept(constant, threads)
                if alone and constant.nbytes >= _LARGE_BYTES and moves is not None:
                    constant.let_go(partial(_unpacked, moves, packed, constant.shape, constant.dtype))
        return packed

    def write(self, constant: Constant, packed: Array, threads: int) -> None:
        """Any gaps between the cells keep what they held."""
        array = constant.cells()
        self._run([address_of(array), address_of(packed)], self._compiled.workspace, threads, ())

    def _kept(self, constant: Constant, threads: int) -> Array:
        packed = Memory.empty(self._compiled.size).bytes
        self.write(constant, packed, threads)
        entries, most = [*constant.packed.items(), (self._key, packed)], _KEPT * constant.nbytes + _SMALL_BYTES
        while len(entries) > _KEPT and sum(kept.nbytes for _, kept in entries) > most:
            del entries[0]
        constant.packed = dict(entries)
        return packed


def _unpacked(moves: Rearrangement, packed: Array, shape: Vector, dtype: DType) -> Array:
    array, extents = new_array(shape, dtype), tuple(moves.extents)
    cells = strided(array.reshape(-1)[moves.offset // array.itemsize :], extents, tuple(moves.strides))
    steps = zip(moves.scales, np.indices(extents, sparse=True), strict=True)
    is_real = moves.bound >= sum(scale * index for scale, index in steps if scale)
    np.copyto(cells, np.ndarray(extents, dtype, packed, 0, moves.packed_strides), where=is_real)
    return array
