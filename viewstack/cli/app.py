"""The commands."""

import signal
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import viewstack
from viewstack.cli import report, run
from viewstack.cli.chain import read_chain
from viewstack.cli.inputs import concrete, is_program, read_given, read_integers, read_values, read_view, read_views
from viewstack.cli.options import VIEW_HELP, Bind, Device, DeviceOption, ViewArgument, examples, new_app
from viewstack.cli.output import console, print_all, refusals, writing
from viewstack.display import svg
from viewstack.display.picture import draw as draw_grids
from viewstack.display.recognition import counted
from viewstack.errors import FormatError
from viewstack.serde.files import format_of
from viewstack.views.view import stack_of

app = new_app()

_TERMINAL_ROWS, _MOST_DRAWN = 20, 256


class Language(StrEnum):
    PYTHON = "python"
    C = "c"
    CUDA = "cuda"
    TRITON = "triton"


class Format(StrEnum):
    MSGPACK = "msgpack"
    JSON = "json"


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"viewstack {viewstack.__version__}")
        raise typer.Exit


@app.callback(
    epilog=examples(
        "show 'contiguous((N,3,H,W)).window((3,3), axis=(2,3))'",
        "explain 'contiguous((2,4,6)).permute(0,2,1).reshape(2,24)'",
        "draw 'contiguous((4,4)).roll(1, axis=0).T'",
    )
)
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Inspect, compare and run tensor views.

    A view is a file, - for standard input, or a chain typed as in Python, in which bare names are dims.
    """


@app.command(epilog=examples("show im2col.view --bind N=1,H=32,W=32", "show 'contiguous((2,3)).T.reshape(6)' --json"))
@refusals()
def show(
    view: ViewArgument,
    bind: Bind = None,
    simplify: Annotated[bool, typer.Option("--simplify", help="Merge blocks first.")] = False,
    json: Annotated[bool, typer.Option("--json", help="Print the view as JSON.")] = False,
) -> None:
    """Print a view's blocks, pattern and index function, or a program's kernels."""
    if is_program(view):
        if bind or simplify or json:
            raise FormatError("a program is shown as it is: --bind, --simplify and --json are for views")
        return print_all([str(viewstack.Program.load(view))])
    shown = read_view(view, bind).simplify() if simplify else read_view(view, bind)
    if json:
        with writing(Path("-"), binary=False) as file:
            file.write(viewstack.dumps(shown, "json"))
    else:
        print_all(report.describe(shown))


@app.command(epilog=examples("explain 'contiguous((2,4,6)).permute(0,2,1).reshape(2,24)'"))
@refusals()
def explain(
    chain: Annotated[str, typer.Argument(metavar="CHAIN", help="A chain, a file of one, or - for standard input.")],
    bind: Bind = None,
) -> None:
    """Follow a chain op by op, and say why blocks are pushed."""
    (view, text), values = read_given(chain), read_values(bind)
    # The chain goes first, since its refusal has a column.
    links, bound = text and read_chain(text, values), view.bind(values)
    if links:
        print_all(report.explain(links))
    else:
        print_all(["A stored view keeps its blocks, and not the ops that made them.\n", *report.describe(bound)])


@app.command(
    epilog=examples("trace 'contiguous((4,6)).T.reshape(-1)' 7", "trace im2col.view 5,13 --bind N=1,H=4,W=4"),
    context_settings={"ignore_unknown_options": True},  # So that -1 is an index.
)
@refusals()
def trace(
    view: ViewArgument,
    index: Annotated[
        list[str] | None, typer.Argument(metavar="INDEX", help="One integer per axis, as in 5,13.")
    ] = None,
    bind: Bind = None,
) -> None:
    """Follow one index down to its source cell, or to a pad."""
    print_all(report.trace(concrete(read_view(view, bind)), read_integers(" ".join(index or ()), "the index")))


@app.command(epilog=examples("draw 'contiguous((3,4)).T.pad([(0,0),(1,1)])'", "draw swin.view --svg swin.svg"))
@refusals()
def draw(
    view: ViewArgument,
    bind: Bind = None,
    path: Annotated[
        Path | None, typer.Option("--svg", "--output", "-o", metavar="FILE", help="Write SVG here, or to - for stdout.")
    ] = None,
    rows: Annotated[int | None, typer.Option(min=1, max=_MOST_DRAWN, help="The most rows to draw.")] = None,
    columns: Annotated[int | None, typer.Option(min=1, max=_MOST_DRAWN, help="The most columns to draw.")] = None,
) -> None:
    """Draw the offsets as a coloured grid beside the source."""
    stack = concrete(read_view(view, bind))
    if path is None:
        screen = console()
        fit = screen.is_terminal or not columns
        print_all([report.picture(stack, rows or _TERMINAL_ROWS, columns or screen.width // 2, screen.width, fit)])
    elif path.suffix.lower() in (".png", ".jpg", ".jpeg", ".gif", ".pdf"):
        raise FormatError(f"the picture is SVG, so it cannot be written as {path}")
    else:
        with writing(path, binary=False) as file:
            file.write(svg.as_svg(draw_grids(stack, rows or svg.ROWS, columns or svg.COLUMNS)).encode())


@app.command(epilog=examples("index 'im2col((N,3,H,W), 3, padding=1)' --lang c --name patch_index"))
@refusals()
def index(
    view: ViewArgument,
    bind: Bind = None,
    lang: Annotated[Language, typer.Option(case_sensitive=False, help="The language to write.")] = Language.PYTHON,
    name: Annotated[str, typer.Option(help="The function's name.")] = "view_index",
    coordinates: Annotated[bool, typer.Option("--coordinates", help="Give an index per source axis.")] = False,
) -> None:
    """Print the index function as source code."""
    typer.echo(read_view(view, bind).index().render(lang.value, name, coordinates=coordinates), nl=False)


@app.command(epilog=examples("diff old.view new.view", "diff 'contiguous(n).flip(0)' 'contiguous(n)[::-1]'"))
@refusals()
def diff(
    first: Annotated[str, typer.Argument(metavar="FIRST", help=VIEW_HELP)],
    second: Annotated[str, typer.Argument(metavar="SECOND", help="Likewise.")],
    bind: Bind = None,
) -> None:
    """Say whether two views mean the same. Exit 1 if they differ."""
    from viewstack.ops.compare import compare

    a, b = read_views([first, second], values := read_values(bind))
    difference, sampled = compare(a, b)
    if difference:
        at = f" (at {', '.join(f'{name}={value}' for name, value in values.items())})" if values else ""
        print_all([f"the views differ{at}: {difference}"])
        raise typer.Exit(1)
    caveat = f"the views agree at {counted(sampled, 'binding')}: they are symbolic, so they were only sampled"
    print_all([caveat if sampled else "the views are the same"])
    if stack_of(a).source != stack_of(b).source:
        print_all(["their offsets count into sources of different shapes"])


@app.command(epilog=examples("convert im2col.view im2col.json", "convert 'contiguous((H,W)).T' transpose.view"))
@refusals()
def convert(
    view: ViewArgument,
    output: Annotated[Path, typer.Argument(metavar="OUTPUT", help="The file to write, or - for standard output.")],
    bind: Bind = None,
    format: Annotated[
        Format | None, typer.Option(case_sensitive=False, help="By default json for *.json, and else msgpack.")
    ] = None,
) -> None:
    """Write a view as msgpack or JSON."""
    chosen = format_of(output) or "msgpack" if format is None else "json" if format is Format.JSON else "msgpack"
    if format_of(output) not in (None, chosen):
        raise FormatError(f"{output} would not load, since its suffix says {format_of(output)} and not {chosen}")
    data = viewstack.dumps(read_view(view, bind), chosen)
    with writing(output, binary=chosen == "msgpack") as file:
        file.write(data)


app.add_typer(run.app, name="run")


@app.command(epilog=examples("serve --socket /tmp/viewstack.sock"))
@refusals()
def serve(
    socket: Annotated[Path, typer.Option(metavar="PATH", help="Where to make the Unix socket.")],
    device: DeviceOption = Device.CPU,
) -> None:
    """Run jobs for ProcessExecutor.connect, until interrupted."""
    from viewstack.backends.cpu.executable import InProcess
    from viewstack.backends.process import channel, server
    from viewstack.backends.triton.executor import GpuExecutor, check_device

    channel.check_posix("the server")
    if device is Device.CUDA:
        check_device()
    backend = GpuExecutor if device is Device.CUDA else InProcess
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            server.serve(str(socket), backend, lambda: typer.echo(f"serving on {socket}"))
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), socket) from None
