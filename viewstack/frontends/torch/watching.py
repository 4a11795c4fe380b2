"""Watching eager PyTorch for copies. One mode sees the function that the user calls, and another its operators."""

import traceback
from collections.abc import Callable, Iterator
from math import prod
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from viewstack.display.reasons import ALWAYS_COPIED, why_not_contiguous, why_not_reshaped
from viewstack.errors import ViewError
from viewstack.views.analysis.layout import order_of_strides
from viewstack.views.view import View, im2col, stack_of

_LIBRARIES = ("torch", "viewstack", "einops", "contextlib")
# With fewer products in a matrix, the CPU's `bmm` reads any strides.
_SMALL_PRODUCT = 400
# For each matrix product, the position of its first factor.
_PRODUCTS = {"mm": 0, "mv": 0, "bmm": 0, "addmm": 1, "addmv": 1, "baddbmm": 1}
_NEED_CONTIGUOUS = ("native_layer_norm", "_softmax", "_log_softmax")


class _Found(NamedTuple):
    file: str
    line: int
    op: str
    nbytes: int
    view: View
    reason: str


def watch(function: Callable[..., Any], args: Any, kwargs: Any) -> list[_Found]:
    with _Calls() as calls, _Operators(calls) as operators:
        function(*args, **kwargs)
    return operators.found  # type: ignore[no-any-return]


class _Calls(TorchFunctionMode):  # type: ignore[misc]
    name = ""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.name = getattr(function, "__name__", "").strip("_")
        try:
            return function(*args, **kwargs or {})
        finally:
            self.name = ""


class _Operators(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, calls: _Calls) -> None:
        super().__init__()
        self.found, self._calls, self._cloned = list[_Found](), calls, None

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name, called = kwargs or {}, op.overloadpacket.__name__, self._calls.name
        # In inference mode, an operator that is made of others arrives whole.
        if op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
            with self, torch._C.DisableTorchFunction():
                return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        result, cloned, self._cloned = op(*args, **kwargs), self._cloned, None
        with torch._C.DisableTorchFunction():
            if name == "_unsafe_view" and cloned == id(args[0]):
                self._reshape_last(tuple(result.shape))
            rest = (kwargs.get(own.name, own.default_value) for own in op._schema.arguments[len(args) :])
            try:
                copies = list(_copies(op, [*args, *rest], result)) if op.namespace == "aten" else []
            except ViewError:  # A sparse tensor, say, has no view.
                copies = []
        for itemsize, view, reason in (copy for copy in copies if copy[1].size):
            self.found.append(_Found(*_users_line(), called or name, itemsize * view.size, view, reason))
            self._cloned = id(result) if name == "clone" else None  # type: ignore[assignment]
        return result

    def _reshape_last(self, shape: tuple[int, ...]) -> None:
        """A reshape that must copy is a clone, and then a view of that."""
        last = self.found[-1]
        reshaped, level = last.view.reshape(shape), stack_of(last.view).levels[0]
        self.found[-1] = last._replace(
            view=reshaped, reason=why_not_reshaped(level, shape) if len(reshaped.blocks) > 1 else last.reason
        )


def _users_line() -> tuple[str, int]:
    for frame, line in traceback.walk_stack(None):
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES:
            return frame.f_code.co_filename, line
    return "", 0


def _view_of(tensor: Any, parent: Any = None) -> View:
    """Of the tensor that it or its `parent` is a view of, where that is row-major."""
    parent = tensor if parent is None else parent
    base = parent if parent._base is None else parent._base
    try:
        return View.from_array(tensor, base)
    except ViewError:
        return View.from_array(tensor)


def _why_laid_out(source: View, result: Any) -> str:
    order = order_of_strides(tuple(result.shape), result.stride())
    dense = source.permute(order).is_contiguous
    return ALWAYS_COPIED["clone"] if dense else why_not_contiguous(stack_of(source).levels[0], order)


