"""Graphs are checked on Dask's own single-threaded scheduler, and `DaskExecutor` on a real cluster."""

import os
import signal
import time
from functools import partial

import dask
import dask.array as da
import ml_dtypes
import numpy as np
import pytest
from distributed import Client, LocalCluster
from hypothesis import given, settings

import viewstack as vs
from tests import oracle
from tests.support import chains, drawn, graphs, numpy_functions, op_checks, reference, stored_programs
from tests.support.chains import assert_same
from tests.support.chunks import chunked, computed
from tests.support.memory import traced
from tests.support.reference import whole_numbers
from viewstack.backends.dask import chunking, tasks


@pytest.fixture(params=["aligned", "cut small"])
def any_pieces(request, monkeypatch):
    if request.param == "cut small":
        monkeypatch.setattr(chunking, "_CHUNKS_IN_A_PIECE", 2)
        monkeypatch.setattr(chunking, "_SMALL_BYTES", 2000)
        monkeypatch.setattr(chunking, "_LARGE_BYTES", 2000)


@settings(max_examples=60)
@given(rnd=drawn.randoms)
def test_any_view_of_any_chunks(any_pieces, rnd):
    chain, rng = drawn.legal_chain(rnd), np.random.default_rng(0)
    view, offsets, x = chains.build(chain), oracle.offsets(chain), whole_numbers(rng, chain["shape"])
    dense, lazy = reference.gather(x, offsets, 3), vs.lazy(chunked(rnd, x), view, 3)
    assert_same(computed(vs.gather(chunked(rnd, x), view, 3)), dense)
    axes = tuple(rnd.sample(range(dense.ndim), rnd.randint(0, dense.ndim)))
    assert_same(computed(lazy.sum(axes, keepdims=True)), np.asarray(dense.sum(axes, keepdims=True)))
    if dense.size:
        assert_same(computed(lazy.min(axes)), np.asarray(dense.min(axes)))
    if dense.ndim:
        other = whole_numbers(rng, (dense.shape[-1], 5))
        assert_same(computed(lazy @ rnd.choice([other, chunked(rnd, other)])), dense @ other)
    sums = np.bincount(offsets[offsets >= 0], dense[offsets >= 0], x.size).reshape(x.shape)
    assert_same(computed(vs.scatter_add(chunked(rnd, np.asarray(dense)), view)), sums.astype(np.float32))


@settings(max_examples=40)
@given(rnd=drawn.randoms)
def test_padding_is_only_at_the_edges_of_the_volume(any_pieces, rnd):
    rng, mode = np.random.default_rng(0), rnd.choice(list(op_checks.NUMPY_MODES))
    x, w, bias = (whole_numbers(rng, shape) for shape in [(2, 4, 9, 8), (6, 2, 3, rnd.randint(1, 4)), 6])
    options = {key: [rnd.randint(1, 2), rnd.randint(1, 2)] for key in ("stride", "dilation")}
    options |= {"padding": [(rnd.randint(0, 5), rnd.randint(0, 5)) for _ in range(2)], "groups": 2}
    expected = reference.conv(x, w, bias, mode=op_checks.NUMPY_MODES[mode], **options).astype(np.float32)
    assert_same(computed(vs.conv(chunked(rnd, x), w, bias, padding_mode=mode, **options)), expected, (mode, options))


@pytest.mark.parametrize("check", [op_checks.check_max_pool, op_checks.check_avg_pool])
@settings(max_examples=12)
@given(rnd=drawn.randoms)
def test_pools(check, rnd):
    with dask.config.set(scheduler="sync"):
        check(rnd, relay=chunked)


@settings(max_examples=12)
@given(drawn.randoms)
def test_transposed_convolution(rnd):
    x, w, bias, options = op_checks.draw_layer(rnd)
    expected = reference.conv_transpose(x, w, bias, **options).astype(x.dtype)
    assert_same(computed(vs.conv_transpose(chunked(rnd, x), w, bias, **options)), expected)


