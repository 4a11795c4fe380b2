import subprocess
import sys

import pytest

import viewstack as vs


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
