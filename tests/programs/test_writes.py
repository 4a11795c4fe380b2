"""Functions that write their arguments and their own arrays, where the drawn ones do not go."""

import itertools
import math
import pickle
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.ndimage
import xarray as xr
from numpy import zeros as blank

import viewstack as vs
from tests.support.numpy_functions import assert_lawful

X = (np.arange(24.0) * 7 % 11 - 4).reshape(4, 6)
TABLE = np.arange(20) ** 2


def check(function, *arguments):
    """On copies, so that the arguments afterwards are compared too."""
    ours, theirs = ([x.copy("K") if isinstance(x, np.ndarray) else x for x in arguments] for _ in range(2))
    found, expected = vs.jit(function)(*ours), function(*theirs)
    assert (found is None) == (expected is None)
    for array, wanted in zip([found, *ours], [expected, *theirs], strict=True):
        if isinstance(wanted, np.ndarray | np.generic):
            assert_lawful(array, wanted, 1e-12)


def shifted(x):
    out = np.zeros(x.shape)
    out[1:] = x[:-1]
    return out


def decorated(function):
    return lambda x: function(x) * 2


@dataclass
class Solver:
    table: np.ndarray

    def shifted(self, x):
        return shifted(x) + self.ones(x.shape)

    @staticmethod
    def ones(shape):
        return np.ones(shape)

    def __call__(self, x):
        return self.table[abs(x).astype(int)] + self.shifted(x)


class Grid:
    def __init__(self, x):
        self.cells = np.zeros(x.shape)
        self.cells[:, 1:] = x[:, 1:]

    @property
    def doubled(self):
        out = np.empty(self.cells.shape)
        out[...] = 2 * self.cells
        return out


def imports_it(x):
    import numpy

    out = numpy.ones(6)
    out += x[0]
    return out


def other_name(x):
    out = blank(6)
    out[:] = x[1]
    return out


def known_until_written(x):
    weights = np.array([1.0, 0, 2])
    weights /= weights.sum()
    out, cells = np.zeros(4), np.eye(4)
    row = cells[1]
    for k, weight in enumerate(weights):
        if weight:
            out += weight * x[:, k]
    cells[:, 0] = out
    return row * float(scipy.ndimage.gaussian_filter(weights, 1)[0]) + np.array([x[0, 0], 1, x.sum(), 2.5])


def through_another_jit(x):
    def fill(out, x):
        out[1:] = shifted(x)[1:]
        return out

    out = np.full(x.shape, 7.0)
    vs.jit(fill)(out, x)[0] += 1
    return out


SOLVER, OPTIONS, STEPS = Solver(TABLE), SimpleNamespace(tables={"squares": TABLE}), [shifted, decorated(shifted)]


@pytest.mark.parametrize(
    "function",
    [
        *(shifted, decorated(shifted), partial(shifted), SOLVER, SOLVER.shifted, imports_it, other_name),
        *(known_until_written, through_another_jit),
        lambda x: Grid(x).doubled,
        lambda x: STEPS[1](x),
        lambda x: TABLE[abs(x).astype(int)] + OPTIONS.tables["squares"][abs(x).astype(int)],
        lambda x: np.take(TABLE, x.astype(int), mode="clip") + np.asarray(x, "f4"),
    ],
)
def test_a_plain_array_is_seen_wherever_the_users_code_has_it(function):
    zeros = np.zeros
    check(function, X)
    assert np.zeros is zeros is blank


def picks_a_row(x):
    row = x[abs(x[:, 0]).argmax()]
    row /= 2
    row[1:3] = 0
    x[:, 0] += 1
    x[x[0].argmin() % 4] -= row
    return row + 0


def ravels_a_copy(x):
    first, column = x[:, 0].ravel(), x[:, 0].copy()
    column.ravel()[:] = 0
    return first + column


def views_by_what_then_changes(x):
    out, shape, start = np.zeros(6), [2, 3], np.array(1)
    table, rest, bits = out.reshape(shape), out[start:], np.ones(3).view("i4")
    shape.reverse()
    start += 2
    out += x[0]
    return table * rest[:3] + (x[0] * bits).reshape(2, 3)


def uses_containers(x):
    out = np.zeros(20)
    out += x.sum()
    match OPTIONS.tables:
        case {"squares": table}:
            return np.stack([out] + TABLES) + table  # noqa: RUF005


class FinerGrid(Grid):
    def __init__(self, x):
        super().__init__(x)
        self.cells += x


def noisy(x):
    return shifted(x) + np.random.default_rng(0).random(6)


TABLES = [TABLE, TABLE + 1]


