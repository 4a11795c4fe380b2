"""Writes, aliases and awkward values. Eager PyTorch is the oracle, since `aot_eager` functionalizes as we do."""

import io
import logging
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from torch import nn
from torch.autograd import forward_ad
from torch.export import Dim
from torch.nn import functional

import viewstack as vs
from tests.support import drawn, torch_writes
from tests.support.torch_writes import compiled, exported

pytestmark = [
    pytest.mark.usefixtures("seeded_inference"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*LeafSpec:FutureWarning"),
]
FRONT_ENDS = [
    lambda function, *_: compiled(function),
    lambda function, *inputs: as_tensors(exported(function, *inputs)),
]
each_front_end = pytest.mark.parametrize("convert", FRONT_ENDS, ids=["compile", "from_torch"])


def as_tensors(export):
    program = vs.from_torch(export)
    return lambda *inputs: torch.from_numpy(program(*inputs))


def assert_same(found, expected, tolerance=1e-5):
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


@settings(max_examples=120)
@given(drawn.randoms)
def test_drawn_writes_through_views_under_compile(rnd):
    torch_writes.check_compiled(rnd)


@settings(max_examples=40)
@given(drawn.randoms)
def test_drawn_writes_through_views_in_an_export(rnd):
    torch_writes.check_exported(rnd)


def strided_after_a_write(x):
    x[:, 0] = 0
    return x.as_strided((2, 2), (1, 2)) + 1


def to_an_input_through_an_idle_dropout(x):
    return functional.dropout(x, 0.5, False).unfold(0, 2, 4).add_(1) * 2


def through_an_idle_dropout(x):
    h = x + 1
    functional.dropout(h, 0.5, False).zero_()
    return h * 2


@pytest.mark.parametrize(
    "function",
    [
        strided_after_a_write,
        through_an_idle_dropout,
        to_an_input_through_an_idle_dropout,
        lambda x: x.unfold(0, 2, 4).add_(1),
        lambda x: (x + 1).unfold(0, 4, 1).relu_(),
        lambda x: (x[:1] * 2).expand(3, -1)[1].add_(1),
        lambda x: nn.Dropout2d().eval()(x[None, None]).mul_(2),
    ],
)
def test_a_write_that_functionalization_gets_wrong(function):
    ours, theirs = (torch.arange(48.0).view(8, 6) - 9 for _ in range(2))
    assert_same((compiled(function)(ours[:, ::2]), ours), (function(theirs[:, ::2]), theirs))


def test_ordinary_writes_are_still_compiled(caplog):
    def block(x):
        mask = torch.zeros(4, 4)
        mask[1:].masked_fill_(x[1:] > 0, -1)
        h = functional.dropout(functional.relu(x * 2, inplace=True), 0.1, False)
        h += mask[None].expand(2, 4, 4).to(x.dtype)[1]
        return h.unfold(0, 2, 1).sum(-1)

    with caplog.at_level(logging.INFO, "viewstack"):
        for convert in FRONT_ENDS:
            assert_same(convert(block, x := torch.randn(4, 4))(x), block(x))
    assert not caplog.messages


@pytest.mark.parametrize("saved", [False, True])
def test_an_export_with_such_a_write_is_refused_and_left_as_it_was(saved):
    def through_windows(x):
        h = x + 1
        functional.dropout(h, 0.5, False).unfold(0, 2, 4).add_(1)
        return h

    export = exported(through_windows, torch.ones(8))
    export = reloaded(export) if saved else export
    before = str(export.graph)
    with pytest.raises(vs.ViewError, match="a write through unfold"):
        vs.from_torch(export)
    assert str(export.graph) == before


def test_a_write_inside_a_nested_graph_is_seen():
    def function(x):
        h = x + 1
        windows = h.unfold(0, 2, 4)
        with torch.autocast("cpu"):
            windows.add_(1)
        return h

    with pytest.raises(vs.ViewError, match="a write through unfold"):
        vs.from_torch(exported(function, torch.ones(8)))


def reloaded(export):
    torch.export.save(export, file := io.BytesIO())
    return torch.export.load(io.BytesIO(file.getvalue()))


def test_arrays_on_one_memory_count_as_overlapping():
    def function(a, b):
        return a.add_(1) + b

    fast, ours, theirs = compiled(function), np.arange(5.0), np.arange(5.0)
    fast(torch.ones(4).double(), torch.ones(4).double())
    found, expected = (f(*map(torch.from_numpy, (x[:4], x[1:]))) for f, x in ((fast, ours), (function, theirs)))
    assert_same((found, ours), (expected, theirs))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("warm", [False, True])
def test_a_tangent_is_kept(warm):
    fast, x = compiled(lambda x: x.sin() * 2), torch.randn(3)
    if warm:
        fast(x)
    with forward_ad.dual_level():
        assert_same(forward_ad.unpack_dual(fast(forward_ad.make_dual(x, torch.ones(3)))).tangent, x.cos() * 2)
    assert_same(torch.func.jvp(fast, (x,), (torch.ones(3),))[1], x.cos() * 2)


@each_front_end
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("mode", "corners"), [("bilinear", False), ("bilinear", True), ("nearest", False), ("bicubic", True)]
)
def test_grid_sample_reads_only_its_taps(convert, padding, mode, corners):
    def sample(image, grid):
        return functional.grid_sample(image, grid, mode, padding, corners)

    image, grid = torch.randn(2, 3, 7, 9), torch.randn(2, 8, 10, 2)
    fast = convert(sample, image, grid)
    for value in (1.0, math.inf, math.nan):
        image[..., 0, 0] = image[..., -1, -1] = value
        assert_same(*(torch.nan_to_num(f(image, grid), 7, 7, 7) for f in (fast, sample)), 1e-4)


