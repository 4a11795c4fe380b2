"""A fused graph with symbolic sizes, which can be stored and run on any executor."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from viewstack.backends.arrays import as_dtype
from viewstack.backends.executor import Executor
from viewstack.backends.foreign import as_input, is_labelled, labels_would_be_lost
from viewstack.errors import ShapeError
from viewstack.expr.core import Dim
from viewstack.expr.public import UserDim, to_user
from viewstack.graph.dtypes import DType
from viewstack.graph.names import check_name, shown
from viewstack.graph.program_file import ProgramData, pack_program, read_program
from viewstack.programs.binding import in_order
from viewstack.programs.calling import Caller
from viewstack.replacing import replacing
from viewstack.serde.fields import located
from viewstack.views.construct import contiguous
from viewstack.views.draft import build


@dataclass(frozen=True, init=False, repr=False)
class Input:
    """An array that a program takes or gives: its `shape`, whose sizes may be dims, its `dtype` and its `name`.

    Two are equal if they have one shape and one dtype.

    >>> vs.Input((vs.dim("H"), 3), "uint8")
    Input(shape=(H, 3), dtype=dtype('uint8'))
    """

    shape: tuple[UserDim, ...]
    dtype: DType
    name: str | None = field(default=None, compare=False)

    def __init__(
        self, shape: UserDim | Sequence[UserDim], dtype: DTypeLike = "float32", name: str | None = None
    ) -> None:
        if name is not None:
            check_name(name)
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "shape", tuple(map(to_user, _read_shape(shape))))
        object.__setattr__(self, "dtype", as_dtype(dtype))

    def __repr__(self) -> str:
        name = "" if self.name is None else f", name={self.name!r}"
        return f"Input(shape={self.shape!r}, dtype={self.dtype!r}{name})"


class Program:
    """A compiled function. Make one with `export` or `load`. `str` lists its fused kernels.

    >>> double = vs.export(lambda x: x + x, vs.Input(vs.dim("n"), "int64"))
    >>> double(np.arange(3))
    array([0, 2, 4])
    """

    def __init__(self, _data: ProgramData) -> None:
        if not isinstance(_data, ProgramData):
            raise ShapeError("make a program with viewstack.export or Program.load")
        self._data, self._caller = _data, Caller(_data)

    @property
    def inputs(self) -> tuple[Input, ...]:
        """The shape, the dtype and the name of each argument.

        >>> vs.export(np.flip, np.zeros(3, "int8")).inputs
        (Input(shape=(3,), dtype=dtype('int8'), name='m'),)
        """
        shapes = (view.shape for view in self._data.shapes)
        return tuple(map(_described, shapes, self._data.graph.dtypes, self._data.input_names))

    @property
    def outputs(self) -> tuple[Input, ...]:
        """The shape, the dtype and the name of each result.

        >>> vs.export(lambda x: x[1:] > 0, vs.Input(vs.dim("n"))).outputs
        (Input(shape=(n - 1,), dtype=dtype('bool'), name='y0'),)
        """
        graph = self._data.graph
        results = zip(graph.outputs[len(self._data.writes) :], self._data.output_names, strict=True)
        return tuple(_described(graph.shapes[value], graph.dtypes[value], name) for value, name in results)

    def __call__(
        self,
        /,
        *arrays: Any,
        executor: Executor | None = None,
        threads: int | None = None,
        out: Any = None,
        **named: Any,
    ) -> Any:
        """The result, a tuple of several or else None, for inputs that are `arrays` in order or are `named`.

        Their shapes bind the dims. `executor` and `threads` are as for `gather`. `out` is an array for the result, or
        a tuple with one for each.

        >>> vs.export(np.negative, vs.Input(2))(np.ones(2, "float32"), out=np.empty(2, "float32"))
        array([-1., -1.], dtype=float32)
        """
        names, count = self._data.input_names, len(self._data.output_names)
        given = in_order(names, arrays, named)
        outs = (None,) * count if out is None else out if isinstance(out, tuple | list) else (out,)
        if len(outs) != count:
            raise ShapeError(f"the program has {count} outputs, and out has {len(outs)}")
        for array in given:
            if type(array) is not np.ndarray and is_labelled(array):
                raise ShapeError(labels_would_be_lost(array))
        for number in self._data.writes:
            if number < len(given) and not hasattr(given[number], "__dlpack__"):
                kind = type(given[number]).__name__
                raise ShapeError(f"the program writes {shown(names[number])}, so that must be an array, not a {kind}")
        results = self._run([as_input(array, executor) for array in given], outs, executor, threads)
        return results[0] if count == 1 else tuple(results) or None

    def _run(
        self, arrays: list[Any], outs: Sequence[Any] | None, executor: Executor | None, threads: int | None
    ) -> Sequence[Any]:
        return self._caller(arrays, outs, executor, threads)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the program to the file `path`. If that fails, any file there is left as it was.

        >>> vs.export(np.sqrt, vs.Input(vs.dim("n"))).save("root.program")
        """
        pieces = pack_program(self._caller.now())
        header = next(pieces)
        with replacing(path) as file:
            file.write(header)
            file.writelines(pieces)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a program from the file `path`. It is checked, and never run as code. The file may then change.

        >>> vs.export(np.sqrt, vs.Input(vs.dim("n"))).save("root.program")
        >>> vs.Program.load("root.program")(np.float32([4, 9]))
        array([2., 3.], dtype=float32)
        """
        with open(path, "rb") as file, located(os.fspath(path)):
            return cls(read_program(file))

    def build(self, folder: str | os.PathLike[str], name: str, *, cpu: str | None = None) -> None:
        """Write the program as a C library, `name.h` and `name.o` in `folder`. That needs no C compiler.

        `cpu` is "x86-64-v3", "x86-64-v4" or "aarch64", and by default this processor. If it fails, any files there are
        left as they were.

        >>> vs.export(np.sqrt, vs.Input(vs.dim("n"))).build(".", "root", cpu="aarch64")
        >>> from pathlib import Path
        >>> "int root(int64_t n, const float *x, float *y0, int threads);" in Path("root.h").read_text()
        True
        """
        from viewstack.programs.building import build_library

        build_library(self._caller.now(), folder, name, cpu)

    # A pickle holds the bytes of the file, and names only `viewstack.Program`.
    def __getstate__(self) -> bytes:
        return b"".join(pack_program(self._caller.now()))

    def __setstate__(self, data: bytes) -> None:
        Program.__init__(self, read_program(BytesIO(data)))

    def __copy__(self) -> Self:
        """It shares the weights, and has a state of its own."""
        return type(self)(self._caller.now())

    def loops(self) -> str:
        """The loops that this processor runs, for large sizes and row-major arrays. Extents are in the program's dims.

        >>> "def run(x0, y0, workspace, threads, n):" in vs.export(np.sqrt, vs.Input(vs.dim("n"))).loops()
        True
        """
        from viewstack.programs.loops import loops_of

        return loops_of(self._data)

    def __str__(self) -> str:
        from viewstack.programs.listing import listing

        return listing(self._data)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{array.dtype}{list(array.shape)}" for array in side) for side in (self.inputs, self.outputs)
        )
        return f"Program({inputs} -> {outputs}, kernels={len(self._data.graph.nodes)})"


Program.__module__ = "viewstack"


def _described(shape: Sequence[Dim], dtype: DType, name: str) -> Input:
    described = object.__new__(Input)
    vars(described).update(shape=tuple(map(to_user, shape)), dtype=dtype, name=name)
    return described


def shape_of(given: Input) -> tuple[Dim, ...]:
    return _read_shape(given.shape)


def _read_shape(shape: object) -> tuple[Dim, ...]:
    return build("make a contiguous view", None, contiguous, shape).shape
