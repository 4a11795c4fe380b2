import pickle
from collections import OrderedDict, namedtuple

import msgpack
import numpy as np
import pytest
from typer.testing import CliRunner

import viewstack as vs
from tests.support import mutation
from tests.support.stored_programs import joined
from viewstack.cli.app import app

N = vs.dim("n")
ONES, TWOS = np.ones(3, "f4"), np.full(3, 2, "f4")


def blend(image, weight):
    return {"sum": image + weight, "difference": image - weight}


def names(side):
    return [array.name for array in side]


@pytest.fixture(scope="module")
def program():
    return vs.export(blend, vs.Input(N), vs.Input(N))


def test_inputs_go_by_name_or_by_position(program):
    assert (names(program.inputs), names(program.outputs)) == (["image", "weight"], ["sum", "difference"])
    for found in (program(ONES, TWOS), program(ONES, weight=TWOS), program(weight=TWOS, image=ONES)):
        np.testing.assert_array_equal(found, [[3] * 3, [-1] * 3])


@pytest.mark.parametrize(
    ("by_position", "by_name", "cause"),
    [
        (0, ["image"], "none for weight"),
        (0, ["image", "wieght"], "no input wieght; it got none for weight"),
        (2, ["mask"], "no input mask"),
        (1, ["image"], "two arrays for image"),
        (3, [], "not 3"),
    ],
)
def test_a_wrong_name_is_refused_with_the_right_ones(program, by_position, by_name, cause):
    with pytest.raises(vs.ShapeError, match=cause) as raised:
        program(*[ONES] * by_position, **dict.fromkeys(by_name, ONES))
    assert ": image, weight" in str(raised.value)


def test_a_wrong_array_is_named(program):
    with pytest.raises(vs.ShapeError, match="weight"):
        program(image=ONES, weight=np.ones(3))


def test_names_are_stored_and_shown(program, tmp_path):
    program.save(path := tmp_path / "a.program")
    for copy in (vs.Program.load(path), pickle.loads(pickle.dumps(program))):
        assert names(copy.inputs + copy.outputs) == ["image", "weight", "sum", "difference"]
    shown = CliRunner().invoke(app, ["show", str(path)]).output
    assert "input weight: float32" in shown
    assert "writes difference: float32" in shown


@pytest.mark.parametrize(
    ("function", "given", "expected"),
    [
        (lambda out, threads, executor: out, [None] * 3, ["out_", "threads_", "executor_"]),
        (lambda out, out_: out, [None] * 2, ["out_", "out__"]),
        (lambda self, arrays, named: self, [None] * 3, ["self", "arrays", "named"]),
        (lambda a, *rest: a, [None] * 3, ["a", "x1", "x2"]),
        (lambda a, b: a, [None, "a"], ["x0", "a"]),
        (lambda a, b: a, ["left eye", "out"], ["left eye", "out_"]),
    ],
)
def test_every_input_gets_a_name_that_a_call_can_give(function, given, expected):
    program = vs.export(function, *(vs.Input(3, name=name) for name in given))
    assert names(program.inputs) == expected
    assert program(**{name: ONES * k for k, name in reversed(list(enumerate(expected, 5)))}, threads=1)[0] == 5


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: namedtuple("Pair", "low high")(x - 1, x + 1), ["low", "high"]),
        (lambda x: OrderedDict([(3, x), ("\x1b[2J", -x)]), ["y0", "y1"]),
        (lambda x: [x, -x], ["y0", "y1"]),
    ],
)
def test_outputs_are_named_by_their_keys(function, expected):
    assert names(vs.export(function, ONES).outputs) == expected


@pytest.mark.parametrize("name", ["", 3, "a\nb", "a" * 200])
def test_a_name_is_short_printable_text(name):
    with pytest.raises(vs.ViewError, match="name"):
        vs.Input(3, name=name)


def test_two_inputs_cannot_have_one_name():
    with pytest.raises(vs.ShapeError, match="two inputs have the name 'a'"):
        vs.export(np.add, vs.Input(3, name="a"), vs.Input(3, name="a"))


def test_a_version_1_program_has_numbers_for_names():
    program = vs.Program.load(mutation.FIXTURES / "programs" / "scores.program")
    assert names(program.inputs + program.outputs) == ["x0", "x1", "y0", "y1", "y2"]


@pytest.mark.parametrize(
    "fields",
    [
        *({"input_names": given} for given in (["a"], ["a", "a"], ["a", "out"], ["a", 1], ["a", "\x1b[2J"], "ab")),
        *({"writes": given} for given in ([0], [2], [-1], [0, 0], "a")),
    ],
)
def test_a_file_with_bad_names_or_writes_is_refused(program, fields, tmp_path):
    header = msgpack.unpackb(program.__getstate__()[28:])
    (path := tmp_path / "a.program").write_bytes(joined(msgpack.packb(header), b"", 2))
    assert names(vs.Program.load(path).inputs) == ["image", "weight"]
    path.write_bytes(joined(msgpack.packb(header | fields), b"", 2))
    with pytest.raises(vs.ViewError, match=r"name|writ"):
        vs.Program.load(path)
