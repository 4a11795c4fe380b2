"""A whole `torch.export.ExportedProgram` as one program."""

import operator
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves, tree_map_only

from viewstack.backends.overlap import sharing_pairs
from viewstack.errors import ShapeError
from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.operands import as_traced, broadcast, converted
from viewstack.frontends.numpy.recording import Cells
from viewstack.frontends.numpy.refusals import TraceError
from viewstack.frontends.torch.conversion import Conversion, name_of
from viewstack.frontends.torch.export_copy import ExportCopy
from viewstack.frontends.torch.folding import Constants, is_number
from viewstack.frontends.torch.guards import read_guard
from viewstack.frontends.torch.names import input_names, output_names
from viewstack.frontends.torch.operators.assignment import mark_versions
from viewstack.frontends.torch.sizes import declared, expression_of
from viewstack.frontends.torch.table import decompositions
from viewstack.frontends.torch.tensors import check_plain, is_strided, shares_memory, to_array
from viewstack.frontends.torch.writes import Writes, is_idle_dropout
from viewstack.graph.names import distinct_names
from viewstack.graph.nodes import Algorithm
from viewstack.graph.program_file import ProgramData

_ADVICE = "torch.compile(model, backend='viewstack') runs such parts in PyTorch"


def convert_exported(exported: Any, algorithm: Algorithm) -> ProgramData:
    writes = Writes(exported.graph_module)
    if writes.hazard:
        raise TraceError(f"cannot convert the model:\n  {writes.hazard}\n{_ADVICE}")
    _check_examples_differ(exported, writes.inputs)
    with warnings.catch_warnings():
        # PyTorch warns of its own use of a class.
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
        try:
            twin = ExportCopy(exported)
            twin.make_buffers_of(writes.inputs)
            _replace_idle_dropouts(twin.exported.graph_module)
            core = twin.exported.run_decompositions(decompositions(torch.export.default_decompositions()))
        except Exception as error:
            cause = f"PyTorch cannot decompose it: {error!r:.200}"
            raise TraceError(f"cannot convert the model:\n  {cause}\n{_ADVICE}") from error
    return _Exported(twin, core, algorithm).program


def _check_examples_differ(exported: Any, written: Sequence[int]) -> None:
    """The export takes two inputs with one example for the same tensor, and so drops the writes to one of them."""
    placeholders = exported.graph.find_nodes(op="placeholder")
    inputs = [node for node in placeholders if node.name in exported.graph_signature.user_inputs]
    for node, other in product((placeholders[position] for position in written), inputs):
        if node in inputs and not other.users and _place_of(node) == _place_of(other):
            raise TraceError(
                f"cannot convert the model: it writes {node.name}, and was exported with the same tensor for "
                f"{other.name}. Give each an example of its own"
            )


def _place_of(node: Any) -> object:
    example = node.meta["val"]
    return is_strided(example) and (StorageWeakRef(example.untyped_storage()), str(example.storage_offset()))


def _replace_idle_dropouts(module: Any) -> None:
    """Each becomes an alias, since the signature may name it."""
    for node in filter(is_idle_dropout, module.graph.nodes):
        node.target, node.args, node.kwargs = torch.ops.aten.alias.default, node.args[:1], {}
    module.recompile()


