"""The weights of a Winograd convolution, transformed by a graph of their own."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from viewstack.backends.arrays import Constant, Input, array_of
from viewstack.backends.cpu.plan.prepacking import kept
from viewstack.backends.cpu.runtime.memory import Memory
from viewstack.backends.executor import Executable, Signature, signature_of
from viewstack.graph.dtypes import Array, DType
from viewstack.graph.elementwise.expressions import PRODUCT
from viewstack.graph.layout import Layout
from viewstack.graph.nodes import WHOLE, Graph, Node, Operand
from viewstack.lowering.toom_cook import transforms
from viewstack.views.construct import whole
from viewstack.views.view import View, stack_of

Compiler: TypeAlias = Callable[[Graph, Signature, int], Executable]


class Weights:
    """From `(group, filter, channel, 3, 3)` to `(group, row, column, panel, channel, filter of the panel)`."""

    def __init__(
        self, operand: Operand, stored: DType, dtype: DType, side: int, nr: int, threads: int, compile: Compiler
    ) -> None:
        groups, filters, channels, _, _ = operand.shape
        matrix = transforms(side).weights
        self._both = np.einsum("ai,bj->abij", matrix, matrix).astype(dtype)
        widths = [(0, 0), (0, -filters % nr), (0, 0), (0, 0), (0, 0)]
        panels = stack_of(View(operand.view).pad(widths).reshape((-1, nr), axes=(1, 2)))
        own = operand.changed(lambda layer: layer._replace(source=1) if isinstance(layer.source, int) else layer)
        operands = (
            Operand(0, whole(self._both.shape), (1, 2, 6, 7)),
            own._replace(view=panels, labels=(0, 3, 5, 4, 6, 7)),
        )
        node = Node(Operand(2, WHOLE, tuple(range(6))), dtype, operands, PRODUCT, "sum")
        self._graph, self._compile, self._threads = Graph((dtype, stored, dtype), 2, (node,), (2,)), compile, threads
        self.layout = Layout.row_major(dtype, (groups, len(matrix), len(matrix), operands[1].shape[1], channels, nr))

    def of(self, value: Input) -> Array:
        transform = partial(self._transform, array_of(value))
        return kept(value, self._graph, transform) if isinstance(value, Constant) else transform()

    def _transform(self, array: Array) -> Array:
        out = Memory.empty(self.layout.reach()[1]).bytes.view(self.layout.dtype).reshape(self.layout.shape)
        inputs = [self._both, array]
        self._compile(self._graph, signature_of(inputs, [out]), self._threads)(inputs, [out])
        return out
