"""Pooling, as a reduction over a window view."""

from functools import lru_cache, reduce
from math import prod
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from viewstack.backends.executor import Executor
from viewstack.errors import ShapeError
from viewstack.expr.division import ceildiv, floordiv
from viewstack.expr.facts import Facts, minimum
from viewstack.graph.boundary import Boundary
from viewstack.graph.dtypes import Array, DType, arithmetic_dtype, comparison_dtype, neutral
from viewstack.graph.elementwise.expressions import FIRST, TOTAL, apply, constant, read
from viewstack.graph.layout import Vector
from viewstack.graph.nodes import Graph, Node, Operand
from viewstack.ops.arguments import (
    ArgumentGraph,
    ArraySpec,
    Bindings,
    Request,
    Result,
    arithmetic_result,
    as_mean,
    comparison_result,
)
from viewstack.ops.images import Ints, concrete_sweeps, frozen, spatial_sizes, with_unit_axes, without_unit_axes
from viewstack.views.arguments import one_each
from viewstack.views.construct import whole
from viewstack.views.draft import build
from viewstack.views.movable import Padding
from viewstack.views.movement.patches import Sweep, take_patches
from viewstack.views.stack import Stack
from viewstack.views.view import View, stack_of

_LISTED_WINDOWS = 256


def max_pool(
    x: Any,
    kernel: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    channels_last: bool = False,
    executor: Executor | None = None,
    threads: int | None = None,
    out: Result | None = None,
    dtype: DTypeLike | None = None,
    bindings: Bindings | None = None,
) -> Result:
    """PyTorch's max pooling of `x` (N, C, *spatial), which may be lazy, in 1 to 3 dimensions.

    `kernel`, `stride` and `dilation` are an int or one for each axis, and the stride defaults to the kernel. `padding`
    takes the forms of `conv`'s. `ceil_mode` keeps a last, partial window. With `channels_last`, `x` and the result are
    (N, *spatial, C). If `kernel` is a tuple, the batch axis may be left out, and a 1-d `x` is a single signal.
    `executor`, `threads`, `out`, `dtype` and `bindings` are as for `gather`.

    >>> vs.max_pool([[[1, 2, 3, 4, 5]]], 2, ceil_mode=True)
    array([[[2, 4, 5]]])
    """
    request = Request((x,), executor, threads, dtype, bindings)
    options = _options(kernel, stride, padding, dilation, ceil_mode, channels_last)
    return request.run(_pool_graph(request.specs[0], options, None, request.dtype)[0], out)


def avg_pool(
    x: Any,
    kernel: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    channels_last: bool = False,
    executor: Executor | None = None,
    threads: int | None = None,
    out: Result | None = None,
    dtype: DTypeLike | None = None,
    bindings: Bindings | None = None,
) -> Result:
    """PyTorch's average pooling of `x` (N, C, *spatial), which may be lazy, in 1 to 3 dimensions.

    `kernel`, `stride`, `padding`, `ceil_mode` and `channels_last` are as for `max_pool`. With `count_include_pad`, the
    padding counts as zeros. `executor`, `threads`, `out`, `dtype` and `bindings` are as for `gather`.

    >>> vs.avg_pool([[[2.0, 4, 6]]], 3, stride=1, padding=1, count_include_pad=False)
    array([[[3., 4., 5.]]])
    """
    request = Request((x,), executor, threads, dtype, bindings)
    options = _options(kernel, stride, padding, 1, ceil_mode, channels_last)
    graph, counts = _pool_graph(request.specs[0], options, bool(count_include_pad), request.dtype)
    return request.run(graph, out, *counts)


def _options(kernel: Any, stride: Any, padding: Any, dilation: Any, *flags: Any) -> tuple[Any, ...]:
    """The arguments of `_windows`, which can key a cache."""
    given = {"kernel": kernel, "stride": kernel if stride is None else stride, "padding": padding, "dilation": dilation}
    return *map(bool, flags), *(frozen(value, f"the {name}") for name, value in given.items())


