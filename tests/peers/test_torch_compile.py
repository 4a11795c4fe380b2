import logging
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import viewstack as vs
from viewstack.backends.cpu.target import Target
from viewstack.programs import torch_backend

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def runs(monkeypatch):
    """The programs that have run."""
    found, run = [], vs.Program._run
    monkeypatch.setattr(vs.Program, "_run", lambda self, *given: (run(self, *given), found.append(self))[0])
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield found


def compiled(model, **options):
    return torch.compile(model, backend="viewstack", **options)


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, check_stride=True)


def network():
    return nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Upsample(scale_factor=2)).eval()


def test_the_back_end_needs_no_import():
    script = "import sys, torch; assert torch.compile(torch.exp, backend='viewstack')(torch.zeros(1)) == 1"
    subprocess.run([sys.executable, "-c", script + "; assert 'llvmlite' in sys.modules"], check=True)


def test_what_is_not_converted_runs_between_programs(runs, caplog):
    conv = nn.Conv2d(3, 4, 3)

    def model(x):
        y = conv(x).relu()
        values, order = y.view(len(x), 4, -1).sort()
        return (values[..., 1:] * 2).lgamma().T.sum(0) + y.mean(), order, y[0].T, x

    with caplog.at_level(logging.INFO, "viewstack"), pytest.warns(UserWarning, match="x.T"):
        assert_same(compiled(model)(x := torch.randn(2, 3, 6, 7)), model(x))
    assert len(runs) == 3
    assert [message.split()[0] for message in caplog.messages] == ["aten.sort.default", "aten.lgamma.default"]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_results_have_the_strides_that_pytorch_gives(layout, mode, runs):
    model, x = network(), torch.randn(2, 3, 8, 9).to(memory_format=layout)
    with mode():
        assert_same(compiled(model)(x), model(x))
    assert len(runs) == 1


def test_an_input_that_is_changed_in_place(runs):
    def step(x, cache):
        cache[1:] += x.relu_()[:-1]
        return cache * 2, cache[0]

    fast, ours = compiled(step), [torch.randn(4, 3), torch.randn(4, 3)]
    theirs = [tensor.clone() for tensor in ours]
    for _ in range(2):
        assert_same((found := fast(*ours), ours), (step(*theirs), theirs))
        ours[0].sub_(1), theirs[0].sub_(1)
    assert found[1].data_ptr() == ours[1].data_ptr()
    assert runs


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model[0].weight.mul_(2),
        lambda model: model[0].weight.data[3, 1, 2, 0].add_(1),
        lambda model: model[1].running_var.numpy().__imul__(3),
        lambda model: setattr(model[0], "bias", nn.Parameter(torch.randn(16))),
        lambda model: model.load_state_dict(network().state_dict()),
    ],
)
def test_weights_that_change_between_calls(change, runs):
    fast, x = compiled(model := network()), torch.randn(1, 3, 8, 8)
    for _ in range(6):
        assert_same(fast(x), model(x))
        change(model)
    assert len(runs) == 6
    assert len(set(runs)) <= 3


def test_models_of_one_class_keep_their_own_weights():
    models, x = [network() for _ in range(3)], torch.randn(1, 3, 8, 8)
    for model, fast in [(model, compiled(model)) for model in models] * 2:
        assert_same(fast(x), model(x))


@pytest.mark.parametrize("dynamic", [None, True])
def test_sizes_that_change(dynamic, runs):
    fast = compiled(model := network(), dynamic=dynamic)
    for shape in [(2, 3, 8, 9), (3, 3, 11, 7), (4, 3, 12, 20), (5, 3, 6, 13)]:
        assert_same(fast(x := torch.randn(shape)), model(x))
    assert len(runs) == 4
    assert len(set(runs)) <= 2


def test_numbers_that_change():
    def function(x, shift, scale):
        return x.roll(shift, 0)[: abs(shift)] * scale + shift

    fast, x = compiled(function), torch.randn(9)
    for numbers in [(2, 0.5), (3, 1.5), (5, 2.0), (0, 1.0), (1, 1.0), (-4, 3.0), (-2, 3.0), (4, 1.0)]:
        assert_same(fast(x, *numbers), function(x, *numbers))


def test_a_number_that_is_only_added_may_have_any_sign(caplog):
    fast, x = compiled(lambda x, n: x + n, dynamic=True), torch.arange(3)
    for number in (5, -7, 0, 2**40):
        assert_same(fast(x, number), x + number)


