"""Where PyTorch's own kernels would be faster, and which weights are worth a hash in every call."""

from collections.abc import Collection, Iterator
from math import prod
from typing import Any

import torch

from viewstack.frontends.torch.folding import is_view
from viewstack.frontends.torch.table import operator_named

_NAMES = "mm bmm addmm convolution scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu"
_PRODUCTS = frozenset(map(operator_named, _NAMES.split()))
_READERS = frozenset(map(operator_named, ("mm", "addmm", "embedding", "index_select")))
_PARTIAL_WRITES = frozenset(map(operator_named, ("index_put", "index_copy", "select_scatter", "slice_scatter")))
# LLVM's names for the instructions that multiply 16-bit floats as they are. Our kernels widen them to float32.
_INSTRUCTIONS = {
    torch.bfloat16: ("amx-bf16", "avx512bf16", "bf16"),
    torch.float16: ("amx-fp16", "avx512fp16", "fullfp16"),
}
_SMALL_BYTES, _LARGE_BYTES = 2**16, 2**20


def why_slower(module: Any, written: int, features: Collection[str]) -> str:
    """Of a decomposed graph whose first results are for the inputs that are `written`. Or it is empty.

    `features` are those of the processor.
    """
    for node in module.graph.output_node().args[0][:written]:
        if node.target in _PARTIAL_WRITES and _typical_bytes(node) >= _LARGE_BYTES:
            return "a write to a part of a large input, which a compiled graph would copy whole"
    for node in module.graph.nodes:
        if node.target in _PRODUCTS:
            dtype = node.all_input_nodes[0].meta["val"].dtype
            for instructions in _INSTRUCTIONS.get(dtype, ()):
                if f"+{instructions}" in features:
                    return f"products in {dtype}, which PyTorch multiplies with {instructions}"
    return ""


def is_worth_folding(weight: Any) -> bool:
    """A large table or matrix is read as it is, since a hash would take longer than packing saves."""
    return _typical_bytes(weight) < _SMALL_BYTES or not all(user.target in _READERS for user in _users(weight))


def _typical_bytes(node: Any) -> int:
    """A dynamic size counts as it was in the call that was traced."""
    example = node.meta["val"]
    return int(
        prod(size if isinstance(size, int) else size.node.hint or 1 for size in example.shape) * example.element_size()
    )


def _users(node: Any) -> Iterator[Any]:
    for user in node.users:
        yield from _users(user) if is_view(user) else [user]
