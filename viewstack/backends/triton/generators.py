"""The two kernels: one with a lane for each result, and one that multiplies tiles on the tensor cores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from viewstack.backends.triton.groups import Group, Pointer
from viewstack.backends.triton.source import KernelSource, literal
from viewstack.graph.job import neutral

_PROGRAM = "tl.program_id(0).to(INDEX)"


class Parameter(NamedTuple):
    """An array of a kernel. `fill` is the value of its padding: a tuple has one for each word of an element."""

    name: str
    pointer: Pointer
    fill: Any = 0


def _lanes(start: str, block: str, column: bool) -> str:
    return f"{start} + tl.arange(0, {block}).to(INDEX)[{'None, :' if column else ':, None'}]"


def _load(code: KernelSource, array: Parameter, tile: Sequence[Group], kind: str) -> None:
    """Padding is the fill itself, and never a loaded value times zero."""
    offset, mask = code.address(array.name, array.pointer, tile)
    code.line(f"{array.name}_real = {mask}")
    value = f"tl.load({array.name} + ({offset}), mask={array.name}_real, other=0)"
    value = f"({value} != 0).to(tl.uint8)" if kind == "bool" else f"{value}.to(tl.{kind})"
    if array.fill != 0 or np.signbit(array.fill):
        value = f"tl.where({array.name}_real, {value}, {literal(array.fill, 'uint8' if kind == 'bool' else kind)})"
    code.line(f"{array.name}_tile = {value}")


def _store(code: KernelSource, out: Parameter, tile: Sequence[Group], value: str) -> None:
    offset, mask = code.address(out.name, out.pointer, tile)
    code.line(f"tl.store({out.name} + ({offset}), ({value}).to({out.name}.dtype.element_ty), mask={mask})")


def movement(code: KernelSource, op: str, rows: Group, source: Parameter, out: Parameter, kind: str) -> None:
    """`offsets`, `gather` or `scatter`."""
    code.count(rows, _lanes(f"{_PROGRAM} * ROWS", "ROWS", False))
    if op == "offsets":
        offset, mask = code.address(source.name, source.pointer, [rows])
        _store(code, out, [rows], f"tl.where({mask}, {offset}, -1)")
    elif op == "scatter":
        _load(code, source, [rows], kind)
        offset, mask = code.address(out.name, out.pointer, [rows])
        code.line(f'tl.atomic_add({out.name} + ({offset}), {source.name}_tile, mask={mask}, sem="relaxed")')
    else:
        for word, fill in enumerate(source.fill if isinstance(source.fill, tuple) else [source.fill]):
            _load(code, _word(source, word)._replace(fill=fill), [rows], kind)
            _store(code, _word(out, word), [rows], f"{source.name}_tile")


def _word(array: Parameter, word: int) -> Parameter:
    access = array.pointer.access
    return array._replace(pointer=array.pointer._replace(access=access._replace(offset=access.offset + word)))


def reduction(
    code: KernelSource, op: str, rows: Group, depth: Group, arrays: Sequence[Parameter], out: Parameter, kind: str
) -> None:
    """A sum of products, a sum, a maximum or a minimum. The last of `arrays` may be a bias or a divisor."""
    count = 2 if op == "contract" else 1
    start = literal(neutral("sum" if count == 2 else op, np.dtype(kind)), kind)
    code.count(rows, _lanes(f"{_PROGRAM} * ROWS", "ROWS", False))
    code.line(f"total = tl.broadcast_to({start}, (ROWS, DEPTH))")
    with code.loop(depth, "DEPTH"):
        code.count(depth, _lanes("start", "DEPTH", True))
        for array in arrays[:count]:
            _load(code, array, [rows, depth], kind)
        code.line(f"value = tl.where(k_ok, {' * '.join(f'{array.name}_tile' for array in arrays[:count])}, {start})")
        wins = f"(value {'>' if op == 'max' else '<'} total) | (value != value)"
        code.line(f"total = tl.where({wins}, value, total)" if op in ("max", "min") else "total += value")
    result = f"tl.{op if op in ('max', 'min') else 'sum'}(total, 1, keep_dims=True)"
    if op in ("max", "min") and "float" in kind:
        # Triton's own maximum passes over a NaN.
        has_nan = "tl.max((total != total).to(tl.int32), 1, keep_dims=True) > 0"
        result = f"tl.where({has_nan}, {literal(np.nan, kind)}, {result})"
    for last in arrays[count:]:
        _load(code, last, [rows], kind)
        # `/` on float32 is only approximate.
        divide = "tl.math.div_rn({}, {})" if kind == "float32" else "{} / {}"
        result = ("{} + {}" if count == 2 else divide).format(result, f"{last.name}_tile")
    _store(code, out, [rows], result)


def product(
    code: KernelSource,
    groups: Sequence[Group],
    arrays: Sequence[Parameter],
    out: Parameter,
    kind: str,
    precision: str,
    deep: bool,
) -> None:
    """An implicit GEMM, multiplied as `kind` and summed in float32. If `deep`, its tiles are summed in float64."""
    shared, rows, columns, depth = groups
    a, b, *bias = arrays
    code.line(f"across = ({columns.total} + COLUMNS - 1) // COLUMNS")
    code.line(f"down = ({rows.total} + ROWS - 1) // ROWS")
    code.count(columns, _lanes(f"{_PROGRAM} % across * COLUMNS", "COLUMNS", True))
    code.count(rows, _lanes(f"{_PROGRAM} // across % down * ROWS", "ROWS", False))
    code.count(shared, f"{_PROGRAM} // across // down + tl.zeros((1, 1), INDEX)")
    code.line(f"total = tl.zeros((ROWS, COLUMNS), tl.float{64 if deep else 32})")
    with code.loop(depth, "DEPTH"):
        # The depth runs across `a` and down `b`.
        for array, tile in ((a, [rows, depth]), (b, [depth, columns])):
            code.count(depth, _lanes("start", "DEPTH", array is a))
            _load(code, array, tile, kind)
            if array.fill != 0:
                code.line(f"{array.name}_tile = tl.where(k_ok, {array.name}_tile, 0.0)")
        factors = f'{a.name}_tile, {b.name}_tile, input_precision="{precision}"'
        code.line(f"total += tl.dot({factors}).to(tl.float64)" if deep else f"total = tl.dot({factors}, acc=total)")
    for last in bias:
        _load(code, last, [rows, columns], "float32")
        code.line(f"total += {last.name}_tile")
    _store(code, out, [rows, columns], "total")
