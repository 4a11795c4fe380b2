"""Symbolic tensor views that serialize, with convolution fused through them."""

from importlib import import_module
from time import time_ns
from typing import TYPE_CHECKING, Any

from viewstack import locks as locks  # It guards forks, also during the imports that are put off.
from viewstack.errors import BindError, ExecutorError, FormatError, LimitError, ShapeError, ViewError
from viewstack.frontends import einops_backend as _einops_backend
from viewstack.frontends.function_views import trace_movements as _trace_movements
from viewstack.old_pickles import register_old_modules as _register_old_modules
from viewstack.views import hooks as _hooks

if TYPE_CHECKING:
    from viewstack import testing as testing
    from viewstack.backends.dask.executor import DaskExecutor
    from viewstack.backends.executor import Executor
    from viewstack.backends.process.executor import ProcessExecutor
    from viewstack.backends.triton.executor import GpuExecutor
    from viewstack.expr.public import dim
    from viewstack.expr.sympy_types import floordiv, mod
    from viewstack.frontends.copies import find_copies
    from viewstack.ops.conv import Conv, conv
    from viewstack.ops.conv_transpose import conv_transpose
    from viewstack.ops.einsum import einsum
    from viewstack.ops.gather import gather, offsets
    from viewstack.ops.lazy import LazyArray, lazy
    from viewstack.ops.pool import avg_pool, max_pool
    from viewstack.ops.scatter import scatter_add
    from viewstack.programs.compiling import jit
    from viewstack.programs.exporting import export
    from viewstack.programs.from_torch import from_torch
    from viewstack.programs.program import Input, Program
    from viewstack.serde.files import dumps, load, loads, save
    from viewstack.views.analysis.windows import Windows
    from viewstack.views.blocks import Block, RDim
    from viewstack.views.index.axis_maps import AxisMap
    from viewstack.views.index.steps import Step
    from viewstack.views.index_expr import IndexExpr
    from viewstack.views.loop_nest import LoopNest
    from viewstack.views.view import Shard, View, find_swizzle, im2col

__version__ = "0.3.0"
_IMPORTED_AT = time_ns()

__all__ = [
    "AxisMap",
    "BindError",
    "Block",
    "Conv",
    "DaskExecutor",
    "Executor",
    "ExecutorError",
    "FormatError",
    "GpuExecutor",
    "IndexExpr",
    "Input",
    "LazyArray",
    "LimitError",
    "LoopNest",
    "ProcessExecutor",
    "Program",
    "RDim",
    "ShapeError",
    "Shard",
    "Step",
    "View",
    "ViewError",
    "Windows",
    "avg_pool",
    "conv",
    "conv_transpose",
    "dim",
    "dumps",
    "einsum",
    "export",
    "find_copies",
    "find_swizzle",
    "floordiv",
    "from_torch",
    "gather",
    "im2col",
    "jit",
    "lazy",
    "load",
    "loads",
    "max_pool",
    "mod",
    "offsets",
    "save",
    "scatter_add",
]

# Each loads on first use, so a process imports only what it needs.
_DEFERRED = {
    "backends.dask.executor": ("DaskExecutor",),
    "backends.executor": ("Executor",),
    "backends.triton.executor": ("GpuExecutor",),
    "backends.process.executor": ("ProcessExecutor",),
    "expr.public": ("dim",),
    "expr.sympy_types": ("floordiv", "mod"),
    "frontends.copies": ("find_copies",),
    "ops.conv": ("Conv", "conv"),
    "ops.conv_transpose": ("conv_transpose",),
    "ops.einsum": ("einsum",),
    "ops.gather": ("gather", "offsets"),
    "ops.lazy": ("LazyArray", "lazy"),
    "ops.pool": ("avg_pool", "max_pool"),
    "ops.scatter": ("scatter_add",),
    "programs.compiling": ("jit",),
    "programs.exporting": ("export",),
    "programs.from_torch": ("from_torch",),
    "programs.program": ("Input", "Program"),
    "serde.files": ("dumps", "load", "loads", "save"),
    "views.analysis.windows": ("Windows",),
    "views.blocks": ("Block", "RDim"),
    "views.index.axis_maps": ("AxisMap",),
    "views.index.steps": ("Step",),
    "views.index_expr": ("IndexExpr",),
    "views.loop_nest": ("LoopNest",),
    "views.view": ("Shard", "View", "find_swizzle", "im2col"),
}


def _load(name: str) -> Any:
    if name == "testing":
        return import_module("viewstack.testing")
    for module, names in _DEFERRED.items():
        if name in names:
            globals()[name] = getattr(import_module(f"viewstack.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'viewstack' has no attribute {name!r}")


# Editors and type checkers use the imports above. If they saw this, they would accept any name.
if not TYPE_CHECKING:
    __getattr__ = _load

_einops_backend.register_with_einops()
_register_old_modules()
_hooks.trace_movements = _trace_movements
_hooks.pickled = lambda view: (_load("loads"), (_load("dumps")(view),))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
