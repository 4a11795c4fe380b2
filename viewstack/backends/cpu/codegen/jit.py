"""Object code, linked into this process. That needs no generator."""

import ctypes
import sys
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import NamedTuple

from viewstack.backends.compiling import compiling
from viewstack.backends.cpu import abi
from viewstack.backends.cpu.codegen import code_cache, llvm
from viewstack.backends.cpu.target import Target

_FROM_PYTHON = "PyGILState_Ensure PyGILState_Release PyErr_CheckSignals PyErr_Fetch PyMem_RawCalloc PyMem_RawFree"


@dataclass(frozen=True)
class ObjectCode:
    """One function, named "main". `key` is its name in the cache, and `callees` are those that it calls, in order."""

    key: str
    code: bytes = field(compare=False, repr=False)
    callees: tuple["ObjectCode", ...]


class Code(NamedTuple):
    """A function's address, which is valid while its `owners` are kept."""

    address: int
    owners: tuple[object, ...]


@lru_cache(maxsize=1024)
def loaded(function: ObjectCode, target: Target) -> Code:
    """With all that it calls."""
    callees = [loaded(callee, target) for callee in function.callees]
    links = {abi.callee_name(number): callee.address for number, callee in enumerate(callees)}
    with compiling(), llvm.lock:
        engine = llvm.load_object(function.code, target, links | support(target))
        return Code(engine.get_function_address("main"), (engine, *callees))


@cache
def support(target: Target) -> dict[str, int]:
    """The address of each of the `SUPPORT` functions."""

    def generate() -> bytes:
        from viewstack.backends.cpu.codegen.support import support_text

        return llvm.machine_code(support_text(target), target)

    functions = {name: getattr(ctypes.pythonapi, name) for name in _FROM_PYTHON.split()}
    if sys.platform == "win32":
        functions["sched_yield"] = ctypes.windll.kernel32.SwitchToThread
    else:
        functions["sched_yield"] = ctypes.CDLL(None).sched_yield
    links = {name: ctypes.cast(function, ctypes.c_void_p).value or 0 for name, function in functions.items()}
    with compiling(), llvm.lock:
        code = code_cache.cached_code(code_cache.key_of("support", code_cache.source_digest(), target), generate)
        engine = llvm.load_object(code, target, links)
        # A helper may still be watching while the interpreter shuts down, so this code is never freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
        return {name: engine.get_function_address(name) for name in abi.SUPPORT}
