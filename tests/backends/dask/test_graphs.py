"""What a Dask graph holds, and how much Python runs to make it."""

import pickle
import sys

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests import oracle
from tests.support import chains, drawn
from tests.support.chains import assert_same
from tests.support.chunks import chunked, computed
from tests.support.reference import whole_numbers
from viewstack.backends.dask import chunking, tasks, transfers
from viewstack.backends.dask.boxes import Boxes
from viewstack.backends.dask.footprints import Footprints
from viewstack.backends.dask.layers import LazyLayer

pytestmark = pytest.mark.lowest

MODES = ["constant", "reflect", "symmetric", "edge", "wrap"]


def stencil(x, mode="reflect"):
    padded = np.pad(x, 1, mode)
    return padded[(slice(2, None),) * x.ndim] - padded[(slice(None, -2),) * x.ndim]


def draw_program(rnd, rank):
    """Stages that each keep the shape, and read both inputs."""
    stages = [
        (rnd.choice(MODES), [(rnd.randint(0, 2), rnd.randint(0, 2)) for _ in range(rank)], rnd.randint(-1, 2))
        for _ in range(rnd.randint(1, 3))
    ]

    def program(x, y):
        for mode, widths, shift in stages:
            padded = np.pad(x, widths, mode)
            first = padded[tuple(slice(size) for size in x.shape)]
            last = padded[tuple(slice(sum(pair), None) for pair in widths)]
            x = first - 2 * last + np.roll(y, shift, -1)
        return x

    return program


def draw_job(rnd, monkeypatch):
    """A lazy result and what NumPy gives, with parts that go in bundles, by themselves, or both."""
    monkeypatch.setattr(transfers, "_BUNDLED_BYTES", rnd.choice([0, 16, 2**15]))
    rng, rank = np.random.default_rng(0), rnd.randint(1, 3)
    shape = tuple(rnd.randint(4, 12) for _ in range(rank))
    x, y, program = whole_numbers(rng, shape), whole_numbers(rng, shape), draw_program(rnd, rank)
    if rnd.random() < 0.7:
        lengths = tuple(rnd.randint(2, 4) for _ in shape)
        return vs.jit(program)(da.from_array(x, lengths), chunked(rnd, y)), program(x, y)
    # A sum is cut into chunks only past 64 KB.
    count, width = rnd.randint(20_000, 50_000), rnd.randint(1, 4)
    windows, expected = whole_numbers(rng, (count, width)), np.zeros(count + width - 1, "f4")
    np.add.at(expected, np.add.outer(np.arange(count), np.arange(width)), windows)
    view = vs.View.contiguous(len(expected)).window(width, axis=0)
    return vs.scatter_add(da.from_array(windows, (rnd.randint(2000, 9000), 2)), view), expected


@settings(max_examples=100)
@given(rnd=drawn.randoms)
def test_the_footprints_of_many_boxes_hold_what_each_reads(rnd):
    chain = drawn.legal_chain(rnd)
    offsets, footprints = oracle.offsets(chain), Footprints(chains.build(chain)._stack)
    boxes = [tuple(sorted(rnd.randint(0, size) for _ in range(2)) for size in offsets.shape) for _ in range(3)]
    boxes += [
        tuple(sorted(rnd.sample(range(size + 1), 2)) if size else [0, 0] for size in offsets.shape) for _ in range(9)
    ]
    spans = np.array(boxes, int).reshape(len(boxes), offsets.ndim, 2).transpose(1, 2, 0)
    found = footprints.of_each(Boxes.of(spans, np.ones(len(boxes), bool)))
    for number, box in enumerate(boxes):
        read = offsets[(*(slice(*span) for span in box), ...)]
        if (read >= 0).any():
            assert found.present[number]
            cells = [along.ravel()[read[read >= 0]] for along in np.indices(chain["shape"])]
            for (start, stop), along in zip(found.at(number), cells, strict=True):
                assert start <= along.min() <= along.max() < stop
        assert (found.at(number) if found.present[number] else None) == footprints.of(tuple(map(tuple, box)))


