"""Where PyTorch's own kernels would be faster, and which weights are worth a hash in every call."""

from collections.abc import Collection, Iterator
from typing import Any

import torch

from viewstack.frontends.torch.folding import is_view
from viewstack.frontends.torch.table import operator_named

_NAMES = "mm bmm addmm convolution scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu"
_PRODUCTS = frozenset(map(operator_named, _NAMES.split()))
_READERS = frozenset(map(operator_named, ("mm", "addmm", "embedding", "index_select")))
# LLVM's names for the instructions that multiply 16-bit floats as they are. Our kernels widen them to float32.
_INSTRUCTIONS = {
    torch.bfloat16: ("amx-bf16", "avx512bf16", "bf16"),
    torch.float16: ("amx-fp16", "avx512fp16", "fullfp16"),
}
_SMALL_BYTES = 2**16


def why_slower(module: Any, features: Collection[str]) -> str:
    """Of a decomposed graph, on a processor with these features. Or it is empty."""
    for node in module.graph.nodes:
        if node.target in _PRODUCTS:
            dtype = node.all_input_nodes[0].meta["val"].dtype
            for instructions in _INSTRUCTIONS.get(dtype, ()):
                if f"+{instructions}" in features:
                    return f"products in {dtype}, which PyTorch multiplies with {instructions}"
    return ""


def is_worth_folding(weight: Any) -> bool:
    """A large table or matrix is read as it is, since a hash would take longer than packing saves."""
    example = weight.meta["val"]
    if example.numel() * example.element_size() < _SMALL_BYTES:
        return True
    return not all(user.target in _READERS for user in _users(weight))


def _users(node: Any) -> Iterator[Any]:
    for user in node.users:
        yield from _users(user) if is_view(user) else [user]
