"""The passes on graphs change the work, and no result."""

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.lib.stride_tricks import sliding_window_view

import viewstack as vs
from tests.support.chains import assert_same
from tests.support.drawn import randoms
from tests.support.memory import traced_once_compiled
from tests.support.numpy_functions import assert_lawful
from tests.support.schedulers import Recording
from viewstack.backends.cpu import target
from viewstack.backends.cpu.executable import InProcess
from viewstack.lowering.schedule.blocking import Blocked
from viewstack.lowering.schedule.scheduler import Scheduler
from viewstack.lowering.schedule.tiling import Tile
from viewstack.lowering.stages.stage import work_of


def run(function, *arrays, machine=None):
    scheduler = Recording(machine)
    return vs.jit(function)(*arrays, executor=InProcess(scheduler)), scheduler


def stages_of(scheduler):
    return [stage for fusion, _ in scheduler.groups for stage in fusion.stages]


@settings(max_examples=60)
@given(randoms)
def test_any_box_of_windows(rnd):
    rng, name = np.random.default_rng(rnd.getrandbits(32)), rnd.choice(["sum", "max", "min", "mean"])
    sides = [rnd.choice([1, 2, 3, 5, 12, 13, 14, 15, rnd.randint(16, 90)]) for _ in range(2)]
    steps, dilations = rnd.choices([1, 1, 1, 2, 3], k=2), rnd.choices([1, 1, 1, 2], k=2)
    spans = [(side - 1) * dilation + 1 for side, dilation in zip(sides, dilations, strict=True)]
    shape = [span + rnd.randint(0, rnd.choice([20, 70])) for span in spans] + rnd.choice([[], [], [3]])
    x, inside = rng.integers(0, 200, shape).astype(rnd.choice(["u1", "i2", "f4", "f8", "?"])), rnd.random() < 0.3
    fill = rnd.choice([0, 1])

    def box(x):
        x = np.pad(x, [(2, 1), (0, 3), (0, 0)][: x.ndim], constant_values=fill)
        windows = sliding_window_view(x, spans, (0, 1))[:: steps[0], :: steps[1], ..., :: dilations[0], :: dilations[1]]
        return getattr(windows * windows if inside else windows, name)((-2, -1))

    expected = box(x)
    assert_lawful(vs.jit(box)(x), expected, 1e-6 * np.abs(expected.astype(float)).max() * (expected.dtype.kind == "f"))


@pytest.mark.parametrize("name", ["sum", "max"])
@pytest.mark.parametrize("side", [13, 31, 127, 301])
@pytest.mark.parametrize("level_2", [2**19, 2**21])
def test_a_box_costs_the_same_whatever_its_side(name, side, level_2):
    x, machine = np.ones((900, 900), "f4"), target.host().machine._replace(level_2=level_2)
    _, scheduler = run(lambda x: getattr(sliding_window_view(x * x, (side, side)), name)((2, 3)), x, machine=machine)
    assert scheduler.steps(lambda _: True) < 12 * x.size


@pytest.mark.parametrize("channels", [(), (3,)])
def test_one_program_has_a_large_box_of_every_size(channels, guarded_scratch):
    def box(x):
        return sliding_window_view(np.pad(x, [(7, 6), (40, 41), (0, 0)][: x.ndim]), (14, 82), (0, 1)).sum((-2, -1))

    program = vs.export(box, vs.Input((vs.dim("H"), vs.dim("W"), *channels), "int32"))
    rng = np.random.default_rng(0)
    for height, width in zip(range(1, 41), rng.permutation(range(1, 81)), strict=False):
        x = rng.integers(-999, 999, (height, width, *channels), np.int32)
        assert_same(program(x), box(x))


@pytest.mark.parametrize("large", [1e30, np.inf, np.nan])
def test_a_box_reads_only_its_window(large):
    x = np.ones((90, 90), "f4")
    x[40, 50] = large
    sums = vs.jit(lambda x: sliding_window_view(x, (31, 27)).sum((2, 3)))(x)
    assert (sums[10:41, 24:51] != 31 * 27).all()
    assert (sums == 31 * 27).sum() == sums.size - 31 * 27