@settings(max_examples=100)
@given(rnd=drawn.randoms)
def test_the_footprints_of_padded_windows_are_tight(rnd):
    size, pad, width = rnd.randint(9, 14), (rnd.randint(0, 9), rnd.randint(0, 9)), rnd.randint(1, 9)
    steps = tuple(slice(None, None, rnd.choice([1, 2, 3, 4, -1, -2])) for _ in range(2))
    view = vs.View.contiguous(size).pad([pad]).window(width, axis=0)[steps]
    offsets = np.lib.stride_tricks.sliding_window_view(np.pad(np.arange(size), pad, constant_values=-1), width)[steps]
    boxes = [[sorted(rnd.sample(range(length + 1), 2)) for length in offsets.shape] for _ in range(30)]
    found = Footprints(view._stack).of_each(Boxes.of(np.transpose(boxes, (1, 2, 0)), np.ones(len(boxes), bool)))
    for number, box in enumerate(boxes):
        read = set(offsets[tuple(slice(*span) for span in box)].flat) - {-1}
        assert found.present[number] == bool(read)
        assert not read or found.at(number) == ((min(read), max(read) + 1),)


@settings(max_examples=30)
@given(rnd=drawn.randoms)
def test_a_slice_has_the_tasks_that_the_whole_has_and_no_others(monkeypatch, rnd):
    result, expected = draw_job(rnd, monkeypatch)
    keys = list(dask.core.flatten(result.__dask_keys__()))
    keys = rnd.sample(keys, rnd.randint(1, min(len(keys), 3)))
    layer = result.dask.layers[result.name]
    culled = dict(layer.cull(set(keys), set())[0])
    whole, needed = dict(layer), set()
    while keys:
        if (key := keys.pop()) in whole and key not in needed:
            needed.add(key)
            keys += whole[key].dependencies
    assert set(culled) == needed
    assert all(task.args == whole[key].args for key, task in culled.items())
    assert_same(computed(result), expected)


@settings(max_examples=30)
@given(rnd=drawn.randoms)
def test_slices_of_a_pickled_result_are_computed_together(monkeypatch, rnd):
    result, expected = draw_job(rnd, monkeypatch)
    result = pickle.loads(pickle.dumps(result))
    boxes = [tuple(slice(*sorted(rnd.sample(range(size + 1), 2))) for size in result.shape) for _ in range(2)]
    slices = [dask.optimize(result[box])[0] for box in boxes]
    for box, found in zip(boxes, dask.compute(*slices, scheduler="sync"), strict=True):
        assert_same(found, expected[box])


@settings(max_examples=30)
@given(rnd=drawn.randoms)
def test_a_piece_depends_on_the_chunks_that_it_reads_and_no_others(rnd):
    shape, mode, rng = (rnd.randint(5, 12), rnd.randint(5, 12)), rnd.choice(MODES), np.random.default_rng(0)
    widths, window = [(rnd.randint(0, 3), rnd.randint(0, 3)) for _ in shape], (rnd.randint(1, 4), rnd.randint(1, 4))

    def windows(x):
        return np.lib.stride_tricks.sliding_window_view(np.pad(x, widths, mode), window)

    x = da.from_array(whole_numbers(rng, shape), (rnd.randint(1, 4), rnd.randint(1, 4)))
    owners = np.zeros(shape, int)
    for number, box in enumerate(da.core.slices_from_chunks(x.chunks), 1):
        owners[box] = number
    result = vs.jit(lambda x: windows(x).max(axis=(2, 3)))(x)
    graph = dict(result.dask)
    for place, box in zip(np.ndindex(result.numblocks), da.core.slices_from_chunks(result.chunks), strict=True):
        needed = dask.optimization.cull(graph, [(result.name, *place)])[0]
        read = {np.ravel_multi_index(key[1:], x.numblocks) + 1 for key in needed if key[0] == x.name}
        assert read == set(windows(owners)[box].flat) - {0}


