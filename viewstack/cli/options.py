"""The arguments that several commands share."""

from enum import StrEnum
from typing import Annotated

import typer

VIEW_HELP = "A file (msgpack, JSON or zyx), - for standard input, or a chain typed as in Python."

ViewArgument = Annotated[str, typer.Argument(metavar="VIEW", help=VIEW_HELP, show_default=False)]
Bind = Annotated[list[str] | None, typer.Option("--bind", "-b", metavar="H=32,W=32", help="Values for symbols.")]


class Device(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


DeviceOption = Annotated[Device, typer.Option(case_sensitive=False, help="Where the kernels run.")]


def new_app() -> typer.Typer:
    return typer.Typer(
        add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )


def examples(*lines: str) -> str:
    """An epilog. Click does not rewrap a paragraph that starts with a backspace."""
    return "\b\nExamples:\n" + "\n".join(f"  viewstack {line}" for line in lines)
