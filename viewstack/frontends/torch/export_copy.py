"""A copy of an export, for PyTorch's passes to work on.

They add guards to the shape environment of the export that they decompose, and narrow its ranges. They find that
environment through the inputs' examples, so the copy has new examples in a new environment. It shares the weights.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch._export.utils import _detect_fake_mode_from_gm
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.export.graph_signature import InputKind
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv


class ExportCopy:
    """`exported` has a graph and a shape environment that are not the original's."""

    def __init__(self, original: Any) -> None:
        self._mode = _copy_of_mode(_detect_fake_mode_from_gm(original.graph_module))
        graph = copy.deepcopy(original.graph)
        for node, original_node in zip(graph.nodes, original.graph.nodes, strict=True):
            # Copying renames a node such as `input`, which the signature knows by name.
            node.name = original_node.name
        # Tied weights share an example.
        examples: dict[int, Any] = {}
        for node in graph.find_nodes(op="placeholder"):
            example = node.meta["val"]
            if id(example) not in examples:
                examples[id(example)] = self.example(example)
            node.meta["val"] = examples[id(example)]
        # A loaded export has examples here too, which the passes would carry over.
        graph.output_node().meta.pop("val", None)
        self.exported = copy.copy(original)
        self.exported._graph_module = torch.fx.GraphModule(original.graph_module, graph)
        self.exported.graph_module.meta.update(original.graph_module.meta)

    def make_buffers_of(self, positions: Sequence[int]) -> None:
        """The passes take a write to a buffer, but not to a tensor that the model holds in another way.

        Nor do they take one that a second weight would see, so a weight that is never read gets memory of its own.
        """
        if not positions:
            return
        exported = self.exported
        exported._constants, exported._state_dict = dict(exported.constants), dict(exported.state_dict)
        signature = exported._graph_signature = copy.deepcopy(exported.graph_signature)
        for spec in (signature.input_specs[position] for position in positions):
            if spec.kind == InputKind.CONSTANT_TENSOR:
                spec.kind, spec.persistent = InputKind.BUFFER, False
        for node, spec in zip(exported.graph.find_nodes(op="placeholder"), signature.input_specs, strict=True):
            if spec.kind == InputKind.BUFFER and not node.users:
                weights = exported.constants if spec.target in exported.constants else exported.state_dict
                weights[spec.target] = torch.empty_like(weights[spec.target])
                node.meta["val"] = self.example(node.meta["val"])

    def example(self, value: Any) -> Any:
        """A fake tensor or a size of the original's, in the copy's environment."""
        if isinstance(value, torch.SymInt):
            return torch.SymInt(SymNode(value.node.expr, self._mode.shape_env, int, value.node.hint))
        if not isinstance(value, torch.Tensor):
            return value
        if not isinstance(value, FakeTensor) or value.layout != torch.strided:
            return self._mode.from_tensor(value, static_shapes=True)
        shape, strides = ([self.example(size) for size in sizes] for sizes in (value.shape, value.stride()))
        cells = self.example(value.untyped_storage().nbytes()) // value.element_size()
        with self._mode:
            storage = torch.empty(cells, dtype=value.dtype, device=value.device)
            tensor = storage.as_strided(shape, strides, self.example(value.storage_offset())).detach()
            return tensor.requires_grad_(value.requires_grad)


def _copy_of_mode(mode: Any) -> Any:
    """An export without tensors has none."""
    if mode is None:
        return FakeTensorMode(shape_env=ShapeEnv(), export=True)
    return FakeTensorMode(
        allow_fallback_kernels=mode.allow_fallback_kernels,
        allow_non_fake_inputs=mode.allow_non_fake_inputs,
        shape_env=None if mode.shape_env is None else _copy_of_environment(mode.shape_env),
        static_shapes=mode.static_shapes,
        export=mode.fake_tensor_converter.export,
    )


def _copy_of_environment(original: Any) -> Any:
    environment = copy.copy(original)
    vars(environment).update(_copy_of_containers(vars(original)))
    environment.var_to_range_sloc = {size: copy.copy(lines) for size, lines in original.var_to_range_sloc.items()}
    # Its entries hold sizes of the original's.
    environment.fake_tensor_cache = {}
    # `torch.export.load` lists a size such as `2*h` among the symbols, where PyTorch's passes fail on it.
    environment.var_to_range = {size: bounds for size, bounds in original.var_to_range.items() if size.is_Symbol}
    return environment


def _copy_of_containers(value: Any) -> Any:
    """Nested dicts, lists and sets are new, and whatever else they hold is shared."""
    if isinstance(value, dict):
        copied = copy.copy(value)
        for key, item in value.items():
            copied[key] = _copy_of_containers(item)
        return copied
    return copy.copy(value) if isinstance(value, list | set) else value
