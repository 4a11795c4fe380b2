"""The writes in a graph, and those of them that PyTorch's functionalization would get wrong.

Functionalization turns a write to a view into a new value of its base, by the view's inverse. Its inverses are right
for reshapes, permutations and slices. For `unfold` and `expand` it borrows their gradients, which zero the gaps and add
up the overlaps, and `as_strided` counts in a memory that the new value does not have.
"""

import operator
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn import functional
from torch.utils._pytree import tree_leaves

# Each gives a view that has a true inverse, or its argument itself.
_INVERTIBLE = frozenset(
    """getitem getattr alias detach view view_as _unsafe_view reshape reshape_as flatten unflatten ravel squeeze
    unsqueeze permute transpose swapaxes swapdims movedim moveaxis t numpy_T mT select slice narrow split
    split_with_sizes tensor_split chunk unbind diagonal contiguous to type type_as cpu float double half bfloat16 long
    int bool real pos positive hsplit vsplit atleast_1d atleast_2d atleast_3d as_tensor asarray conj resolve_conj
    resolve_neg""".split()  # noqa: SIM905
)
# These count in a tensor's storage, or give it another.
_ON_STORAGE = frozenset(("as_strided", "as_strided_", "as_strided_scatter", "as_strided_copy", "resize_", "set_"))
_DROPOUTS = ("dropout", "alpha_dropout", "feature_alpha_dropout")
_DROPOUT_TARGETS = (
    *(getattr(functional, name) for name in (*_DROPOUTS, "dropout1d", "dropout2d", "dropout3d")),
    *(getattr(torch, name) for name in (*_DROPOUTS, "feature_dropout")),
    *(getattr(torch.ops.aten, name).default for name in (*_DROPOUTS, "feature_dropout")),
)


def is_idle_dropout(node: Any) -> bool:
    """Eager PyTorch then gives the argument itself, which sees later writes. Its decomposition gives a copy."""
    if node.op != "call_function" or node.target not in _DROPOUT_TARGETS:
        return False
    options = dict(zip(("input", "p", "training"), node.args, strict=False)) | node.kwargs
    # Only the alpha dropouts are idle by default.
    training = options.get("training", options.get("train", "alpha" not in _name(node)))
    return training is False or options.get("p") == 0


class Writes:
    """For a graph of Dynamo's or of an export. `hazard` says why it must not be functionalized, or is empty."""

    def __init__(self, module: Any) -> None:
        # For each node that shares memory with an earlier one, that one.
        self._parents: dict[Any, Any] = {}
        written = []
        calls = [node for node in module.graph.nodes if node.op in ("call_function", "call_method")]
        for node in calls:
            targets = _written_by(node)
            written += targets
            if parent := _parent_of(node, targets):
                self._parents[node] = parent
        self._bases = {self._lineage(node)[-1] for node in written}
        self._placeholders = module.graph.find_nodes(op="placeholder")
        self.hazard = next(chain(self._hazards(calls, written), _nested_hazards(module)), "")
        self._drops_out_a_write = any(
            is_idle_dropout(node) and self._lineage(node)[-1] in self._bases for node in calls
        )

    @property
    def inputs(self) -> list[int]:
        """The positions of those that may be written."""
        return [k for k, node in enumerate(self._placeholders) if node in self._bases]

    def _lineage(self, node: Any) -> list[Any]:
        """From a view to its base."""
        found = [node]
        while found[-1] in self._parents:
            found.append(self._parents[found[-1]])
        return found

    def _hazards(self, calls: Sequence[Any], written: Sequence[Any]) -> Iterator[str]:
        for view in (view for node in written for view in self._lineage(node)[:-1]):
            if not (_written_by(view) or _is_invertible(view)):
                yield f"a write through {_name(view)}"
        for node in (node for node in calls if _name(node) in _ON_STORAGE):
            if any(self._lineage(argument)[-1] in self._bases for argument in node.all_input_nodes):
                yield f"{_name(node)} of a tensor that is also written"


def _nested_hazards(module: Any) -> Iterator[str]:
    """A graph inside another, such as a block under `torch.no_grad`, keeps its idle dropouts."""
    for child in module.children():
        if isinstance(child, torch.fx.GraphModule):
            writes = Writes(child)
            if writes.hazard:
                yield writes.hazard
            elif writes._drops_out_a_write:
                yield "a write through dropout"


def _name(node: Any) -> str:
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def _value(node: Any) -> Any:
    return node.meta.get("example_value", node.meta.get("val"))


def _tensors(node: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(_value(node)) if isinstance(leaf, torch.Tensor)]


def _storages(node: Any) -> set[Any]:
    """Under `torch.vmap` and its kin, a tensor wraps the one that has the storage."""
    tensors = (torch.func.debug_unwrap(tensor) for tensor in _tensors(node) if tensor.layout == torch.strided)
    return {StorageWeakRef(tensor.untyped_storage()) for tensor in tensors}


def _is_invertible(view: Any) -> bool:
    """A view as another dtype is not."""
    if is_idle_dropout(view):
        return True
    dtypes = {tensor.dtype for node in (view, view.all_input_nodes[0]) for tensor in _tensors(node)}
    return _name(view) in _INVERTIBLE and not (_name(view) in ("view", "getattr") and len(dtypes) > 1)


def _written_by(node: Any) -> list[Any]:
    """An operator's schema says. Any other function may write what it returns, or anything if it returns nothing."""
    if isinstance(node.target, torch._ops.OpOverload):
        schema = node.target._schema.arguments
        given = dict(zip((argument.name for argument in schema), node.args, strict=False)) | node.kwargs
        targets = [given.get(each.name) for each in schema if each.alias_info and each.alias_info.is_write]
        return [leaf for leaf in tree_leaves(targets) if isinstance(leaf, torch.fx.Node)]
    if subgraphs := _subgraphs_of(node):
        writes_an_input = any(Writes(subgraph).inputs for subgraph in subgraphs)
        return [argument for argument in node.all_input_nodes if writes_an_input and _tensors(argument)]
    if _name(node) in _INVERTIBLE or is_idle_dropout(node):
        return []
    arguments = [argument for argument in node.all_input_nodes if _tensors(argument)]
    if node.target is operator.setitem:
        return arguments[:1]
    if _value(node) is None:
        return arguments
    returned = set(map(id, _tensors(node)))
    return [argument for argument in arguments if not returned.isdisjoint(map(id, _tensors(argument)))]


def _subgraphs_of(node: Any) -> list[Any]:
    module = node.graph.owning_module
    held = (operator.attrgetter(each.target)(module) for each in node.all_input_nodes if each.op == "get_attr")
    return [each for each in held if isinstance(each, torch.fx.GraphModule)]


def _parent_of(node: Any, written: Sequence[Any]) -> Any:
    """The tensors of a saved export share no storage, and some of ATen's views do not declare themselves."""
    if written:
        return written[0]
    if getattr(node.target, "is_view", False) or is_idle_dropout(node):
        return node.all_input_nodes[0]
    if node.target is operator.getitem and isinstance(_value(node.args[0]), list | tuple):
        return node.args[0]
    storages = _storages(node)
    return next((argument for argument in node.all_input_nodes if storages & _storages(argument)), None)
