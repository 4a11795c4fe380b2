"""The call that copies a tile through a view by runs, where strided copies would be too many."""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from viewstack.backends.cpu import target as targets
from viewstack.backends.cpu.codegen.jit import load_once
from viewstack.backends.cpu.runtime.calls import BoundKernel, KernelCall
from viewstack.backends.cpu.runtime.memory import Argument, Place
from viewstack.backends.cpu.target import Target
from viewstack.backends.cpu.variants import Transport, can_convert
from viewstack.expr.core import Symbol
from viewstack.expr.grid import exact_dtype
from viewstack.graph.layout import Vector, dot, reach
from viewstack.lowering.access_map import AccessMap
from viewstack.lowering.runs import Traversal, choose_traversal, spans_of
from viewstack.lowering.tiling import Box
from viewstack.views.index.indexing import Access

# A view is compiled only for a nest of this many cells. Listing fewer is quicker.
_FEWEST_CELLS = 2**15


@lru_cache(maxsize=64)
def can_follow(access_map: AccessMap, transport: Transport) -> bool:
    source, result = transport[:2]
    plain = source.itemsize in (1, 2, 4, 8) if source == result else can_convert(targets.host(), source, result)
    cells = prod(int(variable.range[1]) + 1 for variable in access_map.variables)
    return (
        plain
        and cells >= _FEWEST_CELLS
        and exact_dtype([access_map.access.offset, *access_map.access.conditions]) is np.int64
    )


def follow(
    access_map: AccessMap, transport: Transport, array: Argument, tile: Box, cells: Place, strides: Vector, fill: Place
) -> KernelCall:
    """`cells` is the first of the tile, which lies at these strides."""
    spans, corner, code, owner = _prepared(targets.host(), access_map, transport, tile.extents, strides)
    rows = [(at + span.start, len(span), stride) for at, span, stride in zip(tile.origin, spans, strides, strict=True)]
    own, other = transport[:2] if transport.inward else transport[1::-1]
    # The array of an outer layer is not read, so there every offset of 0 passes.
    last = array.size - own.itemsize if transport.reads else 0
    reaches = (
        (0, max(array.size, own.itemsize) * transport.reads),
        reach(list(map(len, spans)), strides, other.itemsize),
    )
    kernel = BoundKernel(
        code, [*reaches, (0, other.itemsize * transport.fills)], [last, 0, *(n for row in rows for n in row)]
    )
    kernel.owner = owner
    return KernelCall(kernel, (Place(array), cells.moved(corner), fill))


@lru_cache(maxsize=64)
def _prepared(
    target: Target, access_map: AccessMap, transport: Transport, extents: Vector, strides: Vector
) -> tuple[list[range], int, int, Any]:
    spans, sizes = spans_of(access_map, extents, strides), (transport.source.itemsize, transport.result.itemsize)
    traversal = choose_traversal(access_map, spans, strides, sizes if transport.inward else sizes[::-1])
    return (
        spans,
        dot([span.start for span in spans], strides),
        *compiled_view(target, access_map.access, tuple(access_map.variables), traversal, transport),
    )


@lru_cache(maxsize=64)
def compiled_view(
    target: Target, access: Access, variables: tuple[Symbol, ...], traversal: Traversal, transport: Transport
) -> tuple[int, Any]:
    from viewstack.backends.cpu.codegen.view_kernel import view_kernel

    return load_once(view_kernel(target, access, variables, traversal, transport), target)
