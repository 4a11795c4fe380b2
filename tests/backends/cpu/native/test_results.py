"""A built library gives the bits of Python's call, at every size, inside its arrays, and with nothing leaked."""

import itertools
import random
import shutil

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import viewstack as vs
from tests.support import native, updates
from tests.support.mutation import FIXTURES
from tests.support.native import check_drawn_programs, driving, shapes_at
from tests.support.stored_programs import CASES
from viewstack.backends.cpu import executable, target
from viewstack.backends.cpu.native.processors import CPUS

pytestmark = native.needs_linux

N, H, W = (vs.dim(name, min=0) for name in "NHW")
WEIGHTS = np.random.default_rng(0).standard_normal((27, 70), np.float32)
needs_aarch64 = pytest.mark.skipif(
    not (shutil.which(native.AARCH64[0]) and shutil.which("qemu-aarch64")), reason="no compiler for aarch64, or no qemu"
)


def arrays_for(program, sizes, rng):
    pairs = zip(program.inputs, shapes_at(program.inputs, sizes), strict=True)
    return [np.asarray(rng.random(shape) * 9).astype(array.dtype) for array, shape in pairs]


def network(x):
    for _ in range(5):
        x = np.tanh(x @ WEIGHTS) @ WEIGHTS.T
    return x


@pytest.mark.parametrize("first", range(0, 60, 10))
def test_drawn_programs_at_drawn_sizes(first, tmp_path):
    assert check_drawn_programs(range(first, first + 10), tmp_path, calls=10) > 40


@pytest.mark.parametrize("cpu", ["x86-64-v3", "x86-64-v4"])
def test_a_named_processor_gives_pythons_bits_for_it(cpu, tmp_path, monkeypatch, rng):
    if not set(CPUS[cpu].features.split(",")) <= set(target.host().features.split(",")):
        pytest.skip(f"this is no {cpu}")
    program = vs.export(network, vs.Input((H, 27)))
    with driving([program], tmp_path, cpu) as driver:
        # Its caches are not those that the library supposes.
        monkeypatch.setattr(target, "host", lambda: CPUS[cpu]._replace(level_1=49152, level_2=2**21))
        for rows in (1, 5, 333, 5000):
            assert driver.check(0, {"H": rows}, [rng.random((rows, 27), np.float32)], threads=2)
    assert check_drawn_programs(range(60, 66), tmp_path, calls=6, cpu=cpu) > 15
    executable.compile_graph.cache_clear()


def is_close(found, expected):
    if expected.dtype.kind != "f":
        return native.same_bits(found, expected)
    tolerance = 200 * np.finfo(expected.dtype).eps
    return np.allclose(found.astype(float), expected.astype(float), tolerance, tolerance, equal_nan=True)


@needs_aarch64
def test_aarch64_under_qemu(tmp_path, rng):
    """Its vectors are narrower, so its sums round otherwise."""
    assert check_drawn_programs(range(70, 78), tmp_path, 6, "aarch64", native.AARCH64, is_close) > 20
    layer = vs.export(CASES["layer"].function, *CASES["layer"].inputs)
    programs = [layer, vs.export(lambda x: x @ WEIGHTS, vs.Input((H, 27))), updates.recorded(updates.two_layers)]
    with driving(programs, tmp_path, "aarch64", native.AARCH64) as driver:
        for sizes in ({"N": 2, "H": 6, "W": 9}, {"N": 4, "H": 300, "W": 70}):
            for number in (0, 1):
                assert driver.check(number, sizes, arrays_for(programs[number], sizes, rng), 3, same=is_close)
        arrays = [np.ones((2, 9, 20), "f4"), np.array([4, 0]), np.ones((2, 20), "f4")]
        assert driver.check(2, {"length": 9, "count": 2}, arrays)
        assert driver.check(2, {"length": 9, "count": 2}, [arrays[0], np.array([4, 9]), arrays[2]]) is None


