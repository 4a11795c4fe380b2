"""Transposed convolution, as one ordinary convolution for each phase of the result, so that no hole is multiplied.

Along an axis, cell `i` and tap `t` add to cell `i·stride + t·dilation - padding` of the result. Taps that are a
`period` apart land on the same cells, `stride` apart, and so make up one phase.

A phase multiplies zeros past the image's edge, which would turn a weight that is not finite into NaNs where it does not
reach. Weights that are not known to be finite go by col2im: every product is stored, and then added to its cell.
So do many channels with few filters.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby, product
from math import gcd
from typing import Any, NamedTuple, cast

from numpy.typing import DTypeLike

from viewstack.backends.executor import Executor
from viewstack.errors import ShapeError
from viewstack.expr.core import Dim
from viewstack.expr.declare import as_int
from viewstack.expr.division import ceildiv, divide
from viewstack.expr.facts import Facts
from viewstack.graph.dtypes import DType, arithmetic_dtype
from viewstack.graph.elementwise.expressions import FIRST, PLUS_BIAS, PRODUCT, TOTAL, constant
from viewstack.graph.layout import Vector
from viewstack.graph.nodes import Graph, Node, Operand
from viewstack.ops.arguments import (
    ArgumentGraph,
    ArraySpec,
    Bindings,
    Request,
    Result,
    arithmetic_result,
)
from viewstack.ops.images import (
    BATCH,
    CHANNEL,
    FILTER,
    GROUP,
    PHASE,
    PLACE,
    TAP,
    Ints,
    check_channels,
    concrete_sweeps,
    frozen,
    per_axis,
    spatial_sizes,
    with_unit_axes,
    without_unit_axes,
)
from viewstack.views.arguments import one_each
from viewstack.views.construct import whole
from viewstack.views.movable import Padding
from viewstack.views.movement.patches import Sweep
from viewstack.views.view import View, stack_of

# With fewer filters in a group, the phases are one product, whose result is then cropped.
_FEW_FILTERS = 32


class _Phases(NamedTuple):
    """`width` phases from tap `first` on, which have as many `taps` and read the same windows of the image."""

    first: int
    width: int
    taps: int
    start: int
    places: int


def conv_transpose(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    channels_last: bool = False,
    executor: Executor | None = None,
    threads: int | None = None,
    out: Result | None = None,
    dtype: DTypeLike | None = None,
    bindings: Bindings | None = None,
) -> Result:
    """PyTorch's transposed convolution of `x` (N, C, *spatial) with `w` (C, F / groups, *kernel).

    `stride`, `output_padding` and `dilation` are an int or one for each axis. `padding` takes the forms of `conv`'s,
    and crops the result, which with "same" is `stride` times as large as `x`. `bias`, `groups` and `channels_last` are
    as for `conv`, and `executor`, `threads`, `out`, `dtype` and `bindings` as for `gather`.

    >>> vs.conv_transpose([[[1.0, 2]]], [[[1.0, 1, 1]]], stride=2)
    array([[[1., 1., 3., 2., 2.]]])
    """
    request = Request((x, w) if bias is None else (x, w, bias), executor, threads, dtype, bindings)
    given = {"stride": stride, "padding": padding, "dilation": dilation, "output_padding": output_padding}
    options = tuple(frozen(value, f"the {name}") for name, value in given.items())
    layer = request.specs, options, as_int(groups, "groups"), bool(channels_last), request.dtype_of_sums(out)
    graph = _transposed_graph(
        *layer, by_phases=not _is_narrowing(request.specs[0], request.specs[1], options[0], layer[2])
    )
    if any(node.multiplies and node.operands[0].padded for node in graph.nodes) and not request.is_finite(1):
        graph = _transposed_graph(*layer, by_phases=False)
    return request.run(graph, out)


def _is_narrowing(image: ArraySpec, weights: ArraySpec, stride: Any, groups: int) -> bool:
    """Whether the filters are too few to fill a vector, and the channels so many that adding the taps costs little."""
    if len(weights.shape) < 3 or not all(isinstance(size, int) for size in (*image.shape, *weights.shape)):
        return False
    channels, filters, *kernel = weights.shape
    overlaps = max(kernel) > (1 if stride in (1, (1,) * len(kernel)) else 2)
    return filters < 16 and channels >= max(16 * filters, 128) * groups and overlaps


@lru_cache(maxsize=256)
def _transposed_graph(
    specs: tuple[ArraySpec, ...],
    options: tuple[Any, ...],
    groups: int,
    last: bool,
    dtype: DType | None,
    by_phases: bool,
) -> Graph:
    """Each node writes `(batch, group, filter)`, then `(place, phase)` for each spatial axis."""
    image, weights, *biases = (spec.shape for spec in specs)
    filters = _count_filters(weights, groups, biases)
    if len(image) == len(weights) - 1:
        batched = _transposed_graph((with_unit_axes(specs[0], 1), *specs[1:]), options, groups, last, dtype, by_phases)
        return without_unit_axes(batched, 1)
    check_channels(image, weights, weights[0], groups, last)
    sweeps = _sweeps(sizes := spatial_sizes(image, last), weights[2:], *options[:3])
    lengths = _lengths(sizes, sweeps, per_axis(options[3], len(sizes), "the output_padding", 0))
    # Along an axis of one cell any stride gives the same result, and this one makes each tap a phase.
    sweeps = [
        sweep._replace(stride=max(sweep.kernel, sweep.stride)) if (size, sweep.dilation) == (1, 1) else sweep
        for size, sweep in zip(sizes, sweeps, strict=True)
    ]
    kind = arithmetic_result(dtype, *(spec.dtype for spec in specs))
    graph = ArgumentGraph(specs, working := arithmetic_dtype(kind))
    x, w, *b = map(graph.source, range(len(specs)))
    bias = tuple(Operand(source, whole((groups, weights[1]), (filters,)), (GROUP, FILTER)) for source in b)
    margins = [
        _margins(*axis) if by_phases and weights[1] < _FEW_FILTERS else (0, 0)
        for axis in zip(sweeps, lengths, strict=True)
    ]
    sweeps = [sweep._replace(before=sweep.before - before) for sweep, (before, _) in zip(sweeps, margins, strict=True)]
    lengths = [length + sum(pair) for length, pair in zip(lengths, margins, strict=True)]
    planes = View.contiguous((image[0], *lengths, filters) if last else (image[0], filters, *lengths))
    cells, kernels = _by_group(planes, groups, last), View.contiguous(weights).reshape((groups, -1), axes=(0, 1))
    result = graph.target(kind, (BATCH, GROUP, FILTER, *_pairs(len(sizes), PLACE, PHASE)[::2]), stack_of(cells))
    if not by_phases:
        views = _by_group(View.contiguous(image), groups, last), kernels, cells
        _add_by_columns(graph, working, (x, w, result.source), views, sweeps)
        if bias:
            graph.add(Node(result, working, bias, accumulates=True))
        return graph.finish(cast(int, result.source))
    phases = list(map(_phases, sweeps, lengths))
    # Where the taps leave cells out, the bias is added to all of the result afterwards.
    covered = [sum(run.width * run.places for run in runs) for runs in phases] == lengths
    extras, epilogue = (bias, PLUS_BIAS) if bias and covered else ((), TOTAL)
    for chosen in product(*phases):
        windows = _windows(View.contiguous(image), groups, last, sweeps, chosen)
        patches, flipped, spaced = map(stack_of, (windows, *_phase_views(kernels, cells, sweeps, chosen)))
        read, taps, written = (_pairs(len(sizes), *pair) for pair in ((PLACE, TAP), (PHASE, TAP), (PLACE, PHASE)))
        operands = (
            Operand(x, patches, (BATCH, GROUP, CHANNEL, *read)),
            Operand(w, flipped, (GROUP, CHANNEL, FILTER, *taps)),
        )
        target = Operand(result.source, spaced, (BATCH, GROUP, FILTER, *written))
        graph.add(Node(target, working, operands, PRODUCT, "sum", extras, epilogue))
    if (bias and not covered) or not all(phases):
        graph.add(Node(result, working, bias, FIRST if bias else constant(0), accumulates=True))
    if not any(map(any, margins)):
        return graph.finish(cast(int, result.source))
    cropped = stack_of(_padded(planes, [(-before, -after) for before, after in margins], last))
    labels = tuple(range(len(image)))
    kept = graph.target(kind, labels, whole(cropped.shape))
    return graph.finish(graph.add(Node(kept, kind, (Operand(result.source, cropped, labels),))))


def _margins(sweep: Sweep[int], length: Dim) -> tuple[int, int]:
    """The cells around an axis of the result with which all of its phases read the same windows."""
    before = sweep.before % sweep.stride
    after = divide(-length - before, sweep.stride, Facts())[1]
    is_even = sweep.dilation == 1 and sweep.kernel % sweep.stride == 0 and sweep.before >= 0
    return (before, after) if is_even and isinstance(after, int) else (0, 0)


def _padded(images: View, widths: Sequence[tuple[Any, Any]], channels_last: bool) -> View:
    return images.pad([(0, 0), *widths, (0, 0)] if channels_last else [(0, 0), (0, 0), *widths])


def _add_by_columns(
    graph: ArgumentGraph, working: DType, sources: Sequence[Any], views: Sequence[View], sweeps: Sequence[Sweep[int]]
) -> None:
    """The sources and the views are those of the image, the weights and the result."""
    (x, w, result), (image, kernels, cells) = sources, views
    for axis, sweep in reversed(list(enumerate(sweeps, 3))):
        terms = [(stack_of(image).shape[axis], sweep.stride), (sweep.kernel, sweep.dilation)]
        cells = cells.affine(terms, axis=axis, offset=-sweep.before)
    pairs = _pairs(len(sweeps), PLACE, TAP)
    labels = (BATCH, GROUP, FILTER, *pairs)
    columns = graph.target(working, labels, whole(stack_of(cells).shape))
    operands = (
        Operand(x, stack_of(image), (BATCH, GROUP, CHANNEL, *pairs[::2])),
        Operand(w, stack_of(kernels), (GROUP, CHANNEL, FILTER, *pairs[1::2])),
    )
    graph.add(Node(columns, working, operands, PRODUCT, "sum"))
    graph.add(Node(Operand(result, stack_of(cells), labels), working, (columns,), accumulates=True))


def _windows(image: View, groups: int, last: bool, sweeps: Sequence[Sweep[int]], chosen: Sequence[_Phases]) -> View:
    """The image is padded before any is taken, so that they share one copy of it."""
    gaps, widths = [sweep.dilation * _period(sweep) // sweep.stride for sweep in sweeps], []
    for size, gap, run in zip(spatial_sizes(cast(Vector, stack_of(image).shape), last), gaps, chosen, strict=True):
        widths.append(((run.taps - 1) * gap - run.start, run.start + run.places - size))
    patches = _by_group(_padded(image, widths, last), groups, last)
    for axis, (gap, run) in reversed(list(enumerate(zip(gaps, chosen, strict=True), 3))):
        patches = patches.affine([(run.places, 1), (run.taps, gap)], axis=axis)
    return patches


def _phase_views(
    kernels: View, cells: View, sweeps: Sequence[Sweep[int]], chosen: Sequence[_Phases]
) -> tuple[View, View]:
    """The taps of the weights and the cells of the result, for one choice of phases."""
    for axis, sweep, run in reversed(list(zip(range(3, cells.ndim), sweeps, chosen, strict=True))):
        # The taps go last to first, so that a window runs forwards in the image.
        period, last = _period(sweep), run.taps - 1
        kernels = kernels.affine([(run.width, 1), (run.taps, -period)], axis=axis, offset=run.first + last * period)
        first = run.start * sweep.stride + run.first * sweep.dilation - sweep.before
        cells = cells.affine([(run.places, sweep.stride), (run.width, sweep.dilation)], axis=axis, offset=first)
    return kernels, cells


def _period(sweep: Sweep[int]) -> int:
    return sweep.stride // gcd(sweep.stride, sweep.dilation)


def _phases(sweep: Sweep[int], length: int) -> list[_Phases]:
    def windows(tap: int) -> tuple[int, int, int]:
        """A traced size is a multiple of the stride plus a number, so its phases are the same at every size."""
        first = tap * sweep.dilation - sweep.before
        start, stop = (cast(int, ceildiv(end - first, sweep.stride, Facts())) for end in (0, length))
        return len(range(tap, sweep.kernel, _period(sweep))), start, stop - start

    runs = [(list(taps), key) for key, taps in groupby(range(min(_period(sweep), sweep.kernel)), windows)]
    return [_Phases(taps[0], len(taps), *key) for taps, key in runs if key[2] != 0]


def _count_filters(weights: tuple[int, ...], groups: int, biases: list[tuple[int, ...]]) -> int:
    if not 3 <= len(weights) <= 5 or 0 in weights:
        raise ShapeError(f"w must be (C, F / groups, *kernel) with 1 to 3 kernel axes and no size 0, not {weights}")
    if groups < 1 or weights[0] % groups:
        raise ShapeError(f"groups={groups} must be positive and divide the {weights[0]} channels of w")
    filters = weights[1] * groups
    if biases not in ([], [(filters,)]):
        raise ShapeError(f"bias must have shape {(filters,)}, one value per filter, not {biases[0]}")
    return filters


def _sweeps(sizes: Vector, kernel: Vector, stride: Any, padding: Any, dilation: Any) -> list[Sweep[int]]:
    """Those of the convolution that this one is the adjoint of. With "same", they may leave cells out at the end."""
    scaled = [size * step for size, step in zip(sizes, per_axis(stride, len(sizes), "the stride", 1), strict=True)]
    sweeps = zip(
        concrete_sweeps(scaled, kernel, stride, padding, dilation),
        one_each(padding, len(sizes), "the padding"),
        strict=True,
    )
    return [s._replace(after=s.reach - s.stride - s.before) if given == "same" else s for s, given in sweeps]


def _lengths(sizes: Vector, sweeps: Sequence[Sweep[int]], output_padding: Vector) -> list[int]:
    """The result's spatial sizes: those that the sweeps would take to the image's."""
    lengths = []
    for number, (size, sweep, more) in enumerate(zip(sizes, sweeps, output_padding, strict=True)):
        if more >= max(sweep.stride, sweep.dilation):
            raise ShapeError(
                f"the output_padding on spatial axis {number} is {more},"
                f" and must be less than the stride, {sweep.stride}, or the dilation, {sweep.dilation}"
            )
        lengths.append((size - 1) * sweep.stride + sweep.reach - sweep.before - sweep.after + more)
        if Facts().proves(-lengths[-1]):
            raise ShapeError(f"a padding of {sweep.before} and {sweep.after} leaves no cell of spatial axis {number}")
    return lengths


def _by_group(view: View, groups: int, channels_last: bool) -> View:
    """As `(batch, group, channel, *spatial)`."""
    view = view.permute((0, -1, *range(1, view.ndim - 1))) if channels_last else view
    return view.reshape((groups, view.shape[1] // groups), axes=(1, 2))


def _pairs(count: int, first: int, second: int) -> list[int]:
    return [label + number for number in range(count) for label in (first, second)]
