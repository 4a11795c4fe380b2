"""The back end of `torch.compile(model, backend="viewstack")`."""

import ctypes
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import torch
import xxhash
from torch._decomp import core_aten_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import TorchDynamoException
from torch._guards import TracingContext
from torch.autograd import forward_ad

from viewstack import limits
from viewstack.backends.cpu.target import host
from viewstack.errors import ViewError
from viewstack.frontends.torch.costs import is_worth_folding, why_slower
from viewstack.frontends.torch.partition import Partition, Runner, log
from viewstack.frontends.torch.table import decompositions
from viewstack.frontends.torch.tensors import check_plain, is_strided, shares_memory
from viewstack.frontends.torch.upsampling import KeepUpsampling
from viewstack.frontends.torch.writes import Writes, is_idle_dropout
from viewstack.graph.nodes import Algorithm
from viewstack.graph.program_file import ProgramData
from viewstack.locks import ForkSafeLock
from viewstack.ops.conv import check_algorithm
from viewstack.programs.program import Program

# A weight that has changed this often is read afresh in each call, and no longer folded and packed.
_MOST_CHANGES = 2


def compile_graph(
    module: Any, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, **_: Any
) -> Callable[..., Any]:
    """Of what `torch.compile` passes on, its `mode` and all the `options` but "algorithm" are Inductor's."""
    algorithm = (options or {}).get("algorithm", "direct")
    check_algorithm(algorithm)
    results = (node.meta.get("example_value") for node in module.graph.output_node().all_input_nodes)
    if any(getattr(result, "requires_grad", False) for result in results):
        _warn_of_gradients()
        return module.forward  # type: ignore[no-any-return]
    try:
        return _compiled(module, example_inputs, algorithm)
    except TorchDynamoException:
        raise  # Dynamo's way to trace again.
    except Exception as error:
        log.warning("the graph runs in PyTorch, since it cannot be decomposed: %s", error)
        return module.forward  # type: ignore[no-any-return]


def _compiled(module: Any, example_inputs: Sequence[Any], algorithm: Algorithm) -> Callable[..., Any]:
    writes = Writes(module)
    for node in filter(is_idle_dropout, list(module.graph.nodes)):
        node.replace_all_uses_with(node.all_input_nodes[0])
        module.graph.erase_node(node)
    module.recompile()
    why_not = partial(_why_not_compiled, writes.inputs, _fixed_offsets(module, example_inputs))
    if reason := writes.hazard or _untraced_autocast(module) or why_not(example_inputs):
        log.info("the graph runs in PyTorch: it has %s", reason)
        return module.forward  # type: ignore[no-any-return]
    losses: list[str] = []

    def inference(decomposed: Any, _: Sequence[Any]) -> Any:
        written = len(TracingContext.get().fw_metadata.mutated_inp_runtime_indices)
        losses.append(why_slower(decomposed, written, host().features.split(",")))
        return _Inference(algorithm, decomposed)

    table = decompositions(core_aten_decompositions())
    backend = aot_autograd(fw_compiler=_in_pytorch, inference_compiler=inference, decompositions=table)
    with KeepUpsampling():
        compiled = backend(module, example_inputs)
    if any(losses):
        log.info("the graph runs in PyTorch, where it is faster: it has %s", max(losses))
        return module.forward  # type: ignore[no-any-return]

    def call(*inputs: Any) -> Any:
        if reason := why_not(inputs):
            log.info("the call runs in PyTorch: it has %s", reason)
            return module.forward(*inputs)
        return compiled(*inputs)

    return call


def _untraced_autocast(module: Any) -> str:
    """Autocast reaches the operators inside the fused layer, where no trace follows it."""
    is_fused = any(node.target is torch._transformer_encoder_layer_fwd for node in module.graph.nodes)
    return "a fused encoder layer under autocast" if is_fused and torch.is_autocast_enabled("cpu") else ""


def _why_not_compiled(written: Sequence[int], offsets: list[int] | None, inputs: Sequence[Any]) -> str:
    """What the compiled graph counts on, and no guard of PyTorch's checks."""
    if forward_ad._current_level >= 0:
        return "forward-mode tangents"
    if offsets is not None and _storage_offsets(inputs) != offsets:
        return "as_strided, and an input that lies elsewhere in its storage"
    if written and shares_memory(inputs, written):
        return "a write to an input whose memory is shared"
    return ""


