"""Random NumPy functions, as source text, and the law of compiled functions with NumPy as its oracle.

A result that rounding may change is not fed to anything that would magnify the change. So all the rest must be exact.
"""

import math
import pickle
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import zip_longest

import numpy as np
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

import viewstack as vs

DTYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float16"]
DTYPES += ["float32", "float64"] * 4
UNARY = "negative positive absolute fabs sign square sqrt floor ceil trunc rint invert logical_not reciprocal isnan"
UNARY = [*UNARY.split(), "isinf", "isfinite", "bitwise_count"]
BINARY = (
    "add subtract multiply divide floor_divide remainder fmod less less_equal greater greater_equal equal not_equal"
)
BINARY += " logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor left_shift right_shift heaviside"
BINARY = [*BINARY.split(), "maximum", "minimum", "fmax", "fmin", "copysign"]
OPERATORS = ["+", "-", "*", "/", "//", "%", "&", "|", "^", "<", ">=", "==", "+", "-", "*"]
ROUNDED = "exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh"
ROUNDED = [*ROUNDED.split(), "arctanh", "degrees", "radians"]
NAMES = {"np": np, "erf": scipy.special.erf, "windows": sliding_window_view, "nan": np.nan, "inf": np.inf}


@dataclass
class Variable:
    """`error` bounds what rounding may change, beyond a few last places. It is None for an exact value."""

    name: str
    value: np.ndarray
    error: float | None = None

    def __str__(self):
        return self.name


@dataclass
class Function:
    inputs: list
    lines: list = field(default_factory=list)
    outputs: list = field(default_factory=list)

    @property
    def source(self):
        body = [*self.lines, f"return {', '.join(map(str, self.outputs))},"]
        return f"def function({', '.join(map(str, self.inputs))}):\n" + "".join(f"    {line}\n" for line in body)

    def compiled(self):
        exec(self.source, scope := dict(NAMES))
        return scope["function"]

    def __str__(self):
        return self.source + "".join(f"# {x}: {x.value.dtype} {x.value.shape} {x.value.strides}\n" for x in self.inputs)


def draw_array(rnd, shape, dtype):
    rng, dtype = np.random.default_rng(rnd.getrandbits(32)), np.dtype(dtype)
    values = rng.integers(-9, 10, shape)
    if dtype.kind == "f":
        values = np.asarray(values / rnd.choice([1, 4]) if rnd.random() < 0.7 else rng.normal(0, 10, shape))
        if rnd.random() < 0.2:
            values = np.where(rng.random(shape) < 0.05, rng.choice([np.nan, np.inf, -np.inf, -0.0], shape), values)
    elif dtype.kind == "b":
        values = values > 0
    elif rnd.random() < 0.3:
        ends = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1], dtype)
        values = np.where(rng.random(shape) < 0.3, rng.choice(ends, shape), rng.integers(*ends[:2], shape, dtype))
    array = np.array(values).astype(dtype)
    layout = rnd.choice("CCCCFRS") if array.ndim else "C"
    if layout == "S":
        return np.repeat(array, 2, -1)[..., ::2]
    return np.asfortranarray(array) if layout == "F" else array[..., ::-1] if layout == "R" else array


