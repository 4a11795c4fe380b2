"""The elementary functions, as a reduction of the argument and a polynomial. A scalar call would undo a vector loop.

Each is within a few units in the last place. Only lanes that no polynomial serves go to the C library.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from itertools import count, takewhile
from math import factorial, inf, nan, pi

import numpy as np

from viewstack.graph.elementwise.arithmetic import bits_of, copysign, from_bits, mantissa_bits, maximum, signbit
from viewstack.graph.elementwise.terms import Cell, call, where

_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472")
_LN_2 = Fraction("0.6931471805599453094172321214581765680755")
_LOG10_2 = Fraction("0.3010299956639811952137388947244930267682")
_F8, _I4 = np.dtype("f8"), np.dtype("i4")
# Past this, `exp(-x)` is lost beside 1, and so is `erfc` past the other.
_SATURATED, _ERF_SATURATED = 40.0, 6.0
# Past this, the normal distribution rounds to 1 in float32.
_NORMAL_SATURATED = 5.5


def _polynomial(x: Cell, coefficients: Sequence[float]) -> Cell:
    """The constant term is first."""
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = call("fma", total, x, coefficient)
    return total


def _series(x: Cell, coefficient: Callable[[int], float], radius: float, weight: float) -> Cell:
    """A power series, without the terms that are lost in rounding once it is multiplied by up to `weight`."""
    least = float(np.finfo(x.dtype).eps) / 4 / weight
    powers = takewhile(lambda n: abs(coefficient(n)) * radius**n > least, count())
    return _polynomial(x, list(map(coefficient, powers)))


def _parts(number: Fraction, x: Cell, pieces: int) -> list[float]:
    """Floats that add up to the number. All but the last have half the bits, so their small multiples are exact."""
    found = []
    for _ in range(pieces - 1):
        unit = Fraction(2) ** (math.frexp(number)[1] - (mantissa_bits(x) + 1) // 2)
        found.append(round(number / unit) * unit)
        number -= found[-1]
    return list(map(float, [*found, number]))


def _nearest(x: Cell) -> tuple[Cell, Cell]:
    """The nearest whole number to a small one, as a float and as an integer."""
    shifted = x + (magic := x.like(1.5 * 2.0 ** mantissa_bits(x)))
    return shifted - magic, bits_of(shifted) - bits_of(magic)


def _reduced(x: Cell, period: Fraction, pieces: int) -> tuple[Cell, Cell]:
    """`r` and the integer `n` for which `x = n·period + r`."""
    times, whole = _nearest(x * float(1 / period))
    for part in _parts(period, x, pieces):
        x = call("fma", times, -part, x)
    return x, whole


def _two_to(whole: Cell) -> Cell:
    info = np.finfo(f"f{whole.dtype.itemsize}")
    return from_bits((whole + (info.maxexp - 1)) << info.nmant)


def _small_expm1(r: Cell) -> Cell:
    return call("fma", r * r, _series(r, lambda n: 1 / factorial(n + 2), 0.35, 0.35), r)


def _exponential(x: Cell, unit: float, reduce: Callable[[Cell], tuple[Cell, Cell]]) -> Cell:
    """The value doubles with each `unit`. It is scaled in two steps, which reach the subnormals and infinity."""
    info = np.finfo(x.dtype)
    vanishes, most = x < unit * (info.minexp - info.nmant - 1.5), unit * (info.maxexp + 1)
    r, whole = reduce(where(vanishes, 0, where(x > most, most, x)))
    half = whole >> 1
    return where(vanishes, 0, (_small_expm1(r) + 1) * _two_to(half) * _two_to(whole - half))


def exp(x: Cell) -> Cell:
    return _exponential(x, float(_LN_2), lambda x: _reduced(x, _LN_2, 2))


def quick_exp(x: Cell) -> Cell:
    """Scaled in one step. So it is 0 for most subnormal results, and infinite from 0.71 times the largest float on."""
    low, high = (float(_LN_2) * power for power in (np.finfo(x.dtype).minexp - 1, np.finfo(x.dtype).maxexp))
    above = where(x < low, low, x)
    r, whole = _reduced(where(above > high, high, above), _LN_2, 2)
    return _series(r, lambda n: 1 / factorial(n), 0.35, 1) * _two_to(whole)


def exp2(x: Cell) -> Cell:
    return _exponential(x, 1, lambda x: ((x - _nearest(x)[0]) * float(_LN_2), _nearest(x)[1]))


def _bounded_expm1(x: Cell) -> Cell:
    r, whole = _reduced(where(x > _SATURATED, _SATURATED, where(x < -_SATURATED, -_SATURATED, x)), _LN_2, 2)
    return call("fma", _two_to(whole), _small_expm1(r), _two_to(whole) - 1)


def expm1(x: Cell) -> Cell:
    return where(x > _SATURATED, exp(x), copysign(_bounded_expm1(x), x))


def expit(x: Cell) -> Cell:
    return 1 / (1 + exp(-x))


def sinh(x: Cell) -> Cell:
    root, less_one = exp(abs(x) * 0.5), _bounded_expm1(abs(x))
    return copysign(where(abs(x) > _SATURATED, root * 0.5 * root, (less_one + less_one / (less_one + 1)) * 0.5), x)


def cosh(x: Cell) -> Cell:
    root = exp(abs(x) * 0.5)
    return root * 0.5 * root + 0.5 / (root * root)


def tanh(x: Cell) -> Cell:
    less_one = _bounded_expm1(abs(x) * 2)
    return copysign(less_one / (less_one + 2), x)


def _near_one(x: Cell) -> tuple[Cell, Cell]:
    """`f` and `n` for which a positive `x` is `(1 + f)·2ⁿ`, with `1 + f` within √2 of 1."""
    width, tiny = mantissa_bits(x), x < float(np.finfo(x.dtype).smallest_normal)
    bits = bits_of(x * where(tiny, 2.0**width, x.like(1)))
    whole = (bits - bits_of(x.like(math.sqrt(0.5)))) >> width
    exponent = whole.to(_I4).to(x.dtype) - where(tiny, width, x.like(0))
    return from_bits(bits - (whole << width)) - 1, exponent


def _logarithm(x: Cell, of_two: Fraction) -> Cell:
    """In the base in which 2 has this logarithm."""
    f, exponent = _near_one(x)
    # log(1 + f) = 2·atanh(s), and 2s = f - s·f.
    s = f / (f + 2)
    rest = f - s * (f - s * s * _series(s * s, lambda n: 2 / (2 * n + 3), 0.03, 0.03))
    high, low = _parts(of_two, x, 2)
    found = exponent * high + call("fma", rest, float(of_two / _LN_2), exponent * low)
    return where(x > 0, where(x < inf, found, x), where(x.equals(0), -inf, x.like(nan)))


def log(x: Cell) -> Cell:
    return _logarithm(x, _LN_2)


def log2(x: Cell) -> Cell:
    return _logarithm(x, Fraction(1))


def log10(x: Cell) -> Cell:
    return _logarithm(x, _LOG10_2)


def log1p(x: Cell) -> Cell:
    """The logarithm of the rounded sum, corrected by what that lost."""
    total = x + 1
    lost = where((total > 0) & (total < inf), (x - (total - 1)) / total, 0)
    return where(total.equals(1), x, log(total) + lost)


def logaddexp(a: Cell, b: Cell) -> Cell:
    return maximum(a, b) + log1p(exp(where(a.equals(b), 0, -abs(a - b))))


def logaddexp2(a: Cell, b: Cell) -> Cell:
    return maximum(a, b) + log1p(exp2(where(a.equals(b), 0, -abs(a - b)))) * float(1 / _LN_2)


def power(x: Cell, y: Cell) -> Cell:
    """The error grows with `y·log(x)`. So float32 has that in float64, which in turn has the library's help."""
    exponent = y * log(abs(x)) if x.dtype == _F8 else None
    size = _power_of_singles(abs(x), y) if exponent is None else exp(exponent)
    size = where(y.equals(0) | x.equals(1) | (x.equals(-1) & y.equals(y)), 1, size)
    whole = call("floor", y).equals(y)
    odd = whole & call("floor", y * 0.5).differs(y * 0.5)
    found = where((x < 0) & (x > -inf) & ~whole, nan, where(odd, copysign(size, x), size))
    if exponent is None:
        return found
    return call("library_pow", whole | ((abs(exponent) > 8) & x.differs(0)), x, y, found)


