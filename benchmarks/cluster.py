"""A 5x5x5 float32 filter on a local Dask cluster, against `map_overlap` with SciPy, and the bytes that it moves."""

import argparse
import time
from collections import Counter
from functools import partial
from math import prod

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


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    with local_cluster(2) as cluster, Client(cluster) as client:
        for shape, chunk in (((256, 256, 256), 64), ((256, 384, 384), 128), ((256, 512, 512), 256)):
            speed(client, shape, chunk)
    for workers in (1, 2, 4, 8):
        traffic(workers)


if __name__ == "__main__":
    main()
