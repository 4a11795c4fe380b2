"""NumPy's contractions, and viewstack's own functions, each as the graph that viewstack has for it."""

from collections.abc import Sequence
from string import ascii_letters
from typing import Any

import numpy as np

from viewstack.backends.arrays import array_of
from viewstack.backends.foreign import Placeholder
from viewstack.errors import ShapeError
from viewstack.expr.text import show, show_shape
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.functions.movement import ravel
from viewstack.frontends.numpy.operands import as_traced, cell_type, converted, recording_of
from viewstack.frontends.numpy.table import implements
from viewstack.graph.dtypes import BOOL, kind_of, named, native
from viewstack.graph.nodes import Graph
from viewstack.ops.arguments import ArraySpec
from viewstack.ops.einsum import einsum_graph, parse_subscripts
from viewstack.views.arguments import distinct_axes
from viewstack.views.view import View


@implements("graph")
def run_graph(like: Traced, graph: Graph, inputs: Sequence[Any], outs: Sequence[Any] = ()) -> list[Traced]:
    recording, given = like.recording, list[Any](map(array_of, inputs))
    if any(out is not None for out in outs):
        raise recording.refuse("`out`", "assign the result to out[...]")
    arrays = [as_traced(recording, own.array if type(own) is Placeholder else own) for own in given]
    return [Traced(recording, cells) for cells in recording.include(graph, [array.cells for array in arrays])]


@implements(np.einsum)
def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    dtype: Any = None,
    casting: Any = "safe",
    optimize: Any = False,
    order: Any = "K",
) -> Traced:
    recording = recording_of(subscripts, *operands)
    if not isinstance(subscripts, str):
        raise recording.refuse("lists of axes", "give the subscripts as a string")
    arrays = [as_traced(recording, value) for value in operands]
    *labels, kept = parse_subscripts(subscripts, [own.ndim for own in arrays])
    if len(arrays) == 1 and set(labels[0]) == set(kept):
        # Before NumPy 2.6, `dtype` is ignored here.
        cell = np.ones((1,) * arrays[0].ndim, arrays[0].dtype)
        moved, given = (
            _rearranged(arrays[0], list(labels[0]), kept),
            np.einsum(subscripts, cell, dtype=dtype, casting=casting),
        )
        return moved if given.dtype in (moved.dtype, native(moved.dtype)) else converted(moved, given.dtype).as_scalar()
    kind = cell_type(recording, np.result_type(*(own.dtype for own in arrays)) if dtype is None else np.dtype(dtype))
    for array in arrays:
        np.ones(0, array.dtype).astype(kind, casting=casting)
    factors = [own if np.can_cast(own.dtype, kind) else converted(own, kind) for own in arrays]
    specs = tuple(ArraySpec(own.dims, own.dtype, own.dtype) for own in factors)  # type: ignore[arg-type]
    # A count of true products is exact in float32 for as long as it matters: it is zero, or it is not.
    graph = einsum_graph(subscripts, specs, named("float32") if kind == BOOL else kind)
    narrow = [k for k, own in enumerate(arrays) if native(own.dtype) != kind and kind_of(own.dtype) != "f"]
    alone = [set(labels[k]).difference(kept, *labels[:k], *labels[k + 1 :]) for k in narrow]
    if optimize and (len(narrow) > 1 or any(alone)):
        raise recording.refuse(
            "`optimize` and integers of a narrower dtype", "NumPy lets them wrap: convert them first"
        )
    return converted(run_graph(arrays[0], graph, factors)[0], kind).as_scalar()


def _rearranged(array: Traced, labels: list[int], kept: Sequence[int]) -> Traced:
    """Where nothing is summed, NumPy gives a view."""
    labels, dims, diagonals = list(labels), list(array.dims), []
    while len(labels) > len(kept):
        label = max(labels, key=labels.count)
        first, second = [axis for axis, other in enumerate(labels) if other == label][:2]
        if not array.recording.conditions.holds(dims[first] - dims[second], "=="):
            raise ShapeError(
                f"axes with one subscript must have one size, not {show(dims[first])} and {show(dims[second])}"
            )
        diagonals.append((first, second))
        order = [*(k for k in range(len(labels)) if k not in (first, second)), first]
        labels, dims = [labels[k] for k in order], [dims[k] for k in order]

    def rearrange(view: View) -> View:
        for first, second in diagonals:
            view = view.diagonal(0, first, second)
        return view.permute([labels.index(label) for label in kept])

    return array.moved(rearrange).as_scalar()


@implements((np.matmul, "__call__"), np.linalg.matmul)
def matmul(x1: Any, x2: Any, /, *, dtype: Any = None) -> Traced:
    a, b = (as_traced(recording_of(x1, x2), value) for value in (x1, x2))
    if not (a.ndim and b.ndim):
        raise ShapeError("a scalar is not a matrix")
    _check_depths(a, [-1], b, [-min(b.ndim, 2)])
    dtype = np.matmul(np.ones(1, a.dtype), np.ones(1, b.dtype), dtype=dtype).dtype
    rows, columns = "m" * (a.ndim > 1), "f" * (b.ndim > 1)
    return einsum(f"...{rows}k,...k{columns}->...{rows}{columns}", a, b, dtype=dtype, casting="same_kind")


def _check_depths(a: Traced, first: Sequence[int], b: Traced, second: Sequence[int]) -> None:
    """Unlike in `einsum`, a size of 1 does not broadcast."""
    holds = a.recording.conditions.holds
    if len(first) != len(second) or not all(
        holds(a.dims[j] - b.dims[k], "==") for j, k in zip(first, second, strict=True)
    ):
        raise ShapeError(f"shapes {show_shape(a.dims)} and {show_shape(b.dims)} differ along the axes that are summed")


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Traced:
    a, b = (as_traced(recording_of(a, b), value) for value in (a, b))
    axes = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    first, second = (distinct_axes(own, array.ndim) for own, array in zip(axes, (a, b), strict=True))
    _check_depths(a, first, b, second)
    left = ascii_letters[: a.ndim]
    right = "".join(left[first[second.index(k)]] if k in second else ascii_letters[a.ndim + k] for k in range(b.ndim))
    kept = "".join(letter for letter in left + right if (letter in left) != (letter in right))
    return einsum(f"{left},{right}->{kept}", a, b).copied()


@implements(np.dot)
def dot(a: Any, b: Any) -> Any:
    a, b = (as_traced(recording_of(a, b), value) for value in (a, b))
    return tensordot(a, b, ([-1], [-min(b.ndim, 2)]) if a.ndim and b.ndim else 0).as_scalar()


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    a, b = (as_traced(recording_of(a, b), value) for value in (a, b))
    return tensordot(a, b, ([-1], [-1]) if a.ndim and b.ndim else 0).as_scalar()


@implements(np.outer)
def outer(a: Any, b: Any) -> Any:
    return np.multiply.outer(*(ravel(as_traced(recording_of(a, b), value)) for value in (a, b)))
