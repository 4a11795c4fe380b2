"""PyTorch's spelling, which needs no PyTorch."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from itertools import accumulate
from typing import Any

from viewstack.cli.dialects import dialect
from viewstack.cli.dialects.dialect import Dialect, Pieces, counted_range, einops_functions, moveaxis
from viewstack.cli.dialects.torch_memory import Tensor
from viewstack.display.reasons import ALWAYS_COPIED
from viewstack.errors import ShapeError
from viewstack.expr.division import ceildiv
from viewstack.expr.public import to_user
from viewstack.views.arguments import axis_number, distinct_axes, is_sequence, items
from viewstack.views.draft import Draft
from viewstack.views.view import View, stack_of

_RAISES = "PyTorch's view would raise here, and its reshape would copy"


def _sizes(given: tuple[Any, ...], named: Any) -> tuple[Any, ...]:
    """As separate arguments, as one sequence, or by a keyword."""
    if named is not None and given:
        raise ShapeError("the sizes are given twice")
    return items(given[0] if len(given) == 1 else given if named is None else named, "the sizes")


def _order(rank: int, memory_format: Any, kept: list[int]) -> list[int]:
    ranks = {"torch.channels_last": 4, "torch.channels_last_3d": 5}
    if memory_format in ("torch.contiguous_format", "torch.preserve_format"):
        return list(range(rank)) if memory_format == "torch.contiguous_format" else kept
    if not isinstance(memory_format, str) or ranks.get(memory_format) != rank:
        raise ShapeError(f"{memory_format!s:.40} is not a memory format of a tensor with {rank} axes")
    return [0, *range(2, rank), 1]


def _suggested(x: Tensor) -> list[int] | None:
    """Some copies keep a channels-last layout, and no other."""
    return x.order if x.view.ndim in (4, 5) and x.order == [0, *range(2, x.view.ndim), 1] else None


def _in_place(op: Callable[..., View]) -> Callable[..., Tensor]:
    """An op of views as one of tensors, with the same signature."""

    @wraps(op)
    def moved(x: Tensor, /, *arguments: Any, **keywords: Any) -> Tensor:
        return x.moved(lambda view: op(view, *arguments, **keywords))

    return moved


def empty(*sizes: Any, size: Any = None, memory_format: Any = "torch.contiguous_format") -> Tensor:
    """Offsets count the tensor's memory."""
    shape = _sizes(sizes, size)
    memory = Tensor.new(
        View.contiguous(shape), order := _order(len(shape), memory_format, list(range(len(shape))))
    ).memory
    return Tensor.new(memory, order)


def view(x: Tensor, *sizes: Any, size: Any = None) -> Tensor:
    if size is None and (not sizes or isinstance(sizes[0], str)):
        raise ShapeError("view needs sizes: a chain has no dtype to view as another")
    return x.moved(lambda own: own.reshape(_sizes(sizes, size)), _RAISES)


def flatten(x: View, start_dim: Any = 0, end_dim: Any = -1) -> View:
    x = x if x.ndim else x[None]
    start, end = axis_number(start_dim, x.ndim), axis_number(end_dim, x.ndim)
    if start > end:
        raise ShapeError("start_dim comes after end_dim")
    return x.reshape((View.contiguous(x.shape[start : end + 1]).size,), axes=(start, end + 1))


def unflatten(x: View, dim: Any, sizes: Any) -> View:
    return x.reshape(sizes, axes=(axis := axis_number(dim, x.ndim), axis + 1))


def transpose(x: View, dim0: Any, dim1: Any) -> View:
    return x.swapaxes(dim0, dim1) if x.ndim else x[None].swapaxes(dim0, dim1)[0]


def t(x: View) -> View:
    if x.ndim > 2:
        raise ShapeError(f"t takes a tensor of at most 2 axes, not {x.ndim}")
    return x.T


def expand(x: View, *sizes: Any, size: Any = None) -> View:
    """A size of -1 stays as it is."""
    wanted = _sizes(sizes, size)
    old = (-1,) * (len(wanted) - x.ndim) + x.shape
    return x.expand([old[k] if own == -1 else own for k, own in enumerate(wanted)])


def squeeze(x: View, *dims: Any, dim: Any = None) -> View:
    named = distinct_axes(_sizes(dims, dim), max(x.ndim, 1)) if dims or dim is not None else range(x.ndim)
    return dialect.without_unit_axes(x, named if x.ndim else ())


def narrow(x: View, dim: Any, start: Any, length: Any) -> View:
    return x.narrow(
        dim, start + x.shape[axis_number(dim, x.ndim)] if type(start) is int and start < 0 else start, length
    )


