"""Random NumPy functions that write: through aliases, masks and index arrays, and in time loops.

Every operation on their cells is exact, so the results and the arguments afterwards must have NumPy's very values.
"""

import math
import pickle
import warnings
from dataclasses import dataclass, field

import numpy as np

import viewstack as vs
from tests.support.numpy_functions import assert_lawful

TABLE = np.arange(11) * 7 % 5 - 2
_HELPERS = """
def blank(x):
    return np.zeros(x.shape, x.dtype)

def bump(x, step):
    x += step
    return x
"""
_FAULTS = (TypeError, ValueError, IndexError, ArithmeticError, AttributeError)
# The one refusal that a drawn function may meet: NumPy's reshape is a view or not by a layout that is not known.
_UNKNOWN_LAYOUT = "may or may not have seen the write"


@dataclass
class Function:
    """`arrays` are the first arguments, and a float is the last. Each of the `blocks` is one statement or loop."""

    arrays: list
    layouts: str
    blocks: list = field(default_factory=list)
    outputs: list = field(default_factory=list)

    @property
    def source(self):
        lines = [line for block in self.blocks for line in block.splitlines()]
        parameters = ", ".join([*(f"x{k}" for k in range(len(self.arrays))), "dt"])
        body = [*lines, f"return {', '.join(self.outputs)}," if self.outputs else "return None"]
        return f"def function({parameters}):\n" + "".join(f"    {line}\n" for line in body)

    def compiled(self):
        exec(_HELPERS + self.source, scope := {"np": np, "math": math, "TABLE": TABLE})
        return scope["function"]

    def arguments(self):
        """New ones, each time."""
        laid = {"C": np.array, "F": np.asfortranarray, "S": lambda x: np.repeat(x, 2, -1)[..., ::2]}
        return [laid[layout](array.copy()) for array, layout in zip(self.arrays, self.layouts, strict=True)]

    def __str__(self):
        shapes = (f"# {x.dtype} {x.shape} {layout}\n" for x, layout in zip(self.arrays, self.layouts, strict=True))
        return self.source + "".join(shapes)


