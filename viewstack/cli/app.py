"""The commands."""

import signal
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from rich.console import Console

import viewstack
from viewstack.cli.report import describe

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"viewstack {viewstack.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Inspect serialized tensor views."""


@app.command(epilog="Example: viewstack show fixtures/im2col.view")
def show(file: Annotated[Path, typer.Argument(metavar="FILE", help="A view written by viewstack.save.")]) -> None:
    """Print a view's blocks, its symbols and guards, and its index expression."""
    try:
        parts = describe(viewstack.load(file))
    except OSError as error:
        _fail(f"{file}: {error.strerror}")
    except viewstack.ViewError as error:
        _fail(str(error))
    console = Console(markup=False, emoji=False, highlight=False)
    for part in parts:
        # Lines of text are left for the terminal to wrap, so that copied code still runs.
        console.print(part, soft_wrap=not hasattr(part, "columns"))


@app.command(epilog="Example: viewstack serve --socket /tmp/viewstack.sock")
def serve(socket: Annotated[Path, typer.Option(metavar="PATH", help="Where to make the Unix socket.")]) -> None:
    """Run jobs for ProcessExecutor.connect and other clients, until interrupted."""
    from viewstack.executors import server
    from viewstack.kernels.cpu.run import run_job

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        server.serve(str(socket), run_job, lambda: typer.echo(f"serving on {socket}"))
    except KeyboardInterrupt:
        pass
    except OSError as error:
        _fail(f"{socket}: {error.strerror or error}")


def _fail(message: str) -> NoReturn:
    printable = "".join(c if c.isprintable() else repr(c)[1:-1] for c in message)
    typer.echo(f"viewstack: {printable}", err=True)
    raise typer.Exit(2)
