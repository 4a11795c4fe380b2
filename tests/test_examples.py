"""Each example checks its own results against NumPy, and exits with an error if they differ."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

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


@needs_cc
@pytest.mark.skipif(sys.platform != "linux", reason="a library is for Linux")
def test_the_native_example_filters_any_image(tmp_path, rng):
    folder = shutil.copytree(ROOT / "examples" / "native", tmp_path / "native", ignore=shutil.ignore_patterns("build"))
    assert "wrote build/edges.pgm, 640 by 480" in subprocess.check_output(["make", "-C", folder], text=True)
    image, command = rng.integers(0, 60, (37, 101), np.uint8), [folder / "build" / "edges", "in.pgm", "out.pgm"]
    (tmp_path / "in.pgm").write_bytes(b"P5\r\n# a comment\n101  37\n255\n" + image.tobytes())
    subprocess.run(command, cwd=tmp_path, check=True)
    expected = np.hypot(*(ndimage.sobel(image.astype(float), axis, mode="nearest") for axis in (0, 1)))
    written = b"P5 101 37 255\n" + np.minimum(expected, 255).astype(np.uint8).tobytes()
    assert (tmp_path / "out.pgm").read_bytes() == written
    for data, cause in [
        (b"P5 4 4 255\nabc", "do not match"),
        (b"P5 0 4 255\n", "needs W >= 1"),
        (b"GIF", "not a binary"),
    ]:
        (tmp_path / "in.pgm").write_bytes(data)
        failed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert (failed.returncode, cause in failed.stderr) == (2, True)
    assert (tmp_path / "out.pgm").read_bytes() == written
