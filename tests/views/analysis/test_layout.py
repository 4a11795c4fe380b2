import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests import oracle
from tests.support import chains, drawn, reference
from tests.support.chains import assert_same
from viewstack import View

N, H = vs.dim("N"), vs.dim("H")


def unrolled(runs):
    return [-1 if start is None else start + k * step for start, length, step in runs for k in range(length)]


def check_queries(view, expected, note, rnd):
    """Each query against the brute-force offsets of a concrete view."""
    cells, one_block = expected[expected >= 0], oracle.fits_one_block(expected)
    assert unrolled(view.runs()) == expected.reshape(-1).tolist(), note
    assert view.is_contiguous == (cells.size == expected.size and bool((np.diff(cells) == 1).all())), note
    assert view.is_disjoint() == (len(set(cells.tolist())) == cells.size), note
    for index in rnd.sample(list(np.ndindex(expected.shape)), min(expected.size, 4)):
        assert view.offset_at(index) == (None if expected[index] < 0 else expected[index]), note
    assert not one_block or None not in view.strides, note
    assert not one_block or view.span() == ((cells.min(), cells.max() + 1) if cells.size else (0, 0)), note
    check_claims(view, {}, expected, note)


def check_claims(view, values, expected, note):
    """What the queries claim of a view holds at a binding."""

    def number(value):
        return value if isinstance(value, int) else int(value.subs({s: values[s.name] for s in value.free_symbols}))

    cells = expected[expected >= 0]
    assert_same(chains.walk_blocks(view.simplify().bind(values)), expected, note)
    for axis, stride in enumerate(view.strides):
        line = np.moveaxis(expected, axis, 0)
        assert stride is None or (np.diff(line, axis=0)[(line[1:] >= 0) & (line[:-1] >= 0)] == number(stride)).all(), (
            note
        )
    (start, stop), rebased = map(number, view.span()), view.rebased().bind(values)
    assert ((start <= cells) & (cells < stop)).all(), note
    assert rebased.source_shape == (stop - start,), note
    assert_same(chains.walk_blocks(rebased), np.where(expected < 0, -1, expected - start), note)
    assert not view.is_disjoint() or len(set(cells.tolist())) == cells.size, note
    assert not view.is_contiguous or (cells.size == expected.size and (np.diff(cells) == 1).all()), note
    if (inverse := view.invert()) is not None:
        source = view.bind(values).source_shape
        positions = np.full(math.prod(source), -1, np.int64)
        positions[cells] = np.flatnonzero(expected >= 0)
        assert len(set(cells.tolist())) == cells.size, note
        assert inverse.bind(values).source_shape == expected.shape, note
        assert_same(chains.walk_blocks(inverse.bind(values)), positions.reshape(source), note)


def check_concrete(rnd):
    chain = drawn.legal_chain(rnd, length=7)
    check_queries(chains.build(chain), oracle.offsets(chain), chain, rnd)
    cut = rnd.randint(0, len(chain["ops"]))
    inner = chains.build({**chain, "ops": chain["ops"][:cut]})
    outer = chains.build({"shape": inner.shape, "ops": chain["ops"][cut:]})
    assert_same(chains.walk_blocks(inner.then(outer)), oracle.offsets(chain), (chain, cut))
    assert inner.then(outer).source_shape == inner.source_shape


def check_symbolic(rnd):
    template = drawn.Template(rnd, drawn.legal_chain(rnd, length=4), share=0.2)
    if drawn.takes_a_symbol_for_one(template, template.values):
        return
    view = chains.build(template.at(template.symbols))
    for values in (template.values, template.nearby(), template.nearby()):
        expected = drawn.expected(template.at(values)) if template.allows(values) else None
        if expected is not None and not drawn.takes_a_symbol_for_one(template, values):
            check_claims(view, values, expected, (template.at(template.symbols), template.bounds, values))


@settings(max_examples=600)
@given(drawn.randoms)
def test_queries_match_the_oracle(rnd):
    check_concrete(rnd)


@settings(max_examples=150)
@given(drawn.randoms)
def test_symbolic_claims_hold_at_every_binding(rnd):
    check_symbolic(rnd)


def test_strides():
    assert View.contiguous((N, 1, H)).flip(2).pad([(1, 0)] + [(0, 0)] * 2).strides == (H, 0, -1)
    assert View.contiguous((N, 3, 4)).permute((0, 2, 1)).reshape((N, 12)).strides == (12, None)
    assert View.contiguous((5, H)).pad([(1, 1), (1, 1)]).window(3, axis=(0, 1)).strides == (H, 1, H, 1)


