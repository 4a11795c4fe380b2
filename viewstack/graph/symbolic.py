"""A program's graph with its sizes left as symbols, for a back end that compiles it once for all of them."""

from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from viewstack.expr.core import Dim
from viewstack.graph.checks import check_structure
from viewstack.graph.dtypes import DType
from viewstack.graph.layout import Vector
from viewstack.graph.nodes import WHOLE, Graph, Node
from viewstack.graph.passes import concrete, normalized
from viewstack.graph.requirements import Evaluation, requirements_of
from viewstack.views.stack import Shape


class SymbolicGraph(NamedTuple):
    """`shapes` has those of the inputs that are read, and then of the outputs. `sizes` evaluates them in that order."""

    graph: Graph
    shapes: dict[int, Shape]
    requirements: list[Dim]
    sizes: Evaluation


@lru_cache(maxsize=256)
def symbolic(graph: Graph) -> SymbolicGraph | None:
    """None unless the graph is one that a trace gives: each target has a view, and no node accumulates."""
    if any(node.target.view == WHOLE or node.accumulates or node.target.boundary for node in graph.nodes):
        return None
    check_structure(graph)
    if not all(map(_has_sound_labels, graph.nodes)):
        return None
    shapes: dict[int, Shape] = {}
    for *_, layer in (operand.layers for node in graph.nodes for operand in node.reads):
        if isinstance(layer.source, int) and layer.source < graph.inputs:
            shape = layer.boundary.inside(layer.view.source) if layer.boundary else layer.view.source
            shapes[layer.source] = max(shapes.get(layer.source, shape), shape, key=len)
    requirements = dict.fromkeys(requirements_of(graph, shapes))
    if any(isinstance(requirement, int) and requirement < 0 for requirement in requirements):
        return None
    joined = normalized(graph)
    requirements.update(dict.fromkeys(requirements_of(joined, shapes)))
    shapes |= {value: graph.shapes[value] for value in graph.outputs}
    sizes = Evaluation(list(requirements), [size for shape in shapes.values() for size in shape])
    return SymbolicGraph(joined, shapes, list(requirements), sizes)


def _has_sound_labels(node: Node) -> bool:
    """`concrete` says what is wrong with others."""
    kept = set(node.target.labels)
    in_result = all(kept.issuperset(operand.labels) for operand in (node.extras if node.reduction else node.reads))
    fit = all(len(operand.labels) == len(operand.view.shape) for operand in (*node.reads, node.target))
    return in_result and fit and len(kept) == len(node.target.labels)


@lru_cache(maxsize=256)
def bound_shapes(graph: Graph) -> dict[int, Vector] | None:
    """The `shapes` of its symbolic form at its bindings, or None if that form does not hold there."""
    found = symbolic(graph.unbound) if graph.bindings else None
    sizes = found and found.sizes.at(dict(graph.bindings))
    if found is None or sizes is None:
        return None
    rest = iter(sizes)
    return {value: tuple(islice(rest, len(shape))) for value, shape in found.shapes.items()}


@lru_cache(maxsize=256)
def output_types(graph: Graph) -> list[tuple[Vector, DType]]:
    shapes = bound_shapes(graph)
    if shapes is None:
        return concrete(graph).output_types
    return [(shapes[value], graph.dtypes[value]) for value in graph.outputs]
