import io
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.export import Dim
from torch.nn import functional

import viewstack as vs
from benchmarks import model_cases
from tests.support.memory import traced_once_compiled
from tests.support.pages import DOCS, run_python

pytestmark = [
    pytest.mark.usefixtures("seeded_inference"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*LeafSpec:FutureWarning"),
]


def module_of(function):
    return type("Model", (nn.Module,), {"forward": staticmethod(function)})()


def convert(model, *inputs, sizes=None):
    model = model if isinstance(model, nn.Module) else module_of(model)
    return vs.from_torch(torch.export.export(model.eval(), inputs, dynamic_shapes=sizes))


def assert_close(found, expected, share=1e-4):
    assert (found.shape, found.dtype) == (expected.shape, expected.numpy().dtype)
    np.testing.assert_allclose(found, expected, rtol=0, atol=share * float(expected.abs().max()))


def with_statistics(model):
    for norm in (own for own in model.modules() if isinstance(own, nn.modules.batchnorm._BatchNorm)):
        for tensor in (norm.running_mean, norm.running_var, *norm.parameters()):
            tensor.uniform_(0.5, 2)
    return model.eval()


def test_the_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python(DOCS / "torch.md")
    run_python(DOCS / "guide.md")


@pytest.mark.parametrize("name", [*model_cases.MAIN, *model_cases.OTHERS])
def test_a_benchmarked_model_converts_whole(name):
    model, x = model_cases.build(name)
    assert_close(convert(model, x)(x), model(x))


@pytest.mark.parametrize("name", ["U-Net", "Feature pyramid"])
def test_a_network_runs_at_sizes_that_it_was_not_exported_at(name):
    model, _ = model_cases.build(name)
    program = convert(model, torch.randn(2, 3, 64, 96), sizes=[dict.fromkeys((0, 2, 3), Dim.AUTO)])
    for shape in [(1, 3, 48, 80), (3, 3, 112, 32)]:
        assert_close(program(x := torch.randn(shape)), model(x))


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("kind", ["roberta", "llama"])
def test_a_language_model_with_a_mask(kind, attention):
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 48}
    config = transformers.AutoConfig.for_model(kind, vocab_size=99, num_key_value_heads=2, use_cache=False, **sizes)

    class Masked(model_cases.First):
        def forward(self, ids, mask):
            return self.model(ids, attention_mask=mask)[0]

    def tokens(*shape):
        return torch.randint(3, 99, shape), (torch.arange(shape[1]) < torch.randint(2, shape[1], (shape[0], 1))).long()

    model = Masked(transformers.AutoModel.from_config(config, attn_implementation=attention))
    program = convert(model, *tokens(2, 12), sizes=[{0: Dim("B"), 1: Dim("T", max=256)}] * 2)
    for inputs in (tokens(1, 5), tokens(3, 77)):
        assert_close(program(*inputs), model(*inputs))


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.Conv2d(4, 6, 3, groups=2, bias=False),
        lambda: nn.Conv2d(4, 6, 3, padding=2, padding_mode="reflect"),
        lambda: nn.Sequential(nn.ZeroPad2d((0, 1, 2, 0)), nn.Conv2d(4, 6, 3, 2)),
        lambda: nn.ConvTranspose2d(4, 6, 2, 2, groups=2),
    ],
)
def test_padding_and_a_batch_norm_go_into_their_convolution(layer):
    model, x = with_statistics(nn.Sequential(layer(), nn.BatchNorm2d(6))), torch.randn(2, 4, 7, 9)
    program = convert(model, x)
    assert_close(program(x), model(x))
    assert len(program._data.constants) == 2
    assert sum(not node.only_moves for node in program._data.graph.nodes) == 1


def test_bias_activation_and_residual_are_one_epilogue_and_movement_is_free():
    linear, x = nn.Linear(8, 8), torch.randn(2, 4, 6, 8)
    model = module_of(lambda x: functional.gelu(linear(x.roll(1, 1).flip(2))) + x.transpose(1, 2).reshape(x.shape))
    program = convert(model, x)
    assert_close(program(x), model(x))
    assert str(program).count("kernel") == 1


@pytest.mark.parametrize(
    "attend",
    [
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True),
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, attn_mask=k[..., :1].mT > 0),
        lambda q, k, v: (q @ k.mT / 4).softmax(-1) @ v,
        lambda q, k, v: torch.bmm(torch.bmm(q[0], k[0].mT)[None].softmax(-1)[0], v[0]),
    ],
)
def test_attention_never_stores_its_scores(attend):
    program = convert(attend, *torch.randn(3, 1, 2, 20, 16), sizes=[{2: Dim("T")}] * 3)
    inputs = torch.randn(3, 1, 2, 2500, 16)
    found, peak = traced_once_compiled(lambda: program(*inputs, threads=2))
    assert_close(found, attend(*inputs))
    assert peak < 4 * 2500**2


