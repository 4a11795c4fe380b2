"""The pytest fixture `view_regression`, and its option `--update-views`.

Every pytest run in the environment imports this, whatever its version. So the annotations, which name classes of
pytest 7, are not evaluated.
"""

from __future__ import annotations

import re
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from viewstack.errors import FormatError, LimitError
from viewstack.serde.files import load, save
from viewstack.views.view import View


class ViewRegression:
    """Compares views with those stored in a folder that is named after the test's module, and lies beside it."""

    def __init__(self, folder: Path, test: str, update: bool) -> None:
        self._folder, self._test, self._update = folder, test, update
        self._calls = Counter[str]()

    def __call__(self, view: View, name: str | None = None, *, bindings: Any = None) -> None:
        """Fail unless `view` means what the stored one does. The fixture describes `name` and `bindings`."""
        from viewstack.testing import assert_equivalent

        __tracebackhide__ = True
        path = self._path(self._test if name is None else f"{self._test}.{name}")
        bindings = list(bindings) if isinstance(bindings, Iterator) else bindings
        try:
            assert_equivalent(load(path), view, bindings)
            return
        except FileNotFoundError:
            problem = f"there is no stored view at {path}"
        except AssertionError as error:
            problem = f"the view stored at {path} is the first, and {error}"
        except (FormatError, LimitError) as error:
            problem = str(error)
        if not self._update:
            raise AssertionError(f"{problem}\nTo store this view, run pytest with --update-views.")
        assert_equivalent(view, view, bindings)  # Refuses bindings that no later run could use.
        self._folder.mkdir(exist_ok=True)
        save(view, path)

    def _path(self, name: str) -> Path:
        self._calls[name] += 1
        name += f"#{self._calls[name]}" * (self._calls[name] > 1)
        # Names that a file system would refuse, cut or confuse are told apart by a checksum.
        safe = re.sub(r"[^\w.#\[\]-]", "_", name, flags=re.ASCII)[:100]
        tag = "" if safe == name == name.lower() else f"-{zlib.crc32(name.encode(errors='replace')):08x}"
        return self._folder / f"{safe}{tag}.view"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--update-views", action="store_true", help="store the views that view_regression is given")


@pytest.fixture
def view_regression(request: pytest.FixtureRequest) -> ViewRegression:
    """Call it with a `view`, to compare that by meaning with the one that `pytest --update-views` stored.

    `name` tells several views of one test apart, and `bindings` is as for `assert_equivalent`.

    >>> def test_patches(view_regression):
    ...     view_regression(vs.im2col((1, 3, vs.dim("H"), 8), 3), bindings={"H": 5})
    """
    test = request.node.nodeid.partition("::")[2].replace("::", ".")
    path = request.path if hasattr(request, "path") else Path(request.node.fspath)  # pytest 6 has no `path`.
    return ViewRegression(path.with_suffix(""), test, request.config.getoption("--update-views"))