def test_sizes_that_depend_on_data():
    def function(x):
        return (x.exp()[x > 0] * 2).sum() + x.argmax().item()

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True):
        fast = compiled(function, fullgraph=True)
        for x in torch.randn(3, 20):
            assert_same(fast(x), function(x))


def test_random_numbers_and_training_statistics_are_pytorchs():
    ours, theirs = (nn.Sequential(nn.BatchNorm1d(4), nn.Dropout()) for _ in range(2))
    fast, x = compiled(ours), torch.randn(8, 4)
    first, second = fast(x), fast(x)
    theirs(x), theirs(x)
    assert not first.equal(second)
    assert_same(ours.state_dict(), theirs.state_dict())


def test_an_index_outside_its_table_is_pytorchs_error():
    fast = compiled(nn.Embedding(5, 3))
    fast(torch.tensor([0, 4]))
    with pytest.raises(IndexError, match="index out of range in self"):
        fast(torch.tensor([0, 5]))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16, torch.complex64])
def test_other_dtypes(dtype, runs, monkeypatch):
    def function(x, w):
        return functional.linear(x, w).tanh() * 2

    monkeypatch.setattr(torch_backend, "host", lambda: Target("", "", "-amx-bf16,-avx512fp16"))
    x, w = torch.randn(2, 8, 8).to(dtype)
    torch.testing.assert_close(compiled(function)(x, w), function(x, w))
    assert len(runs) == (not dtype.is_complex)


def test_gradients_are_pytorchs_with_one_warning(runs):
    torch_backend._warn_of_gradients.cache_clear()
    model, x = network(), torch.randn(1, 3, 8, 8)
    with torch.enable_grad():
        with pytest.warns(UserWarning, match="inference"):
            found = torch.autograd.grad(compiled(model)(x).sum(), model[0].weight)
        assert_same(found, torch.autograd.grad(model(x).sum(), model[0].weight))
        assert compiled(torch.exp)(x.requires_grad_()).requires_grad
    assert not runs


@pytest.mark.parametrize("more", [{"mode": "max-autotune"}, {"options": {"freezing": True}}])
def test_inductors_settings_are_ignored(more):
    assert torch.compile(lambda x: x + 1, backend="viewstack", **more)(torch.ones(2)).tolist() == [2, 2]


def test_as_strided_counts_from_the_storage_wherever_the_input_lies_in_it():
    compiled, cells = (
        torch.compile(lambda x: x.as_strided((2,), (1,), 5) + 0.5, backend="viewstack"),
        torch.arange(20.0),
    )
    assert compiled(cells[:16]).tolist() == compiled(cells[2:18]).tolist() == [5.5, 6.5]


def dispatch_tables():
    packets = [torch.ops.aten.upsample_nearest2d, torch.ops.aten.upsample_bilinear2d]
    return {op: dict(op.py_kernels) for packet in packets for op in (packet.default, packet.vec)}


def test_pytorchs_dispatch_tables_stay_as_they_are_while_it_traces(monkeypatch):
    tables, start = [], torch_backend._Inference.__init__

    def spy(*arguments):
        tables.append(dispatch_tables())
        start(*arguments)

    def moved(x):
        tables.append(dispatch_tables())
        return functional.interpolate(x, scale_factor=2)

    monkeypatch.setattr(torch_backend._Inference, "__init__", spy)
    model, x, before = network(), torch.randn(2, 3, 8, 9), dispatch_tables()
    assert_same(compiled(model)(x), model(x))
    view = vs.View.from_function(moved, x)
    assert tables == [before, before]
    assert_same(torch.from_numpy(vs.gather(x, view)), moved(x))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "resize",
    [
        lambda x: functional.interpolate(x, scale_factor=2),
        lambda x: functional.interpolate(x, size=(7, 9), mode="bilinear", align_corners=True),
        lambda x: torch.ops.aten.upsample_nearest2d.vec(x, None, scale_factors=[2.0, 3.0]),
        lambda x: torch.ops.aten.upsample_bilinear2d(x, [8, 9], False),
        lambda x: checkpoint(lambda y: functional.interpolate(y, scale_factor=2), x, use_reentrant=False),
    ],
    ids=["scale", "size", "overload", "packet", "checkpoint"],
)
def test_upsampling_stays_one_operator_for_every_size(resize, mode, monkeypatch, runs):
    graphs, partition = [], torch_backend.Partition

    def spy(module, *arguments):
        graphs.append(module.code)
        return partition(module, *arguments)

    monkeypatch.setattr(torch_backend, "Partition", spy)
    fast = compiled(resize, dynamic=True)
    with mode():
        for x in (torch.randn(2, 3, 4, 5), torch.randn(2, 3, 6, 11)):
            assert_same(fast(x), resize(x))
    (code,) = graphs
    assert ("aten.upsample" in code, "index" in code, len(runs)) == (True, False, 2)


