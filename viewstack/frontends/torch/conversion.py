"""Converting the nodes of an ATen graph, one after another."""

import operator
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from viewstack.errors import ShapeError
from viewstack.expr.text import show_shape
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.operands import as_traced, broadcast, converted
from viewstack.frontends.numpy.recording import Recording
from viewstack.frontends.torch.folding import Constants, is_number
from viewstack.frontends.torch.layouts import as_constant, elementwise, memory_order, permuted, restored, widened
from viewstack.frontends.torch.sizes import Sizes
from viewstack.frontends.torch.table import CONVERTERS, Result, arguments_of
from viewstack.frontends.torch.tensors import check_plain, dtype_of, to_array
from viewstack.graph.nodes import Algorithm
from viewstack.views.stack import Shape

# Each registers what it converts. The converters call NumPy's functions on traced arrays.
import_module("viewstack.frontends.numpy.tracing")
for _module in "assignment attention creation layers lookups movement pointwise reductions resampling".split():  # noqa: SIM905
    import_module(f"{__package__}.operators.{_module}")


class Conversion:
    """One program. `declare` is as for `Sizes`, and `missing` gives the value of a node that was not converted."""

    def __init__(
        self,
        constants: Constants,
        declare: Callable[[Any], Any],
        missing: Callable[[Any], Any],
        algorithm: Algorithm = "direct",
        recording: Recording | None = None,
    ) -> None:
        self._algorithm = algorithm
        self.recording, self._constants, self._missing = recording or Recording(), constants, missing
        self.sizes, self.values = Sizes(self.recording, declare), dict[Any, Any]()
        # The batch norms that are already in the convolutions before them.
        self._absorbed: set[Any] = set()

    def input(self, shape: Shape, dtype: Any) -> Traced:
        return Traced(self.recording, self.recording.input(shape, np.dtype(dtype)))

    def input_like(self, example: Any) -> Traced:
        check_plain(example)
        return self.input(self.sizes.shape(example.shape), dtype_of(example.dtype))

    def value(self, node: Any) -> Any:
        if node not in self.values:
            if node in self._constants:
                self.values[node] = self._constant(self._constants[node])
            else:
                self.values[node] = self.sizes.number(node.meta["val"]) if is_number(node) else self._missing(node)
        return self.values[node]

    def convert(self, node: Any) -> Any:
        """Raises an error that says why, if the node cannot be converted."""
        if node.target is operator.getitem:
            found = self.value(node.args[0])[node.args[1]]
        elif node.target not in CONVERTERS:
            raise ShapeError("")
        else:
            for example in tree_leaves([own.meta.get("val") for own in (node, *node.all_input_nodes)]):
                if isinstance(example, torch.Tensor):
                    check_plain(example)
            found = self._operate(node)
        example = node.meta.get("val")
        self.values[node] = self._like(found, example) if isinstance(example, torch.Tensor) else found
        return self.values[node]

    def _operate(self, node: Any) -> Any:
        out, arguments = Result(self.sizes, node, self._constants, self._algorithm), arguments_of(node)
        if node.meta.get("val") is None:
            return CONVERTERS[node.target](out)
        if isinstance(node.meta["val"], torch.Tensor) and 0 in out.shape:
            return broadcast(as_traced(self.recording, np.zeros((), out.dtype)), out.shape)
        if affine := self._constants.scale_and_shift(node):
            out.only_first("the batch's statistics")
            return (self.value(arguments[0]) if node in self._absorbed else self._scaled(arguments[0], *affine),)
        folded = self._constants.with_batch_norm(node)
        arguments[1:3] = map(self._constant, folded) if folded else arguments[1:3]
        found = CONVERTERS[node.target](out, *(self._argument(own) for own in arguments))
        self._absorbed.update(node.users if folded else ())
        return found

    def _argument(self, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return list(map(self._argument, given))
        return self.value(given) if isinstance(given, torch.fx.Node) else given

    def _constant(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(self._constant, value))
        if isinstance(value, torch.Tensor):
            check_plain(value)
            return as_constant(self.recording, to_array(value))
        return value

    def _scaled(self, node: Any, *affine: Any) -> Traced:
        x = self.value(node)
        parts = (to_array(own).astype(widened(x.dtype)).reshape(-1, *[1] * (x.ndim - 2)) for own in affine)
        operands = x, *(as_constant(self.recording, own) for own in parts)
        return elementwise(self.recording, lambda x, scale, shift: x * scale + shift, operands, widened(x.dtype))

    def _like(self, array: Traced, example: Any) -> Traced:
        """With the dtype that PyTorch gives, and checked against its shape."""
        shape, holds = self.sizes.shape(example.shape), self.recording.conditions.holds
        if array.ndim != len(shape) or not all(holds(a - b, "==") for a, b in zip(array.dims, shape, strict=True)):
            raise ShapeError(f"it gives the shape {show_shape(array.dims)} here, and {show_shape(shape)} in PyTorch")
        if array.dtype == dtype_of(example.dtype):
            return array
        order = memory_order(array)
        return restored(converted(permuted(array, order), dtype_of(example.dtype)), order)


def name_of(node: Any) -> str:
    """That of its operator, as PyTorch prints it."""
    return (
        str(node.target)
        if isinstance(node.target, torch._ops.OpOverload)
        else getattr(node.target, "__name__", node.name)
    )
