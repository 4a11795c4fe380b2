"""A launch's loops as the source of a Triton kernel."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, cast

import numpy as np

from viewstack.backends.triton import tiles
from viewstack.backends.triton.indices import Indices
from viewstack.backends.triton.tiles import Axes, Axis, Tile, literal, masks_of, shape_of, type_of, union
from viewstack.expr.core import Call, Symbol, lone_atom, terms_of
from viewstack.graph.dtypes import BOOL, is_bfloat16, neutral
from viewstack.graph.elementwise.expressions import apply, lowered, read
from viewstack.graph.elementwise.operations import COMBINING_IN_TRITON
from viewstack.graph.elementwise.terms import constant_of
from viewstack.graph.layout import Vector
from viewstack.loops.tree import (
    Body,
    Cells,
    Define,
    Dot,
    For,
    If,
    Index,
    Let,
    Read,
    Register,
    Store,
    Totals,
    Write,
    walk,
)
from viewstack.lowering.gpu.lower import Kernel

_POINTERS = {"f": "*fp", "i": "*i", "u": "*u", "b": "*u"}


class Source(NamedTuple):
    """The `text` of a function, which takes buffers and then the `numbers`. `types` are in Triton's spelling."""

    text: str
    types: tuple[str, ...]
    numbers: Vector


class Dialect(NamedTuple):
    """Triton's interpreter cannot multiply bfloat16, and older ones take no argument as the end of a `range`."""

    tf32: bool = False
    is_interpreted: bool = False


def source_of(kernel: Kernel, dialect: Dialect) -> Source:
    parameters, buffers = kernel.function.parameters, len(kernel.dtypes)
    numbers = dict(zip(parameters[buffers:], kernel.numbers, strict=False))
    has_tiles = any(_thread_loops(loop.body) for loop in _thread_loops(kernel.function.body))
    printer = _Printer(indices := Indices(numbers, kernel.is_wide), dialect, has_tiles)
    printer.lines += [f"    {name.name} = tl.cast({name.name}, tl.int64)" for name in numbers if kernel.is_wide]
    printer.body(kernel.function.body)
    names = [*(name.name for name in parameters), *indices.extras]
    types = ["*bf16" if is_bfloat16(own) else f"{_POINTERS[own.kind]}{8 * own.itemsize}" for own in kernel.dtypes]
    types += ["i64" if kernel.is_wide else "i32"] * len(numbers) + ["i64"] * len(kernel.bits)
    bits = (number - (number >> 63 << 64) for number in kernel.bits)
    return Source(
        "\n".join([f"def kernel({', '.join(names)}):", *printer.lines, ""]),
        (*types, *["i64"] * len(indices.extras)),
        (*kernel.numbers, *bits, *indices.extras.values()),
    )


def _thread_loops(body: Body) -> list[For]:
    return [loop for loop in walk(body) if isinstance(loop, For) and loop.kind == "threads"]