@lru_cache(maxsize=128)
def _pool_graph(
    spec: ArraySpec, options: tuple[Any, ...], padded: bool | None, dtype: DType | None
) -> tuple[Graph, list[Array]]:
    """A maximum if `padded` is None. A mean whose windows differ in size has one more input: the cells in each."""
    kernel, rank = options[2], len(spec.shape)
    if missing := 2 if rank == 1 else int(isinstance(kernel, tuple) and rank == len(kernel) + 1):
        own = options if rank > 1 else (options[0], False, *options[2:])
        batched, more = _pool_graph(with_unit_axes(spec, missing), own, padded, dtype)
        return without_unit_axes(batched, missing), more
    view, sweeps = _windows(spec.shape, *options)
    shape, labels = cast(Vector, view.shape[:rank]), tuple(range(len(view.shape)))
    if padded is None:
        graph = ArgumentGraph([spec], working := comparison_dtype(kind := comparison_result(dtype, spec.dtype)))
        windows = Operand(graph.source(0), view, labels, np.array(neutral("max", working), working).tobytes())
        node = Node(graph.target(kind, labels[:rank], whole(shape)), working, (windows,), FIRST, "max")
        return graph.finish(graph.add(node)), []
    kind = arithmetic_result(dtype, spec.dtype, divides=True)
    if not all(isinstance(shape[axis], int) for axis in sweeps):
        return _symbolic_mean(spec, view, sweeps, padded, options[0], kind)
    counts, divisor = _cell_counts(spec.shape, shape, sweeps, padded)
    specs = [spec, ArraySpec(counts.shape, counts.dtype, counts.dtype)][: 1 + bool(counts.ndim)]
    graph = ArgumentGraph(specs, working := arithmetic_dtype(kind))
    windows, target = Operand(graph.source(0), view, labels), graph.target(kind, labels[:rank], whole(shape))
    extras, by = ((divisor,), read(0)) if counts.ndim else ((), constant(counts.item()))
    node = Node(target, working, (windows,), FIRST, "sum", extras, apply("divide", TOTAL, by))
    return graph.finish(graph.add(node)), [counts] * len(extras)


def _symbolic_mean(
    spec: ArraySpec, view: Stack, sweeps: dict[int, Sweep[int]], padded: bool, ceil_mode: bool, kind: DType
) -> tuple[Graph, list[Array]]:
    """In a traced function, windows of different sizes are counted by summing ones through them."""
    one, rank = np.ones((), working := arithmetic_dtype(kind)), len(spec.shape)
    graph, labels = ArgumentGraph([spec, ArraySpec((), working, working)], working), tuple(range(len(view.shape)))
    target = graph.target(kind, labels[:rank], whole(view.shape[:rank]))
    node = Node(target, working, (Operand(graph.source(0), view, labels),), FIRST, "sum")
    if not ceil_mode and (padded or all(sweep.before == sweep.after == 0 for sweep in sweeps.values())):
        return graph.finish(graph.add(as_mean(node, prod(view.shape[rank:])))), [one]
    ones = View.contiguous(()).expand([spec.shape[k] + (s.before + s.after) * padded for k, s in sweeps.items()])
    for k, (axis, s) in reversed(list(enumerate(sweeps.items()))):
        ones = ones.affine([(view.shape[axis], s.stride), (s.kernel, 1)], axis=k, offset=0 if padded else -s.before)
    own = tuple(label for pair in zip(sweeps, labels[rank:], strict=True) for label in pair)
    counts = graph.target(working, tuple(sweeps), whole(tuple(view.shape[axis] for axis in sweeps)))
    graph.add(Node(counts, working, (Operand(1, stack_of(ones), own),), FIRST, "sum"))
    return graph.finish(graph.add(node._replace(extras=(counts,), epilogue=apply("divide", TOTAL, read(0))))), [one]


