import json
import os
import subprocess
import sys
import zlib
from pathlib import Path

import msgpack
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests import chains, drawn, oracle
from tests.chains import assert_same

FIXTURES = Path(__file__).parents[1] / "fixtures"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
SAMPLE = (FIXTURES / "strided-windows.view").read_bytes()
N = ["dim", "n", 1, None, 1]


def signed(body, version=1):
    unsigned = msgpack.packb(["viewstack", version, body, bytes(4)])[:-4]
    return unsigned + zlib.crc32(unsigned).to_bytes(4, "big")


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.view")), ids=lambda path: path.stem)
def test_stored_files_still_mean_their_chains(path):
    assert EXPECTED[path.name]
    for case in EXPECTED[path.name]:
        assert_same(vs.offsets(vs.load(path), bindings=case["bindings"]), oracle.offsets(case["chain"]))


def test_bounds_and_guards_are_stored():
    cache, windows = vs.load(FIXTURES / "cache-slice.view"), vs.loads(SAMPLE)
    with pytest.raises(vs.BindError, match="0 <= pos <= L - 1"):
        cache.bind(L=4, pos=4)
    with pytest.raises(vs.BindError, match="needs"):
        windows.bind(L=2, k=9, s=1)


def test_a_file_written_by_hand_from_the_format_page():
    body = [[N, ["sum", [2], [1, 0]]], [[0]], [[0, [[1], 1, 1, 1]]], []]
    view = vs.View.contiguous(vs.dim("n")).pad([(1, 1)])
    assert (vs.loads(signed(body)), vs.dumps(view)) == (view, signed(body))


def test_bytes_do_not_depend_on_the_process():
    script = """
import sys, viewstack as vs
dims = {name: vs.dim(name) for name in sys.argv[1]}
print(vs.dumps(vs.im2col([dims[name] for name in "NCHW"], 3, dims["s"], "same")[:9]).hex())
"""
    runs = [
        subprocess.check_output([sys.executable, "-c", script, order], env=os.environ | {"PYTHONHASHSEED": seed})
        for order, seed in [("NCHWs", "1"), ("sWHCN", "2")]
    ]
    assert runs[0] == runs[1]


def test_every_cut_and_every_changed_byte_is_noticed():
    for k in range(len(SAMPLE)):
        for data in (SAMPLE[:k], SAMPLE[:k] + bytes([SAMPLE[k] ^ 1]) + SAMPLE[k + 1 :], SAMPLE + SAMPLE[: k + 1]):
            with pytest.raises(vs.FormatError):
                vs.loads(data)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "no bytes"),
        (b"\x80\x04pickle", "not a viewstack view"),
        ("text", "from bytes, not str"),
        (signed([], version=2), "upgrade viewstack"),
        (signed([[], [4], [[1, [4, 1]]], []]), "reads offsets 1 to 4"),
        (signed([[], [4], [[0, [4, 1, 3, 2]]], []]), "pads must fit"),
        (signed([[], [4], [[0, [4, True]]], []]), "a dim in block 0"),
        (signed([[], [4], [], []]), "at least one block"),
        (signed([[N, N], [4], [[0]], []]), "two symbols are named n"),
        (signed([[["//", [0], 2]], [4], [[0]], []]), "earlier node"),
        (signed([[["eval", "1", 2]], [4], [[0]], []]), "node 0 is not"),
        (signed([[N], [4], [[0]], [["<", [0]]]]), "a guard must"),
        (signed([[["dim", "\x1b", 1, None, 1]], [4], [[0]], []]), "printable"),
    ],
)
def test_bad_files_name_their_cause(data, message):
    with pytest.raises(vs.FormatError, match=message):
        vs.loads(data)


def test_a_symbolic_file_that_leaves_its_source_is_caught_when_bound():
    view = vs.loads(signed([[N], [4], [[0, [[0], 1]]], []]))
    assert view.bind(n=4).shape == (4,)
    with pytest.raises(vs.BindError, match="reads offsets 0 to 4"):
        view.bind(n=5)


def test_a_small_file_cannot_cost_much():
    nodes = [N]
    for _ in range(60):
        nodes += [["sum", [1, *[len(nodes) - 1] * 64]], ["max", [len(nodes)], 2]]
    with pytest.raises(vs.LimitError):
        vs.loads(signed([nodes, [[len(nodes) - 1]], [[0]], []])).bind(n=3)
    with pytest.raises(vs.LimitError, match="nesting depth"):
        vs.loads(signed([[N, *(["//", [k], 2] for k in range(100_000))], [1], [[0]], []]))


def mutated(rnd, node):
    if isinstance(node, list) and node and rnd.random() < 0.9:
        k = rnd.randrange(len(node))
        return [*node[:k], *[mutated(rnd, node[k])] * rnd.choice([1] * 12 + [0, 2]), *node[k + 1 :]]
    return rnd.choice([0, 1, 2, 3, -1, 2**63, [0], [1], [3], [], None, "min", "%", 1.5, True, {"a": 1}])


def check_mutation(rnd):
    body = msgpack.unpackb(rnd.choice(sorted(FIXTURES.glob("*.view"))).read_bytes())[2]
    try:
        view = vs.loads(signed(mutated(rnd, body)))
        view.index().render("python")
        bound = view.bind({symbol: rnd.randint(0, 8) for symbol in sorted(view.free_symbols, key=str)})
    except vs.ViewError:
        return
    if bound.size < 10**5:
        assert_same(vs.offsets(bound), chains.walk_blocks(bound))


@settings(max_examples=1000)
@given(drawn.randoms)
def test_a_mutated_structure_is_a_sound_view_or_a_view_error(rnd):
    check_mutation(rnd)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    path, view = tmp_path / "kept.view", vs.View.contiguous(3)
    vs.save(view, path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*kept\.view"):
        vs.save(view.flip(0), str(path))
    assert (vs.load(path), list(tmp_path.iterdir())) == (view, [path])
