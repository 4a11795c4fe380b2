"""Strides are arguments. A module is made only for which of an array's axes are near, still or reversed."""

from functools import lru_cache
from typing import NamedTuple, TypeAlias

from viewstack.expr.core import Dim, Symbol
from viewstack.graph.layout import Layout
from viewstack.loops.arithmetic import variable
from viewstack.lowering.hints import Hints
from viewstack.views.stack import Shape

# A stride of up to this many bytes is compiled in.
SHORT_STRIDE = 32


class _Axis(NamedTuple):
    """A short stride is known. Of a longer one, only the sign is."""

    axis: int
    is_short: bool
    stride: int


# The axes from the innermost out, or None for an array that is row-major.
StrideClass: TypeAlias = tuple[_Axis, ...] | None


@lru_cache(maxsize=1024)
def stride_class(layout: Layout) -> StrideClass:
    if layout.is_row_major:
        return None
    strides = [stride if size > 1 else 0 for size, stride in zip(layout.shape, layout.strides, strict=True)]
    return tuple(
        _Axis(axis, True, stride) if abs(stride) <= SHORT_STRIDE else _Axis(axis, False, stride // abs(stride))
        for axis, stride in sorted(enumerate(strides), key=lambda entry: abs(entry[1]))
    )


def stride_name(position: int, axis: int) -> str:
    """No dim has such a name."""
    return f"stride {axis} of array {position}"


def symbolic_strides(axes: StrideClass, position: int, shape: Shape, hints: Hints) -> tuple[Shape | None, list[Symbol]]:
    """Those of an array, and the symbols among them. The hint is that it is dense."""
    if axes is None:
        return None, []
    strides, names, span = list[Dim](shape), [], 2 * SHORT_STRIDE
    for axis, is_short, stride in axes:
        if is_short:
            strides[axis], span = stride, abs(stride) * hints(shape[axis]) or span
        else:
            names.append(variable(stride_name(position, axis)))
            hints.suppose(names[-1], stride * span)
            strides[axis], span = names[-1].expr, span * hints(shape[axis])
    return tuple(strides), names
