"""A compiled function follows Python's state, or refuses and changes nothing. The plain function is the oracle."""

import argparse
import collections
import copy
import dataclasses
import enum
import functools
import itertools
import logging
import math
import operator
import os
import pathlib
import random
import sys
import threading
import time
import types
import typing

import einops
import numpy as np
import pandas as pd
import pytest
import scipy.special
import xarray as xr
from hypothesis import given, settings

import viewstack as vs
from tests.support import drawn, stateful
from tests.support.numpy_functions import assert_lawful

X = np.arange(1.0, 5)
GAIN = 2.0


@settings(max_examples=60)
@given(drawn.randoms)
def test_a_drawn_function_follows_its_state_or_changes_nothing(rnd):
    stateful.check(rnd)


@dataclasses.dataclass
class Simulation:
    dt: float = 0.5
    steps: int = 0
    u: np.ndarray = dataclasses.field(default_factory=X.copy)
    options: dict = dataclasses.field(default_factory=lambda: {"gain": 3, "frame": 0})

    @property
    def rate(self):
        return self.dt * self.options["gain"]

    def step(self, x):
        return x * self.rate + self.u.shape[0]

    compiled_step = vs.jit(step)


@pytest.mark.parametrize("bound_first", [False, True])
def test_only_what_a_method_reads_makes_it_trace_again(bound_first, traces):
    simulation = Simulation()
    step = vs.jit(simulation.step) if bound_first else simulation.compiled_step
    for frame in range(4):
        simulation.u = step(simulation.u)
        simulation.steps, simulation.options["frame"], simulation.dt = frame, frame, float("0.5")
    assert len(traces) == 1
    simulation.dt = 0.25
    assert_lawful(step(X), X * 0.75 + 4)
    simulation.options["gain"], simulation.u = 4, np.zeros(7)
    assert_lawful(step(X), X + 7)
    assert len(traces) == 3


class Mode(enum.Enum):
    FAST = 2


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    gain: float
    table: list = dataclasses.field(default_factory=list, compare=False, repr=False)


Pair = collections.namedtuple("Pair", "low high")
LAYER, PROGRAM = vs.Conv(np.ones((1, 1, 1))), vs.export(np.sqrt, X)


class Options(typing.NamedTuple):
    gain: float
    folder: pathlib.Path


class Lazy:
    @functools.cached_property
    def gain(self):
        return 3


OPTIONS, LAZY = Options(2, pathlib.Path("results")), Lazy()


@functools.lru_cache
def ramp(count):
    return np.arange(count)


@vs.jit
def inner(x):
    return x * GAIN


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.pad(x, 1).reshape(-1, 2).sum(1) * math.sqrt(GAIN) * np.pi + np.finfo(x.dtype).eps,
        lambda x: np.lib.stride_tricks.sliding_window_view(x, 2) @ np.hypot(*np.ogrid[:2, :2]) + np.r_[1, 2],
        lambda x: scipy.special.erf(einops.rearrange(x, "(a b) -> b a", a=2)) + scipy.special.comb(4, 2),
        lambda x: LAYER(PROGRAM(inner(x))[None, None]) + vs.max_pool(x, 1),
        lambda x: x * Mode.FAST.value + Frozen(2).gain + Pair(1, 2).high + Simulation().rate,
        lambda x: functools.reduce(np.add, (x * a * b for a, b in itertools.product(range(2), repeat=2))),
        lambda x: logging.getLogger(__name__).debug("tracing") or print(len(x)) or x + ramp(4),
        lambda x: x * OPTIONS.gain * LAZY.gain + sys.float_info.epsilon + dataclasses.replace(Frozen(1), gain=2).gain,
        functools.partial(np.clip, a_min=2, a_max=3),
    ],
)
def test_a_function_with_steady_state_is_not_traced_again(function, traces):
    function(X)
    compiled = vs.jit(function)
    compiled(X)
    traces.clear()
    found = compiled(X)
    assert not traces
    assert_lawful(found, function(X), 1e-12)


def test_equal_arguments_that_hold_different_things_are_told_apart(traces):
    compiled, table = vs.jit(lambda x, options: x * options.gain + sum(options.table)), [1]
    assert_lawful(compiled(X, Frozen(2, table)), X * 2 + 1)
    assert_lawful(compiled(X, Frozen(2, table)), X * 2 + 1)
    assert len(traces) == 1
    assert_lawful(compiled(X, Frozen(2, [5])), X * 2 + 5)
    table.append(2)
    assert_lawful(compiled(X, Frozen(2, table)), X * 2 + 3)


