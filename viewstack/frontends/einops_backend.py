"""Lets einops work on a `View` or a `LazyArray`, whichever library is imported first, without importing einops.

einops finds a back end among the subclasses of its `AbstractBackend`, so ours can be defined only once that class
exists. Before it lists them, einops looks the tensor's type up in a dict. So ours is defined when that type is hashed.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, NoReturn

from viewstack.errors import ShapeError
from viewstack.views import hooks

if TYPE_CHECKING:
    from viewstack.views.movable import Movable

_MODULE = "einops._backends"
# `__subclasses__` holds classes only weakly.
_defined: list[type] = []


class _Backend:
    framework_name = "viewstack"

    def is_appropriate_type(self, tensor: object) -> bool:
        from viewstack.views.movable import Movable

        return isinstance(tensor, Movable)

    def transpose(self, x: Movable, axes: list[int]) -> Movable:
        return x.permute(axes)

    def add_axes(self, x: Movable, n_axes: int, pos2len: dict[int, Any]) -> Movable:
        for position in sorted(pos2len):
            x = x.unsqueeze(position)
        return x.expand([pos2len.get(axis, size) for axis, size in enumerate(x.shape)])

    def is_float_type(self, x: Movable) -> bool:
        """einops asks before a mean, and ours is floating-point for any input."""
        return True

    def reduce(self, x: Movable, operation: str, axes: tuple[int, ...]) -> Any:
        if not hasattr(x, operation):
            raise ShapeError(f"a {type(x).__name__} has no reduction {operation!r}")
        return getattr(x, operation)(axis=axes)

    def stack_on_zeroth_dimension(self, tensors: list[Movable]) -> NoReturn:
        raise ShapeError("a view has one source, so a list of them cannot be stacked")

    def concat(self, tensors: list[Movable], axis: int) -> NoReturn:
        raise ShapeError("a view has one source, so several cannot be packed: pack np.asarray of each lazy array")

    def einsum(self, pattern: str, *operands: Any) -> Any:
        from viewstack.ops.einsum import einsum

        return einsum(pattern, *map(_with_data, operands))

    def to_numpy(self, x: Movable) -> Any:
        return _with_data(x).__array__()


def _with_data(operand: Any) -> Any:
    from viewstack.views.view import View

    if isinstance(operand, View):
        raise ShapeError("a View holds no data: give it an array with viewstack.lazy(array, view)")
    return operand


def _define_if_einops_is_loaded() -> None:
    if _defined:
        return
    # The module lacks the class while another thread is still importing it.
    base = getattr(sys.modules.get(_MODULE), "AbstractBackend", None)
    if base is not None:
        _defined.append(type("ViewstackBackend", (_Backend, base), {}))


def register_with_einops() -> None:
    _define_if_einops_is_loaded()
    hooks.on_type_lookup.append(_define_if_einops_is_loaded)
