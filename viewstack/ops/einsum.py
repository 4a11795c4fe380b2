"""NumPy's `einsum`."""

import re
from collections.abc import Sequence
from functools import lru_cache, partial, reduce
from math import prod
from typing import Any

from numpy.typing import DTypeLike

from viewstack import limits
from viewstack.backends.executor import Executor
from viewstack.errors import ShapeError
from viewstack.expr.core import product
from viewstack.expr.walk import typical
from viewstack.graph.dtypes import DType, arithmetic_dtype
from viewstack.graph.elementwise.expressions import apply, read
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
from viewstack.views.construct import whole
from viewstack.views.view import View, stack_of

_TERM = r"([a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?)"


def einsum(
    spec: str,
    *operands: Any,
    a: Any = None,
    b: Any = None,
    executor: Executor | None = None,
    threads: int | None = None,
    out: Result | None = None,
    dtype: DTypeLike | None = None,
    bindings: Bindings | None = None,
) -> Result:
    """NumPy's `einsum` by `spec` of any number of `operands`. Lazy arrays are read through their views.

    The first two may be given as `a` and `b`. `executor`, `threads`, `out`, `dtype` and `bindings` are as for
    `gather`.

    >>> vs.einsum("wk,k->w", vs.lazy([1.0, 2, 3, 4]).window(2, axis=0), [10, 1])
    array([12., 23., 34.])
    """
    if not isinstance(spec, str):
        raise ShapeError(f"the spec must be a string such as 'mk,kf->mf', not {type(spec).__name__}")
    for position, named in enumerate((a, b)):
        if named is not None and len(operands) != position:
            raise TypeError(f"einsum() takes {'ab'[position]} as operand {position}, and got {len(operands)} before it")
        operands += (named,) * (named is not None)
    limits.check(len(operands), limits.OPERANDS, "the number of operands")
    request = Request(operands, executor, threads, dtype, bindings)
    return request.run(einsum_graph(spec, request.specs, request.dtype_of_sums(out)), out)


@lru_cache(maxsize=256)
def einsum_graph(subscripts: str, specs: tuple[ArraySpec, ...], dtype: DType | None) -> Graph:
    *labels, kept = parse_subscripts(subscripts, [len(spec.shape) for spec in specs])
    sizes, kind = _label_sizes(subscripts, labels, specs), arithmetic_result(dtype, *(spec.dtype for spec in specs))
    graph, operands = ArgumentGraph(specs, working := arithmetic_dtype(kind)), []
    for k, (spec, own) in enumerate(zip(specs, labels, strict=True)):
        if (shape := tuple(sizes[label] for label in own)) == spec.shape:
            operands.append(graph.argument(k, own))
        else:
            operands.append(Operand(graph.source(k), stack_of(View.contiguous(spec.shape).expand(shape)), own))
    for chosen in _order(labels, kept, sizes, specs):
        factors = tuple(operands[k] for k in chosen)
        operands = [operand for k, operand in enumerate(operands) if k not in chosen]
        needed = {*kept, *(label for operand in operands for label in operand.labels)}
        own = tuple(dict.fromkeys(label for factor in factors for label in factor.labels if label in needed))
        target = graph.target(working, own) if operands else graph.target(kind, kept)
        body = reduce(partial(apply, "multiply"), map(read, range(len(factors))))
        result = graph.add(Node(target, working, factors, body, "sum"))
        operands.append(Operand(result, whole(tuple(sizes[label] for label in own)), own))
    return graph.finish(result)


def _order(
    labels: Sequence[Vector], kept: Vector, sizes: dict[int, int], specs: Sequence[ArraySpec]
) -> Sequence[Vector]:
    """The operands of each step, as opt_einsum numbers them. No step may store a view that repeats its source."""
    if len(labels) <= 2 or 0 in sizes.values():
        return [tuple(range(len(labels)))]
    from opt_einsum.paths import auto

    stored = [typical(product(spec.view.concrete.source if spec.view else spec.shape)) for spec in specs]
    sizes = {label: typical(size) for label, size in sizes.items()}
    repeats = any(typical(product(spec.shape)) > 2 * cells for spec, cells in zip(specs, stored, strict=True))
    most = 2 * max(*stored, prod(sizes[label] for label in kept), 2**16) if repeats else None
    return list(auto(list(map(set, labels)), set(kept), sizes, most))


def _label_sizes(subscripts: str, labels: list[Vector], specs: Sequence[ArraySpec]) -> dict[int, int]:
    """As in NumPy, a size of 1 in one operand broadcasts to the size in the other."""
    sizes: dict[int, int] = {}
    for names, spec in zip(labels, specs, strict=True):
        own: dict[int, int] = {}
        for label, size in zip(names, spec.shape, strict=True):
            other = sizes.get(label, 1)
            # Where a traced function has a symbolic size, broadcasting to the other one guards that they are equal.
            numbers = isinstance(size, int) and isinstance(other, int)
            if numbers and (own.setdefault(label, size) != size or (size != other and 1 not in (size, other))):
                raise ShapeError(
                    f"cannot contract {' with '.join(str(each.shape) for each in specs)} by {subscripts!r}:"
                    f" {_name_of(label)} has both sizes {other} and {size}"
                )
            sizes[label] = other if size == 1 else size
    return sizes


def parse_subscripts(spec: str, ranks: Sequence[int]) -> list[Vector]:
    """The labels of the operands and of the result. A letter is its code, and `...` counts back from -1."""
    match = re.fullmatch(f"{','.join([_TERM] * len(ranks))}(?:->{_TERM})?", "".join(spec.split()))
    if match is None or not ranks:
        count = {1: "one operand", 2: "two operands"}.get(len(ranks), f"{len(ranks)} operands")
        raise ShapeError(f"{spec!r:.80} is not a spec for {count}. One for two is 'mk,kf->mf'")
    *terms, term = match.groups()
    operands = list(map(_labels, terms, ranks))
    used = sum(operands, ())
    unnamed = len({label for label in used if label < 0})
    if term is None:
        return [*operands, tuple(label for label in sorted(set(used)) if label < 0 or used.count(label) == 1)]
    if unnamed and "..." not in term:
        raise ShapeError(f"the result of {spec!r} needs '...' for the axes that have no letter")
    result = _labels(term, len(term.replace("...", "")) + unnamed)
    for label in result:
        if label not in used or result.count(label) > 1:
            raise ShapeError(f"{_name_of(label)} must be in an operand of {spec!r}, and only once in its result")
    return [*operands, result]


def _name_of(label: int) -> str:
    return f"axis {label} of '...'" if label < 0 else f"label {chr(label)!r}"


def _labels(term: str, rank: int) -> Vector:
    head, dots, tail = term.partition("...")
    unnamed = rank - len(head) - len(tail)
    if unnamed < 0 or (unnamed and not dots):
        raise ShapeError(f"the subscripts {term!r} do not fit an operand with {rank} axes")
    return (*map(ord, head), *range(-unnamed, 0), *map(ord, tail))