class Dynamic:
    def __init__(self):
        self._values = {"k": 1}

    def __getattr__(self, name):
        return self._values[name]


def _routes():
    """Pairs of a function, and of what changes the state that it reads."""
    module, space, local = types.ModuleType("settings"), argparse.Namespace(k=1), threading.local()
    module.k = local.k = 1
    dynamic, simulation, polynomial, data = Dynamic(), Simulation(), np.poly1d([1.0, 2]), bytearray(b"\1")
    large, mapping, series = np.ones((300, 400)), collections.ChainMap({"k": 1}), pd.Series([1.0, 2])
    strided, lazy, proxied = large[::2, ::-3], vs.lazy(large)[0, :4], {"k": 1}
    proxy, name, ordered = types.MappingProxyType(proxied), "d" + "t"[: len(data)], collections.OrderedDict(a=1, b=2)

    def helper(k=1):
        return k

    def imports(x):
        from tests.support import stateful as module

        return x * len(module.READS)

    class Vector:
        unit = 1

        def __init__(self):
            self.u, self.v = np.ones(2) * GAIN, np.ones(2)

        def by_its_class(self, x):
            return x * self.__class__.unit

        def by_a_new_one(self, x):
            return x * type(self)().u[0]

        def by_name(self, x):
            return x / self.u.size * sum(getattr(self, name, X).sum() for name in fields)

    helper.k, vector, fields, rng = 1, Vector(), ["u", "vw"[len(data)]], np.random.default_rng(0)
    getter, windows = operator.attrgetter("k"), np.lib.stride_tricks.sliding_window_view(large[0, ::-1], 200)
    yield vector.by_its_class, lambda: setattr(Vector, "unit", 2)
    yield vector.by_a_new_one, lambda: globals().update(GAIN=5.0)
    yield vector.by_name, lambda: setattr(vector, "u", vector.u * 5)
    yield vector.by_name, lambda: setattr(vector, "w", np.zeros(1))
    yield lambda x: x * getter(module), lambda: setattr(module, "k", 2)
    yield lambda x: x * copy.deepcopy(rng).normal(), rng.normal
    yield lambda x: x * windows.sum(), lambda: large.__setitem__((0, 0), 2)
    yield lambda x: x * module.k, lambda: setattr(module, "k", 2)
    yield lambda x: x * space.k, lambda: setattr(space, "k", 2)
    yield lambda x: x * local.k, lambda: setattr(local, "k", 2)
    yield lambda x: x * dynamic.k, lambda: dynamic._values.update(k=2)
    yield lambda x: x * getattr(simulation, name), lambda: setattr(simulation, "dt", 2)
    yield lambda x: x * dataclasses.astuple(simulation)[1], lambda: setattr(simulation, "steps", 2)
    yield lambda x: x * vars(simulation).get("late", 1), lambda: setattr(simulation, "late", 2)
    yield lambda x: x * simulation.rate, lambda: setattr(simulation, "__dict__", vars(Simulation(dt=9)))
    yield lambda x: x * helper(), lambda: setattr(helper, "__defaults__", (2,))
    yield lambda x: x * helper.k, lambda: setattr(helper, "k", 2)
    yield lambda x: x * helper(), lambda: setattr(helper, "__code__", (lambda k: k + 5).__code__)
    yield lambda x: x * polynomial(2), lambda: polynomial.coeffs.fill(7)
    yield lambda x: x * data[0], lambda: data.__setitem__(0, 2)
    yield lambda x: x * large.sum(), lambda: large.__setitem__((299, 1), 2)
    yield lambda x: x * strided.sum(), lambda: large.__setitem__((298, 399), 3)
    yield lambda x: x * np.asarray(lazy), lambda: large.__setitem__((0, 1), 4)
    yield lambda x: x * mapping["k"], lambda: mapping.maps[0].update(k=2)
    yield lambda x: x * proxy["k"], lambda: proxied.update(k=2)
    yield lambda x: x * next(iter(ordered.values())), lambda: ordered.move_to_end("a")
    yield lambda x: x * series.to_numpy().sum(), lambda: series.__setitem__(0, 5)
    yield lambda x: x * ramp(3)[0], lambda: ramp(3).fill(2)
    yield lambda x: x * int(os.environ.get("GAIN", 1)), lambda: os.environ.update(GAIN="2")
    yield lambda x: x * np.loadtxt("gain.txt"), lambda: np.savetxt("gain.txt", [2])
    yield lambda x: inner(x) + 1, lambda: globals().update(GAIN=5.0)
    yield imports, lambda: setattr(stateful, "READS", "")


