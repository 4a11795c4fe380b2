"""The steps, and the C and CUDA source compiled and run, against the oracle."""

import ctypes
import operator
import random
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests import chains, drawn, oracle

needs_cc = pytest.mark.skipif(shutil.which("cc") is None, reason="no C compiler")

OPS = {name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "le")}
OPS |= {"and": operator.and_, "min": np.minimum, "max": np.maximum, "output": lambda value: value}


def check_steps(rnd):
    view, values, expected = drawn.symbolic_case(rnd)
    if not expected.size:
        return
    index = view.index()
    known = values | {v.name: grid for v, grid in zip(index.variables, np.indices(expected.shape), strict=True)}
    for name, op, args, low, high in index.steps:
        assert (name in known) == (op == "input")
        if op != "input":
            known[name] = OPS[op](*(known.get(arg, arg) for arg in args))
        assert low is None or low <= np.min(known[name])
        assert high is None or np.max(known[name]) <= high
    work = [step[1:3] for step in index.steps if step.op not in ("input", "output")]
    assert len(set(work)) == len(work)
    assert (np.where(known["valid"], known["offset"], -1) == expected).all()


@settings(max_examples=300)
@given(drawn.randoms)
def test_steps_compute_the_offsets_within_their_bounds(rnd):
    check_steps(rnd)


def compile_c(source, directory, *flags):
    (directory / "index.c").write_text(source)
    strict = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]
    subprocess.run(["cc", *strict, *flags, "-shared", "-fPIC", "index.c", "-o", "index.so"], cwd=directory, check=True)
    return ctypes.CDLL(str(directory / "index.so"))


def call(function, *numbers, more=()):
    function.restype = ctypes.c_int64
    return function(*map(ctypes.c_int64, numbers), *more)


@needs_cc
@pytest.mark.parametrize("language", ["c", "cuda"])
def test_compiled_source_matches_the_oracle(tmp_path, language):
    rnd = random.Random(language)
    corpus = [chain for path in chains.CORPUS for chain in chains.read(path) if not chain.get("refuse")]
    cases = [(chains.build(chain), {}, oracle.offsets(chain)) for chain in rnd.sample(corpus, 250)]
    cases += [drawn.symbolic_case(rnd) for _ in range(150)]
    indexes = [view.index() for view, _, _ in cases]
    source = "".join(
        index.render(language, f"f{k}") + index.render(language, f"g{k}", coordinates=True)
        for k, index in enumerate(indexes)
    )
    library = compile_c(source, tmp_path, "-D__device__=")
    for k, (view, values, expected) in enumerate(cases):
        shape, params = view.bind(values).source_shape, [values[name] for name in sorted(values)]
        for position in rnd.sample(range(expected.size), min(expected.size, 40)):
            point, cell = map(int, np.unravel_index(position, expected.shape)), expected.flat[position]
            arguments, coordinates = [*point, *params], (ctypes.c_int64 * len(shape))()
            assert call(library[f"f{k}"], *arguments) == cell
            assert call(library[f"g{k}"], *arguments, more=[coordinates]) == min(cell, 0)
            assert cell < 0 or tuple(coordinates) == np.unravel_index(cell, shape)


@needs_cc
def test_c_floors_negative_numerators_and_divisors(tmp_path):
    a, b = vs.dim("a", min=-9, max=9), vs.dim("b", min=-9, max=9)
    offset = 100 * (vs.floordiv(a, b) + 9) + 10 * vs.mod(a, 3) + vs.mod(a, b) + vs.floordiv(a, 4) + 20
    library = compile_c(vs.View.strided((), (), offset, 9999).index().render("c"), tmp_path)
    for x in range(-9, 10):
        for y in (-4, -1, 2, 7):
            assert call(library.view_index, x, y) == 100 * (x // y + 9) + 10 * (x % 3) + x % y + x // 4 + 20


@needs_cc
def test_c_is_exact_past_32_bits_and_takes_any_name(tmp_path):
    names = ["int", "int64_t", "INT64_MAX", "linux", "*/ x", "_Bool", "t0"]
    view = vs.View.contiguous((2**31, 2**30)).T.reshape(-1)[sum(vs.dim(name, min=0, max=9) for name in names) :]
    library = compile_c(view.index().render("C"), tmp_path, "-std=gnu11")
    assert call(library.view_index, 2**61 - 9, *[1] * 7) == 2**61 - 1 - 2**30


def test_a_quotient_and_its_remainder_share_one_division():
    index = vs.View.contiguous((3, 5, 7, 2)).permute((3, 1, 0, 2)).reshape(-1).index()
    assert [step.op for step in index.steps if step.op in ("floordiv", "mod")] == ["floordiv"] * 3


def test_division_is_native_where_the_numerator_cannot_be_negative():
    source = vs.im2col((2, 3, 9, 8), 3, 2, 1).flip().index().render("c")
    assert "/" in source
    assert "< 0" not in source


@pytest.mark.parametrize("language", ["c", "triton"])
@pytest.mark.parametrize("widths", [(8, 8), (0, 8)])
def test_a_value_past_63_bits_is_refused(language, widths):
    view = vs.View.strided((2,), (2**61,)).pad([widths])
    assert vs.offsets(view).max() == 2**61
    with pytest.raises(vs.LimitError, match="on the way to an offset"):
        view.index().render(language)
