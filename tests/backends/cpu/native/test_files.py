"""The two files: their names, their bytes, and what a failure leaves."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import viewstack as vs
from tests.support import native, updates
from tests.support.mutation import FIXTURES
from viewstack import limits
from viewstack.backends.cpu import target
from viewstack.backends.cpu.native.object_file import Section
from viewstack.cli.app import app

N = vs.dim("n")
HEADERS = "assert complex errno math netdb pthread signal stdio stdlib time sys/stat unistd"


@pytest.fixture(scope="module")
def double():
    return vs.export(lambda x: x @ np.eye(20, dtype="f4") * 2, vs.Input((N, 20)))


def prototype(folder, name):
    found = re.search(rf"(?ms)^int {name}\((.*?)\);", (folder / f"{name}.h").read_text())
    return [parameter.strip() for parameter in found[1].split(",")]


def test_the_order_and_the_types_of_the_parameters(tmp_path):
    height, width = vs.dim("H"), vs.dim("W")
    inputs = vs.Input((width, height), "bfloat16"), vs.Input(width, "bool"), vs.Input((), ">i4")
    program = vs.export(lambda image, key_mask, out: {"total": image.sum(1) > 0, "y": key_mask * out}, *inputs)
    program.build(tmp_path, "some", cpu="aarch64")
    assert prototype(tmp_path, "some") == [
        *("int64_t H", "int64_t W", "const uint16_t *image", "const uint8_t *key_mask", "const void *out_"),
        *("uint8_t *total", "int32_t *y", "int threads"),
    ]
    assert "input: bfloat16 (W, H), as its bits" in (tmp_path / "some.h").read_text()


def test_a_written_input_is_not_const(tmp_path):
    updates.recorded(updates.two_layers).build(tmp_path, "step", cpu="aarch64")
    assert prototype(tmp_path, "step")[2:4] == ["float *x0", "const int64_t *x1"]


@pytest.mark.parametrize(
    ("compiler", "language"), [("cc", "c99"), ("cc", "gnu11"), ("c++", "c++11"), ("c++", "gnu++17")]
)
def test_any_names_stay_text(compiler, language, tmp_path):
    if shutil.which(compiler) is None:
        pytest.skip(f"no {compiler}")
    evil = "*/ #error ??/ /* \N{RIGHTWARDS ARROW} \\"
    dims = [vs.dim(name, min=2) for name in (evil, "I", "class", "p0", "threads", "x", "EDOM", "array_Y_shape", "a*")]
    names = [evil, "x", "errno", "st_mtime", "stdin", "int64_t", "linux", "_Bool", "input_ids"]
    inputs = [vs.Input(dim, name=name) for dim, name in zip(dims, names, strict=True)]
    program = vs.export(lambda *given: {"new": given[0][2:], "Y": given[8][::2], "x": given[1] + 1}, *inputs)
    program.build(tmp_path, "names", cpu="x86-64-v3")
    parameters = [parameter.split()[-1].lstrip("*") for parameter in prototype(tmp_path, "names")]
    assert len(set(parameters)) == len(parameters) == 9 + 9 + 3 + 1
    assert {"dim_I", "dim_EDOM", "p0", "x", "array_st_mtime", "array_stdin", "input_ids"} <= set(parameters)
    assert (tmp_path / "names.h").read_text().isascii()
    includes = [*(f"<{name}.h>" for name in HEADERS.split()), '"names.h"', '"names.h"']
    (tmp_path / "main.c").write_text("".join(f"#include {name}\n" for name in includes))
    command = [compiler, "-x", "c++" if "+" in language else "c", f"-std={language}", *native.STRICT, "-c", "main.c"]
    subprocess.run(command, cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    "name",
    [
        "",
        "a b",
        "../up",
        "2d",
        "int",
        "main",
        "class",
        "_x",
        "size_t",
        "assert",
        "features",
        "free",
        "viewstack_fail",
        "é",
        3,
    ],
)
def test_a_name_that_c_cannot_take_is_refused(double, name, tmp_path):
    with pytest.raises(vs.ShapeError, match="name"):
        double.build(tmp_path / "lib", name, cpu="aarch64")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="asks the host's C library")
@pytest.mark.parametrize("name", ["sin", "gamma", "select", "y0"])
def test_a_name_of_the_c_library_is_refused(double, name, tmp_path):
    with pytest.raises(vs.ShapeError, match="C library"):
        double.build(tmp_path, name)


def test_what_cannot_be_built_is_refused(double, tmp_path, monkeypatch):
    with pytest.raises(vs.ShapeError, match="one of x86-64-v3, x86-64-v4, aarch64, not 'riscv'"):
        double.build(tmp_path, "some", cpu="riscv")
    converting = vs.export(lambda x: vs.gather(x, vs.View.contiguous(N), dtype="complex64"), vs.Input(N))
    with pytest.raises(vs.ShapeError, match="only NumPy has"):
        converting.build(tmp_path, "some", cpu="aarch64")
    monkeypatch.setattr(limits, "BUILT_CASES", 3)
    with pytest.raises(vs.LimitError, match="empty"):
        vs.export(np.negative, vs.Input([vs.dim(name, min=0) for name in "abc"])).build(tmp_path, "some", cpu="aarch64")
    monkeypatch.setattr(target, "host", lambda: target.Target("arm64-apple-darwin", "", ""))
    with pytest.raises(vs.ShapeError, match="choose a cpu"):
        double.build(tmp_path, "some")
    assert not list(tmp_path.iterdir())


def test_a_failure_leaves_both_files_as_they_were(double, tmp_path, monkeypatch):
    vs.export(np.negative, vs.Input(N)).build(tmp_path, "some", cpu="aarch64")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def full(_):
        yield b"a part"
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Section, "pieces", full)
    with pytest.raises(OSError, match=r"some\.o"):
        double.build(tmp_path, "some", cpu="aarch64")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.lowest
@pytest.mark.parametrize(("cpu", "machine"), [("x86-64-v3", 62), ("X86-64-V4", 62), ("aarch64", 183)])
def test_every_process_builds_the_same_bytes(cpu, machine, tmp_path):
    """This one has compiled other things before, and the other has another seed for its hashes, and no compiler."""
    (path,) = FIXTURES.glob("programs/**/layer.program")
    vs.Program.load(path).build(tmp_path / "here", "layer", cpu=cpu)
    command = ["viewstack", "build", path, "-o", tmp_path / "there" / "below", "--name", "layer", "--cpu", cpu]
    subprocess.run(
        command, env=os.environ | {"PYTHONHASHSEED": "7", "PATH": os.path.dirname(sys.executable)}, check=True
    )
    for name in ("layer.h", "layer.o"):
        assert (tmp_path / "here" / name).read_bytes() == (tmp_path / "there" / "below" / name).read_bytes()
    assert (tmp_path / "here" / "layer.o").read_bytes()[18] == machine


@pytest.mark.lowest
@pytest.mark.parametrize(
    ("file", "options", "cause"),
    [
        ("missing.program", [], "No such file"),
        (FIXTURES / "im2col.view", [], "it is a view"),
        ("double.program", ["--cpu", "m1"], "cpu must be one of"),
        ("double.program", ["--name", "my-filter"], "identifier"),
        ("double.program", ["-o", "double.program/lib"], "double.program: not a folder"),
    ],
)
def test_the_command_names_the_cause(double, file, options, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    double.save("double.program")
    arguments = ["build", str(file), "-o", "lib", "--name", "some", "--cpu", "aarch64", *options]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert (result.exit_code, cause in result.stderr, os.listdir()) == (2, True, ["double.program"])
