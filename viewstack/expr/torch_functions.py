"""The sympy functions of which PyTorch makes sizes, in terms of those that a dim is made of."""

from collections.abc import Callable
from typing import Any

import sympy

from viewstack.expr.sympy_types import floordiv, mod

# By the name of PyTorch's class, so that it need not be imported.
TORCH_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("FloorDiv", "CleanDiv"), floordiv),
    **dict.fromkeys(("PythonMod", "Mod"), mod),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), lambda a, b: a / b),
    **dict.fromkeys(("ToFloat", "Identity"), lambda a: a),
    "ModularIndexing": lambda base, divisor, modulus: mod(floordiv(base, divisor), modulus),
    "FloorToInt": sympy.floor,
    "CeilToInt": sympy.ceiling,
    "TruncToInt": lambda a: sympy.Max(sympy.floor(a), 0) + sympy.Min(sympy.ceiling(a), 0),
    "PowByNatural": sympy.Pow,
    "Min": sympy.Min,
    "Max": sympy.Max,
}


def without_torch_function(value: Any) -> Any | None:
    """The same value with another outermost function, if that is one of PyTorch's."""
    kind = type(value)
    function = TORCH_FUNCTIONS.get(kind.__name__) if str(kind.__module__).startswith("torch.") else None
    return None if function is None else function(*value.args)
