"""The arrays that users bring: masked ones, odd dtypes, and an `out` that shares memory."""

import mmap
import os
import sys

import dask.array as da
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import viewstack as vs
from tests.support import drawn
from tests.support.chains import assert_same

ROW = vs.View.contiguous(4)
HIDING = np.ma.array([1.0, 2, 3, 4], mask=[0, 1, 0, 0])


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: vs.conv(HIDING[None, None], np.ones((1, 1, 2))),
        lambda: vs.conv([[HIDING]], np.ones((1, 1, 2))),
        lambda: vs.Conv(np.ones((4, 1, 2)), HIDING),
        lambda: vs.lazy(HIDING),
        lambda: vs.scatter_add(HIDING, ROW),
        lambda: vs.gather(np.ma.array(np.ones(4, "i4,f4"), mask=[(0, 1)] * 4), ROW),
        lambda: vs.Conv(da.from_array(HIDING[None, None], 2)),
    ],
)
def test_a_masked_array_is_refused(attempt):
    with pytest.raises(vs.ShapeError, match=r"\.filled"):
        attempt()


def test_a_masked_array_that_hides_nothing_is_an_array():
    assert_same(vs.gather(np.ma.array(HIDING.data, mask=False), ROW), HIDING.data)
    assert vs.gather(np.zeros(4), ROW, out=HIDING.copy()).data.tolist() == [0] * 4
    with pytest.raises(vs.ShapeError, match="the fill masked"):
        vs.gather(HIDING.data, ROW, np.ma.masked)


@pytest.mark.parametrize("name", ["float8_e5m2", "float8_e4m3fn", "bfloat16", "int4"])
@pytest.mark.parametrize("remote", [False, True])
def test_the_dtypes_of_ml_dtypes_move(worker, name, remote):
    x, executor = np.arange(4).astype(getattr(ml_dtypes, name)), worker if remote else None
    for y in (np.asarray(vs.lazy(x, executor=executor).flip(0)), vs.gather(x, ROW.flip(0), executor=executor)):
        assert (y.dtype, y.tobytes()) == (x.dtype, x[::-1].tobytes())


@pytest.mark.parametrize("remote", [False, True])
def test_float8_e5m2_computes(worker, remote):
    x, where = np.array([[[1, 2]]], ml_dtypes.float8_e5m2), {"executor": worker if remote else None}
    assert_same(vs.conv(x, x, **where), np.array([[[5]]], "f4"))
    assert vs.conv_transpose(x, x, stride=2, dtype=x.dtype, **where).astype(int).tolist() == [[[1, 2, 2, 4]]]


@settings(max_examples=300)
@given(drawn.randoms)
def test_out_is_refused_exactly_if_its_elements_overlap(rnd):
    shape = [rnd.randint(1, 4) for _ in range(rnd.randint(1, 3))]
    strides = [rnd.choice([1, -1]) * rnd.choice([0, 1, 2, 4, 4, 6, 8, 10, 16, 20]) for _ in shape]
    out, view = as_strided(np.zeros(400, "i2")[200:], shape, strides), vs.View.contiguous(shape)
    starts = np.sort(np.tensordot(strides, np.indices(shape), 1), None)
    if (np.diff(starts) < out.itemsize).any():
        with pytest.raises(vs.ShapeError, match="share memory"):
            vs.offsets(view, out=out, dtype="i2")
    else:
        assert vs.offsets(view, out=out, dtype="i2").ravel().tolist() == list(range(out.size))


def _raw_map(path):
    with path.open("r+b") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0), "i8")


def _windows(path):
    return sliding_window_view(np.memmap(path, "i8", "r"), 1)[:, 0]


def _unlinked(path):
    array = np.memmap(path, "i8", "r")
    path.unlink()
    return array


