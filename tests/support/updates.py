"""Programs that write their inputs. Only PyTorch's models give one, so these are recorded by hand."""

import random

import numpy as np

import viewstack as vs
from viewstack.frontends.numpy.lookups import put
from viewstack.frontends.numpy.recording import Recording
from viewstack.frontends.numpy.tracing import Traced  # That module registers the traced functions.
from viewstack.programs.program import shape_of

F4, I8 = np.dtype("f4"), np.dtype("i8")
LENGTH, COUNT = vs.dim("length"), vs.dim("count")


def updated(cache, layer, index, values):
    if type(cache) is Traced:
        return put(cache, vs.View.contiguous(cache.dims)[layer], index, values, 0)
    cache = cache.copy()
    cache[layer, index] = values
    return cache


def recorded(step, state=None):
    """`step` takes a cache, an index and values, and gives the new cache and a result."""
    recording = Recording()
    cache = recording.input(shape_of(vs.Input((2, LENGTH, 20))), F4) if state is None else recording.state(state)
    others = recording.input(shape_of(vs.Input(COUNT)), I8), recording.input(shape_of(vs.Input((COUNT, 20))), F4)
    new, result = step(*(Traced(recording, cells) for cells in (cache, *others)))
    return vs.Program(recording.finish([result.cells], [(cache, new.cells)]))


def two_layers(cache, index, values):
    for layer in range(2):
        cache = updated(cache, layer, index, values)
        values = values + cache[layer].sum(axis=0)
    return cache, values


def drawn_step(seed):
    """It reads versions of the cache before and after they are overwritten, in ways that fuse and that do not."""

    def step(cache, index, values):
        rnd, versions, kept = random.Random(seed), [cache], []
        for _ in range(rnd.randint(1, 3)):
            source = versions[-1 if rnd.random() < 0.85 else 0][rnd.randrange(2)]
            read = rnd.choice([lambda x: x.max(axis=0), lambda x: (x[1:] * x[:-1]).sum(axis=0), lambda x: x[0] * 2])
            kept.append(read(source))
            given = values + kept[-1] if rnd.random() < 0.5 else values
            versions.append(updated(versions[-1], rnd.randrange(2), index, given))
        return versions[-1], np.concatenate([sum(kept), versions[-1][0, -1], kept[0]])

    return step
