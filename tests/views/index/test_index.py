import inspect

import numpy as np
import pytest
import sympy

import viewstack as vs
from tests.support import chains
from tests.support.chains import assert_same

N, H, W = vs.dim("N"), vs.dim("H"), vs.dim("W")


def compiled(source, name="view_index"):
    scope = {}
    exec(source, scope)
    return scope[name]


def test_a_padded_axis():
    index = vs.View.contiguous((2, 5)).pad([(0, 0), (1, 2)]).index()
    i, j = index.variables
    assert index.offset == 5 * i + j - 1
    assert index.valid == sympy.And(sympy.Ge(j, 1), sympy.Ge(5, j))
    assert compiled(index.render("python"))(1, 3) == (7, True)
    assert compiled(index.render("python"))(1, 6)[1] is False


def test_constant_parts_are_still_sympy():
    real, blank = vs.View.contiguous(5)[3].index(), vs.View.contiguous(5).pad([(1, 0)])[0].index()
    assert (real.variables, real.offset.subs({}), real.valid, blank.valid) == ((), 3, sympy.true, sympy.false)


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("shape", [(2, 3, 9, 8), (N, 3, H, W)], ids=["concrete", "symbolic"])
def test_windows_over_padding_divide_no_index(shape, step):
    view = vs.View.contiguous(shape).pad([(0, 0), (0, 0), (1, 1), (1, 1)]).window(3, axis=(2, 3), step=step)
    index = view.permute((0, 2, 3, 1, 4, 5)).index()
    divisions = index.offset.atoms(vs.floordiv, vs.mod) | index.valid.atoms(vs.floordiv, vs.mod)
    assert not any(division.has(*index.variables) for division in divisions)
    assert len(index.valid.args) <= 4


def test_params_set_the_signature():
    index = vs.View.contiguous((N, H, W)).index()
    assert list(inspect.signature(compiled(index.render("python"))).parameters) == ["i0", "i1", "i2", "H", "N", "W"]
    assert compiled(index.render("python", "at", params=[W, "H", "spare"]), "at")(1, 2, 3, 10, 5, 0) == (73, True)
    with pytest.raises(vs.BindError, match="leave out H"):
        index.render("python", params=[W])
    with pytest.raises(vs.BindError, match="repeat"):
        index.render("python", params=[W, H, W])


@pytest.mark.parametrize("name", ["lambda", "i0", "t0", "p0", "min", "offset", "a b", "ﬁ", "x): raise SystemExit #"])
def test_a_dims_name_is_never_code(name):
    view = vs.View.contiguous((vs.dim(name), vs.dim("fi"))).T.reshape(-1)[:5]
    values = {name: 3, "fi": 4}
    assert_same(chains.run_rendered(view, (5,), values), np.array([0, 4, 8, 1, 5], np.int64))


@pytest.mark.parametrize("arguments", [("fortran",), ("python", "f(): pass\ndef g"), ("python", "def")])
def test_bad_render_arguments(arguments):
    with pytest.raises(vs.ShapeError):
        vs.View.contiguous(3).index().render(*arguments)


def test_an_empty_lower_block_divides_nothing_by_zero():
    n = vs.dim("n", min=0)
    view = vs.View.contiguous((n, 3)).T.reshape(-1).pad([(1, 1)])
    assert chains.run_rendered(view, (2,), {"n": 0}).tolist() == [-1, -1]


def test_a_deep_stack_renders_in_linear_space():
    view, cells = vs.View.contiguous(210), np.arange(210, dtype=np.int64)
    for rows in [2, 3, 5, 7] * 16:
        view, cells = view.reshape((rows, -1)).T.flip(0), cells.reshape(rows, -1).T[::-1]
    assert len(view.index().render("python")) < 20_000
    assert_same(chains.run_rendered(view, cells.shape), cells)


def test_tiled_loop_variables_remove_the_divisions():
    tile, lane, row = vs.dim("tile", min=0, max=3), vs.dim("lane", min=0, max=5), vs.dim("row", min=0, max=N - 1)
    view = vs.View.contiguous((N, 6, 4)).permute((0, 2, 1)).reshape((N, 24))
    index = view.index((row, 6 * tile + lane))
    assert (index.variables, index.valid) == ((row, lane, tile), sympy.true)
    assert (index.offset, index.coordinates) == (24 * row + 4 * lane + tile, (row, lane, tile))
    assert compiled(index.render("python"))(1, 5, 2, 9) == (46, True)
    assert compiled(index.render("python", params=[tile, lane]))(1, 2, 5) == (46, True)


def test_a_tile_that_overshoots_is_not_valid():
    tile, lane = vs.dim("tile", min=0), vs.dim("lane", min=0, max=3)
    function = compiled(vs.View.contiguous((N,)).flip(0).index([4 * tile + lane - 1]).render("python"))
    offset, valid = function(np.arange(4), np.arange(2)[:, None], 5)
    assert np.where(valid, offset, -1).tolist() == [[-1, 4, 3, 2], [1, 0, -1, -1]]
    assert vs.View.contiguous((3, 4)).index((1, 2)).offset == 6
    assert vs.View.contiguous((3, 4)).index((1, 4)).valid == sympy.false
    with pytest.raises(vs.ShapeError, match="1 indices do not fit 2 axes"):
        vs.View.contiguous((3, 4)).index((lane,))


def test_a_deep_padded_stack_renders_and_refuses_an_exponential_sympy_tree():
    view, cells = vs.View.contiguous(44100), np.arange(44100, dtype=np.int64)
    for rows in [150, 196, 210, 315] * 16:
        view = view.reshape((rows, -1)).pad([(0, 0), (1, -1)]).T
        cells = np.pad(cells.reshape(rows, -1)[:, :-1], [(0, 0), (1, 0)], constant_values=-1).T
    assert (cells >= 0).any()
    assert_same(chains.run_rendered(view, cells.shape), cells)
    with pytest.raises(vs.LimitError, match="use steps or render"):
        _ = view.index().valid


def test_symbolic_im2col_needs_four_divisions():
    steps = vs.im2col((N, 3, H, W), 3, padding=1).index().steps
    assert sum(step.op in ("floordiv", "mod") for step in steps) == 4


def test_the_callers_own_arithmetic_keeps_its_meaning():
    a, d = vs.dim("a", min=0, max=3), vs.dim("d", min=-3, max=3)
    index = vs.View.contiguous((8, 5)).T.reshape(-1).index([vs.floordiv(a, d) + vs.mod(a, d) + sympy.Min(a, 2) + 10])
    tops, bottoms = np.arange(4)[:, None], np.array([-3, -2, -1, 1, 2, 3])
    offset, valid = compiled(index.render("python"))(tops, bottoms)
    cells = tops // bottoms + tops % bottoms + np.minimum(tops, 2) + 10
    assert np.all(valid)
    assert (offset == np.arange(40).reshape(8, 5).T.reshape(-1)[cells]).all()


def test_values_stay_small_down_a_deep_stack():
    view = vs.View.contiguous((1000, 1001))
    for k in range(24):
        view = view.T.reshape((1000, 1001)).flip(k % 2)
    assert max(max(-step.low, step.high) for step in view.index().steps) < 2**40


def test_steps_have_distinct_names():
    names = [step.name for step in vs.View.contiguous((vs.dim("offset"), vs.dim("t0"), 2)).index().steps]
    assert len(set(names)) == len(names)
