"""From LLVM text to machine code in this process, through a cache on disk."""

from collections.abc import Callable, Hashable
from functools import cache
from importlib import import_module
from typing import Any

from viewstack.backends.compiling import compiling
from viewstack.backends.cpu import target as targets
from viewstack.backends.cpu.codegen.code_cache import cached_code
from viewstack.backends.cpu.target import Target
from viewstack.locks import ForkSafeLock

# LLVM's global context is not safe to use from two threads.
_llvm_lock = ForkSafeLock()

# Each kernel's address, and the engine that owns its code. Generators have few variants, so all are kept.
_loaded: dict[Hashable, tuple[int, Any]] = {}


def kernel_address(generator: Callable[..., str], *options: Hashable) -> int:
    """The code of `generator(target, *options)` for this processor."""
    target = targets.host()
    key = generator, target, options
    if key not in _loaded:
        with compiling(), _llvm_lock:
            if key not in _loaded:
                _loaded[key] = _load(_cached_code(generator(target, *options), target), target)
    return _loaded[key][0]


def load_once(text: str, target: Target) -> tuple[int, Any]:
    """The address of code that only one view needs, and its owner. It is freed with that, and never stored."""
    with compiling(), _llvm_lock:
        return _load(machine_code(text, target), target)


def machine_code(text: str, target: Target) -> bytes:
    """An object file."""
    with _llvm_lock:
        llvm, machine = _llvm(), _machine(target)
        module = llvm.parse_assembly(text)
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        # The loops are vectorized and unrolled as written. LLVM only has to put the variables in registers.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_loop_rotate_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        return bytes(machine.emit_object(module))


def _cached_code(text: str, target: Target) -> bytes:
    versions = import_module("viewstack").__version__, import_module("llvmlite").__version__
    return cached_code(repr((versions, target, text)), lambda: machine_code(text, target))


def _load(code: bytes, target: Target) -> tuple[int, Any]:
    llvm = _llvm()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine.get_function_address("kernel"), engine


def _machine(target: Target) -> Any:
    kind = _llvm().Target.from_triple(target.triple)
    return kind.create_target_machine(cpu=target.cpu, features=target.features, opt=2, jit=True)


@cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm
