"""Keeping each upsampling as one operator while PyTorch traces for a back end.

PyTorch's Python dispatcher turns upsampling into indexing before any table of decompositions is asked. So these calls
go around it. That switch and the mode are both local to the thread.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._decomp.decompositions import upsample_compute_output_size
from torch._dispatch.python import no_python_dispatcher
from torch.nn import functional
from torch.overrides import TorchFunctionMode, redispatch_function

from viewstack.frontends.torch.table import CONVERTERS


class KeepUpsampling(TorchFunctionMode):  # type: ignore[misc]
    """Inside it, the upsampling operators that have converters reach the traced graph whole."""

    def __init__(self) -> None:
        super().__init__()
        # The operator, for each function that calls it.
        self._packets: dict[Any, Any] = {}
        for packet in {op.overloadpacket for op in CONVERTERS if "upsample" in str(op)}:
            spellings = packet, packet.default, packet.vec, getattr(torch._C._nn, packet.__name__)
            self._packets.update(dict.fromkeys(spellings, packet))

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in self._packets:
            with no_python_dispatcher():
                return _upsample(self._packets[function], function, args, kwargs)
        if function is functional.interpolate or isinstance(function, torch._ops.HigherOrderOperator):
            # A mode is off while it handles a call, and these may upsample inside.
            with self:
                return redispatch_function(function, types, args, kwargs)
        return function(*args, **kwargs)


def _upsample(packet: Any, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The overload that takes a list of scales would fix symbolic sizes, so it becomes the one that takes the sizes."""
    names = [argument.name for argument in packet.vec._schema.arguments]
    given = {**dict(zip(names, args, strict=False)), **kwargs}
    takes_a_list = len(args) + len(kwargs) == len(names) and given.keys() == set(names)
    if not takes_a_list or not isinstance(given["scale_factors"], Sequence | None):
        return function(*args, **kwargs)
    image, sizes, *flags, scales = (given[name] for name in names)
    return packet.default(image, upsample_compute_output_size(image.shape, sizes, scales), *flags, *(scales or ()))
