"""A thin layer over llvmlite, so that a generator reads like the loops it emits."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from llvmlite import ir

from viewstack.backends.cpu.target import Target
from viewstack.graph.dtypes import DType

Value = Any
_Case = TypeVar("_Case")

_I32, _I64, _POINTER = ir.IntType(32), ir.IntType(64), ir.PointerType()


def _arithmetic(name: str) -> Callable[["Word", "Word | int"], "Word"]:
    return lambda a, b: Word(a.code, getattr(a.code, name)(a.value, _raw(b)))


def _comparison(relation: str) -> Callable[["Word", "Word | int"], Value]:
    return lambda a, b: a.code.icmp_signed(relation, a.value, _raw(b))


class Word:
    """A 64-bit integer or an address in generated code. Its operators emit instructions."""

    def __init__(self, code: Any, value: Value) -> None:
        self.code, self.value = code, value

    __add__, __sub__, __mul__ = _arithmetic("add"), _arithmetic("sub"), _arithmetic("mul")
    __floordiv__, __and__ = _arithmetic("udiv"), _arithmetic("and_")
    __lt__, equals, differs = _comparison("<"), _comparison("=="), _comparison("!=")

    def aligned(self, power_of_two: int) -> "Word":
        """Rounded up."""
        return (self + (power_of_two - 1)) & -power_of_two


class Variable:
    def __init__(self, code: Any, slot: Value) -> None:
        self._code, self._slot = code, slot

    def get(self) -> Value:
        value = self._code.load(self._slot)
        return Word(self._code, value) if value.type == _I64 else value

    def set(self, value: Value) -> None:
        self._code.store(_raw(value), self._slot)


class Builder:
    """Builds a module, one function after another. Each takes words, and gives one."""

    def __init__(self, target: Target) -> None:
        self.module, self.target = ir.Module(), target

    @contextmanager
    def function(self, name: str, count: int) -> Iterator[list[Word]]:
        """It gives 0 unless the code returns."""
        self._function = self._declared(name, count)
        self.code = ir.IRBuilder(self._function.append_basic_block())
        yield [Word(self.code, argument) for argument in self._function.args]
        if not self.code.block.is_terminated:
            self.give(0)

    def give(self, result: Word | int) -> None:
        self.code.ret(_raw(result))

    def give_if(self, condition: Value, result: Word | int) -> None:
        with self.when(condition):
            self.give(result)

    def give_failure(self, status: Word) -> None:
        self.give_if(status.differs(0), status)

    def finish(self) -> str:
        text = str(self.module)
        # A block and its instructions name each other, so megabytes of them would wait for a full garbage collection.
        for function in self.module.functions:
            for block in function.blocks:
                block.instructions.clear()
                block.terminator = None
        return text

    def read(self, address: Word) -> Word:
        return Word(self.code, self.code.load(self._pointer(address), typ=_I64, align=1))

    def write(self, address: Word, value: Word | int) -> None:
        self.code.store(_raw(value), self._pointer(address), align=8)

    def word(self, number: int) -> Word:
        return Word(self.code, _raw(number))

    def floor_divide(self, value: Word, divisor: Word | int) -> Word:
        """By a positive divisor. `//` on a word is unsigned."""
        if isinstance(divisor, int) and divisor.bit_count() == 1:
            return Word(self.code, self.code.ashr(value.value, _raw(divisor.bit_length() - 1)))
        sign = self.code.ashr(value.value, _raw(63))
        return Word(self.code, self.code.xor(self.code.udiv(self.code.xor(value.value, sign), _raw(divisor)), sign))

    def xor(self, a: Word, b: Word | int) -> Word:
        return Word(self.code, self.code.xor(a.value, _raw(b)))

    def with_overflow(self, op: str, a: Word, b: Word | int) -> tuple[Word, Value]:
        """A sum, a difference or a product, and whether it has overflowed."""
        name = {"+": "sadd", "-": "ssub", "*": "smul"}[op]
        pair = getattr(self.code, f"{name}_with_overflow")(a.value, _raw(b))
        return Word(self.code, self.code.extract_value(pair, 0)), self.code.extract_value(pair, 1)

    def as_int32(self, word: Word) -> Word:
        """What is C's `int` has only its lower half."""
        return Word(self.code, self.code.sext(self.code.trunc(word.value, _I32), _I64))

    def count_bits(self, word: Word) -> Word:
        return Word(self.code, self.code.ctpop(word.value))

    def maximum(self, a: Word, b: Word | int) -> Word:
        return self.choose(a < b, b, a)

    def minimum(self, a: Word, b: Word | int) -> Word:
        return self.choose(a < b, a, b)

    def choose(self, condition: Value, a: Word | int, b: Word | int) -> Word:
        return Word(self.code, self.code.select(condition, _raw(a), _raw(b)))

    def variable(self, initial: Value) -> Variable:
        with self.code.goto_entry_block():
            variable = Variable(self.code, self.code.alloca(_raw(initial).type))
        variable.set(initial)
        return variable

    def when(self, condition: Value) -> Any:
        return self.code.if_then(condition)

    def switch(self, word: Word, cases: Mapping[int, _Case]) -> Iterator[_Case]:
        """The body of a loop over this is the code for each distinct case."""
        blocks = {case: self._function.append_basic_block() for case in dict.fromkeys(cases.values())}
        done = self._function.append_basic_block()
        jump = self.code.switch(word.value, done)
        for number, case in cases.items():
            jump.add_case(_raw(number), blocks[case])
        for case, block in blocks.items():
            self.code.position_at_end(block)
            yield case
            if not self.code.block.is_terminated:
                self.code.branch(done)
        self.code.position_at_end(done)

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        test, body, done = (self._function.append_basic_block() for _ in range(3))
        self.code.branch(test)
        self.code.position_at_end(test)
        self.code.cbranch(condition(), body, done)
        self.code.position_at_end(body)
        yield
        self.code.branch(test)
        self.code.position_at_end(done)

    @contextmanager
    def loop(self, stop: Word | int, step: Word | int = 1, counter: Variable | None = None) -> Iterator[Word]:
        """`for i in range(0, stop, step)`. A given `counter` goes on from where it stands."""
        index = counter or self.variable(0)
        with self.repeat(lambda: index.get() < stop):
            yield index.get()
            index.set(index.get() + step)

    def load(self, address: Word, dtype: DType, lanes: int) -> Value:
        return self.code.load(self._pointer(address), typ=vector_type(dtype, lanes), align=1)

    def store(self, vector: Value, address: Word) -> None:
        self.code.store(vector, self._pointer(address), align=1)

    def spread(self, scalar: Value, lanes: int) -> Value:
        one = self.code.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, _I32(0))
        return self.splat(one, lanes)

    def shuffle(self, a: Value, b: Value, lanes: Sequence[int]) -> Value:
        return self.code.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes)))

    def operate(self, name: str, *vectors: Value) -> Value:
        """An instruction such as `fadd`, or an intrinsic such as `llvm.fmuladd`, on vectors of one type."""
        if not name.startswith("llvm."):
            return getattr(self.code, name)(*vectors)
        kind = vectors[0].type
        return self._intrinsic(f"{name}.v{kind.count}{kind.element.intrinsic_name}", kind, vectors)

    def each_lane(self, function: str, mask: Value, vectors: Sequence[Value], otherwise: Value) -> Value:
        """A function of the C library, called for each lane of the mask in turn."""
        code, kind, result = self.code, otherwise.type, self.variable(otherwise)
        name = f"{function}f" if isinstance(kind.element, ir.FloatType) else function
        bits = code.bitcast(mask, ir.IntType(kind.count))
        with code.if_then(code.icmp_unsigned("!=", bits, bits.type(0)), likely=False), self.loop(kind.count) as lane:
            chosen = code.extract_element(code.zext(mask, ir.VectorType(_I32, kind.count)), lane.value)
            with self.when(code.icmp_unsigned("!=", chosen, _I32(0))):
                value = self._intrinsic(
                    name, kind.element, [code.extract_element(vector, lane.value) for vector in vectors]
                )
                result.set(code.insert_element(result.get(), value, lane.value))
        return result.get()

    def splat(self, cell: Value, lanes: int) -> Value:
        """A vector of one lane as one of many."""
        return cell if cell.type.count == lanes else self.shuffle(cell, cell, [0] * lanes)

    def prefetch(self, address: Word) -> None:
        """Ask for a cache line in level 2. Any address is safe."""
        self._intrinsic("llvm.prefetch.p0", ir.VoidType(), [self._pointer(address), _I32(0), _I32(2), _I32(1)])

    def call(self, function: Word | str, *arguments: Word | int) -> Word:
        """By its address, or by a name that is linked when the code is loaded."""
        if isinstance(function, str):
            callee = self._declared(function, len(arguments))
        else:
            callee = self.code.inttoptr(function.value, ir.FunctionType(_I64, [_I64] * len(arguments)).as_pointer())
        return Word(self.code, self.code.call(callee, list(map(_raw, arguments))))

    def address_of(self, function: str, count: int) -> Word:
        return Word(self.code, self.code.ptrtoint(self._declared(function, count), _I64))

    def address_of_data(self, name: str) -> Word:
        """Of a variable or a constant that is linked in."""
        data = self.module.globals.get(name) or ir.GlobalVariable(self.module, ir.IntType(8), name)
        return Word(self.code, self.code.ptrtoint(data, _I64))

    def _declared(self, name: str, count: int) -> Any:
        return self.module.globals.get(name) or ir.Function(self.module, ir.FunctionType(_I64, [_I64] * count), name)

    def local_words(self, count: int) -> Word:
        """The address of so many words on the stack."""
        with self.code.goto_entry_block():
            return Word(self.code, self.code.ptrtoint(self.code.alloca(_I64, count), _I64))

    def atomic_load(self, address: Word) -> Word:
        return Word(self.code, self.code.load_atomic(self._pointer(address), "acquire", 8, typ=_I64))

    def atomic_add(self, address: Word, value: Word | int) -> Word:
        return Word(self.code, self.code.atomic_rmw("add", self._pointer(address), _raw(value), "seq_cst"))

    def exchange(self, address: Word, old: Word | int, new: Word | int) -> Value:
        """Store `new` if the word is `old`, and say whether it was."""
        return self.code.extract_value(self.code.cmpxchg(self._pointer(address), _raw(old), _raw(new), "seq_cst"), 1)

    def _pointer(self, address: Word) -> Value:
        return self.code.inttoptr(address.value, _POINTER)

    def _intrinsic(self, name: str, result: Any, arguments: Sequence[Value]) -> Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.code.call(self.module.globals.get(name) or ir.Function(self.module, signature, name), arguments)


def vector_type(dtype: DType, lanes: int) -> Any:
    floats = {("f", 4, True): ir.FloatType(), ("f", 8, True): ir.DoubleType()}
    return ir.VectorType(
        floats.get((dtype.kind, dtype.itemsize, dtype.isnative), ir.IntType(8 * dtype.itemsize)), lanes
    )


def _raw(value: Value) -> Value:
    return (
        _I64((int(value) + 2**63) % 2**64 - 2**63)
        if isinstance(value, int)
        else value.value
        if isinstance(value, Word)
        else value
    )