def select(x: View, dim: Any, index: Any) -> View:
    return x.narrow(dim, 0, x.shape[axis := axis_number(dim, x.ndim)])[
        (*[slice(None)] * axis, Draft().dim(index, "the index"))
    ]


def split(x: Tensor, split_size: Any, dim: Any = 0) -> Pieces:
    axis, draft = axis_number(dim, x.view.ndim), Draft(stack_of(x.view))
    size = draft.shape[axis]
    if is_sequence(split_size):
        lengths = [draft.at_least(0, own, "a piece's size") for own in split_size]
        if not draft.holds(sum(lengths) - size, "=="):
            raise ShapeError(f"the sizes of the pieces do not add up to {to_user(size)}")
        starts, guarded = list(accumulate(lengths, initial=0)), replace(x, view=View(draft.finish()))
        return Pieces(lambda k: guarded.moved(lambda own: own.narrow(axis, starts[k], lengths[k])), len(lengths))
    each = draft.at_least(int(size != 0), split_size, "the size of a piece")
    count = ceildiv(size, each, draft.facts) if size != 0 else 1

    def piece(number: int) -> Tensor:
        if not draft.holds(count - number - 1):
            raise ShapeError(f"there is no piece {number}")
        key = (*[slice(None)] * axis, slice(number * each, (number + 1) * each))
        return replace(x, view=View(draft.finish()))[key]

    return Pieces(piece, count if isinstance(count, int) else None)


def chunk(x: Tensor, chunks: Any, dim: Any = 0) -> Pieces:
    draft = Draft(stack_of(x.view))
    size, count = draft.shape[axis_number(dim, x.view.ndim)], draft.at_least(1, chunks, "the number of chunks")
    if size == 0 and isinstance(count, int):
        return Pieces(lambda _: replace(x, note=""), count)
    return split(x, ceildiv(size, count, draft.facts), dim)


def unbind(x: Tensor, dim: Any = 0) -> Pieces:
    size = x.view.shape[axis_number(dim, x.view.ndim)]
    return Pieces(lambda k: x.moved(lambda own: select(own, dim, k)), size if isinstance(size, int) else None)


def as_strided(x: Tensor, size: Any, stride: Any, storage_offset: Any = None) -> Tensor:
    """It reads the storage, whatever the tensor's own view of that is."""
    if any(type(step) is int and step < 0 for step in items(stride, "the strides")):
        raise ShapeError("PyTorch takes no negative stride")
    if storage_offset is None and 0 in x.view.shape:
        raise ShapeError("an empty view keeps no offset: give storage_offset")
    offset = x.memory.blocks[0].offset if storage_offset is None else storage_offset
    memory = View.strided(size, stride, offset, x.storage.shape)
    return Tensor(x.storage.then(memory), x.storage, memory)


def contiguous(x: Tensor, memory_format: Any = "torch.contiguous_format") -> Tensor:
    return x.laid_out(_order(x.view.ndim, memory_format, x.order))


def clone(x: Tensor, *, memory_format: Any = "torch.preserve_format") -> Tensor:
    return x.copied(x.view, ALWAYS_COPIED["clone"], _order(x.view.ndim, memory_format, x.order))


def ravel(x: Tensor) -> Tensor:
    return replace(view(dense := contiguous(x), x.view.size), note=dense.note)


def flip(x: Tensor, *axes: Any, dims: Any = None) -> Tensor:
    flipped = x.view.flip(_sizes(axes, dims)) if x.view.ndim else x.view[None].flip(_sizes(axes, dims))[0]
    return x.copied(flipped, ALWAYS_COPIED["flip"], x.order)


def roll(x: Tensor, shifts: Any, dims: Any = ()) -> Tensor:
    steps, axes = items(shifts, "the shifts"), items(() if dims is None else dims, "the dims")
    if len(steps) != max(len(axes), 1):
        raise ShapeError(f"there are {len(steps)} shifts for {len(axes)} dims")
    rolled = x.view if axes else flatten(x.view)
    for step, axis in zip(steps, axes or (0,), strict=True):
        rolled = rolled.roll(step, axis)
    return x.copied(rolled.reshape(x.view.shape), ALWAYS_COPIED["roll"], _suggested(x) if axes else None)


def tile(x: Tensor, *counts: Any, dims: Any = None) -> Tensor:
    return x.copied(x.view.tile(_sizes(counts, dims)), ALWAYS_COPIED["repeat"])


