"""What the results alone do not show: the path that a view takes, other processors, and memory safety."""

import platform

import numpy as np
import pytest

import viewstack as vs
from tests import reference
from tests.chains import assert_same
from tests.reference import whole_numbers
from viewstack.kernels.cpu import contraction, copying, generators, reader, run, target
from viewstack.kernels.cpu.memory import Memory, Region
from viewstack.kernels.layout import Layout

PLAIN = {"stride": (1, 1), "padding": [(1, 1), (1, 1)], "dilation": (1, 1)}


@pytest.fixture
def fresh_plans():
    caches = (run._plan, copying._copier)
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_a_hand_built_chain_takes_the_path_of_conv(rng, monkeypatch, fresh_plans, layout):
    x, w = layout(whole_numbers(rng, (2, 8, 20, 30))), whole_numbers(rng, (16, 8, 3, 3))
    tiles, tables = [], contraction._tables
    monkeypatch.setattr(contraction, "_tables", lambda *tile: tiles.append(tile) or tables(*tile))
    monkeypatch.setattr(reader.Reader, "_gather", lambda *_: pytest.fail("a tile was gathered cell by cell"))
    expected = vs.conv(x, w, padding=1, stride=2, threads=1)
    of_conv = tiles.copy()
    tiles.clear()
    patches = vs.lazy(x).pad([(0, 0), (0, 0), (1, 1), (1, 1)]).window(3, axis=(2, 3), step=2)
    y = vs.einsum("mk,fk->mf", patches.permute((0, 2, 3, 1, 4, 5)).reshape((-1, 72)), w.reshape(16, 72), threads=1)
    assert_same(y.reshape(2, 10, 15, 16).transpose(0, 3, 1, 2), expected)
    assert tiles == of_conv != []


def test_a_new_image_size_compiles_nothing():
    layer = vs.Conv(np.ones((32, 4, 3, 3), np.float32), padding=1)
    layer(np.ones((1, 4, 40, 40), np.float32))
    kernels = (generators.multiply_kernel, generators.transpose_kernel)
    compiled = [kernel.cache_info().misses for kernel in kernels]
    layer(np.ones((3, 4, 37, 51), np.float32))
    assert [kernel.cache_info().misses for kernel in kernels] == compiled


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86 code")
@pytest.mark.parametrize(("cpu", "features"), [("x86-64", "+sse2"), ("haswell", "+avx,+avx2,+fma")])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_narrower_vectors(rng, monkeypatch, fresh_plans, cpu, features, dtype):
    host = target.host()
    if not set(features.split(",")) <= set(host.features.split(",")):
        pytest.skip(f"this processor lacks {features}")
    monkeypatch.setattr(target, "host", lambda: target.Target(host.triple, cpu, features))
    x, w = whole_numbers(rng, (2, 5, 19, 23), dtype), whole_numbers(rng, (43, 5, 3, 3), dtype)
    assert_same(vs.conv(x, w, padding=1), reference.conv(x, w, **PLAIN).astype(dtype))


@pytest.mark.parametrize(("offset", "strides"), [(4, (16, 4)), (0, (20, 4)), (44, (-16, 4)), (-4, (16, 4))])
def test_no_kernel_gets_an_address_outside_its_memory(offset, strides):
    memory, dtype = Memory.zeros(64), np.dtype("f4")
    assert Region(memory, 0, Layout(dtype, (4, 4), (16, 4))).address() == memory.address
    with pytest.raises(vs.ShapeError, match="would touch bytes"):
        Region(memory, offset, Layout(dtype, (4, 4), strides)).address()


def test_the_result_stays_inside_out(rng):
    x, w = whole_numbers(rng, (1, 3, 21, 19)), whole_numbers(rng, (35, 3, 3, 3))
    room = np.full(35 * 21 * 19 + 200, np.nan, np.float32)
    vs.conv(x, w, padding=1, out=room[100:-100].reshape(1, 35, 21, 19))
    assert np.flatnonzero(np.isnan(room)).tolist() == [*range(100), *range(room.size - 100, room.size)]
