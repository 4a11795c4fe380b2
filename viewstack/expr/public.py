"""Dims as users give and get them. sympy is imported only once a value is symbolic."""

import sys
from typing import TYPE_CHECKING, Any, TypeAlias

from viewstack.expr.core import Dim
from viewstack.expr.declare import as_int, declare
from viewstack.expr.facts import Facts

if TYPE_CHECKING:
    import sympy

UserDim: TypeAlias = "int | sympy.Expr"


def dim(name: str, min: UserDim = 1, max: "UserDim | None" = None, multiple_of: int = 1) -> "sympy.Symbol":
    """A symbolic dim: a `sympy.Symbol` with inclusive bounds, which may be expressions in other dims."""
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