def test_a_query_that_sees_no_key_gives_zeros():
    def attend(q, k, v, mask):
        return functional.scaled_dot_product_attention(q, k, v, attn_mask=mask)

    inputs = *torch.randn(3, 1, 2, 20, 8), torch.ones(20, 20, dtype=torch.bool).tril(-3)
    assert_close(found := convert(attend, *inputs)(*inputs), attend(*inputs))
    assert not found[:, :, :3].any()


@pytest.mark.parametrize("index", [-1, 10, 2**40])
def test_an_embedding_checks_its_indices(index, worker):
    program = convert(model := nn.Embedding(10, 4), ids := torch.tensor([[0, 9, 3]]))
    for executor in (None, worker, vs.GpuExecutor()):
        assert_close(program(ids, executor=executor), model(ids))
        with pytest.raises(vs.ShapeError, match=f"index {index} is outside a table of 10"):
            program(np.array([[0, index, 3]]), executor=executor)


def test_each_index_is_checked_against_its_own_axis():
    def pick(x, i, j):
        return x[i, j]

    x, i, j = torch.randn(3, 4), torch.tensor([0, -1]), torch.tensor([-4, 3])
    assert_close((program := convert(pick, x, i, j))(x, i, j), pick(x, i, j))
    with pytest.raises(IndexError):
        program(x, i, np.array([4, 0]))


def test_a_network_runs_on_dask_and_on_the_gpu():
    model = nn.Sequential(
        nn.Embedding(20, 8), nn.Conv1d(6, 4, 3), nn.GELU(), nn.LayerNorm(6), nn.Linear(6, 5), nn.SiLU()
    )
    program = convert(model, ids := torch.randint(20, (4, 6)))
    assert_close(program(da.from_array(ids.numpy(), (2, 3))).compute(), model(ids))
    assert_close(program(ids, executor=vs.GpuExecutor()), model(ids))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: functional.interpolate(x, scale_factor=1.5, mode="bilinear"),
        lambda x: functional.interpolate(x, size=(7, 9), mode="bilinear", align_corners=True),
        lambda x: functional.interpolate(x, size=(13, 5)),
        lambda x: functional.adaptive_avg_pool2d(x, (3, 1)),
        lambda x: functional.instance_norm(x),
        lambda x: functional.batch_norm(x, None, None, training=True),
        lambda x: functional.group_norm(x, 2).cumsum(2) / x.shape[2] ** 0.5,
        lambda x: functional.conv_transpose2d(x, torch.ones(4, 2, 4, 4), stride=3, padding=1, output_padding=2),
        lambda x: x.clone().index_put_([x > 0], torch.tensor(2.0))[:, :, 1:-1:2] + torch.arange(x.shape[3]),
    ],
)
def test_an_operator_on_dynamic_sizes(function):
    program = convert(function, torch.randn(2, 4, 10, 12), sizes=[dict.fromkeys((0, 2, 3), Dim.DYNAMIC)])
    for shape in [(3, 4, 16, 8), (2, 4, 13, 21)]:
        assert_close(program(x := torch.randn(shape)), function(x))


def test_ranges_and_divisibility_are_kept():
    sizes = [{0: Dim("rows", min=3, max=8), 1: 4 * Dim("k", max=9)}]
    program = convert(lambda x: x.reshape(x.shape[0], -1, 4).sum(-1), torch.ones(4, 8), sizes=sizes)
    assert str(program.inputs[0].shape) == "(rows, 4*k)"
    assert program(np.ones((3, 36), "f4")).shape == (3, 9)
    for shape in [(2, 8), (9, 8), (4, 10), (4, 40)]:
        with pytest.raises(vs.BindError):
            program(np.ones(shape, "f4"))


@pytest.mark.parametrize("saved", [False, True])
def test_a_branch_on_a_size_is_a_guard(saved):
    model = module_of(lambda batch: batch["x"] + 1 if batch["x"].shape[0] % 3 == 1 else batch["x"] - 1)
    exported = torch.export.export(model, ({"x": torch.ones(7)},), dynamic_shapes=[{"x": [Dim.AUTO]}])
    if saved:
        torch.export.save(exported, file := io.BytesIO())
        exported = torch.export.load(io.BytesIO(file.getvalue()))
    program = vs.from_torch(exported)
    assert program(np.zeros(4, "f4")).tolist() == [1] * 4
    with pytest.raises(vs.BindError, match="the program needs"):
        program(np.zeros(5, "f4"))


def test_inputs_and_outputs_are_flattened():
    model = module_of(lambda pair, scale, *, z: {"a": pair[0] * scale, "b": (None, z, pair[1].T, torch.ones(2))})
    x, y, z = torch.randn(3, 2, 2)
    found = vs.from_torch(torch.export.export(model, ((x, y), 3), {"z": z}))(x, y, z)
    for own, expected in zip(found, (x * 3, z, y.T, torch.ones(2)), strict=True):
        assert_close(own, expected)


def test_the_weights_are_copied():
    program = convert(model := nn.Linear(3, 3), x := torch.randn(2, 3))
    expected = model(x)
    model.weight.zero_()
    assert_close(program(x), expected)


