import inspect
import re
import shlex
import subprocess
import sys
from operator import attrgetter

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import viewstack as vs
from tests.support.pages import DOCS, ROOT, blocks, run_python
from tests.support.programs import needs_cc
from viewstack.cli.app import app
from viewstack.frontends.numpy.functions.ufuncs import is_traced
from viewstack.frontends.numpy.names import IMPLEMENTATIONS
from viewstack.graph.elementwise.operations import OPERATIONS

PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def pages_with(language):
    # The peers' tests run the pages and examples that need PyTorch.
    pages = [page for page in PAGES if blocks(page, language) and page.name not in ("gpu.md", "torch.md")]
    return pytest.mark.parametrize("page", pages, ids=attrgetter("name"))


def run(command):
    return CliRunner().invoke(app, shlex.split(command), env={"COLUMNS": "80"}, catch_exceptions=False).output


@pages_with("python")
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python(page, leave_out="import torch")


@pages_with("console")
def test_the_commands_print_what_is_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example in "".join(blocks(page, "console")).split("$ viewstack ")[1:]:
        command, _, shown = example.partition("\n")
        assert run(command) == shown


@needs_cc
@pytest.mark.skipif(sys.platform != "linux", reason="a library is for Linux")
def test_the_c_example_prints_what_is_shown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python(page := DOCS / "native.md")
    (tmp_path / "main.c").write_text(*blocks(page, "c"))
    command, *shown = blocks(page, "sh")[0].splitlines()
    assert subprocess.check_output(command, shell=True, text=True).splitlines() == [line[2:] for line in shown]


def test_the_picture_is_what_draw_gives():
    (command,) = re.findall(r"`viewstack (draw [^`]+)`", (ROOT / "README.md").read_text())
    assert run(f"{command} --svg -") == (DOCS / "im2col.svg").read_text()


def test_the_picture_of_the_banks_is_what_the_command_gives():
    (command,) = re.findall(r"\$ viewstack (banks .*) --svg", (DOCS / "kernels.md").read_text())
    assert run(f"{command} --svg -") == (DOCS / "banks.svg").read_text()


@pytest.mark.parametrize("page", PAGES, ids=attrgetter("name"))
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    for path, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            assert anchor.replace("-", " ") in re.findall(r"(?m)^#+ (.*)", target.read_text().lower())


def test_the_api_reference_is_whole_and_true():
    quoted = dict(re.findall(r"`(\w+)(\(.*?\))?`", (DOCS / "api.md").read_text()))
    assert {*vs.__all__, *(name for name in dir(vs.View) if not name.startswith("_"))} <= quoted.keys()
    shared = ("executor", "threads", "out", "dtype", "bindings")
    for name in (name for name in vs.__all__ if quoted[name]):
        left_out = shared if "..." in quoted[name] else ()
        own = [p for p in inspect.signature(getattr(vs, name)).parameters.values() if p.name not in left_out]
        real = str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in own]))
        assert re.sub(r"(, \*)?, \.\.\.", "", quoted[name]).replace('"', "'") == real


def test_the_table_of_what_is_traced_is_whole_and_true():
    section = (DOCS / "numpy.md").read_text().split("## What is traced")[1].split("\n## ")[0]
    traced, refused = ("".join(re.findall(r"(?m)^\|.*", part)) for part in section.split("| refused |"))
    ufuncs = {ufunc.__name__ for ufunc in vars(np).values() if isinstance(ufunc, np.ufunc) and is_traced(ufunc)}
    functions = [key[0] if isinstance(key, tuple) else key for key in IMPLEMENTATIONS if not isinstance(key, str)]
    names = ufuncs | {each.__name__ for each in functions}
    listed = set(re.findall(r"`([\w.]+)`", traced))
    assert {name.removeprefix("linalg.") for name in listed} == names
    for row in refused.split("||"):
        for name in re.findall(r"`np\.([\w.]+)`", row.split(" | ")[0]):
            assert attrgetter(name)(np) not in IMPLEMENTATIONS


def test_the_protocol_names_every_operation():
    assert OPERATIONS.keys() <= set(re.findall(r"`(\w+)`", (DOCS / "protocol.md").read_text()))


def test_the_command_reference_names_every_command_and_option():
    text, pending = (DOCS / "cli.md").read_text(), [("", typer.main.get_command(app))]
    while pending:
        name, command = pending.pop()
        assert f"`{name}" in text
        for option in (option for option in command.params if option.opts[0].startswith("-")):
            assert set(option.opts) & set(re.findall(r"-[\w-]+", text))
        pending += [(f"{name} {key}".strip(), inner) for key, inner in getattr(command, "commands", {}).items()]
