"""Computing a body or an epilogue on a tile in scratch."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from viewstack.backends.cpu import target as targets
from viewstack.backends.cpu.codegen.jit import kernel_address
from viewstack.backends.cpu.plan.packing import Packer, TileSource
from viewstack.backends.cpu.runtime.calls import BoundKernel, KernelCall
from viewstack.backends.cpu.runtime.memory import Place, Scratch
from viewstack.backends.cpu.target import Target
from viewstack.backends.cpu.variants import POINTERS
from viewstack.graph.dtypes import DType
from viewstack.graph.elementwise.expressions import FIRST
from viewstack.graph.elementwise.terms import Expression, Term, constant_of
from viewstack.graph.layout import Vector, reach
from viewstack.graph.nodes import Node
from viewstack.lowering.access_map import AccessMap
from viewstack.lowering.nest import Nest
from viewstack.lowering.tiling import Box, round_up
from viewstack.views.index.indexing import Access

# This many operands have an address of their own, and so are read where they are if their strides allow it.
_IN_PLACE = POINTERS - 2


class Elementwise:
    """Each operand is packed at the strides of the tile, so the kernel is one flat loop over all the bytes it spans.

    An epilogue finds the total in the tile, and leaves its value there.
    """

    in_place = False

    def __init__(self, expression: Expression, packers: Sequence[Packer], nest: Nest, dtype: DType) -> None:
        self.stored, self._room = dtype, Scratch()
        reads, constants = ([term for term in expression if term.op == op] for op in ("read", "constant"))
        self._packers = [packers[int(term.leaf)] for term in reads]
        self._constants = b"".join(constant_of(term, dtype).tobytes().ljust(8, b"\0") for term in constants)
        # Each leaf is renumbered by its place among its kind, so one kernel serves any operands and constants.
        numbers = {term: k for leaves in (reads, constants) for k, term in enumerate(leaves)}
        self._expression = tuple(
            Term("read", (), len(reads) + numbers[term])
            if term.op == "constant"
            else term._replace(leaf=numbers.get(term, 0))
            for term in expression
        )
        # With every offset as a condition too, two loops share a panel's cells only if they do in every operand.
        accesses = [packer.access_map.access for packer in self._packers]
        conditions = tuple(value for offset, own in accesses for value in (offset, *own))
        self.access_map = AccessMap(Access(accesses[0].offset if accesses else 0, conditions), nest.target.variables)

    def pack(self, tile: Box, target: Place, strides: Vector) -> list[KernelCall]:
        start, stop = reach(tile.extents, strides, self.stored.itemsize)
        span = round_up(stop - start, targets.host().vector_bytes)
        calls, rooms = [], [Place(self._room, k * span) for k in range(max(len(self._packers), _IN_PLACE + 1))]
        for k, packer in enumerate(self._packers):
            same = all(a == b or n == 1 for a, b, n in zip(packer.access_map.steps, strides, tile.extents, strict=True))
            if k < _IN_PLACE and packer.in_place and same and span == stop - start:
                rooms[k] = packer.place(tile).moved(start)
            else:
                calls += packer.pack(tile, rooms[k].moved(-start), strides)
        kernel = _bind(targets.host(), self._expression, self.stored, span, self._constants)
        return [*calls, KernelCall(kernel, (target.moved(start), *rooms[: _IN_PLACE + 1]))]


def body_of(node: Node, packers: Sequence[Packer], nest: Nest) -> TileSource:
    return packers[0] if node.body == FIRST else Elementwise(node.body, packers, nest, node.dtype)


@lru_cache(maxsize=256)
def _bind(_: Target, expression: Expression, dtype: DType, span: int, constants: bytes) -> BoundKernel:
    from viewstack.backends.cpu.codegen.elementwise_kernel import elementwise_kernel

    reads = sum(term.op == "read" for term in expression) - len(constants) // 8
    spans = [1, *(k < reads for k in range(_IN_PLACE)), max(reads - _IN_PLACE, 0)]
    words = [span, *np.frombuffer(constants, np.int64)]
    return BoundKernel(
        kernel_address(elementwise_kernel, expression, dtype, reads), [(0, n * span) for n in spans], words
    )
