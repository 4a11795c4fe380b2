"""A program's graph with its sizes left as symbols, for a back end that compiles it once for all of them."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from viewstack.errors import ShapeError
from viewstack.expr.core import Dim
from viewstack.graph.cases import USUAL, Case, extents_of, in_case, mirror_slacks
from viewstack.graph.checks import check_structure
from viewstack.graph.dtypes import DType
from viewstack.graph.evaluation import Evaluation
from viewstack.graph.layout import Vector
from viewstack.graph.nodes import WHOLE, Graph, Node
from viewstack.graph.passes import concrete, normalized, prepared
from viewstack.graph.requirements import requirements_of
from viewstack.views.stack import Shape


class SymbolicGraph(NamedTuple):
    """`shapes` has those of the inputs that are read, and then of the outputs. `sizes` evaluates them in that order."""

    graph: Graph
    shapes: dict[int, Shape]
    requirements: list[Dim]
    sizes: Evaluation


@lru_cache(maxsize=256)
def symbolic(graph: Graph, case: Case) -> SymbolicGraph | None:
    """None if the graph has no such form, or is wrong in this case. `concrete` then says why."""
    if not _can_stay_symbolic(graph):
        return None
    with suppress(ShapeError):
        return _form(in_case(graph, case), case)
    return None


@lru_cache(maxsize=256)
def _can_stay_symbolic(graph: Graph) -> bool:
    """Outside a program, a scatter is lowered for its sizes, since it may then become a gather."""
    if any(node.target.view == WHOLE or (node.accumulates and not graph.reused) for node in graph.nodes):
        return False
    check_structure(graph)
    return all(map(_has_sound_labels, graph.nodes))


def _form(graph: Graph, case: Case) -> SymbolicGraph | None:
    shapes: dict[int, Shape] = {}
    for *_, layer in (operand.layers for node in graph.nodes for operand in node.reads):
        if isinstance(layer.source, int) and layer.source < graph.inputs:
            shape = layer.boundary.inside(layer.view.source) if layer.boundary else layer.view.source
            shapes[layer.source] = max(shapes.get(layer.source, shape), shape, key=len)
    requirements = dict.fromkeys([*case.zeros, *(-zero for zero in case.zeros), *requirements_of(graph, shapes)])
    if any(isinstance(requirement, int) and requirement < 0 for requirement in requirements):
        return None
    joined = in_case(prepared(graph), case)
    requirements.update(dict.fromkeys(requirements_of(joined, shapes)))
    shapes |= {value: graph.shapes[value] for value in graph.outputs}
    sizes = Evaluation.of(list(requirements), [size for shape in shapes.values() for size in shape])
    return SymbolicGraph(joined, shapes, list(requirements), sizes)


def _has_sound_labels(node: Node) -> bool:
    """`concrete` says what is wrong with others."""
    kept = set(node.target.labels)
    in_result = all(kept.issuperset(operand.labels) for operand in (node.extras if node.reduction else node.reads))
    fit = all(len(operand.labels) == len(operand.view.shape) for operand in (*node.reads, node.target))
    return in_result and fit and len(kept) == len(node.target.labels) and (node.accumulates or not node.target.boundary)


class Cases:
    """What decides the case of a graph that can stay symbolic."""

    def __init__(self, graph: Graph) -> None:
        graphs = graph, normalized(graph)
        self.extents, self.slacks = extents_of(*graphs), mirror_slacks(*graphs)
        self._values = Evaluation.of([], [*self.extents, *self.slacks])

    def at(self, sizes: Mapping[str, int]) -> Case:
        values = self._values.at(sizes)
        if values is None:
            return USUAL
        zeros = tuple(extent for extent, value in zip(self.extents, values, strict=False) if value == 0)
        return Case(zeros, any(slack < 0 for slack in values[len(self.extents) :]))


cases_of = lru_cache(maxsize=256)(Cases)


class Bound(NamedTuple):
    """The case that a graph's bindings are in, and the `shapes` of its symbolic form there."""

    case: Case
    shapes: dict[int, Vector]


@lru_cache(maxsize=256)
def bound_form(graph: Graph) -> Bound | None:
    """None if no symbolic form holds at its bindings."""
    if not graph.bindings or not _can_stay_symbolic(graph.unbound):
        return None
    return _bound(graph, USUAL) or _bound(graph, cases_of(graph.unbound).at(dict(graph.bindings)))


def _bound(graph: Graph, case: Case) -> Bound | None:
    found = symbolic(graph.unbound, case)
    sizes = found and found.sizes.at(dict(graph.bindings))
    if found is None or sizes is None:
        return None
    rest = iter(sizes)
    return Bound(case, {value: tuple(islice(rest, len(shape))) for value, shape in found.shapes.items()})


@lru_cache(maxsize=256)
def output_types(graph: Graph) -> list[tuple[Vector, DType]]:
    bound = bound_form(graph)
    if bound is None:
        return concrete(graph).output_types
    return [(bound.shapes[value], graph.dtypes[value]) for value in graph.outputs]