def _fixed_offsets(module: Any, inputs: Sequence[Any]) -> list[int] | None:
    """Where the inputs lie in their storages, if the graph counts from the start of one."""
    for node in module.graph.nodes:
        offset = [*node.args[3:], node.kwargs.get("storage_offset")][0]
        if "as_strided" in str(node.target) and offset is not None:
            return _storage_offsets(inputs)
    return None


def _storage_offsets(inputs: Sequence[Any]) -> list[int]:
    return [tensor.storage_offset() for tensor in inputs if is_strided(tensor)]


@cache
def _warn_of_gradients() -> None:
    warnings.warn(
        "viewstack is for inference, so PyTorch runs what needs gradients: call the model under torch.no_grad()",
        stacklevel=1,
    )


def _in_pytorch(module: Any, _: Sequence[Any]) -> Any:
    return torch._functorch.aot_autograd.make_boxed_func(module.forward)


class _Inference:
    """The weights are folded in at the first call, and hashed in each, since a write through `.data` leaves no mark."""

    _boxed_call = True

    def __init__(self, algorithm: Algorithm, module: Any) -> None:
        self._algorithm = algorithm
        self._module, self._placeholders = module, module.graph.find_nodes(op="placeholder")
        metadata = TracingContext.get().fw_metadata
        steady = set(metadata.static_input_indices) - set(metadata.mutated_inp_runtime_indices)
        weights = {k: self._placeholders[k] for k in sorted(steady)}
        self._hashes = {k: 0 for k, node in weights.items() if _is_plain(node.meta["val"]) and is_worth_folding(node)}
        self._memories = {k: _memory_type(self._placeholders[k].meta["val"]) for k in self._hashes}
        self._changes, self._lock = Counter[int](), ForkSafeLock()
        self._run: Any = None

    def __call__(self, arguments: list[Any]) -> Any:
        with self._lock:
            hashes = {k: self._hash(k, arguments[k]) for k in self._hashes}
            if self._run is None or hashes != self._hashes:
                self._changes.update(k for k in hashes if self._run and hashes[k] != self._hashes[k])
                hashes = {k: digest for k, digest in hashes.items() if self._changes[k] < _MOST_CHANGES}
                self._run, self._hashes = self._partition({self._placeholders[k]: arguments[k] for k in hashes}), hashes
            run = self._run
        try:
            return run(*arguments)
        except ViewError as error:
            # For an index outside its table or a division by zero, the error is then PyTorch's own.
            log.warning("the call runs in PyTorch: %s", error)
        return self._module(*arguments)

    def _hash(self, position: int, weights: Any) -> int:
        memory = self._memories[position]
        if (
            weights.untyped_storage().nbytes()
            < ctypes.sizeof(memory) + weights.storage_offset() * weights.element_size()
        ):
            raise RuntimeError("the storage of a weight is too small for its shape")
        return int(xxhash.xxh3_64_intdigest(memory.from_address(weights.data_ptr())))

    def _partition(self, weights: dict[Any, Any]) -> Any:
        try:
            return Partition(self._module, weights, _load, self._algorithm).module.forward
        except ViewError as error:
            log.warning("the graph runs in PyTorch: %s", error)
            return self._module.forward


def _is_plain(example: Any) -> bool:
    try:
        check_plain(example)
    except (ViewError, AttributeError):
        return False
    return all(isinstance(size, int) for size in (*example.shape, *example.stride())) and example.numel() > 0


def _memory_type(example: Any) -> Any:
    """That of the bytes from a tensor's first cell to its last. PyTorch's guards keep its sizes and its strides."""
    cells = 1 + sum((size - 1) * step for size, step in zip(example.shape, example.stride(), strict=True))
    return ctypes.c_char * (cells * example.element_size())


def _load(data: ProgramData) -> Runner:
    program = Program(data)
    return lambda arrays: program._run(arrays, None, None, min(torch.get_num_threads(), limits.THREADS))
