"""The steps that a function repeats are one loop, on every back end and in a file."""

import pickle
import random
import sys
from dataclasses import replace
from pathlib import Path

import dask.array as da
import numpy as np
import pytest

import viewstack as vs
from tests.support import native
from tests.support.memory import traced_once_compiled
from tests.support.numpy_functions import assert_lawful
from tests.support.programs import needs_cc
from tests.support.writing_functions import draw_function, exported
from viewstack.backends.dispatch import run_graph
from viewstack.graph.checks import check_structure
from viewstack.graph.nodes import Graph, Node, Operand, TimeLoop
from viewstack.graph.time_loops import row_of
from viewstack.views.construct import whole
from viewstack.views.view import stack_of

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
from whole_programs import PROGRAMS

U = np.random.default_rng(0).random((12, 17))
FORCING = np.sin(np.arange(1000))


def wave(u, steps, forcing=FORCING):
    """It carries two versions, slices a table and a number, and stacks a result."""
    before, heard = u.copy(), np.zeros_like(u, shape=(steps, u.shape[1]))
    for step in range(steps):
        after = np.zeros_like(u)
        after[1:-1] = 2 * u[1:-1] - before[1:-1] + 0.3 * (u[2:] + u[:-2] - 2 * u[1:-1])
        after[1] += forcing[step] * u[2] * 0.01 + 1 / (step + 2.5)
        heard[step] = after[-2]
        before, u = u, after
    return u, heard


def nested(u):
    for _ in range(12):
        p = u * 0.5
        for _ in range(60):
            p[1:-1] = (p[2:] + p[:-2] + u[1:-1]) / 3
        u = u + np.roll(p, 1, 1) * 0.1
    return u


def sweeps(u):
    forwards, backwards = np.zeros_like(u), np.zeros_like(u)
    for j in range(1, u.shape[1]):
        forwards[:, j] = u[:, j] + 0.5 * forwards[:, j - 1]
    for j in reversed(range(u.shape[1] - 1)):
        backwards[:, j] = forwards[:, j] - 0.25 * backwards[:, j + 1]
    return backwards


def pixels(u):
    out = np.empty_like(u, shape=(10, 15))
    for i in range(10):
        for j in range(15):
            out[i : i + 1, j] = (u[i : i + 3, j : j + 3] ** 2).max()
    return out


def assert_same(found, expected):
    for array, wanted in zip(*((x if isinstance(x, tuple) else (x,)) for x in (found, expected)), strict=True):
        assert_lawful(array, wanted)


@pytest.mark.parametrize(
    ("function", "u"), [(lambda u: wave(u, 1000), U), (nested, U), (sweeps, np.tile(U, 20)), (pixels, U)]
)
def test_a_loop_has_few_kernels(function, u):
    program = pickle.loads(pickle.dumps(vs.export(function, u)))
    assert " turns, between which " in str(program)
    assert "for step0 in range(" in program.loops()
    assert len(program._data.graph.nodes) < 80
    for layout in (u, np.asfortranarray(u)):
        assert_same(program(layout), function(layout))


def test_memory_does_not_grow_with_the_steps():
    u = np.ones((300, 300))
    compiled = vs.jit(lambda u, steps: wave(u, steps)[0])
    few, many = (traced_once_compiled(lambda steps=steps: compiled(u, steps))[1] for steps in (50, 1000))
    assert many < 1.1 * few < 12 * u.nbytes


def test_an_argument_is_sliced_where_it_lies():
    def driven(u, forcing):
        for step in range(len(forcing)):
            u = np.roll(u, 1) * 0.5 + forcing[step]
        return u

    u, forcing, compiled = np.ones(5000), np.random.default_rng(0).random((400, 5000)), vs.jit(driven)
    found, peak = traced_once_compiled(lambda: compiled(u, forcing))
    assert_lawful(found, driven(u, forcing))
    assert peak < forcing.nbytes / 10


def test_the_taps_of_a_filter_stay_fused():
    def blurred(u):
        return sum(u[i : i + 2, j : j + 7] * (i + j + 2) for i in range(11) for j in range(11))

    assert not vs.export(blurred, U)._data.graph.time_loops


