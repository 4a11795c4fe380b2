"""The kernels: two with a lane for each result, and one that multiplies tiles on the tensor cores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from viewstack.backends.triton.groups import Group, Pointer
from viewstack.backends.triton.source import KernelSource, literal
from viewstack.graph.dtypes import neutral
from viewstack.graph.elementwise import OPERATIONS, Expression, Term, constant_of, fold
from viewstack.graph.nodes import Node
from viewstack.views.index.indexing import Access

_PROGRAM = "tl.program_id(0).to(INDEX)"


class Parameter(NamedTuple):
    """An array of a kernel. Each layer of its operand has a pointer and a fill, the innermost first."""

    name: str
    pointers: Sequence[Pointer]
    fills: Sequence[Any]
    bfloat16: bool = False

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
    code: KernelSource, expression: Expression, arrays: Sequence[Parameter], tile: Sequence[Group], kind: str
) -> str:
    """An epilogue reads the variable `result`."""

    def leaf(term: Term) -> str:
        if term.op == "read":
            return _load(code, arrays[int(term.leaf)], tile, kind)
        return "result" if term.op == "total" else literal(constant_of(term, np.dtype(kind)), kind)

    return fold(expression, leaf, lambda op, *arguments: _operate(code, op, kind, *arguments))


def _operate(code: KernelSource, op: str, kind: str, *arguments: str) -> str:
    operation = OPERATIONS[op]
    return code.assign(((kind == "float32" and operation.triton_float32) or operation.triton).format(*arguments))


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
    if arrays and node.operands[0].value is None:
        offset, mask = code.address(arrays[0].name, arrays[0].pointers[0], [rows])
        _store(code, out, [rows], f"tl.where({mask}, {offset}, -1)")
    elif not words:
        _store(code, out, [rows], _compute(code, node.body, arrays, [rows], kind), node.accumulates)
    for word in range(words):
        _store(code, out.word(word), [rows], _load(code, arrays[0].word(word), [rows], kind))


def reduction(
    code: KernelSource, node: Node, rows: Group, depth: Group, arrays: Sequence[Parameter], out: Parameter, kind: str
) -> None:
    op = str(node.reduction)
    start = literal(neutral(op, np.dtype(kind)), kind)
    code.count(rows, _lanes(f"{_PROGRAM} * ROWS", "ROWS", False))
    code.line(f"total = tl.broadcast_to({start}, (ROWS, DEPTH))")
    with code.loop(depth, "DEPTH"):
        code.count(depth, _lanes("start", "DEPTH", True))
        value = code.assign(f"tl.where(k_ok, {_compute(code, node.body, arrays, [rows, depth], kind)}, {start})")
        code.line(f"total = {_operate(code, 'add' if op == 'sum' else f'{op}imum', kind, 'total', value)}")
    code.line(f"result = tl.{op}(total, 1, keep_dims=True)")
    if op != "sum" and "float" in kind:
        # Triton's own maximum passes over a NaN.
        has_nan = "tl.max((total != total).to(tl.int32), 1, keep_dims=True) > 0"
        code.line(f"result = tl.where({has_nan}, {literal(np.nan, kind)}, result)")
    _store(code, out, [rows], _compute(code, node.epilogue, arrays[len(node.operands) :], [rows], kind))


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
    epilogue = _compute(code, node.epilogue, arrays[len(node.operands) :], [rows, columns], summed)
    _store(code, out, [rows, columns], epilogue)