@pytest.mark.parametrize(
    ("opened", "platform"),
    [
        (_windows, "darwin"),
        *((opened, "linux") for opened in (_windows, _raw_map, _unlinked, lambda path: np.from_dlpack(_raw_map(path)))),
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_out_may_map_the_file_that_the_input_does(tmp_path, monkeypatch, opened, platform):
    x = np.arange(10**6)
    x.tofile(tmp_path / "x")
    os.link(tmp_path / "x", tmp_path / "link")
    source, out = opened(tmp_path / "x"), np.memmap(tmp_path / "link", "i8", "r+", offset=8000)
    monkeypatch.setattr(sys, "platform", platform)
    vs.gather(source[:-1000], vs.View.contiguous(out.size).flip(0), out=out)
    assert_same(np.asarray(out), x[:-1000][::-1])


def test_two_maps_of_one_file_overlap_in_a_transposed_convolution(tmp_path):
    np.save(path := tmp_path / "x.npy", x := np.arange(8000.0).reshape(1, 1, -1))
    w = np.array([[[1.0, 2.0, 3.0]]])
    options = {"stride": 2, "padding": 1, "output_padding": 1}
    vs.conv_transpose(np.load(path, mmap_mode="r")[..., :4000], w, out=np.load(path, mmap_mode="r+"), **options)
    assert_same(np.load(path), vs.conv_transpose(x[..., :4000], w, **options))


def _hard_floats(dtype):
    """Every 16-bit pattern, or for wider floats the ties between them and their neighbours."""
    bits = np.arange(2**16, dtype="u2")
    if dtype.itemsize == 2:
        return bits.view(dtype)
    halves = np.concatenate([np.sort(bits.view(half).astype(dtype)) for half in ("f2", ml_dtypes.bfloat16)])
    ties = halves[1:] / 2 + halves[:-1] / 2
    return np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), [1e30, -0.0]]).astype(dtype)


FLOATS = ["f2", ">f2", ml_dtypes.bfloat16, "f4", ">f4", "f8"]
INTEGERS = ["?", "i1", "u1", ">i2", "u2", "i4", "u4", "i8", ">u8"]


@pytest.mark.parametrize("source", FLOATS + INTEGERS)
def test_conversions_in_machine_code_are_numpys(rng, source):
    source = np.dtype(source)
    with np.errstate(all="ignore"):
        x = _hard_floats(source) if source in FLOATS else rng.integers(-(2**63), 2**63, 2**15).astype(source)
        x = x if source in FLOATS else np.concatenate([x, np.arange(-(2**15), 2**17).astype(source)]).astype(source)
        for result in ["f2", ml_dtypes.bfloat16, ">f4", "f8"] + ["i2", ">u4", "i8"] * (source not in FLOATS):
            via = x.astype("f4") if source == ml_dtypes.bfloat16 else x
            found, expected = (
                y.astype("f8") for y in (vs.gather(x, vs.View.contiguous(len(x)), dtype=result), via.astype(result))
            )
            assert_same(found, expected, result)
            assert_same(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


@pytest.mark.parametrize("dtype", ["f8", "i4", "u8"])
def test_a_number_is_rounded_to_bfloat16_once(dtype):
    x = np.full(100_000, 2**30 + 2**22 + 1, dtype)
    assert float(vs.gather(x, vs.View.contiguous(x.shape), dtype="bfloat16")[0]) == 2**30 + 2**23


@pytest.mark.parametrize("remote", [False, True])
def test_bfloat16_computes_as_float16_does(worker, remote):
    x, where = np.array([[[1, 2, 300]]], ml_dtypes.bfloat16), {"executor": worker if remote else None}
    assert_same(vs.conv(x, np.ones((1, 1, 2), "f2"), **where), np.array([[[3, 302]]], "f4"))
    assert_same(vs.max_pool(x, 2, padding=1, **where), x[..., ::2])
    assert_same(
        vs.lazy(x, fill=0.5).pad([(0, 0), (0, 0), (1, 0)]).sum(dtype="bfloat16", **where), np.array(304, x.dtype)
    )
    assert_same(vs.scatter_add(x, vs.View.contiguous(1).expand(x.shape), **where), np.array([303], "f4"))
