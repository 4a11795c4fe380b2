"""Dask arrays in drawn chunks."""

import dask.array as da
import numpy as np


def chunked(rnd, x):
    def lengths(size):
        cuts = sorted(rnd.sample(range(1, size), min(rnd.choice([0, 1, 1, 2]), size - 1))) if size else []
        return tuple(np.diff([0, *cuts, size]).tolist())

    return da.from_array(x, tuple(map(lengths, x.shape)))


def computed(lazy):
    assert isinstance(lazy, da.Array)
    return np.asarray(lazy.compute(scheduler="sync"))