@pytest.mark.parametrize(
    "function",
    [
        *(picks_a_row, ravels_a_copy, views_by_what_then_changes, uses_containers, noisy),
        lambda x: FinerGrid(x).doubled,
        lambda x: x * (type(x) is np.ndarray),
    ],
)
def test_what_stands_for_an_array_acts_as_one(function):
    check(function, X)


def test_an_index_raises_even_if_nothing_needs_its_cells():
    def function(x, rows):
        x[rows] = 1
        x[:] = 0

    check(function, X, np.array([0, 3]))
    with pytest.raises(IndexError):
        vs.jit(function)(x := X.copy(), np.array([0, 9]))
    assert_lawful(x, X)


def test_a_function_and_an_object_as_arguments():
    check(lambda x, step, solver: step(solver(x)), X, shifted, Solver(TABLE[::-1]))


def test_a_symbolic_size_makes_an_array():
    program = vs.export(shifted, vs.Input((vs.dim("n"), vs.dim("m")), "f8"))
    for x in (X, X.T, X[:2]):
        assert_lawful(program(x), shifted(x))


def test_code_that_compares_by_identity_is_not_misled():
    steps = {"first": shifted}

    def function(x):
        out = np.zeros(6)
        out += x[0]
        chosen = shifted
        return out + (chosen is steps["first"])

    check(function, X)


def test_an_array_that_a_library_still_holds_is_not_written():
    def function(x):
        out = np.zeros(6)
        held = np.lib.stride_tricks.as_strided(out, (3,), (16,))
        out += x[0]
        return out[:3] + held

    with pytest.raises(vs.ViewError, match="other code holds"):
        vs.jit(function)(X)


def test_what_a_first_attempt_changed_is_put_back():
    calls, rng = [], np.random.default_rng(0)

    def counted(x):
        calls.append(rng.random())
        return shifted(x) + calls[-1]

    assert_lawful(vs.jit(counted)(X), shifted(X) + np.random.default_rng(0).random())
    assert len(calls) == 1


def test_a_trace_that_is_not_used_changes_nothing():
    calls = []

    def function(x, power, rows):
        calls.append(1)
        return x[rows] ** power

    compiled = vs.jit(function)
    assert_lawful(compiled(X, 2.0, np.array([1])), X[[1]] ** 2)
    with pytest.raises(IndexError):
        compiled(X, 2.5, np.array([9]))
    assert calls == [1]


def test_a_function_that_takes_from_an_iterator_is_not_run_twice():
    numbers = iter(range(5))
    with pytest.raises(vs.ViewError, match=r"np\.zeros_like"):
        vs.jit(lambda x: next(numbers) * shifted(x))(X)
    assert next(numbers) == 1


def test_a_written_argument_is_returned_as_itself():
    x = X.copy()
    assert vs.jit(lambda x: np.negative(x, out=x))(x) is x
    assert_lawful(x, -X)
    assert vs.jit(lambda x: x)(x) is not x


@pytest.mark.parametrize("order", "CF")
def test_a_reshape_of_an_argument_is_a_view_if_numpys_is(order):
    def function(x):
        x.reshape(-1)[::5] = 0

    compiled, x = vs.jit(function), X.copy(order)
    if order == "C":
        check(function, x)
    else:
        with pytest.raises(vs.ViewError, match="may or may not"):
            compiled(x)
        assert_lawful(x, X)


@pytest.mark.parametrize("key", [np.s_[...], np.s_[:1, :2]])
def test_arguments_that_overlap_are_refused_and_left_alone(key):
    reached = X.copy()

    def function(out, x):
        out[key] = 0
        return x.sum() + reached.sum()

    compiled, x = vs.jit(function), X.copy()
    compiled(X.copy(), x)
    for arguments, cause in [
        ((x, x), "writes out, which may not share memory with x"),
        ((x, x[::-1]), "may not share memory"),
        ((reached, x), "also reaches by another name"),
        ((np.broadcast_to(x, x.shape), X), "read-only"),
        ((da.from_array(x), X), "which is lazy"),
    ]:
        with pytest.raises(vs.ViewError, match=rf"(?s){cause}.*compiled\(\*arguments\)"):
            compiled(*arguments)
    assert_lawful(x, X)
    assert_lawful(reached, X)


def test_an_index_out_of_range_names_its_line_and_changes_nothing():
    def function(x, rows, columns):
        x[rows] = 0
        x[rows, columns] += 1

    compiled, x = vs.jit(function), X.copy()
    for rows, columns in ([[4], [0]], [[-5], [0]], [[0], [6]], [[1], [-7]]):
        with pytest.raises(IndexError, match=r"(?s)outside.*x\[rows, columns\] \+= 1") as caught:
            compiled(x, np.array(rows), np.array(columns))
        assert isinstance(caught.value, vs.ViewError)
        assert_lawful(x, X)
    with pytest.raises(IndexError, match="the index 9 is outside"):
        vs.jit(lambda x: x[:, [1, 9]])(x)