def test_a_transposed_convolution_multiplies_no_hole():
    y = vs.conv_transpose(da.ones((1, 1, 3), chunks=2), np.array([[[1, np.inf, 1]]]), stride=2)
    assert computed(y).tolist() == [[[1, np.inf, 2, np.inf, 2, np.inf, 1]]]


@settings(max_examples=30)
@given(rnd=drawn.randoms)
def test_any_graph(any_pieces, rnd):
    with dask.config.set(scheduler="sync"):
        graphs.check_graph(rnd, relay=chunked)


@settings(max_examples=20)
@given(rnd=drawn.randoms)
def test_lazy_arrays_fuse(rnd):
    with dask.config.set(scheduler="sync"):
        op_checks.check_lazy_input(rnd, relay=chunked)


@settings(max_examples=15)
@given(rnd=drawn.randoms)
def test_integer_sums_are_exact(any_pieces, rnd):
    with dask.config.set(scheduler="sync"):
        op_checks.check_integers(rnd, relay=chunked)


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular", "symmetric"])
@pytest.mark.parametrize("size", [1, 2, 5])
def test_padding_wider_than_the_array(mode, size):
    x = np.arange(size, dtype="f4")[None]
    y = vs.conv(da.from_array(x, 2), np.ones((1, 1, 1), "f4"), padding=[(13, 12)], padding_mode=mode)
    assert_same(computed(y), np.pad(x, [(0, 0), (13, 12)], op_checks.NUMPY_MODES[mode]))


def test_a_residual_block_is_one_graph(client):
    graphs.check_residual_block(vs.DaskExecutor(client))
    with dask.config.set(scheduler="sync"):
        graphs.check_residual_block(None, lambda x: da.from_array(x, (1, 3, 5, 4)))


def test_a_filter_keeps_the_chunks_and_takes_only_halos(monkeypatch):
    x, cut, sizes = da.ones((1, 1, 40, 60), chunks=(1, 1, 20, 20), dtype="u2"), tasks.cut, []
    monkeypatch.setattr(tasks, "cut", lambda *arguments: sizes.append((part := cut(*arguments)).size) or part)
    y = vs.conv(x, np.ones((1, 1, 5, 5), "f4"), padding=2, padding_mode="reflect")
    assert (y.chunks, y.dtype, sizes) == (x.chunks, np.float32, [])
    assert (computed(y) == 25).all()
    assert max(sizes) == 40
    assert sum(sizes) <= 6 * (24**2 - 20**2)


@pytest.mark.parametrize(
    "job",
    [
        lambda x: vs.gather(x, vs.View.contiguous(x.shape).roll((5, 5), axis=(0, 1))),
        lambda x: vs.gather(x, vs.View.contiguous(x.shape).reshape(-1, 64).T.reshape(-1)),
        lambda x: vs.einsum("ij,ij->", x, x),
        lambda x: vs.lazy(x).max(),
        lambda x: vs.avg_pool(x[None, None], 3, stride=1, padding=1, count_include_pad=False),
        lambda x: vs.scatter_add(x, vs.View.contiguous(x.shape[1]).expand(x.shape)),
    ],
    ids=["roll", "interleave", "dot", "max", "avg_pool", "scatter_add"],
)
def test_no_task_holds_much_of_a_huge_array(job):
    x = da.ones((2**14, 2**14), chunks=2**11, dtype="f4")
    graph = dict(job(x).dask).values()
    pieces = [task for task in graph if isinstance(getattr(task, "func", None), tasks.Piece)]
    boxes = [box for task in pieces for box in task.func.cut(task.args[0])[0].boxes.values()]
    assert max(np.prod(np.diff(box)) for box in boxes) <= 6 * 2**22
    assert max(len(task.func.graph) for task in pieces) < 1000


