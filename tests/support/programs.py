"""Other programs that tests run."""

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
