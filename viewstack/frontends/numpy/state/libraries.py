"""Whose code a module is. The user's is read, a pure library's is trusted, and any other may do anything."""

import os
import sys
from functools import lru_cache

# Their functions depend only on their arguments. What `print`, `logging` and `warnings` show is no part of a result.
_PURE = frozenset(
    """
    _abc _bisect _collections _collections_abc _functools _heapq _operator _py_warnings _warnings abc argparse bisect
    builtins cmath collections contextlib copy dataclasses einops enum fractions functools heapq itertools
    logging math ml_dtypes numbers numpy operator opt_einsum re reprlib scipy.constants scipy.fft scipy.linalg
    scipy.ndimage scipy.signal scipy.special statistics string sympy types typing viewstack warnings
    """.split()  # noqa: SIM905
)
_IMPURE_MODULES = ("numpy.random", "numpy.matlib")
_IMPURE_NAMES = frozenset(
    """
    __import__ eval exec fromfile fromregex genfromtxt globals input load loadtxt locals memmap open_memmap save savetxt
    savez savez_compressed
    """.split()  # noqa: SIM905
)


def is_pure(module: object, name: object = "") -> bool:
    """Of a function or a class, by the names of its module and of itself."""
    if not isinstance(module, str) or module.startswith(_IMPURE_MODULES) or name in _IMPURE_NAMES:
        return False
    parts = module.split(".")
    # SciPy's own module only loads its parts.
    is_listed = (
        module == "scipy"
        or (module, name) == ("datetime", "timedelta")
        or parts[0] in _PURE
        or ".".join(parts[:2]) in _PURE
    )
    return is_listed and is_library(module)


def is_library(module: str) -> bool:
    """Whether it is installed or Python's own. A user's file may have the name of either."""
    package = package_of(module)
    location = getattr(sys.modules.get(module), "__file__", None)
    return package == "viewstack" or (_is_installed(location) if location else package in sys.stdlib_module_names)


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


@lru_cache(maxsize=1024)
def _is_installed(path: str) -> bool:
    folders = path.split(os.sep)
    homes = os.path.dirname(os.__file__), os.path.join(sys.base_exec_prefix, "DLLs")
    return "site-packages" in folders or "dist-packages" in folders or path.startswith(tuple(h + os.sep for h in homes))