def test_memory_maps_stream_in_this_process(tmp_path):
    shape, w = (1, 1, 96, 300, 300), np.ones((1, 1, 3, 3, 3), "f4")
    x, out = (np.memmap(tmp_path / dtype, dtype, "w+", shape=shape) for dtype in ("u2", "f4"))
    x[...] = 2
    turned = vs.View.contiguous(shape).swapaxes(3, 4)
    jobs = [
        (54, lambda: vs.conv(x, w, padding=1, padding_mode="reflect", out=out)),
        (2, lambda: vs.avg_pool(x, 3, stride=1, padding=1, count_include_pad=False, out=out)),
        (2, lambda: vs.gather(x, turned, dtype="f4", out=out)),
        (2, lambda: vs.scatter_add(x, turned, out=out)),
    ]
    for value, job in jobs:
        assert job() is out
        out[...] = 0
        assert traced(job)[1] < 4e6
        assert out.min() == out.max() == value


@pytest.mark.parametrize("twin", [np.transpose, lambda w: w[::-1], np.asfortranarray, lambda w: w.view("i4")])
def test_results_that_differ_only_in_how_an_array_is_laid_out_are_told_apart(rng, twin):
    x, w = whole_numbers(rng, (3, 3)), whole_numbers(rng, (3, 3))
    d, image = da.from_array(x, 2), da.from_array(x[None, None], 2)
    jobs = [
        *(
            (vs.conv(image, k[None, None], padding=1), vs.conv(x[None, None], k[None, None], padding=1))
            for k in (w, twin(w))
        ),
        (vs.lazy(d) @ w, vs.lazy(x) @ w),
        (vs.lazy(d + 1) @ twin(w), vs.lazy(x + 1) @ twin(w)),
    ]
    for found, (_, expected) in zip(dask.compute(*(job for job, _ in jobs), scheduler="sync"), jobs, strict=True):
        assert_same(found, expected)


@pytest.mark.parametrize("chunks", [1, 2, 4])
def test_a_masked_array_inside_a_dask_array_is_refused(chunks):
    x, view = np.ma.array([[[1.0, 2, 3, 4]]], mask=[[[0, 1, 0, 0]]]), vs.View.contiguous(1, 1, 4)
    for job in (
        partial(vs.conv, w=np.ones((1, 1, 2))),
        partial(vs.gather, view=view),
        partial(vs.scatter_add, view=view),
    ):
        with pytest.raises(vs.ShapeError, match=r"\.filled"):
            computed(job(da.from_array(x, chunks)))
        assert_same(computed(job(da.from_array(np.ma.array(x.data, mask=False), chunks))), job(x.data))


def test_a_long_scatter_is_accurate():
    total = vs.scatter_add(da.full(10**6, 0.1, dtype="f4", chunks=10**5), vs.View.contiguous(1).expand(10**6))
    assert_same(computed(total), np.array([1e5], "f4"))


def test_a_dtype_with_no_type_string():
    x, view = np.arange(6).astype(ml_dtypes.float8_e5m2), vs.View.contiguous(6).flip(0)
    assert computed(vs.gather(da.from_array(x, 2), view)).tobytes() == x[::-1].tobytes()
    assert computed(vs.lazy(da.from_array(x, 2)).sum()) == 15


def test_a_dask_array_streams_into_out():
    x, out = da.ones((1, 1, 2000, 2000), chunks=250, dtype="f4"), np.zeros((1, 1, 2000, 2000), "f4")
    with dask.config.set(scheduler="sync"):
        vs.max_pool(x, 1, out=np.empty_like(out))
        assert traced(lambda: vs.max_pool(x, 1, out=out))[1] < out.nbytes / 3
    assert out.all()


def test_a_scatter_through_a_reshape_that_neither_merges_nor_splits():
    x = np.arange(24.0).reshape(6, 4)
    assert_same(computed(vs.scatter_add(da.from_array(x, 2), vs.View.contiguous(4, 6).reshape(6, 4))), x.reshape(4, 6))


