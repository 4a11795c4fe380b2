"""Other programs that tests run."""

import ctypes
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

needs_cc = pytest.mark.skipif(shutil.which("cc") is None, reason="no C compiler")


SERVE = [Path(sys.executable).with_name("viewstack"), "serve", "--socket"]


@contextmanager
def serving(path, *options):
    with subprocess.Popen([*SERVE, path, *options], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout.readline() == f"serving on {path}\n"
            yield server
        finally:
            server.terminate()


def compile_c(source, directory, *flags):
    (directory / "index.c").write_text(source)
    strict = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]
    subprocess.run(["cc", *strict, *flags, "-shared", "-fPIC", "index.c", "-o", "index.so"], cwd=directory, check=True)
    return ctypes.CDLL(str(directory / "index.so"))