def repeat(x: Tensor, *counts: Any, repeats: Any = None) -> Tensor:
    if len(given := _sizes(counts, repeats)) < x.view.ndim:
        raise ShapeError(f"repeat needs a count for each of the {x.view.ndim} axes")
    return tile(x, given)


def repeat_interleave(x: Tensor, repeats: Any, dim: Any = None) -> Tensor:
    repeated = flatten(x.view).repeat(repeats, 0) if dim is None else x.view.repeat(repeats, dim)
    return x.copied(repeated, ALWAYS_COPIED["repeat_interleave"])


def pad(x: Tensor, pad: Any, mode: Any = "constant") -> Tensor:
    if mode != "constant":
        raise ShapeError(f"a view has only constant padding, not {mode!r:.40}")
    if len(widths := items(pad, "the widths")) % 2 or len(widths) > 2 * x.view.ndim:
        raise ShapeError(f"the widths must be pairs, for up to {x.view.ndim} axes from the last")
    pairs = list(zip(widths[::2], widths[1::2], strict=True))[::-1]
    padded = x.view.pad([(0, 0)] * (x.view.ndim - len(pairs)) + pairs)
    crops = all(type(width) is int and width <= 0 for width in widths)
    return x.copied(padded, ALWAYS_COPIED["constant_pad_nd"], x.order if crops else _suggested(x))


def _shuffle(pattern: str, x: Tensor, factor: Any) -> Tensor:
    shuffled = dialect.rearrange(x.view, pattern, i=factor, j=factor)
    return x.copied(shuffled, ALWAYS_COPIED["pixel_shuffle"], _suggested(x))


_OF_VIEWS: dict[str, Callable[..., View]] = {
    "reshape": lambda x, *sizes, shape=None: x.reshape(_sizes(sizes, shape)),
    "permute": lambda x, *axes, dims=None: x.permute(_sizes(axes, dims)),
    "unfold": lambda x, dimension, size, step: x.window(size, axis=axis_number(dimension, x.ndim), step=step),
    "diagonal": lambda x, offset=0, dim1=0, dim2=1: x.diagonal(offset, dim1, dim2),
    "detach": lambda x: x,
    "unsqueeze": View.unsqueeze,
    "rearrange": dialect.rearrange,
    **dict.fromkeys(("transpose", "swapdims"), transpose),
    **dict.fromkeys(("movedim", "moveaxis"), moveaxis),
    **dict.fromkeys(("expand", "broadcast_to"), expand),
    **{op.__name__: op for op in (flatten, unflatten, t, squeeze, narrow, select, View.swapaxes)},
}
_OF_TENSORS: tuple[Callable[..., Any], ...] = (
    *(view, split, chunk, unbind, as_strided, contiguous, clone, ravel, flip, roll, tile, repeat, repeat_interleave),
)
_METHODS = {name: _in_place(op) for name, op in _OF_VIEWS.items()} | {op.__name__: op for op in _OF_TENSORS}
_STARTS: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(("empty", "zeros", "ones", "rand", "randn"), empty),
    "full": lambda size, fill_value: empty(size),
    "randint": lambda *bounds, size=None: empty(bounds[-1] if size is None and bounds else size),
    "arange": lambda *bounds: Tensor.new(counted_range(*bounds)),
    "eye": lambda n, m=None: empty(n, n if m is None else m),
}

DIALECT = Dialect(
    starts={f"torch.{name}": start for name, start in _STARTS.items()},
    methods=_METHODS,
    properties={"T": _in_place(lambda x: x.T), "mT": _in_place(lambda x: x.swapaxes(-1, -2))},
    functions={
        **{f"torch.{name}": op for name, op in _METHODS.items()},
        **einops_functions(_in_place),
        "F.pad": pad,
        "F.pixel_shuffle": lambda x, upscale_factor: _shuffle(
            "... (c i j) h w -> ... c (h i) (w j)", x, upscale_factor
        ),
        "F.pixel_unshuffle": lambda x, downscale_factor: _shuffle(
            "... c (h i) (w j) -> ... (c i j) h w", x, downscale_factor
        ),
    },
    causes={
        **dict.fromkeys(
            ("view", "flatten", "unflatten", "ravel", "rearrange", "pixel_shuffle", "pixel_unshuffle"), "reshape"
        ),
        **{
            "repeat": "tile",
            "repeat_interleave": "repeat",
            "unfold": "window",
            "select": "index",
            "as_strided": "then",
        },
    },
    hints={"pad": "F.pad(...)", "window": "unfold", "copy": "clone", "bind": "the option --bind"},
    ignored=("dtype", "device", "requires_grad", "pin_memory", "generator", "value"),
)
