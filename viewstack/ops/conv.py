"""Convolution, as a function and as a layer."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from viewstack.backends.arrays import as_array, as_dtype
from viewstack.backends.executor import Executor
from viewstack.backends.foreign import as_input, is_dask
from viewstack.errors import ShapeError
from viewstack.expr.declare import as_int
from viewstack.graph.job import BOUNDARY_MODES, Array, Constant, DType, Input, Operation, array_of
from viewstack.ops.conv_job import Geometry, conv_job, patch_view
from viewstack.ops.images import Ints, frozen
from viewstack.ops.submit import Bindings, arithmetic_result, check_placement, submit, unless_given
from viewstack.views.binding import check_known, read_bindings
from viewstack.views.movable import Padding


class Conv:
    """A convolution layer. It takes the options of `conv`, copies the weights and packs them once."""

    def __init__(
        self,
        w: Any,
        bias: Any = None,
        *,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        channels_last: bool = False,
        algorithm: str = "direct",
        executor: Executor | None = None,
        threads: int | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        check_placement(executor, threads)
        arrays, self._geometry = _read(
            w, bias, stride, padding, dilation, groups, padding_mode, channels_last, algorithm
        )
        arithmetic_result(dtype, *(array.dtype for array in arrays))
        self._weights = [Constant(as_array(array) if is_dask(array) else array.copy()) for array in arrays]
        self._options = executor, threads, None if dtype is None else as_dtype(dtype)

    def __call__(self, x: Any, out: Array | None = None) -> Array:
        return _convolve(as_input(x), self._weights, self._geometry, *self._options, out)


def conv(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
    channels_last: bool = False,
    algorithm: str = "direct",
    executor: Executor | None = None,
    threads: int | None = None,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
    bindings: Bindings | None = None,
) -> Array:
    """PyTorch's convolution of `x` (N, C, *spatial) with `w` (F, C / groups, *kernel), in 1 to 3 dimensions.

    `padding` is an int, one int or pair per axis, "same" or "valid". `padding_mode` is "zeros", "reflect",
    "replicate", "circular" or "symmetric". `channels_last` applies to `x` and to the result. `algorithm="winograd"`
    is quicker for a 3x3 kernel with stride 1, and rounds more.
    """
    check_known(read_bindings(bindings))
    arrays, geometry = _read(w, bias, stride, padding, dilation, groups, padding_mode, channels_last, algorithm)
    kind = None if dtype is None else as_dtype(dtype)
    return _convolve(as_input(x), arrays, geometry, executor, threads, kind, out)


def _read(
    w: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    mode: Any,
    channels_last: Any,
    algorithm: Any,
) -> tuple[list[Array], Geometry]:
    if not isinstance(algorithm, str) or algorithm not in ("direct", "winograd"):
        raise ShapeError(f"algorithm must be 'direct' or 'winograd', not {algorithm!r:.80}")
    if not isinstance(mode, str) or mode not in ("zeros", *BOUNDARY_MODES):
        raise ShapeError(f"padding_mode must be one of zeros, {', '.join(BOUNDARY_MODES)}, not {mode!r:.80}")
    arrays = [as_input(w)] if bias is None else [as_input(w), as_input(bias)]
    shape, groups = arrays[0].shape, as_int(groups, "groups")
    if not 3 <= len(shape) <= 5 or 0 in shape:
        raise ShapeError(f"w must be (F, C / groups, *kernel) with 1 to 3 kernel axes and no size 0, not {shape}")
    if groups < 1 or shape[0] % groups:
        raise ShapeError(f"groups={groups} must be positive and divide the {shape[0]} filters of w")
    if bias is not None and arrays[1].shape != shape[:1]:
        raise ShapeError(f"bias must have shape {shape[:1]}, one value per filter, not {arrays[1].shape}")
    options = frozen(stride, "the stride"), frozen(padding, "the padding"), frozen(dilation, "the dilation")
    op: Operation = "winograd" if algorithm == "winograd" else "contract"
    geometry = Geometry(shape, bias is not None, *options, groups, bool(channels_last), mode, op)
    patch_view(geometry, None)
    return arrays, geometry


def _convolve(
    x: Array,
    weights: Sequence[Input],
    geometry: Geometry,
    executor: Executor | None,
    threads: int | None,
    dtype: DType | None,
    out: Array | None,
) -> Array:
    job, shape = conv_job(geometry, x.shape, dtype, x.dtype, *[array_of(value).dtype for value in weights])
    return submit(job, [x, *weights], executor, threads, out, shape, unless_given(dtype, x, *weights))