@each_front_end
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_spread_of_large_and_of_equal_values(convert, dtype):
    large = torch.tensor([3e19, -3e19, 1e19], dtype=dtype)
    assert_same(convert(lambda x: x.std(), large)(large), large.std())
    rows = torch.tensor([[0.1], [1000.1], [-7e-3]], dtype=dtype).repeat(1, 37)
    for function in (lambda x: x.std(1) + x.var(1), lambda x: functional.layer_norm(x, [37], eps=1e-12)):
        assert not function(rows).any()
        assert not convert(function, rows)(rows).any()


@each_front_end
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("shape", [(1, 1, 3, 2), (2, 4, 3, 90), (1, 2, 3, 90)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_nearest_upsampling_reads_the_cells_that_eager_does(convert, mode, shape, layout):
    x = torch.arange(float(math.prod(shape))).view(shape).contiguous(memory_format=layout)
    for scales in [(1.3, 2.0), (2.3, 0.7)]:

        def resize(x, scales=scales):
            return functional.interpolate(x, scale_factor=scales, mode=mode)

        assert_same(convert(resize, x)(x), resize(x), 0)


@each_front_end
def test_a_no_data_value_does_not_blur_the_mean_of_a_norm(convert):
    def normalize(x):
        return functional.group_norm(x, 1)

    x = torch.randn(1, 1, 256, 256)
    x[0, 0, 0, 0] = -9999
    assert_same(convert(normalize, x)(x), normalize(x.double()).float(), 1e-6)


@each_front_end
@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: x.cumsum(0), torch.tensor([1e8, 1, 1, 1, 1, 1, 1, 1, 1, -1e8])),
        (lambda x: x.cumsum(0), torch.tensor([3e38, 3e38, -3e38, -3e38])),
        (lambda x: (x.bfloat16() % 6.2832).float() + x.half().fmod(0.1), torch.tensor([1000, 49.625])),
        (lambda x: torch.vmap(torch.sin)(x), torch.arange(6.0).view(2, 3)),
    ],
)
def test_eagers_precision_and_transforms(convert, function, x):
    assert_same(convert(function, x)(x), function(x))


def test_a_change_of_an_inputs_shape_is_refused():
    with pytest.raises(vs.ViewError, match="cannot convert the model"):
        vs.from_torch(exported(lambda x: x.t_() + 1, torch.ones(2, 3)))


def test_nearest_upsampling_of_dynamic_sizes():
    def resize(x):
        return functional.interpolate(x, scale_factor=(1.25, 2.0))

    fast = compiled(resize, dynamic=True)
    program = vs.from_torch(exported(resize, torch.ones(1, 1, 9, 4), sizes=[{2: Dim.DYNAMIC}]))
    for rows in (9, 4, 3):
        x = torch.arange(rows * 4.0).view(1, 1, rows, 4)
        assert_same(fast(x), resize(x), 0)
        if rows > 3:
            assert_same(torch.from_numpy(program(x)), resize(x), 0)
    with pytest.raises(vs.BindError):
        program(x)


