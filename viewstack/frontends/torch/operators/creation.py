"""Operators that make a tensor from numbers, and those that only check something."""

from typing import Any

import torch

from viewstack.frontends.numpy.array import Traced
from viewstack.frontends.numpy.lookups import positions
from viewstack.frontends.numpy.operands import as_traced, broadcast, converted
from viewstack.frontends.torch.layouts import elementwise
from viewstack.frontends.torch.sizes import expression_of
from viewstack.frontends.torch.table import Result, converts
from viewstack.frontends.torch.tensors import to_array
from viewstack.graph.dtypes import kind_of, named

INT64 = named("int64")


def scalar(out: Result, number: Any) -> Traced:
    """Of the result's dtype, converted as PyTorch does."""
    if type(number) in (bool, int, float):
        return as_traced(out.recording, to_array(torch.scalar_tensor(number, dtype=out.example.dtype)))
    return converted(as_traced(out.recording, number), out.dtype)


converts("full full_like fill.Scalar fill.Tensor")(
    lambda out, _, number, *rest: broadcast(scalar(out, number), out.shape)
)
converts("scalar_tensor")(lambda out, number, *_: scalar(out, number))
converts("empty.memory_format empty_strided empty_permuted")(lambda out, *_: broadcast(scalar(out, 0), out.shape))


@converts("arange.start_step")
def arange(out: Result, start: Any, _: Any, step: Any, *options: Any) -> Traced:
    operands = positions(out.recording, out.shape), step, start
    dtype = named("float64") if kind_of(out.dtype) == "f" else INT64
    return elementwise(out.recording, lambda k, step, start: (k * step + start).to(out.dtype), operands, dtype)


@converts("_assert_scalar")
def assert_of_sizes(out: Result) -> None:
    if (condition := out.given(0)) is not True:
        out.sizes.require(expression_of(condition))


# The export has checked these, and a program checks its inputs.
converts("_assert_tensor_metadata sym_constrain_range_for_size")(lambda _: None)
