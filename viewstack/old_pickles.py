"""The names under which released pickles look for classes that have since moved."""

import sys
from functools import partial
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

# For each old module, where its classes are now.
_MOVED: dict[str, dict[str, str]] = {
    "executors": {},
    "executors.cluster": {"DaskExecutor": "backends.dask.executor:DaskExecutor"},
    "executors.gpu": {"GpuExecutor": "backends.triton.executor:GpuExecutor"},
    "executors.process": {"ProcessExecutor": "backends.process.executor:ProcessExecutor"},
    "jobs": {},
    "jobs.foreign": {"Tensor": "backends.foreign:Tensor"},
    "jobs.job": {"Constant": "graph.constant:Constant"},
    "ops.conv_job": {"Geometry": "ops.conv_graph:Geometry"},
    "views.axis_maps": {"AxisMap": "views.index.axis_maps:AxisMap"},
    "views.steps": {"Step": "views.index.steps:Step"},
    "views.windows": {"Windows": "views.analysis.windows:Windows"},
}


def register_old_modules() -> None:
    """pickle imports a module's parents first, and so finds these in place. They import nothing until asked."""
    for old, places in _MOVED.items():
        module = ModuleType(f"viewstack.{old}")
        vars(module).update(__getattr__=partial(_find, places), __path__=[])
        sys.modules[module.__name__] = module


def _find(places: dict[str, str], name: str) -> Any:
    if name not in places:
        raise AttributeError(name)
    return resolve_name(f"viewstack.{places[name]}")
