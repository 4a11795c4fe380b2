"""The commands."""

import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, cast

import typer

import viewstack
from viewstack.cli import report, run
from viewstack.cli.chain import read_chain
from viewstack.cli.index_source import index_source
from viewstack.cli.inputs import (
    concrete,
    is_program,
    read_each,
    read_integers,
    read_values,
    read_view,
)
from viewstack.cli.options import (
    VIEW_HELP,
    Bind,
    Colour,
    Columns,
    Coordinates,
    Device,
    DeviceOption,
    Rows,
    Svg,
    ViewArgument,
    ViewsArgument,
    examples,
    new_app,
)
from viewstack.cli.output import console, is_stdout, print_all, refusals, writing
from viewstack.display import picture, svg
from viewstack.display.picture import Grid, Style
from viewstack.display.recognition import counted
from viewstack.errors import BindError, FormatError
from viewstack.serde.files import format_of
from viewstack.views import binding
from viewstack.views.index.render import Bits
from viewstack.views.view import View, stack_of

app = new_app()

_TERMINAL_ROWS = 20


class Language(StrEnum):
    PYTHON = "python"
    C = "c"
    CUDA = "cuda"
    TRITON = "triton"


class Format(StrEnum):
    MSGPACK = "msgpack"
    JSON = "json"
    CUTE = "cute"


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"viewstack {viewstack.__version__}")
        raise typer.Exit


