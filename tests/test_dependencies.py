"""What viewstack needs from each dependency. The command's tests cover typer and rich."""

import zlib

import dask.array as da
import numpy as np
import pytest
import sympy
from distributed import Client, LocalCluster

import viewstack as vs
from tests.support import reference
from tests.support.chains import assert_same
from tests.support.reference import whole_numbers

pytestmark = pytest.mark.lowest


class Foreign:
    """Another library's array, which NumPy can reach only through DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.fixture
def layer(rng):
    x, w = whole_numbers(rng, (2, 16, 9, 10)), whole_numbers(rng, (16, 16, 3, 3))
    return x, w, reference.conv(x, w, stride=(1, 1), padding=[(1, 1)] * 2, dilation=(1, 1)).astype(np.float32)


def test_numpy_writes_through_dlpack():
    out = np.zeros(3)
    vs.gather(Foreign(np.arange(3.0)), vs.View.contiguous(3).flip(0), out=Foreign(out))
    assert out.tolist() == [2, 1, 0]


@pytest.mark.parametrize("depth", [1020, 10**5])
def test_msgpack_survives_deep_nesting(depth):
    data = b"\x94\xa9viewstack" + b"\x91" * depth + b"\x01\x90\xc4\x04"
    with pytest.raises(vs.FormatError):
        vs.loads(data + zlib.crc32(data).to_bytes(4, "big"))


def test_msgpack_carries_a_job_to_a_child(worker, layer):
    x, w, expected = layer
    assert_same(vs.conv(x, w, padding=1, executor=worker), expected)


def test_llvmlite_compiles_each_kind_of_kernel(layer):
    x, w, expected = layer
    assert_same(vs.conv(x, w, padding=1, threads=2), expected)
    np.testing.assert_allclose(vs.conv(x, w, padding=1, algorithm="winograd"), expected, atol=0.05)
    assert_same(vs.max_pool(x[..., :8, :], 2), x[..., :8, :].reshape(2, 16, 4, 2, 5, 2).max((3, 5)))
    assert_same(vs.gather(x.astype(np.float16), vs.View.contiguous(x.shape).T, dtype=np.float32), x.T)
    assert_same(vs.scatter_add(x, vs.View.contiguous(10).expand(x.shape)), x.sum((0, 1, 2)))


def test_sympy_keeps_pythons_arithmetic():
    n, k = vs.dim("n", multiple_of=2), sympy.Symbol("k", integer=True, positive=True)
    view = vs.View.contiguous((n, k)).pad([(1, 2), (0, 0)]).T.reshape(-1)[: sympy.Min(n * k, 9)]
    index, expected = view.index(), [-1, 0, 3, 6, 9, -1, -1, -1, 1]
    assert vs.offsets(vs.loads(vs.dumps(view)), bindings={"n": 4, "k": 3}).tolist() == expected
    function = sympy.lambdify([*index.variables, n, k], [index.offset, index.valid])
    assert [offset if valid else -1 for offset, valid in (function(i, 4, 3) for i in range(9))] == expected
    assert (vs.floordiv(n - 9, k).subs({n: 2, k: 3}), vs.mod(n - 9, k).subs({n: 2, k: 3})) == divmod(-7, 3)


def test_dask_runs_the_graphs(layer):
    x, w, expected = layer
    chunked, view = da.from_array(x, (1, 8, 4, 5)), vs.View.contiguous(x.shape).T
    assert_same(vs.conv(chunked, w, padding=1).compute(scheduler="sync"), expected)
    assert_same(vs.gather(chunked, view).compute(scheduler="sync"), x.T)
    assert_same(vs.scatter_add(chunked.T, view).compute(scheduler="sync"), x)


def test_distributed_runs_a_layer(layer):
    x, w, expected = layer
    options = {"processes": False, "host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster, timeout=300) as client:
        assert_same(vs.Conv(w, padding=1, executor=vs.DaskExecutor(client))(x), expected)
        assert_same(vs.conv(da.from_array(x, (1, 8, 4, 5)), w, padding=1).compute(), expected)
