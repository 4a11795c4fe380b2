import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests.support import drawn
from tests.support.op_checks import check_winograd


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


@pytest.mark.parametrize("last", [False, True])
def test_auto_is_winograd_where_that_gains_and_otherwise_direct(rng, last):
    x, w = rng.standard_normal((2, 32, 32, 32), np.float32), rng.standard_normal((21, 32, 5, 5), np.float32)
    for side, stride, chosen in ((3, 1, "winograd"), (3, 2, "direct"), (5, 1, "direct")):
        options = {"w": w[..., :side, :side], "stride": stride, "channels_last": last}
        expected = vs.conv(x, algorithm=chosen, **options)
        np.testing.assert_array_equal(vs.conv(x, algorithm="auto", **options), expected)
        np.testing.assert_array_equal(vs.Conv(algorithm="auto", **options)(x), expected)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 3e38])
@pytest.mark.parametrize("where", ["x", "w", "bias"])
def test_auto_has_the_non_finite_results_of_direct(rng, value, where):
    shapes = {"x": (1, 20, 47, 47), "w": (21, 20, 3, 3), "bias": (21,)}
    for cell in (0, 17, -1):
        arrays = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
        assert (vs.conv(**arrays, padding=1, algorithm="auto") != vs.conv(**arrays, padding=1)).any()
        arrays[where].flat[cell] = value
        auto, direct = (vs.conv(**arrays, padding=1, algorithm=algorithm) for algorithm in ("auto", "direct"))
        np.testing.assert_array_equal(*(np.where(np.isfinite(y), 0, y) for y in (auto, direct)))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1.5e34), ("f2", 1820)])
def test_auto_is_direct_near_overflow(rng, threads, dtype, scale):
    x, w = rng.random((1, 16, 14, 14), "f4") * np.float32(scale), rng.random((128, 16, 3, 3), "f4")
    auto, direct = (vs.Conv(w, algorithm=name, dtype=dtype, threads=threads)(x) for name in ("auto", "direct"))
    np.testing.assert_array_equal(auto, direct)
