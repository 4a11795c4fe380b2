import subprocess
import sys

import einops
import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests import oracle
from tests.support import chains, drawn, reference
from tests.support.chains import assert_same

SHAPE = (2, 4, 6)


@pytest.mark.parametrize(
    ("function", "pattern", "sizes"),
    [
        (einops.rearrange, "b h w -> w (b h)", {}),
        (einops.rearrange, "b (h p) (w q) -> (b h w) () (p q)", {"p": 2, "q": 3}),
        (einops.rearrange, "b ... -> (...) b", {}),
        (einops.repeat, "b h w -> (r b) (h 2) w c", {"r": 3, "c": 2}),
    ],
)
def test_einops(function, pattern, sizes):
    x = np.arange(48).reshape(SHAPE)
    expected, moved = function(x, pattern, **sizes), function(vs.lazy(x), pattern, **sizes)
    assert isinstance(moved, vs.LazyArray)
    assert_same(np.asarray(moved), expected)
    assert_same(vs.offsets(function(vs.View.contiguous(SHAPE), pattern, **sizes)), expected)
    symbolic = function(vs.View.contiguous([vs.dim(n) for n in "BHW"]), pattern, **{n: vs.dim(n) for n in sizes})
    assert_same(vs.gather(x, symbolic, bindings=sizes), expected)


def test_a_symbolic_size_that_einops_cannot_check_becomes_a_guard():
    view = einops.rearrange(vs.View.contiguous(vs.dim("n")), "(a b) -> b a", b=2)
    with pytest.raises(vs.BindError):
        view.bind(n=5)


def test_einops_reduces_a_lazy_array():
    x = np.arange(48.0).reshape(SHAPE)
    assert_same(
        einops.reduce(vs.lazy(x), "b (h 2) w -> w (b h)", "mean"), einops.reduce(x, "b (h 2) w -> w (b h)", "mean")
    )


@pytest.mark.parametrize("imports", ["einops, viewstack", "viewstack, einops"])
def test_either_may_be_imported_first(imports):
    script = f"import gc, {imports}; gc.collect(); print(einops.repeat(viewstack.View.contiguous(2), 'a -> 3 a').shape)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "(3, 2)\n"


MADE_BEFORE_EINOPS = """
import sys
import numpy as np
finders = list(sys.meta_path)
import viewstack as vs
assert sys.meta_path == finders
class Subclass(vs.View):
    pass
tensor = {tensor}
assert "einops" not in sys.modules
import einops
einops.rearrange(np.ones(2), "a -> a 1")
print(einops.repeat(tensor, "a -> 3 a").shape)
"""


@pytest.mark.lowest
@pytest.mark.parametrize("tensor", ["vs.View.contiguous(2)", "Subclass.contiguous(2)", "vs.lazy(np.ones(2))"])
def test_einops_takes_what_was_made_before_its_import_with_no_import_hook(tensor):
    script = MADE_BEFORE_EINOPS.format(tensor=tensor)
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "(3, 2)\n"


@settings(max_examples=300)
@given(drawn.randoms)
def test_asarray_shares_memory_wherever_strides_can(rnd):
    chain = drawn.legal_chain(rnd, length=3)
    offsets, plain = oracle.offsets(chain), oracle.offsets({**chain, "ops": []})
    x = reference.relaid(rnd, plain)
    moved = vs.lazy(x, chains.build(chain), fill=-1)
    result = np.asarray(moved)
    assert_same(result, offsets.astype(x.dtype))
    assert not np.shares_memory(np.array(moved), x)
    if x is plain and offsets.size:
        assert np.shares_memory(result, x) == (oracle.fits_one_block(offsets) and offsets.min() >= 0)
    if np.shares_memory(result, x):
        assert result.flags.writeable == (np.unique(offsets).size == offsets.size)


def test_asarray_keeps_a_source_read_only_and_honours_copy():
    x = np.arange(4.0)
    x.flags.writeable = False
    assert not np.asarray(vs.lazy(x).flip(0), copy=False).flags.writeable
    assert np.asarray(vs.lazy(x), np.float32).flags.writeable
    with pytest.raises(ValueError, match="needs a copy"):
        np.asarray(vs.lazy(x).pad([(1, 0)]), copy=False)


def test_shapes_and_axes_as_numpy_users_write_them():
    view = vs.View.contiguous(2, 3)
    assert (
        view.reshape(3, 2)
        == view.reshape((3, 2))
        == view.reshape(shape=[np.int8(3), -1])
        == view.reshape(np.array([3, 2]))
    )
    assert view.permute(1, 0) == view.permute(range(1, -1, -1)) == view.T
    assert view.flip(0, 1) == view.flip() == view.flip(np.int64(0)).flip([-1])
    assert (view.flip(axis=1), view.roll(1, 0), view.repeat(2, 1)) == (
        view.flip(1),
        view.roll(1, axis=0),
        view.repeat(2, axis=1),
    )
    assert (view.expand(4, 2, 3).shape, view.T.reshapes_in_place(2, 3)) == ((4, 2, 3), False)
    with pytest.raises(vs.ShapeError, match="must be an integer"):
        view.reshape((3,), 2)


def test_einops_contracts_lazy_arrays_and_names_what_it_cannot_do():
    x = np.arange(6.0).reshape(2, 3)
    assert_same(einops.einsum(vs.lazy(x).T, x, "k row, col k -> row col"), x @ x.T)
    assert_same(einops.asnumpy(vs.lazy(x).T), x.T)
    with pytest.raises(vs.ShapeError, match="cannot be packed"):
        einops.pack([vs.lazy(x), vs.lazy(x)], "* c")
    with pytest.raises(vs.ShapeError, match="holds no data"):
        einops.einsum(vs.View.contiguous(3), "i -> i")