INTEGER_STEPS = [
    lambda a, b, k: a + b,
    lambda a, b, k: a - b,
    lambda a, b, k: a * b,
    lambda a, b, k: a * k - k,
    lambda a, b, k: a // (k + 1),
    lambda a, b, k: a >> k % 9,
    lambda a, b, k: a << k % 9,
    lambda a, b, k: abs(a) ^ b,
    lambda a, b, k: -a,
    lambda a, b, k: np.maximum(a, b),
    lambda a, b, k: np.where(a < b, a, k),
    lambda a, b, k: np.pad(a, 1, constant_values=k)[2:, :-2],
    lambda a, b, k: sliding_window_view(np.pad(a, 2, "edge"), (5, 5)).sum((2, 3)),
    lambda a, b, k: sliding_window_view(np.pad(a.astype("u1"), 1), (3, 3)).mean((2, 3)).astype(a.dtype),
    lambda a, b, k: (a / 7).astype("i8"),
]


@settings(max_examples=150)
@given(randoms)
def test_narrow_lanes_change_no_integer(rnd):
    dtype = np.dtype(rnd.choice(["u1", "i1", "u2", "i2"]))
    ends = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.random.default_rng(rnd.getrandbits(32)).choice([*ends, *ends, 0, 1, 77], (2, 7, 9)).astype(dtype)
    x[0, :5, :5] = rnd.choice(ends)
    types = ["u1", "i2", "u2", "i4", "i4", "u4", "i8", "i8"]
    steps = [(rnd.choice(INTEGER_STEPS), rnd.choice(types), rnd.random(), rnd.randint(0, 126)) for _ in range(4)]

    def function(x):
        values = list(x)
        for step, kind, other, number in steps:
            values.append(step(values[-1].astype(kind), values[int(other * len(values))].astype(kind), number))
        return values[-1], values[-1].astype("f8") / 2

    for found, expected in zip(vs.jit(function)(x), function(x), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_a_mean_of_bytes_is_taken_in_16_bits(rng):
    def box(x):
        return sliding_window_view(x, (7, 7)).mean((2, 3)).astype("u1")

    x = rng.integers(200, 256, (200, 300), "u1")
    found, scheduler = run(box, x)
    assert_lawful(found, box(x))
    assert max(work_of(stage.formula).lane_bytes for stage in stages_of(scheduler)) == 2


def test_channels_are_loaded_and_stored_as_whole_pixels(rng):
    def swapped(x):
        return np.stack([x[..., 2] + x[..., 0], x[..., 1] * 2, x[..., 0]], -1)

    x = rng.random((100, 90, 3), "f4")
    found, scheduler = run(swapped, x)
    assert_lawful(found, swapped(x))
    ((fusion, _),) = scheduler.groups
    assert [placement.copies for placement in fusion.placements] == [3]


def test_a_transposed_view_of_a_computed_value_moves_nothing(rng):
    def smooth(x):
        for _ in range(2):
            x = np.pad(x.T, [(1, 1), (0, 0)], "edge")
            x = np.exp(x[2:] - x[:-2]) + x[1:-1]
        return x

    x = rng.random((200, 300), "f4")
    found, scheduler = run(smooth, x)
    assert_lawful(found, smooth(x), 1e-4)
    placements = [placement for fusion, _ in scheduler.groups for placement in fusion.placements]
    assert all(getattr(placement, "kernel", placement).copies == 1 for placement in placements)


def test_assignments_to_one_array_write_one_value(rng):
    def mosaic(x):
        y = np.zeros_like(x)
        y[::2, ::2], y[1::2], y[:, 7] = x[::2, ::2] + 1, np.sqrt(x[::2]), x[:, 0] * 3
        return y

    x = rng.random((200, 300), "f4")
    found, scheduler = run(mosaic, x)
    assert_lawful(found, mosaic(x))
    assert scheduler.steps(lambda _: True) < 2.5 * x.size


def test_a_product_is_computed_in_the_tiles_of_its_readers(rng):
    def nearest(p):
        squares = (p * p).sum(1)
        return (squares[:, None] - 2 * (p @ p.T) + squares[::-1]).min(1)

    def layers(x):
        for k in range(5):
            x = np.maximum(x @ np.roll(np.eye(64, dtype="f4"), k, 0), 0)
        return x.sum(1)

    for function, x in ((nearest, rng.random((3000, 8), "f4")), (layers, rng.random((100_000, 64), "f4"))):
        compiled = vs.jit(function, threads=2)
        found, peak = traced_once_compiled(lambda compiled=compiled, x=x: compiled(x))
        np.testing.assert_allclose(found, function(x), atol=1e-4)
        assert peak < 2**22


class CuttingTaps(Scheduler):
    """It splits a product, takes packed weights, and gives each tile a part of each loop of the sum."""

    def splits(self, stage, pipeline, hints):
        return stage.formula.multiplies

    def best(self, options):
        packed = [option for option in options if isinstance(option, Blocked) and option.blocking.pack is None]
        return super().best(packed or options)

    def tile(self, fusion):
        last = fusion.stages[-1]
        if not last.formula.multiplies:
            return super().tile(fusion)
        return Tile((*fusion.shape[: last.kept], *[2] * (len(fusion.shape) - last.kept)), 1e6)


def test_a_split_product_finds_its_packed_weights(rng):
    x, w = (rng.integers(-3, 4, shape).astype("f4") for shape in [(1, 6, 12, 12), (20, 6, 3, 3)])
    y = vs.Conv(w, executor=InProcess(CuttingTaps(target.host().machine)))(x)
    assert_same(y, np.einsum("nchwij,fcij->nfhw", sliding_window_view(x, (3, 3), (2, 3)), w))


def wide_box(x):
    return sliding_window_view(np.pad(x, 150, "reflect"), (301, 301)).mean((2, 3))


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (wide_box, (3000, 4000)),
        (lambda x: sliding_window_view(np.pad(x, 15), (31, 31, 31)).max((3, 4, 5)), (250, 250, 250)),
        (lambda p: ((p[:, None] - p) ** 2).sum(-1).max(1).mean(), (4000, 3)),
        (lambda p: (p @ p.T).max(), (4000, 32)),
        (lambda p: (p @ p.T).argmax(0), (7000, 8)),
        (lambda p: ((p[:, None] - p) ** 2).sum(-1).std(0), (7000, 3)),
    ],
    ids=["wide box", "deep box", "total of rows", "total of a product", "columns of a product", "columns of sums"],
)
def test_no_large_value_is_stored_for_a_deep_halo_or_a_total(function, shape):
    x, compiled = np.ones(shape, "f4"), vs.jit(function, threads=1)
    y, peak = traced_once_compiled(lambda: compiled(x))
    assert peak - y.nbytes < 16e6