def warps(x):
    out, rows = np.zeros_like(x), x.astype(int)
    inside = (rows >= 0) & (rows < 4)
    out[inside] = x[rows[inside], 1] * 2
    return out


def bounces_back(x):
    walls = x[:, 0] > 0
    x[walls] = x[walls][:, [1, 0, 3, 2, 5, 4]] + x[walls, :][..., ::-1]


def scatters(x):
    x[[0, 0, 2], :, None][..., 0] = 1
    x[[3, 3, 0], [1, 1, 5]] = x[1, :3]
    x[X > 3] = x[2, : (X > 3).sum()] * 2
    np.put_along_axis(x, x.argmax(1, keepdims=True), -1.0, 1)


@pytest.mark.parametrize(
    "function",
    [
        warps,
        lambda x: np.std(x, 0, None, x[0]) + np.cumsum(x, 1, out=x)[1] + np.matmul(x[:, :4], x, out=x)[2],
        bounces_back,
        lambda x: np.nanmean(x - np.nanmean(x, 0), 0) + np.nanstd(x[x[:, 0] > 0], axis=0) + x[x[:, 1] > 0][:, 2].sum(),
        scatters,
        lambda x: x[x > 0].mean() + x[x > 0].std(ddof=1) + x[x < 0].max() + x[x[:, 0] > 0].sum(0),
        lambda x: x.reshape(2, 2, 6)[[1, 0, 1], :, [0, 5, -1]] + x.reshape(2, 6, 2)[0, [1, 3, 5]],
        lambda x: x[np.ix_([3, 0], [1, 1, 4])] + x[True, 1, 2:5] + x[::2, X[0] > 0][:, :3] + x[[]].sum(),
        lambda x: x[x.argmax() % 4, 1:] + x[:, np.uint8(2)][x[0].argmin() % 4],
    ],
)
def test_masks_and_index_arrays(function):
    check(function, X)


def test_vectors_of_one_array_are_copied_as_numpy_does_or_refused():
    def function(x, target, source):
        x[target] = x[source]

    compiled, refused = vs.jit(function), 0
    spans = [slice(start, start + 3 * step, step) for start in (3, 4, 5, 6, 10) for step in (1, 2, -1)]
    lines = [(k, slice(3)) for k in range(3)] + [(slice(3), k) for k in range(3)]
    for keys, shape in ((spans, 24), (lines, (4, 6))):
        for target, source in itertools.product(keys, keys):
            found, expected = X.reshape(shape).copy(), X.reshape(shape).copy()
            try:
                compiled(found, target, source)
                function(expected, target, source)
            except vs.ViewError:
                refused += 1
            assert_lawful(found, expected, note=(target, source))
    assert 0 < refused < 15


def test_the_extreme_of_no_chosen_cell_raises():
    with pytest.raises(ValueError, match="there is no cell"):
        vs.jit(lambda x: x[x > 99].min())(X)


def test_a_program_may_only_write():
    def relax(u):
        u[1:-1] = (u[2:] + u[:-2]) / 2

    program = pickle.loads(pickle.dumps(vs.export(relax, vs.Input(vs.dim("n", min=3), "f8"))))
    found, expected = X.ravel().copy(), X.ravel().copy()
    assert program(found) is relax(expected) is None
    assert_lawful(found, expected)


@pytest.mark.parametrize("size", [3, 37, 100_003])
def test_a_write_in_place_changes_each_cell_once(size):
    def function(x, y):
        x += y + 1

    check(function, np.arange(size, dtype="f4"), np.ones(size, "f4"))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, dt: x * dt + dt**2 / 3,
        lambda x, dt: x.astype("f4") * math.exp(-dt) + np.sqrt(dt) * float(dt),
        lambda x, dt: np.where(x > dt, dt, np.clip(x, -dt, None)) if dt > 0 else x,
        lambda x, dt: np.exp(-np.arange(6) / dt) * x + np.full(6, dt) + abs(x) ** dt,
        lambda x, dt: np.gradient(x.astype("f4"), dt)[0],
    ],
)
@pytest.mark.parametrize("kind", [float, np.float64, np.float32])
def test_a_float_that_changes_costs_no_trace(function, kind, traces):
    compiled = vs.jit(function)
    for dt in map(kind, (0.25, 0.75, 1.25, 3.5)):
        assert_lawful(compiled(X, dt), function(X, dt), 1e-5)
    assert len(traces) == 1


