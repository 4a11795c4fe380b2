import pickle
import zlib

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests.support import drawn, mutation
from tests.support.numpy_functions import assert_lawful
from tests.support.stored_programs import BIAS, CASES, SINCE_VERSION_2, WEIGHTS, joined, split
from viewstack.graph import program_file

FOLDER = mutation.FIXTURES / "programs"


def check(program, name, rng):
    arrays = CASES[name].arrays(rng)
    found, expected = (
        own if isinstance(own, tuple) else (own,) for own in (program(*arrays), CASES[name].function(*arrays))
    )
    for pair in zip(found, expected, strict=True):
        assert_lawful(*pair, 1e-12)


@pytest.mark.lowest
@pytest.mark.parametrize("name", CASES)
def test_a_stored_program_still_runs(name, rng):
    program = vs.Program.load(FOLDER / f"{name}.program")
    assert program.inputs == tuple(CASES[name].inputs)
    check(program, name, rng)


def test_a_stored_pickle_still_runs(rng):
    check(pickle.loads((FOLDER / "local-std.pickle").read_bytes()), "local-std", rng)


@pytest.mark.lowest
@pytest.mark.parametrize("name", SINCE_VERSION_2)
def test_a_stored_program_of_version_2_still_runs(name, rng):
    case, path = SINCE_VERSION_2[name], FOLDER / "version-2" / f"{name}.program"
    assert path.read_bytes()[18:20] == b"\0\2"
    program, arrays = vs.Program.load(path), case.arrays(rng)
    copies = [array.copy() for array in arrays]
    found, expected = program(*arrays), case.function(*copies)
    if isinstance(expected, dict):
        assert [output.name for output in program.outputs] == list(expected)
        expected = tuple(expected.values())
    found, expected = (own if isinstance(own, tuple) else (own,) for own in (found, expected))
    for ours, theirs in zip((*found, *arrays), (*expected, *copies), strict=True):
        assert_lawful(ours, np.asarray(theirs), 1e-12)


def test_a_stored_program_of_version_2_keeps_its_checks_and_its_algorithm():
    summary, algorithms = (
        vs.Program.load(FOLDER / "version-2" / f"{name}.program") for name in ("summary", "algorithms")
    )
    with pytest.raises(vs.ShapeError, match="weights sum to zero"):
        summary(x=np.ones(7), weights=np.zeros(7))
    assert [node.algorithm for node in algorithms._data.graph.nodes if node.multiplies] == ["auto", "winograd"]


def test_a_stored_pickle_of_version_2_goes_on_from_its_state():
    running_total = pickle.loads((FOLDER / "version-2" / "running-total.pickle").read_bytes())
    assert [running_total(np.float32([1, 2, 3])).tolist() for _ in range(2)] == [[11, 22, 33], [12, 24, 36]]


@pytest.mark.parametrize("name", CASES)
def test_a_program_survives_its_file(name, rng, tmp_path):
    program = vs.export(CASES[name].function, *CASES[name].inputs)
    program.save(path := tmp_path / "a.program")
    loaded = vs.Program.load(path)
    assert (str(loaded), loaded.outputs) == (str(program), program.outputs)
    check(loaded, name, rng)
    before = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == before


def test_the_file_is_as_its_page_says():
    header, constants = split((FOLDER / "layer.program").read_bytes())
    assert [vs.loads(view).shape for view in header["inputs"]] == [CASES["layer"].inputs[0].shape]
    assert sorted(map(str, vs.loads(header["conditions"]).guards)) == ["H >= 2", "W >= 2"]
    assert msgpack.unpackb(header["graph"])["dtypes"][1:3] == ["<f4", "<f4"]
    assert header["constants"] == [{"shape": list(own.shape), "checksum": zlib.crc32(own)} for own in (WEIGHTS, BIAS)]
    assert constants == WEIGHTS.tobytes() + bytes(16) + BIAS.tobytes()


def test_a_loaded_program_is_safe_from_writes_to_its_file(tmp_path, rng, worker):
    weights, x = rng.integers(0, 9, (600, 600)).astype("f4"), np.ones((5, 600), "f4")
    vs.export(lambda x: x @ weights, x).save(path := tmp_path / "a.program")
    programs = [vs.Program.load(path) for _ in range(2)]
    for program, size in zip(programs, (path.stat().st_size, 0), strict=True):
        path.write_bytes(b"\1" * size)
        for executor in (None, worker):
            assert_lawful(program(x, executor=executor), x @ weights)


def test_a_version_1_convolution_is_direct_unless_it_asked_for_winograd(tmp_path):
    def algorithms(program):
        return [node.algorithm for node in program._data.graph.nodes if node.multiplies]

    path = FOLDER / "algorithms.program"
    stored = msgpack.unpackb(split(path.read_bytes())[0]["graph"])["nodes"]
    assert [node["algorithm"] for node in stored if "algorithm" in node] == ["auto", "winograd"]
    assert algorithms(vs.Program.load(path)) == ["direct", "winograd"]
    program = vs.export(CASES["algorithms"].function, *CASES["algorithms"].inputs)
    program.save(tmp_path / "a.program")
    assert (tmp_path / "a.program").read_bytes()[18:20] == b"\0\2"
    for copy in (vs.Program.load(tmp_path / "a.program"), pickle.loads(pickle.dumps(program))):
        assert algorithms(copy) == ["auto", "winograd"]


def test_every_cut_and_every_changed_byte_is_refused(tmp_path):
    data = (FOLDER / "layer.program").read_bytes()
    changed = (data[:k] + bytes([data[k] ^ 1 << k % 8]) + data[k + 1 :] for k in range(len(data)))
    for damaged in (*(data[:k] for k in range(len(data))), *changed, data + b"\0"):
        (path := tmp_path / "a.program").write_bytes(damaged)
        with pytest.raises((vs.FormatError, vs.LimitError), match=r"a\.program: "):
            vs.Program.load(path)


def test_other_files_are_named(tmp_path):
    (path := tmp_path / "a.program").write_bytes(joined(b"", b"", version=3))
    with pytest.raises(vs.FormatError, match="version 3"):
        vs.Program.load(path)
    with pytest.raises(vs.FormatError, match="it is a view"):
        vs.Program.load(mutation.FIXTURES / "im2col.view")
    with pytest.raises(vs.FormatError, match="it is a program"):
        vs.load(FOLDER / "heat.program")


def test_a_failed_save_leaves_the_old_file(tmp_path):
    (path := tmp_path / "a.program").write_bytes(b"old")
    with pytest.raises(vs.FormatError, match="cannot hold the dtype"):
        vs.export(np.flip, np.zeros(2, [("a", "i4")])).save(path)
    assert path.read_bytes() == b"old"


@settings(max_examples=600)
@given(drawn.randoms)
def test_a_damaged_program_is_refused_or_stays_inside_its_arrays(rnd):
    mutation.check_program(rnd)


def test_a_constant_larger_than_its_first_room_is_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(program_file, "_FIRST_ROOM", 64)
    table, path = np.arange(1001), tmp_path / "table.program"
    vs.export(lambda x: x + table, vs.Input((), "int64")).save(path)
    np.testing.assert_array_equal(vs.Program.load(path)(np.int64(1)), table + 1)
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(vs.FormatError, match="cut short"):
        vs.Program.load(path)
