"""NumPy's `einsum`, for two operands."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from numpy.typing import DTypeLike

from viewstack.backends.executor import Executor
from viewstack.errors import ShapeError
from viewstack.graph.dtypes import DType, arithmetic_dtype
from viewstack.graph.elementwise import PRODUCT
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
from viewstack.views.view import View, stack_of

_TERM = r"([a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?)"


def einsum(
    spec: str,
    a: Any,
    b: Any,
    *,
    executor: Executor | None = None,
    threads: int | None = None,
    out: Result | None = None,
    dtype: DTypeLike | None = None,
    bindings: Bindings | None = None,
) -> Result:
    """NumPy's `einsum` by `spec` of `a` and `b`. Lazy arrays are read through their views, and never materialized.

    `executor`, `threads`, `out`, `dtype` and `bindings` are as for `gather`.

    >>> vs.einsum("wk,k->w", vs.lazy([1.0, 2, 3, 4]).window(2, axis=0), [10, 1])
    array([12., 23., 34.])
    """
    if not isinstance(spec, str):
        raise ShapeError(f"the spec must be a string such as 'mk,kf->mf', not {type(spec).__name__}")
    request = Request((a, b), executor, threads, dtype, bindings)
    return request.run(_einsum_graph(spec, request.specs, request.dtype), out)


@lru_cache(maxsize=256)
def _einsum_graph(subscripts: str, specs: tuple[ArraySpec, ...], dtype: DType | None) -> Graph:
    *labels, kept = _parse(subscripts, [len(spec.shape) for spec in specs])
    sizes, kind = _label_sizes(subscripts, labels, specs), arithmetic_result(dtype, *(spec.dtype for spec in specs))
    graph, operands = ArgumentGraph(specs, working := arithmetic_dtype(kind)), []
    for k, (spec, own) in enumerate(zip(specs, labels, strict=True)):
        if (shape := tuple(sizes[label] for label in own)) == spec.shape:
            operands.append(graph.argument(k, own))
        else:
            operands.append(Operand(graph.source(k), stack_of(View.contiguous(spec.shape).expand(shape)), own))
    return graph.finish(graph.add(Node(graph.target(kind, kept), working, tuple(operands), PRODUCT, "sum")))


def _label_sizes(subscripts: str, labels: list[Vector], specs: Sequence[ArraySpec]) -> dict[int, int]:
    """As in NumPy, a size of 1 in one operand broadcasts to the size in the other."""
    sizes: dict[int, int] = {}
    for names, spec in zip(labels, specs, strict=True):
        own: dict[int, int] = {}
        for label, size in zip(names, spec.shape, strict=True):
            other = sizes.get(label, 1)
            if own.setdefault(label, size) != size or (size != other and 1 not in (size, other)):
                raise ShapeError(
                    f"cannot contract {specs[0].shape} with {specs[1].shape} by {subscripts!r}:"
                    f" {_name_of(label)} has both sizes {other} and {size}"
                )
            sizes[label] = other if size == 1 else size
    return sizes


def _parse(spec: str, ranks: Sequence[int]) -> tuple[Vector, Vector, Vector]:
    """The labels of the operands and of the result. A letter is its code, and `...` counts back from -1."""
    match = re.fullmatch(f"{_TERM},{_TERM}(?:->{_TERM})?", "".join(spec.split()))
    if match is None:
        raise ShapeError(f"{spec!r:.80} is not a spec for two operands, such as 'mk,kf->mf'")
    left, right = (_labels(term, rank) for term, rank in zip(match.groups()[:2], ranks, strict=True))
    both = left + right
    unnamed = len({label for label in both if label < 0})
    if (term := match[3]) is None:
        return left, right, tuple(label for label in sorted(set(both)) if label < 0 or both.count(label) == 1)
    if unnamed and "..." not in term:
        raise ShapeError(f"the result of {spec!r} needs '...' for the axes that have no letter")
    result = _labels(term, len(term.replace("...", "")) + unnamed)
    for label in result:
        if label not in both or result.count(label) > 1:
            raise ShapeError(f"{_name_of(label)} must be in an operand of {spec!r}, and only once in its result")
    return left, right, result


def _name_of(label: int) -> str:
    return f"axis {label} of '...'" if label < 0 else f"label {chr(label)!r}"


def _labels(term: str, rank: int) -> Vector:
    head, dots, tail = term.partition("...")
    unnamed = rank - len(head) - len(tail)
    if unnamed < 0 or (unnamed and not dots):
        raise ShapeError(f"the subscripts {term!r} do not fit an operand with {rank} axes")
    return (*map(ord, head), *range(-unnamed, 0), *map(ord, tail))