def test_the_released_programs_build(tmp_path, rng):
    programs = [vs.Program.load(path) for path in sorted(FIXTURES.glob("programs/**/*.program"))]
    assert len(programs) >= len(CASES)
    with driving(programs, tmp_path) as driver:
        for (number, program), (height, width) in itertools.product(enumerate(programs), [(2, 2), (3, 9), (37, 70)]):
            sizes = {"N": 2, "H": height, "W": width}
            assert driver.check(number, sizes, arrays_for(program, sizes, rng), threads=2) or height == 2


def mirrored(x):
    return sliding_window_view(np.pad(x, 3, "reflect"), (7, 7)).mean((2, 3))


def with_empty_parts(x):
    whole = x.shape[1] // 4 * 4
    return x[:, whole:].sum(1) + x[:, :whole].prod(1), np.concatenate([x[::2], x[1::2] * 2]), x.max(0)


def scattered(x):
    return vs.scatter_add(x, vs.View.strided((H, W), (2, 1), source_shape=2 * H + W + 1))


def flat(x):
    return vs.gather(x, vs.View.contiguous(vs.dim("n", min=0)).flip(0))


@pytest.mark.parametrize("function", [mirrored, with_empty_parts, scattered, flat])
def test_every_small_size(function, tmp_path, rng):
    program, count = vs.export(function, vs.Input((H, W))), 0
    with driving([program], tmp_path) as driver:
        for shape in itertools.product([*range(10), 70], [*range(10), 4100]):
            count += driver.check(0, dict(zip("HW", shape, strict=True)), [rng.random(shape, np.float32)]) is not None
    assert count >= 100


def test_sizes_that_guards_tie_together(tmp_path, rng):
    """No class's typical sizes meet these."""
    n, m = vs.dim("n"), vs.dim("m")
    functions = [
        lambda x, y: x[3:] * y,
        lambda x, y: x.reshape(-1, 37).sum(0) + y[5000],
        lambda x, y: x[y.shape[0] :] + 1,
    ]
    programs = [vs.export(function, vs.Input(n), vs.Input(m)) for function in functions]
    with driving(programs, tmp_path) as driver:
        for number, pairs in enumerate(
            [[(4, 1), (9, 6), (4097, 4094)], [(37, 5001), (4107, 9999)], [(9, 9), (5000, 3)]]
        ):
            for pair in pairs:
                arrays = [rng.random(size, np.float32) for size in pair]
                (found,) = driver.check(number, dict(zip("nm", pair, strict=True)), arrays)
                np.testing.assert_allclose(found, functions[number](*arrays), rtol=1e-5)


