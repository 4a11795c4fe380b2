"""Running a PyTorch function of one tensor into a recording."""

from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions
from torch.fx.experimental.proxy_tensor import make_fx

from viewstack.errors import ViewError
from viewstack.frontends.numpy.recording import Recording
from viewstack.frontends.numpy.refusals import TraceError
from viewstack.frontends.torch.conversion import Conversion, name_of
from viewstack.frontends.torch.folding import Constants, is_number
from viewstack.frontends.torch.table import decompositions
from viewstack.frontends.torch.tensors import dtype_of


def trace_function(recording: Recording, function: Callable[..., Any], example: Any) -> Any:
    """Its traced result. Only the example's shape, strides and dtype are used."""
    blank = torch.empty_strided(example.shape, example.stride(), dtype=example.dtype)
    with torch.no_grad():
        table, pure = decompositions(core_aten_decompositions()), torch.func.functionalize(lambda x: function(x))
        try:
            graph = make_fx(pure, table, tracing_mode="fake", _allow_non_fake_inputs=True)(blank).graph
        except Exception as error:
            raise TraceError(
                f"PyTorch cannot trace the function: {type(error).__name__}: {str(error).partition(chr(10))[0]}"
            ) from error
    constants = Constants()
    conversion = Conversion(constants, lambda _: None, lambda _: None, recording=recording)
    for node in graph.nodes:
        if node.op == "placeholder":
            conversion.values[node] = conversion.input(tuple(example.shape), dtype_of(example.dtype))
        elif node.op != "output" and not (constants.fold(node) or (is_number(node) and not node.all_input_nodes)):
            recording.operation = name_of(node)
            try:
                conversion.convert(node)
            except TraceError:
                raise
            except ViewError as error:
                raise recording.refuse("", str(error) or "it is not among the operators that only move data") from None
    return torch.fx.map_arg(graph.output_node().args[0], conversion.value)