@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu", "layer_norm_eps": 0.1}])
@pytest.mark.parametrize("masks", ["", "src_mask", "src_key_padding_mask", "src_mask src_key_padding_mask"])
def test_the_fused_encoder_layer_is_compiled(options, masks, runs, caplog):
    layer, x = nn.TransformerEncoderLayer(32, 4, 48, batch_first=True, **options).eval(), torch.randn(3, 9, 32)
    known = {
        "src_mask": nn.Transformer.generate_square_subsequent_mask(9).bool(),
        "src_key_padding_mask": torch.arange(9) >= torch.tensor([[9], [4], [1]]),
    }
    given = {name: known[name] for name in masks.split()}
    with caplog.at_level(logging.INFO, "viewstack"):
        assert_same(compiled(layer)(x, **given), layer(x, **given))
    assert (len(runs), caplog.messages) == (1, [])


@pytest.mark.parametrize("options", [{}, {"average_attn_weights": False}, {"need_weights": False}])
def test_multi_head_attention_is_compiled(options, runs, caplog):
    layer, x = nn.MultiheadAttention(32, 4, batch_first=True).eval(), torch.randn(3, 9, 32)
    with caplog.at_level(logging.INFO, "viewstack"):
        assert_same(compiled(layer)(x, x, x, **options), layer(x, x, x, **options))
    assert (len(runs), caplog.messages) == (1, [])


@pytest.mark.parametrize(
    ("features", "dtype", "multiplies", "is_left"),
    [
        ("+amx-bf16,-amx-fp16", torch.bfloat16, True, True),
        ("+avx512fp16", torch.float16, True, True),
        ("+amx-bf16,-amx-fp16", torch.float16, True, False),
        ("+amx-bf16", torch.float32, True, False),
        ("+amx-bf16", torch.bfloat16, False, False),
        ("-amx-bf16,+avx2", torch.bfloat16, True, False),
    ],
)
def test_products_that_pytorch_has_better_instructions_for_are_left_to_it(
    features, dtype, multiplies, is_left, runs, caplog, monkeypatch
):
    monkeypatch.setattr(torch_backend, "host", lambda: Target("", "", features))
    model = nn.Sequential(nn.Linear(8, 8) if multiplies else nn.Identity(), nn.Tanh()).to(dtype)
    with caplog.at_level(logging.INFO, "viewstack"):
        torch.testing.assert_close(compiled(model)(x := torch.randn(4, 8, dtype=dtype)), model(x), atol=0.02, rtol=0)
    assert len(runs) == (not is_left)
    assert ("where it is faster" in caplog.text) == is_left


def test_a_large_matrix_is_read_where_the_model_has_it(runs):
    model, ids = nn.Sequential(nn.Embedding(300, 200), nn.Linear(200, 200)), torch.tensor([[3, 5]])
    fast = compiled(model)
    for _ in range(2):
        assert_same(fast(ids), model(ids))
        model[0].weight.data[3] += 1
        model[1].weight.data[0] += 1
    assert runs[0] is runs[1]
    assert [constant.shape for constant in runs[0]._data.constants] == [(200,)]


@pytest.mark.parametrize(("length", "programs"), [(8, 1), (4096, 0)])
def test_a_large_cache_is_not_copied_for_a_step(length, programs, runs):
    def step(cache, position, key):
        return cache.index_copy_(0, position, key.tanh()).sum(0)

    cache, others = torch.zeros(length, 128), (torch.tensor([3]), torch.ones(1, 128))
    assert_same(compiled(step)(cache, *others), others[1][0].tanh())
    assert (len(runs), int(cache.count_nonzero())) == (programs, 128)


def test_the_fused_encoder_layer_follows_autocast():
    layer, x = nn.TransformerEncoderLayer(32, 4, 48, batch_first=True).eval(), torch.randn(3, 9, 32)
    with torch.autocast("cpu"):
        assert_same(compiled(layer)(x), layer(x))
