"""Where the commands write: the terminal, standard error and files."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Literal

import typer
from rich.console import Console, RenderableType
from rich.text import Text

from viewstack.cli.chain import ChainError
from viewstack.errors import ShapeError, ViewError
from viewstack.replacing import replacing


def console(stderr: bool = False) -> Console:
    """rich would keep bold text under NO_COLOR. Here that means no escape codes at all."""
    system: Literal["auto"] | None = None if os.environ.get("NO_COLOR") else "auto"
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, color_system=system)


def print_all(parts: Iterable[RenderableType]) -> None:
    """A `str` is left for the terminal to wrap, so that copied code still runs."""
    screen = console()
    with screen.capture() as captured:
        for part in parts:
            screen.print(Text(part) if isinstance(part, str) else part, soft_wrap=isinstance(part, str))
    text = "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines())
    sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
    sys.stdout.flush()


def is_stdout(path: Path) -> bool:
    return str(path) in ("-", "/dev/stdout")


@contextmanager
def writing(path: Path, binary: bool) -> Iterator[BinaryIO]:
    """Standard output for `-`, and else a file that appears only once it is whole."""
    if not is_stdout(path):
        with replacing(path) as file:
            yield file
    elif binary and sys.stdout.isatty():
        raise ShapeError("the result is binary, so it is not written to a terminal: name a file, or pipe it")
    else:
        yield sys.stdout.buffer
        sys.stdout.flush()


@contextmanager
def refusals() -> Iterator[None]:
    """Turn an error into one message on standard error, and exit 2."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (ViewError, OSError, MemoryError) as error:
        lines = [f"viewstack: {str(error) or 'out of memory'}"]
        if isinstance(error, OSError):
            lines = [f"viewstack: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}"]
        elif isinstance(error, ChainError):
            lines += [f"  {line}" for line in error.excerpt]
        for line in lines:
            typer.echo("".join(c if c.isprintable() else repr(c)[1:-1] for c in line), err=True)
        raise typer.Exit(2) from None
