"""NumPy's elementwise functions. NumPy itself says which dtypes each computes in."""

import operator
from collections.abc import Callable
from functools import partial
from math import inf, nan
from typing import Any

import numpy as np

from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.operands import (
    NUMBERS,
    as_operand,
    as_target,
    as_traced,
    broadcast,
    cell_type,
    compute,
    converted,
    is_weak,
    recording_of,
    sample,
)
from viewstack.frontends.numpy.recording import Recording
from viewstack.frontends.numpy.table import OUTSIDE, implements
from viewstack.graph.dtypes import BOOL, DType, kind_of, named
from viewstack.graph.elementwise.operations import OPERATIONS
from viewstack.graph.elementwise.terms import Cell, call, where

_F4, _F8, _I8, _U1 = map(named, ("float32", "float64", "int64", "uint8"))
# A float to a whole power up to this is multiplied out.
_MOST_FACTORS = 4


def _is_float(x: Cell) -> bool:
    return x.dtype.kind == "f"


def _rounding(op: str) -> Callable[[Cell], Cell]:
    return lambda x: call(op, x) if _is_float(x) else x


def _fraction(x: Cell) -> Cell:
    return call("copysign", where(abs(x).equals(inf), 0, x - call("trunc", x)), x)


_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": partial(call, "equal"),
    "not_equal": partial(call, "not_equal"),
}
_ALIASES = {"fabs": "absolute", "float_power": "power", "rad2deg": "degrees", "deg2rad": "radians"}
# For each ufunc, its outputs. Booleans come as bytes, and 16-bit floats as float32.
_UFUNCS: dict[str, list[Callable[..., Cell]]] = {
    **{name: [partial(call, name)] for name in OPERATIONS},
    **{name: [partial(call, op)] for name, op in _ALIASES.items()},
    **{name: [function] for name, function in _COMPARISONS.items()},
    **{name: [_rounding(name)] for name in ("floor", "ceil", "trunc")},
    "positive": [lambda x: x],
    "conjugate": [lambda x: x],
    "square": [lambda x: x * x],
    "reciprocal": [lambda x: (1 / x.to(_F8 if x.dtype.kind in "iu" else x.dtype)).to(x.dtype)],
    "invert": [operator.invert],
    "isnan": [lambda x: x.differs(x)],
    "isinf": [lambda x: abs(x).equals(inf) if _is_float(x) else x.differs(x)],
    "isfinite": [lambda x: abs(x) < inf if _is_float(x) else x.equals(x)],
    "divmod": [partial(call, "floor_divide"), partial(call, "remainder")],
    "modf": [_fraction, partial(call, "trunc")],
}
_ON_BOOLEANS: dict[str, Callable[..., Cell]] = {
    **dict.fromkeys(("add", "maximum", "fmax", "logical_or", "bitwise_or"), operator.or_),
    **dict.fromkeys(("multiply", "minimum", "fmin", "logical_and", "bitwise_and"), operator.and_),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), operator.xor),
    **dict.fromkeys(("logical_not", "invert"), operator.invert),
}