def _cell_counts(image: Vector, result: Vector, sweeps: dict[int, Sweep[int]], padded: bool) -> tuple[Array, Operand]:
    """The number of cells in each window, with an axis only where the windows differ, and the operand that reads it.

    Only those at the ends do differ. So a long axis lists its last windows, its first ones and one from the middle,
    which a boundary repeats, and a roll puts them in order.
    """
    narrowest = np.min_scalar_type(prod(sweep.kernel for sweep in sweeps.values()))
    factors, uneven = [], []
    for axis, (kernel, stride, _, before, after) in sweeps.items():
        ends, windows = max(before, after) // stride + 2, result[axis]
        rolled = ends if windows > max(2 * ends + 1, _LISTED_WINDOWS) else 0
        starts = (np.arange(-ends, ends + 1) % windows if rolled else np.arange(windows)) * stride - before
        # The cells that `ceil_mode` adds past the padding never count.
        cells = np.minimum(starts + kernel, image[axis] + after * padded) - np.maximum(starts, -before * padded)
        cells = cells.astype(narrowest)
        factors.append(cells if cells.min() < cells.max() else cells[0])
        if factors[-1].ndim:
            uneven.append((axis, windows, rolled))
    counts = np.asarray(reduce(np.multiply.outer, factors))
    labels, shape, shifts = zip(*uneven, strict=True) if uneven else ((), (), ())
    if not any(shifts):
        return counts, Operand(1, whole(shape), labels)
    view = View.contiguous(shape).roll([-shift for shift in shifts], axis=range(len(shape)))
    boundary = Boundary("replicate", tuple((0, size - kept) for size, kept in zip(shape, counts.shape, strict=True)))
    return counts, Operand(1, stack_of(view), labels, boundary=boundary)


def _windows(image: Vector, ceil_mode: bool, channels_last: bool, *options: Any) -> tuple[Stack, dict[int, Sweep[int]]]:
    """The window view, and the sweep of each spatial axis."""
    if not 3 <= len(image) <= 5:
        raise ShapeError(
            f"x must have a batch axis, a channel axis and 1 to 3 spatial axes, not shape {image}:"
            " with a tuple for the kernel, the batch axis may be left out, but not the channel axis"
        )
    first, sizes = 1 if channels_last else 2, spatial_sizes(image, channels_last)
    sweeps, taken = dict(enumerate(concrete_sweeps(sizes, *options), first)), []
    facts = Facts()
    for (axis, sweep), given in zip(sweeps.items(), one_each(options[2], len(sizes), "the padding"), strict=True):
        size, (taps, step, _, before, after), reach = image[axis], sweep, sweep.reach
        if isinstance(given, int) and given > taps // 2:
            raise ShapeError(f"the padding of axis {axis} is {given}, which is more than half of its kernel of {taps}")
        if any(facts.proves(width - reach) for width in (before, after)):
            raise ShapeError(f"the padding of axis {axis} is {(before, after)}, which could hold a window of {reach}")
        windows = floordiv(size + before + after - reach + (step - 1) * ceil_mode, step, facts) + 1
        if ceil_mode:
            # It keeps a last, partial window only if that starts before the padding at the end.
            windows = minimum(windows, ceildiv(size + before, step, facts), facts)
            sweep = sweep._replace(after=cast(int, (windows - 1) * step + reach - size - before))
        if windows == 1 and isinstance(size, int) and reach > size + before + after:
            # The only window of a global pool may be given as far longer than the image.
            kept = (size + before + after - 1) // sweep.dilation + 1
            sweep = sweep._replace(kernel=kept, after=(kept - 1) * sweep.dilation + 1 - size - before)
        if facts.proves(-windows):
            cells = size + before + after
            raise ShapeError(f"a window spans {reach} cells, and axis {axis} has {cells} with its padding")
        taken.append(sweep)
    return build("pool", whole(image), take_patches, first, taken), sweeps
