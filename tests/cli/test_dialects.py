import re
import subprocess
import sys

import einops
import numpy as np
import pytest
from hypothesis import given, settings
from numpy.lib.stride_tricks import sliding_window_view

import viewstack as vs
from tests.support import drawn, spellings
from tests.support.chains import assert_same, walk_blocks
from viewstack.cli.chain import ChainError, read_chain
from viewstack.frontends.numpy import tracing  # noqa: F401 (It fills the table.)
from viewstack.frontends.numpy.table import IMPLEMENTATIONS

NAMES = {"np": np, "einops": einops, "rearrange": einops.rearrange, "sliding_window_view": sliding_window_view}


@settings(max_examples=300)
@given(drawn.randoms)
def test_a_numpy_chain_means_what_it_does_in_numpy(rnd):
    start = eval(text := spellings.numpy_start(rnd), NAMES)
    x = np.arange(start.size).reshape(start.shape, order="F" if "'F'" in text else "C")
    for _ in range(5):
        step = spellings.numpy_step(rnd, x.shape)
        try:
            after = np.asarray(eval(step.format("x"), NAMES | {"x": x}))
        except (ValueError, IndexError, einops.EinopsError):
            with pytest.raises(ChainError):
                read_chain(step.format(text))
            continue
        assert_same(walk_blocks(read_chain(step.format(text))[-1].view), after, step.format(text))
        if after.ndim and 0 < after.size < 2000 and after.ndim < 7:
            x, text = after, step.format(text)


# One of these fits each op of the table that moves the cells of one array.
ARGUMENTS = ["", "2", "0, 1", "(4, 4)", "(3, 2, 2, 4)", "2, 1", "[1]", "np.float32"]


def calls_of_the_table():
    """For each function and method, the ways to call it."""
    for key in IMPLEMENTATIONS:
        if callable(key):
            name = f"{key.__module__.replace('numpy', 'np')}.{key.__name__}"
            subject = "'ijk->kij', {}" if key is np.einsum else "{}"
            yield key, [f"{name}({subject}, {given})" for given in ARGUMENTS]
    for name in dir(np.ndarray):
        if not name.startswith("_"):
            yield name, [f"{{}}.{name}", *(f"{{}}.{name}({given})" for given in ARGUMENTS)]


def test_a_chain_takes_each_op_that_from_function_takes():
    x, moving = np.arange(16, dtype=np.float32).reshape(2, 2, 4), set()
    for key, calls in calls_of_the_table():
        for call in (*calls, *(f"{split}[-1]" for split in calls)):
            try:
                expected = vs.View.from_function(eval(f"lambda x: {call.format('x')}", NAMES), x.shape)
            except (vs.ViewError, TypeError, AttributeError, LookupError, ValueError):
                continue
            moving.add(key)
            assert_same(walk_blocks(read_chain(call.format("np.zeros((2, 2, 4))"))[-1].view), walk_blocks(expected))
    in_movement = {key for key, op in IMPLEMENTATIONS.items() if op.__module__.endswith(".movement")}
    assert in_movement - moving == {np.shape, np.ndim, np.size, np.iscomplexobj}
    assert {np.einsum, np.pad, np.atleast_2d, "mT"} <= moving


def test_any_call_of_the_table_is_a_view_or_has_a_place():
    for _, calls in calls_of_the_table():
        for call in calls:
            for start in ("np.zeros((2, N, 4))", "np.zeros(())", "np.zeros((10**12, 0))"):
                try:
                    view = read_chain(call.format(start))[-1].view
                except ChainError:
                    continue
                assert isinstance(view, vs.View)


ADDED_OP = """
import numpy as np
from viewstack.cli.chain import read_chain
from viewstack.frontends.numpy.table import implements
implements(np.rollaxis)(lambda a, axis: np.moveaxis(a, axis, 0))
print(read_chain("np.rollaxis(np.zeros((2, 3, 4)), 2)")[-1].view.shape)
"""
LOADED = """
import sys, viewstack.cli.app
from viewstack.cli.chain import read_chain
for text in ("contiguous(2, 3).T[np.newaxis]", "torch.empty(2, 3).t().reshape(6)", "torch.empty(2, 3).rot90()"):
    read_chain(text)
    print(*sorted({"numpy", "torch", "llvmlite"} & set(sys.modules)))
"""


def test_an_op_that_joins_the_table_is_in_chains():
    assert subprocess.check_output([sys.executable, "-c", ADDED_OP], text=True) == "(4, 2, 3)\n"


def test_only_an_op_of_the_table_loads_numpy():
    assert subprocess.check_output([sys.executable, "-c", LOADED], text=True).splitlines() == ["", "", "numpy"]


