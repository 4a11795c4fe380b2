"""Stages are plain data. Their dims are numbers, or expressions in a program's sizes or in a function's parameters."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from viewstack.expr.core import Dim, product
from viewstack.graph.dtypes import DType, native
from viewstack.graph.elementwise.expressions import FIRST, PRODUCT, TOTAL, costs_by_width, types_of
from viewstack.graph.elementwise.terms import Cell, Expression, Term, Terms
from viewstack.graph.nodes import SCANS, Failure, Node, Reduction
from viewstack.views.stack import Shape

# An extent of up to this many steps is compiled in.
FEW_STEPS = 8


class Form(NamedTuple):
    """A constant, plus multiples of some of a stage's loops and bends. The bends are numbered after the loops."""

    terms: tuple[tuple[int, Dim], ...] = ()
    constant: Dim = 0

    def at(self, values: Mapping[int, Dim] | Sequence[Dim]) -> Dim:
        total = self.constant
        for number, scale in self.terms:
            total = total + scale * values[number]
        return total

    def slope(self, slopes: Mapping[int, Dim]) -> Dim:
        """How far it moves, if these of its loops and bends move so far."""
        return sum(scale * slopes[number] for number, scale in self.terms if number in slopes)

    def mapped(self, change: Callable[[Dim], Dim]) -> "Form":
        return Form(tuple([(number, change(scale)) for number, scale in self.terms]), change(self.constant))


def loop_form(loop: int) -> Form:
    return Form(((loop, 1),))


class Bend(NamedTuple):
    """`//`, `%`, `min`, `max` or `^` of two forms: what makes an index expression other than affine."""

    op: str
    left: Form
    right: Form


class Reference(NamedTuple):
    """The cell of a value that each step reads or writes. It is padding where a condition is negative.

    One that is `flat` has a single coordinate: the row-major position or, with no value, the number that is read.
    """

    value: int | None
    coordinates: tuple[Form, ...]
    flat: bool = False
    conditions: tuple[Form, ...] = ()

    def mapped(self, change: Callable[[Dim], Dim]) -> "Reference":
        coordinates = tuple([form.mapped(change) for form in self.coordinates])
        return Reference(self.value, coordinates, self.flat, tuple([form.mapped(change) for form in self.conditions]))

    @property
    def numbers(self) -> set[int]:
        """The loops and the bends that it moves along."""
        return {number for form in self.coordinates for number, _ in form.terms}


class Formula(NamedTuple):
    """What a node computes, without its views. One that `moves` only converts its operand, whatever the dtype.

    The result is combined with what the target holds, if `combine` names a reduction.
    """

    dtype: DType
    operands: tuple[DType, ...]
    body: Expression = FIRST
    reduction: Reduction | None = None
    extras: tuple[DType, ...] = ()
    epilogue: Expression = TOTAL
    combine: Reduction | None = None

    @classmethod
    def of(cls, node: Node) -> "Formula":
        operands, extras = (tuple(map(native, types)) for types in (node.operand_types, node.extra_types))
        combine: Reduction | None = "sum" if node.accumulates else None
        return cls(native(node.dtype), operands, node.body, node.reduction, extras, node.epilogue, combine)

    @classmethod
    def copy(cls, dtype: DType, combine: Reduction | None = None) -> "Formula":
        return cls(native(dtype), (native(dtype),), combine=combine)

    @property
    def moves(self) -> bool:
        return self.body == FIRST and self.operands in ((self.dtype,), ()) and not self.reduction

    @property
    def is_indexed(self) -> bool:
        return self.reduction in ("lookup", "update")

    @property
    def scans(self) -> bool:
        return self.reduction in SCANS

    @property
    def multiplies(self) -> bool:
        return (self.reduction, self.body, self.operands) == ("sum", PRODUCT, (self.dtype, self.dtype))

    @property
    def sums_floats(self) -> bool:
        """Whether its rounding depends on the order of its steps, as that of a product of floats does too."""
        return self.reduction in ("sum", "prod") and self.dtype.kind == "f"

    @property
    def final_type(self) -> DType:
        return types_of(self.epilogue, self.extras, self.dtype)[-1]

    def finishing(self) -> "Formula":
        """The epilogue by itself. It reads the extras, and then stored totals."""
        if self.epilogue == TOTAL and not self.extras:
            return Formula.copy(self.dtype, self.combine)
        terms, types = Terms(), (*self.extras, self.dtype)

        def leaf(term: Term) -> Cell:
            number = int(term.leaf) if term.op == "read" else len(self.extras)
            return terms.read(number, types[number])

        value = terms.include(self.epilogue, leaf, self.dtype)
        return Formula(value.dtype, types, terms.finish(value), combine=self.combine)


class Work(NamedTuple):
    """The vector instructions of a body and of an epilogue, and the bytes in a lane of those vectors."""

    body: int
    epilogue: int
    lane_bytes: int


