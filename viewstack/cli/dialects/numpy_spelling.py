"""NumPy's spelling, which needs no NumPy."""

from typing import Any

from viewstack.cli.dialects.dialect import (
    Dialect,
    Pieces,
    counted_range,
    einops_functions,
    moveaxis,
    rearrange,
    without_unit_axes,
)
from viewstack.errors import ShapeError
from viewstack.expr.declare import as_int
from viewstack.expr.public import is_sympy
from viewstack.views.arguments import axis_number, distinct_axes, is_sequence, items, one_each
from viewstack.views.view import View

# A chain reads any bare name as a dim.
_PYTHON_DTYPES = ("bool", "int", "float", "complex", "object", "dtype")


def _is_column_major(order: Any) -> bool:
    if order not in ("C", "c", "F", "f", None):
        raise ShapeError(f"the order must be 'C' or 'F', not {order!r:.40}: the others depend on NumPy's memory")
    return order in ("F", "f")


def empty(shape: Any, dtype: Any = None, order: Any = "C") -> View:
    """Offsets count the array's memory."""
    if type(dtype) is int or (is_sympy(dtype) and str(dtype) not in _PYTHON_DTYPES):
        raise ShapeError("the second argument is a dtype: write the shape as one tuple")
    sizes = items(shape, "the shape")
    return View.contiguous(sizes[::-1]).T if _is_column_major(order) else View.contiguous(sizes)


def reshape(a: View, /, shape: Any, *more: Any, order: Any = "C") -> View:
    sizes = (shape, *more) if more else items(shape, "the shape")
    return a.T.reshape(sizes[::-1]).T if _is_column_major(order) else a.reshape(sizes)


def ravel(a: View, order: Any = "C") -> View:
    return reshape(a, (a.size,), order=order)


def transpose(a: View, axes: Any = None, *more: Any) -> View:
    return a.T if axes is None else a.permute(axes, *more)


def repeat(a: View, repeats: Any, axis: Any = None) -> View:
    return a.repeat(repeats, axis) if axis is not None and a.ndim else ravel(a).repeat(repeats, 0)


def roll(a: View, shift: Any, axis: Any = None) -> View:
    flat = ravel(a) if axis is None else a
    shifts, axes = items(shift, "the shift"), items(axis or 0, "the axes")
    count = max(len(shifts), len(axes))
    for step, own in zip(one_each(shifts, count, "the shift"), one_each(axes, count, "the axes"), strict=True):
        flat = flat.roll(step, own)
    return flat.reshape(a.shape)


def expand_dims(a: View, axis: Any) -> View:
    new = distinct_axes(axis, rank := a.ndim + len(items(axis, "the axes")))
    return a[tuple(None if k in new else slice(None) for k in range(rank))]


def pad(array: View, pad_width: Any, mode: Any = "constant") -> View:
    if mode != "constant":
        raise ShapeError(f"a view has only constant padding, not {mode!r:.40}")
    nested = is_sequence(pad_width) and any(map(is_sequence, pad_width))
    pairs = [
        one_each(own, 2, "a width") for own in one_each(pad_width if nested else [pad_width], array.ndim, "the widths")
    ]
    if any(type(width) is int and width < 0 for pair in pairs for width in pair):
        raise ShapeError("NumPy takes no negative width")
    return array.pad(pairs)


def sliding_window_view(x: View, window_shape: Any, axis: Any = None) -> View:
    sizes = items(window_shape, "the window")
    axes = range(x.ndim) if axis is None else [axis_number(own, x.ndim) for own in items(axis, "the axes")]
    if len(sizes) != len(axes):
        raise ShapeError(f"the window has {len(sizes)} sizes for {len(axes)} axes")
    for size, own in zip(sizes, axes, strict=True):
        x = x.window(size, axis=own)
    return x


def split(ary: View, indices_or_sections: Any, axis: Any = 0) -> Pieces:
    axis = axis_number(axis, ary.ndim)
    before: Any = (slice(None),) * axis
    if is_sequence(indices_or_sections):
        ends = [0, *indices_or_sections, None]
        return Pieces(lambda k: ary[(*before, slice(ends[k], ends[k + 1]))], len(ends) - 1)
    parts = ary.reshape((count := as_int(indices_or_sections, "the number of sections"), -1), axes=(axis, axis + 1))
    return Pieces(lambda k: parts[(*before, k)], count)


_SHARED: dict[str, Any] = {
    "reshape": reshape,
    "ravel": ravel,
    "transpose": transpose,
    "repeat": repeat,
    "swapaxes": View.swapaxes,
    "squeeze": lambda a, axis=None: without_unit_axes(a, range(a.ndim)) if axis is None else a.squeeze(axis),
    "diagonal": View.diagonal,
    "copy": lambda a, order="C": a,
}
_FUNCTIONS: dict[str, Any] = {
    **_SHARED,
    "roll": roll,
    "expand_dims": expand_dims,
    "pad": pad,
    "split": split,
    "moveaxis": moveaxis,
    "permute_dims": transpose,
    "tile": View.tile,
    "flip": lambda m, axis=None: m.flip(axis),
    "flipud": lambda m: m.flip(0),
    "fliplr": lambda m: m.flip(1),
    "broadcast_to": lambda array, shape: array.expand(shape),
    "ascontiguousarray": lambda a: a if a.ndim else a[None],
    "asfortranarray": lambda a: a if a.ndim else a[None],
    "lib.stride_tricks.sliding_window_view": sliding_window_view,
}
_STARTS: dict[str, Any] = {
    **dict.fromkeys(("empty", "zeros", "ones"), empty),
    "full": lambda shape, fill_value, dtype=None, order="C": empty(shape, dtype, order),
    "arange": counted_range,
    "eye": lambda N, M=None: empty((N, N if M is None else M)),
    **dict.fromkeys(("random.rand", "random.randn"), lambda *sizes: empty(sizes)),
    **dict.fromkeys(("random.random", "random.standard_normal"), lambda size: empty(size)),
}

DIALECT = Dialect(
    starts={f"np.{name}": start for name, start in _STARTS.items()},
    methods=_SHARED | {"flatten": ravel, "rearrange": rearrange, "astype": lambda a, dtype=None: a},
    properties={"T": lambda a: a.T, "mT": lambda a: a.swapaxes(-1, -2)},
    functions={f"np.{name}": op for name, op in _FUNCTIONS.items()}
    | {"sliding_window_view": sliding_window_view, **einops_functions()},
    causes={**dict.fromkeys(("ravel", "flatten", "rearrange"), "reshape"), "sliding_window_view": "window"},
    hints={"permute": "transpose", "view": "reshape", "unsqueeze": "[None]", "bind": "the option --bind"}
    | {name: f"np.{name}(...)" for name in _FUNCTIONS},
    ignored=("dtype", "constant_values"),
)
