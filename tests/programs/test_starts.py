"""A new process runs a stored program from the cache, if and only if what it finds there is its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import viewstack as vs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="moves the cache with XDG_CACHE_HOME")

COMPILER = "viewstack.backends.cpu.compiler"
START = """
import sys, numpy as np, viewstack as vs
{before}
program = vs.Program.load("stored.program")
np.save("y.npy", program(np.load("x.npy")))
program.save("again.program")
print(*sys.modules)
"""
WEIGHTS = np.random.default_rng(0).integers(-3, 4, (300, 150)).astype("f4")


def layer(x, weights=WEIGHTS):
    return np.maximum(x @ weights, 0)


@pytest.fixture
def start(tmp_path, rng):
    def start(function=layer, rows=20, shape=None, before="", **environment):
        """The modules that the process loads."""
        vs.export(function, vs.Input(shape or (vs.dim("n"), 300))).save(tmp_path / "stored.program")
        np.save(tmp_path / "x.npy", x := rng.integers(0, 9, (rows, 300)).astype("f4"))
        command = [sys.executable, "-W", "error", "-c", START.format(before=before)]
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")} | environment
        modules = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), function(x))
        assert (tmp_path / "again.program").read_bytes() == (tmp_path / "stored.program").read_bytes()
        return set(modules)

    return start


@pytest.mark.lowest
def test_a_new_size_loads_only_what_its_call_needs(start):
    assert COMPILER in start()
    unneeded = {COMPILER, "viewstack.lowering.lower", "viewstack.loops.tree", "viewstack.views.view", "sympy"}
    assert start(rows=29) & unneeded == set()
    assert COMPILER not in start(lambda x: layer(x, WEIGHTS[::-1]))


def test_a_program_of_fixed_sizes_is_kept_too(start):
    assert [COMPILER in start(rows=rows, shape=(rows, 300)) for rows in (20, 20, 21)] == [True, False, True]


def test_another_program_or_processor_does_not_find_it(start):
    start()
    assert COMPILER in start(lambda x: np.minimum(x @ WEIGHTS, 0))
    other = "from viewstack.backends.cpu import target as t; h = t.host(); t.host = lambda: h._replace(level_2=2**17)"
    assert COMPILER in start(before=other)


def test_another_viewstack_of_the_same_version_does_not_find_it(start, tmp_path):
    copy = shutil.copytree(Path(vs.__file__).parent, tmp_path / "copy" / "viewstack")
    start()
    assert COMPILER not in start(PYTHONPATH=str(copy.parent))
    with open(copy / "lowering" / "lower.py", "a") as file:
        file.write("# A change.\n")
    assert COMPILER in start(PYTHONPATH=str(copy.parent))


def test_a_process_whose_source_changes_under_it_shares_nothing(start, tmp_path):
    """It would store what its old code makes, under the name of the new code."""
    copy = shutil.copytree(Path(vs.__file__).parent, tmp_path / "copy" / "viewstack")
    change = "import time; time.sleep(0.05)\nwith open(vs.__file__, 'a') as file: file.write('# A change.')"
    start(before=change, PYTHONPATH=str(copy.parent))
    assert [COMPILER in start(PYTHONPATH=str(copy.parent)) for _ in range(2)] == [True, False]


@pytest.mark.parametrize("damage", ["flipped", "cut", "swapped", "writable", "no function", "flipped function"])
def test_a_damaged_entry_is_compiled_again(start, tmp_path, damage):
    folder = tmp_path / "cache" / "viewstack"
    start()
    (module,), functions = folder.glob("*.module"), list(folder.glob("*.kernel"))
    data = module.read_bytes()
    named = next(path for path in functions if path.stem.encode() in data)
    if damage == "swapped":
        start(lambda x: np.minimum(x @ WEIGHTS, 0))
        shutil.copyfile(*set(folder.glob("*.module")) - {module}, module)
    elif damage == "writable":
        module.chmod(0o666)
    elif damage == "no function":
        named.unlink()
    elif damage == "flipped function":
        named.write_bytes(named.read_bytes()[:-1] + b"\xff")
    else:
        module.write_bytes(data[:-9] if damage == "cut" else data.replace(b"150", b"151"))
    assert [COMPILER in start() for _ in range(2)] == [True, False]