@implements("ufunc.__call__")
def call_ufunc(
    recording: Recording,
    ufunc: np.ufunc,
    *inputs: Any,
    out: Any = (),
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: Any = "K",
    subok: bool = True,
) -> Any:
    if not is_traced(ufunc):
        raise recording.refuse("", OUTSIDE)
    out = [target if target is None else as_target(recording, target) for target in out]
    if where is not True and not out:
        raise recording.refuse("`where` and no `out`", "give an `out`, or use np.where")
    operands = [as_operand(recording, value) for value in inputs]
    given = [
        type(sample(own)) if is_weak(own) and type(sample(own)) is not bool else np.asarray(sample(own)).dtype
        for own in operands
    ]
    targets = list(out) or [None] * ufunc.nout
    signature: Any = {} if dtype is None else {"signature": (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout}
    types = ufunc.resolve_dtypes(
        (*given, *(None if t is None else t.dtype for t in targets)), casting=casting, **signature
    )
    results = [_apply(recording, ufunc, number, operands, types).as_scalar() for number in range(ufunc.nout)]
    for k, (result, target) in enumerate(zip(results, targets, strict=True)):
        if target is not None:
            value: Any = broadcast(converted(result, target.dtype), target.dims)
            value = value if where is True else converted(choose(where, value, target), target.dtype)
            target.assign(broadcast(value, target.dims).cells)
            results[k] = target
    return tuple(results) if ufunc.nout > 1 else results[0]


def is_traced(ufunc: np.ufunc) -> bool:
    """SciPy's two are known only by their names."""
    name = ufunc.__name__
    return name in ("erf", "expit") or (getattr(np, name, None) is ufunc and (name in _UFUNCS or name in _ON_BOOLEANS))


def _apply(recording: Recording, ufunc: np.ufunc, number: int, operands: list[Any], types: tuple[DType, ...]) -> Traced:
    name, loop, result = ufunc.__name__, list(types[: ufunc.nin]), types[ufunc.nin + number]
    if name in _ON_BOOLEANS and (name.startswith("logical") or loop[0] == BOOL):
        return compute(
            recording, _ON_BOOLEANS[name], [bool(o) if type(o) in NUMBERS else o for o in operands], [BOOL] * ufunc.nin
        )
    function = _UFUNCS[name][number]
    if name in _COMPARISONS and all(np.asarray(sample(own)).dtype.kind in "biuO" for own in operands):
        return _compare_integers(recording, ufunc, operands, loop)
    if name in ("power", "float_power"):
        function = _power(recording, operands, loop[1], name == "power")

    def widened(*cells: Cell) -> Cell:
        own = (
            _U1 if c.dtype == BOOL else _F4 if kind_of(c.dtype) == "f" and c.dtype.itemsize == 2 else c.dtype
            for c in cells
        )
        return function(*map(Cell.to, cells, own)).to(result)

    return compute(recording, widened, operands, loop)


def _compare_integers(recording: Recording, ufunc: np.ufunc, operands: list[Any], loop: list[DType]) -> Traced:
    """They are compared by value, whatever their dtypes can hold."""
    compare = _COMPARISONS[ufunc.__name__]
    for k, own in enumerate(operands):
        limits = np.iinfo(loop[k]) if loop[k].kind in "iu" else None
        if type(own) is int and not (limits and limits.min <= own <= limits.max):
            other, answer = operands[1 - k], ufunc(*(own if j == k else sample(operands[j]) for j in range(2)))
            return broadcast(as_traced(recording, answer), as_traced(recording, other).dims).copied()
    if any(type(own) is Traced and own.weak for own in operands):
        loop = [own.dtype if not is_weak(own) and own.dtype.name == "uint64" else _I8 for own in operands]

    def function(a: Cell, b: Cell) -> Cell:
        if a.dtype == b.dtype:
            return compare(a.to(_U1), b.to(_U1)) if a.dtype == BOOL else compare(a, b)  # type: ignore[no-any-return]
        signed, unsigned, answer = (a, b, ufunc(-1, 0)) if a.dtype.kind == "i" else (b, a, ufunc(0, -1))
        return where(signed < 0, bool(answer), compare(a.to(unsigned.dtype), b.to(unsigned.dtype)))

    return compute(recording, function, operands, loop)


def _power(recording: Recording, operands: list[Any], dtype: DType, takes_root: bool) -> Callable[[Cell, Cell], Cell]:
    """If it `takes_root`, NumPy computes an array to the one power 0.5 as a square root, which is NaN at -inf."""
    base, exponent = operands
    known, takes_root = type(exponent) is not Traced, takes_root and not getattr(base, "is_scalar", False)
    if dtype.kind == "i" and (np.any(np.less(exponent, 0)) if known else exponent.dtype.kind == "i"):
        raise recording.refuse("an integer exponent that may be negative", "make it unsigned, or the base a float")
    if not known or np.ndim(exponent):
        if takes_root and kind_of(dtype) == "f" and set(as_traced(recording, exponent).dims) <= {1}:
            return lambda x, y: where(y.equals(0.5) & x.equals(-inf), nan, call("power", x, y))
        return partial(call, "power")
    value = np.asarray(exponent).astype(dtype).item()

    def power(x: Cell, y: Cell) -> Cell:
        if value == 0.5:
            return call("sqrt", x) if takes_root else where(x.equals(-inf), inf, abs(call("sqrt", x)))
        if value == -1:
            return 1 / x
        if _is_float(x) and value not in range(_MOST_FACTORS + 1):
            return call("power", x, y)
        result = x if value else y.like(1)
        for bit in bin(int(value))[3:]:
            result = result * result * x if bit == "1" else result * result
        return result

    return power


@implements("pow")
def raise_to(base: Traced, exponent: Any) -> Any:
    """The operator takes shortcuts that the ufunc does not, and one of them has another dtype."""
    dtype = (
        (np.ones(1, base.dtype) ** 2).dtype if type(exponent) is int and exponent == 2 and not base.is_scalar else None
    )
    return np.power(base if dtype is None else converted(base, dtype), exponent)


@implements("ufunc.outer")
def outer(recording: Recording, ufunc: np.ufunc, a: Any, b: Any, dtype: Any = None) -> Any:
    """From NumPy 2.6 on, a Python number is promoted here as it is in a ufunc. Before, it counts as an array."""
    keeps_numbers = np.add.outer(np.ones(1, np.int8), 1).dtype == np.int8
    if keeps_numbers and any(is_weak(as_operand(recording, value)) for value in (a, b)):
        return ufunc(a, b, dtype=dtype)
    a, b = as_traced(recording, a), as_traced(recording, b)
    return ufunc(a[(..., *[None] * b.ndim)], b.copied(), dtype=dtype)


@implements(np.where)
def choose(condition: Any, x: Any, y: Any, /) -> Traced:
    recording = recording_of(condition, x, y)
    mask, *choices = (as_operand(recording, value) for value in (condition, x, y))
    dtype = np.result_type(*map(sample, choices))
    choices = [np.where(True, own, np.zeros((), dtype)) if type(own) in NUMBERS else own for own in choices]
    return compute(recording, where, [bool(mask) if type(mask) in NUMBERS else mask, *choices], [BOOL, dtype, dtype])


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None) -> Any:
    recording = recording_of(a, a_min, a_max, min, max, out)
    array, steps = as_traced(recording, a), []
    for ufunc, bound in ((np.maximum, min if a_min is None else a_min), (np.minimum, max if a_max is None else a_max)):
        if type(bound) is int and array.dtype.kind in "iu":
            limits = np.iinfo(array.dtype)
            bound = None if (bound <= limits.min if ufunc is np.maximum else bound >= limits.max) else bound
        if bound is not None:
            steps.append((ufunc, as_operand(recording, bound)))
    bounds = {"min" if ufunc is np.maximum else "max": sample(bound) for ufunc, bound in steps}
    result: Any = converted(array, np.clip(np.ones(1, array.dtype), **bounds).dtype)
    for ufunc, bound in steps:
        result = ufunc(result, bound)
    if out is not None:
        np.copyto(out, result)
    return result.as_scalar() if out is None else out


@implements(np.round, np.around)
def round_to(a: Traced, decimals: int = 0) -> Any:
    if a.dtype.kind in "iu" and decimals >= 0:
        return a.maybe_copied().as_scalar()
    scale = 10.0 ** abs(operator.index(decimals))
    result: Any = (
        np.rint(a) if not decimals else np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    )
    return converted(result, a.dtype).as_scalar() if a.dtype.kind in "iu" else result


@implements(np.nan_to_num)
def nan_to_num(x: Traced, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if not copy:
        raise x.recording.refuse("copy=False", "use the result that it returns")
    result: Any = x.copied()
    if x.dtype.kind not in "biu":
        most = np.finfo(cell_type(x.recording, x.dtype)).max
        for special, number in (
            (np.isnan(x), nan),
            (x == inf, most if posinf is None else posinf),
            (x == -inf, -most if neginf is None else neginf),
        ):
            np.copyto(result, number, where=special)
    return result.as_scalar()


@implements(np.real, "conjugate")
def real(val: Traced) -> Traced:
    if val.dtype.kind == "c":
        raise val.recording.refuse("complex numbers", OUTSIDE)
    return val