def test_every_back_end_runs_a_loop(worker):
    def function(u):
        return wave(np.cumsum(u, 0), 20)

    program = vs.export(function, vs.Input((vs.dim("H", min=4), vs.dim("W")), "f8"))
    assert program._data.graph.time_loops
    u = np.round(U * 8)
    assert_same(program(u[:5, :1]), function(u[:5, :1]))
    assert_same(program(u, executor=worker), function(u))
    assert_same(tuple(x.compute(scheduler="sync") for x in program(da.from_array(u, (12, 9)))), function(u))
    assert_same(vs.jit(lambda u: program(u)[1] + 1)(u), function(u)[1] + 1)


@needs_cc
@pytest.mark.skipif(sys.platform != "linux", reason="a library is for Linux")
def test_a_built_library_runs_loops_scans_and_writes(tmp_path):
    program = vs.export(lambda u: wave(np.cumsum(u, 1), 30), vs.Input((vs.dim("H", min=4), 17), "f8"))
    functions = [draw_function(random.Random(seed)) for seed in range(300, 312)]
    drawn = [(function, exported(random.Random(1), function)) for function in functions]
    drawn = [(function, program) for function, program in drawn if program is not None]
    with native.driving([program, *(program for _, program in drawn)], tmp_path) as driver:
        for rows in (4, 12, 300):
            assert driver.check(0, {"H": rows}, [np.resize(U, (rows, 17))], threads=2)
        for number, (function, other) in enumerate(drawn, 1):
            sizes = {name: int(name[1:]) for name in native.dims_of(other)}
            driver.check(number, sizes, function.arrays, note=function)


@pytest.mark.parametrize(
    "damage",
    [
        lambda loop: loop._replace(turns=loop.turns + 1),
        lambda loop: loop._replace(last=loop.entering[0]),
        lambda loop: loop._replace(last=10**6),
        lambda loop: loop._replace(turns=2**62, sliced=(), stacked=()),
        lambda loop: loop._replace(carried=(), sliced=()),
        lambda loop: loop._replace(carried=((loop.carried[0][0], loop.stacked[0]),)),
        lambda loop: loop._replace(carried=(*loop.carried, loop.carried[0][::-1])),
        lambda loop: loop._replace(sliced=(*loop.sliced, loop.carried[0][0]), carried=loop.carried[1:]),
        lambda loop: loop._replace(stacked=(loop.rings[0][-1],), carried=()),
        lambda loop: loop._replace(stacked=(0,)),
    ],
)
def test_a_loop_that_would_leave_its_buffers_is_refused(damage):
    graph = vs.export(lambda u: wave(u, 40), U)._data.graph
    check_structure(graph)
    with pytest.raises(vs.ViewError, match="time loop"):
        check_structure(replace(graph, time_loops=(damage(*graph.time_loops),)))


def test_an_inner_loop_slices_a_row_by_its_real_strides():
    def copy(target, source, view):
        labels = tuple(range(len(view.shape)))
        return Node(Operand(target, whole(view.shape), labels), U.dtype, (Operand(source, view, labels),))

    spread = stack_of(vs.View.contiguous(1, 1, 1).expand(2, 3, 4))
    nodes = copy(1, 0, spread), copy(2, 1, row_of(2, (3, 4))), copy(3, 2, row_of(3, (4,)))
    nodes += copy(4, 3, whole((4,))), copy(5, 4, whole((4,)))
    loops = TimeLoop(3, (), (3,), (), 4), TimeLoop(2, (), (2,), (), 4)
    graph = Graph((U.dtype,) * 6, 1, nodes, (5,), time_loops=loops)
    assert run_graph(graph, [U[:1, :1, None]], [None])[0].tolist() == [U[0, 0]] * 4


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_whole_program(name):
    function, draw = PROGRAMS[name]
    ours, theirs = (draw(np.random.default_rng(0), 0.1) for _ in range(2))
    results = [x if isinstance(x, tuple) else (x,) for x in (vs.jit(function)(*ours), function(*theirs))]
    for found, expected in zip((*results[0], *ours), (*results[1], *theirs), strict=True):
        if isinstance(expected, np.ndarray | np.generic):
            tolerance = 1e-4 if expected.dtype == np.float32 else 1e-9
            assert_lawful(found, expected, tolerance * np.nanmax(abs(expected)))
