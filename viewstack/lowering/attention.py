"""Finding attention in a concrete graph: a product, nodes that work along each row of that, and a second product.

A row of the scores belongs to one query, so any few queries can go through all the nodes by themselves.
"""

from collections.abc import Container, Iterator, Sequence
from math import prod
from typing import NamedTuple

from viewstack.graph.layout import Vector, row_major_strides
from viewstack.graph.nodes import Graph, Node, Operand

# With fewer queries, most lanes would be empty, and the scores are small.
_FEWEST_QUERIES = 8


class Step(NamedTuple):
    """A node and the roles of its labels. Between them, those of the `batch` count the matrices of scores.

    `keys` is None in a node that has a cell for each query. `features` is the other label of a product.
    """

    node: Node
    batch: Vector
    queries: int
    keys: int | None
    features: int | None = None


class Attention(NamedTuple):
    """The second operand of `scoring` has the queries, and that of `mixing` the weights. Only `mixing` is stored."""

    scoring: Step
    between: list[Step]
    mixing: Step

    @property
    def inner(self) -> list[int]:
        return [step.node.result for step in (self.scoring, *self.between)]


def find_attentions(graph: Graph, constants: Container[int]) -> Iterator[Attention]:
    """A product with constant weights is a linear layer, whose own plan keeps them packed."""
    readers: dict[int | None, dict[int, None]] = {}
    for position, node in enumerate(graph.nodes):
        for operand in node.reads:
            readers.setdefault(operand.value, {})[position] = None
    taken = set[int]()
    for node in graph.nodes:
        if _is_product(node, graph, constants) and node.result not in taken:
            found = _follow(node, graph, readers)
            if found and _is_product(last := found.mixing.node, graph, constants) and last.result not in taken:
                taken.add(last.result)
                yield found


def _is_product(node: Node, graph: Graph, constants: Container[int]) -> bool:
    if not (node.multiplies and node.is_plain and node.dtype.kind == "f") or node.accumulates:
        return False
    alone = len(node.operands) == 2 and len(graph.writers[node.result]) == 1 and 0 not in node.sizes.values()
    return alone and len(_long(node, node.reduced)) == 1 and not any(own.value in constants for own in node.operands)


def _follow(first: Node, graph: Graph, readers: dict[int | None, dict[int, None]]) -> Attention | None:
    if len(axes := _long(first, first.target.labels)) < 2 or first.sizes[axes[-2]] < _FEWEST_QUERIES:
        return None
    shape = prod(first.sizes[label] for label in axes[:-2]), first.sizes[axes[-2]], first.sizes[axes[-1]]
    scoring = _as_product(Step(first, axes[:-2], axes[-2], axes[-1], *_long(first, first.reduced)))
    if scoring is None or not _lies_in_order(first.target, scoring, True) or graph.dtypes[first.result] != first.dtype:
        return None
    # For each inner value, whether it has a cell for each key.
    wide, between, pending = {first.result: True}, list[Step](), set(readers.get(first.result, ()))
    while pending and wide.keys().isdisjoint(graph.outputs):
        pending.remove(position := min(pending))
        if (step := _step_of(node := graph.nodes[position], wide, shape)) is None:
            return None
        if step.features is not None:
            mixing = None if pending or not any(own.node.reduction for own in between) else _as_product(step)
            return Attention(scoring, between, mixing) if mixing and _mixes(mixing, wide, graph, first) else None
        wide[node.result] = step.keys in node.target.labels
        if len(graph.writers[node.result]) > 1 or not _lies_in_order(node.target, step, wide[node.result]):
            return None
        between.append(step)
        pending.update(readers.get(node.result, ()))
    return None


def _step_of(node: Node, wide: dict[int, bool], shape: Vector) -> Step | None:
    """None unless the node reads each inner value at its own query, and reduces only over keys."""
    inner = [operand for operand in node.reads if operand.value in wide]
    axes = _long(node, inner[0].labels)
    keys = axes[-1] if len(axes) > 1 and prod(inner[0].shape) == prod(shape) else None
    *batch, queries = axes[: -1 if keys is not None else None] or (None,)
    others = [label for label in _long(node, node.sizes) if label not in axes]
    if queries is None or len(others) > node.multiplies or node.accumulates or node.reduction == "lookup":
        return None
    step, sizes = Step(node, tuple(batch), queries, keys, *others), node.sizes
    found = prod(sizes[label] for label in batch), sizes[queries], shape[2] if keys is None else sizes[keys]
    if found != shape or set(_long(node, node.reduced)) != ({keys} if node.reduction else set()):
        return None
    known = all(own.value is not None and len(set(own.labels)) == len(own.labels) for own in node.reads)
    return step if known and all(_lies_in_order(own, step, wide[own.value or 0]) for own in inner) else None


def _as_product(step: Step) -> Step | None:
    """With the operand that moves along the queries second. The other must not."""
    a, b = sorted(step.node.operands, key=lambda own: own.moves_along(step.queries))
    other = step.keys if step.keys in step.node.target.labels else step.features
    if a.moves_along(step.queries) or b.moves_along(other):
        return None
    return step._replace(node=step.node._replace(operands=(a, b)))


def _mixes(step: Step, wide: dict[int, bool], graph: Graph, first: Node) -> bool:
    values, weights = (operand.value for operand in step.node.operands)
    same = weights in wide and graph.dtypes[weights or 0] == step.node.dtype == first.dtype
    return same and wide[weights or 0] and values not in wide


def _long(node: Node, labels: Sequence[int] | dict[int, int]) -> Vector:
    sizes = node.sizes
    return tuple(label for label in labels if sizes[label] > 1)


def _lies_in_order(operand: Operand, step: Step, wide: bool) -> bool:
    """Whether it is all of a row-major value of the batch, the queries and, if it is `wide`, the keys."""
    if len(operand.layers) > 1 or operand.boundary or operand.padded or len(operand.view.levels) > 1:
        return False
    if wide and step.keys is None:
        return False
    labels, sizes = [*step.batch, step.queries, *[step.keys or 0] * wide], step.node.sizes
    wanted = dict(zip(labels, row_major_strides([sizes[label] for label in labels], 1), strict=True))
    ((axes, offset),) = operand.view.levels
    found = {
        label: axis.stride for label, axis in zip(operand.labels, axes, strict=True) if axis.size != 1 and axis.stride
    }
    return offset == 0 and found == wanted