@pytest.mark.parametrize(
    "divide", [lambda a, b: a // b, lambda a, b: a % b, torch.fmod, lambda a, b: a.div(b, rounding_mode="trunc")]
)
def test_an_integer_is_not_divided_by_zero(divide, worker):
    a, b, zero = torch.tensor([7, -7, 5]), torch.tensor([2, 2, -3]), torch.tensor([2, 0, 1])
    fast, program = compiled(divide), vs.from_torch(exported(lambda a, b: divide(a, b), a, b))
    assert_same((fast(a, b), torch.from_numpy(program(a, b))), (divide(a, b),) * 2)
    for call in (lambda: fast(a, zero), lambda: fast(a, 0)):
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            call()
    for executor in (None, worker, vs.GpuExecutor()):
        with pytest.raises(vs.ShapeError, match="divided by zero"):
            program(a, zero, executor=executor)


@each_front_end
@pytest.mark.parametrize(("alpha", "beta"), [(0, 1), (0, 0), (2, 0), (0, 0.5)])
@pytest.mark.parametrize(
    ("op", "shapes"),
    [("addmm", [(4,), (3, 5), (5, 4)]), ("addmv", [(3,), (3, 5), (5,)]), ("baddbmm", [(4,), (2, 30, 50), (2, 50, 4)])],
)
def test_a_factor_of_zero_leaves_its_term_out(convert, alpha, beta, op, shapes):
    def function(bias, a, b):
        return getattr(torch, op)(bias, a, b, alpha=alpha, beta=beta)

    bias, a, b = map(torch.randn, shapes)
    a.view(-1)[0], bias[1] = math.inf, math.inf
    assert_same(convert(function, bias, a, b)(bias, a, b), function(bias, a, b), 1e-4)


@each_front_end
def test_python_integers_wrap_to_the_tensors_dtype(convert, caplog):
    def function(x):
        return torch.stack(
            [x & ~15, x ^ -1, x + 300, x * -1, x // -1, x % -3, torch.where(x < 300, x, -1), x.add(x, alpha=-1)]
        )

    x = torch.tensor([1, 44, 255], dtype=torch.uint8)
    with caplog.at_level(logging.INFO, "viewstack"):
        assert_same(convert(function, x)(x), function(x))
    assert not caplog.messages


@pytest.mark.filterwarnings("ignore:The given buffer is not writable")
@pytest.mark.parametrize("saved", [False, True])
def test_a_least_size_of_two_is_kept(saved):
    export = exported(lambda x: x + 1 if x.shape[0] > 1 else x - 1, torch.ones(4), sizes=[{0: Dim("n", min=2)}])
    program = vs.from_torch(reloaded(export) if saved else export)
    assert program(np.zeros(2, "f4")).tolist() == [1, 1]
    with pytest.raises(vs.BindError, match=">= 2"):
        program(np.zeros(1, "f4"))


def test_guards_may_name_pytorchs_extremes():
    export = exported(lambda x: x + 1, torch.ones(6), sizes=[{0: Dim.AUTO}])
    export._guards_code = ["torch.sym_max(1, torch.sym_min(L['x'].size()[0], 9)) < 9"]
    program = vs.from_torch(export)
    assert program(np.zeros(8, "f4")).all()
    with pytest.raises(vs.BindError, match="the program needs"):
        program(np.zeros(9, "f4"))


@pytest.mark.parametrize("algorithm", ["direct", "auto", "winograd"])
def test_a_convolution_is_direct_unless_another_algorithm_is_asked_for(algorithm, tmp_path):
    model = nn.Sequential(nn.Conv2d(64, 64, 3, padding=1, bias=False), nn.Conv2d(64, 64, 1, bias=False))
    for layer in model:
        layer.weight.fill_(1)
    mask = torch.zeros(1, 64, 56, 56)
    mask[..., 20:27, 30:37] = torch.rand(64, 7, 7) < 0.5
    options = {} if algorithm == "direct" else {"algorithm": algorithm}
    vs.from_torch(torch.export.export(model, (mask,)), **options).save(tmp_path / "a.program")
    for found in (compiled(model, options=options)(mask), vs.Program.load(tmp_path / "a.program")(mask)):
        assert_same(torch.as_tensor(found) / 64, model(mask) / 64, 1e-2)
        assert np.array_equal(found, model(mask)) == (algorithm == "direct")


def test_an_unknown_algorithm_is_refused():
    with pytest.raises(vs.ShapeError, match="algorithm must be"):
        vs.from_torch(exported(lambda x: x + 1, torch.ones(1)), algorithm="fft")
    with pytest.raises(Exception, match="algorithm must be"):
        compiled(lambda x: x + 1, options={"algorithm": "fft"})(torch.ones(1))


def test_a_pytorch_that_is_too_old_is_named(monkeypatch):
    export = exported(lambda x: x + 1, torch.ones(1))
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.6.0"))
    for call in (lambda: vs.from_torch(export), lambda: torch._dynamo.lookup_backend("viewstack")(None, [])):
        with pytest.raises(vs.ViewError, match=r"extra `torch`: PyTorch 2\.6\.0 is older"):
            call()