def test_reshapes_in_place():
    view = View.contiguous((2, 3, 4)).permute((2, 0, 1))
    assert [view.reshapes_in_place(shape) for shape in [(4, 6), (8, 3), (2, 2, -1)]] == [True, False, True]
    assert not view.reshapes_in_place(-1, axes=(0, 2))
    with pytest.raises(vs.ShapeError):
        view.reshapes_in_place((5,))


def test_runs_are_long_and_lazy():
    assert list(View.contiguous((2**30, 2**30)).runs()) == [(0, 2**60, 1)]
    padded = View.contiguous((2**30, 4)).flip(1).pad([(2**30, 0), (1, 0)])
    assert list(itertools.islice(padded.runs(), 4)) == [(None, 5 * 2**30 + 1, 0), (3, 4, -1), (None, 1, 0), (7, 4, -1)]
    with pytest.raises(vs.BindError, match="no value for N"):
        View.contiguous(N).runs()


def test_offset_at():
    view = View.contiguous((2**31, 2**31)).T.pad([(0, 0), (1, 0)])
    assert [view.offset_at(index) for index in [(5, -1), (np.int64(5), 1), (5, 0)]] == [2**62 - 2**31 + 5, 5, None]
    assert View.contiguous((N, H)).offset_at((-1, 0)) == H * (N - 1)
    for index in [(2**31, 0), (0,), (0, 0, 0)]:
        with pytest.raises(IndexError):
            view.offset_at(index)
    with pytest.raises(vs.BindError, match="depends on the symbols"):
        View.contiguous(N).pad([(0, 5)]).offset_at(3)


def test_a_span_leaves_out_rows_that_nothing_reads():
    patches = vs.im2col((100, 1, 8, 8), 3, padding=1)[64 * 7 : 64 * 9]
    assert patches.span() == (64 * 7, 64 * 9)


@pytest.mark.parametrize(
    "chain",
    [
        lambda v: v.reshape((-1, 2, 2, 4, 6)).permute((0, 3, 1, 4, 2)).reshape((-1, 8, 12)),
        lambda v: v[:, ::-2, 1:, ::3].pad([(0, 0), (1, 1), (0, 2), (0, 0)]).T.reshape(-1),
        lambda v: v.roll(2, axis=3).dilate(2, axis=1),
        lambda v: v.roll((-1, 5), axis=(1, 2)).reshape((-1, 2, 2, 2, 2, 6)).swapaxes(2, 3).reshape((-1, 4, 6)),
        lambda v: v.window(2, axis=(2, 3), step=(2, 3)).diagonal(0, 4, 5),
    ],
)
@pytest.mark.parametrize("batch", [3, N])
def test_invert_undoes_a_disjoint_view(chain, batch):
    view, values = chain(View.contiguous((batch, 4, 4, 6))), {"N": 3} if batch == N else {}
    x = np.arange(1, 289).reshape(3, 4, 4, 6)
    read = np.isin(x - 1, vs.offsets(view, bindings=values))
    assert view.is_disjoint()
    assert_same(vs.gather(vs.gather(x, view), view.invert(), bindings=values), x * read)


def test_shifted_windows_of_any_size_are_disjoint_and_invert():
    side = vs.dim("H", multiple_of=7)
    shifted = View.contiguous((N, side, side, 2)).roll(-3, axis=(1, 2))
    view = shifted.reshape((N, side // 7, 7, side // 7, 7, 2)).swapaxes(2, 3).reshape((-1, 49, 2))
    assert view.is_disjoint()
    assert view.bind(N=2**20, H=7000).is_disjoint()
    x = np.arange(2 * 14 * 14 * 2).reshape(2, 14, 14, 2)
    assert_same(vs.gather(vs.gather(x, view), view.invert(), bindings={"N": 2, "H": 14}), x)


def test_an_overlapping_view_has_no_inverse():
    for view in (View.contiguous(N).window(2, axis=0), View.contiguous(3).expand((2, 3)), View.contiguous(4).tile(2)):
        assert (view.is_disjoint(), view.invert()) == (False, None)


def test_then():
    image, x = View.contiguous((N, 5, 5, 3)).permute((0, 3, 1, 2)), np.arange(150).reshape(2, 5, 5, 3)
    patches = vs.im2col((N, 3, H, 5), 3)
    expected = reference.gather(x.transpose(0, 3, 1, 2), vs.offsets(patches.bind(N=2, H=5)))
    assert_same(vs.gather(x, image.then(patches), bindings={"H": 5}), expected)
    assert image.then(View.contiguous(image.shape)) is image
    assert View.contiguous(image.source_shape).then(image) == image
    assert vs.offsets(image.then(View.strided((2,), (25,))).bind(N=1)).tolist() == [0, 1]
    with pytest.raises(vs.ShapeError, match=r"reads a source of shape \(N, 4, 5, 5\)"):
        image.then(View.contiguous((N, 4, 5, 5)))
