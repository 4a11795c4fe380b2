"""Blur a uint16 Zarr volume that is several times larger than all the workers' memory, and report their peaks."""

import argparse
import resource
import tempfile
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import zarr
from distributed import Client, LocalCluster

import viewstack as vs

WORKERS, WORKER_BYTES, CHUNK, SLAB = 2, 500e6, 128, 3072
TAPS = np.array([1, 4, 6, 4, 1], np.float32) / 16
KERNEL = np.einsum("i,j,k->ijk", TAPS, TAPS, TAPS)


def stripes(planes, side):
    """A pattern that compresses well, so that the volume needs little disk."""
    z, y, x = (da.arange(size, chunks=CHUNK) for size in (planes, side, side))
    return (z % 7 * 900).astype("u2")[:, None, None] + (y % 5 * 700).astype("u2")[:, None] + (x % 3 * 500).astype("u2")


def write(volume, path):
    """A slab at a time, since a Dask worker remembers every task of a computation until the whole of it is done."""
    store = zarr.create_array(path, shape=volume.shape, chunks=volume.chunksize, dtype=volume.dtype)
    for start in range(0, len(volume), SLAB):
        (slab,) = dask.optimize(volume[start : start + SLAB])  # or the whole graph is sent with every slab
        slab.store(store, regions=(slice(start, start + SLAB),), lock=False)


def blur(client, source, target):
    volume = da.from_zarr(source)[None, None]
    executor = vs.DaskExecutor(client)
    blurred = vs.conv(volume, KERNEL[None, None], padding="same", padding_mode="reflect", executor=executor)
    write(blurred[0, 0].round().astype("u2"), target)


def check(source, target, z):
    """Compare with NumPy at a corner where eight chunks meet."""
    around = zarr.open_array(source)[z - 6 : z + 6, 122:134, 122:134].astype(float)
    expected = np.tensordot(np.lib.stride_tricks.sliding_window_view(around, KERNEL.shape), KERNEL, 3)
    if np.abs(zarr.open_array(target)[z - 4 : z + 4, 124:132, 124:132] - expected).max() > 0.51:
        raise SystemExit("the result is wrong")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--planes", type=int, default=6144, help="the length of the volume (default: 6144, 3.2 GB)")
    parser.add_argument("--side", type=int, default=512, help="its height and width (default: 512)")
    args = parser.parse_args()
    if min(args.planes, args.side) < 134:
        parser.error("the volume needs at least 134 cells a side, to be checked where chunks meet")
    options = {
        "threads_per_worker": 1,
        "memory_limit": WORKER_BYTES,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=WORKERS, **options) as cluster,
        Client(cluster) as client,
    ):
        source, target = Path(folder, "volume.zarr"), Path(folder, "blurred.zarr")
        volume = stripes(args.planes, args.side)
        write(volume, source)
        blur(client, source, target)
        for z in (CHUNK, *range(SLAB, args.planes - 6, SLAB)):
            check(source, target, z)
        peaks = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)
    print(f"blurred {volume.nbytes / 1e9:.3g} GB with {WORKERS} workers of {WORKER_BYTES / 1e6:.0f} MB")
    print("peak memory per worker:", ", ".join(f"{peak:.0f} MB" for peak in peaks.values()))


if __name__ == "__main__":
    main()
