"""Lifting: a group's dims become parameters, so that groups of one structure share a function at every size."""

from viewstack.expr.core import Dim, Symbol
from viewstack.loops.arithmetic import variable
from viewstack.lowering.hints import Hints
from viewstack.lowering.schedule.schedule import Group, Partitioning, Placement, Tiling, tiles_cut_loops
from viewstack.lowering.stages.stage import FEW_STEPS, Bend, Form, Reference, Stage, Value
from viewstack.lowering.strides import SHORT_STRIDE

# An offset of up to this many cells, from 0 or from another, is that of a tap or of padding, and stays.
_NEAR = 32


def lifted(group: Group, hints: Hints) -> tuple[Group, dict[Symbol, Dim]]:
    """With the value of each parameter. Small numbers stay, since kernels are made for them."""
    lifter, tiled = _Lifter(hints), dict(group.tiled)
    shaped = {*tiled, *(() if tiles_cut_loops(group.stages) else (group.stages[-1].result,))}
    values = []
    for number, value in enumerate(group.values):
        shape = tuple(map(lifter.size, value.shape)) if number in shaped else ()
        strides = None if number in tiled else tuple(map(lifter.stride, value.whole_strides))
        values.append(Value(value.dtype, shape, strides, value.inner))
    stages = tuple(map(lifter.stage, group.stages, group.placements))
    order, capacities, multiples, shared, cycles, borders = group.tiling
    capacities = tuple(None if size is None else lifter.new("capacity", size) for size in capacities)
    multiples = tuple(
        1 if size is None else lifter.new("multiple", n) for size, n in zip(capacities, multiples, strict=True)
    )
    borders = tuple(lifter.new("border", width) if width else 0 for width in borders)
    tiling = Tiling(order, capacities, multiples, shared, lifter.new("cycles", cycles), borders)
    return Group(tuple(values), stages, group.placements, group.tiled, tiling), lifter.arguments


class _Lifter:
    def __init__(self, hints: Hints) -> None:
        self.arguments: dict[Symbol, Dim] = {}
        self._hints, self._counts = hints, dict[str, int]()
        # Within one stage, reads of a value that step or start alike go on doing so.
        self._scales: dict[tuple[object, Dim], Dim] = {}
        self._offsets: dict[object, list[tuple[Dim, Dim]]] = {}

    def new(self, name: str, value: Dim) -> Dim:
        self._counts[name] = self._counts.get(name, -1) + 1
        parameter = variable(f"{name}{self._counts[name]}")
        self.arguments[parameter] = value
        return parameter.expr

    def size(self, value: Dim) -> Dim:
        return value if isinstance(value, int) and value <= FEW_STEPS else self.new("size", value)

    def stride(self, value: Dim) -> Dim:
        return value if isinstance(value, int) and abs(value) <= SHORT_STRIDE else self.new("step", value)

    def stage(self, stage: Stage, placement: Placement) -> Stage:
        self._scales, self._offsets = {}, {}
        # A division by a constant is a multiplication, which counts where one is made for each cell or short run.
        divides_often = isinstance(placement, Partitioning) and placement.is_jagged
        bends = []
        for number, (op, left, right) in enumerate(stage.bends):
            is_kept = op in ("//", "%") and divides_often and isinstance(right.constant, int)
            divisor = right if is_kept else self._form(right, ("right", number))
            bends.append(Bend(op, self._form(left, ("left", number)), divisor))
        *reads, write = map(self._reference, stage.references)
        return stage._replace(
            extents=tuple(map(self.size, stage.extents)), reads=tuple(reads), write=write, bends=tuple(bends)
        )

    def _reference(self, reference: Reference) -> Reference:
        value, coordinates, flat, conditions = reference
        coordinates = tuple([self._form(form, (value, axis)) for axis, form in enumerate(coordinates)])
        return Reference(value, coordinates, flat, tuple([self._form(form, object()) for form in conditions]))

    def _form(self, form: Form, place: object) -> Form:
        terms = tuple([(number, self._scale(scale, place)) for number, scale in form.terms])
        return Form(terms, self._offset(form.constant, place))

    def _scale(self, scale: Dim, place: object) -> Dim:
        """Bounds inference needs its sign, so the parameter is positive."""
        if isinstance(scale, int) and abs(scale) <= FEW_STEPS:
            return scale
        if (place, scale) not in self._scales:
            sign = -1 if self._hints(scale) < 0 else 1
            self._hints.require(sign * scale - 1)
            self._scales[place, scale] = sign * self.new("scale", sign * scale)
        return self._scales[place, scale]

    def _offset(self, offset: Dim, place: object) -> Dim:
        known = self._offsets.setdefault(place, [(0, 0)])
        for value, parameter in known:
            distance = offset - value
            if isinstance(distance, int) and abs(distance) <= _NEAR:
                return parameter + distance
        known.append((offset, self.new("offset", offset)))
        return known[-1][1]
