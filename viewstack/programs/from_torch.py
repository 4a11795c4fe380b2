"""The two ways in from PyTorch: an exported model, and the entry point of the back end. Neither loads it early."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from viewstack.errors import ShapeError
from viewstack.frontends.torch.extra import needing_pytorch
from viewstack.graph.nodes import Algorithm
from viewstack.ops.conv import check_algorithm
from viewstack.programs.program import Program


def from_torch(exported: Any, *, algorithm: Algorithm = "direct") -> Program:
    """The program of a model that `torch.export.export` has `exported`, with its dynamic sizes as dims.

    It takes the model's input tensors in order, as arrays, and gives its output tensors as arrays. The weights are
    copied in. What cannot be converted is refused all at once, by name. `algorithm` is as for `conv`, in each
    convolution that can have it.

    >>> import torch
    >>> rows = {0: torch.export.Dim("rows")}
    >>> exported = torch.export.export(torch.nn.Softmax(1), (torch.ones(3, 2),), dynamic_shapes=[rows])
    >>> vs.from_torch(exported)(np.zeros((1, 2), "float32"))
    array([[0.5, 0.5]], dtype=float32)
    """
    if not isinstance(exported, getattr(sys.modules.get("torch.export"), "ExportedProgram", ())):
        raise ShapeError(f"expected what torch.export.export(model, inputs) gives, not a {type(exported).__name__}")
    check_algorithm(algorithm)
    with needing_pytorch():
        from viewstack.frontends.torch.exported import convert_exported

    return Program(convert_exported(exported, algorithm))


def backend(module: Any, example_inputs: Sequence[Any], **settings: Any) -> Callable[..., Any]:
    """What `torch.compile(model, backend="viewstack")` finds."""
    with needing_pytorch():
        from viewstack.programs.torch_backend import compile_graph

    return compile_graph(module, example_inputs, **settings)
