"""The arguments and the results of compiled functions and of programs."""

import math
import pickle
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

import viewstack as vs
from tests.support.numpy_functions import assert_lawful

H, W = vs.dim("H"), vs.dim("W")
X = np.arange(12.0).reshape(3, 4)


@vs.jit
def doubled(x):
    """Twice as much."""
    return x * 2


def test_a_function_is_traced_once_for_each_signature(traces):
    compiled = vs.jit(lambda x, k: x * k)
    constants = [1, 1.0, True, 0.0, -0.0, np.float32(1), np.int8(1), math.nan]
    for k in constants * 2:
        for x in (X.astype("i1"), X.T.astype("i1").T):
            found, expected = compiled(x, k), x * k
            assert (found.dtype, found.tobytes()) == (expected.dtype, expected.tobytes())
    # All of Python's floats share one.
    assert len(traces) == 5
    compiled(X, 1), compiled(X[1:], 1)
    assert len(traces) == 7


def test_equal_constants_that_act_differently_are_told_apart():
    @dataclass(frozen=True)
    class Options:
        stop: float

    compiled, x = vs.jit(lambda x, options: x * options.stop), np.uint8([200])
    for options in (Options(2), Options(2.0), range(0, 3, 2), range(0, 4, 2)):
        assert_lawful(compiled(x, options), x * options.stop)


def test_arrays_may_be_nested_and_named():
    Pair = namedtuple("Pair", "low high")

    def function(pair, *, more):
        return {"sum": pair.low + more["x"][0], "rest": [Pair(pair.high.max(), None), 3, "text", np.ones(2)]}

    found = vs.jit(function)(Pair(X, -X), more={"x": [X + 1]})
    assert_lawful(found["sum"], 2 * X + 1)
    assert found["rest"][:3] == [Pair(0, None), 3, "text"]
    assert type(found["rest"][0].low) is np.float64
    assert_lawful(found["rest"][3], np.ones(2))


def test_results_are_new_arrays():
    constant = np.ones(3)
    compiled = vs.jit(lambda x: (x, x, (y := x + 1), y, constant))
    results = [X, constant, *compiled(X), *compiled(X)]
    assert not any(np.shares_memory(a, b) for k, a in enumerate(results) for b in results[:k])


def test_a_compiled_function_passes_for_its_function(worker):
    class Filter:
        gain = 3

        @vs.jit
        def apply(self, x, threads=1):
            return x * self.gain * threads

    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Twice as much.")
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert_lawful(pickle.loads(pickle.dumps(vs.jit(np.sqrt)))(X), np.sqrt(X))
    assert_lawful(Filter().apply(X, threads=2), X * 6)
    assert_lawful(doubled(X, executor=worker, threads=2), X * 2)
    assert_lawful(vs.jit(np.flip, executor=worker)(vs.lazy(X).T), np.flip(X.T))


def test_closed_over_arrays_are_copied():
    weights = np.ones(4)
    program = vs.export(lambda x: x @ weights, X)
    weights[:] = 0
    assert_lawful(program(X), X.sum(1))


def test_a_program_describes_itself():
    program = vs.export(lambda x, k: (x[::2] * k, x.any()), vs.Input((H, 4), "int8"), np.float32(0))
    assert program.inputs == (vs.Input((H, 4), "int8"), vs.Input((), "float32"))
    assert [(own.dtype, len(own.shape)) for own in program.outputs] == [("float32", 2), (bool, 0)]
    assert program.outputs[0].shape[0].subs(H, 5) == 3
    outs = np.empty((2, 4), "f4"), np.empty((), bool)
    assert program(X.astype("i1"), np.float32(2), out=outs)[0] is outs[0]
    assert_lawful(outs[0], X[::2].astype("f4") * 2)


def test_out_may_be_an_input():
    vs.export(lambda x: x[::-1] + 1, X)(x := X.copy(), out=x)
    assert_lawful(x, X[::-1] + 1)
    with pytest.raises(vs.ShapeError, match="may share memory"):
        vs.export(lambda x: (x + 1, x * 2), X)(X, out=(x, x[::-1]))