@pytest.mark.parametrize("side", [400, 1500])
@pytest.mark.parametrize("mapped", [False, True])
def test_out_may_be_what_a_dask_array_reads(side, mapped, tmp_path):
    out = np.memmap(tmp_path / "cells", "f4", "w+", shape=(side, side)) if mapped else np.empty((side, side), "f4")
    out[...] = before = np.arange(side * side, dtype="f4").reshape(side, side)
    rows = dask.delayed(lambda start: np.array(out[start : start + 100]), pure=False)
    x = da.concatenate([da.from_delayed(rows(start), (100, side), "f4") for start in range(0, side, 100)])
    with dask.config.set(scheduler="sync"):
        vs.gather(x, vs.View.contiguous(side, side).flip(0), out=out)
    assert np.array_equal(out, before[::-1])
    assert [path.name for path in tmp_path.iterdir()] == (["cells"] if mapped else [])


@pytest.mark.parametrize("side", [100, 3000])
def test_a_lazy_result_keeps_the_values_of_its_numpy_operand(side):
    x = np.full((side, side), 2, "f4")
    totals = [vs.einsum("ij,ij->", da.ones((side, side), chunks=1000), own) for own in (x, vs.lazy(x).T)]
    x[...] = 0
    assert list(map(computed, totals)) == [2 * side**2] * 2


@pytest.mark.parametrize(("side", "copies"), [(2800, 1.2), (4000, 0.2)])
def test_a_numpy_array_beside_a_dask_array_is_copied_at_most_once(side, copies):
    x, chunks = np.full((side, side), 2, "f4"), da.ones((side, side), chunks=500)
    total, peak = traced(lambda: vs.einsum("ij,ij->", chunks, x))
    assert peak < copies * x.nbytes
    assert computed(total) == 2 * side**2
    assert vs.conv(x[None, None], da.ones((1, 1, 3, 3), dtype="f4")).npartitions <= 32


