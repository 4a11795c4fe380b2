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
