"""The conditions that an export puts on its sizes. A saved one has them only as Python text, which is read, not run."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import sympy
import torch

from viewstack.errors import ShapeError
from viewstack.frontends.torch.sizes import expression_of

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.Not: torch.sym_not,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("max", "torch.sym_max"), lambda *sizes: reduce(torch.sym_max, sizes)),
    **dict.fromkeys(("min", "torch.sym_min"), lambda *sizes: reduce(torch.sym_min, sizes)),
    "torch.sym_not": torch.sym_not,
    "math.floor": math.floor,
    "math.ceil": math.ceil,
    "math.trunc": math.trunc,
    "float": torch.sym_float,
    "torch.sym_float": torch.sym_float,
}


def read_guard(text: str, inputs: Mapping[str, Any]) -> Any:
    """The condition, in PyTorch's symbols. `inputs` has the fake tensor of each placeholder, by name and in order."""

    def value(tree: ast.AST) -> Any:
        match tree:
            case ast.Constant(int() | float() as number):
                return number
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(left), value(right))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(operand))
            case ast.BoolOp(op, parts):
                return reduce(_OPERATORS[type(op)], map(value, parts))
            case ast.Subscript(ast.Call(ast.Attribute(source, "size")), ast.Constant(int(axis))):
                if (tensor := _find_input(ast.unparse(source), inputs)) is not None:
                    return tensor.shape[axis]
            case ast.Call(function, arguments) if ast.unparse(function) in _FUNCTIONS:
                return _FUNCTIONS[ast.unparse(function)](*map(value, arguments))
        raise ShapeError(f"{ast.unparse(tree)!r:.80} is not arithmetic on the sizes of the inputs")

    # A program takes any strides.
    found = True if re.search(r"\.(stride|storage_offset)\(\)", text) else value(ast.parse(text, mode="eval").body)
    return (sympy.true if found else sympy.false) if isinstance(found, bool) else expression_of(found)


def _find_input(source: str, inputs: Mapping[str, Any]) -> Any:
    """PyTorch names the placeholder of `L['batch']['ids']` `batch_ids`."""
    keys = re.findall(r"\w+", source.lower())[1:]
    if keys[:1] == ["flat_args"]:
        return list(inputs.values())[int(keys[1])]
    return next((inputs[name] for name in ("_".join(keys), "_".join(keys[1:])) if name in inputs), None)