class _Drawer:
    """Each kind of step gives its statements and the error of its result, which is named `{new}`."""

    def __init__(self, rnd, large):
        self.rnd, self.most_cells = rnd, 10**6 if large else 20000
        sizes = [0, 1, 1, *[2, 3, 4, 5, 6, 7, 8, 9, 12, 17, 33, 70] * 2]
        shape = [rnd.choice(sizes) for _ in range(rnd.choice([0, 1, 1, 2, 2, 2, 2, 3, 3]))]
        if large:
            shape = rnd.choice(
                [[rnd.randint(70000, 150000)], [rnd.randint(100, 600), rnd.randint(100, 300)], [40, 50, 37]]
            )
        shapes = [
            shape,
            *([rnd.choice([n, n, n, 1]) for n in shape[rnd.randint(0, 1) :]] for _ in range(rnd.randint(0, 2))),
        ]
        self.variables = [Variable(f"x{k}", draw_array(rnd, own, rnd.choice(DTYPES))) for k, own in enumerate(shapes)]
        self.function = Function(list(self.variables))

    def step(self):
        x = self.rnd.choice(self.variables[-2:] * 3 + self.variables)
        kinds = [self.move, self.move, self.pad, self.window]
        if x.error is None:
            kinds += [self.unary, self.binary, self.binary, self.binary, self.rounded, self.choice, self.cast]
            kinds += [self.reduce, self.reduce, self.statistic, self.product, self.join, self.assign, self.stencil]
            kinds += [self.scan, self.look_up]
        new, scope = f"v{len(self.variables)}", NAMES | {own.name: own.value for own in self.variables}
        with suppress(TypeError, ValueError, IndexError, ArithmeticError, AttributeError):
            text, error = self.rnd.choice(kinds)(x)
            lines = text.replace("{new}", new).splitlines() if "{new}" in text else [f"{new} = {text}"]
            exec("\n".join(lines), scope)
            if (
                isinstance(scope[new], np.ndarray | np.generic)
                and scope[new].size <= self.most_cells
                and scope[new].ndim <= 5
            ):
                self.function.lines += lines
                self.variables.append(Variable(new, scope[new], error))

    def other(self, x):
        """An exact variable or a number."""
        numbers = [
            "0",
            "1",
            "2",
            "3",
            "-1",
            "7",
            "300",
            "0.5",
            "-2.5",
            "True",
            "np.float32(1.5)",
            "np.int16(-3)",
            "inf",
        ]
        constant = f"np.arange({x.value.shape[-1] if x.value.ndim else 1}, dtype='int8')"
        exact = [
            own.name for own in self.variables if own.error is None and _spread(x, own) <= 4 * max(x.value.size, 5000)
        ]
        return self.rnd.choice([self.rnd.choice(exact)] * 5 + [self.rnd.choice(numbers)] * 3 + [constant])

    def axis(self, x):
        return self.rnd.randrange(-x.value.ndim, x.value.ndim)

    def axes(self, x):
        chosen = tuple(self.rnd.sample(range(x.value.ndim), self.rnd.randint(0, x.value.ndim)))
        return self.rnd.choice([None, chosen, *[self.axis(x) if x.value.ndim else ()] * 2])

    def key(self, x):
        rnd = self.rnd

        def entry(size):
            ends = [rnd.choice(["", "", rnd.randint(-3, 3), rnd.randint(-size - 1, size + 1)]) for _ in range(2)]
            span = f"{ends[0]}:{ends[1]}:{rnd.choice(['', '', '', 2, 3, -1, -2])}"
            return rnd.choice([span, span, ":", "1:-1", str(rnd.randint(-size, size))])

        entries = [entry(size) for size in x.value.shape]
        entries[rnd.randint(0, len(entries)) : rnd.randint(0, len(entries))] = rnd.choice([[], ["..."], ["None"]])
        return ", ".join(entries) or "()"

    def move(self, x):
        rnd, shape = self.rnd, x.value.shape
        options = [
            lambda: f"{x}[{self.key(x)}]",
            lambda: f"{x}[{self.key(x)}]",
            lambda: f"{x}.reshape({rnd.choice([2, 3, 4, -1])}, {rnd.choice([-1, *shape[-1:]])})",
            lambda: f"{x}.reshape(*{x}.shape[:-1], -1, {rnd.choice([1, 2, 3])})",
            lambda: f"{x}.reshape(*{x}.shape[:-2], -1)",
            lambda: f"{x}.{rnd.choice(['ravel()', 'flatten()', 'T', 'squeeze()', 'copy()', 'mT'])}",
            lambda: f"{x}.transpose({rnd.sample(range(len(shape)), len(shape))})",
            lambda: f"np.{rnd.choice(['moveaxis', 'swapaxes'])}({x}, {self.axis(x)}, {self.axis(x)})",
            lambda: f"np.flip({x}, {self.axes(x)})",
            lambda: f"np.rot90({x}, {rnd.randint(-2, 4)})",
            lambda: f"np.roll({x}, {rnd.choice([-1, 1, 2, -11, 30])}, {self.axes(x) or None})",
            lambda: f"np.repeat({x}, {rnd.choice([0, 1, 2, 3, 9])}, {rnd.choice([None, self.axis(x)])})",
            lambda: f"np.tile({x}, {[rnd.randint(1, 3) for _ in range(rnd.randint(1, 3))]})",
            lambda: f"np.broadcast_to({x}, ({rnd.randint(0, 3)}, *{x}.shape))",
            lambda: f"np.expand_dims({x}, {rnd.randint(-2, 2)})",
            lambda: f"np.diagonal({x}, {rnd.randint(-2, 2)}, {self.axis(x)}, {self.axis(x)})",
            lambda: f"np.{rnd.choice(['split', 'array_split'])}({x}, {rnd.choice([2, 3, [1, 3]])}, {self.axis(x)})[1]",
        ]
        return rnd.choice(options)(), x.error

    def pad(self, x):
        rnd = self.rnd
        widths = rnd.choice([1, (2, 0), [(rnd.randint(0, 3), rnd.choice([0, 1, 2, 11])) for _ in x.value.shape]])
        mode = rnd.choice(
            [
                "'edge'",
                "'reflect'",
                "'symmetric'",
                "'wrap'",
                "'constant'",
                "constant_values=3",
                "constant_values=(1, 2)",
            ]
        )
        return f"np.pad({x}, {widths}, {mode})", x.error

    def window(self, x):
        axes = [self.axis(x) for _ in range(self.rnd.randint(1, 2))]
        return f"windows({x}, {[self.rnd.randint(1, 4) for _ in axes]}, {axes})", x.error

    def unary(self, x):
        return self.rnd.choice(
            [f"np.{self.rnd.choice(UNARY)}({x})"] * 5 + [f"{x} ** 2", f"np.round({x}, 1)", f"-{x}"]
        ), None

    def binary(self, x):
        rnd, name = self.rnd, self.rnd.choice(BINARY)
        a, b = rnd.sample([x.name, self.other(x)], 2)
        if rnd.random() < 0.5:
            return f"({a}) {rnd.choice(OPERATORS)} ({b})", None
        if name == "copysign":  # The sign of a NaN is not defined,
            return f"np.copysign({a}, np.where(np.isnan({x}), 1, {x}))", None
        return f"np.{name}({a}, {b})" + " + False" * (
            name in BINARY[-5:]
        ), None  # nor that of the greater of two zeros.

    def rounded(self, x):
        pair = f"np.{self.rnd.choice(['power', 'arctan2', 'hypot', 'float_power'])}({x} * 0.5, {self.other(x)})"
        single = f"np.{self.rnd.choice(ROUNDED)}({x})"
        return self.rnd.choice(
            [single, single, pair, f"erf({x})", f"{x} ** {self.rnd.choice([0, 3, 4, 7, 0.5, -1.0, 2.2])}"]
        ), 0

    def choice(self, x):
        if self.rnd.random() < 0.7:
            return f"np.where({x} > 1, {self.other(x)}, {self.other(x)})", None
        return f"np.clip({x}, {self.rnd.choice([self.other(x), None])}, {self.other(x)}) + False", None

    def cast(self, x):
        dtype = np.dtype(self.rnd.choice(DTYPES))
        if x.value.dtype.kind == "f" and dtype.kind in "iu":  # C leaves open what a float that does not fit becomes.
            return f"np.where(abs({x}) < 127, {'abs' * (dtype.kind == 'u')}({x}), 0).astype('{dtype}')", None
        return f"{x}.astype('{dtype}')", None

    def reduce(self, x):
        rnd, name = (
            self.rnd,
            self.rnd.choice(["sum", "sum", "prod", "max", "min", "any", "all", "ptp", "argmin", "argmax"]),
        )
        axes = self.axes(x)
        axes = axes[0] if name.startswith("arg") and isinstance(axes, tuple) else axes
        options = f"axis={axes}, keepdims={rnd.random() < 0.4}"
        if name in ("sum", "prod", "max", "min", "any", "all") and rnd.random() < 0.3:
            options += f", where={self.other(x)} != 1" + ", initial=1" * (name not in ("any", "all"))
        if x.value.dtype.kind == "f" and name == "prod":
            return f"np.prod(np.sign({x}), {options}) + False", None
        error = _error_of_sums(x.value) if name == "sum" else None
        return f"np.{name}({x}, {options})" + " + False" * (x.value.dtype.kind == "f"), error

    def statistic(self, x):
        name, axes = self.rnd.choice(["mean", "var", "std", "median", "median"]), self.axes(x)
        options = f"axis={axes}, keepdims={self.rnd.random() < 0.4}"
        if name == "median":
            if x.value.size > 30 * max(np.sum(x.value, axes).size, 1) or not x.value.size:
                raise ValueError
            return f"np.median({x}, {options}) + False", None
        if (
            x.value.dtype == np.float16
            or np.nanmax(np.abs(x.value, dtype=float), initial=0, where=np.isfinite(x.value)) > 1e12
        ):
            raise ValueError
        options += self.rnd.choice(["", "", f", where={x} != 1", ", ddof=1" * (name != "mean")])
        largest = np.max(np.abs(x.value, dtype=float), initial=0, where=np.isfinite(x.value))
        eps = np.finfo(x.value.dtype if x.value.dtype.kind == "f" else float).eps
        return f"np.{name}({x}, {options})", float(eps) * (8 + x.value.size**0.5) * largest ** (1 + (name == "var")) * 4

    def product(self, x):
        rnd = self.rnd
        y = rnd.choice([own for own in self.variables if own.error is None])
        weights = (
            f"(np.arange({x.value.shape[-1]} * 5).reshape(-1, 5) % 7 - 3).astype('{rnd.choice(['int8', 'float32'])}')"
        )
        text = rnd.choice(
            [
                f"{x} @ {weights}",
                f"{x} @ {y}.T",
                f"np.dot({x}, {y})",
                f"np.tensordot({x}, {y}, ({self.axis(x)}, {self.axis(y)}))",
                f"np.einsum('...i,...i->...', {x}, {y})",
                f"np.einsum('i...->...', {x})",
            ]
        )
        depth = 1 if "dot" in text else max(x.value.shape[-1], 1)
        if y.name in text and x.value.size * y.value.size > 50 * self.most_cells * depth:
            raise ValueError
        dtype = eval(text, NAMES | {x.name: x.value, y.name: y.value}).dtype
        whole = [np.abs(own.value.astype(float)) * 4 for own in (x, y)]
        bound = whole[0].sum() * max(whole[1].max(initial=0), 12)
        exact = dtype.kind != "f" or (all((own % 1 == 0).all() for own in whole) and bound < 2 ** np.finfo(dtype).nmant)
        if not exact and (dtype == np.float16 or not bound < 1e30):
            raise ValueError
        return f"{text} + False", None if exact else float(np.finfo(dtype).eps) * bound

    def join(self, x):
        parts = self.rnd.choice(
            [[x, self.other(x)], [x, x, f"{x} * 2"], [f"{x}[1:]", f"{x}[:-1]"], [x, f"{x}[::-1]", x]]
        )
        name = self.rnd.choice(["concatenate", "stack"])
        return f"np.{name}([{', '.join(map(str, parts))}], {self.axis(x)})", None

    def assign(self, x):
        rnd, key = self.rnd, self.key(x)
        start = rnd.choice(
            [f"np.zeros_like({x})", f"np.full_like({x}, 3)", f"np.copy({x})", f"np.ones_like({x}, 'float32')"]
        )
        value = rnd.choice([f"{x}[{key}]", f"np.flip({x}[{key}])", "1", f"{{new}}[{key}] * 2"])
        change = rnd.choice([f"[{key}] = {value}"] * 3 + [f"[{key}] += {value}", f" *= {x}", f"[{x} > 2] = 1"])
        return f"{{new}} = {start}\n{{new}}{change}", None

    def scan(self, x):
        if x.value.dtype.kind == "f" and _error_of_sums(x.value) is not None:
            raise ValueError
        names = ["np.cumsum", "np.cumsum", "np.maximum.accumulate", "np.minimum.accumulate", "np.logical_or.accumulate"]
        names += [] if x.value.dtype.kind == "f" else ["np.cumprod"]
        return f"{self.rnd.choice(names)}({x}, {self.axis(x)}) + False", None

    def look_up(self, x):
        axis = self.axis(x)
        size = x.value.shape[axis]
        listed = [self.rnd.randrange(-size, size) for _ in range(self.rnd.randint(0, 4))]
        options = [f"np.take({x}, np.array({listed}, int), {axis})", f"np.take_along_axis({x}, ({x} > 2) * -1, {axis})"]
        return self.rnd.choice([*options, f"{x}[({x}[..., :2] > 0) * -1]"]), None

    def stencil(self, x):
        before = ":, " * (self.axis(x) % x.value.ndim)
        return f"{x}[{before}2:] - {x}[{before}1:-1] * 2 + {x}[{before}:-2]", None