@pytest.mark.parametrize(
    "split",
    [
        "np.split(np.arange(10**15), 10**15)",
        "np.array_split(np.arange(10**15), 10**15)",
        "np.unstack(np.zeros((10**15, 1)))",
        "torch.arange(10**15).tensor_split(10**15)",
        "torch.empty(10**15, 1).unbind()",
    ],
)
def test_only_the_chosen_piece_is_made(split):
    assert vs.offsets(read_chain(f"{split}[-2]")[-1].view).tolist() == [10**15 - 2]


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("np.pad(np.zeros((2, N)), 1).T[1:]", "contiguous(2, N).pad([(1, 1), (1, 1)]).T[1:]"),
        ("np.rot90(np.pad(np.zeros((2, 3)), 1))", "contiguous(2, 3).pad([(1, 1), (1, 1)]).flip(1).T"),
        ("np.roll(np.zeros((2, N)), K, 1)", "contiguous(2, N).roll(K, 1)"),
        ("np.zeros((2, N)).repeat(K, 0)", "contiguous(2, N).repeat(K, 0)"),
        ("np.hsplit(np.zeros((2, 3*N)), 3)[1]", "contiguous(2, 3*N)[:, N:2*N]"),
        ("np.unstack(np.zeros((N, 2)))[3]", "contiguous(N, 2)[3]"),
    ],
)
def test_an_op_of_the_table_gives_the_blocks_and_guards_of_the_views_op(text, same):
    assert read_chain(text)[-1].view == read_chain(same)[-1].view