@pytest.mark.parametrize(
    ("view", "gathers"),
    [
        (vs.View.contiguous(50_000).window(3, axis=0), True),
        (vs.View.contiguous(300, 200).repeat(2, 0).T, True),
        (vs.View.contiguous(300, 200).dilate(2, axis=1), True),
        (vs.View.contiguous(300, 200).tril().tile((2, 1))[:, ::7], False),
        (vs.im2col((2, 8, 40, 40), 3, stride=2, padding=1), False),
    ],
)
@pytest.mark.parametrize("dtype", ["i8", "f4", "f2"])
def test_a_scatter_becomes_a_gather_where_that_wastes_no_work(view, gathers, dtype):
    """The elements are lazy, and their padding has a fill that the adjoint's must not take."""
    cells, scheduler = np.random.default_rng(0).integers(-9, 9, view.size - 5).astype(dtype), Recording()
    y = vs.lazy(cells, fill=3).pad([(2, 3)]).reshape(view.shape)
    offsets, expected = vs.offsets(view), np.zeros(view.source_shape, dtype)
    np.add.at(expected.reshape(-1), offsets[offsets >= 0], np.asarray(y)[offsets >= 0])
    assert_same(vs.scatter_add(y, view, executor=InProcess(scheduler), dtype=dtype), expected)
    assert all(stage.reads and not stage.formula.combine for stage in stages_of(scheduler)) == gathers
