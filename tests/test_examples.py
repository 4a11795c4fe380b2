"""Each example checks its own results against NumPy, and exits with an error if they differ."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import needs_cc

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("script", "arguments", "said", "count"),
    [
        ("demo", [ROOT / "fixtures" / "im2col.view"], "MB saved", 2),
        ("swin", [], "match NumPy", 2),
        pytest.param("c_kernel", [], "matches NumPy", 2, marks=needs_cc),
        pytest.param("compiler", [], "both kernels match NumPy", 3, marks=needs_cc),
        ("conv_gradient", [], "match the change", 1),
        ("zarr_volume", ["--planes", "140", "--side", "140"], "peak memory per worker", 1),
    ],
)
def test_an_example_runs(script, arguments, said, count):
    command = [sys.executable, ROOT / "examples" / f"{script}.py", *arguments]
    assert subprocess.check_output(command, text=True).count(said) == count
