"""Running a job on PyTorch's tensors, or on NumPy arrays that are copied to the device and back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from math import gcd
from typing import Any

import numpy as np
import torch

from viewstack import limits
from viewstack.backends.foreign import Tensor
from viewstack.backends.overlap import check_distinct_elements
from viewstack.backends.triton import launch
from viewstack.backends.triton.plan import LaunchOptions, TensorLayout, plan_job
from viewstack.errors import LimitError, ShapeError
from viewstack.graph.checks import check_arrays, scatter_dtype
from viewstack.graph.job import Array, Constant, DType, Job, array_of, working_dtype
from viewstack.graph.layout import Layout

_MOST_WORDS = 64

_plan = lru_cache(maxsize=256)(plan_job)


def run_on_host_arrays(job: Job, inputs: Sequence[Any], out: Array, tf32: bool) -> None:
    _check(job, inputs, out.shape, out.dtype)
    raw = job.op == "gather" and array_of(inputs[0]).dtype == job.dtype
    device = torch.device("cpu" if launch.interpreted() else "cuda")
    with _on(device):
        if raw:
            word, words = _words(job.dtype.itemsize)
            result = torch.empty((*job.shape, words), dtype=getattr(torch, word), device=device)
        else:
            result = torch.empty(job.shape, dtype=_torch_dtype(job.dtype), device=device)
        _run(job, _inputs_on(device, job, inputs, raw), result, raw, tf32)
        found = result.cpu().numpy()
    if out.nbytes:
        out[...] = found.view(job.dtype)[..., 0] if raw else found


def run_on_tensors(job: Job, inputs: Sequence[Any], out: Any, shape: tuple[int, ...], kind: str, tf32: bool) -> Any:
    """At least one of `inputs` and `out` is a `Tensor`. The result has PyTorch's dtype of the name `kind`."""
    _check(job, inputs, job.shape, job.dtype)
    given = [value.tensor for value in (*map(array_of, inputs), out) if isinstance(value, Tensor)]
    device, dtype = given[0].device, torch.bfloat16 if kind == "bfloat16" else _torch_dtype(job.dtype)
    if any(tensor.device != device for tensor in given) or not (device.type == "cuda" or launch.interpreted()):
        raise ShapeError(f"the tensors must be on one CUDA device, not on {', '.join(str(t.device) for t in given)}")
    if not job.dtype.isnative:
        raise ShapeError(f"a tensor cannot have swapped bytes, as {job.dtype} does")
    if out is not None:
        _check_out(out, shape, kind)
    with _on(device):
        tensors = _inputs_on(device, job, inputs, False)
        direct = out is not None and not any(_may_overlap(tensor, out.tensor) for tensor in tensors)
        result = out.tensor if direct else torch.empty(shape, dtype=dtype, device=device)
        # bfloat16 goes through float32, which is the type of its fill.
        if raw := job.op == "gather" and tensors[0].dtype == dtype != torch.bfloat16:
            word = getattr(torch, _words(job.dtype.itemsize)[0])
            _run(job, [tensors[0].unsqueeze(-1).view(word)], result.view(job.shape).unsqueeze(-1).view(word), raw, tf32)
        else:
            _run(job, tensors, result.view(job.shape), raw, tf32)
        return result if out is None or direct else out.tensor.copy_(result)


def _run(job: Job, tensors: Sequence[Any], result: Any, raw: bool, tf32: bool) -> None:
    """Where `raw`, each tensor has one more axis, of the words of an element."""
    sums, scatters = result, job.op == "scatter"
    if scatters and result.dtype != (working := _torch_dtype(scatter_dtype(job))):
        sums = torch.empty(result.shape, dtype=working, device=result.device)
    arrays = [tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor for tensor in (*tensors, sums)]
    *buffers, written = (_buffer(tensor, raw) for tensor in arrays)
    plan = _plan(job, tuple(buffers), written, LaunchOptions(raw, tf32, launch.interpreted()))
    if isinstance(plan, int | float):
        result.fill_(plan)
        return
    if scatters:
        sums.zero_()
    launch.launch(plan, arrays, scatters)
    if sums is not result:
        result.copy_(sums)


