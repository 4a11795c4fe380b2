"""A graph as programs, with PyTorch's own operators between them for what is not converted.

Views, sizes and constants cost next to nothing. So each side makes those that it needs, and only the results of
real work cross between them.
"""

import logging
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from viewstack.errors import ShapeError
from viewstack.frontends.torch.conversion import Conversion, name_of
from viewstack.frontends.torch.folding import Constants, is_number, is_view
from viewstack.frontends.torch.layouts import permuted
from viewstack.frontends.torch.sizes import declared, expression_of
from viewstack.frontends.torch.tensors import to_array, to_tensor
from viewstack.graph.nodes import Algorithm
from viewstack.graph.program_file import ProgramData
from viewstack.views.analysis.layout import order_of_strides

log = logging.getLogger("viewstack")
# It takes arrays, and gives a sequence of them.
Runner = Callable[[list[Any]], Sequence[Any]]


class _Source(NamedTuple):
    """Where a symbol's value is: in a placeholder, or in its size along an axis."""

    node: Any
    axis: int | None
    dim: Any


class _Part:
    """The nodes of one program. A symbol's value reaches it as the length of an array that holds no memory."""

    def __init__(self, constants: Constants, sources: dict[Any, _Source], algorithm: Algorithm) -> None:
        self.nodes: dict[Any, None] = {}
        self.arguments: list[Any] = []
        self._sources, self._declared = sources, set[Any]()
        self.conversion = Conversion(constants, self._declare, self._fetch, algorithm)

    def add(self, node: Any) -> None:
        """With the nodes that take its results apart."""
        parts = [user for user in node.users if user.target is operator.getitem and user.users]
        for own in (node, *parts):
            self.conversion.convert(own)
            if isinstance(own.meta.get("val"), torch.Tensor):
                self.order_of(own)
        self.nodes.update(dict.fromkeys((node, *parts)))

    def order_of(self, node: Any) -> list[int]:
        """PyTorch's later views count on the layout that it would have given."""
        example, sizes = node.meta["val"], self.conversion.sizes
        return order_of_strides(sizes.shape(example.shape), sizes.shape(example.stride()))

    def _declare(self, symbol: Any) -> Any:
        if (source := self._sources.get(symbol)) is not None and symbol not in self._declared:
            self._declared.add(symbol)
            self.conversion.input((self.conversion.recording.conditions.dim(source.dim, "a size"),), bool)
            self.arguments.append(source)
        return source and source.dim

    def _fetch(self, node: Any) -> Any:
        if is_view(node):
            try:
                return self.conversion.convert(node)
            except ShapeError:
                if self._reads_own(node):
                    raise
        array = self.conversion.input_like(node.meta["val"])
        self.arguments.append(node)
        return array

    def _reads_own(self, node: Any) -> bool:
        return node in self.nodes or (
            (is_view(node) or is_number(node)) and any(map(self._reads_own, node.all_input_nodes))
        )


class Partition:
    """`module` computes what the given one does. `weights` has the placeholders that are taken as constants."""

    def __init__(
        self, given: Any, weights: dict[Any, Any], load: Callable[[ProgramData], Runner], algorithm: Algorithm
    ) -> None:
        self._constants, self._load, self._graph = Constants(weights), load, torch.fx.Graph()
        placeholders = given.graph.find_nodes(op="placeholder")
        self._outer = {node: self._graph.node_copy(node) for node in placeholders}
        self._sources, self._placed = _find_sources(placeholders), set[Any]()
        self._new_part = partial(_Part, self._constants, self._sources, algorithm)
        self._part = self._new_part()
        for node in given.graph.nodes:
            if node in self._outer or node in self._placed or not (node.users or node.is_impure()):
                continue
            if self._constants.fold(node) or self._is_free(node):
                continue
            if node.op == "output" or not (self._attempt(node) or self._attempt_afresh(node)):
                self._close()
                self._copied(node)
                self._placed.add(node)
        self.module = torch.fx.GraphModule(given, self._graph)

    def _is_free(self, node: Any) -> bool:
        return is_view(node) or is_number(node) or node in self._constants

    def _attempt(self, node: Any) -> bool:
        if node.target is operator.getitem:
            return False
        try:
            self._part.add(node)
        except Exception as error:
            self._why = error
            return False
        self._placed.update(self._part.nodes)
        return True

    def _attempt_afresh(self, node: Any) -> bool:
        """In a new program, a view that is not converted may be an input."""
        if node.target is operator.getitem:
            return False
        self._close()
        if self._attempt(node):
            return True
        log.info("%s runs in PyTorch: %s", name_of(node), str(self._why) or "it is not converted")
        return False

    def _close(self) -> None:
        part, self._part = self._part, self._new_part()
        tensors = (node for node in part.nodes if isinstance(node.meta.get("val"), torch.Tensor))
        if not (results := [node for node in tensors if self._is_needed(node)]):
            return
        orders = list(map(part.order_of, results))
        arrays = map(permuted, map(part.conversion.value, results), orders)
        data = part.conversion.recording.finish([array.cells for array in arrays])
        call = self._graph.call_function(
            _on_tensors(self._load(data), orders), tuple(map(self._argument, part.arguments))
        )
        self._outer |= {node: self._graph.call_function(operator.getitem, (call, k)) for k, node in enumerate(results)}

    def _is_needed(self, node: Any) -> bool:
        """By a node that is still to come."""
        return any(self._is_needed(user) if self._is_free(user) else user not in self._placed for user in node.users)

    def _argument(self, given: Any) -> Any:
        if not isinstance(given, _Source):
            return self._copied(given)
        node = self._outer[given.node]
        return node if given.axis is None else self._graph.call_method("size", (node, given.axis))

    def _copied(self, node: Any) -> Any:
        if node not in self._outer:
            self._outer[node] = self._graph.node_copy(node, self._copied)
        return self._outer[node]


def _find_sources(placeholders: Sequence[Any]) -> dict[Any, _Source]:
    sources: dict[Any, _Source] = {}
    for node in placeholders:
        example = node.meta.get("val")
        for axis, size in enumerate(example.shape) if isinstance(example, torch.Tensor) else [(None, example)]:
            if isinstance(size, torch.SymInt) and (symbol := expression_of(size)).is_Symbol:
                dim = declared(symbol.name, size.node.shape_env.var_to_range[symbol])
                sources.setdefault(symbol, _Source(node, axis, dim))
    return sources


def _on_tensors(run: Runner, orders: list[list[int]]) -> Callable[..., list[Any]]:
    inverses = [np.argsort(order).tolist() for order in orders]

    def program(*given: Any) -> list[Any]:
        arrays = [np.broadcast_to(False, max(own, 0)) if isinstance(own, int) else to_array(own) for own in given]
        return [to_tensor(array.transpose(axes)) for array, axes in zip(run(arrays), inverses, strict=True)]

    return program