@app.callback(
    epilog=examples(
        "show 'contiguous((N,3,H,W)).window((3,3), axis=(2,3))'",
        "explain 'torch.randn(2,4,6).transpose(1,2).view(2,24)'",
        "draw '((4,8),(2,2)):((32,1),(16,8))'",
    )
)
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Inspect, compare and run tensor views.

    A view is a file, - for standard input, a CuTe layout, or a chain typed as in Python, PyTorch or
    NumPy, in which bare names are dims.
    """


@app.command(epilog=examples("show im2col.view --bind N=1,H=32,W=32", "show 'contiguous((2,3)).T.reshape(6)' --json"))
@refusals()
def show(
    view: ViewArgument,
    bind: Bind = None,
    simplify: Annotated[bool, typer.Option("--simplify", help="Merge blocks first.")] = False,
    json: Annotated[bool, typer.Option("--json", help="Print the view as JSON.")] = False,
    loops: Annotated[bool, typer.Option("--loops", help="Print a program's loops on this processor.")] = False,
) -> None:
    """Print a view's blocks, pattern and index function, or a program's kernels."""
    if is_program(view):
        if bind or simplify or json:
            raise FormatError("a program is shown as it is: --bind, --simplify and --json are for views")
        program = viewstack.Program.load(view)
        return print_all([program.loops() if loops else str(program)])
    if loops:
        raise FormatError("--loops is for a program's file: `viewstack index --nest` gives the loops of a view")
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
    (given,) = read_each([chain], values := read_values(bind))
    # The chain goes first, since its refusal has a column.
    links, bound = given.chain and read_chain(given.chain, values), given.view.bind(given.own(values))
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
    path: Svg = None,
    rows: Rows = None,
    columns: Columns = None,
    coordinates: Coordinates = False,
    colour: Colour = None,
) -> None:
    """Draw the offsets as a coloured grid beside the source."""
    (given,) = read_each([view], values := read_values(bind))
    _picture(
        partial(picture.draw, concrete(given.pictured(values)), style=Style(coordinates, colour)), path, rows, columns
    )


def _picture(
    grids: Callable[[int, int], Sequence[Grid]], path: Path | None, rows: int | None, columns: int | None
) -> None:
    """`grids` takes the most rows and columns."""
    if path is None:
        screen = console()
        fit, count = screen.is_terminal or not columns, columns or screen.width // 2
        print_all([report.picture(partial(grids, rows or _TERMINAL_ROWS), count, screen.width, fit)])
    elif path.suffix.lower() in (".png", ".jpg", ".jpeg", ".gif", ".pdf"):
        raise FormatError(f"the picture is SVG, so it cannot be written as {path}")
    else:
        text = svg.as_svg(grids(rows or svg.ROWS, columns or svg.COLUMNS))
        with writing(path, binary=False) as file:
            file.write(text.encode())


@app.command(
    epilog=examples(
        "index 'im2col((N,3,H,W), 3, padding=1)' --lang c --name patch_index",
        "index 'contiguous(H*W)' 'contiguous((H,W)).T.reshape(-1)' --nest",
    )
)
@refusals()
def index(
    views: ViewsArgument,
    bind: Bind = None,
    lang: Annotated[Language, typer.Option(case_sensitive=False, help="The language to write.")] = Language.PYTHON,
    name: Annotated[str, typer.Option(help="The function's name.")] = "view_index",
    coordinates: Annotated[bool, typer.Option("--coordinates", help="Give an index per source axis.")] = False,
    nest: Annotated[bool, typer.Option("--nest", help="Split and join the axes into loops first.")] = False,
    bits: Annotated[int, typer.Option(metavar="32|64", help="The width of the integers.")] = 64,
) -> None:
    """Print the index function of a view, or one function for several views of one shape."""
    values = read_values(bind)
    stacks = [binding.bind(stack_of(given.view), values) for given in read_each(views, values)]
    typer.echo(index_source(stacks, lang.value, name, coordinates, nest, cast(Bits, bits)), nl=False)


@app.command(
    epilog=examples(
        "banks 'contiguous((32,64)).reshape(32,8,8).permute(1,0,2)' --itemsize 2",
        "banks '(32,8):(64,1)' --itemsize 2 --svg tile.svg",
    )
)
@refusals()
def banks(
    views: ViewsArgument,
    itemsize: Annotated[int, typer.Option(metavar="BYTES", help="The size of one value.", show_default=False)],
    bind: Bind = None,
    drawn: Annotated[bool, typer.Option("--draw", help="Draw the tile by bank and by lane.")] = False,
    path: Svg = None,
    rows: Rows = None,
    columns: Columns = None,
) -> None:
    """Count the bank conflicts of accesses to one tile, and find their cure.

    Each view has the shape (..., 32, values): instructions, the lanes of a warp, and what a lane moves at once.
    """
    from viewstack.cli.banks import describe_banks, read_accesses
    from viewstack.display.banks import draw_banks
    from viewstack.views.analysis.cures import least_swizzle

    accesses = read_accesses(views, read_values(bind), itemsize)
    cure = least_swizzle(accesses)
    if drawn or path or rows or columns:
        _picture(partial(draw_banks, accesses, cure), path, rows, columns)
    print_all([] if path and is_stdout(path) else describe_banks(accesses, cure))


@app.command(epilog=examples("diff old.view new.view", "diff 'contiguous(n).flip(0)' 'contiguous(n)[::-1]'"))
@refusals()
def diff(
    first: Annotated[str, typer.Argument(metavar="FIRST", help=VIEW_HELP)],
    second: Annotated[str, typer.Argument(metavar="SECOND", help="Likewise.")],
    bind: Bind = None,
    drawn: Annotated[bool, typer.Option("--draw", help="Draw both, with the cells that differ marked.")] = False,
    path: Svg = None,
    rows: Rows = None,
    columns: Columns = None,
    coordinates: Coordinates = False,
    colour: Colour = None,
) -> None:
    """Say whether two views mean the same. Exit 1 if they differ."""
    from viewstack.ops.compare import compare

    values = read_values(bind)
    a, b = (given.pictured(values) for given in read_each([first, second], values))
    difference, sampled, found, at = compare(a, b)
    if difference:
        where = f" (at {', '.join(f'{name}={value}' for name, value in values.items())})" if values else ""
        lines = [f"the views differ{where}: {difference}"]
        # One that refuses the binding has nothing to show.
        with suppress(BindError):
            stacks = [binding.bind_all(stack_of(view), found) for view in (a, b)]
            if at is not None and any(len(stack.source) > 1 for stack in stacks):
                lines.append(report.source_cells(stacks, at))
            if drawn or path or rows or columns or coordinates or colour is not None:
                pair = partial(picture.draw_pair, stacks, style=Style(coordinates, colour), at=at or ())
                _picture(pair, path, rows, columns)
        print_all([] if path and is_stdout(path) else lines)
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
    """Write a view as msgpack, as JSON or in CuTe's notation."""
    if format is Format.CUTE:
        return _write_cute(read_view(view, bind), output)
    chosen = format_of(output) or "msgpack" if format is None else "json" if format is Format.JSON else "msgpack"
    if format_of(output) not in (None, chosen):
        raise FormatError(f"{output} would not load, since its suffix says {format_of(output)} and not {chosen}")
    data = viewstack.dumps(read_view(view, bind), chosen)
    with writing(output, binary=chosen == "msgpack") as file:
        file.write(data)


def _write_cute(view: View, output: Path) -> None:
    if format_of(output):
        raise FormatError(f"{output} would not load, since its suffix says {format_of(output)} and not cute")
    if (text := view.to_cute()) is None:
        raise FormatError("no CuTe layout was found: one has no padding and no negative stride")
    with writing(output, binary=False) as file:
        file.write(f"{text}\n".encode())


app.add_typer(run.app, name="run")


@app.command(epilog=examples("build sobel.program -o lib --name sobel --cpu x86-64-v3"))
@refusals()
def build(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file from Program.save.", show_default=False)],
    folder: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where NAME.h and NAME.o go.")],
    name: Annotated[str, typer.Option(metavar="NAME", help="The name of the C function.", show_default=False)],
    cpu: Annotated[
        str | None, typer.Option(metavar="CPU", help="x86-64-v3, x86-64-v4 or aarch64. By default, this one.")
    ] = None,
) -> None:
    """Write a program as a C header and an object file, which run with no Python."""
    viewstack.Program.load(file).build(folder, name, cpu=cpu)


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
