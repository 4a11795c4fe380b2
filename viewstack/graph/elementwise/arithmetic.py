"""NumPy's exact operations, in terms of those that processors have. None traps, and none is undefined."""

from math import inf, pi

import numpy as np

from viewstack.graph.dtypes import BOOL, DType, kind_of
from viewstack.graph.elementwise.terms import Cell, call, where

_I4, _I8, _U8, _F4 = (np.dtype(name) for name in ("i4", "i8", "u8", "f4"))


def bits_of(x: Cell) -> Cell:
    return x.to(np.dtype(f"i{x.dtype.itemsize}"), "reinterpret")


def from_bits(bits: Cell) -> Cell:
    return bits.to(np.dtype(f"f{bits.dtype.itemsize}"), "reinterpret")


def mantissa_bits(x: Cell) -> int:
    return int(np.finfo(x.dtype).nmant)


def cast(x: Cell, dtype: DType) -> Cell:
    """A float that the integer cannot hold gives what x86 gives: the least int32 or int64, cut to the width."""
    if kind_of(x.dtype) == "f" and x.dtype.itemsize == 2:
        x = x.to(_F4, "convert")
    if dtype == BOOL:
        return x.differs(0)
    if x.dtype.kind != "f" or kind_of(dtype) == "f":
        return x.to(dtype, "convert")
    if dtype == _U8:
        high = x >= 2.0**63
        whole = cast(where(high, x - 2.0**63, x), _I8)
        return where(high, whole ^ -(2**63), whole).to(dtype, "convert")
    wide = _I4 if np.can_cast(dtype, _I4) else _I8
    least = float(np.iinfo(wide).min)
    return where(abs(x) < -least, x, least).to(wide, "convert").to(dtype, "convert")


def maximum(a: Cell, b: Cell) -> Cell:
    return where(a.differs(a), a, where(a > b, a, b))


def minimum(a: Cell, b: Cell) -> Cell:
    return where(a.differs(a), a, where(a < b, a, b))


def fmax(a: Cell, b: Cell) -> Cell:
    return where(b.differs(b), a, where(a > b, a, b))


def fmin(a: Cell, b: Cell) -> Cell:
    return where(b.differs(b), a, where(a < b, a, b))


def negative(x: Cell) -> Cell:
    return x * -1 if x.dtype.kind == "f" else 0 - x


def absolute(x: Cell) -> Cell:
    return x if x.dtype.kind == "u" else where(x < 0, -x, x)


def sign(x: Cell) -> Cell:
    below = x.like(0) if x.dtype.kind == "u" else where(x < 0, -1, where(x.equals(0), 0, x))
    return where(x > 0, 1, below)


def signbit(x: Cell) -> Cell:
    return bits_of(x) < 0


def copysign(a: Cell, b: Cell) -> Cell:
    return from_bits(bits_of(abs(a)) | (bits_of(b) & -(2 ** (8 * b.dtype.itemsize - 1))))


def trunc(x: Cell) -> Cell:
    return copysign(call("floor", abs(x)), x)


def rint(x: Cell) -> Cell:
    whole = 2.0 ** mantissa_bits(x)
    return where(abs(x) < whole, copysign(abs(x) + whole - whole, x), x)


def heaviside(x: Cell, at_zero: Cell) -> Cell:
    return where(x.equals(0), at_zero, where(x > 0, 1, where(x < 0, 0, x)))


def degrees(x: Cell) -> Cell:
    return x * (180 / pi)


def radians(x: Cell) -> Cell:
    return x * (pi / 180)


def left_shift(x: Cell, count: Cell) -> Cell:
    last = 8 * x.dtype.itemsize - 1
    return where((count >= 0) & (count <= last), x << (count & last), 0)


def right_shift(x: Cell, count: Cell) -> Cell:
    last = 8 * x.dtype.itemsize - 1
    return where((count >= 0) & (count <= last), x >> (count & last), x >> last if x.dtype.kind == "i" else 0)


def bitwise_count(x: Cell) -> Cell:
    """The ones of the magnitude, added up in fields that double in width."""
    bits, ones = abs(x).to(np.dtype(f"u{x.dtype.itemsize}")), 2 ** (8 * x.dtype.itemsize) - 1
    for width in (1, 2, 4, 8, 16, 32)[: x.dtype.itemsize.bit_length() + 2]:
        fields = ones // (2**width + 1)
        bits = (bits & fields) + ((bits >> width) & fields)
    return bits.to(x.dtype)


def _quotient(a: Cell, b: Cell) -> Cell:
    """Rounded toward zero. Dividing by 0 gives 0, and the least integer over -1 wraps."""
    zero = b.equals(0)
    if a.dtype.kind == "u":
        return where(zero, 0, call("quotient", a, where(zero, 1, b)))
    turns = b.equals(-1)
    return where(zero, 0, where(turns, -a, call("quotient", a, where(zero | turns, 1, b))))


def fmod(a: Cell, b: Cell) -> Cell:
    if a.dtype.kind != "f":
        return where(b.equals(0), 0, a - _quotient(a, b) * b)
    # The rounded quotient is right or one too large, and then the fused product leaves the rest exactly.
    times = call("floor", abs(a) / abs(b))
    rest = call("exact_fma", -times, abs(b), abs(a))
    easy = (times < 2.0 ** mantissa_bits(a)) & (abs(b) < inf)
    return call("library_fmod", ~easy, a, b, copysign(where(rest < 0, rest + abs(b), rest), a))


def _rounds_up(rest: Cell, b: Cell) -> Cell:
    """Whether the quotient that leaves this rest is above the floor."""
    return rest.differs(0) & ((rest < 0) ^ (b < 0))


def remainder(a: Cell, b: Cell) -> Cell:
    rest = fmod(a, b)
    moved = where(_rounds_up(rest, b), rest + b, rest)
    return where(rest.equals(0), copysign(rest, b), moved) if a.dtype.kind == "f" else moved


def floor_divide(a: Cell, b: Cell) -> Cell:
    rest = fmod(a, b)
    near = ((a - rest) / b if a.dtype.kind == "f" else _quotient(a, b)) - _rounds_up(rest, b).to(a.dtype)
    if a.dtype.kind != "f":
        return near
    whole = call("floor", near)
    snapped = where(near.equals(0), copysign(near, a / b), where(near - whole > 0.5, whole + 1, whole))
    return where(b.equals(0), a / b, snapped)


def integer_power(base: Cell, exponent: Cell) -> Cell:
    """By squaring. The exponent's bits are taken as unsigned."""
    result = base.like(1)
    for bit in range(8 * base.dtype.itemsize):
        result, base = where(((exponent >> bit) & 1).differs(0), result * base, result), base * base
    return result