@pytest.mark.parametrize("route", range(len(list(_routes()))))
def test_a_change_by_any_route_is_followed(route, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GAIN", "1")
    monkeypatch.setattr(sys.modules[__name__], "GAIN", 1)
    monkeypatch.setattr(stateful, "READS", "some")
    np.savetxt("gain.txt", [1])
    function, change = list(_routes())[route]
    compiled, before = vs.jit(function), function(X)
    for _ in range(2):
        assert_lawful(compiled(X), before)
    change()
    assert not np.array_equal(function(X), before)
    assert_lawful(compiled(X), function(X))


COUNTER, PYTHONS = itertools.count(), random.Random(0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.normal(),
        lambda: np.random.default_rng().normal(),
        lambda: random.gauss(0, 1),
        lambda: PYTHONS.random(),
        lambda: random.SystemRandom().random(),
        lambda: next(COUNTER),
        lambda: time.perf_counter_ns() % 10**9,
    ],
)
def test_each_call_draws_anew_and_the_log_says_why(draw, caplog):
    compiled = vs.jit(lambda x: x + draw())
    with caplog.at_level(logging.INFO, "viewstack"):
        assert len({compiled(X)[0] for _ in range(3)}) == 3
    assert "will be traced again" in caplog.messages[0]


def test_a_generator_that_is_not_drawn_from_costs_no_trace(rng, traces):
    compiled = vs.jit(lambda x, noisy: x + rng.normal() if noisy else x + 1)
    for _ in range(3):
        compiled(X, False), rng.normal()
    assert len(traces) == 1


def test_a_function_that_fills_a_cache_settles(traces):
    kernels = {}
    compiled = vs.jit(lambda x: x * kernels.setdefault(len(x), np.hanning(len(x))))
    for _ in range(5):
        assert_lawful(compiled(X), X * np.hanning(4))
    assert len(traces) == 2


def stores_an_attribute(x, simulation, given):
    y = x.copy()
    y[0] = simulation.steps = 3
    simulation.u = simulation.u + y  # here
    return y


def stores_a_global(x, simulation, given):
    global GAIN
    simulation.u[:] = 0
    GAIN = x.sum()  # here
    return x


def changes_a_dict(x, simulation, given):
    simulation.options["frame"] += 1
    given["u"] = given["u"] * 2  # here
    return x


def changes_a_list(x, simulation, given):
    given["frames"].append(1)  # here
    return x


def hides_it_in_a_closure(x, simulation, given):
    simulation.later = lambda: x  # here
    return x


def is_refused_later(x, simulation, given):
    simulation.options.clear()
    del simulation.dt
    return np.unique(x)  # here


@pytest.mark.parametrize(
    "function",
    [stores_an_attribute, stores_a_global, changes_a_dict, changes_a_list, hides_it_in_a_closure, is_refused_later],
)
def test_a_refusal_names_the_line_and_has_changed_nothing(function):
    simulation, given = Simulation(), {"u": X, "frames": []}
    before = copy.deepcopy((vars(simulation), given, GAIN))
    with pytest.raises(vs.ViewError, match=r"cannot trace .*\n  at .*test_state\.py:\d+: .*# here$"):
        vs.jit(function)(X, simulation, given)
    np.testing.assert_equal((vars(simulation), given, GAIN), before)


def test_a_write_to_an_argument_under_another_name_is_refused():
    cells, table = X.copy(), {"k": 1}
    for function in (lambda x, given: (x * 2, cells.fill(0))[0], lambda x, given: table.update(k=5) or x * given["k"]):
        with pytest.raises(vs.ViewError, match="also an argument"):
            vs.jit(function)(cells[1:], table)
        np.testing.assert_equal((cells, table), (X, {"k": 1}))