def _spread(x, y):
    """The cells that broadcasting two variables together would make."""
    return math.prod(map(max, zip_longest(x.value.shape[::-1], y.value.shape[::-1], fillvalue=1)))


def _error_of_sums(values):
    """None where no order of adding could round."""
    if values.dtype.kind != "f":
        return None
    sizes, info = np.abs(values[np.isfinite(values)].astype(float)), np.finfo(values.dtype)
    if (sizes * 16 % 1 == 0).all() and (sizes.sum() + 1) * 16 < 2**info.nmant:
        return None
    if values.dtype == np.float16 or not sizes.sum() < float(info.max):
        raise ValueError
    return float(info.eps) * (sizes.sum() + 1) * (4 + values.size**0.5 / 4)


def draw_function(rnd, large=False):
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        drawer, steps = _Drawer(rnd, large), rnd.randint(1, 8)
        for _ in range(4 * steps):
            if len(drawer.variables) - len(drawer.function.inputs) < steps:
                drawer.step()
    *others, last = drawer.variables
    drawer.function.outputs = [last, *(own for own in others if rnd.random() < 0.1)]
    return drawer.function


def assert_lawful(found, expected, error=None, note=""):
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), note
    if error is None or expected.dtype.kind != "f":
        np.testing.assert_array_equal(found, expected, str(note))
    else:
        info = np.finfo(expected.dtype)
        wide = (own.astype(float) for own in (found, expected))
        np.testing.assert_allclose(
            *wide, 16 * float(info.eps), error + 4 * float(info.smallest_subnormal), err_msg=str(note)
        )


