import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings

import viewstack as vs
from tests.support import drawn
from tests.support.chains import assert_same
from tests.support.op_checks import draw_layer, draw_pool

LAYERS = json.loads((Path(__file__).parents[2] / "benchmarks" / "layers.json").read_text())


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer["name"])
def test_benchmark_layers_match(layer, rng):
    transposed = layer.get("transposed", False)
    x, w, bias = (rng.standard_normal(shape, np.float32) for shape in (layer["x"], layer["w"], layer["w"][transposed]))
    options = {key: value for key, value in layer.items() if key not in ("name", "x", "w", "transposed")}
    name = "conv_transpose" if transposed else "conv"
    function = getattr(torch.nn.functional, f"{name}{x.ndim - 2}d")
    expected = function(*map(torch.from_numpy, (x, w, bias)), **options).numpy()
    last = getattr(vs, name)(np.moveaxis(x, 1, -1).copy(), w, bias, channels_last=True, **options)
    layers = [] if transposed else [vs.Conv(w, bias, algorithm=own, **options)(x) for own in ("direct", "auto")]
    for actual in (getattr(vs, name)(x, w, bias, **options), np.moveaxis(last, -1, 1), *layers):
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


@settings(max_examples=100)
@given(drawn.randoms)
def test_conv_transpose_matches(rnd):
    x, w, bias, options = draw_layer(rnd)
    tensors = [None if array is None else torch.from_numpy(array).double() for array in (x, w, bias)]
    expected = getattr(torch.nn.functional, f"conv_transpose{x.ndim - 2}d")(*tensors, **options).numpy()
    assert_same(vs.conv_transpose(x, w, bias, dtype=float, **options), expected, options)


@settings(max_examples=200)
@given(drawn.randoms)
def test_pools_match(rnd):
    x, kernel, dilation, options = draw_pool(rnd, [1, 1, 2])
    for name, more in [("max_pool", {"dilation": dilation}), ("avg_pool", {"count_include_pad": rnd.random() < 0.5})]:
        expected = getattr(torch.nn.functional, f"{name}{x.ndim - 2}d")(torch.from_numpy(x), kernel, **options, **more)
        assert_same(getattr(vs, name)(x, kernel, **options, **more), expected.numpy(), (name, options, more))


def test_scatter_add_is_fold(rng):
    view, options = vs.im2col((1, 3, 7, 8), (3, 2), (2, 1), 1, 2), {"stride": (2, 1), "padding": 1, "dilation": 2}
    y = rng.integers(-9, 9, view.shape).astype(float)
    expected = torch.nn.functional.fold(torch.from_numpy(y.T.copy())[None], (7, 8), (3, 2), **options)
    assert_same(vs.scatter_add(y, view), expected.numpy())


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


def test_tensors_go_in_with_no_copy():
    x, out = torch.arange(6.0).reshape(2, 3), torch.empty(3, 2)
    moved = vs.lazy(x.T)
    x[0, 1] = 50
    assert np.asarray(moved).ctypes.data == x.data_ptr()
    vs.gather(x, vs.View.contiguous((2, 3)).T, out=out)
    assert out.tolist() == np.asarray(moved).tolist() == [[0, 3], [50, 4], [2, 5]]


def test_a_pending_negation_is_not_lost():
    with pytest.raises(vs.ShapeError, match="resolve_neg"):
        vs.lazy(torch.tensor([1 + 2j]).conj().imag)


def test_a_lazy_array_compares_with_a_tensor_by_element():
    assert (vs.lazy(np.arange(3)) == torch.tensor([0, 5, 2])).tolist() == [True, False, True]


def test_bfloat16_tensors_work_on_the_cpu():
    x = torch.arange(24.0).reshape(2, 3, 4).to(torch.bfloat16)
    out, view = torch.empty((4, 3, 2), dtype=x.dtype), vs.View.contiguous(x.shape).T
    assert vs.gather(x, view, out=out).dtype.name == "bfloat16"
    assert torch.equal(out, x.permute(2, 1, 0))
    assert vs.Conv(x)(x).tolist() == torch.conv1d(x.float(), x.float()).tolist()
    with pytest.raises(vs.ShapeError, match="detach"):
        vs.gather(x.requires_grad_(), view)
