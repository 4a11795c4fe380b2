"""The code of a body or an epilogue, on vectors. A boolean is one bit of a mask, and is a byte only in memory."""

from collections.abc import Callable, Sequence

from llvmlite import ir

from viewstack.backends.cpu.codegen.builder import Builder, Value, vector_type
from viewstack.backends.cpu.codegen.cells import convert, splat
from viewstack.graph.dtypes import BOOL, DType, kind_of, named
from viewstack.graph.elementwise.operations import ALL_OPERATIONS
from viewstack.graph.elementwise.terms import Term, constant_of


def from_memory(k: Builder, vector: Value, stored: DType, dtype: DType) -> Value:
    if dtype == BOOL:
        return k.code.icmp_unsigned("!=", vector, splat(vector.type, 0))
    return convert(k, vector, stored, dtype)


def to_memory(k: Builder, vector: Value, dtype: DType, stored: DType) -> Value:
    if dtype == BOOL:
        vector, dtype = k.code.zext(vector, vector_type(BOOL, vector.type.count)), named("uint8")
    return vector if stored == BOOL else convert(k, vector, dtype, stored)


def evaluate(k: Builder, terms: Sequence[tuple[Term, DType]], leaf: Callable[[Term], Value], lanes: int) -> list[Value]:
    """The value of each term that `lowered` gave. `leaf` gives the reads and the total."""
    values: list[Value] = []
    for term, dtype in terms:
        if term.arguments:
            given = terms[term.arguments[-1]][1]
            values.append(_operate(k, term.op, given, dtype, [values[at] for at in term.arguments]))
        else:
            values.append(_constant(term, dtype, lanes) if term.op == "constant" else leaf(term))
    return values


def _constant(term: Term, dtype: DType, lanes: int) -> Value:
    cell, kind = constant_of(term, dtype), vector_type(dtype, lanes)
    if dtype == BOOL:
        return splat(ir.VectorType(ir.IntType(1), lanes), cell.item())
    return splat(kind, (cell.view(f"i{dtype.itemsize}") if isinstance(kind.element, ir.IntType) else cell).item())


def _operate(k: Builder, op: str, given: DType, result: DType, arguments: list[Value]) -> Value:
    name, *details = ALL_OPERATIONS[op].llvm[kind_of(given)].split()
    if name == "convert" and given.kind == "f" and result.kind == "i":
        return k.code.fptosi(arguments[0], vector_type(result, arguments[0].type.count))
    if name == "convert":
        return to_memory(k, arguments[0], given, result)
    if name == "bitcast":
        return k.code.bitcast(arguments[0], vector_type(result, arguments[0].type.count))
    if op.startswith("bitwise") and result.itemsize >= 4:
        return _fenced(k, k.operate(name, *arguments), result)
    if name != "C":
        return getattr(k.code, name)(*details, *arguments) if details else k.operate(name, *arguments)
    mask, *operands, otherwise = arguments
    return k.each_lane(details[0], mask, operands, otherwise)


def _fenced(k: Builder, bits: Value, dtype: DType) -> Value:
    """On AVX-512, LLVM 22 joins logic and a choice after it into a masked VPTERNLOG with the wrong truth table."""
    floats = k.code.bitcast(bits, vector_type(named(f"float{8 * dtype.itemsize}"), bits.type.count))
    return k.code.bitcast(k.operate("llvm.arithmetic.fence", floats), bits.type)
