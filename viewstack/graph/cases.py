"""Sizes at which a symbolic graph changes its form: something is empty, or an axis is shorter than its mirror."""

from dataclasses import replace
from typing import NamedTuple

from viewstack.expr.core import Dim
from viewstack.graph.nodes import Graph, Operand
from viewstack.views.stack import Stack, blank_levels


class Case(NamedTuple):
    """The extents that are 0, and whether some boundary has to mirror its axis more than once."""

    zeros: tuple[Dim, ...] = ()
    is_short: bool = False


USUAL = Case()


def extents_of(*graphs: Graph) -> list[Dim]:
    """The symbolic sizes of their views, with and without padding."""
    found: list[Dim] = []
    for view in dict.fromkeys(layer.view for graph in graphs for layer in graph.layers):
        found += view.source
        found += (extent for level in view.levels for axis in level.axes for extent in (axis.size, axis.real))
    return [extent for extent in dict.fromkeys(found) if not isinstance(extent, int)]


def mirror_slacks(*graphs: Graph) -> list[Dim]:
    """Dims that are negative where an axis is too short to be mirrored only once."""
    found = []
    for layer in (layer for graph in graphs for layer in graph.layers):
        if layer.boundary is not None:
            sizes = enumerate(layer.boundary.inside(layer.view.source))
            found += [size - least for axis, size in sizes if (least := layer.boundary.least_size(axis)) > 1]
    return [slack for slack in dict.fromkeys(found) if not isinstance(slack, int)]


def in_case(graph: Graph, case: Case) -> Graph:
    """The same graph wherever those extents are 0. What is empty is then plainly so, as in a concrete graph."""
    if case == USUAL:
        return graph
    zeros = {0, *case.zeros}

    def emptied(view: Stack) -> Stack:
        shape, source = (tuple(0 if size in zeros else size for size in sizes) for sizes in (view.shape, view.source))
        is_blank = any(axis.size in zeros or axis.real in zeros for level in view.levels for axis in level.axes)
        return view._replace(levels=blank_levels(shape) if is_blank else view.levels, source=source)

    def change(layer: Operand) -> Operand:
        boundary = layer.boundary and layer.boundary._replace(folds=case.is_short)
        return layer._replace(view=emptied(layer.view), boundary=boundary)

    nodes = (node.with_reads(change)._replace(target=change(node.target)) for node in graph.nodes)
    return replace(graph, nodes=tuple(nodes))
