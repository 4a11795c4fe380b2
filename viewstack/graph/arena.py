"""Placing a graph's intermediate values in one block of memory, which those that are no longer read give back."""

from math import prod
from typing import NamedTuple

from viewstack.graph.nodes import Graph

_ALIGNMENT = 256


class Arena(NamedTuple):
    """In bytes: where each intermediate starts, in row-major order, and the size of the whole."""

    offsets: dict[int, int]
    size: int


def plan_arena(graph: Graph) -> Arena:
    """Each value takes the first gap that holds it, from its first write to its last use."""
    uses = [(node.result, *(operand.value for operand in node.reads)) for node in graph.nodes]
    last_use = {value: position for position, values in enumerate(uses) for value in values}
    offsets: dict[int, int] = {}
    live: list[tuple[int, int, int]] = []
    size = 0
    for position, node in enumerate(graph.nodes):
        if (value := node.result) in offsets or value in graph.outputs:
            continue
        length = prod(graph.shapes[value]) * graph.dtypes[value].itemsize
        length += -length % _ALIGNMENT
        live, start = sorted(entry for entry in live if entry[2] >= position), 0
        for begin, end, _ in live:
            if begin - start >= length:
                break
            start = max(start, end)
        live.append((start, start + length, last_use[value]))
        offsets[value], size = start, max(size, start + length)
    return Arena(offsets, size)
