import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests.support import drawn
from tests.support.chains import assert_same
from tests.support.memory import traced_once_compiled
from tests.support.op_checks import check_views
from tests.support.reference import whole_numbers
from tests.support.schedulers import Recording, count_tiles
from viewstack.backends.cpu.executable import InProcess


@settings(max_examples=300)
@given(drawn.randoms)
def test_any_view_contracts(rnd):
    check_views(rnd)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("spec", "left", "right"),
    [
        ("mk,kf->mf", (1100, 1300), (1300, 131)),
        ("mk,kf->fm", (131, 700), (700, 1100)),
        ("mk,kf", (5, 6), (6, 7)),
        (" b i j , b k j -> b k i ", (700, 5, 9), (700, 3, 9)),
        ("...ij,...jk->...ik", (2, 1, 3, 4), (5, 4, 6)),
        ("i...,i...", (3, 2), (3, 2)),
        ("i,i->", (5000,), (5000,)),
        ("i,i->i", (50000,), (50000,)),
        ("i,j", (40,), (900,)),
        ("ii,ij->j", (6, 6), (6, 2)),
        ("ij,kl->k", (3, 4), (5, 6)),
        ("aB,Bc", (2, 1), (3, 4)),
        (",->", (), ()),
        ("mk,kf->mf", (3, 0), (0, 4)),
        ("mk,kf->mf", (0, 3), (3, 4)),
    ],
)
def test_specs_mean_what_they_do_in_numpy(rng, spec, left, right, dtype):
    a, b = whole_numbers(rng, left, dtype), whole_numbers(rng, right, dtype)
    assert_same(vs.einsum(spec, a, b), np.asarray(np.einsum(spec, a, b, optimize=True)))


def test_a_long_float32_sum_stays_accurate(rng):
    a = rng.random(2_000_000, np.float32)
    np.testing.assert_allclose(vs.einsum("i,i", a, a), a.astype(np.float64) @ a, rtol=1e-5)


@pytest.mark.parametrize(
    ("left", "right", "asked", "result"),
    [("u2", "f4", None, "f4"), ("?", "i1", None, "i8"), ("i4", "f4", None, "f8"), ("f8", "f8", "f2", "f2")],
)
def test_result_dtypes(left, right, asked, result):
    assert_same(vs.einsum("i,i", np.ones(5, left), np.ones(5, right), dtype=asked), np.array(5, result))


def test_each_operand_binds_its_own_symbols(rng):
    n, step = vs.dim("n"), vs.dim("step")
    a, b, view = whole_numbers(rng, 9), whole_numbers(rng, 4), vs.View.contiguous((n,))
    result = vs.einsum("i,j", vs.lazy(a, view[::step]), vs.lazy(b, view), bindings={"step": 2})
    assert_same(result, np.outer(a[::2], b))
    with pytest.raises(vs.BindError, match="no value for step"):
        vs.einsum("i,j", vs.lazy(a, view[::step]), b)
    with pytest.raises(vs.BindError, match="no symbol is named 'stop'"):
        vs.einsum("i,j", a, vs.lazy(b, view), bindings={"stop": 1})


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("ij,jk->ik", "label 'j' has both sizes 3 and 4"),
        ("ii,jk", "label 'i' has both sizes 2 and 3"),
        ("ij->i", "not a spec for two operands"),
        ("i1,jk", "not a spec for two operands"),
        ("ijk,kl", "'ijk' do not fit an operand with 2 axes"),
        ("ij,kl->z", "label 'z' must be in an operand"),
        ("ij,kl->ii", "only once"),
        ("...j,kl->j", "needs '...'"),
    ],
)
def test_bad_specs_name_their_cause(spec, message):
    with pytest.raises(vs.ShapeError, match=message):
        vs.einsum(spec, np.ones((2, 3)), np.ones((4, 5)))


def test_complex_numbers_are_refused():
    with pytest.raises(vs.ShapeError, match="real numbers, not complex128"):
        vs.einsum("i,i", np.ones(2, complex), np.ones(2))


@pytest.mark.parametrize(
    ("spec", "shape"), [("ij,ij->ij", (700, 701)), ("bi,bi->b", (200_001, 3)), ("bij,bjk->bik", (50_001, 3, 3))]
)
def test_a_long_batch_makes_few_tiles(rng, spec, shape):
    a, b, scheduler = whole_numbers(rng, shape), whole_numbers(rng, shape), Recording()
    assert_same(vs.einsum(spec, a, b, executor=InProcess(scheduler)), np.einsum(spec, a, b))
    assert 0 < sum(map(count_tiles, scheduler.groups)) < 500


@settings(max_examples=150)
@given(drawn.randoms)
def test_any_number_of_operands(rnd):
    rng, sizes = np.random.default_rng(0), {label: rnd.choice([0, *[1, 2, 3, 17] * 9]) for label in "abcde"}
    terms = ["".join(rnd.choices("abcde", k=rnd.randint(0, 3))) for _ in range(rnd.choice([1, 1, 3, 4, 6]))]
    used = sorted(set("".join(terms)))
    spec = ",".join(terms) + rnd.choice(["", "->" + "".join(rnd.sample(used, rnd.randint(0, len(used))))])
    arrays = [whole_numbers(rng, [sizes[label] for label in term], "f8") for term in terms]
    assert_same(vs.einsum(spec, *arrays), np.asarray(np.einsum(spec, *arrays)), spec)


def test_the_first_two_operands_have_names():
    a, b = np.arange(3.0), np.ones(3)
    assert vs.einsum("i,j->i", a, b=b).tolist() == vs.einsum(spec="i,j->i", b=b, a=a).tolist() == [0, 3, 6]
    with pytest.raises(TypeError, match="operand 0"):
        vs.einsum("i,j", b, a=a)


def test_three_operands_store_no_windows():
    x = np.ones((300, 300), "f4")
    windows = vs.lazy(x).window(15, axis=(0, 1))
    y, peak = traced_once_compiled(lambda: vs.einsum("hwij,hwij,ij->hw", windows, windows, np.ones((15, 15), "f4")))
    assert (y.min(), y.max(), peak < windows.size) == (225, 225, True)