def _may_overlap(a: Any, b: Any) -> bool:
    """By address, since DLPack gives each slice of one array a storage of its own."""
    first, second = a.untyped_storage(), b.untyped_storage()
    return bool(-first.nbytes() < first.data_ptr() - second.data_ptr() < second.nbytes())


def _buffer(tensor: Any, raw: bool) -> TensorLayout:
    kind, shape, strides = str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), tuple(tensor.stride())
    if tensor.is_complex():
        raise ShapeError("on the GPU, complex numbers can be gathered but not converted")
    return TensorLayout(kind, shape[:-1], strides[:-1], shape[-1]) if raw else TensorLayout(kind, shape, strides)


def _inputs_on(device: Any, job: Job, inputs: Sequence[Any], raw: bool) -> list[Any]:
    """A channels-last layer keeps its weights channels-last too, so that both operands load as vectors."""
    tensors = [_on_device(value, device, raw) for value in inputs]
    weights = inputs[1] if len(inputs) > 1 else None
    if isinstance(weights, Constant) and tensors[1].ndim > 2 and set(job.labels[-1:]) & set(job.operands[1].labels):
        if (key := ("channels last", device)) not in weights.packed:
            weights.packed[key] = tensors[1].movedim(1, -1).contiguous().movedim(-1, 1)
        tensors[1] = weights.packed[key]
    return tensors


def _on_device(value: Any, device: Any, raw: bool) -> Any:
    """A constant is copied once."""
    array = array_of(value)
    if isinstance(array, Tensor):
        return array.tensor
    kept = value.packed.setdefault("gpu", {}) if isinstance(value, Constant) else {}
    if (device, raw) not in kept:
        # Only one cell of a broadcast axis is copied.
        cells = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
        kind = array.dtype if raw else array.dtype.newbyteorder("=")
        host = np.require(cells, kind, ["C_CONTIGUOUS", "ALIGNED", "WRITEABLE"])
        if min(host.strides, default=0) < 0:
            host = host.copy()
        host = host[..., None].view(_words(kind.itemsize)[0]) if raw else host
        _torch_dtype(host.dtype)
        kept[device, raw] = torch.from_numpy(host).to(device).expand((*array.shape, *host.shape[array.ndim :]))
    return kept[device, raw]


def _words(itemsize: int) -> tuple[str, int]:
    """Any element is some integers in a row."""
    size = gcd(itemsize, 8)
    limits.check(itemsize // size, _MOST_WORDS, "on the GPU, the number of words in an element")
    return f"int{8 * size}", itemsize // size


def _torch_dtype(dtype: DType) -> Any:
    # PyTorch cannot exchange the dtypes that other packages add to NumPy, even where it has one of that name.
    if not isinstance(found := getattr(torch, dtype.name, None), torch.dtype) or dtype.type.__module__ != "numpy":
        raise ShapeError(f"the GPU does not compute with {dtype}")
    return found


def _check(job: Job, inputs: Sequence[Any], shape: tuple[int, ...], dtype: DType) -> None:
    check_arrays(
        job, [Layout(array.dtype, array.shape, ()) for array in map(array_of, inputs)], Layout(dtype, shape, ())
    )
    for operand in job.operands:
        if len(operand.fill) not in (0, working_dtype(job).itemsize):
            raise ShapeError(f"a fill of {len(operand.fill)} bytes is not one {working_dtype(job)}")


def _check_out(out: Any, shape: tuple[int, ...], kind: str) -> None:
    if not isinstance(out, Tensor):
        raise ShapeError("with CUDA tensors, out must be a CUDA tensor too")
    if (out.shape, out.kind) != (shape, kind):
        raise ShapeError(f"the result is {kind} {shape}, and out is {out.kind} {out.shape}")
    check_distinct_elements(
        shape, tuple(step * out.tensor.itemsize for step in out.tensor.stride()), out.tensor.itemsize
    )


@contextmanager
def _on(device: Any) -> Iterator[None]:
    """Triton launches in the current stream of the current device. Its interpreter warns of NaN in unused lanes."""
    try:
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext(), np.errstate(all="ignore"):
            yield
    except torch.OutOfMemoryError:
        raise LimitError("the job does not fit in the GPU's memory") from None
