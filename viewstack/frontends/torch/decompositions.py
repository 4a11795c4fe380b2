"""Operators in terms of simpler ones, where PyTorch's own decomposition is missing or differs from its kernel."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch.nn import functional

aten = torch.ops.aten

_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)
_KEY_PADDING = 1
_CUBIC_SHARPNESS = -0.75


def _grid_sample(image: Any, grid: Any, mode: int = _BILINEAR, padding: int = _ZEROS, corners: bool = False) -> Any:
    """PyTorch's reads pixel (0, 0) with a weight of 0 for each tap outside the image, which spreads an infinity."""
    batch, channels, height, width = image.shape
    dtype = torch.promote_types(image.dtype, torch.float32)
    rows = _taps(grid[:, None, :, :, 1].to(dtype), height, mode, padding, corners)
    columns = _taps(grid[:, None, :, :, 0].to(dtype), width, mode, padding, corners)
    images, planes = torch.arange(batch).view(-1, 1, 1, 1), torch.arange(channels).view(-1, 1, 1)

    def pixel(row: Any, column: Any) -> Any:
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        places = (torch.where(inside, place, 0).long() for place in (row, column))
        return torch.where(inside, image[images, planes, *places], 0).to(dtype)

    first, *rest = (pixel(row, column) * (down * across) for row, down in rows for column, across in columns)
    return sum(rest, first).to(image.dtype)


def _taps(coordinate: Any, size: Any, mode: int, padding: int, corners: bool) -> list[tuple[Any, Any]]:
    """The places along one axis that a coordinate from -1 to 1 reads, each with its weight."""
    place = (coordinate + 1) * (size - 1) / 2 if corners else (coordinate + 1) * size / 2 - 0.5
    if mode == _BICUBIC:
        before = place.floor()
        share = place - before
        weights = _far_cubic(share + 1), _near_cubic(share), _near_cubic(1 - share), _far_cubic(2 - share)
        return [(_padded(before + step, size, padding, corners), weight) for step, weight in enumerate(weights, -1)]
    place = _padded(place, size, padding, corners)
    if mode == _NEAREST:
        return [(place.round(), 1)]
    before = place.floor()
    return [(before, 1 - (place - before)), (before + 1, place - before)]


def _near_cubic(distance: Any) -> Any:
    return ((_CUBIC_SHARPNESS + 2) * distance - (_CUBIC_SHARPNESS + 3)) * distance * distance + 1


def _far_cubic(distance: Any) -> Any:
    return (((distance - 5) * distance + 8) * distance - 4) * _CUBIC_SHARPNESS


def _padded(place: Any, size: Any, padding: int, corners: bool) -> Any:
    """Where the padding takes a place outside the image. A NaN goes to 0."""
    if padding == _ZEROS:
        return place
    if padding == _REFLECTION:
        first, period = (0, 2 * size - 2) if corners else (-0.5, 2 * size)
        phase = (place - first).abs().fmod(period)
        place = torch.minimum(phase, period - phase) + first
    return torch.where(place > 0, place, 0).clamp(max=size - 1)


def _without_a_product_of_zero(op: Any, product: Callable[..., Any]) -> Callable[..., Any]:
    """As in BLAS, a factor of 0 leaves its term out, whatever that holds."""
    usual = get_decompositions([op])[op]

    def decomposition(bias: Any, a: Any, b: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
        if alpha != 0:
            return usual(bias, a, b, beta=beta, alpha=alpha)
        zeros = torch.zeros_like(product(a, b))
        return zeros if beta == 0 else (zeros + bias * beta).to(zeros.dtype)

    return decomposition


def _encoder_layer(x: Any, width: int, heads: int, *rest: Any, mask: Any = None, mask_type: Any = None) -> Any:
    """As in the kernel, any cell of the mask that is not zero hides its key, and a query that sees none gives NaNs."""
    projections, (gelu, norm_first, epsilon), norms, layers = rest[:4], rest[4:7], rest[7:11], rest[11:15]
    mask, mask_type = (*rest[15:], *(mask, mask_type)[len(rest[15:]) :])

    def attend(x: Any) -> Any:
        q, k, v = functional.linear(x, *projections[:2]).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        scores = (q * (width // heads) ** -0.5) @ k.mT
        if mask is not None:
            is_padding = mask.ndim == 2 and mask_type == _KEY_PADDING
            scores = scores.masked_fill((mask[:, None, None] if is_padding else mask) != 0, -inf)
        return functional.linear((scores.softmax(-1) @ v).transpose(1, 2).flatten(2), *projections[2:])

    def feed_forward(x: Any) -> Any:
        hidden = functional.linear(x, *layers[:2])
        return functional.linear(functional.gelu(hidden) if gelu else hidden.relu(), *layers[2:])

    for block, (gain, bias) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        norm = partial(functional.layer_norm, normalized_shape=(width,), weight=gain, bias=bias, eps=epsilon)
        x = x + block(norm(x)) if norm_first else norm(x + block(x))
    return x


OWN_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.grid_sampler_2d.default: _grid_sample,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    aten.addmv.default: _without_a_product_of_zero(aten.addmv.default, torch.mv),
    aten.baddbmm.default: _without_a_product_of_zero(aten.baddbmm.default, torch.bmm),
}
