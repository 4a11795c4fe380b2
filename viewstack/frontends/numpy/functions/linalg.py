"""Products of vectors and of matrices that are made of NumPy's simpler ones."""

import operator
from functools import cache
from typing import Any

import numpy as np

from viewstack import limits
from viewstack.errors import ShapeError
from viewstack.frontends.numpy.functions.arguments import fixed_size, traced_arrays
from viewstack.frontends.numpy.functions.products import matmul
from viewstack.frontends.numpy.operands import converted
from viewstack.frontends.numpy.table import OUTSIDE, implements


@implements((np.vecdot, "__call__"), np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1, dtype: Any = None) -> Any:
    a, b = (np.moveaxis(array, axis, -1) for array in traced_arrays(x1, x2))
    return matmul(a[..., None, :], b[..., None], dtype=dtype)[..., 0, 0].copied().as_scalar()


@implements((np.matvec, "__call__"))
def matvec(x1: Any, x2: Any, /, *, dtype: Any = None) -> Any:
    matrix, vector = traced_arrays(x1, x2)
    _check_matrix_and_vector(matrix, vector)
    return matmul(matrix, vector[..., None], dtype=dtype)[..., 0].copied()


@implements((np.vecmat, "__call__"))
def vecmat(x1: Any, x2: Any, /, *, dtype: Any = None) -> Any:
    vector, matrix = traced_arrays(x1, x2)
    _check_matrix_and_vector(matrix, vector)
    return matmul(vector[..., None, :], matrix, dtype=dtype)[..., 0, :].copied()


def _check_matrix_and_vector(matrix: Any, vector: Any) -> None:
    if matrix.ndim < 2 or vector.ndim < 1:
        raise ShapeError(f"the shapes {matrix.shape} and {vector.shape} are not those of a matrix and a vector")


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    return np.dot(*map(np.ravel, traced_arrays(a, b)))


@implements(np.cross)
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = traced_arrays(a, b)
    dtype = np.result_type(a, b)
    u, v = np.moveaxis(a.astype(dtype), axisa, 0), np.moveaxis(b.astype(dtype), axisb, 0)
    if {fixed_size(a, axisa), fixed_size(b, axisb)} != {3}:
        raise a.recording.refuse(f"vectors of {len(u)} and {len(v)} cells", "give each 3, with np.pad if need be")
    return np.stack([u[j] * v[k] - u[k] * v[j] for j, k in ((1, 2), (2, 0), (0, 1))], axisc)


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = traced_arrays(a, b)
    rank = max(a.ndim, b.ndim)
    a, b = (np.expand_dims(array, tuple(range(rank - array.ndim))) for array in (a, b))
    blocks = np.expand_dims(a, tuple(range(1, 2 * rank, 2))) * np.expand_dims(b, tuple(range(0, 2 * rank, 2)))
    return blocks.reshape(tuple(map(operator.mul, a.shape, b.shape)))


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    """By squaring, with NumPy's grouping, which decides where an inf becomes NaN."""
    if a.ndim < 2 or not a.recording.conditions.holds(a.dims[-1] - a.dims[-2], "=="):
        raise ShapeError(f"the shape {a.shape} is not that of square matrices")
    if (power := operator.index(n)) < 0:
        raise a.recording.refuse("a negative power", f"it needs an inverse, so {OUTSIDE}")
    if power == 0:
        return converted(np.triu(np.tril(np.ones_like(a))), a.dtype)
    if power == 3:
        return a @ a @ a
    product, square = None, a
    for bit in range(power.bit_length()):
        if bit:
            square = square @ square
        if power >> bit & 1:
            product = square if product is None else product @ square
    return product


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    factors = traced_arrays(*arrays)
    limits.check(len(factors), limits.OPERANDS, "the number of arrays")
    if len(factors) < 2:
        raise ShapeError("it takes at least two arrays")
    if len(factors) == 2:
        return np.dot(*factors)
    first, *middle, last = factors
    matrices = [first[None] if first.ndim == 1 else first, *middle, last[:, None] if last.ndim == 1 else last]
    if any(matrix.ndim != 2 for matrix in matrices):
        raise ShapeError("all but the first and the last array must be matrices, and those may be vectors")
    product = _chain_product(matrices)
    return product[0 if first.ndim == 1 else slice(None), 0 if last.ndim == 1 else slice(None)]


def _chain_product(matrices: list[Any]) -> Any:
    """Grouped so as to need the fewest multiplications."""
    sizes = [*(fixed_size(matrix, 0) for matrix in matrices), fixed_size(matrices[-1], 1)]

    @cache
    def best(start: int, stop: int) -> tuple[int, int]:
        """The cost of these matrices' product, and where it is split."""
        choices = (
            (best(start, split)[0] + best(split, stop)[0] + sizes[start] * sizes[split] * sizes[stop], split)
            for split in range(start + 1, stop)
        )
        return min(choices, default=(0, start))

    return _grouped_product(matrices, best, 0, len(matrices))


def _grouped_product(matrices: list[Any], best: Any, start: int, stop: int) -> Any:
    if stop - start == 1:
        return matrices[start]
    _, split = best(start, stop)
    return np.dot(_grouped_product(matrices, best, start, split), _grouped_product(matrices, best, split, stop))


@implements(np.linalg.outer)
def outer(x1: Any, x2: Any, /) -> Any:
    a, b = traced_arrays(x1, x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ShapeError(f"it takes vectors, and not the shapes {a.shape} and {b.shape}")
    return np.outer(a, b)


implements(np.linalg.cross)(lambda x1, x2, /, *, axis=-1: cross(x1, x2, axis=axis))
implements(np.linalg.tensordot)(lambda x1, x2, /, *, axes=2: np.tensordot(x1, x2, axes))
implements(np.linalg.matrix_transpose)(lambda x, /: np.matrix_transpose(x))
implements(np.linalg.diagonal)(lambda x, /, *, offset=0: np.diagonal(x, offset, -2, -1))
implements(np.linalg.trace)(lambda x, /, *, offset=0, dtype=None: np.trace(x, offset, -2, -1, dtype))
