"""A result reads only its window: whatever one cell holds, no bit changes in the results that do not read it."""

import math
from functools import partial

import dask.array as da
import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch.nn import functional

import viewstack as vs
from tests.support.torch_writes import compiled, exported

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*LeafSpec:FutureWarning")

# A 3x3 layer of this size is one for which "auto" would take Winograd's algorithm.
SHAPE, CELLS = (1, 32, 28, 30), [(0, 0, 0, 0), (0, 5, 13, 17), (0, 31, 27, 29)]
RNG = np.random.default_rng(0)
X, DENSE, DEPTHWISE, TAPS = (RNG.random(shape, "f4") + 1 for shape in (SHAPE, (32, 32, 3, 3), (32, 1, 5, 5), (3, 3)))
GRID = torch.from_numpy(RNG.normal(size=(1, 20, 20, 2)).astype("f4"))
WINDOWS = vs.View.contiguous(1, 32, 30, 32).window((3, 3), axis=(2, 3))[..., 1, 2]


def layer(function, weights, **options):
    tensor = torch.from_numpy(weights)
    return lambda x: function(x, tensor.to(x.dtype), **options)


def windows(x, size):
    return sliding_window_view(x, size, (2, 3))


def lazy_windows(x, size):
    return vs.lazy(x).window(size, axis=(2, 3))


def box(size):
    return partial(functional.avg_pool2d, kernel_size=size, stride=1)


# For each, a PyTorch function, and any number of ours or NumPy's that read the same cells.
OPERATIONS = {
    "convolution": (
        layer(functional.conv2d, DENSE, padding=1),
        lambda x: vs.conv(x, DENSE, padding=1),
        vs.Conv(DENSE, padding=1),
    ),
    "product of windows": (
        layer(functional.conv2d, DENSE),
        lambda x: vs.einsum("nchwij,fcij->nfhw", lazy_windows(x, (3, 3)), DENSE),
    ),
    "depthwise": (
        layer(functional.conv2d, DEPTHWISE, groups=32, stride=2, dilation=2, padding=3),
        lambda x: vs.conv(x, DEPTHWISE, groups=32, stride=2, dilation=2, padding=3),
    ),
    "transposed": (
        layer(functional.conv_transpose2d, DENSE, stride=2, padding=1),
        lambda x: vs.conv_transpose(x, DENSE, stride=2, padding=1),
    ),
    "small box": (box(3), lambda x: vs.avg_pool(x, 3, stride=1), lambda x: lazy_windows(x, (3, 3)).max((4, 5))),
    "long box": (
        box((5, 25)),
        lambda x: vs.avg_pool(x, (5, 25), stride=1),
        lambda x: lazy_windows(x, (5, 25)).sum((4, 5)),
    ),
    "maximum": (partial(functional.max_pool2d, kernel_size=5, stride=2), lambda x: vs.max_pool(x, 5, stride=2)),
    "scatter": (partial(functional.pad, pad=(2, 0, 1, 1)), lambda x: vs.scatter_add(x, WINDOWS)),
    "adaptive pool": (partial(functional.adaptive_avg_pool2d, output_size=(5, 7)),),
    "unfolded": (lambda x: x.unfold(3, 4, 1).std(-1),),
    "running sum": (lambda x: x.cumsum(3),),
    "response norm": (partial(functional.local_response_norm, size=3),),
    "bilinear": (partial(functional.interpolate, scale_factor=2, mode="bilinear"),),
    "bicubic": (partial(functional.interpolate, scale_factor=2, mode="bicubic"),),
    "grid": (lambda x: functional.grid_sample(x, GRID.to(x.dtype), align_corners=False),),
}
NUMPY_FUNCTIONS = {
    "small box": [
        lambda x: (windows(x, (3, 3)) * TAPS).sum((4, 5)),
        lambda x: np.median(windows(x, (3, 3)), (4, 5)),
        lambda x: windows(x, (3, 3)).std((4, 5)),
    ],
    "long box": [lambda x: windows(x, (5, 25)).mean((4, 5)), lambda x: windows(x, (5, 25)).min((4, 5))],
    "product of windows": [lambda x: np.einsum("nchwij,fcij->nfhw", windows(x, (3, 3)), DENSE)],
}


def calls_of(name, worker):
    model, *ours = OPERATIONS[name]
    tensor = torch.from_numpy(X)
    yield "from_torch", vs.from_torch(exported(lambda x: model(x), tensor))
    fast = compiled(lambda x: model(x))
    yield "torch.compile", lambda x: fast(torch.from_numpy(x)).numpy()
    for function in ours:
        yield "a call", function
        yield "Dask", lambda x, function=function: function(da.from_array(x, (1, 32, 14, 30))).compute(scheduler="sync")
    for function in (*ours, *NUMPY_FUNCTIONS.get(name, ())):
        yield "jit", vs.jit(function)
        yield "the executor", partial(vs.export(function, X), executor=worker)


def with_cell(cell, value):
    x = X.copy()
    x[cell] = value
    return x


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_cell_changes_no_result_outside_its_windows(name, worker):
    reading = [
        OPERATIONS[name][0](torch.from_numpy(with_cell(cell, math.nan)).double()).isnan().numpy() for cell in CELLS
    ]
    assert any(mask.any() for mask in reading)
    assert not any(mask.all() for mask in reading)
    for front_end, call in calls_of(name, worker):
        clean = call(X)
        for cell, mask in zip(CELLS, reading, strict=True):
            for value in (1e20, math.inf, math.nan):
                assert np.array_equal(call(with_cell(cell, value))[~mask], clean[~mask]), (front_end, cell, value)
