"""The docstring examples that need PyTorch."""

import pytest

from tests.support.public_api import needs_torch, public_things, run_examples

pytest.importorskip("triton")

THINGS = public_things()


@pytest.mark.parametrize("name", list(filter(needs_torch, THINGS)))
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(name, THINGS[name])