def _copies(op: Any, arguments: list[Any], result: Any) -> Iterator[tuple[int, View, str]]:
    """The bytes in an element, the view and the reason of each copy that an operator has made."""
    name = op.overloadpacket.__name__
    x: Any = arguments[name == "copy_"] if arguments else None
    if name in _PRODUCTS:
        yield from _copied_factors(*arguments[_PRODUCTS[name] :][:2])
    elif name in _NEED_CONTIGUOUS and not x.is_contiguous():
        yield x.element_size(), (view := _view_of(x)), why_not_contiguous(stack_of(view).levels[0], range(x.ndim))
    elif name == "embedding" and not (view := _view_of(arguments[1])).reshapes_in_place(view.size):
        yield arguments[1].element_size(), view.reshape(-1), why_not_reshaped(stack_of(view).levels[0], (view.size,))
    elif name in ("clone", "_to_copy", "copy_") and isinstance(x, torch.Tensor):
        if (x.dtype, x.device) == (result.dtype, result.device):
            view = _view_of(x).expand(tuple(result.shape))
            yield x.element_size(), view, ALWAYS_COPIED["copy_"] if name == "copy_" else _why_laid_out(view, result)
    elif name in ("cat", "stack") and result.numel() and all(own.dtype == result.dtype for own in x):
        first, axis = next(own for own in x if own.numel()), arguments[1] % result.ndim
        view = _view_of(first).unsqueeze(axis) if name == "stack" else _view_of(first)
        widths = [(0, size - own) for size, own in zip(result.shape, view.shape, strict=True)]
        yield result.element_size(), view.pad(widths), f"{len(x)} tensors are joined, of which the view shows the first"
    elif torch.Tag.view_copy in op.tags:
        viewed = getattr(torch.ops.aten, name.removesuffix("_copy"))(*arguments[: _positional(op)])
        for piece in viewed if isinstance(viewed, list | tuple) else [viewed]:
            yield piece.element_size(), _view_of(piece, x), ALWAYS_COPIED["clone"]
    elif name in _MOVES and result.numel():
        moved = _MOVES[name](_view_of(x) if x.ndim else _view_of(x)[None], *arguments[1:]).reshape(tuple(result.shape))
        yield (
            x.element_size(),
            moved,
            ALWAYS_COPIED.get(name) or ALWAYS_COPIED["edges" if "_pad" in name else "pixel_shuffle"],
        )


def _positional(op: Any) -> int:
    return sum(not argument.kwarg_only for argument in op._schema.arguments)


def _copied_factors(a: Any, b: Any) -> Iterator[tuple[int, View, str]]:
    """The kernel makes these itself, so no mode sees them. BLAS takes rows or columns that are adjacent and apart."""
    if a.ndim == 3 and a.device.type == "cpu" and prod(a.shape[1:]) * b.shape[-1] < _SMALL_PRODUCT:
        return
    for factor in (a, b)[: b.ndim] if a.numel() and b.numel() else ():
        (rows, columns), (down, across) = factor.shape[-2:], factor.stride()[-2:]
        if not ((down == 1 and across >= rows) or (across == 1 and down >= columns)):
            reason = f"a matrix product needs whole rows or whole columns, and the strides are {(down, across)}"
            yield factor.element_size(), _view_of(factor), reason


def _padded(view: View, flat: list[int], *_: Any) -> View:
    pairs = list(zip(flat[::2], flat[1::2], strict=True))[::-1]
    return view.pad([(0, 0)] * (view.ndim - len(pairs)) + pairs)


def _rolled(view: View, shifts: list[int], axes: list[int]) -> View:
    view = view if axes else view.reshape(-1)
    for shift, axis in zip(shifts, axes or [0], strict=True):
        view = view.roll(shift, axis)
    return view


def _turned(view: View, turns: int, axes: list[int]) -> View:
    for _ in range(turns % 4):
        view = view.flip(axes[1]).swapaxes(*axes)
    return view


def _patches(view: View, kernel: Any, dilation: Any, padding: Any, stride: Any) -> View:
    images = view if view.ndim == 4 else view[None]
    rows = images.then(im2col(images.shape, kernel, stride, padding, dilation))
    return rows.reshape((images.shape[0], -1), axes=(0, 1)).swapaxes(1, 2)


def _shuffled(view: View, factor: int) -> View:
    return view.reshape(-1, factor, factor, *view.shape[-2:]).permute(0, 3, 1, 4, 2)


def _unshuffled(view: View, factor: int) -> View:
    return view.reshape(-1, view.shape[-2] // factor, factor, view.shape[-1] // factor, factor).permute(0, 2, 4, 1, 3)


# Each gives the cells of the result in order, in any shape.
_MOVES: dict[str, Callable[..., View]] = {
    "flip": lambda view, axes: view.flip(axes) if axes else view,
    "repeat": View.tile,
    "roll": _rolled,
    "rot90": _turned,
    "im2col": _patches,
    "pixel_shuffle": _shuffled,
    "pixel_unshuffle": _unshuffled,
    "channel_shuffle": lambda view, groups: view.reshape((groups, -1), axes=(1, 2)).swapaxes(1, 2),
    "constant_pad_nd": _padded,
    **{f"{mode}_pad{rank}d": _padded for mode in ("reflection", "replication") for rank in (1, 2, 3)},
}
