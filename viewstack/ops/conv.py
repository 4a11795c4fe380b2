"""Convolution, as a function and as a layer."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args

from numpy.typing import DTypeLike

from viewstack.backends.arrays import as_array, as_dtype
from viewstack.backends.dispatch import check_placement
from viewstack.backends.executor import Executor
from viewstack.backends.foreign import as_input, is_dask
from viewstack.errors import ShapeError
from viewstack.expr.declare import as_int
from viewstack.graph.boundary import BOUNDARY_MODES
from viewstack.graph.constant import Constant
from viewstack.graph.nodes import Algorithm
from viewstack.ops.arguments import (
    Bindings,
    Request,
    Result,
    arithmetic_result,
)
from viewstack.ops.conv_graph import Geometry, conv_graph, patch_view
from viewstack.ops.images import Ints, frozen
from viewstack.views.movable import Padding

PaddingMode: TypeAlias = Literal["zeros", "reflect", "replicate", "circular", "symmetric"]


class Conv:
    """A convolution layer. It copies the weights `w` and the `bias`, and packs them once.

    `stride`, `padding`, `dilation`, `groups`, `padding_mode`, `channels_last`, `algorithm`, `executor`, `threads` and
    `dtype` are as for `conv`.

    >>> layer = vs.Conv(np.ones((8, 3, 3, 3), np.float32), padding="same")
    >>> layer(np.ones((1, 3, 5, 5), np.float32)).shape
    (1, 8, 5, 5)
    """

    def __init__(
        self,
        w: Any,
        bias: Any = None,
        *,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        groups: int = 1,
        padding_mode: PaddingMode = "zeros",
        channels_last: bool = False,
        algorithm: Algorithm = "direct",
        executor: Executor | None = None,
        threads: int | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        check_placement(executor, threads)
        arrays = [as_input(array, executor) for array in ((w,) if bias is None else (w, bias))]
        self._geometry = _read(arrays, stride, padding, dilation, groups, padding_mode, channels_last, algorithm)
        arithmetic_result(dtype, *(array.dtype for array in arrays))
        self._weights = [Constant(as_array(array) if is_dask(array) else array.copy()) for array in arrays]
        self._options = executor, threads, None if dtype is None else as_dtype(dtype)

    def __call__(self, x: Any, out: Result | None = None) -> Result:
        """The convolution of `x`, which may be lazy, in `out` if that is given.

        >>> vs.Conv([[[1.0, 10.0]]])([[[1.0, 2.0, 3.0]]])
        array([[[21., 32.]]])
        """
        request = Request((x, *self._weights), *self._options, None)
        return request.run(conv_graph(self._geometry, request.specs, request.dtype_of_sums(out)), out)


def conv(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    padding_mode: PaddingMode = "zeros",
    channels_last: bool = False,
    algorithm: Algorithm = "direct",
    executor: Executor | None = None,
    threads: int | None = None,
    out: Result | None = None,
    dtype: DTypeLike | None = None,
    bindings: Bindings | None = None,
) -> Result:
    """PyTorch's convolution of `x` (N, C, *spatial) with `w` (F, C / groups, *kernel), in 1 to 3 dimensions.

    `bias` has one value for each filter, and any of the three may be lazy. `stride` and `dilation` are an int or one
    for each axis. `padding` is an int, one int or pair for each axis, "same" or "valid", and `padding_mode` says what
    it holds. `groups` divides the channels and the filters. With `channels_last`, `x` and the result are
    (N, *spatial, C). The `algorithm` "winograd" is quicker for a 3x3 kernel with stride 1, but a result then
    carries the rounding of cells outside its window. "auto" takes it where it gains. The batch axis may be left out.
    `executor`, `threads`, `out`, `dtype` and `bindings` are as for `gather`.

    >>> vs.conv([[[1.0, 2, 3]]], [[[1.0, 1, 1]]], padding="same", padding_mode="replicate")
    array([[[4., 6., 8.]]])
    """
    request = Request((x, w) if bias is None else (x, w, bias), executor, threads, dtype, bindings)
    geometry = _read(request.specs[1:], stride, padding, dilation, groups, padding_mode, channels_last, algorithm)
    return request.run(conv_graph(geometry, request.specs, request.dtype_of_sums(out)), out)


def check_algorithm(algorithm: object) -> None:
    if not isinstance(algorithm, str) or algorithm not in get_args(Algorithm):
        raise ShapeError(f"algorithm must be 'direct' or 'winograd', or 'auto' to choose, not {algorithm!r:.80}")


def _read(
    arrays: Sequence[Any], stride: Any, padding: Any, dilation: Any, groups: Any, mode: Any, last: Any, algorithm: Any
) -> Geometry:
    """`arrays` have the shapes of the weights and of any bias."""
    check_algorithm(algorithm)
    if not isinstance(mode, str) or mode not in ("zeros", *BOUNDARY_MODES):
        raise ShapeError(f"padding_mode must be one of zeros, {', '.join(BOUNDARY_MODES)}, not {mode!r:.80}")
    shape, groups = arrays[0].shape, as_int(groups, "groups")
    if not 3 <= len(shape) <= 5 or 0 in shape:
        raise ShapeError(f"w must be (F, C / groups, *kernel) with 1 to 3 kernel axes and no size 0, not {shape}")
    if groups < 1 or shape[0] % groups:
        raise ShapeError(f"groups={groups} must be positive and divide the {shape[0]} filters of w")
    if len(arrays) > 1 and arrays[1].shape != shape[:1]:
        raise ShapeError(f"bias must have shape {shape[:1]}, one value per filter, not {arrays[1].shape}")
    options = frozen(stride, "the stride"), frozen(padding, "the padding"), frozen(dilation, "the dilation")
    geometry = Geometry(shape, len(arrays) > 1, *options, groups, bool(last), mode, algorithm)
    patch_view(geometry, None)
    return geometry
