"""What `help()` and an editor show for each public name."""

import inspect
import json
import re
import subprocess
import sys
import typing

import pytest
import sympy

import viewstack as vs
from tests.support.pages import ROOT
from tests.support.public_api import needs_torch, public_things, run_examples
from viewstack import pytest_plugin

THINGS = public_things()

# `floordiv` and `mod` import sympy, so they come last.
HINTS = """
import inspect, json, sys, typing
import viewstack as vs
from tests.support.public_api import constructors, public_things

def problem(thing):
    try:
        for part in [thing, *constructors(thing)] if inspect.isclass(thing) else [thing]:
            hints = typing.get_type_hints(part)
            assert "ForwardRef" not in repr(hints), hints
        if not inspect.isclass(thing):
            missing = {*inspect.signature(thing).parameters, "return"} - {"self", "cls", *hints}
            assert not missing, f"no type for {missing}"
    except Exception as error:
        return repr(error)

things = public_things([name for name in vs.__all__ if name not in ("floordiv", "mod")])
assert "sympy" not in sys.modules
found = {name: problem(thing) for name, thing in things.items()}
found |= {name: problem(thing) for name, thing in public_things().items() if name not in found}
print(json.dumps(found))
"""


def parameters(thing):
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return []
    return [p for p in inspect.signature(thing).parameters.values() if p.name not in ("self", "cls")]


def unmentioned(thing, documented):
    """The parameters of `thing` that are not in backticks in the prose of a docstring."""
    prose = re.sub(r"(?ms)^ *>>>.*?(\n\n|\Z)", "", documented.__doc__ or "")
    quoted = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", prose))))
    return [p.name for p in parameters(thing) if p.name not in quoted and not p.name.startswith("_")]


@pytest.fixture(scope="module")
def hint_problems():
    return json.loads(subprocess.check_output([sys.executable, "-c", HINTS], cwd=ROOT))


def test_the_walk_finds_each_kind_of_member():
    kinds = ["View.contiguous", "View.T", "View.pad", "View.__getitem__", "IndexExpr.offset", "Conv.__call__"]
    assert {*kinds, *vs.__all__, "testing.assert_equivalent"} <= THINGS.keys()


@pytest.mark.parametrize("name", THINGS)
def test_the_docstring_has_prose_that_names_each_argument_and_an_example(name):
    prose, prompt, _ = (THINGS[name].__doc__ or "").partition(">>>")
    assert prose.strip()
    assert prompt
    assert not unmentioned(THINGS[name], THINGS[name])


# The peers' tests run those that need PyTorch.
@pytest.mark.parametrize("name", [name for name in THINGS if not needs_torch(name)])
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(name, THINGS[name])


@pytest.mark.parametrize("name", THINGS)
def test_the_type_hints_resolve_in_a_fresh_process(name, hint_problems):
    assert hint_problems[name] is None


@pytest.mark.parametrize("name", THINGS)
def test_options_are_visible_in_the_signature(name):
    hidden = [p.name for p in parameters(THINGS[name]) if p.kind is p.VAR_KEYWORD]
    # These are the user's own names, and no options.
    allowed = {"bind": ["values"], "find_copies": ["kwargs"], "Program.__call__": ["named"]}
    assert hidden == allowed.get(name, allowed.get(name.rpartition(".")[2], []))


def test_the_hints_hold_sympys_own_classes():
    assert typing.get_type_hints(vs.dim) == {
        "name": str,
        "min": int | sympy.Expr,
        "max": int | sympy.Expr | None,
        "multiple_of": int,
        "return": sympy.Symbol,
    }


def test_the_literals_list_the_choices():
    n = vs.dim("n")
    index = vs.View.contiguous((n, 5)).T.reshape(-1).pad([(1, 1)]).roll(n, 0)[-7:9].index()
    assert {step.op for step in index.steps} <= set(typing.get_args(typing.get_type_hints(vs.Step)["op"]))
    languages = typing.get_args(typing.get_type_hints(index.render)["language"])
    assert len({index.render(language) for language in languages}) == 4


def test_the_fixture_is_documented(tmp_path):
    fixture, regression = pytest_plugin.view_regression, pytest_plugin.ViewRegression
    assert not unmentioned(regression.__call__, fixture)
    assert typing.get_type_hints(regression.__call__)["view"] is vs.View
    assert typing.get_type_hints(inspect.unwrap(fixture))["return"] is regression
    run_examples("view_regression", fixture)["test_patches"](regression(tmp_path, "test_patches", update=True))
    assert vs.load(tmp_path / "test_patches.view").windows().kernel == (3, 3)
