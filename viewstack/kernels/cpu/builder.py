"""A thin layer over llvmlite, so that a generator reads like the loops it emits."""

import ctypes
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from viewstack.kernels.cpu.target import Target
from viewstack.locks import ForkSafeLock

Value = Any

_I8, _I32, _I64, _POINTER = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.PointerType()

# LLVM's global context is not safe to use from two threads.
_llvm_lock = ForkSafeLock()


class Builder:
    """Builds one function over float vectors. Its arguments are 64-bit words, and all offsets count bytes."""

    def __init__(self, arguments: Sequence[str], itemsize: int, lanes: int) -> None:
        self._module = ir.Module()
        self._scalar = ir.FloatType() if itemsize == 4 else ir.DoubleType()
        self._vector = ir.VectorType(self._scalar, lanes)
        self._function = ir.Function(self._module, ir.FunctionType(ir.VoidType(), [_POINTER]), "kernel")
        self._ir = ir.IRBuilder(self._function.append_basic_block())
        signature = ir.FunctionType(self._vector, [self._vector] * 3)
        self._fma = ir.Function(self._module, signature, f"llvm.fmuladd.v{lanes}f{8 * itemsize}")
        self._words = {name: self.lookup(self._function.args[0], k) for k, name in enumerate(arguments)}
        self.zeros = ir.Constant(self._vector, None)

    def integer(self, name: str) -> Value:
        return self._words[name]

    def pointer(self, name: str) -> Value:
        return self._ir.inttoptr(self._words[name], _POINTER)

    def add(self, a: Value, b: Value) -> Value:
        return self._ir.add(_word(a), _word(b))

    def subtract(self, a: Value, b: Value) -> Value:
        return self._ir.sub(_word(a), _word(b))

    def minimum(self, a: Value, b: Value) -> Value:
        return self._ir.select(self._ir.icmp_signed("<", a, b), a, b)

    def at(self, pointer: Value, *steps: tuple[Value, Value]) -> Value:
        """`pointer` moved by `count * stride` for each `(count, stride)`."""
        for count, stride in steps:
            pointer = self._ir.gep(pointer, [self._ir.mul(_word(count), _word(stride))], source_etype=_I8)
        return pointer

    def lookup(self, table: Value, index: Value) -> Value:
        return self._ir.load(self.at(table, (index, 8)), typ=_I64)

    def load(self, pointer: Value) -> Value:
        return self._ir.load(pointer, typ=self._vector, align=1)

    def store(self, vector: Value, pointer: Value) -> None:
        self._ir.store(vector, pointer, align=1)

    def broadcast(self, pointer: Value) -> Value:
        first = self._ir.insert_element(self.zeros, self._ir.load(pointer, typ=self._scalar), _I32(0))
        return self.shuffle(first, first, [0] * self._vector.count)

    def shuffle(self, a: Value, b: Value, lanes: Sequence[int]) -> Value:
        return self._ir.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes)))

    def multiply_add(self, a: Value, b: Value, c: Value) -> Value:
        return self._ir.call(self._fma, [a, b, c])

    def add_vectors(self, a: Value, b: Value) -> Value:
        return self._ir.fadd(a, b)

    def variable(self, initial: Value) -> "Variable":
        initial = _word(initial)
        with self._ir.goto_entry_block():
            slot = self._ir.alloca(initial.type)
        variable = Variable(self._ir, slot)
        variable.set(initial)
        return variable

    @contextmanager
    def loop(self, stop: Value, step: int = 1, counter: "Variable | None" = None) -> Iterator[Value]:
        """`for i in range(0, stop, step)`. A given `counter` goes on from where it stands."""
        counter = counter or self.variable(0)
        test, body, done = (self._function.append_basic_block() for _ in range(3))
        self._ir.branch(test)
        self._ir.position_at_end(test)
        index = counter.get()
        self._ir.cbranch(self._ir.icmp_signed("<", index, _word(stop)), body, done)
        self._ir.position_at_end(body)
        yield index
        counter.set(self.add(index, step))
        self._ir.branch(test)
        self._ir.position_at_end(done)

    def compile(self, target: Target) -> "Kernel":
        self._ir.ret_void()
        with _llvm_lock:
            llvm.initialize_native_target()
            llvm.initialize_native_asmprinter()
            machine = llvm.Target.from_triple(target.triple).create_target_machine(
                cpu=target.cpu, features=target.features, opt=2, jit=True
            )
            module = llvm.parse_assembly(str(self._module))
            module.verify()
            # The loops are vectorized and unrolled as written. LLVM only has to put the variables in registers.
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_instruction_combine_pass()
            passes.add_loop_rotate_pass()
            passes.add_simplify_cfg_pass()
            passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
            engine = llvm.create_mcjit_compiler(module, machine)
            engine.finalize_object()
            return Kernel(engine, len(self._words))


class Variable:
    def __init__(self, builder: Any, slot: Value) -> None:
        self._builder, self._slot = builder, slot

    def get(self) -> Value:
        return self._builder.load(self._slot)

    def set(self, value: Value) -> None:
        self._builder.store(value, self._slot)


class Kernel:
    """Machine code. It trusts its arguments, so every address must come from `Memory.checked_address`."""

    def __init__(self, engine: Any, arguments: int) -> None:
        self._engine = engine  # Owns the code.
        self._pack = struct.Struct(f"{arguments}q").pack
        self._call = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(engine.get_function_address("kernel"))

    def __call__(self, *words: int) -> None:
        self._call(self._pack(*words))


def _word(value: Value) -> Value:
    return _I64(value) if isinstance(value, int) else value
