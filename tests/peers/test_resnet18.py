import subprocess
import sys

import numpy as np
import pytest
import skimage.data
import torch
from PIL import Image
from torch.nn import functional

import viewstack as vs
from examples import resnet18
from tests.support.spies import sent_graphs


def torch_logits(weights, images):
    """ResNet-18 as it is defined, with no batch norm folded."""
    tensors = {name: torch.tensor(value) for name, value in weights.items()}

    def layer(x, conv, norm, stride, padding):
        x = functional.conv2d(x, tensors[f"{conv}.weight"], stride=stride, padding=padding)
        parts = (tensors[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(x, *parts)

    x = functional.max_pool2d(layer(torch.tensor(images), "conv1", "bn1", 2, 3).relu(), 3, 2, 1)
    for name in (f"layer{stage}.{block}" for stage in range(1, 5) for block in range(2)):
        halves = f"{name}.downsample.0.weight" in tensors
        y = layer(x, f"{name}.conv1", f"{name}.bn1", 1 + halves, 1).relu()
        y = layer(y, f"{name}.conv2", f"{name}.bn2", 1, 1)
        x = (y + (layer(x, f"{name}.downsample.0", f"{name}.downsample.1", 2, 0) if halves else x)).relu()
    return functional.linear(x.mean((2, 3)), tensors["fc.weight"], tensors["fc.bias"]).numpy()


@pytest.fixture(scope="module")
def weights():
    return resnet18.read_weights()


def test_logits_match_pytorch_at_two_sizes_through_one_graph(weights, new_worker, monkeypatch):
    network, cat = resnet18.export_network(weights), resnet18.read_photograph(None)
    coffee = Image.fromarray(skimage.data.coffee())
    graphs = sent_graphs(monkeypatch)
    for photographs, size in [([cat], (224, 224)), ([cat, coffee], (251, 333))]:
        images = np.concatenate([resnet18.preprocess(photograph, *size) for photograph in photographs])
        found = network(images, executor=new_worker)
        np.testing.assert_allclose(found, torch_logits(weights, images), rtol=0, atol=1e-3)
    assert [graph["sent"] for graph in graphs] == [True, False]
    layers = [node for node in graphs[0]["nodes"] if node.get("algorithm") == "auto"]
    assert len(layers) == 20
    for node in layers:
        assert {symbol.name for symbol in vs.loads(node["operands"][0]["view"]).free_symbols} == {"N", "H", "W"}


def run_example(*arguments):
    script = f"import runpy, sys; runpy.run_path({resnet18.__file__!r}, run_name='__main__')"
    script += "; assert 'torch' not in sys.modules"
    return subprocess.run([sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True)


def test_the_example_sees_a_cat_without_pytorch():
    result = run_example()
    assert result.returncode == 0, result.stderr
    assert "cat" in result.stdout.splitlines()[1]


def test_the_example_takes_a_path(tmp_path):
    Image.fromarray(skimage.data.coffee()).convert("RGBA").save(tmp_path / "coffee.png")
    assert "espresso" in run_example(tmp_path / "coffee.png", "--size", 288).stdout
    missing = run_example(tmp_path / "none.png")
    assert missing.returncode == 2
    assert "No such file" in missing.stderr
    assert "Traceback" not in missing.stderr
