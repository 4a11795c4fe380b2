"""Symbolic results that should be as simple as concrete ones, and their sympy forms in C and in Python."""

import ctypes
import random

import numpy as np
import pytest
import sympy
from sympy.printing.c import C99CodePrinter

import viewstack as vs
from tests.support import chains, drawn, lifted
from tests.support.chains import assert_same, walk_blocks
from tests.support.programs import compile_c, needs_cc
from viewstack import View

B, C, H, W = map(vs.dim, "BCHW")


@pytest.mark.parametrize("options", [{}, {"multiple_of": 7}, {"min": 0}, {"min": 9}])
def test_rolls_cancel_and_add_up(options):
    image = View.contiguous((vs.dim("H", **options), vs.dim("W", **options)))
    assert image.roll((-3, -3), (0, 1)).roll((3, 3), (0, 1)).simplify() == image
    rolled = image
    for _ in range(20):
        rolled = rolled.roll(1, 0).flip(1).roll(2, 1).flip(1)
    assert len(rolled.simplify().blocks) == 2
    assert_same(
        walk_blocks(rolled.simplify().bind(H=14, W=21)), np.roll(np.arange(294).reshape(14, 21), (20, -40), (0, 1))
    )


@pytest.mark.parametrize("size", [H, 1009])
def test_a_loop_of_rolls_meets_no_limit(size):
    view = View.contiguous(size)
    for _ in range(300):
        view = view.roll(1, 0)
    assert view.simplify().blocks == View.contiguous(size).roll(300, 0).blocks


def test_guards_give_swins_partition_an_inverse():
    view = (
        View.contiguous((B, H, W, C)).reshape(B, H // 7, 7, W // 7, 7, C).permute(0, 1, 3, 2, 4, 5).reshape(-1, 49, C)
    )
    inverse, values = view.invert(), {"B": 2, "C": 3, "H": 14, "W": 21}
    assert (inverse.shape, inverse.source_shape, inverse.guards) == (view.source_shape, view.shape, view.guards)
    assert view.then(inverse).is_contiguous
    assert_same(
        walk_blocks(inverse.bind(values)), np.argsort(walk_blocks(view.bind(values)).ravel()).reshape(2, 14, 21, 3)
    )


def test_cropping_the_padded_windows_leaves_no_test():
    assert View.contiguous(H).pad([(1, 1)]).window(3, axis=0)[1:-1].index().valid is sympy.true


def test_an_empty_axis_with_symbolic_pads_has_no_real_cell():
    pad, size = vs.dim("pad", min=-1), vs.dim("size", min=0)
    view = View.contiguous(2, H).pad([(0, 1), (-1, pad)]).expand(3, 0).reshape(size)
    assert len(view.simplify().blocks) == 1
    assert view.index().offset == 0
    assert view.windows() is None
    assert view.is_disjoint()
    assert view.bind(H=2, pad=-1, size=0).shape == (0,)


def test_an_axis_that_only_a_guard_empties_reads_no_cell_twice():
    n = vs.dim("n", min=0)
    view = View.contiguous(H, W, 0).expand(H, n + 1, n).dilate(C, axis=0).roll(5, axis=1)
    view = view.pad([(1, n), (1, W), (0, 0)]).permute(2, 0, 1)
    assert view.is_disjoint()
    assert view.invert().bind(H=3, W=1, C=2, n=0).shape == (3, 1, 0)


def test_repeated_slices_do_not_grow():
    view = halved = View.contiguous(H)
    for k in range(1, 41):
        view = view[1:-1]
        assert view.shape == (sympy.Max(0, H - 2 * k),)
    for _ in range(12):
        halved = halved[1:-1:2]
    assert len(str(halved.shape)) < 600


@pytest.mark.parametrize("path", chains.CORPUS, ids=lambda path: path.stem)
def test_lifted_chains_simplify_to_the_same_offsets(path):
    """These have the guards of real reshapes, which drawn chains seldom do."""
    corpus = [chain for chain in chains.read(path) if not chain.get("refuse")]
    for chain in random.Random(0).sample(corpus, min(len(corpus), 50)):
        view = lifted.with_dims(chain, lifted.large_shapes(chain)[0])
        values = {own.name: chain["shape"][int(own.name[1:])] for own in view.free_symbols}
        expected = walk_blocks(chains.build(chain))
        assert_same(walk_blocks(view.simplify().bind(values)), expected, chain)
        assert not expected.size or (chains.run_rendered(view, expected.shape, values) == expected).all(), chain


def sympy_cases():
    """Indexes, with their symbols, values for those, and the offset there. One has offsets that no double holds."""
    rnd, side = random.Random(0), 2**30 + 3
    square = View.contiguous((H, H, H // 2**29)).T[:, 1:-1].reshape(-1).flip(0).roll(-5, 0)
    yield square.index(), [H], (7, side), square.bind(H=side).offset_at(7)
    for _ in range(80):
        view, values, expected = drawn.symbolic_case(rnd)
        symbols, index = sorted(view.free_symbols, key=str), view.index()
        for cell in rnd.sample(list(np.ndindex(expected.shape)), min(expected.size, 3)):
            yield index, symbols, (*cell, *(values[own.name] for own in symbols)), expected[cell]


@pytest.mark.parametrize("modules", [None, "numpy", "math"])
def test_lambdify_is_exact(modules):
    for index, symbols, point, expected in sympy_cases():
        offset, valid = sympy.lambdify([*index.variables, *symbols], [index.offset, index.valid], modules)(*point)
        assert isinstance(offset, int | np.integer)
        assert (offset if valid else -1) == expected


@needs_cc
def test_ccode_is_exact(tmp_path):
    cases, source = list(sympy_cases()), "#include <stdbool.h>\n#include <stdint.h>\n"
    for k, (index, symbols, _, _) in enumerate(cases):
        parameters = ", ".join(f"int64_t {own}" for own in (*index.variables, *symbols)) or "void"
        source += (
            f"int64_t f{k}({parameters}) {{ return {sympy.ccode(index.valid)} ? {sympy.ccode(index.offset)} : -1; }}\n"
        )
    library = compile_c(source, tmp_path, "-Wno-unused-parameter", "-Wfloat-conversion", "-Wno-tautological-compare")
    for k, (_, _, point, expected) in enumerate(cases):
        function = library[f"f{k}"]
        function.restype = ctypes.c_int64
        assert function(*map(ctypes.c_int64, point)) == expected


def test_other_expressions_and_printers_are_left_alone():
    class Own(C99CodePrinter):
        def _print_floordiv(self, value):
            return "own"

    x, half = sympy.Symbol("x", integer=True), vs.floordiv(H, 2)
    assert sympy.ccode(sympy.Max(x, 0) + x**2) == "pow(x, 2) + fmax(0, x)"
    assert sympy.ccode(sympy.sqrt(H)) == "sqrt(H)"
    assert Own().doprint(half) == "own"
    assert sympy.ccode(half, user_functions={"floordiv": "fdiv"}) == "fdiv(H, 2)"
    assert sympy.cxxcode(half) == "(H / 2)"
    assert "fmax" not in sympy.ccode(vs.mod(sympy.Max(x, 0), 3))
