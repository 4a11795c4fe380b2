"""The `run` commands. NumPy and the kernels are imported only once one of them is called."""

from pathlib import Path
from typing import Annotated, Any

import typer

import viewstack
from viewstack.cli.inputs import read_each, read_integers, read_values
from viewstack.cli.options import Bind, Device, DeviceOption, ViewArgument, examples, new_app
from viewstack.cli.output import refusals
from viewstack.display.recognition import counted
from viewstack.errors import FormatError

app = new_app()

Output = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The .npy file to write, or -.")]
Dtype = Annotated[str | None, typer.Option(help="The result's dtype, such as float32.")]
Threads = Annotated[int | None, typer.Option(min=1, help="By default, one for each core.")]
Socket = Annotated[Path | None, typer.Option(metavar="PATH", help="Use this server, and start no child.")]
Fill = Annotated[str, typer.Option(metavar="NUMBER", help="The value of padding.")]
PerAxis = Annotated[str, typer.Option(metavar="N[,N...]", help="One integer, or one per axis.")]


def _npy(name: str) -> Any:
    return typer.Argument(metavar=name, help="A .npy file.", show_default=False)


def _number(text: str) -> int | float:
    try:
        return int(text) if text.strip().lstrip("+-").isdigit() else float(text)
    except ValueError:
        raise FormatError(f"--fill must be a number, not {text!r:.40}") from None


@app.callback(epilog=examples("run conv x.npy w.npy --padding same -o y.npy"))
def main() -> None:
    """Compute on .npy files, in the executor."""


@app.command(epilog=examples("run offsets im2col.view --bind N=1,H=8,W=8 -o offsets.npy"))
@refusals()
def offsets(
    view: ViewArgument,
    output: Output,
    bind: Bind = None,
    dtype: Dtype = None,
    threads: Threads = None,
    device: DeviceOption = Device.CPU,
    socket: Socket = None,
) -> None:
    """The source offset of each element, and -1 for padding."""
    from viewstack.cli.running import running

    (given,) = read_each([view], values := read_values(bind))
    with running([output], device, socket) as job:
        job.save(viewstack.offsets(given.view, executor=job, threads=threads, dtype=dtype, bindings=given.own(values)))


@app.command(epilog=examples("run gather 'contiguous((H,W)).T' image.npy -o transposed.npy"))
@refusals()
def gather(
    view: ViewArgument,
    x: Annotated[Path, _npy("X")],
    output: Output,
    bind: Bind = None,
    fill: Fill = "0",
    dtype: Dtype = None,
    threads: Threads = None,
    device: DeviceOption = Device.CPU,
    socket: Socket = None,
) -> None:
    """The view of X. Its shape binds the view's symbols."""
    from viewstack.cli.running import load_array, running

    (given,) = read_each([view], values := read_values(bind))
    array, own = load_array(x), given.own(values)
    with running([output], device, socket) as job:
        job.save(
            viewstack.gather(array, given.view, _number(fill), executor=job, threads=threads, dtype=dtype, bindings=own)
        )


@app.command(epilog=examples("run einsum 'mk,kf->mf' images.npy w.npy --view-a im2col.view -o y.npy"))
@refusals()
def einsum(
    spec: Annotated[str, typer.Argument(metavar="SPEC", help="As for NumPy's einsum, with two operands.")],
    a: Annotated[Path, _npy("A")],
    b: Annotated[Path, _npy("B")],
    output: Output,
    view_a: Annotated[str | None, typer.Option("--view-a", "--view", metavar="VIEW", help="A view of A.")] = None,
    view_b: Annotated[str | None, typer.Option(metavar="VIEW", help="A view of B.")] = None,
    bind: Bind = None,
    fill: Fill = "0",
    dtype: Dtype = None,
    threads: Threads = None,
    device: DeviceOption = Device.CPU,
    socket: Socket = None,
) -> None:
    """A contraction of A and B, fused through their views."""
    from viewstack.cli.running import load_array, running

    views = read_each([text for text in (view_a, view_b) if text is not None], values := read_values(bind))
    sides = []
    for path, text in ((a, view_a), (b, view_b)):
        if text is None:
            sides.append(viewstack.lazy(load_array(path)))
        else:
            given = views.pop(0)
            sides.append(viewstack.lazy(load_array(path), given.view, _number(fill), bindings=given.own(values)))
    with running([output], device, socket) as job:
        job.save(viewstack.einsum(spec, sides[0], sides[1], executor=job, threads=threads, dtype=dtype))


@app.command(epilog=examples("run conv x.npy w.npy --bias b.npy --stride 2 --padding 1 -o y.npy"))
@refusals()
def conv(
    x: Annotated[Path, _npy("X")],
    w: Annotated[Path, _npy("W")],
    output: Output,
    bias: Annotated[Path | None, typer.Option(metavar="FILE", help="A .npy file with one value per filter.")] = None,
    stride: PerAxis = "1",
    padding: Annotated[str, typer.Option(metavar="N[,N...]", help="As --stride, or same or valid.")] = "0",
    dilation: PerAxis = "1",
    groups: Annotated[int, typer.Option(help="The number of channel groups.")] = 1,
    padding_mode: Annotated[str, typer.Option(help="zeros, reflect, replicate, circular or symmetric.")] = "zeros",
    channels_last: Annotated[bool, typer.Option("--channels-last", help="X is (N, *spatial, C).")] = False,
    algorithm: Annotated[str, typer.Option(help="direct, winograd or auto.")] = "direct",
    dtype: Dtype = None,
    threads: Threads = None,
    device: DeviceOption = Device.CPU,
    socket: Socket = None,
) -> None:
    """PyTorch's convolution of X (N, C, *spatial) with W."""
    from viewstack.cli.running import load_array, running

    arrays = [load_array(path) for path in (x, w, bias) if path is not None]
    options: dict[str, Any] = {
        "stride": read_integers(stride, "--stride"),
        "padding": padding.lower() if padding.isalpha() else read_integers(padding, "--padding"),
        "dilation": read_integers(dilation, "--dilation"),
        "groups": groups,
        "padding_mode": padding_mode.lower(),
        "channels_last": channels_last,
        "algorithm": algorithm.lower(),
    }
    with running([output], device, socket) as job:
        job.save(viewstack.conv(*arrays, **options, executor=job, threads=threads, dtype=dtype))


@app.command(epilog=examples("run program sobel.program image.npy -o edges.npy"))
@refusals()
def program(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file from Program.save.", show_default=False)],
    outputs: Annotated[list[Path], typer.Option("--output", "-o", metavar="FILE", help="A .npy file for each output.")],
    inputs: Annotated[list[Path] | None, _npy("X...")] = None,
    threads: Threads = None,
    device: DeviceOption = Device.CPU,
    socket: Socket = None,
) -> None:
    """A compiled function of its inputs. Their shapes bind its dims."""
    from viewstack.cli.running import load_array, running

    loaded, arrays = viewstack.Program.load(file), list(map(load_array, inputs or ()))
    if written := [array.name for k, array in enumerate(loaded.inputs) if k in loaded._data.writes]:
        raise FormatError(f"the program writes {written[0]!r}, and this command changes no input: call it from Python")
    if len(outputs) != len(loaded.outputs) or len({path.resolve() for path in outputs}) < len(outputs):
        raise FormatError(
            f"the program has {counted(len(loaded.outputs), 'output')}: give -o with another file for each"
        )
    with running(outputs, device, socket) as job:
        results = loaded(*arrays, executor=job, threads=threads)
        for result in results if len(outputs) > 1 else [results]:
            job.save(result)