# The scheduler takes any free port, so that clusters can run side by side.
LOOPBACK = {"threads_per_worker": 1, "host": "tcp://127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def client():
    with LocalCluster(n_workers=2, **LOOPBACK) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.mark.parametrize("name", ["morphology", "layer"])
def test_a_program_with_constants_on_a_cluster(client, name, rng):
    case = stored_programs.CASES[name]
    program, arrays = vs.export(case.function, *case.inputs), case.arrays(rng)
    np.testing.assert_equal(program(*arrays, executor=vs.DaskExecutor(client)), case.function(*arrays))


@pytest.mark.parametrize("check", [op_checks.check_conv, op_checks.check_max_pool, op_checks.check_avg_pool])
@settings(max_examples=6)
@given(rnd=drawn.randoms)
def test_numpy_arrays_on_a_cluster(client, check, rnd):
    check(rnd, vs.DaskExecutor(client))


def test_the_other_jobs_on_a_cluster(client, rng):
    executor, x = vs.DaskExecutor(client), whole_numbers(rng, (1, 3, 300, 300))
    view, w = vs.im2col(x.shape, 3, padding=1), whole_numbers(rng, (27, 4))
    for job in (
        lambda **where: vs.offsets(view, **where),
        lambda **where: vs.gather(x, view, **where),
        lambda **where: vs.einsum("mk,kf->mf", vs.lazy(x, view), w, **where),
        lambda **where: vs.scatter_add(vs.gather(x, view), view, **where),
        lambda **where: vs.gather(x.view([("a", "u2"), ("b", "u2")]), view[:99], **where),
        lambda **where: vs.gather(x[:0], vs.View.contiguous(x[:0].shape).T, **where),
    ):
        result = job(executor=executor)
        assert type(result) is np.ndarray
        assert_same(result, job())


def test_a_layers_weights_reach_each_worker_once(client, rng):
    x, w = whole_numbers(rng, (1, 8, 64, 64)), whole_numbers(rng, (8, 8, 3, 3))
    layer = vs.Conv(w, padding=1, executor=vs.DaskExecutor(client))
    client.amm.stop()  # Dask's memory manager may drop an idle copy between two calls.
    for _ in range(2):
        y = layer(da.from_array(x, (1, 8, 16, 16)))
        assert_same(client.compute(y).result(), vs.conv(x, w, padding=1))
    (key,) = [task.key for task in layer._options[0]._weights.values()]
    logs = client.run(lambda dask_worker: [key for entry in dask_worker.transfer_incoming_log for key in entry["keys"]])
    assert sum(keys.count(key) for keys in logs.values()) == 1


def test_a_worker_is_killed_in_the_middle_of_a_job(client, rng, tmp_path):
    def die_once(block, block_id=None):
        if block_id[2:] == (2, 1) and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    x, w = whole_numbers(rng, (1, 2, 80, 80)), whole_numbers(rng, (3, 2, 5, 5))
    layer = vs.Conv(w, padding=2, padding_mode="circular", executor=vs.DaskExecutor(client))
    y = layer(da.from_array(x, (1, 2, 20, 20)).map_blocks(die_once, meta=x[:0]))
    assert_same(client.compute(y).result(), vs.conv(x, w, padding=2, padding_mode="circular"))
    assert (tmp_path / "killed").exists()


def test_asarray_runs_on_the_executors_cluster(client):
    pids = da.zeros(4, chunks=2, dtype=int).map_blocks(lambda block: block + os.getpid())
    found = np.asarray(vs.lazy(pids, executor=vs.DaskExecutor(client)).flip(0))
    assert set(found.tolist()) <= set(client.run(os.getpid).values())


def test_a_layer_outlives_a_restart():
    """The cluster has no worker while it restarts, so nothing has a deadline to meet."""
    with (
        LocalCluster(n_workers=1, processes=False, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        layer, x = vs.Conv(np.ones((1, 1, 3)), executor=vs.DaskExecutor(client)), np.ones((1, 1, 4))
        before = layer(x)
        cluster.scale(0)
        while client.nthreads():
            time.sleep(0.01)
        client.restart(wait_for_workers=False)
        assert not any(client.who_has().values())
        cluster.scale(1)
        assert before.tolist() == layer(x).tolist() == [[[3, 3]]]


def test_refusals(client):
    with pytest.raises(vs.ShapeError, match="store or to_zarr"):
        vs.gather(da.ones(4), vs.View.contiguous(4), out=da.ones(4))
    with pytest.raises(vs.ShapeError, match=r"distributed\.Client"):
        vs.DaskExecutor("tcp://scheduler:8786")
    with pytest.raises(vs.ShapeError, match="compute_chunk_sizes"):
        vs.lazy(da.ones(4)[da.ones(4) > 0])
    with Client(client.scheduler.address, set_as_default=False) as other:
        executor = vs.DaskExecutor(other)
    with pytest.raises(vs.ExecutorError, match="closed"):
        vs.offsets(vs.View.contiguous(3), executor=executor)


@settings(max_examples=40)
@given(rnd=drawn.randoms)
def test_any_numpy_function_in_any_pieces(any_pieces, rnd):
    with dask.config.set(scheduler="sync"):
        numpy_functions.check_function(rnd, relay=lambda x: chunked(rnd, x))


def test_slices_of_one_result_meet_on_a_cluster(client, rng):
    x, w = whole_numbers(rng, (1, 2, 40, 40)), whole_numbers(rng, (3, 2, 3, 3))
    y = vs.Conv(w, padding=1, executor=vs.DaskExecutor(client))(da.from_array(x, (1, 2, 10, 10)))
    boxes = [np.s_[..., :10, :10], np.s_[..., 5:25, 10:20], np.s_[...]]
    futures = [client.compute(y[box]) for box in boxes]
    for box, future in zip(boxes, futures, strict=True):
        assert_same(future.result(), vs.conv(x, w, padding=1)[box])
