import subprocess
import sys
from pathlib import Path

import pytest

import viewstack as vs

FIXTURES = Path(__file__).parents[1] / "fixtures"


def run(*arguments):
    return subprocess.run([Path(sys.executable).with_name("viewstack"), *arguments], capture_output=True, text=True)


def test_show_prints_blocks_symbols_guards_and_the_index(tmp_path):
    view = vs.View.contiguous((vs.dim("[red]n", max=9), 6))[:, 2:].pad([(0, 0), (1, 3)]).window(2, axis=0).reshape(-1)
    vs.save(view, tmp_path / "a.view")
    result = run("show", tmp_path / "a.view")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    wanted = ["symbols 1 <= [red]n <= 9", "guards [red]n >= 2", "block 0 reads the source from offset 2"]
    wanted += [
        "axis dim stride left pad right pad",
        "0 [red]n - 1 6 0 0",
        "1 8 1 1 3",
        "block 1 reads block 0 from offset 0",
    ]
    assert set(wanted) <= set(lines)
    assert result.stdout.endswith(view.index().render("python"))
    assert (result.returncode, result.stderr, "\x1b" in result.stdout) == (0, "", False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"hello", "not a viewstack view"),
        ((FIXTURES / "im2col.view").read_bytes()[:40], "cut short"),
    ],
)
def test_a_bad_file_is_one_line_and_exit_2(tmp_path, content, message):
    path = tmp_path / "bad\x1b.view"
    if content:
        path.write_bytes(content)
    result = run("show", path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
    assert "bad\\x1b.view" in result.stderr


def test_version():
    assert run("--version").stdout == f"viewstack {vs.__version__}\n"