def after_blocks(x, block):
    return x[x.shape[0] // block * block :].sum()


@pytest.mark.parametrize(
    ("function", "options", "calls"),
    [
        (lambda x: after_blocks(x, 44100), {}, [[44099], [44100], [88200], [88201]]),
        (lambda x: after_blocks(x[400:], 16000), {}, [[400], [16400], [32400], [16000]]),
        (lambda x: after_blocks(x, 100) + after_blocks(x, 97), {}, [[97], [100], [9700], [9701]]),
        (lambda x: x[10000:] * 2, {"multiple_of": 10000}, [[10000], [20000]]),
        (lambda x: x[123456:].sum(), {}, [[123456], [123457]]),
        (lambda x: x.reshape(-1, 3 * 224 * 224).sum(1), {}, [[150528], [301056]]),
        (
            lambda x, y, z: (np.concatenate([x, y]) + z)[3:].sum() + x[2:].sum() + y[1:].sum(),
            {},
            [[a, b, a + b] for a in (1, 2, 3, 70) for b in (1, 2, 70) if a + b > 2],
        ),
    ],
)
def test_sizes_that_only_a_search_finds(function, options, calls, tmp_path, rng):
    names = "abc"[: len(calls[0])]
    program = vs.export(function, *(vs.Input(vs.dim(name, **options), "int64") for name in names))
    with driving([program], tmp_path) as driver:
        for sizes in calls:
            arrays = [rng.integers(9, size=size) for size in sizes]
            (found,) = driver.check(0, dict(zip(names, sizes, strict=True)), arrays)
            np.testing.assert_array_equal(found, function(*arrays))


def test_a_stored_view_with_its_convolution(tmp_path, rng):
    view = vs.load(FIXTURES / "im2col.view")
    program = vs.export(lambda x: vs.einsum("mk,kf->mf", vs.lazy(x, view), WEIGHTS), vs.Input(view.source_shape))
    rnd = random.Random(0)
    with driving([program], tmp_path) as driver:
        for _ in range(12):
            sizes = {"N": rnd.choice([1, 2, 9]), "H": rnd.randint(1, 70), "W": rnd.choice([1, 3, 20, 300])}
            assert driver.check(0, sizes, arrays_for(program, sizes, rng), threads=0)


def test_a_network_holds_its_weights_once(tmp_path, rng):
    weights = rng.standard_normal((6, 256, 256), np.float32) / 16

    def layers(x):
        for layer in weights:
            x = np.tanh(x @ layer)
        return x

    program = vs.export(layers, vs.Input((N, H, 256)))
    with driving([program], tmp_path) as driver:
        for shape in itertools.product([0, 1, 2, 9], [0, 1, 3, 4, 50]):
            assert driver.check(0, dict(zip("NH", shape, strict=True)), [rng.random((*shape, 256), np.float32)], 2)
    assert weights.nbytes < (tmp_path / "program0.o").stat().st_size < 1.3 * weights.nbytes


def test_winograd_gives_way_where_a_value_is_not_finite(tmp_path, rng):
    weights, x = rng.standard_normal((32, 32, 3, 3), np.float32), rng.standard_normal((1, 32, 20, 20), np.float32)
    auto, direct = (
        vs.export(lambda x, name=name: vs.conv(x, weights, padding=1, algorithm=name), vs.Input((1, 32, H, 20)))
        for name in ("auto", "direct")
    )
    with driving([auto], tmp_path) as driver:
        assert not native.same_bits(*driver.check(0, {"H": 20}, [x]), direct(x))
        x[0, 3, 4, 5] = np.inf
        assert native.same_bits(*driver.check(0, {"H": 20}, [x]), direct(x))


def test_any_dtype_can_be_moved(tmp_path, rng):
    dtypes = ["complex128", ">f4", "S5", "M8[s]", "bfloat16", "bool"]
    programs = [vs.export(lambda x: np.pad(x.T[::-1], 1, "edge"), vs.Input((H, W), dtype)) for dtype in dtypes]
    with driving(programs, tmp_path) as driver:
        for number, program in enumerate(programs):
            x = rng.integers(0, 2, (5, 7)).astype(program.inputs[0].dtype)
            assert driver.check(number, {"H": 5, "W": 7}, [x])


def test_written_inputs(tmp_path, rng):
    """Some are updated in place, and others get a whole new value."""
    programs = [updates.recorded(updates.drawn_step(seed)) for seed in range(5)]
    programs.append(updates.recorded(lambda cache, _, values: (cache[::-1] + values.sum(), cache[0])))
    with driving(programs, tmp_path) as driver:
        for number, (length, count) in itertools.product(range(len(programs)), [(2, 1), (9, 3), (300, 8)]):
            arrays = rng.random((2, length, 20), "f4"), rng.permutation(length)[:count], rng.random((count, 20), "f4")
            assert driver.check(number, {"length": length, "count": count}, arrays, threads=2)


@pytest.mark.parametrize("step", [updates.two_layers, lambda cache, _, values: (cache * 2 + values.sum(), cache[0])])
def test_a_state_goes_on_from_where_it_was_at_the_build(step, tmp_path, rng):
    program = updates.recorded(step, rng.random((2, 9, 20), np.float32))
    program(np.array([1]), np.ones((1, 20), "f4"))
    with driving([program], tmp_path) as driver:
        for count in (1, 3, 8, 2):
            assert driver.check(0, {"count": count}, [rng.permutation(9)[:count], rng.random((count, 20), np.float32)])
