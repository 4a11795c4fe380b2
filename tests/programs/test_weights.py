"""Weights are held once."""

import gc
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests.support import drawn
from viewstack.programs import compiling


def integers(rng, *shape):
    return rng.integers(-3, 4, shape).astype("f4")


@contextmanager
def held_arrays():
    """A function that gives the bytes of the arrays that were made in the block, and are still held."""

    def held():
        gc.collect()
        traces = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)])
        return sum(trace.size for trace in traces.traces)

    tracemalloc.start()
    try:
        yield held
    finally:
        tracemalloc.stop()


def test_sizes_traces_threads_and_programs_share_one_copy(rng, tmp_path):
    first, second = integers(rng, 700, 1000), integers(rng, 900, 1000)

    def network(x):
        return np.maximum(x @ first, 0) @ second.T

    with held_arrays() as held:
        compiled, exported = vs.jit(network), vs.export(network, vs.Input((vs.dim("n"), 700)))
        exported.save(tmp_path / "a.program")
        calls = [compiled, exported, vs.Program.load(tmp_path / "a.program")]

        def check(rows):
            x = np.ones((rows, 700), "f4")
            return all(np.array_equal(call(x), network(x)) for call in calls)

        with ThreadPoolExecutor(3) as pool:
            assert all(pool.map(check, (1, 2, 5, 12, 40)))
        exported.save(tmp_path / "b.program")
        assert 1 <= held() / (first.nbytes + second.nbytes) < 1.15
        assert (tmp_path / "a.program").read_bytes() == (tmp_path / "b.program").read_bytes()
        del compiled, exported, calls[:]
        assert held() < first.nbytes / 4


def test_a_changed_weight_is_followed_and_spoils_no_other_program(rng):
    weights, x = integers(rng, 300, 300), integers(rng, 4, 300)
    compiled, frozen, before = vs.jit(lambda x: x @ weights), vs.export(lambda x: x @ weights, x), x @ weights
    np.testing.assert_array_equal(compiled(x), frozen(x))
    weights[7, 9] += 1
    np.testing.assert_array_equal(compiled(x), x @ weights)
    np.testing.assert_array_equal(frozen(x), before)


def test_old_traces_give_up_their_weights(rng, monkeypatch):
    monkeypatch.setattr(compiling, "_OLD_BYTES", 0)
    weights = integers(rng, 600, 600)
    compiled = vs.jit(lambda x: x @ weights)
    with held_arrays() as held:
        for rows in range(10, 20):
            weights[0, 0] += 1
            np.testing.assert_array_equal(compiled(x := np.ones((rows, 600), "f4")), x @ weights)
        assert 3 < held() / weights.nbytes < 4.5


@settings(max_examples=25)
@given(drawn.randoms)
def test_packed_weights_give_back_every_bit(rnd):
    rng = np.random.default_rng(rnd.getrandbits(32))
    shape = rnd.choice([(rnd.randint(290, 330), rnd.randint(500, 530)), (rnd.randint(90, 110), 160, 3, 3)])
    weights = rng.integers(0, 2**32, shape, "u4").view("f4")
    if weights.ndim == 4:
        x, function = np.ones((1, 5, 5, 160), "f4"), lambda x: vs.conv(x, weights, channels_last=True)
    else:
        transposes, step = rnd.random() < 0.5, rnd.choice([1, -1])
        x = np.ones((rnd.choice([1, 9]), shape[transposes]), "f4")

        def function(x):
            held = np.broadcast_arrays(x[:1, :1], weights)[1][::step]
            return x @ (held.T if transposes else held)

    program = vs.export(function, x)
    stored, (constant,) = pickle.dumps(program), program._data.constants
    assert constant.cells() is constant.cells()
    program(x)
    assert constant.cells() is not constant.cells()
    assert pickle.dumps(program) == stored


@pytest.mark.parametrize("columns", [500, 512, 545])
def test_one_row_has_the_bits_that_it_has_among_many(columns, rng):
    weights, x = rng.standard_normal((600, columns), "f4"), rng.standard_normal((40, 600), "f4")
    program = vs.export(lambda x: x @ weights, vs.Input((vs.dim("n"), 600)))
    whole = program(x)
    np.testing.assert_allclose(whole, x.astype("f8") @ weights, atol=1e-3)
    for rows in range(1, 20):
        np.testing.assert_array_equal(program(x[:rows], threads=1 + rows % 2), whole[:rows])
