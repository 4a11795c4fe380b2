"""The functions that are written with other traced ones, against NumPy itself on drawn calls."""

import random
import warnings

import numpy as np
import pytest

import viewstack as vs
from tests.support.numpy_functions import assert_lawful, draw_array
from viewstack import limits

FLOATS = ["float16", "float32", "float64"]
DTYPES = ["bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64", *FLOATS * 3]
METHODS = ["linear", "linear", "linear", "lower", "higher", "nearest", "midpoint"]
X = np.arange(12.0).reshape(3, 4)


class Draw(random.Random):
    """Each method in `CALLS` gives the text of a call, and its arrays by name."""

    def shape(self, ranks=(1, 2, 2, 3)):
        return tuple(self.choice([0, *[1, 2, 3, 3, 4, 4] * 4]) for _ in range(self.choice(ranks)))

    def array(self, shape=None, dtypes=DTYPES):
        array = draw_array(self, self.shape() if shape is None else shape, self.choice(dtypes))
        if array.dtype.kind == "f" and self.random() < 0.5:
            specials = self.choice([[np.nan], [np.nan, np.inf, -np.inf], [np.inf]])
            for _ in range(self.randint(0, array.size // self.choice([1, 4]))):
                array.flat[self.randrange(array.size)] = self.choice(specials)
        return array

    def vector(self, *lengths):
        return self.array((self.choice(lengths),))

    def axis(self, array):
        return self.randrange(-array.ndim, array.ndim)

    def axes(self, array):
        some = tuple(self.sample(range(array.ndim), self.randint(1, array.ndim)))
        return self.choice([None, self.axis(array), self.axis(array), some])

    def options(self, **choices):
        return "".join(f", {name}={self.choice(texts)}" for name, texts in choices.items() if self.random() < 0.5)

    def nan_reduction(self):
        a, name = self.array(), self.choice(["sum", "prod", "mean", "var", "std", "min", "max"])
        options = self.options(keepdims=[True], where=["mask"])
        if name in ("var", "std"):
            options += self.options(**{self.choice(["ddof", "correction"]): [1, 2]}, mean=[1.5])
        elif name != "mean":
            options += self.options(initial=[2, "np.nan"] if a.dtype.kind == "f" else [2])
        if name not in ("min", "max"):
            options += self.options(dtype=["'float64'"])
        return f"np.nan{name}(a, {self.axes(a)}{options})", {"a": a, "mask": self.array(a.shape[-1:], ["bool"])}

    def nan_position(self):
        a = self.array(dtypes=["bool", "int8", "uint64"])
        return f"np.nanarg{self.choice(['min', 'max'])}(a, {self.axis(a)}{self.options(keepdims=[True])})", {"a": a}

    def rows(self):
        return self.array((3, self.choice([9, 20, 33]))) if self.random() < 0.2 else self.array()

    def sort(self):
        a = self.rows()
        calls = [f"np.sort(a, {self.axis(a)}, stable=True)", "np.sort(a)", "(b := a.copy(), b.sort(0))[0]"]
        return self.choice([*calls, "np.sort(a[:2], None)"]), {"a": a}

    def quantile(self):
        a, name = self.rows(), self.choice(["quantile", "percentile"])
        q = self.choice([0, 1, 0.5, 0.3, 0.85, 1.0, [0.25, 0.75], [0, 1], [0.1, 0.5, 0.9, 1]])
        q = np.multiply(q, 100).tolist() if name == "percentile" else q
        axis, prefix = self.axes(a) if a.size < 82 else -1, self.choice(["", "nan"])
        options = self.options(keepdims=[True], method=list(map(repr, METHODS)))
        # NumPy's dtype is the array's if the first slice is all NaN, whatever it is otherwise.
        dtype = ".astype(float)" if prefix and a.dtype.kind == "f" and np.ndim(q) else ""
        return f"np.{prefix}{name}(a{dtype}, {q}, {axis}{options})", {"a": a}

    def nanmedian(self):
        a = self.rows()
        return f"np.nanmedian(a, {self.axes(a) if a.size < 82 else -1}{self.options(keepdims=[True])})", {"a": a}

    def gradient(self):
        a = self.array(tuple(size + 2 for size in self.shape()), DTYPES[1:])
        axis, options = self.axis(a), self.options(edge_order=[2])
        steps = [self.choice(self.choice([[2], [1, 2, 4]])) for _ in range(a.shape[axis])]
        x = np.cumsum(steps).astype(self.choice(["uint8", "int64", *FLOATS]))
        calls = ["a", "a, 0.3", "a, x[0]", "a" + ", 2" * a.ndim, *[f"a, x, axis={axis}"] * 4]
        return f"np.gradient({self.choice(calls)}{options})", {"a": a, "x": x}

    def differences(self):
        a = self.array()
        axis = self.axis(a)
        calls = [f"np.trapezoid(a, {widths}, axis={axis})" for widths in ("None", "dx=0.5", "x", "b")]
        calls += ["np.ediff1d(a)", "np.ediff1d(a, x)", "np.ediff1d(a, to_begin=3, to_end=[1, 2])"]
        return self.choice(calls), {"a": a, "x": self.vector(a.shape[axis]), "b": self.array(a.shape)}

    def convolution(self):
        name, mode = self.choice(["convolve", "correlate"]), self.choice(["valid", "same", "full"])
        return f"np.{name}(a, v, {mode!r})", {"a": self.vector(1, 2, 5, 8, 40), "v": self.vector(1, 2, 3, 4, 9)}

    def average(self):
        a = self.array()
        axis = self.axes(a)
        shape = a.shape if axis is None or self.random() < 0.3 else tuple(np.take(a.shape, np.ravel(axis)))
        w = np.array(self.choices([1, 2, 3, 0], k=int(np.prod(shape))), self.choice(DTYPES)).reshape(shape)
        options = self.options(returned=[True], keepdims=[True])
        return f"np.average(a, {axis}, {self.choice(['w', 'w', None])}{options})", {"a": a, "w": w}

    def covariance(self):
        a, name = self.array(self.shape((1, 2, 2))), self.choice(["cov", "corrcoef"])
        options = self.options(y=["b"], rowvar=[False])
        if name == "cov":
            options += self.options(bias=[True], ddof=[0, 2, 5], dtype=["'float32'"])
        return f"np.{name}(a{options})", {"a": a, "b": self.array(a.shape)}

    def search(self):
        table = np.sort(self.vector(0, 1, 2, 7, 129, 256, 300))
        calls = ["np.searchsorted(table, a)", "np.searchsorted(table, a, 'right')", "np.searchsorted(table, 0.25)"]
        edges = np.sort(self.choices(range(-9, 9), k=self.choice([0, 1, 5, 70])))[:: self.choice([1, -1])].tolist()
        calls += [f"np.digitize(a, {edges}{self.options(right=[True])})"]
        return self.choice(calls), {"table": table, "a": self.array(self.shape((0, 1, 2)))}

    def interp(self):
        xp = np.sort(self.vector(1, 2, 3, 7, 70, 200))
        xp = xp[~np.isnan(xp)]
        arrays = {"x": self.array(self.shape((0, 1, 2, 2))), "xp": xp, "fp": self.vector(len(xp))}
        options = self.options(left=[-1, "np.nan"], right=[2.5, "fp[0]"])
        return f"np.interp({self.choice(['x', 'x', 'xp'])}, xp, fp{options})", arrays

    def comparison(self):
        a = self.array(self.shape((0, 1, 2)))
        b = self.choice([self.array(a.shape[-1:]), self.array(a.shape), a.copy()])
        nans, tolerances = self.options(equal_nan=[True]), self.options(rtol=[0.5, 0], atol=[2, "abs(a)"])
        calls = [
            f"np.{name}({pair}{tolerances}{nans})" for name in ("isclose", "allclose") for pair in ("a, b", "a, 2")
        ]
        calls += [f"np.array_equal(a, b{nans})"] * 2
        calls += ["np.select([a > 2, b < 0], [a, b])", "np.select([a > 2, a < 0], [1.5, b], 7)"]
        return self.choice([*calls, "np.select([a > 0], [3], b)"]), {"a": a, "b": b}

    def formula(self):
        names = ["sinc", "fix", "imag", "isposinf", "isneginf", "isreal", "iscomplex"]
        calls = [*(f"np.{name}(a)" for name in names), "np.polyval(p, a)", "np.polyval([2, 0, 1], a)"]
        return self.choice([*calls, "np.polyval(p, 3)"]), {
            "a": self.array(self.shape((0, 1, 2))),
            "p": self.vector(0, 4),
        }

    def product(self):
        n, k = self.choice([0, 1, 2, 4]), self.choice([0, 1, 3, 3, 5])
        calls = """vecdot(m, v); vecdot(m.T, v, axis=0); linalg.vecdot(v, v); matvec(m, v); matvec(s, s[0].sum(0))
            vecmat(v, m.T); vecdot(m, v, dtype='f8'); vdot(m, m.T); kron(m, v); kron(m, s); kron(2, m); cross(t, u)
            cross(t.T, u, axisa=0, axisc=0); linalg.cross(t.T, t[::-1].T, axis=0); linalg.multi_dot([m, v])
            linalg.multi_dot([v, m.T, s[0], m]); linalg.multi_dot([m.T, m, v]); linalg.multi_dot([v, m.T, m, v])
            linalg.outer(v, u); linalg.trace(s, offset=1); linalg.diagonal(s); linalg.matrix_transpose(s)
            linalg.tensordot(m, v, axes=1)""".replace("\n", ";").split(";")
        calls += [f"linalg.matrix_power(s, {power})" for power in range(6)]
        shapes = {"m": (n, k), "v": (k,), "s": (2, n, n), "t": (n, 3), "u": (3,)}
        return f"np.{self.choice(calls).strip()}", {name: self.array(shape) for name, shape in shapes.items()}

    def arrangement(self):
        m, k = self.array(self.shape((2,))), self.randint(-2, 2)
        grid = self.options(indexing=["'ij'"], sparse=[True], copy=[False])
        calls = [f"diag(v, {k})", f"diag(m, {k})", f"diagflat(m, {k})", f"meshgrid(v, m{grid})", f"meshgrid(v{grid})"]
        calls += [
            f"meshgrid(v, [1, 2], v{grid})",
            "block([[m, m], [v, v]])",
            "block([v, 1, 2.5])",
            "block([[[m]], [[m]]])",
        ]
        calls += ["block(m)", f"resize(m, {self.shape((0, 1, 2))})"]
        return f"np.{self.choice(calls)}", {"m": m, "v": self.vector(m.shape[1])}

    def filling(self):
        m = self.array(self.shape((2,)))
        values = self.choice(["v", "v", "m.T", "3", "1.5", "[1, 0]", "m.max()"])
        call = self.choice([f"fill_diagonal(y, {values})", f"putmask(y, b, {values})"])
        arrays = {"m": m, "v": self.array(self.shape((1,)), [m.dtype, "bool"]), "b": self.array(m.shape[::-1])}
        return f"(y := m.copy(), np.{call})[0]", arrays


CALLS = [
    *[Draw.nan_reduction, Draw.nan_position, Draw.sort, Draw.quantile, Draw.nanmedian, Draw.gradient],
    *[Draw.differences, Draw.convolution, Draw.average, Draw.covariance, Draw.search, Draw.interp],
    *[Draw.comparison, Draw.formula, Draw.product, Draw.arrangement, Draw.filling],
]
ALWAYS_TRACED = {Draw.nan_reduction: "a", Draw.comparison: "a", Draw.filling: "m"}
EXACT = {Draw.sort, Draw.nanmedian, Draw.gradient, Draw.comparison, Draw.arrangement, Draw.filling}


def as_function(text, names, constants=None):
    return eval(f"lambda {', '.join(names)}: ({text})", {"np": np, **(constants or {})})


def assert_all_lawful(found, expected, arrays, note):
    """It may be off by some units in the last place of the largest cell, or not at all if `arrays` is None."""
    if isinstance(expected, tuple | list):
        assert type(found) is type(expected), note
        for pair in zip(found, expected, strict=True):
            assert_all_lawful(*pair, arrays, note)
        return
    assert isinstance(found, np.ndarray) == isinstance(expected, np.ndarray), note
    expected, error = np.asarray(expected), None
    if expected.dtype.kind == "f" and arrays is not None:
        sizes = [np.abs(array.astype(float)) for array in (expected, *arrays)]
        error = 16 * float(np.finfo(expected.dtype).eps) * max(x.max(initial=1, where=np.isfinite(x)) for x in sizes)
    assert_lawful(found, expected, error, note)


def check_call(call, seed):
    """With some of the arrays as constants. It is False if NumPy raises, and then the compiled function must too."""
    draw = Draw(seed)
    text, arrays = call(draw)
    traced = [name for name in arrays if draw.random() < 0.7 or name == ALWAYS_TRACED.get(call)] or list(arrays)
    function = as_function(text, traced, {name: array for name, array in arrays.items() if name not in traced})
    inputs, note = [arrays[name] for name in traced], f"seed {seed}: {text} with {traced} of {arrays}"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            expected = function(*inputs)
        except (TypeError, ValueError, IndexError, ArithmeticError) as error:
            # A call on constants alone raises NumPy's own error.
            with pytest.raises((vs.ViewError, type(error))):
                vs.jit(function)(*inputs)
            return False
        try:
            found = vs.jit(function)(*inputs)
        except vs.ViewError as error:
            error.add_note(note)
            raise
    assert_all_lawful(found, expected, None if call in EXACT else arrays.values(), note)
    return True


@pytest.mark.parametrize("call", CALLS)
def test_a_drawn_call_gives_what_numpy_gives(call):
    assert sum(check_call(call, seed) for seed in range(30)) > 20


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("count", [2, 13, 16, 17, limits.MEDIAN_CELLS])
def test_cells_are_put_in_order_up_to_the_limit(count, dtype):
    def ordered(x):
        return np.sort(x), np.percentile(x, 30, 1), np.nanquantile(x, [0.1, 0.5, 1], 1, method="nearest")

    x = np.random.default_rng(count).integers(0, 200, (37, count)).astype(dtype)
    if dtype == "float32":
        x[::3, 0], x[::5, -1] = np.nan, 300
    assert_all_lawful(vs.jit(ordered)(x), ordered(x), [x], count)


@pytest.mark.parametrize("q", [np.nextafter(0.5, 0).item(), 0.5, np.nextafter(1, 0).item()])
def test_a_quantile_beside_an_infinity_is_taken_from_numpys_end(q):
    x = np.array([[1, np.inf], [-np.inf, 1]], np.float32)
    with np.errstate(invalid="ignore"):
        assert_lawful(vs.jit(np.quantile)(x, q, 1), np.quantile(x, q, 1))


@pytest.mark.parametrize("function", [np.nanmean, np.nanvar])
def test_only_the_mask_may_be_traced(function):
    cells, mask = X.astype(int), X != 5
    assert_lawful(vs.jit(lambda mask: function(cells, 0, where=mask))(mask), function(cells, 0, where=mask), 0)


def test_the_largest_network_fits_in_a_file(tmp_path):
    x = np.random.default_rng(0).normal(size=(5, limits.MEDIAN_CELLS))
    x[x > 1] = np.nan
    vs.export(lambda x: np.nanmedian(x, 1), x).save(tmp_path / "median.program")
    assert_lawful(vs.Program.load(tmp_path / "median.program")(x), np.nanmedian(x, 1))


def test_interpolation_is_exact_at_the_knots():
    rng = np.random.default_rng(0)
    xp, fp = np.sort(rng.normal(size=5000)), rng.normal(size=5000)
    fp[::7] = np.inf
    assert_lawful(vs.jit(np.interp)(xp, xp, fp), fp)


@pytest.mark.parametrize("mode", ["same", "full"])
def test_an_infinite_tap_meets_no_padding(mode):
    signal, kernel = np.arange(1.0, 9), np.array([np.inf, 1, 2, 3, np.nan])
    assert_lawful(vs.jit(np.convolve)(signal, kernel, mode), np.convolve(signal, kernel, mode))


@pytest.mark.parametrize("function", [np.nanargmin, np.nanargmax])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_the_position_of_an_extreme_skips_nans(function, axis):
    x = np.where(np.eye(*X.shape), np.nan, X * 7 % 5)
    assert_lawful(vs.jit(function)(x, axis), function(x, axis))


def test_traced_bins():
    assert_lawful(vs.jit(np.digitize)(X, np.sort(X[1])), np.digitize(X, np.sort(X[1])))


def test_weights_that_sum_to_zero_raise_when_the_program_runs():
    average = vs.jit(lambda x, weights: np.average(x, 1, weights))
    assert_lawful(average(X, np.ones(4)), X.mean(1))
    with pytest.raises(vs.ViewError, match="weights sum to zero"):
        average(X, np.array([1.0, -1, 2, -2]))


@pytest.mark.parametrize("function", [np.nancumsum, np.nancumprod])
def test_a_running_total_skips_nans(function):
    x = np.where(X % 5, X, np.nan)
    assert_lawful(vs.jit(function)(x, 1), function(x, 1))


@pytest.mark.parametrize(
    "text",
    [
        "np.nanmean(x, 0), np.nanstd(x, 0, ddof=1), np.nanmax(x, 0), np.nansum(x)",
        "np.sort(x), np.percentile(x, [10, 50], 1), np.nanmedian(x, 1), np.nanquantile(x, 0.4, 1)",
        "*np.gradient(x, edge_order=2), np.gradient(x, v, axis=0), np.trapezoid(x, v, axis=0), np.ediff1d(v, 0)",
        "np.convolve(v, [1, 2, 1], 'same'), np.correlate(v, x[0], 'full'), np.convolve(x[0], v)",
        "*np.average(x, 0, returned=True), np.average(x, 0, v), np.cov(x.T), np.corrcoef(v, x[:, 0])",
        "np.interp(x, [0, 1, 5], [3, 2, 7]), np.digitize(x, [0, 1]), np.polyval([1, 2], x), np.sinc(x)",
        "np.isclose(x, 1), np.array_equal(x, x + 0), np.select([x > 1], [x]), np.imag(x)",
        "np.vecdot(x, x), np.kron(x, v), np.cross(x[:, :3], x[:, 1:]), np.linalg.matrix_power(x @ x.T, 0)",
        "np.diag(v, -1), *np.meshgrid(v, x[0]), np.block([[x, x], [x, x]]), np.resize(x[0], v.shape)",
        "(y := x @ x.T, np.fill_diagonal(y, v))[0], (z := x + 1, np.putmask(z, x > 1, [1, 2, 3]))[0]",
    ],
)
def test_a_size_may_be_symbolic(text):
    function, n = as_function(text, "xv"), vs.dim("n")
    program = vs.export(function, vs.Input((n, 4), "float64"), vs.Input((n,), "float64"))
    for size in (5, 18):
        x, v = np.random.default_rng(size).normal(1, 1, (size, 4)), np.arange(1.0, size + 1) ** 2
        for found, expected in zip(program(x, v), function(x, v), strict=True):
            assert_lawful(found, expected, 1e-10, text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("np.nanargmax(x * np.nan, 1)", "only NaN"),
        ("np.sort(np.tile(x, 21))", "84 cells: the limit is 81"),
        ("np.sort(x, order='a')", "these arguments"),
        ("np.quantile(x, x[0, 0])", "a traced `q`"),
        ("np.quantile(x, 0.5, method='hazen')", "use one of linear"),
        ("np.quantile(x, 1.5)", "range"),
        ("np.digitize(x, x[0] * [1, -1, 1, -1])", "not in rising order"),
        ("np.searchsorted(x[0] * [1, -1, 1, -1], x)", "not in rising order"),
        ("np.interp(x, x[0] * [1, -1, 1, -1], x[1])", "not in rising order"),
        ("np.searchsorted([2, 1], x)", "not in order"),
        ("np.interp(x, [2, 1], [1, 2])", "not in order"),
        ("np.interp(x, [1, 2], [1, 2], period=3)", "these arguments"),
        ("np.cov(x, fweights=[1, 2, 1, 1])", "these arguments"),
        ("np.cross(x[:, :2], x[:, 2:])", "give each 3"),
        ("np.linalg.matrix_power(x[:, :3], -1)", "a negative power"),
        ("np.vecdot(x, x, keepdims=True)", "these arguments"),
    ],
)
def test_what_cannot_be_as_in_numpy_is_refused(text, message):
    with pytest.raises(vs.ViewError, match=message):
        vs.jit(as_function(text, "x"))(X)
