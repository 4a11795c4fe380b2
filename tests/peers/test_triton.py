"""The rendered Triton source, run by Triton's interpreter and compiled for a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Triton is built only for Linux")


@pytest.mark.parametrize("interpret", ["1", "0"], ids=["interpreted", "compiled for sm_90"])
def test_rendered_functions(tmp_path, interpret):
    settings = {"TRITON_INTERPRET": interpret, "TRITON_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, "-m", "tests.peers.triton_check", tmp_path]
    output = subprocess.check_output(command, env=os.environ | settings, cwd=Path(__file__).parents[2], text=True)
    assert int(output) >= 10