class _Drawer:
    """`scope` is what the blocks so far leave."""

    def __init__(self, rnd, large):
        self.rnd, self.count = rnd, 0
        sides = [rnd.choice([1, 3, 4, 5, 6, 8, 12, 20, 45]) for _ in range(rnd.choice([1, 2, 2, 2, 3]))]
        shape = [rnd.randint(550, 700), rnd.randint(500, 600)] if large else sides
        self.dtype = rnd.choice(["int64", "int32", "uint8", "float32", "float64", "float64"])
        rng = np.random.default_rng(rnd.getrandbits(32))
        arrays = [rng.integers(0, 9, shape).astype(self.dtype) for _ in range(rnd.randint(1, 3))]
        self.function = Function(arrays, "".join(rnd.choice("CCCCFS") for _ in arrays))
        self.scope = self.run([])

    def run(self, blocks):
        scope = {"np": np, "math": math, "TABLE": TABLE, "dt": 0.75}
        scope |= {f"x{k}": array for k, array in enumerate(self.function.arguments())}
        exec("\n".join([_HELPERS, *blocks]), scope)
        return scope

    def add(self, draw):
        try:
            block = draw()
            self.scope = self.run([*self.function.blocks, block])
        except _FAULTS:
            return False
        self.function.blocks.append(block)
        return True

    def names(self):
        found = (name for name, value in self.scope.items() if name[0] in "xv" and type(value) is np.ndarray)
        return [name for name in found if self.scope[name].ndim]

    def name(self, shape=None):
        return self.rnd.choice([name for name in self.names() if shape in (None, self.scope[name].shape)])

    def new(self):
        self.count += 1
        return f"v{self.count}"

    def key(self, shape):
        def entry(size):
            start = self.rnd.randrange(size)
            spans = [":", ":", "1:-1", "1:", ":-1", "::2", "::-1", "1::3", f"{start}:{start + 2}", start, 0, -1]
            return str(self.rnd.choice(spans))

        entries = [entry(size) for size in shape[: self.rnd.randint(1, len(shape))]]
        return ", ".join(self.rnd.choice([entries] * 5 + [["...", entry(shape[-1])], ["None", *entries]]))

    def value(self, x, key):
        """Of the shape that the key gives."""
        other, shape = self.name(self.scope[x].shape), self.scope[x].shape
        scale = "dt" if self.dtype.startswith("f") else "3"
        options = [f"{other}[{key}]", f"np.flip({other}[{key}])", f"{other}[{key}] * {scale}", "2", scale]
        return self.rnd.choice([*options, f"np.roll({other}, 1, {self.rnd.randrange(len(shape))})[{key}] + 1"])

    def alias(self):
        rnd, x = self.rnd, self.name()
        shape = self.scope[x].shape
        views = [f"{x}[{self.key(shape)}]"] * 5 + [x, f"{x}.T", f"np.flip({x})", f"np.asarray({x})", f"{x}.copy()"]
        views += [f"{x}.reshape(-1)", f"{x}.ravel()", f"{x}.reshape(*{x}.shape[:-1], -1, 2)", f"{x} + 1"]
        views += [f"np.ascontiguousarray({x})", f"np.array({x})", f"np.cumsum({x} > 3, {rnd.randrange(len(shape))})"]
        return f"{self.new()} = {rnd.choice(views)}"

    def construct(self):
        x = self.name()
        shape, dtype = f"{x}.shape", f"'{self.dtype}'"
        made = [f"np.zeros({shape}, {dtype})", f"np.ones({shape}, {dtype})", f"np.full({shape}, 3, {dtype})"]
        made += [f"blank({x})", f"np.zeros_like({x})", f"np.ones({shape}, {dtype}) * 2", f"np.array([{x}, {x} + 1])"]
        return f"{self.new()} = {self.rnd.choice(made)}"

    def assign(self):
        rnd, x = self.rnd, self.name()
        key, other = self.key(self.scope[x].shape), self.name(self.scope[x].shape)
        value = self.value(x, key)
        options = [f"{x}[{key}] = {value}"] * 4 + [f"{x}[{key}] += {value}"] * 2
        options += [f"{x} -= {other}", f"np.add({other}, {x}, out={x})", f"bump({x}[{key}], 1)", f"{x}.fill(4)"]
        options += [f"np.copyto({x}, {other}, where={other} > 4)", f"np.maximum({other}[{key}], 2, out={x}[{key}])"]
        return rnd.choice([*options, f"np.max({other}.astype({x}.dtype), axis=0, out={x}[0])"])

    def mask(self):
        rnd, x = self.rnd, self.name()
        other = self.name(self.scope[x].shape)
        mask = rnd.choice([f"{other} > 4", f"{x} % 2 == 0", f"{other}[..., 0] > 3", f"..., {other}[0] > 3"])
        options = [f"[{mask}] = 1", f"[{mask}] += 2", f"[{mask}] = {x}[{mask}] * 2 - {other}[{mask}]"]
        return x + rnd.choice([*options, f"[{mask}] = TABLE[({other} % 9).astype(int)[{mask}]]"])

    def index(self):
        rnd, x = self.rnd, self.name()
        shape = self.scope[x].shape

        def indices(size):
            listed = [rnd.randrange(-size, size) for _ in range(3)]
            computed = f"({self.name()}.ravel()[:3] % 100).astype(int) % {size} - {rnd.choice([0, size])}"
            return rnd.choice([str(listed), computed, computed, f"np.array({listed})[:, None]", str(listed[0]), ":"])

        key = ", ".join(indices(size) for size in shape[: rnd.randint(1, len(shape))])
        along = f"({x} % 50).astype(int) % {shape[-1]}"
        options = [f"{self.new()} = {x}[{key}]"] * 2 + [f"{x}[{key}] = 5", f"{x}[{key}] += 1"]
        options += [
            f"{self.new()} = TABLE[({x} % 9).astype(int)]",
            f"{self.new()} = np.take({x}, {along}, mode='wrap')",
        ]
        return rnd.choice([*options, f"{self.new()} = np.take_along_axis({x}, {along}, -1)"])

    def stencil(self):
        x = self.name()
        y, before = self.name(self.scope[x].shape), ":, " * self.rnd.randrange(self.scope[x].ndim)
        return f"{y}[{before}1:-1] = ({x}[{before}2:] + {x}[{before}:-2] - {y}[{before}1:-1]) % 13"

    def loop(self, depth=0):
        rnd, x = self.rnd, self.name()
        shape, t = self.scope[x].shape, f"t{depth}"
        y, z, turns = self.name(shape), self.name(shape), rnd.choice([2, 9, 24, 40, 70] if not depth else [4, 20])
        record, frames = self.new(), f"frames{self.count}"
        before = [f"{record} = np.zeros(({turns}, *{x}.shape[1:]), {x}.dtype)", f"{frames} = [{x}.copy()]"]
        old, new = self.new(), self.new()
        before.append(f"{old}, {new} = {x}.copy(), {y}.copy()")
        in_turn = [
            f"{old}, {new} = {new}, (np.roll({new}, 1, 0) + {old} + {x}) % 11",
            f"{old}, {new} = {new}, (np.flip({new}) - {old}) % 11",
            f"{x}, {y} = {y}, {x}",
            f"{x}, {y}, {z} = {y}, {z}, {x}",
            f"{x} = np.roll({x}, 1, 0) + {y}",
            f"{record}[{t}] = {x}[-1]",
            f"{record}[{t}] = {record}[{t} - 1] + {x}[0]",
            f"{x}[0] += {y}[{t} % {shape[0]}]",
            f"{x}[{t} % {shape[0]}] = {x}[{t} % {shape[0]} - 1] + 1",
            f"{x} += {t} + 1",
            f"{x}[-1] = {t} * dt",
            f"{x} += np.arange({shape[-1]}, dtype={x}.dtype) * {t}",
            f"{x}[0] = np.resize({y}, ({turns}, *{x}.shape[1:]))[{t}]",
            f"if {t} % {rnd.choice([1, 1, 5, 12])} == 0: {frames}.append({x} + 0)",
        ]
        kinds = [self.stencil] * 3 + [self.assign, self.mask, self.index] + [lambda: rnd.choice(in_turn)] * 6
        kinds += [] if depth or turns > 24 else [lambda: self.loop(1)]
        body = [line for _ in range(rnd.randint(2, 6)) for line in rnd.choice(kinds)().splitlines()]
        # Cells that grew without bound would overflow where they are converted.
        body += [f"{name} %= 17" for name in dict.fromkeys((x, y, z))]
        after = f"{self.new()} = np.stack({frames}[-{rnd.choice([2, 1000]) if self.scope[x].size < 10**5 else 2}:])"
        return "\n".join([*before, f"for {t} in range({turns}):", *(f"    {line}" for line in body), after])


