"""The weights of a Winograd convolution, transformed by an ordinary contraction."""

from functools import cached_property, partial
from typing import cast

import numpy as np

from viewstack.backends.cpu.plan.contraction import Contraction
from viewstack.backends.cpu.plan.prepacking import kept
from viewstack.backends.cpu.runtime.memory import Memory
from viewstack.graph.job import Array, Constant, DType, Input, Job, Operand, array_of
from viewstack.graph.layout import Layout, Vector, row_major_strides
from viewstack.lowering.nest import Nest, checked_stack
from viewstack.lowering.toom_cook import transforms
from viewstack.views.view import View, stack_of


class Weights:
    """From `(group, filter, channel, 3, 3)` to `(group, panel, row, column, channel, filter of the panel)`."""

    def __init__(self, operand: Operand, source: Layout, dtype: DType, side: int, nr: int, threads: int) -> None:
        kernels = View(checked_stack(operand, source))
        groups, filters, channels, _, _ = cast(Vector, kernels.shape)
        matrix = transforms(side).weights
        self._both = np.einsum("ai,bj->abij", matrix, matrix).astype(dtype)
        padded = kernels.pad([(0, 0), (0, -filters % nr), (0, 0), (0, 0), (0, 0)]).reshape((-1, nr), axes=(1, 2))
        operands = (
            Operand(stack_of(View.contiguous(self._both.shape)), (2, 3, 6, 7)),
            operand._replace(view=stack_of(padded), labels=(0, 1, 5, 4, 6, 7), bindings=()),
        )
        shape = groups, cast(int, padded.shape[1]), len(matrix), len(matrix), channels, nr
        self.layout = Layout(dtype, shape, row_major_strides(shape, dtype.itemsize))
        self._job = Job("contract", operands, tuple(range(6)), shape, dtype)
        self._source, self._threads, self._key = source, threads, repr(self._job)

    def of(self, value: Input) -> Array:
        transform = partial(self._transform, array_of(value))
        return kept(value, self._key, transform) if isinstance(value, Constant) else transform()

    @cached_property
    def _plan(self) -> Contraction:
        layouts = [Layout.of(self._both), self._source]
        nest = Nest(self._job.operands, layouts)
        return Contraction(self._job, nest, layouts, (False, False), self.layout, self._threads)

    def _transform(self, array: Array) -> Array:
        out = Memory.empty(self.layout.reach()[1]).bytes.view(self.layout.dtype).reshape(self.layout.shape)
        self._plan.run([self._both, array], [self._both, array, out])
        return out
