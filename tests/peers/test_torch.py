import json
from pathlib import Path

import numpy as np
import pytest
import torch

import viewstack as vs
from tests.chains import assert_same

LAYERS = json.loads((Path(__file__).parents[2] / "benchmarks" / "layers.json").read_text())


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer["name"])
def test_benchmark_layers_match(layer, rng):
    x, w, bias = (rng.standard_normal(shape, np.float32) for shape in (layer["x"], layer["w"], layer["w"][0]))
    options = {key: value for key, value in layer.items() if key not in ("name", "x", "w")}
    function = getattr(torch.nn.functional, f"conv{x.ndim - 2}d")
    expected = function(*map(torch.from_numpy, (x, w, bias)), **options).numpy()
    for actual in (vs.conv(x, w, bias, **options), vs.Conv(w, bias, **options)(x)):
        np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max(), strict=True)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("padding", ["same", "valid", (2, 1)])
def test_padding_matches(mode, padding):
    torch.manual_seed(0)
    options = {"padding": padding, "padding_mode": mode, "dilation": (1, 2), "groups": 2}
    layer, x = torch.nn.Conv2d(4, 6, (4, 3), **options).double(), torch.randn(2, 4, 9, 8).double()
    actual = vs.conv(x, layer.weight.detach(), layer.bias.detach(), **options)
    np.testing.assert_allclose(actual, layer(x).detach().numpy(), atol=1e-12, strict=True)


def test_im2col_is_unfold():
    x, options = (
        torch.arange(2 * 3 * 7 * 8).reshape(2, 3, 7, 8).double(),
        {"stride": (2, 1), "padding": 1, "dilation": 2},
    )
    expected = torch.nn.functional.unfold(x, (3, 2), **options).transpose(1, 2).reshape(-1, 18)
    assert_same(vs.gather(x, vs.im2col(x.shape, (3, 2), **options)), expected.numpy())


@pytest.mark.parametrize(("op", "arguments"), [("unsqueeze", (-1,)), ("unsqueeze", (1,)), ("narrow", (-1, -3, 2))])
def test_ops_named_after_pytorchs(op, arguments):
    expected = getattr(torch.arange(24).reshape(2, 3, 4), op)(*arguments).numpy()
    assert_same(vs.offsets(getattr(vs.View.contiguous((2, 3, 4)), op)(*arguments)), expected)