def test_all_that_is_not_converted_is_named_at_once():
    def model(x, y):
        y.add_(1)
        return x.sort().values.lgamma().relu().digamma(), x.nonzero().sum(), torch.fft.fft(x).abs(), x + torch.rand(4)

    with pytest.raises(vs.ViewError) as caught:
        convert(model, torch.ones(4), torch.ones(4))
    for name in ("aten.sort", "aten.lgamma", "aten.digamma", "aten.nonzero", "aten._fft", "aten.rand"):
        assert name in str(caught.value)
    assert "relu" not in str(caught.value)


def test_a_batch_norm_in_training_is_refused():
    with pytest.raises(vs.ViewError, match=r"model\.eval"):
        vs.from_torch(torch.export.export(nn.BatchNorm1d(3), (torch.randn(4, 3),)))


def test_a_model_that_is_not_exported_is_refused():
    with pytest.raises(vs.ShapeError, match=r"torch\.export\.export.*not a Linear"):
        vs.from_torch(nn.Linear(2, 2))


def test_a_saved_program_runs_without_pytorch(tmp_path):
    layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.SiLU(), nn.Flatten(2), nn.Softmax(1)
    model, x = with_statistics(nn.Sequential(*layers)), torch.randn(1, 3, 21, 34)
    convert(model, torch.randn(2, 3, 8, 9), sizes=[dict.fromkeys((0, 2, 3), Dim.AUTO)]).save(tmp_path / "net")
    np.save(tmp_path / "x.npy", x)
    script = """
import sys; sys.modules["torch"] = None
import numpy as np, viewstack as vs
with vs.ProcessExecutor() as worker:
    np.save("y.npy", vs.Program.load("net")(np.load("x.npy"), executor=worker))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_close(np.load(tmp_path / "y.npy"), model(x))


@pytest.mark.parametrize(
    "squeeze", [lambda x: x.squeeze(), lambda x: x.squeeze(0), lambda x: x.clone().squeeze_(dim=(0,))]
)
def test_a_size_of_one_is_refused_where_squeeze_would_drop_it(squeeze):
    class Squeezed(nn.Module):
        def forward(self, x):
            return squeeze(x).softmax(0)

    sizes = [{0: torch.export.Dim("n")}]
    program = vs.from_torch(torch.export.export(Squeezed(), (torch.ones(3, 4),), dynamic_shapes=sizes))
    assert program(torch.ones(2, 4)).tolist() == [[0.5] * 4] * 2
    with pytest.raises(vs.ViewError, match="n >= 2"):
        program(torch.ones(1, 4))


@pytest.mark.filterwarnings("ignore:The given buffer is not writable")
def test_a_loaded_export_may_have_a_derived_size(tmp_path):
    sizes = [{0: 2 * torch.export.Dim("h")}]
    torch.export.save(torch.export.export(nn.ReLU(), (torch.ones(4),), dynamic_shapes=sizes), tmp_path / "a.pt2")
    program = vs.from_torch(torch.export.load(tmp_path / "a.pt2"))
    assert program(torch.arange(-3.0, 3)).tolist() == [0, 0, 0, 0, 1, 2]
    with pytest.raises(vs.ViewError):
        program(torch.ones(5))


def state_of(exported):
    environment = exported.graph.find_nodes(op="placeholder")[-1].meta["val"].fake_mode.shape_env
    known = environment.var_to_range, environment.guards, environment.axioms, environment.replacements
    return repr((known, exported.range_constraints)), exported.graph_module.print_readable(print_output=False)


@pytest.mark.filterwarnings("ignore:The given buffer is not writable")
@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("sizes", [{2: 2 * Dim("h", min=3, max=50)}, {2: Dim.AUTO, 3: Dim.AUTO}])
def test_the_export_is_left_as_it_was(saved, sizes):
    """A loaded export has a range for `2*h`, and decomposing this model narrows that of an automatic size."""
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Upsample(scale_factor=2), nn.GroupNorm(2, 4)
    model = nn.Sequential(*layers, nn.Flatten()).eval()
    exported = torch.export.export(model, (torch.ones(2, 3, 8, 9),), dynamic_shapes=[sizes])
    if saved:
        torch.export.save(exported, file := io.BytesIO())
        exported = torch.export.load(io.BytesIO(file.getvalue()))
    before = state_of(exported)
    program = vs.from_torch(exported)
    assert state_of(exported) == before
    x = torch.randn(2, 3, 10, 9)
    assert_close(program(x), model(x))


def test_dropout_and_text_are_refused_with_their_causes():
    class Named(nn.Module):
        def forward(self, x):
            return x + 1, "name"

    for model, cause in ((nn.Dropout(), r"model\.eval"), (Named(), "arrays, not 'name'")):
        with pytest.raises(vs.ViewError, match=cause):
            vs.from_torch(torch.export.export(model, (torch.ones(4),)))
