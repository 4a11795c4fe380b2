"""A thin layer over llvmlite, so that a generator reads like the loops it emits."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from viewstack.backends.cpu.variants import POINTERS
from viewstack.graph.dtypes import DType

Value = Any

_I32, _I64, _POINTER = ir.IntType(32), ir.IntType(64), ir.PointerType()
_SIGNATURE = ir.FunctionType(ir.VoidType(), [_I64] * (POINTERS + 3))


def _arithmetic(name: str) -> Callable[["Word", "Word | int"], "Word"]:
    return lambda a, b: Word(a.code, getattr(a.code, name)(a.value, _raw(b)))


def _comparison(relation: str) -> Callable[["Word", "Word | int"], Value]:
    return lambda a, b: a.code.icmp_signed(relation, a.value, _raw(b))


class Word:
    """A 64-bit integer or an address in generated code. Its operators emit instructions."""

    def __init__(self, code: Any, value: Value) -> None:
        self.code, self.value = code, value

    __add__, __sub__, __mul__ = _arithmetic("add"), _arithmetic("sub"), _arithmetic("mul")
    __floordiv__ = _arithmetic("udiv")
    __lt__, equals, differs = _comparison("<"), _comparison("=="), _comparison("!=")


class Variable:
    def __init__(self, code: Any, slot: Value) -> None:
        self._code, self._slot = code, slot

    def get(self) -> Value:
        value = self._code.load(self._slot)
        return Word(self._code, value) if value.type == _I64 else value

    def set(self, value: Value) -> None:
        self._code.store(_raw(value), self._slot)


class Builder:
    """Builds `void kernel(words, p0, ..., p5, to_prefetch, bases)`.

    `words` points at 64-bit parameters, and offsets count bytes. `table` describes the last two arguments.
    """

    def __init__(self) -> None:
        self.module = ir.Module()
        self._function = ir.Function(self.module, _SIGNATURE, "kernel")
        self.code = ir.IRBuilder(self._function.append_basic_block())
        self.words, *self.pointers, self.to_prefetch, self.bases = (
            Word(self.code, argument) for argument in self._function.args
        )

    def finish(self) -> str:
        self.code.ret_void()
        text = str(self.module)
        # A block and its instructions name each other, so megabytes of them would wait for a full garbage collection.
        for block in self._function.blocks:
            block.instructions.clear()
            block.terminator = None
        return text

    def row(self, table: Word, count: int, index: Word | int = 0) -> list[Word]:
        """A row of a table that has `count` words in each."""
        first = table + index * (8 * count)
        return [Word(self.code, self.code.load(self._pointer(first + 8 * k), typ=_I64)) for k in range(count)]

    def word(self, number: int) -> Word:
        return Word(self.code, _raw(number))

    def floor_divide(self, value: Word, divisor: int) -> Word:
        """By a positive divisor. `//` on a word is unsigned."""
        negative = value < 0
        quotient = self.choose(negative, self.word(-1) - value, value) // divisor
        return self.choose(negative, self.word(-1) - quotient, quotient)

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

    def broadcast(self, address: Word, dtype: DType, lanes: int) -> Value:
        return self.splat(self.load(address, dtype, 1), lanes)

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
        name, bits = function + "f" * isinstance(kind.element, ir.FloatType), code.bitcast(mask, ir.IntType(kind.count))
        with code.if_then(code.icmp_unsigned("!=", bits, bits.type(0)), likely=False), self.loop(kind.count) as lane:
            chosen = code.extract_element(code.zext(mask, ir.VectorType(_I32, kind.count)), lane.value)
            with self.when(code.icmp_unsigned("!=", chosen, _I32(0))):
                value = self._intrinsic(name, kind.element, [code.extract_element(own, lane.value) for own in vectors])
                result.set(code.insert_element(result.get(), value, lane.value))
        return result.get()

    def splat(self, cell: Value, lanes: int) -> Value:
        """A vector of one lane as one of many."""
        return cell if cell.type.count == lanes else self.shuffle(cell, cell, [0] * lanes)

    def prefetch(self, address: Word) -> None:
        """Ask for a cache line in level 2. Any address is safe."""
        self._intrinsic("llvm.prefetch.p0", ir.VoidType(), [self._pointer(address), _I32(0), _I32(2), _I32(1)])

    def call(self, function: Word, *arguments: Word) -> None:
        signature = ir.FunctionType(ir.VoidType(), [_I64] * len(arguments))
        self.code.call(self.code.inttoptr(function.value, signature.as_pointer()), [word.value for word in arguments])

    def local_words(self, values: Sequence[Word | int]) -> Word:
        """The address of these words on the stack."""
        with self.code.goto_entry_block():
            address = Word(self.code, self.code.ptrtoint(self.code.alloca(_I64, len(values)), _I64))
        for k, value in enumerate(values):
            self.store(_raw(value), address + 8 * k)
        return address

    def atomic_load(self, address: Word) -> Word:
        return Word(self.code, self.code.load_atomic(self._pointer(address), "acquire", 8, typ=_I64))

    def atomic_add(self, address: Word, value: int) -> Word:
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
    return _I64(int(value)) if isinstance(value, int) else value.value if isinstance(value, Word) else value