def test_an_error_of_the_functions_own_leaves_its_writes_but_no_traced_array():
    def failing(x, simulation, stores):
        simulation.steps += 1
        simulation.u = x if stores else None
        raise KeyError

    for stores, steps in [(False, 1), (True, 0)]:
        with pytest.raises(KeyError):
            vs.jit(failing)(X, simulation := Simulation(), stores)
        assert simulation.steps == steps
        assert type(simulation.u) is (np.ndarray if stores else type(None))


def test_a_refusal_undoes_no_import(monkeypatch):
    def function(x):
        import colorsys

        return np.unique(x * colorsys.ONE_THIRD)

    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    with pytest.raises(vs.ViewError, match=r"np\.unique"):
        vs.jit(function)(X)
    assert "colorsys" in sys.modules


def test_export_freezes_a_draw_and_leaves_no_traced_array(rng):
    program, kept = vs.export(lambda x: x + rng.normal(), X), []
    assert_lawful(program(X), X + np.random.default_rng(0).normal())
    with pytest.raises(vs.ViewError, match="storing a computed array"):
        vs.export(lambda x: kept.append(x) or x, X)
    assert not kept


@pytest.mark.parametrize("kind", [pd.Series, xr.DataArray, np.ma.masked_invalid, lambda cells: cells.view(np.recarray)])
@pytest.mark.parametrize("use", [lambda x, s: (x * s).mean(), lambda x, s: (s * x).mean(), np.maximum, np.matmul])
def test_an_array_with_operations_of_its_own_is_refused(kind, use):
    labelled = kind(np.array([1, np.nan, 1, 1]))
    with pytest.raises(vs.ViewError, match="cannot"):
        vs.jit(lambda x: use(x, labelled))(X)


@pytest.mark.parametrize("text", [lambda x: f"{x.sum()}", str, repr, lambda x: f"{[x]}", "{}".format, print])
def test_an_array_is_no_text(text):
    with pytest.raises(vs.ViewError, match="an array as text"):
        vs.jit(lambda x: (x, text(x)))(X)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="the rule is new in NumPy 2.4")
def test_a_cast_that_looks_at_the_values_is_refused():
    compiled = vs.jit(lambda x, dtype: x.astype(dtype, casting="same_value"))
    assert_lawful(compiled(np.int16([300]), "f4"), np.float32([300]))
    with pytest.raises(vs.ViewError, match="same_value"):
        compiled(np.int16([300]), "i1")


def assigned(x, how):
    y = np.zeros_like(x, np.int8)
    return [y.fill, functools.partial(y.__setitem__, 0)][how](x.max()) or y


@pytest.mark.parametrize(
    "function",
    [lambda x: assigned(x, 0), lambda x: assigned(x, 1), lambda x: np.pad(x.astype("i1"), 1, constant_values=x[0])],
)
@pytest.mark.parametrize(("fits", "fails"), [(127, 128), (-128, -129), (127.9, 128.0), (-128.9, math.nan)])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_scalar_that_its_array_cannot_hold_raises_as_in_numpy(function, fits, fails):
    compiled = vs.jit(function)
    assert_lawful(compiled(np.array([fits])), function(np.array([fits])))
    with pytest.raises((OverflowError, ValueError)):
        function(np.array([fails]))
    with pytest.raises(vs.ViewError, match="cannot hold the scalar"):
        compiled(np.array([fails]))


def test_floating_point_errors_that_should_raise_are_refused():
    def inverse(x):
        with np.errstate(divide="raise"):
            return 1 / x

    with pytest.raises(vs.ViewError, match=r"np\.divide with np\.errstate\(divide='raise'\)"):
        vs.jit(inverse)(X)
    compiled = vs.jit(lambda x: x.astype("f2"))
    compiled(X)
    with np.errstate(over="raise"):
        assert_lawful(vs.jit(np.flip)(X), X[::-1])
        with pytest.raises(vs.ViewError, match="over='raise'"):
            compiled(X)
    with np.errstate(all="ignore"):
        assert_lawful(compiled(X), X.astype("f2"))


@pytest.mark.lowest
@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.einsum("ij->ji", x, dtype="f8"),
        lambda x: np.einsum("ii->i", x, dtype="i2"),
        lambda x: np.multiply.outer(x, 7),
        lambda x: np.add.outer(0.5, x.astype("f4")),
        lambda x: np.outer(x, 7),
    ],
)
def test_dtypes_are_those_of_the_numpy_that_is_installed(function):
    assert_lawful(vs.jit(function)(x := np.int8([[1, 2], [3, 100]])), function(x))
