"""The calls of LLVM: from its text to an object file, and from that to code in this process."""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from viewstack.backends.cpu.target import Target
from viewstack.locks import ForkSafeLock

# LLVM's global context is not safe to use from two threads.
lock = ForkSafeLock()


def machine_code(text: str, target: Target, optimizes: bool = True) -> bytes:
    """An object file, to be loaded into this process."""
    with lock:
        machine = _shared_machine(target, optimizes)
        return bytes(machine.emit_object(parsed(text, machine, optimizes)))


def parsed(text: str, machine: Any, optimizes: bool) -> Any:
    llvm = binding()
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    if optimizes:
        # The loops are vectorized and unrolled as written. LLVM only has to put the variables in registers.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_loop_rotate_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def load_object(code: bytes, target: Target, links: Mapping[str, int]) -> Any:
    """The engine that owns the code."""
    llvm = binding()
    with lock:
        for name, address in links.items():
            llvm.add_symbol(name, address)
        plain = target_machine(target._replace(cpu="", features=""), False)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), plain)
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
    return engine


def target_machine(target: Target, optimizes: bool, *, jit: bool = True) -> Any:
    """Unless its code is for this process, that is position-independent."""
    options = {"jit": True} if jit else {"reloc": "pic", "codemodel": "small"}
    kind = binding().Target.from_triple(target.triple)
    return kind.create_target_machine(cpu=target.cpu, features=target.features, opt=2 if optimizes else 0, **options)


_shared_machine = lru_cache(maxsize=8)(target_machine)


@cache
def binding() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm
