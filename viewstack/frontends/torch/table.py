"""The table of the operators that are converted, and of PyTorch's decompositions into those."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import torch
from torch._decomp import get_decompositions

from viewstack.errors import ShapeError
from viewstack.frontends.numpy.recording import Recording
from viewstack.frontends.torch.decompositions import OWN_DECOMPOSITIONS
from viewstack.frontends.torch.sizes import Sizes
from viewstack.frontends.torch.tensors import dtype_of
from viewstack.graph.dtypes import DType
from viewstack.graph.nodes import Algorithm
from viewstack.views.stack import Shape

_Converter = TypeVar("_Converter", bound=Callable[..., Any])

CONVERTERS: dict[Any, Callable[..., Any]] = {}
# PyTorch has these decompositions too, but leaves them out of its default table.
_MORE_DECOMPOSITIONS = "elu leaky_relu upsample_bicubic2d"


class Result(NamedTuple):
    """What PyTorch says that a node gives, or the first of several things. `constants` has the folded nodes."""

    sizes: Sizes
    node: Any
    constants: Mapping[Any, Any]
    algorithm: Algorithm

    @property
    def recording(self) -> Recording:
        return self.sizes.recording

    @property
    def example(self) -> Any:
        value = self.node.meta["val"]
        return value[0] if isinstance(value, tuple | list) else value

    @property
    def shape(self) -> Shape:
        return self.sizes.shape(self.example.shape)

    @property
    def dtype(self) -> DType:
        return dtype_of(self.example.dtype)

    def given(self, position: int) -> Any:
        """An argument as PyTorch saw it, which for a tensor is a fake one."""
        return torch.fx.map_arg(arguments_of(self.node)[position], lambda node: node.meta["val"])

    def constant(self, position: int) -> Any:
        """The tensor that an argument always is, or None."""
        return self.constants.get(arguments_of(self.node)[position])

    def only_first(self, others: str) -> None:
        if any(user.args[1] and user.users for user in self.node.users):
            raise ShapeError(f"{others} are used")


def arguments_of(node: Any) -> list[Any]:
    """In the order of the schema, with its defaults."""
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(argument.name, argument.default_value) for argument in rest)]


def operator_named(name: str) -> Any:
    """A name with no overload means the default one."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def converts(names: str) -> Callable[[_Converter], _Converter]:
    def register(converter: _Converter) -> _Converter:
        CONVERTERS.update(dict.fromkeys(map(operator_named, names.split()), converter))
        return converter

    return register


def decompositions(standard: Mapping[Any, Any]) -> dict[Any, Any]:
    """One of PyTorch's tables, but for the operators that are converted as they are."""
    more = get_decompositions([getattr(torch.ops.aten, name) for name in _MORE_DECOMPOSITIONS.split()])
    return {
        op: rule for op, rule in (*standard.items(), *more.items(), *OWN_DECOMPOSITIONS.items()) if op not in CONVERTERS
    }