class _Printer:
    def __init__(self, indices: Indices, dialect: Dialect, has_tiles: bool) -> None:
        """If it `has_tiles`, loops of threads nest."""
        self.lines, self._indent = list[str](), "    "
        self._indices, self._dialect, self._has_tiles = indices, dialect, has_tiles
        self._registers: dict[Register, Tile] = {}
        self._threads: Axes = ()
        self._count = 0

    def body(self, body: Body) -> None:
        for statement in body:
            match statement:
                case For():
                    self._loop(statement)
                case If():
                    with self._under(f"if {self._indices.sum(statement.condition, ())} >= 0:"):
                        self.body(statement.body)
                case Let():
                    self._let(statement)
                case Totals():
                    self._totals(statement)
                case Store():
                    self._combine(statement)
                case Dot():
                    self._dot(statement)
                case Read():
                    self._read(statement)
                case Define():
                    self._define(statement)
                case Write():
                    self._write(statement)
                case Index():
                    self._index(statement)

    def _line(self, text: str) -> None:
        self.lines.append(self._indent + text)

    def _named(self, text: str, axes: Axes) -> Tile:
        self._count += 1
        self._line(f"t{self._count} = {text}")
        return Tile(f"t{self._count}", axes)

    def _set(self, variable: Symbol, tile: Tile) -> None:
        self._line(f"{variable.name} = {tile.text}")
        self._indices.variables[variable] = tile._replace(text=variable.name)

    @contextmanager
    def _under(self, head: str) -> Iterator[None]:
        self._line(head)
        self._indent += "    "
        yield
        self._indent = self._indent[:-4]

    def _loop(self, loop: For) -> None:
        indices, name, (width,) = self._indices, loop.variable.name, loop.widths
        start, stop = (indices.sum(end, ()) for end in (loop.start, loop.stop))
        if loop.kind == "parallel":
            self._set(loop.variable, Tile(f"tl.program_id(0).to({indices.type})"))
            self.body(loop.body)
        elif loop.kind == "serial" and self._dialect.is_interpreted:
            self._set(loop.variable, Tile(f"tl.cast({start}, {indices.type})"))
            with self._under(f"while {name} < {stop}:"):
                self.body(loop.body)
                self._line(f"{name} += 1")
        elif loop.kind == "serial":
            indices.variables[loop.variable] = Tile(name)
            with self._under(f"for {name} in range({start}, {stop}):"):
                self.body(loop.body)
        else:
            self._count += 1
            axis = Axis(self._count, width, "" if loop.stop - loop.start == width else f"{name}_ok")
            self._set(loop.variable, Tile(f"{start} + tl.arange(0, {width}).to({indices.type})", (axis,)))
            indices.counters.add(name)
            if axis.mask:
                self._line(f"{axis.mask} = {name} < {stop}")
            self._threads += (axis,)
            self.body(loop.body)
            self._threads = self._threads[:-1]

    def _let(self, let: Let) -> None:
        """A sum has a name only as a numerator, whose alignment says how many cells share a quotient."""
        tile = self._indices.value(let.value)
        atom = lone_atom(let.value)
        if isinstance(atom, Call) and atom.op == "//" and not any(n % 2 for n in terms_of(atom.children[1]).values()):
            self._indices.steady.add(let.variable.name)
        is_at_risk = self._has_tiles and tile.axes and isinstance(atom, Call)
        self._set(let.variable, self._indices.hidden(tile) if is_at_risk else tile)

    def _cells(self, cells: Cells) -> Tile:
        found: list[Tile] = []
        for term, dtype in cells.terms:
            if term.op in ("read", "total"):
                found.append(self._registers[cast(Register, cells.reads[int(term.leaf) if term.op == "read" else -1])])
                continue
            axes = union([found[k] for k in term.arguments])
            if term.arguments:
                arguments = [found[k].over(axes) for k in term.arguments]
                text = tiles.operation(term, dtype, cells.terms[term.arguments[-1]][1], arguments)
            elif term.op == "argument":
                text = tiles.from_argument(str(term.leaf), dtype)
            else:
                text = (
                    tiles.from_bits(int(term.leaf), dtype)
                    if term.op == "bits"
                    else literal(constant_of(term, dtype), dtype)
                )
            found.append(self._named(text, axes))
        return found[-1]

    def _chosen(self, tests: list[Tile], value: Tile, otherwise: str) -> Tile:
        if not tests:
            return value
        axes = union([*tests, value])
        return self._named(
            f"tl.where({' & '.join(t.over(axes) for t in tests)}, {value.over(axes)}, {otherwise})", axes
        )

    def _define(self, define: Define) -> None:
        fill = tiles.from_bits(define.fill, define.register.dtype)
        value = self._cells(define.value)._replace(masked=False)
        self._registers[define.register] = self._chosen(self._indices.tests(define.conditions), value, fill)

    def _read(self, statement: Read) -> None:
        indices, dtype, (buffer, offset, conditions) = self._indices, statement.register.dtype, statement.source
        if buffer is None:
            number = indices.value(offset)
            number = self._named(f"tl.zeros((1,), tl.int64) + ({number.text})", number.axes)
            self._registers[statement.register] = self._chosen(indices.tests(conditions), number, "0")
            return
        axes = indices.axes_of([offset, *conditions])
        pointer, mask = indices.pointer(buffer, offset, axes), indices.mask(conditions, axes)
        text = f"tl.load({pointer}, mask={mask}, other=0)" if mask else f"tl.load({pointer})"
        text = f"{text} != 0" if dtype == BOOL else text
        self._registers[statement.register] = self._named(text, axes)._replace(masked=True)

    def _write(self, write: Write) -> None:
        indices, axes, (buffer, offset, conditions) = self._indices, self._threads, write.target
        pointer = indices.pointer(cast(Symbol, buffer), offset, axes)
        value, mask = self._spread(self._registers[write.value], axes), indices.mask(conditions, axes)
        value += ".to(tl.uint8)" if write.value.dtype == BOOL else ""
        if write.adds:
            # The atomics of older interpreters misread what is only broadcast, and a product is not.
            self._line(f'tl.atomic_add({pointer}, {value} * 1, mask={mask or None}, sem="relaxed")')
        else:
            self._line(f"tl.store({pointer}, {value}, mask={mask or None})")

    def _index(self, index: Index) -> None:
        value, size = self._registers[index.value], self._indices.sum(index.size, ())
        is_outside = self._named(f"({value.text} < 0) | ({value.text} >= {size})", value.axes)
        mask = " & ".join(test.over(value.axes) for test in (is_outside, *masks_of(value.axes)))
        for place, name in enumerate(("min", "max")):
            pointer = f"{index.outliers.name} + {place} + 0 * {value.text}"
            self._line(f'tl.atomic_{name}({pointer}, {value.text}, mask={mask}, sem="relaxed")')
        entry = Tile(f"tl.where({is_outside.text}, 0, {value.text}).to({self._indices.type})", value.axes)
        self._set(index.variable, self._indices.hidden(entry))

    def _spread(self, tile: Tile, axes: Axes) -> str:
        if tile.axes == axes:
            return tile.text
        text = tile.over(axes) if tile.axes else f"tl.reshape({tile.text}, {(1,) * len(axes)})"
        return f"tl.broadcast_to({text}, {shape_of(axes)})"

    def _totals(self, totals: Totals) -> None:
        """Each thread keeps a total of its own, and the block then combines those."""
        (total,), op, position = totals.registers, totals.reduction, len(self.lines)
        self.body(totals.body)
        tile, start = self._registers[total], literal(neutral(op, total.dtype), total.dtype)
        self.lines.insert(position, f"{self._indent}{total.name} = {self._spread(Tile(start), tile.axes)}")
        axes, last = tuple(axis for axis in tile.axes if axis in self._threads), len(tile.axes) - 1
        if len(axes) == len(tile.axes):
            # It is a matrix product's.
            self._registers[total] = (
                tile if axes == union([tile]) else self._named(f"tl.trans({tile.text})", axes[::-1])
            )
            return
        along, kind = f"{last}, keep_dims={not axes}", type_of(total.dtype)
        if op == "prod":
            # Triton has running products only, so the bits of the last of those are picked out.
            (depth,), bits = tile.axes[-1:], f"tl.int{8 * total.dtype.itemsize}"
            is_last = Tile(f"(tl.arange(0, {depth.width}) == {depth.width - 1})", (depth,)).over(tile.axes)
            running = f"tl.cumprod({tile.text}, {last}).to({bits}, bitcast=True)"
            text = f"tl.sum(tl.where({is_last}, {running}, 0), {along}).to({kind}, bitcast=True)"
        elif op != "sum" and total.dtype.kind == "f":
            # Triton's own maximum passes over a NaN.
            is_nan = self._named(f"{tile.text} != {tile.text}", tile.axes).text
            extreme = f"tl.{op}(tl.where({is_nan}, {start}, {tile.text}), {along})"
            text = f"tl.where(tl.max({is_nan}.to(tl.int32), {along}) > 0, {literal(np.nan, total.dtype)}, {extreme})"
        else:
            text = f"tl.{op}({tile.text}, {along}).to({kind})"
        self._registers[total] = self._named(text, axes)

    def _combine(self, store: Store) -> None:
        total, op, depth = cast(Register, store.target), str(store.combine), self._threads[-1:]
        value = self._cells(store.values[0])
        if not (value.masked and op == "sum" and depth[0] in value.axes):
            value = self._chosen(masks_of(depth), value, literal(neutral(op, total.dtype), total.dtype))
        step = Register("step", total.dtype)
        self._registers[step], self._registers[total] = value, Tile(total.name, union([value, Tile("", depth)]))
        terms = lowered(
            apply(COMBINING_IN_TRITON[op], read(0), read(1)), (total.dtype,) * 2, total.dtype, total.dtype, "triton"
        )
        self._line(f"{total.name} = {self._cells(Cells(tuple(terms), (total, step))).text}")

    def _dot(self, dot: Dot) -> None:
        rows, columns, depth = (self._indices.variables[counter].axes[0] for counter in dot.axes)
        factors = []
        for register, side in zip(dot.factors, (rows, columns), strict=True):
            tile = self._registers[register]
            if not (tile.masked and depth in tile.axes):
                tile = self._chosen(masks_of((depth,)), tile, literal(0, register.dtype))
            text = self._spread(tile, (side, depth))
            factors.append(
                f"{text}.to(tl.float32)" if self._dialect.is_interpreted and is_bfloat16(register.dtype) else text
            )
        total, precision = dot.total.name, "tf32" if self._dialect.tf32 else "ieee"
        text = f'tl.dot({factors[0]}, tl.trans({factors[1]}), input_precision="{precision}"'
        self._line(
            f"{total} += {text}).to(tl.float64)" if dot.total.dtype == np.float64 else f"{total} = {text}, acc={total})"
        )
        self._registers[dot.total] = Tile(total, (rows, columns))
