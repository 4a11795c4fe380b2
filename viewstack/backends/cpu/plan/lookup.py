"""The plan for a node that reads a table at the indices in another array."""

from typing import Any

import numpy as np

from viewstack.backends.arrays import array_of
from viewstack.graph.checks import check_indices
from viewstack.graph.nodes import Node


class Lookup:
    """Its operands and its target are whole values. A flat view may take only the first cells of any array."""

    def __init__(self, node: Node) -> None:
        self._axis = node.operands[0].labels.index(node.reduced[0])
        self._failure = node.failure
        self._shapes = [operand.shape for operand in node.operands]

    def run(self, values: list[Any]) -> None:
        *given, out = map(array_of, values)
        table, index = (
            array if array.shape == shape else array.reshape(-1)[: shape[0]]
            for array, shape in zip(given, self._shapes, strict=True)
        )
        check_indices(int(index.min()), int(index.max()), table.shape[self._axis], self._failure)
        # In its default mode, NumPy would fill a buffer first.
        np.take(table, index, self._axis, out, mode="clip")