def _power_of_singles(x: Cell, y: Cell) -> Cell:
    """For an `x` that is not negative. Only the leading terms of the logarithm, and its product, need float64."""
    f, twos = _near_one(x)
    twos = where(x.equals(0), -inf, where(x < inf, twos, x))
    # log2(1 + f) = (2 / ln 2)·(s + s³/3 + s⁵/5 + ...), and what rounding takes from `s` is put back.
    inverse = 1 / (f + 2)
    s = f * inverse
    lost, square = call("exact_fma", -s, f, call("exact_fma", s, -2, f)) * inverse, s * s
    tail = call("fma", s * square * square, _polynomial(square, [1 / 5, 1 / 7, 1 / 9, 1 / 11]), lost * (square + 1))
    wide = s.to(_F8)
    series = call("fma", wide * wide, wide * (1 / 3), wide + tail.to(_F8))
    exponent = y.to(_F8) * call("fma", series, float(2 / _LN_2), twos.to(_F8))
    rounded = exponent.to(x.dtype)

    def reduce(bounded: Cell) -> tuple[Cell, Cell]:
        times, whole = _nearest(bounded)
        rest = (exponent - times.to(_F8)).to(x.dtype)
        return where(bounded.equals(rounded), rest, bounded - times) * float(_LN_2), whole

    return _exponential(rounded, 1, reduce)


