import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests import oracle
from tests.support import chains, drawn
from viewstack.pytest_plugin import ViewRegression
from viewstack.testing import assert_equivalent

N = vs.dim("n")
ROW = vs.View.contiguous(N)


@settings(max_examples=200)
@given(drawn.randoms)
def test_it_names_the_first_index_that_differs(rnd):
    chain = drawn.legal_chain(rnd)
    view, offsets = chains.build(chain), oracle.offsets(chain)
    assert_equivalent(view, view.simplify())
    if unequal := np.argwhere(offsets != np.flip(offsets)).tolist():
        with pytest.raises(AssertionError) as caught:
            assert_equivalent(view, view.flip())
        assert f"index {tuple(unequal[0])} is" in str(caught.value)


def test_a_huge_view_is_not_listed():
    view = vs.View.contiguous((2**20, 2**20))
    with pytest.raises(AssertionError, match=r"index \(1048575, 0\) is offset \d+ in the first view and padding"):
        assert_equivalent(view, view[:-1].pad([(0, 1), (0, 0)]))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (ROW.flip(0), r"with n=\d+, index \(0,\) is offset 0 in the first view and offset \d+ in the second"),
        (ROW[:40], "the shapes are"),
        (ROW.reshape((-1, 2)).reshape(-1), "only the second view is refused"),
    ],
)
def test_symbolic_views_are_sampled(other, message):
    assert_equivalent(ROW, ROW.roll(1, axis=0).roll(-1, axis=0))
    with pytest.raises(AssertionError, match=message):
        assert_equivalent(ROW, other)


def test_given_bindings():
    assert_equivalent(ROW, ROW.flip(0), [{"n": 1}])
    with pytest.raises(AssertionError, match="with n=2"):
        assert_equivalent(ROW, ROW.flip(0), [{"n": 1}, {N: 2}])
    for bindings in ([], [{}], [{"m": 1}], [{"n": 0}]):
        with pytest.raises(vs.BindError):
            assert_equivalent(ROW, ROW, bindings)


def test_nothing_is_stored_with_a_mistyped_binding(tmp_path):
    with pytest.raises(vs.BindError, match="'N'"):
        ViewRegression(tmp_path, "test", update=True)(ROW, bindings=[{"N": 3}])
    assert not list(tmp_path.iterdir())


def test_a_view_is_updated_with_bindings_from_a_generator(tmp_path):
    for view in (ROW, ROW.flip(0)):
        ViewRegression(tmp_path, "test", update=True)(view, bindings=({"n": n} for n in (2, 3)))
    assert vs.load(tmp_path / "test.view") == ROW.flip(0)


def run_pytest(folder, source, *flags):
    """As a user would. `make test-lowest` sets USERS_PYTEST to a folder that holds pytest 6."""
    (folder / "test_user.py").write_text(source)
    old = os.environ.get("USERS_PYTEST")
    others = [f"-pno:{name}" for name in ("hypothesispytest", "xdist", "xdist.looponfail", "zarr")]
    command, environment = [sys.executable, "-B", "-m", "pytest", *others, *flags], {"PYTHONPATH": old} if old else {}
    result = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    assert f"pytest-{6 if old else pytest.__version__}" in result.stdout, result.stderr
    assert "viewstack-" in result.stdout
    return result


@pytest.mark.lowest
def test_the_plugin_lets_unrelated_tests_run(tmp_path):
    assert "1 passed" in run_pytest(tmp_path, "def test_it(): pass").stdout


@pytest.mark.lowest
def test_view_regression(tmp_path):
    def run(ops, *flags):
        source = f"import viewstack as vs\ndef test_it(view_regression): view_regression(vs.View.contiguous(6){ops})"
        return run_pytest(tmp_path, source, *flags)

    stored, same = tmp_path / "test_user" / "test_it.view", ".roll(2, axis=0).roll(4, axis=0)"
    assert "there is no stored view" in run("").stdout
    assert run("", "--update-views").returncode == run(same).returncode == run(same, "--update-views").returncode == 0
    assert "index (0,) is offset 0 in the first view and offset 5" in run("[::-1]").stdout
    assert vs.load(stored) == vs.View.contiguous(6)
    assert run("[::-1]", "--update-views").returncode == 0
    assert vs.offsets(vs.load(stored)).tolist() == [5, 4, 3, 2, 1, 0]
