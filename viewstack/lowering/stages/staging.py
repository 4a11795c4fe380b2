"""Turning nodes into stages. What a node cannot read by strides is copied first, once for all that share it."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate

import numpy as np

from viewstack.errors import IndexOverflowError
from viewstack.expr.core import Atom, Dim, Monomial, from_dict, is_parametric, product, terms_of
from viewstack.expr.grid import exact_dtype
from viewstack.expr.walk import variables_in
from viewstack.graph.dtypes import DType, native
from viewstack.graph.elementwise.expressions import FIRST
from viewstack.graph.fusion.operands import is_in_order
from viewstack.graph.nodes import Graph, Node, Operand, written_shape
from viewstack.lowering.hints import Hints
from viewstack.lowering.stages.bounds import is_negative
from viewstack.lowering.stages.locating import (
    Counters,
    Location,
    bends_in,
    factorings,
    find_counters,
    label_counters,
    locate,
)
from viewstack.lowering.stages.stage import Bend, Form, Formula, Pipeline, Reference, Stage, Value, fill_stage
from viewstack.views.construct import whole
from viewstack.views.stack import Shape

_Place = tuple[int | None, Location]
# A lookup of longer rows gains little from the tiles of its readers.
_SHORT_ROW = 16


def staged(
    graph: Graph, given: Mapping[int, Value], hints: Hints, margins: frozenset[int], blocks_channels: bool = True
) -> Pipeline:
    """`given` has the inputs and the outputs. Those that are row-major have no strides.

    For a processor's cache, a convolution `blocks_channels`.
    """
    stager = _Stager(graph, given, hints, blocks_channels)
    for node in graph.nodes:
        writers, value = graph.writers[node.result], stager.values[node.result]
        if 0 in value.shape or not value.dtype.itemsize:
            continue
        has_gaps = graph.needs_zeros(node.result)
        if has_gaps and node is writers[0]:
            stager.stages.append(fill_stage(value.dtype, value.shape, node.result))
        stager.add(node, alone=len(writers) == 1 and (node.accumulates or not has_gaps))
    return Pipeline(
        tuple(stager.values),
        tuple(stager.stages),
        graph.inputs,
        graph.outputs,
        stager.constants,
        margins | stager.stored | _live_across_updates(stager.stages),
        margins,
    )


def _live_across_updates(stages: Sequence[Stage]) -> set[int]:
    """An update may overwrite what they are computed from, so they cannot wait for the tiles of their readers."""
    updates = accumulate(stage.formula.reduction == "update" for stage in stages)
    finished = {stage.result: int(count) for stage, count in zip(stages, updates, strict=True)}
    reads = ((source, stage.result) for stage in stages for source in stage.sources if source in finished)
    return {source for source, reader in reads if finished[source] != finished[reader]}


def _all_read(graph: Graph) -> set[int | None]:
    """Some of the values of which the outputs need every cell."""
    found = set[int | None](graph.outputs)
    for node in reversed(graph.nodes):
        if node.result in found and not node.target.padded and 0 not in node.sizes.values():
            found.update(read.source for read in node.reads if is_in_order(read.view) and isinstance(read.source, int))
    return found


def target_stage(node: Node) -> Stage:
    """One with a loop for each label of a concrete node's target, which reads nothing."""
    counters = label_counters(node.target.labels, node.sizes, len(node.target.labels))
    write = locate(node.target, counters.of(node.target), written_shape(node))
    return _stage(Formula(node.dtype, ()), counters, [(node.result, write)])


