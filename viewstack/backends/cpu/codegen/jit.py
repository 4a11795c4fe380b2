"""From functions of the loop IR to machine code in this process, through a cache on disk."""

import ctypes
import sys
from collections.abc import Mapping
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, NamedTuple

from viewstack.backends.compiling import compiling
from viewstack.backends.cpu.codegen.code_cache import cached_code
from viewstack.backends.cpu.codegen.functions import llvm_text
from viewstack.backends.cpu.codegen.support import SUPPORT, support_text
from viewstack.backends.cpu.target import Target
from viewstack.locks import ForkSafeLock
from viewstack.loops.tree import Function, callees_of

# LLVM's global context is not safe to use from two threads.
_llvm_lock = ForkSafeLock()
_FROM_PYTHON = "PyGILState_Ensure PyGILState_Release PyErr_CheckSignals PyErr_Fetch PyMem_RawCalloc PyMem_RawFree"


class Code(NamedTuple):
    """A function's address, which is valid while its `owners` are kept."""

    address: int
    owners: tuple[object, ...]


@lru_cache(maxsize=1024)
def loaded(function: Function, target: Target) -> Code:
    """With all that it calls."""
    callees = [loaded(callee, target) for callee in callees_of(function)]
    links = {f"callee{number}": callee.address for number, callee in enumerate(callees)}
    with compiling(), _llvm_lock:
        code = _cached_code(llvm_text(function, target), target, function.is_hot)
        engine = load_object(code, target, links if function.role == "kernel" else links | support(target))
        return Code(engine.get_function_address("main"), (engine, *callees))


@cache
def support(target: Target) -> dict[str, int]:
    """The address of each of the `SUPPORT` functions."""
    functions = {name: getattr(ctypes.pythonapi, name) for name in _FROM_PYTHON.split()}
    if sys.platform == "win32":
        functions["viewstack_give_way"] = ctypes.windll.kernel32.SwitchToThread
    else:
        functions["viewstack_give_way"] = ctypes.CDLL(None).sched_yield
    links = {name: ctypes.cast(function, ctypes.c_void_p).value or 0 for name, function in functions.items()}
    with compiling(), _llvm_lock:
        engine = load_object(_cached_code(support_text(target), target, True), target, links)
        # A helper may still be watching while the interpreter shuts down, so this code is never freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
        return {name: engine.get_function_address(name) for name in SUPPORT}


def machine_code(text: str, target: Target, optimizes: bool = True) -> bytes:
    """An object file."""
    with _llvm_lock:
        llvm, machine = _llvm(), _shared_machine(target, optimizes)
        module = llvm.parse_assembly(text)
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        if optimizes:
            # The loops are vectorized and unrolled as written. LLVM only has to put the variables in registers.
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_instruction_combine_pass()
            passes.add_loop_rotate_pass()
            passes.add_simplify_cfg_pass()
            passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        return bytes(machine.emit_object(module))


def _cached_code(text: str, target: Target, optimizes: bool) -> bytes:
    versions = import_module("viewstack").__version__, import_module("llvmlite").__version__
    return cached_code(repr((versions, target, optimizes)) + text, lambda: machine_code(text, target, optimizes))


def load_object(code: bytes, target: Target, links: Mapping[str, int]) -> Any:
    """The engine that owns the code."""
    llvm = _llvm()
    for name, address in links.items():
        llvm.add_symbol(name, address)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target._replace(cpu="", features=""), False))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def _machine(target: Target, optimizes: bool) -> Any:
    kind = _llvm().Target.from_triple(target.triple)
    return kind.create_target_machine(cpu=target.cpu, features=target.features, opt=2 if optimizes else 0, jit=True)


_shared_machine = lru_cache(maxsize=8)(_machine)


@cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm
