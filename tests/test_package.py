import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.metadata import entry_points

import pytest

import viewstack as vs
from tests.support.pages import ROOT


def modules_after(code):
    script = f"import sys, viewstack as vs; {code}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_concrete_views_load_nothing_heavy():
    code = "v = vs.loads(vs.dumps(vs.im2col((1, 3, 8, 8), 3))); v.blocks; v.index().render('python'); vs.offsets(v)"
    assert not modules_after(code) & {"sympy", "llvmlite", "rich", "typer", "einops", "dask", "torch"}


def test_convolution_loads_no_sympy():
    modules = modules_after("vs.conv([[[1.0, 2.0]]], [[[1.0]]])")
    assert "llvmlite" in modules
    assert "sympy" not in modules


def test_every_public_name_exists():
    assert all(getattr(vs, name).__name__ == name for name in vs.__all__)


@pytest.mark.parametrize(("call", "extra"), [("GpuExecutor()", "gpu"), ("DaskExecutor(None)", "dask")])
def test_a_missing_extra_is_named(call, extra, monkeypatch):
    for module in ("torch", "distributed"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(vs.ExecutorError, match=f"extra `{extra}`"):
        eval(f"vs.{call}")


WITHOUT_POSIX = """
import os, select, signal, socket, sys
sys.modules["fcntl"] = None
del socket.AF_UNIX, socket.recv_fds, socket.SCM_RIGHTS, select.poll, signal.SIGHUP
del os.fork, os.register_at_fork, os.geteuid, os.sched_getaffinity, os.O_NOFOLLOW
from viewstack import *
from typer.testing import CliRunner
from viewstack.cli.app import app
print(conv([[[1.0, 2.0]]], [[[3.0]]]).tolist(), CliRunner().invoke(app, ["serve", "--socket", "s"]).output)
for start in (ProcessExecutor, lambda: ProcessExecutor.connect("s")):
    try:
        start()
    except ExecutorError as error:
        print(error)
"""


def test_only_the_child_process_needs_posix(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_POSIX], text=True, cwd=tmp_path)
    assert output.startswith("[[[3.0, 6.0]]]")
    assert output.count("needs a POSIX system") == 3


def imports_by_module(folder):
    """What each module of a folder imports from it, inside functions too."""
    paths = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in (ROOT / folder).rglob("*.py")}
    found = {}
    for name, path in paths.items():
        nodes = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        found[name] = {
            n for node in nodes for alias in node.names for n in (node.module, f"{node.module}.{alias.name}")
        }
    return {name: imported & paths.keys() for name, imported in found.items()}


def test_there_is_no_import_circle():
    order = list(TopologicalSorter(imports_by_module("viewstack")).static_order())
    assert order.index("viewstack.views.stack") < order.index("viewstack.ops.conv")


def test_views_import_nothing_by_a_string():
    """The checks of the layers would not see it."""
    for path in (ROOT / "viewstack" / "views").rglob("*.py"):
        assert not re.search(r"import_module|__import__|resolve_name|[\"']viewstack\.\w", path.read_text()), path


def test_the_tracers_load_only_when_a_function_is_traced():
    tracer = "viewstack.frontends.numpy.movements"
    assert not modules_after("pass") & {tracer, "numpy"}
    assert tracer in modules_after("assert vs.View.from_function(lambda x: x.T, (2, 3)).shape == (3, 2)")


def test_the_computing_functions_name_no_back_end():
    imports = imports_by_module("viewstack")
    used = {other for name in imports if name.startswith("viewstack.ops") for other in imports[name]}
    assert {name for name in used if name.count(".") > 2 and name.startswith("viewstack.backends")} == set()
    assert "viewstack.backends.dispatch" in used


def test_no_test_module_imports_another():
    assert [name for names in imports_by_module("tests").values() for name in names if ".test_" in name] == []


WITHOUT_A_HOME = """
import os, pwd
def nobody(_):
    raise KeyError("no such user")
pwd.getpwuid = nobody
os.environ.pop("HOME", None), os.environ.pop("XDG_CACHE_HOME")
import viewstack as vs
print(vs.conv([[[1.0, 2.0]]], [[[3.0]]]).tolist(), os.listdir())
"""


@pytest.mark.lowest
def test_a_user_with_no_home_directory_has_no_cache(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_A_HOME], text=True, cwd=tmp_path)
    assert output == "[[[3.0, 6.0]]] []\n"


def test_the_back_end_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (entry,) = entry_points(group="torch_dynamo_backends", name="viewstack")
    with pytest.raises(vs.ViewError, match="extra `torch`"):
        entry.load()(None, [])