def test_the_floats_of_a_frozen_dataclass_cost_no_trace(traces):
    @dataclass(frozen=True)
    class Options:
        rate: float
        steps: int = 2

        def relax(self, x):
            out = np.zeros(x.shape)
            out += x * self.rate * self.steps
            return out

    compiled = vs.jit(lambda x, options: options.relax(x))
    for options in (Options(0.5), Options(0.5), Options(0.25), Options(0.25, 3)):
        assert_lawful(compiled(X, options), options.relax(X))
    assert len(traces) == 2


def test_only_the_floats_that_decide_a_size_or_a_branch_are_constants(traces):
    def function(x, width, gain):
        return x[:, : int(width)] * gain, gain / 2

    compiled = vs.jit(function)
    for width, gain in [(2.5, 1.0), (2.7, 2.0), (3.5, 2.0), (3.5, 3.0), (2.1, 4.0)]:
        for found, expected in zip(compiled(X, width, gain), function(X, width, gain), strict=True):
            assert_lawful(found, expected)
            assert type(found) is type(expected)
    assert len(traces) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x, dt: x * np.linspace(0, dt, 6),
        lambda x, dt: x * {0.5: 1, 2.0: 2}[dt] + len(f"{dt:.0e}") + dt.is_integer(),
        lambda x, dt: x * (type(dt) is float) * scipy.ndimage.gaussian_filter(X, dt),
        lambda x, dt: ((x * 3) ** 2) ** dt // 1,
        lambda x, dt: np.percentile(x, dt, axis=0),
    ],
)
def test_a_float_that_is_needed_as_a_number(function):
    compiled = vs.jit(function)
    for dt in (0.5, 2.0, 0.5):
        assert_lawful(compiled(X, dt), function(X, dt), 1e-12)


def test_pythons_own_errors_on_floats_are_raised():
    compiled = vs.jit(lambda x, dt: x * (1 / dt) * math.sqrt(dt))
    compiled(X, 1.0)
    with pytest.raises(ZeroDivisionError):
        compiled(X, 0.0)
    with pytest.raises(ValueError, match=r"domain|nonnegative"):
        compiled(X, -1.0)


def test_an_error_on_a_float_may_be_caught_or_asked_for():
    def cautious(x, dt):
        try:
            return x * (1 / dt)
        except ZeroDivisionError:
            return x

    def strict(x, dt):
        with np.errstate(all="raise"):
            gain = np.log(dt)
        return x * gain

    compiled = vs.jit(cautious)
    for dt in (0.0, 2.0, 0.0):
        assert_lawful(compiled(X, dt), cautious(X, dt))
    compiled = vs.jit(strict)
    compiled(X, 2.0)
    with pytest.raises(FloatingPointError):
        compiled(X, 0.0)


def test_a_float_that_an_integer_cannot_hold_raises():
    compiled, x = vs.jit(lambda x, value: x.fill(value)), np.zeros(3, "u1")
    compiled(x, 7.5)
    with pytest.raises(vs.ViewError, match="300"):
        compiled(x, 300.0)
    assert x.tolist() == [7] * 3


@pytest.mark.parametrize(("chunks", "dask"), [(None, "forbidden"), ({"y": 2}, "parallelized"), ({"x": 4}, "allowed")])
def test_xarray_applies_a_compiled_function(chunks, dask):
    def function(x, gain):
        return np.cumsum(x - np.nanmean(x, -1, keepdims=True), -1) * gain

    given = xr.DataArray(X, coords={"y": list("abcd"), "x": range(6)}, name="rain")
    options = {"input_core_dims": [["x"]], "output_core_dims": [["x"]], "kwargs": {"gain": 0.5}}
    found = xr.apply_ufunc(vs.jit(function), given.chunk(chunks) if chunks else given, dask=dask, **options)
    assert bool(found.chunks) == bool(chunks)
    xr.testing.assert_allclose(found, xr.apply_ufunc(function, given, **options))


@pytest.mark.parametrize(
    ("labelled", "remedy"),
    [(xr.DataArray(X), "apply_ufunc"), (pd.DataFrame(X), "to_numpy"), (pd.Series(X[0]), "to_numpy")],
)
def test_labels_are_never_dropped(labelled, remedy):
    for function in (vs.jit(np.negative), vs.export(np.negative, vs.Input(labelled.shape, "f8"))):
        with pytest.raises(vs.ViewError, match=f"would be lost.*{remedy}"):
            function(labelled)
