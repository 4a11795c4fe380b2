"""Narrow lanes: integers are computed and kept in the fewest bits that their ranges allow. No result changes."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from math import prod
from operator import add, floordiv, mul, rshift, sub
from typing import NamedTuple, TypeAlias

import numpy as np

from viewstack.graph.dtypes import DType, named, native
from viewstack.graph.elementwise.expressions import TOTAL, cost_of, types_of
from viewstack.graph.elementwise.terms import PREDICATES, Cell, Expression, Term, Terms, call
from viewstack.graph.nodes import Graph, Node, Operand
from viewstack.lowering.hints import Hints

# The least and the greatest of some whole numbers, which a float may hold too.
_Range: TypeAlias = tuple[int, int]

_NARROW = tuple(map(named, ("uint8", "uint16", "int16", "uint32", "int32")))
# These are greatest and least where their arguments are.
_MONOTONE: dict[str, Callable[[int, int], int]] = {
    "add": add,
    "subtract": sub,
    "multiply": mul,
    "maximum": max,
    "minimum": min,
    "floor_divide": floordiv,
    "right_shift": rshift,
    "left_shift": int.__lshift__,
}
_BY_A_CONSTANT = {"floor_divide": range(1, 2**31), "right_shift": range(16), "left_shift": range(16)}


class _Typed(NamedTuple):
    """The dtype that a read is stored in, the one that it is read as, and its range if it is whole."""

    stored: DType
    dtype: DType
    range: _Range | None


def narrow_integers(graph: Graph, _: Hints) -> Graph:
    if not any(dtype.kind in "iu" and dtype.itemsize < 4 for dtype in graph.dtypes):
        return graph
    dtypes, nodes = list(graph.dtypes), []
    ranges = {value: _whole(dtype) for value, dtype in enumerate(dtypes)}
    looked_up = {operand.value for node in graph.nodes if node.is_indexed for operand in node.reads}
    looked_up.update(node.result for node in graph.nodes if node.reduction == "update")
    written: dict[int, list[_Range | None]] = {}
    for node in graph.nodes:
        narrowed, found = _narrowed(node, dtypes, ranges)
        nodes.append(narrowed)
        value, dtype = node.result, graph.dtypes[node.result]
        written.setdefault(value, [(0, 0)] if graph.needs_zeros(value) else []).append(found)
        whole = _hull(written[value])
        if node is graph.writers[value][-1] and dtype.kind in "iu" and _fits(whole, dtype):
            ranges[value] = whole
            if value not in graph.outputs and value not in looked_up:
                dtypes[value] = _narrowest(whole, dtype)
    return replace(graph, dtypes=tuple(dtypes), nodes=tuple(nodes))


def _whole(dtype: DType) -> _Range | None:
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return (0, 1) if dtype.kind == "b" else None


def _fits(found: _Range | None, dtype: DType) -> bool:
    """Whether the dtype holds each number exactly."""
    digits = {"float32": 24, "float64": 53}.get(dtype.name)
    room = (-(2**digits), 2**digits) if digits else _whole(dtype)
    return found is not None and room is not None and room[0] <= found[0] and found[1] <= room[1]


def _narrowest(found: _Range | None, dtype: DType) -> DType:
    return next((narrow for narrow in _NARROW if narrow.itemsize < dtype.itemsize and _fits(found, narrow)), dtype)


def _hull(ranges: list[_Range | None]) -> _Range | None:
    known = [found for found in ranges if found is not None]
    return (min(known)[0], max(high for _, high in known)) if len(known) == len(ranges) else None


def _typed(operand: Operand, dtype: DType, dtypes: list[DType], ranges: dict[int, _Range | None]) -> _Typed:
    if operand.value is None:
        return _Typed(dtype, dtype, _whole(dtype))
    stored, found = native(dtypes[operand.value]), ranges[operand.value]
    for layer in operand.layers if _fits(found, dtype) else ():
        if layer.padded:
            fill = np.frombuffer(layer.fill or bytes(dtype.itemsize), dtype)[0]
            found = _hull([found, (int(fill), int(fill)) if np.isfinite(fill) and fill == int(fill) else None])
            found = None if dtype.kind == "f" and fill == 0 and np.signbit(fill) else found
    if stored.kind not in "iu" or not _fits(found, dtype):
        return _Typed(dtype, dtype, _whole(dtype))
    return _Typed(stored if _fits(found, stored) else dtype, dtype, found)


def _narrowed(node: Node, dtypes: list[DType], ranges: dict[int, _Range | None]) -> tuple[Node, _Range | None]:
    """With the range of what it writes."""
    is_bounded = node.reduction in (None, "sum", "max", "min") and not (node.multiplies or node.accumulates)
    if not (is_bounded and node.dtype.isnative):
        return node, None
    reads = [
        _typed(*pair, dtypes, ranges) for pair in zip(node.reads, node.operand_types + node.extra_types, strict=True)
    ]
    if node.only_moves or not any(read.range for read in reads):
        found = reads[0].range if node.only_moves and node.operands[0].value is not None else None
        return node, found if _fits(found, node.dtype) else None
    node, count = node.typed(), len(node.operands)
    body, found = _narrowed_terms(node.body, tuple(reads[:count]), None)
    found, dtype = found if _fits(found, node.dtype) else _whole(node.dtype), node.dtype
    if node.reduction == "sum":
        terms = prod(node.sizes[label] for label in node.reduced)
        found = (min(found[0] * terms, 0), max(found[1] * terms, 0)) if found and isinstance(terms, int) else None
        found = found if _fits(found, dtype) or dtype.kind == "f" else _whole(dtype)
    if found is not None and (node.reduction or dtype.kind in "iu"):
        dtype = _narrowest(found, dtype if dtype.kind != "f" else named("int64"))
        dtype = dtype if dtype in _NARROW else node.dtype
    if dtype == node.dtype:
        body = _ending_in(body, tuple(read.stored for read in reads[:count]), dtype)
    changed = [
        operand.with_fills(read.dtype, read.stored)._replace(read_as=read.stored.name)
        for operand, read in zip(node.reads, reads, strict=True)
    ]
    narrowed = node._replace(dtype=dtype, operands=tuple(changed[:count]), extras=tuple(changed[count:]), body=body)
    if not node.reduction or node.epilogue == TOTAL:
        return narrowed, found
    total = _Typed(dtype, node.dtype, found if _fits(found, node.dtype) else None)
    epilogue, found = _narrowed_terms(node.epilogue, tuple(reads[count:]), total)
    types = (*(read.stored for read in reads[count:]), dtype)
    return narrowed._replace(epilogue=_ending_in(epilogue, types, node.final_type)), found


def _ending_in(expression: Expression, reads: tuple[DType, ...], dtype: DType) -> Expression:
    """A narrow integer is converted where it is stored. Any other value must have its own type again."""
    if dtype.kind in "iu" or types_of(expression, reads, dtype)[-1] == dtype:
        return expression
    return *expression, Term("cast", (len(expression) - 1,), dtype=dtype.name)


@lru_cache(maxsize=256)
def _narrowed_terms(
    expression: Expression, reads: tuple[_Typed, ...], total: _Typed | None
) -> tuple[Expression, _Range | None]:
    """On the reads as they are stored. It may end in a narrower integer than it did. Each leaf names its dtype."""
    types = types_of(expression, [read.dtype for read in reads], total.dtype if total else named("bool"))
    ranges: list[_Range | None] = []
    for term, dtype in zip(expression, types, strict=True):
        leaf = reads[int(term.leaf)] if term.op == "read" else total if term.op == "total" else None
        found = leaf.range if leaf else _range_of(term, dtype, [ranges[k] for k in term.arguments])
        ranges.append(found if _fits(found, dtype) else _whole(dtype))
    options = [_Rewriter(expression, types, ranges, narrow).rewritten(reads, total) for narrow in _NARROW]
    stored = [read.stored for read in reads]
    best = min(options, key=lambda option: prod(cost_of(option, stored, total.stored if total else types[-1])))
    return best, ranges[-1]


def _range_of(term: Term, dtype: DType, arguments: list[_Range | None]) -> _Range | None:
    if term.op == "constant":
        return (int(term.leaf), int(term.leaf)) if dtype.kind in "iu" else None
    if term.op == "cast" or term.op == "where":
        return (
            _hull(arguments[-2:])
            if term.op == "where" and dtype.kind != "f"
            else arguments[0]
            if term.op == "cast"
            else None
        )
    known = [found for found in arguments if found is not None]
    if dtype.kind not in "iu" or len(known) < len(arguments):
        return None
    if term.op in ("negative", "absolute"):
        (low, high), is_absolute = known[0], term.op == "absolute"
        return (0, max(high, -low)) if is_absolute else (-high, -low)
    if term.op in _BY_A_CONSTANT and not (known[1][0] == known[1][1] and known[1][0] in _BY_A_CONSTANT[term.op]):
        return None
    if term.op not in _MONOTONE:
        return None
    corners = [_MONOTONE[term.op](left, right) for left in known[0] for right in known[1]]
    return min(corners), max(corners)


class _Rewriter:
    """Each operation on integers is done in the `narrow` dtype, if that is narrower and holds all that it takes."""

    def __init__(self, expression: Expression, types: list[DType], ranges: list[_Range | None], narrow: DType) -> None:
        self._expression, self._types, self._ranges, self._narrow = expression, types, ranges, narrow
        self._terms, self._cells = Terms(), list[Cell]()

    def rewritten(self, reads: tuple[_Typed, ...], total: _Typed | None) -> Expression:
        for position, term in enumerate(self._expression):
            if term.op == "read":
                cell = self._terms.read(int(term.leaf), reads[int(term.leaf)].stored)
            elif term.op == "total" and total is not None:
                cell = self._terms.add(Term("total", dtype=total.stored.name), total.stored)
                cell = cell if total.range else cell.to(total.dtype)
                cell = cell if _fits(total.range, self._types[position]) else cell.to(self._types[position])
            else:
                cell = self._operation(position, term)
            self._cells.append(cell)
        return self._terms.finish(self._cells[-1])

    def _as(self, position: int, dtype: DType) -> Cell:
        term = self._expression[position]
        if term.op == "constant" and dtype != self._types[position]:
            return self._terms.constant(int(term.leaf), dtype)
        return self._cells[position].to(dtype)

    def _operation(self, position: int, term: Term) -> Cell:
        dtype, arguments = self._types[position], term.arguments
        if term.op == "constant":
            return self._terms.add(term, dtype)
        if term.op == "cast":
            source = self._cells[arguments[0]]
            if source.dtype.kind in "iu" and dtype.kind != "b" and _fits(self._ranges[arguments[0]], dtype):
                return source
            return self._truncated_quotient(arguments[0], dtype) or self._as(
                arguments[0], self._exact(arguments[0])
            ).to(dtype)
        numbers, given = arguments[term.op == "where" :], self._types[arguments[-1]]
        is_known = term.op in PREDICATES or _range_of(term, dtype, [self._ranges[k] for k in arguments]) is not None
        fits = all(_fits(self._ranges[k], self._narrow) for k in (*numbers, position))
        if given.kind in "iu" and self._narrow.itemsize < given.itemsize and is_known and fits:
            given = self._narrow
        cells = (
            self._as(k, given if k in numbers and self._types[k] == self._types[numbers[0]] else self._types[k])
            for k in arguments
        )
        return self._terms.operate(term, *cells)

    def _exact(self, position: int) -> DType:
        """An integer's cell is its very value, in whatever width."""
        cell = self._cells[position]
        return cell.dtype if self._types[position].kind in "iu" else self._types[position]

    def _truncated_quotient(self, position: int, dtype: DType) -> Cell | None:
        """A mean of integers that is made an integer again. In float64, no rounding reaches the next whole number."""
        term = self._expression[position]
        if term.op != "divide" or self._types[position].name != "float64" or dtype.kind not in "iu":
            return None
        total, found, divisor = (
            self._cells[term.arguments[0]],
            self._ranges[term.arguments[0]],
            self._expression[term.arguments[1]],
        )
        count = float(divisor.leaf) if divisor.op == "constant" else 0.0
        if (
            total.dtype not in _NARROW
            or found is None
            or found[0] < 0
            or not (count.is_integer() and 0 < count <= found[1])
        ):
            return None
        return call("floor_divide", total, count).to(dtype) if _fits((0, found[1] // int(count)), dtype) else None
