"""Dask against `map_overlap`: a 5x5x5 float32 filter on a local cluster, the bytes it moves, and building graphs."""

import argparse
import gc
import statistics
import time
from collections import Counter
from functools import partial
from math import prod

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, futures_of, wait
from scipy import ndimage
from timing import race

import viewstack as vs

KERNEL = np.random.default_rng(0).random((5, 5, 5), np.float32)


def local_cluster(workers):
    return LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


def volume(client, shape, chunk):
    x = client.persist(da.random.default_rng(0).random(shape, np.float32, chunks=chunk))
    wait(x)
    return x


def ours(client, x):
    return vs.conv(x[None, None], KERNEL[None, None], padding=2, executor=vs.DaskExecutor(client))[0, 0]


def theirs(_, x):
    return x.map_overlap(ndimage.correlate, depth=2, boundary="none", weights=KERNEL, mode="constant", meta=x)


def run(client, way, x):
    """Build the graph, compute the whole result on the workers, and drop it so that Dask cannot reuse it."""
    result = client.persist(way(client, x))
    wait(result)
    keys = {future.key for future in futures_of(result)}
    del result
    while client.run_on_scheduler(lambda dask_scheduler: not keys.isdisjoint(dask_scheduler.tasks)):
        time.sleep(0.005)


def speed(client, shape, chunk):
    x = volume(client, shape, chunk)
    assert abs(ours(client, x) - theirs(client, x)).max().compute() < 1e-3
    times = race({way: partial(run, client, way, x) for way in (ours, theirs)}, rounds=3)
    print(f"{shape} in chunks of {chunk}: {times[ours]:.2f} s, map_overlap {times[theirs]:.2f} s,", end=" ")
    print(f"{times[theirs] / times[ours]:.1f}x as fast")


def traffic(workers, chunk=128):
    """The volume grows with the cluster, by 8 chunks for each worker."""
    with local_cluster(workers) as cluster, Client(cluster) as client:
        x = volume(client, (2 * chunk * workers, 2 * chunk, 2 * chunk), chunk)
        run(client, ours, x)
        client.run(lambda dask_worker: dask_worker.transfer_incoming_log.clear())
        run(client, ours, x)
        logs = client.run(lambda dask_worker: [entry["keys"] for entry in dask_worker.transfer_incoming_log])
        moved = Counter()
        for key, size in (item for log in logs.values() for entry in log for item in entry.items()):
            moved[str(key).lstrip("('").startswith(("halo", "weights"))] += size / x.npartitions / 1e6
        print(f"{workers} workers, MB moved for each shard of {4 * prod(x.chunksize) / 1e6:.1f}:", end=" ")
        print(f"{moved[True]:.2f} of halos and weights, and {moved[False]:.2f} of whole chunks")


def smoothed(x, mode):
    padded, total = np.pad(x, 1, mode), x
    for axis in range(x.ndim):
        for taps in (slice(None, -2), slice(2, None)):
            total = total + padded[tuple(taps if k == axis else slice(1, -1) for k in range(x.ndim))]
    return total / (2 * x.ndim + 1)


def stages(x, y):
    return smoothed(smoothed(smoothed(x, "reflect") * y, "constant") - x, "edge")


def graph_jobs(rank):
    """Each takes an array of this rank."""
    kernel, axes = np.ones((1, 1, *[3] * rank), np.float32), tuple(range(rank))
    jobs = {mode: vs.jit(partial(smoothed, mode=mode)) for mode in ("reflect", "constant", "wrap")}
    staged = vs.jit(stages)
    return jobs | {
        "three stages": lambda x: staged(x, x + 1),
        "conv": lambda x: vs.conv(x[None, None], kernel, padding=1),
        "max_pool": lambda x: vs.max_pool(x[None, None], 3, stride=2, padding=1),
        "avg_pool": lambda x: vs.avg_pool(x[None, None], 3, stride=1, padding=1, count_include_pad=False),
        "gather": lambda x: vs.gather(x, vs.View.contiguous(x.shape).pad([(2, 2)] * rank).flip(0).T),
        "roll": lambda x: vs.gather(x, vs.View.contiguous(x.shape).roll((5,) * rank, axis=axes)),
        "sum": lambda x: vs.lazy(x).sum(0),
        "centred": vs.jit(lambda x: x - x.mean()),
    }


def overlapped(x):
    return x.map_overlap(np.negative, depth=1, boundary="reflect", meta=x._meta)


def graph_times(job, x, only_built):
    """In ms for each chunk of `x`: the call, making all of its tasks, and optimizing the graph of its first chunk."""

    def timed(call):
        gc.collect()
        start = time.perf_counter()
        return call(), 1e3 * (time.perf_counter() - start) / x.npartitions

    result, built = timed(lambda: job(x))
    if only_built:
        return (built,)
    _, sliced = timed(lambda: dask.optimize(result.blocks[(0,) * result.ndim])[0].__dask_graph__())
    result = job(x)
    _, materialized = timed(lambda: dict(result.__dask_graph__()))
    return built, materialized, sliced


def graphs(counts, only_built):
    """The jobs run on even chunks and on uneven ones. The input's own tasks count in every figure but the first."""
    print("ms a chunk: mean, worst (its job) | map_overlap")
    for count in counts:
        for rank, side in ((1, 4096), (2, 64), (3, 16)):
            along, jobs = round(count ** (1 / rank)), graph_jobs(rank)
            uneven = tuple(np.random.default_rng(0).integers(side // 2, side + 1, along).tolist())
            even, uneven = (
                da.ones((sum(lengths),) * rank, chunks=(lengths,) * rank, dtype=np.float32)
                for lengths in ((side,) * along, uneven)
            )
            times = {name: graph_times(job, even, only_built) for name, job in jobs.items()}
            times |= {f"{name}, uneven": graph_times(job, uneven, only_built) for name, job in jobs.items()}
            others = graph_times(overlapped, even, only_built)
            for step, title in enumerate(("built", "materialized", "one chunk optimized")[: len(others)]):
                own = {name: figures[step] for name, figures in times.items()}
                worst = max(own, key=own.get)
                print(f"{rank}-D, {even.npartitions} chunks, {title}: {statistics.mean(own.values()):.4f},", end=" ")
                print(f"{own[worst]:.4f} ({worst}) | {others[step]:.4f}", flush=True)


def main():
    reports = ["speed", "traffic", "graphs"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=reports, help="run one report")
    parser.add_argument(
        "--chunks", type=int, nargs="+", default=[1000, 10_000, 100_000], help="the sizes of the graphs"
    )
    parser.add_argument("--only-built", action="store_true", help="make no tasks, which is slow for map_overlap")
    options = parser.parse_args()
    chosen = [options.only] if options.only else reports
    if "speed" in chosen:
        with local_cluster(2) as cluster, Client(cluster) as client:
            for shape, chunk in (((256, 256, 256), 64), ((256, 384, 384), 128), ((256, 512, 512), 256)):
                speed(client, shape, chunk)
    if "traffic" in chosen:
        for workers in (1, 2, 4, 8):
            traffic(workers)
    if "graphs" in chosen:
        graphs(options.chunks, options.only_built)


if __name__ == "__main__":
    main()