class _Exported:
    """Conversion goes on past a node that it refuses, to find all the others."""

    def __init__(self, twin: ExportCopy, core: Any, algorithm: Algorithm) -> None:
        given = twin.exported
        self._constants, self._refusals = Constants(), dict[str, None]()
        inputs, states, written = self._read_signature(core)
        examples = {node.name: node.meta["val"] for node in inputs}
        dims = _dims(given, core, examples)
        self._conversion = conversion = Conversion(self._constants, dims.get, self._stand_in, algorithm)
        self._tensors = [node for node in inputs if isinstance(node.meta["val"], torch.Tensor)]
        for node in self._tensors:
            self._attempt(f"the input {node.name}", self._take, node)
        for node, tensor in states.items():
            self._attempt(f"the buffer {node.name}", partial(self._take_state, node), tensor)
        for last in written.values():
            mark_versions(last)
        for text in given._guards_code:
            self._attempt(
                "a guard of the export", lambda guard: conversion.sizes.require(read_guard(guard, examples)), text
            )
        for size in _sizes_kept_by_squeeze(given):
            self._attempt("squeeze", self._require_other_than_one, twin.example(size))
        for node in core.graph.nodes:
            if node.op in ("call_function", "get_attr"):
                self._attempt(name_of(node), self._convert, node)
        returned = zip(core.graph.output_node().args[0], core.graph_signature.output_specs, strict=True)
        outputs = [output for output, spec in returned if spec.kind == OutputKind.USER_OUTPUT]
        named = [pair for pair in zip(output_names(given), outputs, strict=True) if pair[1] is not None]
        results = [self._attempt("an output", self._result, output) for _, output in named if not self._refusals]
        writes = [self._attempt("a write", self._write, pair) for pair in written.items() if not self._refusals]
        if self._refusals or not (results or writes):
            causes = "".join(f"\n  {cause}" for cause in self._refusals or ["it gives no tensor"])
            advice = _ADVICE
            if "dropout" in causes or "batch_norm_legit_functional" in causes:
                advice += "\nFor inference, export after model.eval()"
            raise TraceError(f"cannot convert the model:{causes}\n{advice}")
        names = (name for name, node in zip(input_names(given), inputs, strict=True) if node in self._tensors)
        self.program = conversion.recording.finish(results, writes)._replace(
            input_names=distinct_names(names, "x"), output_names=distinct_names((name for name, _ in named), "y")
        )

    def _read_signature(self, core: Any) -> tuple[list[Any], dict[Any, Any], dict[Any, Any]]:
        """The placeholders that the user gives, the weights that are written, and the last value of all that is."""
        signature, weights = core.graph_signature, {**core.state_dict, **core.constants}
        returned = zip(core.graph.output_node().args[0], signature.output_specs, strict=True)
        changes = {
            (spec.kind == OutputKind.USER_INPUT_MUTATION, spec.target): node
            for node, spec in returned
            if spec.kind.name.endswith("MUTATION")
        }
        inputs, states, written = [], {}, {}
        for node, spec in zip(core.graph.find_nodes(op="placeholder"), signature.input_specs, strict=True):
            is_input = spec.kind == InputKind.USER_INPUT
            if (key := (is_input, node.name if is_input else spec.target)) in changes:
                written[node] = changes.pop(key)
            if is_input:
                inputs.append(node)
            elif node in written:
                states[node] = weights[spec.target]
            elif spec.target in weights:
                self._constants[node] = weights[spec.target]
            if isinstance(node.meta["val"], torch.SymInt):
                self._refusals[f"the input {node.name}: it is a number, so make it a tensor or a size of one"] = None
        for _, target in changes:
            self._refusals[f"a change of {target} in place"] = None
        if _shares_cells(list(states.values()), [tensor for node, tensor in self._constants.items() if node.users]):
            self._refusals["a change of a buffer in place, whose memory another buffer or weight shares"] = None
        return inputs, states, written

    def _attempt(self, what: str, step: Any, subject: Any) -> Any:
        try:
            return step(subject)
        except _AfterRefusalError:
            return None
        except Exception as error:
            self._refusals[": ".join(filter(None, (what, str(error))))] = None
            return None

    def _require_other_than_one(self, size: Any) -> None:
        self._conversion.recording.require(self._conversion.sizes.dim(size) - 1, "!=")

    def _take(self, node: Any) -> None:
        self._conversion.values[node] = self._conversion.input_like(node.meta["val"])

    def _take_state(self, node: Any, tensor: Any) -> None:
        check_plain(tensor)
        recording = self._conversion.recording
        self._conversion.values[node] = Traced(recording, recording.state(to_array(tensor)))

    def _write(self, change: tuple[Any, Any]) -> tuple[Cells, Cells]:
        old, new = (as_traced(self._conversion.recording, self._conversion.value(node)) for node in change)
        return old.cells, broadcast(converted(new, old.dtype), old.dims).cells

    def _convert(self, node: Any) -> None:
        if node.target is operator.getitem and not (
            node.args[0] in self._conversion.values or node.args[0] in self._constants
        ):
            return
        if not (
            self._constants.fold(node)
            or (is_number(node) and node.target is not torch.ops.aten._local_scalar_dense.default)
        ):
            self._conversion.convert(node)

    def _stand_in(self, node: Any) -> Any:
        try:
            return tree_map_only(torch.Tensor, self._conversion.input_like, node.meta.get("val"))
        except ShapeError:
            raise _AfterRefusalError from None

    def _result(self, output: Any) -> Any:
        value = self._conversion.value(output) if isinstance(output, torch.fx.Node) else output
        if isinstance(value, str):
            raise ShapeError(f"a program gives arrays, not {value!r:.40}")
        return as_traced(self._conversion.recording, value).cells


def _shares_cells(written: Sequence[Any], others: Sequence[Any]) -> bool:
    if not shares_memory([*written, *others], range(len(written))):
        return False
    arrays = dict(enumerate(map(to_array, filter(is_strided, (*written, *others)))))
    return any(min(pair) < len(written) for pair in sharing_pairs(arrays))


class _AfterRefusalError(Exception):
    """A node reads what another, already refused, could not give."""


def _sizes_kept_by_squeeze(exported: Any) -> Iterator[Any]:
    """The export takes a dynamic size not to be 1, and keeps no guard of that."""
    squeezes = torch.ops.aten.squeeze, torch.ops.aten.squeeze_
    for module in exported.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            if getattr(node.target, "overloadpacket", None) in squeezes and (shape := node.args[0].meta["val"].shape):
                named = [*node.args[1:], *node.kwargs.values()]
                sizes = (shape[axis] for axis in (tree_leaves(named) if named else range(len(shape))))
                yield from (size for size in sizes if isinstance(size, torch.SymInt))


def _dims(given: Any, core: Any, examples: dict[str, Any]) -> dict[Any, Any]:
    """For each symbol in the inputs' sizes. It has the name of its `Dim`, or else that of the first axis with it."""
    dims: dict[Any, Any] = {}
    for name, example in examples.items():
        for axis, size in enumerate(example.shape if isinstance(example, torch.Tensor) else ()):
            for symbol in expression_of(size).free_symbols - dims.keys() if isinstance(size, torch.SymInt) else ():
                environment = size.node.shape_env
                sources = [source.name for source in environment.var_to_sources.get(symbol, ())]
                names = (environment.source_name_to_debug_name.get(source, source) for source in sources)
                named = next(filter(str.isidentifier, names), None)
                # A saved export does not say which sizes had a `Dim`, so its ranges all hold as they are.
                is_automatic = named is None and bool(sources)
                bounds = (core.range_constraints | given.range_constraints)[symbol]
                dims[symbol] = declared(named or f"{name}_{axis}", bounds, is_automatic)
    return dims