@pytest.mark.parametrize(
    ("arrays", "error", "message"),
    [
        ((X,), vs.ShapeError, "takes 2 arrays, not 1"),
        ((X.astype("f4"), X[0]), vs.ShapeError, r"input 0 must be float64 \(H, 2\*W\), and is float32"),
        ((X, X), vs.ShapeError, "input 1 must be float64"),
        ((X, X[0]), vs.BindError, r"input 1 must have shape \(H,\), which is \(3,\) here, and has \(4,\)"),
        ((X[:, :3], X[:, 0]), vs.BindError, "input 0 must have shape"),
        ((X[:1], X[:1, 0]), vs.BindError, "the program needs H >= 2"),
        ((X[:0], X[:0, 0]), vs.BindError, "H is declared as"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(arrays, error, message):
    def function(x, y):
        x[1]  # NumPy would fail here, though the row is not used.
        return x.T + y

    with pytest.raises(error, match=message):
        vs.export(function, vs.Input((H, 2 * W), float), vs.Input(H, float))(*arrays)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / x.shape[0] - x.shape[1] ** 0.5 + 1 / x.size,
        lambda x: x.astype("u1") * (x.shape[0] - x.shape[1]) ** 2 + (x.astype("u1") < x.shape[1] * 100),
        lambda x: x * np.sqrt(x.shape[1]) + (x.shape[0] - 7),
        lambda x: x[: x.shape[0] // 2 * 2].reshape(x.shape[0] // 2, 2, -1).var(axis=(0, 1), ddof=1),
        lambda x: np.roll(x, x.shape[1] // 2, 1) if x.shape[0] > 2 and x.shape[1] != 1 else x,
        lambda x: np.pad(x, [(0, -x.shape[0] % 4), (x.shape[0], 0)]),
        lambda x: np.full((x.shape[1], 2), x.shape[0], like=x),
        lambda x: np.array_split(x, 2)[1] * divmod(x.shape[0] / 2, 1)[0] * (x.shape[1] >> 1 << 2),
        lambda x: np.clip(x.astype("u8") + 2**63, x.size, None) if isinstance(x.size, int) else x,
    ],
)
def test_a_symbolic_size_acts_as_an_int(function):
    program = vs.export(function, vs.Input((H, W)))
    for shape in [(3, 4), (6, 5)]:
        assert_lawful(program(x := np.arange(math.prod(shape), dtype="f4").reshape(shape)), function(x), 1e-5)


@pytest.mark.parametrize(
    "function", [lambda x: x + 1 if x.shape[0] == 1 else x, lambda x: x[: min(x.shape[0], 2)], np.squeeze]
)
def test_a_branch_on_a_size_becomes_a_guard(function):
    program = vs.export(function, vs.Input((H, 4), float))
    assert_lawful(program(X), function(X))
    with pytest.raises(vs.BindError, match="the program needs H"):
        program(X[:1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: vs.jit(3), "expected a function"),
        (lambda: vs.export(np.add, X, 3), "input 1 must be an Input or an array"),
        (lambda: vs.export(np.flip, vs.Input(H * W)), "no size gives the value of H"),
        (lambda: vs.export(lambda x: None, X), "a program gives an array"),
        (lambda: vs.export(lambda x: x[: vs.dim("K")], X), "K is not a dim of any input"),
        (lambda: vs.jit(lambda x, k: x)(X, {1}), "must be hashable"),
        (lambda: vs.jit(lambda x: iter([x]))(X), "cannot be returned"),
        (lambda: doubled(np.ma.array(X)), "MaskedArray has operations of its own"),
        (lambda: doubled(X.astype(object)), "fixed-size dtype"),
        (lambda: vs.Input((-1,)), "must be at least 0"),
        (lambda: vs.Program("a.program"), "viewstack.export"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(vs.ViewError, match=message):
        call()


@pytest.mark.parametrize(
    "function", [lambda x: x // x.size, lambda x: np.clip(x, x.size, None), lambda x: np.full_like(x, x.size)]
)
def test_a_size_must_fit_the_dtype_that_it_meets(function):
    program, x = vs.export(function, vs.Input(H, "u1")), np.full(300, 200, "u1")
    assert_lawful(program(x[:9]), function(x[:9]))
    with pytest.raises(vs.BindError, match="H <= 255"):
        program(x)