@settings(max_examples=600)
@given(drawn.randoms)
def test_a_mistyped_chain_is_a_view_or_a_view_error(rnd):
    start, step = rnd.choice(
        [(spellings.numpy_start, spellings.numpy_step), (spellings.torch_start, spellings.torch_step)]
    )
    text = start(rnd)
    tokens = re.split(r"(-?\b\d+\b|'.*?')", step(rnd, read_chain(text)[-1].view.shape).format(text))
    slips = [
        "None",
        "N",
        "N - 9",
        "-3",
        "0",
        "1.5",
        "'a'",
        "()",
        "[[1]]",
        "(1, 'a')",
        "...",
        "True",
        "2**62",
        "np.eye(2)",
        "1j",
    ]
    if len(tokens) > 1:
        tokens[rnd.randrange(1, len(tokens), 2)] = rnd.choice(slips)
    try:
        view = read_chain("".join(tokens))[-1].view
    except vs.ViewError:
        return
    assert isinstance(view, vs.View)


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("y = torch.randn(B, T, 3*C, device='cuda').chunk(3, -1)[1]", "contiguous(B, T, 3*C).narrow(2, C, C)"),
        (
            "torch.empty(B, T, C).view(B, T, 2, C // 2).transpose(1, 2)",
            "contiguous(B, T, C).reshape(B, T, 2, -1).swapaxes(1, 2)",
        ),
        ("torch.arange(n).split(4)[1]", "contiguous(n)[4:8]"),
        ("torch.empty(B, C).split([2, C - 2], 1)[0].flatten()", "contiguous(B, C)[:, :2].reshape(-1)"),
        ("torch.empty(B, C).repeat(2, 1)", "numpy.tile(numpy.empty((B, C), dtype=np.float32), (2, 1))"),
        ("torch.rand(B, C).rearrange('b (h d) -> b h d', h=2)", "contiguous(B, C).rearrange('b (h d) -> b h d', h=2)"),
        ("np.ones((B, C)).rearrange('b c -> (c b)')", "np.ones((B, C)).ravel(order='F')"),
    ],
)
def test_two_spellings_of_a_symbolic_view(text, same):
    views = [read_chain(own)[-1].view for own in (text, same)]
    values = {symbol.name: {"n": 7, "C": 4}.get(symbol.name, 3) for symbol in views[0].free_symbols}
    assert_same(*(walk_blocks(view.bind(values)) for view in views))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("contiguous(2, 3).transpose(0, 1)", "column 18: .* swapaxes for two axes, as PyTorch does"),
        ("contiguous(2, 3).flatten(1)", r"reshape\(-1, axes=\(start, stop\)\).* start with torch.empty"),
        ("torch.empty(4).chunk(2)", "column 16: this gives several pieces"),
        ("torch.empty(4).chunk(2).t()", "choose one"),
        ("torch.empty(4).chunk(2)[2]", "no piece 2 among 2"),
        ("torch.empty(4)[::-1]", "no negative step"),
        ("torch.empty(4).softmax(0)", "column 16: softmax is not an op"),
        ("torch.exp(torch.empty(4))", "column 7: torch.exp is not a start of a chain, nor a function that only moves"),
        ("np.flip(torch.empty(4))", "np.flip is of another library"),
        ("np.zeros(4).flip(0)", r"use np.flip\(...\)"),
        ("np.zeros(4).ravel('K')", "'C' or 'F'"),
        ("torch.empty(B, C).view(B, self.h, -1)", "self.h has no value here"),
        ("torch.empty(B, C).view(x.size(0), -1)", r"x.size\(0\) has no value here"),
        ("torch.empty(B, C).view(shape[0], -1)", r"shape\[0\] has no value here"),
        ("torch.empty(B).bind(B=2)", "use the option --bind"),
        ("torch.empty(4).view(dtype=torch.half)", "view needs sizes"),
        ("torch.empty(4).view(torch.half)", "view needs sizes"),
        ("torch.arange(6)[3:3].as_strided((2,), (1,))", "give storage_offset"),
        ("np.zeros(2, 3)", "write the shape as one tuple"),
        ("np.zeros(H, W)", "write the shape as one tuple"),
        ("np.sum(np.zeros(4))", "column 4: np.sum does more than move data"),
        ("np.zeros(4).mean()", "column 13: mean does more than move data"),
        ("np.exp(np.zeros(4))", "np.exp is not a start of a chain, nor a function that only moves"),
        ("np.load(np.zeros(4))", "np.load is not a start of a chain"),
        ("np.einsum('ij->i', np.zeros((2, 3)))", "np.einsum does more than move data"),
        ("torch.einsum('ii', torch.eye(3))", "einsum does more than move data"),
        ("torch.einsum('i,i->i', torch.ones(3), torch.ones(3))", "cannot take a second array"),
        ("np.stack([np.zeros(2), np.zeros(2)])", "one array, and not a list"),
        ("np.shape(np.zeros(4))", "np.shape gives no view"),
        ("np.zeros_like(np.zeros(4))", "np.zeros_like gives no view"),
        ("np.flip(m=np.zeros(4))", "np.flip needs an array, with no keyword"),
        ("np.zeros(4).nothing()", "use astype, copy, diagonal, flatten, "),
        ("np.zeros(4).reshape(3)", r"column 13: cannot reshape \(4,\)"),
        ("np.pad(np.zeros(4), 1, 'reflect')", "np.pad cannot take reflect padding"),
        ("np.pad(np.zeros(4), -1)", "a width must be at least 0, not -1"),
        ("np.pad(np.zeros(4), K, 'wrap')", "symbolic size K .*--bind$"),
        ("np.rot90(np.eye(2), 'a')", "the number of turns must be an integer"),
        ("np.rot90(np.eye(2), turns=1)", r"unexpected keyword argument 'turns'\)$"),
        ("np.split(np.zeros(5), 2)[0]", "size 5 does not split into 2 equal sections"),
        ("np.vsplit(np.zeros(4), 2)[0]", "at least 2 axes"),
        ("np.moveaxis(np.eye(2), (0, 1), 0)", "2 axes cannot move to 1 places"),
        ("np.concatenate(np.zeros((10**12, 2)))", "past the limit"),
        ("F.pad(torch.empty(1, 2), (3, 0), mode='circular')", "wraps more than once"),
        ("x.view(2, 3)", "column 1: a chain starts with .* torch.empty"),
        ("torch.arange(6).rearrange('(a b) -> a b', a=4)", "column 17: .*6 .* 4"),
    ],
)
def test_a_refusal_has_a_place_and_a_cause(text, message):
    with pytest.raises(ChainError, match=message):
        read_chain(text)


@pytest.mark.parametrize(
    "text", ["torch.empty(B, 1, 4).squeeze()", "torch.empty(B, 4).squeeze(0)", "np.ones((B, 4), int).squeeze()"]
)
def test_a_dim_stays_through_squeeze_only_if_it_is_not_one(text):
    view = read_chain(text)[-1].view
    assert view.bind(B=2).shape == (2, 4)
    with pytest.raises(vs.BindError, match="needs B >= 2"):
        view.bind(B=1)


def test_a_copy_is_not_a_pushed_block():
    links = read_chain("torch.empty(2, 3).t().contiguous().view(6).flip(0)[::2].unfold(0, 2, 1).view(4)")
    assert [len(link.view.blocks) for link in links[:5]] == [1, 1, 1, 2, 2]
    assert [link.note.partition(":")[0] for link in links] == [
        *("", "", "PyTorch copies", "", "PyTorch copies", "", ""),
        "PyTorch's view would raise here, and its reshape would copy",
    ]


@pytest.mark.parametrize(
    "chain", ["np.tril(np.zeros((3,4)), 1)", "torch.zeros(3,4).tril(1)", "torch.tril(torch.zeros(3,4), diagonal=1)"]
)
def test_a_triangle_in_each_spelling(chain):
    assert_same(vs.offsets(read_chain(chain)[-1].view), np.tril(np.arange(1, 13).reshape(3, 4), 1) - 1)