def draw_function(rnd, large=False):
    drawer = _Drawer(rnd, large)
    kinds = [drawer.alias] * 3 + [drawer.construct] * 2 + [drawer.assign] * 4 + [drawer.mask, drawer.index]
    steps, has_a_loop = rnd.randint(1, 3 if large else 9), large or rnd.random() < 0.4
    with np.errstate(all="ignore", invalid="raise"), warnings.catch_warnings(action="ignore"):
        for step in range(steps):
            if has_a_loop and step == steps // 2:
                any(drawer.add(drawer.loop) for _ in range(20))
            any(drawer.add(rnd.choice(kinds)) for _ in range(4))
    drawer.function.outputs = [name for name in drawer.names() if rnd.random() < 0.6]
    return drawer.function


def _check_call(function, compiled, dt, relay=lambda x: x):
    """False if it is refused, which must then have changed nothing."""
    expected_arguments, arguments = function.arguments(), list(map(relay, function.arguments()))
    try:
        with np.errstate(all="ignore"):
            expected = function.compiled()(*expected_arguments, dt)
            found = compiled(*arguments, dt)
    except vs.ViewError as error:
        if _UNKNOWN_LAYOUT not in str(error):
            raise
        found, expected, expected_arguments = False, False, function.arguments()
    assert (found is None) == (expected is None)
    for array, wanted in zip([*(found or ()), *arguments], [*(expected or ()), *expected_arguments], strict=True):
        assert_lawful(array, wanted)
    return found is not False


def check_writing_function(rnd, executor=None, large=False):
    """It is called again with another float. False if it is refused."""
    function = draw_function(rnd, large)
    compiled = vs.jit(function.compiled(), executor=executor, threads=rnd.choice([1, 3]))
    try:
        return all(_check_call(function, compiled, dt) for dt in (0.75, 1.5))
    except Exception as error:
        error.add_note(str(function))
        raise


def exported(rnd, function):
    """A program with a dim for most sizes, through a pickle. None if those are refused."""
    plain, dims = function.compiled(), {}
    for size in function.arrays[0].shape:
        dims.setdefault(
            size, vs.dim(f"n{size}", min=rnd.choice([1, size])) if size > 1 and rnd.random() < 0.7 else size
        )
    inputs = [vs.Input([dims[size] for size in array.shape], array.dtype) for array in function.arrays]
    try:
        return pickle.loads(pickle.dumps(vs.export(lambda *arrays: plain(*arrays, 0.75), *inputs)))
    except vs.ViewError:
        return None


def check_writing_program(rnd):
    """False if it is refused."""
    function = draw_function(rnd)
    try:
        program = exported(rnd, function)

        def call(*arguments):
            results = program(*arguments[:-1])
            return (results,) if len(function.outputs) == 1 else results

        return program is not None and _check_call(function, call, 0.75)
    except vs.BindError:
        return False
    except Exception as error:
        error.add_note(str(function))
        raise
