"""Operators that give a tensor with some of its cells replaced. On the way to a written input, each is an update."""

from typing import Any

import torch

from viewstack.errors import ShapeError
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.lookups import flat_index, positions, put
from viewstack.frontends.numpy.operands import broadcast, converted
from viewstack.frontends.torch.layouts import reshaped
from viewstack.frontends.torch.operators.lookups import indexed_order
from viewstack.frontends.torch.operators.movement import along
from viewstack.frontends.torch.operators.pointwise import choose
from viewstack.frontends.torch.table import Result, converts, operator_named
from viewstack.graph.dtypes import BOOL
from viewstack.views.construct import whole
from viewstack.views.view import View

_IS_KEPT = "viewstack_is_kept"
# For each operator, the arguments that hold most cells of its result.
_HOLDERS = {
    **dict.fromkeys(map(operator_named, ("slice_scatter", "select_scatter")), (0, 1)),
    **dict.fromkeys(map(operator_named, ("index_put", "index_copy", "alias", "clone")), (0,)),
    operator_named("copy"): (1,),
}


def mark_versions(last: Any) -> None:
    """Those of a written input, from the node that gives its last."""
    pending = [last]
    while pending:
        node = pending.pop()
        if isinstance(node, torch.fx.Node) and not node.meta.get(_IS_KEPT):
            node.meta[_IS_KEPT] = True
            pending += (node.args[position] for position in _HOLDERS.get(node.target, ()))


def _assigned(out: Result, x: Traced, key: tuple[Any, ...], part: Traced) -> Traced:
    """Any other value is put together from its parts, which fuse with what computes them."""
    if not out.node.meta.get(_IS_KEPT) or 0 in part.dims:
        result = x.copied()
        result[key] = part
        return result.copied()
    region, update = View(whole(x.dims))[key], out.recording.update_in(part.cells)
    if update is not None and update.old == x.copied(x.layout[key]).cells.bare:
        values, index = (Traced(out.recording, cells) for cells in (update.values, update.indices))
        return put(x, region.then(View(update.region)), index, values, update.axis)
    return put(x, region[None], positions(out.recording, (1,)), reshaped(converted(part, x.dtype), (1, *part.dims)), 0)


converts("slice_scatter")(lambda out, x, part, axis, *span: _assigned(out, x, along(axis, x.ndim, slice(*span)), part))
converts("select_scatter")(lambda out, x, part, axis, index: _assigned(out, x, along(axis, x.ndim, index), part))


@converts("index_copy")
def index_copy(out: Result, x: Traced, axis: int, index: Traced, values: Traced) -> Traced:
    region, index = View(whole(x.dims))[... if x.ndim else None], reshaped(index, (-1,))
    axis %= region.ndim
    return put(x, region, index, reshaped(values, (*x.dims[:axis], *index.dims, *x.dims[axis + 1 :])), axis)


@converts("index_put")
def index_put(out: Result, x: Traced, entries: list[Any], values: Traced, accumulate: bool) -> Traced:
    if accumulate:
        raise ShapeError("it accumulates")
    mask, *others = entries
    if mask is not None and mask.dtype == BOOL and not others and set(values.dims) <= {1}:
        return choose(out, reshaped(mask, (*mask.dims, *[1] * (x.ndim - mask.ndim))), reshaped(values, ()), x)
    first, order = indexed_order(x, entries)
    indices = [entry for entry in entries if entry is not None]
    stop, dims = first + len(indices), [x.dims[axis] for axis in order]
    index = flat_index(indices, dims[first:stop], True)
    shape = (*dims[:first], *index.dims, *dims[stop:])
    values = broadcast(reshaped(values, values.dims[max(values.ndim - len(shape), 0) :]), shape)
    index = reshaped(index, (-1,))
    region = View(whole(x.dims)).permute(order).reshape(-1, axes=(first, stop))
    return put(x, region, index, reshaped(values, (*dims[:first], *index.dims, *dims[stop:])), first)
