"""Pickles that 0.2.0 wrote still load, and new pickles of views name only public things."""

import copy
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
import sympy

import viewstack as vs
from tests.support import reference
from tests.support.chains import assert_same
from tests.support.mutation import FIXTURES
from tests.support.reference import whole_numbers

N = vs.dim("n", min=2, max=64, multiple_of=2)
K = vs.dim("k", max=N)
M = sympy.Symbol("m", positive=True, integer=True)
CONCRETE = vs.View.contiguous((2, 3)).T.pad([(0, 0), (1, 0)]).reshape(-1)
SYMBOLIC = vs.View.contiguous((M, N)).pad([(0, 0), (1, 1)]).window(K + 2, axis=1, step=3)[1:]
WINDOWS = vs.View.contiguous(6).window(3, axis=0)
WEIGHTS = np.arange(32 * 16 * 9, dtype="f4").reshape(32, 16, 3, 3) % 7 - 3

each_view = pytest.mark.parametrize("view", [CONCRETE, SYMBOLIC], ids=["concrete", "symbolic"])
each_protocol = pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))


class Labelled(vs.View):
    """A user's subclass, whose constructor sets something of its own."""

    def __init__(self, stack):
        super().__init__(stack)
        object.__setattr__(self, "label", f"{self.ndim} axes")


def through_a_fresh_process(data):
    """What a process that has not imported viewstack makes of a pickle."""
    script = "import pickle, sys; pickle.dump(pickle.load(sys.stdin.buffer), sys.stdout.buffer)"
    return pickle.loads(subprocess.check_output([sys.executable, "-c", script], input=data))


@pytest.fixture(params=[pickle.loads, through_a_fresh_process], ids=["here", "fresh"])
def load(request):
    return lambda kind: request.param((FIXTURES / "pickles" / f"{kind}-0.2.0.pickle").read_bytes())


def names_in(data):
    names = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Recorder(io.BytesIO(data)).load()
    return names


def test_old_views(load):
    views = load("views")
    assert views == [CONCRETE, SYMBOLIC]
    assert list(map(hash, views)) == [hash(CONCRETE), hash(SYMBOLIC)]
    assert_same(vs.offsets(views[1].bind(m=2, n=4, k=1)), np.array([[[-1, 4, 5], [6, 7, -1]]]))


def test_old_dims(load):
    dims = load("dims")
    assert dims == [N, K, vs.floordiv(N + 1, K) + vs.mod(N, 3)]
    assert vs.View.contiguous(dims).bind(n=4, k=2).shape == (4, 2, 3)
    with pytest.raises(vs.BindError, match="k is declared"):
        vs.View.contiguous(dims).bind(n=4, k=5)


def test_old_layers(load, rng):
    plain, used, winograd = load("layers")
    ones = {"stride": (1, 1), "dilation": (1, 1)}

    x = whole_numbers(rng, (2, 1, 5, 6))
    assert_same(plain(x), reference.conv(x, WEIGHTS[:2, :1], padding=[(0, 0)] * 2, **ones).astype("f4"))

    x = whole_numbers(rng, (2, 4, 6, 7))
    options = {"stride": (2, 1), "padding": [(1, 2), (0, 1)], "dilation": (1, 2), "groups": 2, "mode": "reflect"}
    expected = reference.conv(x, WEIGHTS[:4, :2], np.arange(4.0), **options)
    assert_same(used(np.moveaxis(x, 1, -1).astype("f8")), np.moveaxis(expected, 1, -1).astype("f4"))

    x = whole_numbers(rng, (1, 16, 9, 10))
    np.testing.assert_allclose(winograd(x), reference.conv(x, WEIGHTS[:16], padding=[(1, 1)] * 2, **ones), atol=0.05)
    assert_same(winograd(x), vs.Conv(WEIGHTS[:16].astype("i1"), padding="same", algorithm="winograd")(x))


def test_old_results(load):
    blocks, shards, windows, index, steps, axis_maps, lazy, error = load("results")
    assert (blocks, shards, windows) == (SYMBOLIC.blocks, WINDOWS.shard(2, axis=0), WINDOWS.windows())
    assert (steps, axis_maps) == (WINDOWS.index().steps, WINDOWS.index().axis_maps())
    assert (type(shards[0]), type(windows), type(steps[0])) == (vs.Shard, vs.Windows, vs.Step)
    for part in ("variables", "offset", "valid", "coordinates", "steps"):
        assert getattr(index, part) == getattr(SYMBOLIC.index(), part)
    assert lazy.view == CONCRETE
    assert_same(np.asarray(lazy[::-1]), np.array([5, 2, -1, 4, 1, -1, 3, 0, -1]))
    assert (type(error), error.args) == (vs.ShapeError, ("kept",))


@each_view
@each_protocol
def test_a_new_pickle_names_only_loads(view, protocol):
    data = pickle.dumps(view, protocol)
    assert pickle.loads(data) == view
    # Before protocol 3, pickle writes bytes as text to encode.
    assert names_in(data) == {"viewstack.loads"} | ({"_codecs.encode"} if protocol < 3 else set())
    assert protocol < 3 or vs.dumps(view) in data


@each_view
def test_a_new_pickle_loads_in_a_fresh_process(view):
    assert through_a_fresh_process(pickle.dumps(view)) == view


@each_protocol
def test_a_subclass_keeps_its_class_and_names_nothing_private(protocol):
    view = Labelled.contiguous((N, 3))
    data = pickle.dumps(view, protocol)
    loaded = pickle.loads(data)
    assert (type(loaded), loaded, loaded.label) == (Labelled, view, "2 axes")
    assert {name for name in names_in(data) if name.startswith("viewstack")} == {"viewstack.loads"}


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
@pytest.mark.parametrize("kind", [vs.View, Labelled])
def test_copies_keep_their_class(duplicate, kind):
    view = kind.contiguous((N, 3)).T
    assert (type(duplicate(view)), duplicate(view)) == (kind, view)
