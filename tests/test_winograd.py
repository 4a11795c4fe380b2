import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests import drawn, reference
from tests.chains import assert_same
from tests.test_conv import NUMPY_MODES, PLAIN


def check_winograd(rnd, executor=None, relay=reference.relaid):
    rng = np.random.default_rng(rnd.getrandbits(32))
    groups, channels, filters = rnd.choice([1, 1, 2]), rnd.choice([3, 16, 17, 70]), rnd.choice([16, 21, 64, 70])
    padding, mode = (
        [(rnd.randint(0, 2), rnd.randint(0, 2)) for _ in range(2)],
        rnd.choice(["zeros"] * 4 + [*NUMPY_MODES]),
    )
    sizes = [max(3 - sum(p), 1 if mode == "zeros" else 3) + rnd.choice([0, 1, rnd.randint(0, 40)]) for p in padding]
    dtype, last = rnd.choice([np.float32, np.float64]), rnd.random() < 0.3
    x = reference.whole_numbers(rng, (rnd.randint(1, 3), groups * channels, *sizes), rnd.choice([dtype, np.int16]))
    w = rng.standard_normal((groups * filters, channels, 3, 3), dtype)
    bias = rnd.choice([None, rng.standard_normal(groups * filters, dtype)])
    expected = reference.conv(x, w, bias, **PLAIN | {"padding": padding}, groups=groups, mode=NUMPY_MODES[mode])
    if last:
        x, expected = np.moveaxis(x, 1, -1).copy(), np.moveaxis(expected, 1, -1)
    options = {"padding": padding, "padding_mode": mode, "groups": groups, "channels_last": last, "executor": executor}
    y = vs.conv(relay(rnd, x), relay(rnd, w), bias, algorithm="winograd", threads=1, **options)
    np.testing.assert_allclose(y, expected, rtol=0, atol=100 * np.finfo(dtype).eps * np.abs(expected).max())
    out = relay(rnd, np.zeros_like(y))
    vs.Conv(w, bias, algorithm="winograd", threads=rnd.randint(2, 5), dtype=out.dtype, **options)(x, out=out)
    assert_same(out.astype(dtype), y)


@settings(max_examples=60)
@given(drawn.randoms)
def test_random_layers_are_close_to_numpy(rnd):
    check_winograd(rnd)


@settings(max_examples=5)
@given(rnd=drawn.randoms)
def test_in_the_executor(worker, rnd):
    check_winograd(rnd, worker)


@pytest.mark.parametrize(("channels", "rounds_differently"), [(16, True), (15, False)])
def test_a_layer_with_few_channels_runs_direct(rng, channels, rounds_differently):
    x, w = rng.standard_normal((1, channels, 20, 20), np.float32), rng.standard_normal((32, channels, 3, 3), np.float32)
    assert (vs.conv(x, w, algorithm="winograd") != vs.conv(x, w)).any() == rounds_differently
