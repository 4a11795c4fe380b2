"""The generator of Winograd's transforms, with the matrix compiled in."""

from collections.abc import Sequence

import numpy as np

from viewstack.backends.cpu.codegen.builder import Builder, Value, vector_type
from viewstack.backends.cpu.codegen.cells import combined, splat
from viewstack.backends.cpu.target import Target
from viewstack.graph.dtypes import DType


def transform_kernel(target: Target, matrix: Sequence[Sequence[float]], dtype: DType, last: bool) -> str:
    """`matrix @ square @ matrix.T`, for squares of vectors at each `(source, target)` row of a table.

    Its words are the rows of the table, the vectors in a cell, a square's two strides in the source and in the target,
    and the table. The `last` transform adds a bias, its third place. It also keeps the largest magnitude of its
    results, or a NaN, in the vector at its fourth place.
    """
    k, size = Builder(), target.vector_bytes
    lanes, (source, result, bias, check) = size // dtype.itemsize, k.pointers[:4]
    count, vectors, read_down, read_across, write_down, write_across, table = k.row(k.words, 7)
    # As integers, the bits of magnitudes are in order, and those of a NaN come last.
    bits = np.dtype(f"i{dtype.itemsize}")
    largest, no_sign = k.variable(k.load(check, bits, lanes)) if last else None, np.iinfo(bits).max

    def times(row: Sequence[float], values: Sequence[Value]) -> Value:
        terms = [term for term in zip(row, values, strict=True) if term[0]]
        (scale, first), *rest = sorted(terms, key=lambda term: term[0] != 1)
        found = first if scale == 1 else k.code.fmul(splat(vector_type(dtype, lanes), scale), first)
        for scale, value in rest:
            if abs(scale) == 1:
                found = (k.code.fadd if scale > 0 else k.code.fsub)(found, value)
            else:
                found = k.operate("llvm.fmuladd", splat(vector_type(dtype, lanes), scale), value, found)
        return found

    with k.loop(count) as entry, k.loop(vectors * size, size) as at:
        reads, writes = k.row(k.words + table, 2, entry)
        first, to, span, columns = source + reads + at, result + writes + at, range(len(matrix[0])), []
        for j in span:
            column = [k.load(first + read_across * j + read_down * i, dtype, lanes) for i in span]
            columns.append([times(row, column) for row in matrix])
        for i, half in enumerate(zip(*columns, strict=True)):
            values = [times(row, half) for row in matrix]
            if largest is not None:
                values = [k.code.fadd(value, k.load(bias + at, dtype, lanes)) for value in values]
                for value in values:
                    own = k.code.bitcast(value, vector_type(bits, lanes))
                    largest.set(combined(k, "max", bits, largest.get(), k.code.and_(own, splat(own.type, no_sign))))
            for j, value in enumerate(values):
                k.store(value, to + write_down * i + write_across * j)
    if largest is not None:
        k.store(largest.get(), check)
    return k.finish()