JOBS = {
    **{mode: vs.jit(lambda x, mode=mode: stencil(x, mode)) for mode in ("reflect", "constant", "wrap")},
    "stages": lambda x: vs.jit(lambda x, y: stencil(stencil(x) * y, "constant"))(x, x + 1),
    "conv": lambda x: vs.conv(x[None, None], np.ones((1, 1, *[3] * x.ndim), "f4"), padding=1),
    "max_pool": lambda x: vs.max_pool(x[None, None], 3, stride=2, padding=1),
    "gather": lambda x: vs.gather(x, vs.View.contiguous(x.shape).flip(0).T),
    "roll": lambda x: vs.gather(x, vs.View.contiguous(x.shape).roll(5, axis=0)),
    "im2col": lambda x: vs.gather(x[None, None], vs.im2col((1, 1, *x.shape), 3, stride=2, padding=1)),
    "sum": lambda x: vs.lazy(x).sum(),
    "scatter_add": lambda x: vs.scatter_add(x, vs.View.contiguous(x.shape).flip(0)),
}


def own_calls(job):
    """How many times the job enters a Python function of viewstack."""
    calls, package = 0, vs.__path__[0]

    def count(frame, event, _):
        nonlocal calls
        calls += event == "call" and frame.f_code.co_filename.startswith(package) and frame.f_code.co_name[0] != "<"

    sys.setprofile(count)
    try:
        job()
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.parametrize("counts", [(27_000,), (164, 164), (30, 30, 30)], ids=["1-D", "2-D", "3-D"])
def test_the_call_does_nothing_for_each_chunk(name, counts):
    side = round(4096 ** (1 / len(counts)))
    chunks = tuple(tuple(side - k % 5 for k in range(count)) for count in counts)
    x = da.ones(tuple(map(sum, chunks)), chunks=chunks, dtype="f4")
    corner = x.blocks[(slice(4),) * x.ndim]
    layers = [layer for layer in JOBS[name](x).dask.layers.values() if isinstance(layer, LazyLayer)]
    assert layers
    assert not any(layer.is_materialized() for layer in layers)
    JOBS[name](corner)
    assert own_calls(lambda: JOBS[name](x)) - own_calls(lambda: JOBS[name](corner)) < x.npartitions


def test_one_piece_serves_every_chunk_and_does_not_grow_with_them():
    sizes = []
    for side in (300, 900):
        result = JOBS["reflect"](da.ones((side, side), chunks=10))
        functions = [task.func for task in result.dask.layers[result.name].values()]
        (piece,) = {id(own): own for own in functions if isinstance(own, tasks.Piece)}.values()
        sizes.append(len(pickle.dumps(piece)))
        assert len(pickle.dumps(result.dask.layers[result.name])) < 4000
    assert sizes[0] == sizes[1]


def test_an_array_that_is_read_with_padding_and_without_has_one_bundle_for_each_chunk():
    x = da.ones((30, 30), chunks=10)
    result = vs.jit(lambda x: stencil(x) + np.roll(x, 1, 0))(x)
    assert len(result.dask.layers[result.name]) == x.npartitions + result.npartitions


def test_a_slice_makes_only_its_own_tasks():
    result = JOBS["wrap"](da.ones((3000, 3000), chunks=10))
    assert_same(computed(result[:15, :5]), np.zeros((15, 5)))
    assert not result.dask.layers[result.name].is_materialized()


def test_the_partial_results_of_a_reduction_are_one_layer(monkeypatch, rng):
    monkeypatch.setattr(chunking, "_SMALL_BYTES", 2000)
    monkeypatch.setattr(chunking, "_LARGE_BYTES", 2000)
    x = whole_numbers(rng, (3, 100, 100))
    result = vs.lazy(da.from_array(x, (1, 10, 10))).sum((1, 2))
    partials, _ = (layer for layer in result.dask.layers.values() if isinstance(layer, LazyLayer))
    assert len(partials.get_output_keys()) > 30
    assert_same(computed(result), x.sum((1, 2)))
