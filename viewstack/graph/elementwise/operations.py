"""The one table of the operations, with the dtypes that each takes and its code on each back end."""

from collections.abc import Callable
from typing import NamedTuple

from viewstack.graph.elementwise import arithmetic, functions
from viewstack.graph.elementwise.terms import Cell


class Operation(NamedTuple):
    """`kinds` are those of the dtypes that it takes, by NumPy's letters.

    `llvm` has an instruction, an intrinsic or a C function for some kinds. `triton` is a template of the arguments,
    and `triton_float32` takes its place where float32 needs another. A back end with no code for a kind uses the
    `definition`, which is in terms of other operations.
    """

    arity: int
    kinds: str
    llvm: dict[str, str]
    triton: dict[str, str]
    definition: Callable[..., Cell] | None = None
    triton_float32: str | None = None


def _instruction(arity: int, triton: str, triton_float32: str | None = None, **llvm: str) -> Operation:
    """A keyword is the kinds that an instruction takes."""
    by_kind = {kind: name for kinds, name in llvm.items() for kind in kinds}
    return Operation(arity, "".join(by_kind), by_kind, dict.fromkeys(by_kind, triton), None, triton_float32)


def _defined(definition: Callable[..., Cell], kinds: str = "f", triton: str = "", **llvm: str) -> Operation:
    """`triton` is for floats."""
    return Operation(definition.__code__.co_argcount, kinds, llvm, {"f": triton} if triton else {}, definition)


def _comparison(relation: str) -> Operation:
    floats = f"fcmp_{'unordered' if relation == '!=' else 'ordered'} {relation}"
    return _instruction(
        2, f"{{0}} {relation} {{1}}", f=floats, i=f"icmp_signed {relation}", u=f"icmp_unsigned {relation}"
    )


def _power(x: Cell, y: Cell) -> Cell:
    return (functions.power if x.dtype.kind == "f" else arithmetic.integer_power)(x, y)


_FUNCTIONS = (
    "exp exp2 expm1 expit log log2 log10 log1p logaddexp logaddexp2 cbrt hypot erf sin cos tan arcsin arccos arctan"
    " arctan2 sinh cosh tanh arcsinh arccosh arctanh gelu quick_exp"
)

# What a graph may use. But for the last two functions, the names and the meanings are those of NumPy and SciPy.
OPERATIONS = {
    "add": _instruction(2, "{0} + {1}", f="fadd", iu="add"),
    "subtract": _instruction(2, "{0} - {1}", f="fsub", iu="sub"),
    "multiply": _instruction(2, "{0} * {1}", f="fmul", iu="mul"),
    # On float32, Triton's `/` and `sqrt` are only approximate, and its exact ones take no other type.
    "divide": _instruction(2, "{0} / {1}", "tl.math.div_rn({0}, {1})", f="fdiv"),
    "sqrt": _instruction(1, "tl.sqrt({0})", "tl.sqrt_rn({0})", f="llvm.sqrt"),
    "floor": _instruction(1, "tl.floor({0})", f="llvm.floor"),
    "ceil": _instruction(1, "tl.ceil({0})", f="llvm.ceil"),
    "bitwise_and": _instruction(2, "{0} & {1}", biu="and_"),
    "bitwise_or": _instruction(2, "{0} | {1}", biu="or_"),
    "bitwise_xor": _instruction(2, "{0} ^ {1}", biu="xor"),
    "less": _comparison("<"),
    "less_equal": _comparison("<="),
    "equal": _comparison("=="),
    "not_equal": _comparison("!="),
    "where": _instruction(3, "tl.where({0}, {1}, {2})", biuf="select"),
    "cast": Operation(1, "biuf", {}, {}),
    "maximum": _defined(arithmetic.maximum, "iuf", i="llvm.smax", u="llvm.umax"),
    "minimum": _defined(arithmetic.minimum, "iuf", i="llvm.smin", u="llvm.umin"),
    "negative": _defined(arithmetic.negative, "iuf", f="fneg"),
    "absolute": _defined(arithmetic.absolute, "iuf", "tl.abs({0})", f="llvm.fabs"),
    "trunc": _defined(arithmetic.trunc, f="llvm.trunc"),
    "rint": _defined(arithmetic.rint, f="llvm.rint"),
    "power": _defined(_power, "iuf"),
    **{
        name: _defined(getattr(arithmetic, name)) for name in ("signbit", "copysign", "heaviside", "degrees", "radians")
    },
    **{
        name: _defined(getattr(arithmetic, name), "iuf")
        for name in ("fmax", "fmin", "sign", "fmod", "remainder", "floor_divide")
    },
    **{name: _defined(getattr(arithmetic, name), "iu") for name in ("left_shift", "right_shift", "bitwise_count")},
    **{name: _defined(getattr(functions, name)) for name in _FUNCTIONS.split()},
}

# Only definitions use these, since some arguments would trap or give anything. A C function takes a mask, its own
# arguments, and the value of the lanes outside the mask.
INTERNAL = {
    "convert": _instruction(1, "", biuf="convert"),
    "reinterpret": _instruction(1, "", iuf="bitcast"),
    "shift_up": _instruction(2, "{0} << {1}", iu="shl"),
    "shift_down": _instruction(2, "{0} >> {1}", i="ashr", u="lshr"),
    "quotient": _instruction(2, "{0} // {1}", i="sdiv", u="udiv"),
    "fma": _instruction(3, "tl.fma({0}, {1}, {2})", f="llvm.fmuladd"),
    "exact_fma": _instruction(3, "tl.fma({0}, {1}, {2})", f="llvm.fma"),
    # For reductions, in which either zero may win.
    "greatest": Operation(2, "iuf", {}, dict.fromkeys("iuf", "tl.maximum({0}, {1}, tl.PropagateNan.ALL)")),
    "least": Operation(2, "iuf", {}, dict.fromkeys("iuf", "tl.minimum({0}, {1}, tl.PropagateNan.ALL)")),
    "library_sin": _instruction(3, "tl.where({0}, tl.sin({1}), {2})", f="C sin"),
    "library_cos": _instruction(3, "tl.where({0}, tl.cos({1}), {2})", f="C cos"),
    "library_fmod": _instruction(4, "{1} % {2}", f="C fmod"),
    "library_pow": _instruction(4, "{3}", f="C pow"),
}

ALL_OPERATIONS = OPERATIONS | INTERNAL
# One step of each reduction.
COMBINING = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
COMBINING_IN_TRITON = COMBINING | {"max": "greatest", "min": "least"}
