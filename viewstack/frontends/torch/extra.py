"""The extra `torch`. The converters use PyTorch's private modules, so they need a version that they know."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from viewstack.errors import ShapeError

_OLDEST = "2.13"


@contextmanager
def needing_pytorch() -> Iterator[None]:
    """Around the import of a module that needs the extra."""
    try:
        # PyTorch's version compares as one, and a prerelease is less than its release.
        if (version := import_module("torch").__version__) < f"{_OLDEST}.dev0":
            raise ImportError(f"PyTorch {version} is older than {_OLDEST}")
        yield
    except ImportError as error:
        raise ShapeError(f"working with PyTorch code needs viewstack's extra `torch`: {error}") from None