def cbrt(x: Cell) -> Cell:
    """A guess, and one step of Newton's method."""
    root = exp(log(abs(x)) / 3)
    return where(x.differs(0) & (abs(x) < inf), copysign(root - (root - abs(x) / (root * root)) / 3, x), x)


def hypot(a: Cell, b: Cell) -> Cell:
    """Scaled by a power of two where the squares would overflow or vanish."""
    a, b, limit = abs(a), abs(b), np.finfo(a.dtype).maxexp
    larger, edge, shift = where(a > b, a, b), 2.0 ** (limit * 3 // 8), 2.0 ** (limit * 11 // 16)
    scale, back = (where(larger > edge, 1 / k, where(larger < 1 / edge, k, a.like(1))) for k in (shift, 1 / shift))
    root = call("sqrt", (a * scale) * (a * scale) + (b * scale) * (b * scale))
    return where(a.equals(inf) | b.equals(inf), inf, root * back)


def _sine(x: Cell, quarters: int, name: str) -> Cell:
    """The sine of `x` and some quarter turns."""
    r, whole = _reduced(x, _HALF_PI, 4)
    square, whole = r * r, whole + quarters
    odd = call("fma", r * square, _series(square, lambda n: -((-1) ** n) / factorial(2 * n + 3), 0.62, 0.62), r)
    even = _series(square, lambda n: (-1) ** n / factorial(2 * n), 0.62, 1)
    size = where((whole & 1).equals(0), where(x.equals(0), x, odd), even)
    far = abs(x) > 2.0 ** (mantissa_bits(x) // 2 + 1)
    return call(name, far, x, where((whole & 2).equals(0), size, -size))


def sin(x: Cell) -> Cell:
    return _sine(x, 0, "library_sin")


def cos(x: Cell) -> Cell:
    return _sine(x, 1, "library_cos")


def tan(x: Cell) -> Cell:
    return sin(x) / cos(x)


def arctan(x: Cell) -> Cell:
    """The angle is taken from the nearest eighth of a turn."""
    a = abs(x)
    steep, middling = a > math.tan(3 * pi / 8), a > math.tan(pi / 8)
    t = where(steep, -1, where(middling, a - 1, a)) / where(steep, a, where(middling, a + 1, 1))
    angle = call("fma", t * t * t, _series(t * t, lambda n: -((-1) ** n) / (2 * n + 3), 0.172, 0.172), t)
    return copysign(angle + where(steep, pi / 2, where(middling, pi / 4, a.like(0))), x)


def arctan2(y: Cell, x: Cell) -> Cell:
    angle = arctan(where(abs(y).equals(abs(x)), y.differs(0).to(y.dtype), abs(y) / abs(x)))
    return copysign(where(signbit(x), pi - angle, angle), y)


def arcsin(x: Cell) -> Cell:
    return arctan(x / call("sqrt", (1 - x) * (1 + x)))


def arccos(x: Cell) -> Cell:
    return arctan(call("sqrt", (1 - x) / (1 + x))) * 2


def _inverse_hyperbolic(x: Cell, less_one: Cell) -> Cell:
    """`log1p(less_one)`. For a large `x` that could overflow, and is as good as `log(2x)`."""
    large = x > 2.0**30
    return log1p(where(large, x, less_one)) + where(large, float(_LN_2) - 1 / x, 0)


def arcsinh(x: Cell) -> Cell:
    return copysign(_inverse_hyperbolic(abs(x), abs(x) + x * x / (1 + call("sqrt", 1 + x * x))), x)


def arccosh(x: Cell) -> Cell:
    return where(x < 1, nan, _inverse_hyperbolic(x, x - 1 + call("sqrt", (x - 1) * (x + 1))))


def arctanh(x: Cell) -> Cell:
    return copysign(log1p(abs(x) * 2 / (1 - abs(x))) * 0.5, x)


def erf(x: Cell) -> Cell:
    a = where(abs(x) > _ERF_SATURATED, _ERF_SATURATED, abs(x))
    near = a * _series(a * a, lambda n: (-1) ** n * 2 / math.sqrt(pi) / factorial(n) / (2 * n + 1), 1, 1)
    tail = exp(-a * a) * _polynomial(9.6 / (a + 2) - 2.2, _scaled_erfc(x.dtype.itemsize))
    return copysign(where(a < 1, near, 1 - tail), x)


def gelu(x: Cell) -> Cell:
    """`x` times the normal distribution at `x`. In float32 that is within 3e-7, at half the cost of `erf`."""
    if x.dtype == _F8:
        return x * 0.5 * (erf(x * math.sqrt(0.5)) + 1)
    above, below = (_polynomial(x * x, coefficients) for coefficients in _normal_ratio())
    return x * where(abs(x) > _NORMAL_SATURATED, where(x > 0, 1, x.like(0)), call("fma", x, above / below, 0.5))


@cache
def _normal_ratio() -> tuple[list[float], list[float]]:
    """`(Φ(x) - 1/2) / x` as a ratio of polynomials in x². Least squares are reweighted to level the error."""
    points, unit = _NORMAL_SATURATED * np.sin(np.linspace(1e-3, pi / 2, 256)), 8.0 ** np.arange(6)
    wanted = np.array([math.erf(x * math.sqrt(0.5)) / (2 * x) for x in points])
    powers, weights, below = np.vander(points**2, 6, increasing=True) / unit, np.ones(256), np.ones(256)
    system = np.hstack([powers / wanted[:, None], -powers[:, 1:]])
    for _ in range(24):
        scale = np.sqrt(weights / weights.max()) / below
        top, bottom = np.split(np.insert(np.linalg.lstsq(system * scale[:, None], scale)[0], 6, 1), 2)
        below = powers @ bottom
        weights *= np.abs(powers @ top / below / wanted - 1)
    return (top / unit).tolist(), (bottom / unit).tolist()


@cache
def _scaled_erfc(itemsize: int) -> list[float]:
    """`erfc(a)·exp(a²)` from 1 to 6, as a polynomial in `9.6 / (a + 2) - 2.2`, which goes from 1 to -1."""
    from numpy.polynomial import chebyshev

    points = chebyshev.chebpts1(256)
    values = [math.erfc(a) * math.exp(a * a) for a in 9.6 / (points + 2.2) - 2]
    return list(map(float, chebyshev.cheb2poly(chebyshev.chebfit(points, values, 2 * itemsize - 2))))
