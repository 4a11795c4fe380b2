"""Converting and combining vectors of cells, as NumPy would. 16-bit floats and swapped bytes are held as integers."""

import numpy as np
from llvmlite import ir

from viewstack.backends.cpu.codegen.builder import Builder, Value, vector_type
from viewstack.graph.dtypes import DType, is_bfloat16, kind_of

_F4, _F8, _U2, _U4 = (np.dtype(name) for name in ("f4", "f8", "u2", "u4"))


def convert(k: Builder, vector: Value, source: DType, target: DType) -> Value:
    """Between booleans, integers and floats of up to 64 bits, but not from a float to an integer, nor to a boolean."""
    if source == target:
        return vector
    code, lanes = k.code, vector.type.count
    if not source.isnative:
        native = source.newbyteorder("=")
        return convert(k, code.bitcast(k.operate("llvm.bswap", vector), vector_type(native, lanes)), native, target)
    if not target.isnative:
        native = convert(k, vector, source, target.newbyteorder("="))
        return k.operate("llvm.bswap", code.bitcast(native, vector_type(target, lanes)))
    if source.kind == "b":
        return convert(
            k, code.zext(code.icmp_unsigned("!=", vector, splat(vector.type, 0)), vector.type), np.dtype("u1"), target
        )
    if kind_of(source) == "f" and source.itemsize == 2:
        return convert(k, _from_half(k, vector, source), _F4, target)
    if kind_of(target) == "f" and target.itemsize == 2:
        exact = convert(k, vector, source, _F4 if source == _F4 or source.itemsize < 4 else _F8)
        single = exact if exact.type == vector_type(_F4, lanes) else _rounded_to_odd(k, exact)
        return _to_half(k, single, target)
    kind, wider = vector_type(target, lanes), source.itemsize < target.itemsize
    if source.kind == "f":
        return (code.fpext if wider else code.fptrunc)(vector, kind)
    if target.kind == "f":
        return (code.sitofp if source.kind == "i" else code.uitofp)(vector, kind)
    return ((code.sext if source.kind == "i" else code.zext) if wider else code.trunc)(vector, kind)


def _from_half(k: Builder, bits: Value, source: DType) -> Value:
    lanes = bits.type.count
    if is_bfloat16(source):
        wide = k.code.zext(bits, vector_type(_U4, lanes))
        return k.code.bitcast(k.code.shl(wide, splat(wide.type, 16)), vector_type(_F4, lanes))
    if not k.target.converts_float16:
        return _widened_by_hand(k, bits)
    return k.code.fpext(k.code.bitcast(bits, ir.VectorType(ir.HalfType(), lanes)), vector_type(_F4, lanes))


def _to_half(k: Builder, single: Value, target: DType) -> Value:
    code, lanes = k.code, single.type.count
    if not is_bfloat16(target) and not k.target.converts_float16:
        return _narrowed_by_hand(k, single)
    if not is_bfloat16(target):
        return code.bitcast(code.fptrunc(single, ir.VectorType(ir.HalfType(), lanes)), vector_type(_U2, lanes))
    kind = vector_type(_U4, lanes)
    bits = code.bitcast(single, kind)
    # To nearest, and to even on a tie. The carry could turn a NaN into a number, so that is only made quiet.
    tie = code.add(code.and_(code.lshr(bits, splat(kind, 16)), splat(kind, 1)), splat(kind, 0x7FFF))
    is_nan = code.fcmp_unordered("uno", single, single)
    rounded = code.select(is_nan, code.or_(bits, splat(kind, 1 << 22)), code.add(bits, tie))
    return code.trunc(code.lshr(rounded, splat(kind, 16)), vector_type(_U2, lanes))


def _widened_by_hand(k: Builder, half: Value) -> Value:
    """Without an instruction for float16, LLVM would call a library that is not there. A product moves the exponent."""
    code, kind, floats = k.code, vector_type(_U4, half.type.count), vector_type(_F4, half.type.count)
    bits = code.zext(half, kind)
    rest = code.shl(code.and_(bits, splat(kind, 0x7FFF)), splat(kind, 13))
    finite = code.bitcast(code.fmul(code.bitcast(rest, floats), splat(floats, 2.0**112)), kind)
    is_finite = code.icmp_unsigned("<", rest, splat(kind, 0x7C00 << 13))
    size = code.select(is_finite, finite, code.add(rest, splat(kind, 0x70000000)))
    return code.bitcast(code.add(size, code.shl(code.lshr(bits, splat(kind, 15)), splat(kind, 31))), floats)


def _narrowed_by_hand(k: Builder, single: Value) -> Value:
    """To nearest, and to even on a tie. Adding a half leaves a subnormal's rounded digits in the lowest bits."""
    code, kind = k.code, vector_type(_U4, single.type.count)
    size = k.operate("llvm.fabs", single)
    bits = code.bitcast(size, kind)
    small = code.sub(code.bitcast(code.fadd(size, splat(single.type, 0.5)), kind), splat(kind, 0x3F000000))
    odd = code.and_(code.lshr(bits, splat(kind, 13)), splat(kind, 1))
    half = code.lshr(code.add(code.sub(bits, splat(kind, (112 << 23) - 0xFFF)), odd), splat(kind, 13))
    half = code.select(code.icmp_unsigned("<", bits, splat(kind, 113 << 23)), small, half)
    half = code.select(code.icmp_unsigned("<", bits, splat(kind, 143 << 23)), half, splat(kind, 0x7C00))
    half = code.select(code.fcmp_unordered("uno", single, single), splat(kind, 0x7E00), half)
    sign = code.shl(code.lshr(code.bitcast(single, kind), splat(kind, 31)), splat(kind, 15))
    return code.trunc(code.add(half, sign), vector_type(_U2, single.type.count))


def _rounded_to_odd(k: Builder, double: Value) -> Value:
    """A float32 that rounds to the same 16 bits as the float64 does: cut toward zero, and odd if that lost anything."""
    code, lanes = k.code, double.type.count
    single, kind = code.fptrunc(double, vector_type(_F4, lanes)), vector_type(_U4, lanes)
    back = code.fpext(single, double.type)
    grew = code.fcmp_ordered(">", k.operate("llvm.fabs", back), k.operate("llvm.fabs", double))
    bits = code.sub(code.bitcast(single, kind), code.zext(grew, kind))
    return code.bitcast(code.or_(bits, code.zext(code.fcmp_ordered("!=", back, double), kind)), single.type)


def combined(k: Builder, reduction: str, dtype: DType, total: Value, value: Value) -> Value:
    """One step of a sum, a product, a maximum or a minimum. A NaN wins."""
    code = k.code
    if reduction == "prod":
        return (code.fmul if dtype.kind == "f" else code.mul)(total, value)
    if reduction == "sum":
        return (code.fadd if dtype.kind == "f" else code.add)(total, value)
    relation = ">" if reduction == "max" else "<"
    compare = {"f": code.fcmp_ordered, "i": code.icmp_signed}.get(dtype.kind, code.icmp_unsigned)
    best = code.select(compare(relation, value, total), value, total)
    if dtype.kind != "f":
        return best
    # All ones are a NaN. This is three instructions, where choosing the value itself would be twice as many.
    bits = vector_type(np.dtype(f"u{dtype.itemsize}"), value.type.count)
    is_nan = code.sext(code.fcmp_unordered("uno", value, value), bits)
    return code.bitcast(code.or_(code.bitcast(best, bits), is_nan), value.type)


def splat(kind: Value, number: float) -> Value:
    return ir.Constant(kind, [int(number) if isinstance(kind.element, ir.IntType) else float(number)] * kind.count)
