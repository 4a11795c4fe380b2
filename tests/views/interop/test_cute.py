from math import prod

import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests.support import chains, drawn
from tests.support.chains import assert_same, walk_blocks


def offsets_of(mode):
    """Of some `(size, stride)` pairs, the first fastest."""
    return sum(k * stride for k, (_, stride) in zip(np.indices([s for s, _ in mode]), mode, strict=True)).ravel("F")


@settings(max_examples=200)
@given(drawn.randoms)
def test_a_layout_reads_what_cute_says_and_is_found_again(rnd):
    modes = [
        [(rnd.randint(1, 4), rnd.choice([0, 1, 2, 3, 4, 8, 12])) for _ in range(rnd.randint(1, 3))]
        for _ in range(rnd.randint(1, 3))
    ]
    text = " : ".join(str(tuple(tuple(pair[side] for pair in mode) for mode in modes)) for side in (0, 1))
    expected = sum(np.ix_(*map(offsets_of, modes)))
    view = vs.View.from_cute(text)
    assert_same(walk_blocks(view), expected, text)
    assert view.source_shape == (expected.max() + 1,)
    assert_same(walk_blocks(vs.View.from_cute(view.to_cute())), expected, text)


@settings(max_examples=300)
@given(drawn.randoms)
def test_a_layout_that_is_found_is_right(rnd):
    view = chains.build(drawn.legal_chain(rnd, length=3))
    if (text := view.to_cute()) is not None:
        assert_same(walk_blocks(vs.View.from_cute(text)), walk_blocks(view), text)


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("((4,8),(2,2)):((32,1),(16,8))",) * 2,
        ("8:2", "8:2"),
        (" (_8,):(_2,)\n", "8:2"),
        ("(_4, (_2, (3, 5))) : (_1, (4, (8, 48)))", "(4,(6,5)):(1,(4,48))"),
        ("():()",) * 2,
        (f"((3,{10**12})):(({10**12},1))",) * 2,
    ],
)
def test_how_a_layout_is_written(text, written):
    assert vs.View.from_cute(text).to_cute() == written


def test_what_has_no_layout():
    line = vs.View.contiguous(6)
    for view in (
        line[1:],
        line.flip(),
        line.pad([(0, 1)]),
        line.roll(2, 0),
        line.repeat(2, 0)[:-1],
        vs.View.contiguous(vs.dim("n")),
    ):
        assert view.to_cute() is None
    assert prod(vs.View.from_cute(line.repeat(2, 0).to_cute()).shape) == 12


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Sw<3,3,3> o _0 o (8,64):(64,1)", "a swizzle is not a view"),
        ("(Swizzle(3, 0, 3)) o ((8, 8) : (8, 1))", "a swizzle is not a view"),
        ("(4,8)", "one colon"),
        ("(4,8):(1,(2,4))", "not nested alike"),
        ("(4,8):(1)", "not nested alike"),
        ("(4,8:(1,4)", "matching brackets"),
        ("(4,8):(1,-4)", "column 10: a negative number"),
        ("(4,8):(1@0,1@1)", "basis stride"),
        ("(" * 99 + ":", "nesting"),
        (f"{2**64}:1", "63"),
        (None, "is text"),
    ],
)
def test_what_is_refused(text, message):
    with pytest.raises(vs.ViewError, match=message):
        vs.View.from_cute(text)