@lru_cache(maxsize=1024)
def work_of(formula: Formula) -> Work:
    if formula.moves or formula.is_indexed:
        return Work(0, 0, formula.dtype.itemsize)
    body, epilogue = costs_by_width(formula.body, formula.operands, formula.dtype), Counter[int]()
    if formula.reduction:
        epilogue = costs_by_width(formula.epilogue, formula.extras, formula.dtype)
    # Where most of the work is narrow, a wider value takes several vectors.
    usual = sorted((body + Counter([formula.dtype.itemsize])).elements())
    lane_bytes = max(usual[len(usual) * 2 // 3], usual[-1] // 2)
    body_cost, epilogue_cost = (
        sum(count * max(size // lane_bytes, 1) for size, count in costs.items()) for costs in (body, epilogue)
    )
    return Work(body_cost, epilogue_cost, lane_bytes)


class Stage(NamedTuple):
    """A loop nest, whose first `kept` loops are those of the result. `reads` are the operands and then the extras.

    Only a copy has bends or conditions, and puts its `fill` where it reads padding. With no reads, it only fills.
    The last loop of a lookup or an update takes one step, which its second read names. A scan writes
    at each step of its last loop. A stage with several `parts`
    may cut its reduction into so many, each of which goes to a place of its own along the first axis of the target.
    """

    formula: Formula
    extents: Shape
    kept: int
    reads: tuple[Reference, ...]
    write: Reference
    bends: tuple[Bend, ...] = ()
    fill: bytes = b""
    failure: Failure = "index"
    parts: int = 1

    @property
    def result(self) -> int:
        assert self.write.value is not None
        return self.write.value

    @property
    def references(self) -> tuple[Reference, ...]:
        return *self.reads, self.write

    @property
    def sources(self) -> list[int]:
        return [read.value for read in self.reads if read.value is not None]

    @property
    def conditions(self) -> list[Form]:
        return [form for reference in self.references for form in reference.conditions]

    @property
    def is_strided(self) -> bool:
        return not (self.bends or self.conditions or self.formula.is_indexed)

    def mapped(self, change: Callable[[Dim], Dim]) -> "Stage":
        return self._replace(
            extents=tuple(map(change, self.extents)),
            reads=tuple([read.mapped(change) for read in self.reads]),
            write=self.write.mapped(change),
            bends=tuple([Bend(op, left.mapped(change), right.mapped(change)) for op, left, right in self.bends]),
        )

    def renumbered(self, numbers: Mapping[int, int]) -> "Stage":
        *reads, write = (
            reference if reference.value is None else reference._replace(value=numbers[reference.value])
            for reference in self.references
        )
        return self._replace(reads=tuple(reads), write=write)


def copy_stage(dtype: DType, extents: Shape, read: Reference, target: int) -> Stage:
    """One that writes a value with an axis for each loop."""
    write = Reference(target, tuple(map(loop_form, range(len(extents)))))
    return Stage(Formula.copy(dtype), extents, len(extents), (read,), write)


def fill_stage(dtype: DType, shape: Shape, target: int, fill: bytes = b"") -> Stage:
    write = Reference(target, tuple(map(loop_form, range(len(shape)))))
    return Stage(Formula(dtype, ()), shape, len(shape), (), write, fill=fill)


class Value(NamedTuple):
    """An array that is given has `strides`, in bytes. Any other is dense, with the axis `inner` moved innermost."""

    dtype: DType
    shape: Shape
    strides: Shape | None = None
    inner: int | None = None

    @property
    def order(self) -> list[int]:
        """The axes of a dense value, from the innermost out."""
        return sorted(range(len(self.shape)), key=lambda axis: (axis != self.inner, -axis))

    @property
    def whole_strides(self) -> Shape:
        if self.strides is not None:
            return self.strides
        strides, step = list[Dim](self.shape), self.dtype.itemsize
        for axis in self.order:
            strides[axis], step = step, step * self.shape[axis]  # type: ignore[assignment]
        return tuple(strides)

    @property
    def nbytes(self) -> Dim:
        return product(self.shape) * self.dtype.itemsize

    def mapped(self, change: Callable[[Dim], Dim]) -> "Value":
        strides = None if self.strides is None else tuple(map(change, self.strides))
        return Value(self.dtype, tuple(map(change, self.shape)), strides, self.inner)


def in_bytes(reference: Reference, value: Value | None, strides: Shape | None = None) -> Form:
    """The reference as an offset from the value's first cell. A value that is kept a tile at a time gives `strides`."""
    if value is None:
        return reference.coordinates[0]
    if reference.flat:
        strides = (value.dtype.itemsize,)
    scales: dict[int, Dim] = {}
    constant: Dim = 0
    for form, stride in zip(reference.coordinates, value.whole_strides if strides is None else strides, strict=True):
        constant = constant + form.constant * stride
        for number, scale in form.terms:
            scales[number] = scales.get(number, 0) + scale * stride
    return Form(tuple([term for term in scales.items() if term[1] != 0]), constant)


class Pipeline(NamedTuple):
    """Stages in the order of computation. The values that are `stored` lie whole in memory, whatever the schedule.

    The `margins` are so thin that each may compute what it needs a second time.
    """

    values: tuple[Value, ...]
    stages: tuple[Stage, ...]
    inputs: int
    outputs: tuple[int, ...]
    constants: frozenset[int]
    stored: frozenset[int]
    margins: frozenset[int] = frozenset()
