"""The kernels: two with a lane for each result, and one that multiplies tiles on the tensor cores."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from viewstack.backends.triton.groups import Group, Pointer
from viewstack.backends.triton.source import KernelSource, literal
from viewstack.graph.dtypes import BOOL, DType, kind_of, named, neutral
from viewstack.graph.elementwise.expressions import FIRST, apply, lowered, read
from viewstack.graph.elementwise.operations import ALL_OPERATIONS
from viewstack.graph.elementwise.terms import Expression, Term, constant_of
from viewstack.graph.nodes import Node
from viewstack.views.index.indexing import Access

_PROGRAM = "tl.program_id(0).to(INDEX)"


class Parameter(NamedTuple):
    """An array of a kernel. Each layer of its operand has a pointer and a fill, the innermost first."""

    name: str
    pointers: Sequence[Pointer]
    fills: Sequence[Any]
    bfloat16: bool = False
    # It has no memory, and gives the offsets themselves.
    counts: bool = False

    def word(self, word: int) -> "Parameter":
        """For an element that is several words in a row, each with a fill of its own."""
        (offset, conditions), step = self.pointers[0]
        pointers = Pointer(Access(offset + word, conditions), step), *self.pointers[1:]
        return Parameter(self.name, pointers, [fill[word] for fill in self.fills])


def _lanes(start: str, block: str, column: bool) -> str:
    return f"{start} + tl.arange(0, {block}).to(INDEX)[{'None, :' if column else ':, None'}]"


def _load(code: KernelSource, array: Parameter, tile: Sequence[Group], kind: str) -> str:
    """Padding is the fill itself, and never a loaded value times zero."""
    value = ""
    for pointer, fill in zip(array.pointers, array.fills, strict=True):
        offset, mask = code.address(array.name, pointer, tile)
        real, inner = code.assign(mask), value
        if not inner:
            value = f"tl.load({array.name} + ({offset}), mask={real}, other=0)"
            value = f"({value} != 0).to(tl.uint8)" if kind == "bool" else f"{value}.to(tl.{kind})"
        if inner or fill != 0 or np.signbit(fill):
            value = f"tl.where({real}, {value}, {literal(fill, kind)})"
    return code.assign(value)


def _compute(
    code: KernelSource,
    expression: Expression,
    leaves: Callable[[Term], str],
    reads: Sequence[DType],
    dtype: DType,
    result: DType,
) -> str:
    """In a node of this `dtype`. A boolean is a byte in `leaves` and as the `result`, and a bit in between."""
    values: list[str] = []
    terms = lowered(expression, tuple(reads), dtype, result, "triton")
    for term, own in terms:
        if not term.arguments:
            text = literal(constant_of(term, own), own.name) if term.op == "constant" else leaves(term)
            values.append(code.assign(f"{text} != 0" if own == BOOL else text))
            continue
        operation, given = ALL_OPERATIONS[term.op], terms[term.arguments[-1]][1]
        template = (given == np.float32 and operation.triton_float32) or operation.triton[kind_of(given)] or "{0}"
        text = template.format(*(values[at] for at in term.arguments))
        # Triton's interpreter converts to bfloat16 rightly only from float32.
        text = f"({text}).to(tl.float32)" if term.op == "convert" and own.name == "bfloat16" else text
        bits = ", bitcast=True" * (term.op == "reinterpret")
        values.append(code.assign(text if own == BOOL else f"({text}).to(tl.{own.name}{bits})"))
    return code.assign(f"{values[-1]}.to(tl.uint8)") if result == BOOL else values[-1]


def _read(code: KernelSource, array: Parameter, tile: Sequence[Group], dtype: DType) -> str:
    if not array.counts:
        return _load(code, array, tile, dtype.name)
    offset, mask = code.address(array.name, array.pointers[0], tile)
    return f"tl.where({mask}, {offset}, -1).to(tl.{dtype.name})"


def _body(code: KernelSource, node: Node, arrays: Sequence[Parameter], tile: Sequence[Group]) -> str:
    types = node.operand_types
    if node.body == FIRST and types[0] == node.dtype:
        return _read(code, arrays[0], tile, node.dtype)
    return _compute(
        code,
        node.body,
        lambda t: _read(code, arrays[int(t.leaf)], tile, types[int(t.leaf)]),
        types,
        node.dtype,
        node.dtype,
    )


def _epilogue(code: KernelSource, node: Node, arrays: Sequence[Parameter], tile: Sequence[Group]) -> str:
    """It reads the variable `result`."""
    types, extras = node.extra_types, arrays[len(node.operands) :]

    def leaf(term: Term) -> str:
        return "result" if term.op == "total" else _read(code, extras[int(term.leaf)], tile, types[int(term.leaf)])

    return _compute(code, node.epilogue, leaf, types, node.dtype, node.final_type)


def _combined(code: KernelSource, op: str, dtype: DType, *pair: str) -> str:
    """One step of a reduction."""
    dtype, name = named("uint8") if dtype == BOOL else dtype, {"sum": "add", "prod": "multiply"}.get(op, f"{op}imum")
    return _compute(code, apply(name, read(0), read(1)), lambda term: pair[int(term.leaf)], [dtype] * 2, dtype, dtype)


def _store(code: KernelSource, out: Parameter, tile: Sequence[Group], value: str, accumulates: bool = False) -> None:
    offset, mask = code.address(out.name, out.pointers[0], tile)
    # Triton's interpreter converts to bfloat16 rightly only from float32.
    value = f"{value}.to(tl.float32)" if out.bfloat16 else value
    arguments = f"{out.name} + ({offset}), {value}.to({out.name}.dtype.element_ty), mask={mask}"
    code.line(f'tl.atomic_add({arguments}, sem="relaxed")' if accumulates else f"tl.store({arguments})")


def elementwise(
    code: KernelSource, node: Node, rows: Group, arrays: Sequence[Parameter], out: Parameter, kind: str, words: int
) -> None:
    """A node with no reduction. With `words`, each element moves as that many integers."""
    code.count(rows, _lanes(f"{_PROGRAM} * ROWS", "ROWS", False))
    if not words:
        _store(code, out, [rows], _body(code, node, arrays, [rows]), node.accumulates)
    for word in range(words):
        _store(code, out.word(word), [rows], _load(code, arrays[0].word(word), [rows], kind))


def reduction(
    code: KernelSource, node: Node, rows: Group, depth: Group, arrays: Sequence[Parameter], out: Parameter
) -> None:
    op, kind = str(node.reduction), node.dtype.name
    start = literal(neutral(op, node.dtype), kind)
    code.count(rows, _lanes(f"{_PROGRAM} * ROWS", "ROWS", False))
    code.line(f"total = tl.broadcast_to({start}, (ROWS, DEPTH))")
    with code.loop(depth, "DEPTH"):
        code.count(depth, _lanes("start", "DEPTH", True))
        value = code.assign(f"tl.where(k_ok, {_body(code, node, arrays, [rows, depth])}, {start})")
        code.line(f"total = {_combined(code, op, node.dtype, 'total', value)}")
    if op == "prod":
        # Triton has running products only, so the last of those is picked out.
        code.line(
            f"total = tl.where(tl.arange(0, DEPTH)[None, :] == DEPTH - 1, tl.cumprod(total, 1), {literal(0, kind)})"
        )
    # Triton's own maximum passes over a NaN.
    has_nans = op in ("max", "min") and "float" in kind
    numbers = f"tl.where(total != total, {start}, total)" if has_nans else "total"
    code.line(f"result = tl.{'sum' if op == 'prod' else op}({numbers}, 1, keep_dims=True).to(total.dtype)")
    if has_nans:
        has_nan = "tl.max((total != total).to(tl.int32), 1, keep_dims=True) > 0"
        code.line(f"result = tl.where({has_nan}, {literal(np.nan, kind)}, result)")
    _store(code, out, [rows], _epilogue(code, node, arrays, [rows]))


def product(
    code: KernelSource,
    node: Node,
    groups: Sequence[Group],
    arrays: Sequence[Parameter],
    out: Parameter,
    kind: str,
    precision: str,
    deep: bool,
) -> None:
    """An implicit GEMM, multiplied as `kind` and summed in float32. If `deep`, its tiles are summed in float64."""
    shared, rows, columns, depth = groups
    (a, b), summed, factors = arrays[:2], "float64" if deep else "float32", []
    code.line(f"across = ({columns.total} + COLUMNS - 1) // COLUMNS")
    code.line(f"down = ({rows.total} + ROWS - 1) // ROWS")
    code.count(columns, _lanes(f"{_PROGRAM} % across * COLUMNS", "COLUMNS", True))
    code.count(rows, _lanes(f"{_PROGRAM} // across % down * ROWS", "ROWS", False))
    code.count(shared, f"{_PROGRAM} // across // down + tl.zeros((1, 1), INDEX)")
    code.line(f"result = tl.zeros((ROWS, COLUMNS), tl.{summed})")
    with code.loop(depth, "DEPTH"):
        # The depth runs across `a` and down `b`.
        for array, tile in ((a, [rows, depth]), (b, [depth, columns])):
            code.count(depth, _lanes("start", "DEPTH", array is a))
            value = _load(code, array, tile, kind)
            factors.append(code.assign(f"tl.where(k_ok, {value}, 0.0)") if any(array.fills) else value)
        dot = f'tl.dot({", ".join(factors)}, input_precision="{precision}"'
        code.line(f"result += {dot}).to(tl.float64)" if deep else f"result = {dot}, acc=result)")
    _store(code, out, [rows, columns], _epilogue(code, node.computed_in(named(summed)), arrays, [rows, columns]))