class _Stager:
    def __init__(self, graph: Graph, given: Mapping[int, Value], hints: Hints, blocks_channels: bool) -> None:
        self.values = [given.get(k) or Value(dtype, graph.shapes.get(k, ())) for k, dtype in enumerate(graph.dtypes)]
        self.stages: list[Stage] = []
        self.stored, self.constants = set(given), hints.constants
        self._hints, self._all_read, self._blocks_channels = hints, _all_read(graph), blocks_channels
        self._copies: dict[tuple[Operand, DType], int] = {}

    def add(self, node: Node, alone: bool) -> None:
        """A node is `alone` if it is all of its value's stages, so that tiles may cut its loops."""
        if 0 in node.target.shape:
            return
        shared = self._copies
        if not alone:
            # A copy that two pieces shared would have to span all that lies between them.
            self._copies = {}
        if node.is_indexed:
            self._add_indexed(node)
        elif node.scans:
            self._add_scan(node)
        else:
            self._add_node(node, alone)
        self._copies = shared

    def _add_indexed(self, node: Node) -> None:
        moved = node.target if node.reduction == "lookup" else node.operands[0]
        if 0 in moved.shape:
            return
        entries = (label for label in node.sizes if label not in moved.labels)
        counters = label_counters((*moved.labels, *entries), node.sizes, len(moved.labels))
        self.stored.update(value for value in (node.operands[0].value,) if value is not None)
        row = self._hints(product(moved.shape)) // max(self._hints(product(node.operands[1].shape)), 1)
        # Tiles would check only the indices that they need.
        if node.reduction == "update" or not moved.shape or row > _SHORT_ROW or node.result not in self._all_read:
            self.stored.add(node.result)
        places = [self._place(operand, counters) for operand in (*node.operands, node.target)]
        places = [(value, location._replace(conditions=())) for value, location in places]
        self.stages.append(_stage(Formula.of(node), counters, places)._replace(failure=node.failure))

    def _add_scan(self, node: Node) -> None:
        *others, scanned = sorted(node.target.labels)
        counters = label_counters((*others, scanned), node.sizes, len(others))
        reads = [self._strided(*pair, counters) for pair in zip(node.operands, node.operand_types, strict=True)]
        self.stored.add(node.result)
        self.stages.append(_stage(Formula.of(node), counters, [*reads, self._place(node.target, counters)]))

    def _add_node(self, node: Node, alone: bool) -> None:
        if node.body == FIRST:
            node = node._replace(operands=(self._with_one_fill(node.operands[0], node.operand_types[0]),))
        indexing = partial(self._indexing, node)
        counters = find_counters(node, indexing, alone or node.accumulates, self._blocks_channels)
        write = self._place(node.target, counters)
        if -1 in write[1].conditions:
            return
        formula = Formula.of(node)
        if not write[1].is_affine and not formula.moves:
            self._add_and_scatter(node, alone)
            return
        if formula.moves and not node.accumulates and write[1].is_affine and not self._shares_a_copy(node, counters):
            self._add_copy(node, counters, write)
            return
        types = (*node.operand_types, *node.extra_types)
        reads = [self._strided(operand, dtype, counters) for operand, dtype in zip(node.reads, types, strict=True)]
        if node.accumulates and write[1].is_affine:
            formula, counters = _with_repeats_summed(formula, counters, write[1])
        self.stages.append(_stage(formula, counters, [*reads, write]))

    def _add_and_scatter(self, node: Node, alone: bool) -> None:
        """Only a copy follows a view, so the result is first computed in its own shape."""
        dtype = native(node.final_type)
        result = Operand(self._new(dtype, node.target.shape), whole(node.target.shape), node.target.labels)
        self._add_node(node._replace(target=result, accumulates=False), True)
        self._add_node(Node(node.target, dtype, (result,), accumulates=node.accumulates), alone)

    def _add_copy(self, node: Node, counters: Counters, write: _Place) -> None:
        operand, dtype = node.operands[0], node.operand_types[0]
        fills = (layer.fill for layer in operand.with_fills(dtype, native(dtype)).layers if layer.padded)
        fill = np.array(-1, native(dtype)).tobytes() if operand.value is None else next(fills, b"")
        read, formula = self._place(operand, counters), Formula.copy(node.dtype)
        if -1 in read[1].conditions:
            self.stages.append(_stage(formula._replace(operands=()), counters, [write])._replace(fill=fill))
        else:
            self.stages.append(_stage(formula, counters, [read, write])._replace(fill=fill))

    def _shares_a_copy(self, node: Node, counters: Counters) -> bool:
        """Whether a copy repeats cells so much, as windows do, that what it follows is better copied first."""
        operand = node.operands[0]
        if self._place(operand, counters)[1].is_affine:
            return False
        lower, _ = self._factored(operand, counters)
        return 3 * self._hints(product(lower.view.shape)) < 2 * self._hints(product(operand.view.shape))

    def _indexing(self, node: Node, counters: Counters) -> list[Dim]:
        """The expressions whose divisions the loops should be split for."""
        found = list(self._locate(node.target, counters, self._is_flat(node.result)).coordinates)
        for operand in node.reads:
            flat = operand.value is None or self._is_flat(operand.value)
            location = self._locate(operand, counters, flat)
            found += (*location.coordinates, *location.conditions) if node.only_moves or location.is_affine else ()
            if not location.is_affine:
                lower, upper = next(factorings(operand, self._shape_of(operand)))
                found += locate(upper, counters.of(upper), lower.view.shape).coordinates
        return found

    def _is_flat(self, value: int) -> bool:
        return value in self.stored and self.values[value].strides is None

    def _shape_of(self, operand: Operand) -> Shape:
        return operand.view.source if operand.value is None else self.values[operand.value].shape

    def _locate(self, operand: Operand, counters: Counters, flat: bool) -> Location:
        return locate(operand, counters.of(operand), self._shape_of(operand), flat)

    def _place(self, operand: Operand, counters: Counters) -> _Place:
        """By coordinates, which tiles need, unless the value is stored and its positions have fewer bends."""
        value = operand.value
        if value is None or (value in self.constants and self._is_flat(value)):
            return value, self._locate(operand, counters, True)
        location = self._locate(operand, counters, False)
        bends = len(bends_in(location.coordinates))
        if bends and self._is_flat(value):
            flat = self._locate(operand, counters, True)
            if len(bends_in(flat.coordinates)) < bends:
                return value, flat
        return value, location

    def _factored(self, operand: Operand, counters: Counters) -> tuple[Operand, Location]:
        """The least of the operand that must be copied, and the strided read of that copy."""
        options = (
            (lower, locate(upper, counters.of(upper), lower.view.shape))
            for lower, upper in factorings(operand, self._shape_of(operand))
        )
        return next(option for option in options if option[1].is_affine)

    def _strided(self, operand: Operand, dtype: DType, counters: Counters) -> _Place:
        direct = self._place(operand, counters)
        if direct[1].is_affine:
            return direct
        lower, location = self._factored(operand, counters)
        return self._copy(lower, dtype), location

    def _with_one_fill(self, operand: Operand, dtype: DType) -> Operand:
        """A stage has one fill, so what lies under an outer padding is copied first."""
        inner = operand.source
        if not isinstance(inner, Operand) or sum(layer.padded for layer in operand.layers) < 2:
            return operand
        return operand._replace(source=self._copy(inner, dtype))

    def _new(self, dtype: DType, shape: Shape) -> int:
        self.values.append(Value(dtype, shape))
        return len(self.values) - 1

    def _copy(self, operand: Operand, dtype: DType) -> int:
        labels, shape = tuple(range(len(operand.view.shape))), operand.view.shape
        operand = operand.with_fills(dtype, native(dtype))._replace(labels=labels, read_as="")
        key = operand, native(dtype)
        if key not in self._copies:
            self._copies[key] = value = self._new(native(dtype), shape)
            self.add(Node(Operand(value, whole(shape), labels), native(dtype), (operand,)), alone=True)
        return self._copies[key]


