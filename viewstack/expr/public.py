"""Dims as users give and get them. sympy is imported only once a value is symbolic."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any, ForwardRef, TypeAlias

from viewstack.expr.core import Dim, Expr
from viewstack.expr.declare import as_int, declare
from viewstack.expr.facts import Facts

if TYPE_CHECKING:
    import sympy

    SympyExpr: TypeAlias = sympy.Expr
    SympySymbol: TypeAlias = sympy.Symbol
    SympyCondition: TypeAlias = sympy.logic.boolalg.Boolean
else:
    # `typing.get_type_hints` evaluates these in this module, wherever they are used. Only then is sympy imported.
    SympyExpr, SympySymbol, SympyCondition = (
        ForwardRef(f"sympy.{name}", module=__name__) for name in ("Expr", "Symbol", "logic.boolalg.Boolean")
    )

    class _DeferredSympy:
        def __getattr__(self, name):
            return getattr(import_module("sympy"), name)

    sympy = _DeferredSympy()

UserDim: TypeAlias = int | SympyExpr


class HeldDim:
    """What a layer above gives users in place of a symbolic size. Every op takes it as that size."""

    dim: Expr


def dim(name: str, min: UserDim = 1, max: UserDim | None = None, multiple_of: int = 1) -> SympySymbol:
    """A symbolic size: a `sympy.Symbol` called `name`, whose value is a multiple of `multiple_of`.

    `min` and `max` are inclusive bounds, and may be expressions in other dims.

    >>> vs.View.contiguous(vs.dim("n", max=64, multiple_of=4)).reshape(-1, 4).bind(n=12).shape
    (3, 4)
    """
    from viewstack.expr.sympy_bridge import Reader, write_symbol

    def bound(value: object, what: str) -> Dim:
        return Reader(Facts()).read(value) if is_sympy(value) else as_int(value, f"{what} for dim {name}")

    maximum = None if max is None else bound(max, "max")
    return write_symbol(declare(name, bound(min, "min"), maximum, as_int(multiple_of, "multiple_of")))


def is_sympy(value: object) -> bool:
    module = sys.modules.get("sympy")
    return module is not None and isinstance(value, module.Basic)


def to_user(value: Dim) -> Any:
    """An `int` for a constant, otherwise a sympy expression."""
    if isinstance(value, int):
        return value
    from viewstack.expr.sympy_bridge import Writer

    return Writer([value]).write(value)
