"""Placing a graph's intermediate values in one block of memory, which those that are no longer read give back."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from viewstack.graph.nodes import Graph

_ALIGNMENT = 256


class Arena(NamedTuple):
    """In bytes: where each intermediate starts, and the size of the whole."""

    offsets: dict[int, int]
    size: int


def plan_arena(graph: Graph) -> Arena:
    """For a graph that runs a node at a time."""
    sizes = {k: prod(shape) * graph.dtypes[k].itemsize for k, shape in graph.shapes.items() if k not in graph.outputs}
    return place_values([[own.value for own in (node.target, *node.reads)] for node in graph.nodes], sizes)


def place_values(uses: Sequence[Sequence[int | None]], sizes: Mapping[int, int]) -> Arena:
    """`uses` has the values of each step. One with a size takes the first gap that holds it, up to its last use."""
    last_use = {value: position for position, values in enumerate(uses) for value in values}
    offsets: dict[int, int] = {}
    live: list[tuple[int, int, int]] = []
    size = 0
    for position, value in ((position, value) for position, values in enumerate(uses) for value in values):
        if value is None or value in offsets or value not in sizes:
            continue
        length = sizes[value] + -sizes[value] % _ALIGNMENT
        live, start = sorted(entry for entry in live if entry[2] >= position), 0
        for begin, end, _ in live:
            if begin - start >= length:
                break
            start = max(start, end)
        live.append((start, start + length, last_use[value]))
        offsets[value], size = start, max(size, start + length)
    return Arena(offsets, size)
