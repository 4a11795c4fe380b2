"""The names under which released pickles look for classes that have since moved."""

import sys
from functools import partial
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

# For each old module, where its classes are now.
_MOVED = {
    "executors.gpu": {"GpuExecutor": "backends.triton.executor:GpuExecutor"},
    "jobs.foreign": {"Tensor": "backends.foreign:Tensor"},
    "jobs.job": {"Constant": "graph.job:Constant"},
    "views.axis_maps": {"AxisMap": "views.index.axis_maps:AxisMap"},
    "views.steps": {"Step": "views.index.steps:Step"},
    "views.windows": {"Windows": "views.analysis.windows:Windows"},
}


def register_old_modules() -> None:
    """pickle imports a module's parents first, and so finds these in place. They import nothing until asked."""
    for old, places in _MOVED.items():
        module = ModuleType(f"viewstack.{old}")
        vars(module)["__getattr__"] = partial(_find, places)
        sys.modules[module.__name__] = module
        parent = module.__name__.rpartition(".")[0]
        if parent not in sys.modules:
            sys.modules[parent] = ModuleType(parent)
            sys.modules[parent].__path__ = []


def _find(places: dict[str, str], name: str) -> Any:
    if name not in places:
        raise AttributeError(name)
    return resolve_name(f"viewstack.{places[name]}")