def check_function(rnd, executor=None, relay=lambda x: x, large=False):
    """A drawn function is compiled as it is, and gives what it gives on NumPy arrays."""
    function = draw_function(rnd, large)
    arrays = [own.value for own in function.inputs]
    before = [array.copy() for array in arrays]
    try:
        results = vs.jit(function.compiled())(*map(relay, arrays), executor=executor, threads=rnd.choice([1, 3]))
    except Exception as error:
        error.add_note(str(function))
        raise
    for found, own in zip(results, function.outputs, strict=True):
        assert_lawful(found, own.value, own.error, function)
        assert not any(np.may_share_memory(found, array) for array in arrays if isinstance(found, np.ndarray))
    for array, copy in zip(arrays, before, strict=True):
        np.testing.assert_array_equal(array, copy)


def check_symbolic_function(rnd):
    """The same with a dim for most sizes, and through a pickle. It is False if the sizes are refused."""

    function, dims = draw_function(rnd), {}
    arrays = [own.value for own in function.inputs]
    for size in (size for array in arrays for size in array.shape):
        dims.setdefault(size, vs.dim(f"n{size}", min=min(size, 1)) if size != 1 and rnd.random() < 0.8 else size)
    try:
        program = vs.export(function.compiled(), *(vs.Input([dims[n] for n in x.shape], x.dtype) for x in arrays))
        results = pickle.loads(pickle.dumps(program))(*arrays)
    except vs.ViewError:
        return False
    except Exception as error:
        error.add_note(str(function))
        raise
    for found, own in zip(results if len(function.outputs) > 1 else [results], function.outputs, strict=True):
        assert_lawful(found, own.value, own.error, function)
    return True
