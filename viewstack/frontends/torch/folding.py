"""What is computed once, by PyTorch, because it depends on the weights alone."""

import operator
from math import prod
from typing import Any

import torch

from viewstack.frontends.torch.sizes import expression_of
from viewstack.frontends.torch.table import arguments_of, operator_named

CONVOLUTION, BATCH_NORM = map(operator_named, ("convolution", "_native_batch_norm_legit_no_training"))
# A result with more cells than this, and than its arguments have, is computed when the program runs.
_MOST_NEW_CELLS = 2**20


def is_view(node: Any) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return node.op == "call_function" and (
        getattr(node.target, "is_view", False) or node.target is operator_named("_unsafe_view")
    )


def is_number(node: Any) -> bool:
    return isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool | int | float)


class Constants(dict[Any, Any]):
    """The value of each node that is always the same."""

    def fold(self, node: Any) -> bool:
        """Whether the node is constant. Nodes are given in the graph's order."""
        if is_number(node):
            if isinstance(value := node.meta["val"], torch.SymInt) and expression_of(value).is_Integer:
                value = int(expression_of(value))
            if isinstance(value, int | float):
                self[node] = value
        elif node.op == "get_attr":
            self[node] = operator.attrgetter(node.target)(node.graph.owning_module)
        elif _is_pure(node) and all(own in self for own in node.all_input_nodes) and self._is_small(node):
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), self.__getitem__)
            # The caller's autocast is already in the graph.
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                self[node] = node.target(*args, **kwargs)
        return node in self

    def _is_small(self, node: Any) -> bool:
        if not isinstance(result := node.meta.get("val"), torch.Tensor) or is_view(node):
            return True
        given = sum(self[own].numel() for own in node.all_input_nodes if isinstance(self[own], torch.Tensor))
        return isinstance(cells := prod(result.shape), int) and cells <= max(given, _MOST_NEW_CELLS)

    def scale_and_shift(self, norm: Any) -> tuple[Any, Any] | None:
        """Those of a batch norm whose statistics are constant, in float64."""
        if norm.target is not BATCH_NORM:
            return None
        _, *parts, _, epsilon = arguments_of(norm)
        if not all(part is None or part in self for part in parts):
            return None
        gain, bias, mean, variance = (None if part is None else self[part].detach().double() for part in parts)
        scale = (1 if gain is None else gain) / (variance + epsilon).sqrt()
        return scale, (0 if bias is None else bias) - mean * scale

    def with_batch_norm(self, conv: Any) -> tuple[Any, Any] | None:
        """The weights and the bias with which a convolution gives the result of the batch norm after it."""
        if conv.target is not CONVOLUTION or len(conv.users) != 1:
            return None
        (_, weights, bias, _, _, _, transposed, _, groups), (norm,) = arguments_of(conv), conv.users
        if weights not in self or not (bias is None or bias in self) or not (affine := self.scale_and_shift(norm)):
            return None
        (scale, shift), given = affine, self[weights].detach()
        grouped = given.unflatten(0, (groups, -1))
        by_filter = scale.reshape(groups, *[1] * transposed, -1, *[1] * (given.ndim - 1 - transposed))
        folded = (grouped * by_filter).flatten(0, 1), shift if bias is None else shift + self[bias].detach() * scale
        # Scaled weights of 16 bits would be rounded again.
        dtype = torch.promote_types(given.dtype, torch.float32)
        return folded[0].to(dtype), folded[1].to(dtype)


def _is_pure(node: Any) -> bool:
    target = node.target
    if target is operator.getitem:
        return True
    known = isinstance(target, torch._ops.OpOverload) and target.namespace in ("aten", "prims")
    return known and not (torch.Tag.nondeterministic_seeded in target.tags or target._schema.is_mutable)