def _with_repeats_summed(formula: Formula, counters: Counters, write: Location) -> tuple[Formula, Counters]:
    """The loops of a scatter that do not move its target are a reduction."""
    moving = set().union(*map(variables_in, write.coordinates))
    loops = sorted(zip(counters.variables, counters.extents, strict=True), key=lambda loop: loop[0] not in moving)
    if formula.reduction or len(moving) == len(loops) or not formula.moves:
        return formula, counters
    variables, extents = zip(*loops, strict=True)
    return formula._replace(reduction="sum"), Counters(variables, extents, len(moving), counters.indices)


def _bend(op: str, left: Form, right: Form) -> Bend:
    def rises(form: Form) -> bool:
        return bool(form.terms) and not is_negative(form.terms[0][1])

    is_swapped = op in ("min", "max") and (bool(left.terms), rises(left)) < (bool(right.terms), rises(right))
    return Bend(op, right, left) if is_swapped else Bend(op, left, right)


def _stage(formula: Formula, counters: Counters, places: Sequence[_Place]) -> Stage:
    """`places` are those of the reads, and then of the target."""
    indices = [index for _, location in places for index in (*location.coordinates, *location.conditions)]
    # An atom's own order goes by a hash of its numbers, which would give each size another structure.
    atoms = sorted(bends_in(indices), key=lambda atom: (atom.depth, sorted(v.name for v in variables_in(atom.expr))))
    tested = [*(atom.expr for atom in atoms), *(value for _, location in places for value in location.conditions)]
    if not any(map(is_parametric, (*tested, *counters.extents))) and exact_dtype(tested) is object:
        raise IndexOverflowError("an index expression of this node may not fit in 64 bits")
    numbers: dict[Atom, int] = {atom: number for number, atom in enumerate((*counters.variables, *atoms))}

    def form(index: Dim) -> Form:
        scales: dict[int | None, dict[Monomial, int]] = {}
        for monomial, scale in terms_of(index).items():
            if monomial and monomial[-1].indexed:
                scales.setdefault(numbers[monomial[-1]], {})[monomial[:-1]] = scale
            else:
                scales.setdefault(None, {})[monomial] = scale
        constant = from_dict(scales.pop(None, {}))
        return Form(tuple((number, from_dict(scales[number])) for number in sorted(scales)), constant)  # type: ignore[type-var, misc]

    *reads, write = (
        Reference(value, tuple(map(form, coordinates)), flat, tuple(map(form, conditions)))
        for value, (coordinates, conditions, flat) in places
    )
    bends = tuple(_bend(atom.op, *map(form, atom.children)) for atom in atoms)
    return Stage(formula, counters.extents, counters.kept, tuple(reads), write, bends)
