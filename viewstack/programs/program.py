"""A fused graph with symbolic sizes, which can be stored and run on any executor."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from io import BytesIO
from typing import Any, Self

from numpy.typing import DTypeLike

from viewstack.backends.arrays import Constant, as_dtype
from viewstack.backends.dispatch import run_graph
from viewstack.backends.executor import Executor
from viewstack.backends.foreign import as_input
from viewstack.errors import BindError, ShapeError
from viewstack.expr.core import Dim, terms_of
from viewstack.expr.public import UserDim, to_user
from viewstack.expr.text import show_shape
from viewstack.expr.walk import symbols_in
from viewstack.graph.dtypes import DType
from viewstack.graph.nodes import Graph
from viewstack.graph.program_file import ProgramData, pack_program, read_program
from viewstack.graph.requirements import Evaluation, requirements_of_symbols
from viewstack.locks import cached_property
from viewstack.programs.listing import listing
from viewstack.programs.loops import loops_of
from viewstack.serde.fields import located
from viewstack.serde.files import replacing
from viewstack.views.binding import bind, bind_all
from viewstack.views.movable import Dims
from viewstack.views.view import View, stack_of


@dataclass(frozen=True, init=False)
class Input:
    """An array that a program takes or gives: its `shape`, whose sizes may be dims, and its `dtype`.

    >>> vs.Input((vs.dim("H"), 3), "uint8")
    Input(shape=(H, 3), dtype=dtype('uint8'))
    """

    shape: tuple[UserDim, ...]
    dtype: DType

    def __init__(self, shape: Dims, dtype: DTypeLike = "float32") -> None:
        object.__setattr__(self, "shape", View.contiguous(shape).shape)
        object.__setattr__(self, "dtype", as_dtype(dtype))


class Program:
    """A compiled function. Make one with `export` or `load`. `str` lists its fused kernels.

    >>> double = vs.export(lambda x: x + x, vs.Input(vs.dim("n"), "int64"))
    >>> double(np.arange(3))
    array([0, 2, 4])
    """

    def __init__(self, _data: ProgramData) -> None:
        if not isinstance(_data, ProgramData):
            raise ShapeError("make a program with viewstack.export or Program.load")
        self._data, self._constants = _data, list(map(Constant, _data.constants))
        self._bound = lru_cache(maxsize=256)(_Binder(_data).bound_graph)

    @property
    def inputs(self) -> tuple[Input, ...]:
        """The shape and the dtype of each argument.

        >>> vs.export(np.flip, np.zeros(3, "int8")).inputs
        (Input(shape=(3,), dtype=dtype('int8')),)
        """
        return tuple(map(_described, (view.shape for view in self._data.shapes), self._data.graph.dtypes))

    @property
    def outputs(self) -> tuple[Input, ...]:
        """The shape and the dtype of each result.

        >>> vs.export(lambda x: x[1:] > 0, vs.Input(vs.dim("n"))).outputs
        (Input(shape=(n - 1,), dtype=dtype('bool')),)
        """
        graph = self._data.graph
        return tuple(_described(graph.shapes[value], graph.dtypes[value]) for value in graph.outputs)

    def __call__(
        self, *arrays: Any, executor: Executor | None = None, threads: int | None = None, out: Any = None
    ) -> Any:
        """The result for these `arrays`, or a tuple if there are several. Their shapes bind the dims.

        `executor` and `threads` are as for `gather`. `out` is an array for the result, or a tuple with one for each.

        >>> vs.export(np.negative, vs.Input(2))(np.ones(2, "float32"), out=np.empty(2, "float32"))
        array([-1., -1.], dtype=float32)
        """
        count = len(self._data.graph.outputs)
        outs = (None,) * count if out is None else out if isinstance(out, tuple | list) else (out,)
        if len(outs) != count:
            raise ShapeError(f"the program has {count} outputs, and out has {len(outs)}")
        results = self._run([as_input(array, executor) for array in arrays], outs, executor, threads)
        return results[0] if count == 1 else tuple(results)

    def _run(
        self, arrays: list[Any], outs: Sequence[Any], executor: Executor | None, threads: int | None
    ) -> Sequence[Any]:
        graph = self._bound(*[(array.shape, array.dtype) for array in arrays])
        return run_graph(graph, arrays + self._constants, outs, executor, threads)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the program to the file `path`. If that fails, any file there is left as it was.

        >>> vs.export(np.sqrt, vs.Input(vs.dim("n"))).save("root.program")
        """
        pieces = list(pack_program(self._data))
        with replacing(path) as file:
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

    # A pickle holds the bytes of the file, and names only `viewstack.Program`.
    def __getstate__(self) -> bytes:
        return b"".join(pack_program(self._data))

    def __setstate__(self, data: bytes) -> None:
        Program.__init__(self, read_program(BytesIO(data)))

    def loops(self) -> str:
        """The loops that this processor runs, for large sizes and row-major arrays. Extents are in the program's dims.

        >>> "def run(x0, y0, workspace, threads, n):" in vs.export(np.sqrt, vs.Input(vs.dim("n"))).loops()
        True
        """
        return loops_of(self._data)

    def __str__(self) -> str:
        return listing(self._data)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{array.dtype}{list(array.shape)}" for array in side) for side in (self.inputs, self.outputs)
        )
        return f"Program({inputs} -> {outputs}, kernels={len(self._data.graph.nodes)})"


Program.__module__ = "viewstack"


def _described(shape: Sequence[Dim], dtype: DType) -> Input:
    described = object.__new__(Input)
    vars(described).update(shape=tuple(map(to_user, shape)), dtype=dtype)
    return described


def shape_of(given: Input) -> tuple[Dim, ...]:
    return stack_of(View.contiguous(given.shape)).shape


class _Binder:
    def __init__(self, program: ProgramData) -> None:
        self._program, self._graph = program, replace(program.graph, reused=True)

    def bound_graph(self, *arrays: tuple[tuple[Dim, ...], DType]) -> Graph:
        """For arrays of these shapes and dtypes."""
        graph, views = self._graph, self._program.shapes
        if len(arrays) != len(views):
            raise ShapeError(f"the program takes {len(views)} arrays, not {len(arrays)}")
        for number, (view, wanted, (shape, dtype)) in enumerate(zip(views, graph.dtypes, arrays, strict=False)):
            if dtype != wanted or len(shape) != len(view.shape):
                given = f"{dtype} {show_shape(shape)}"
                raise ShapeError(f"input {number} must be {wanted} {show_shape(view.shape)}, and is {given}")
        shapes = [shape for shape, _ in arrays]
        values = solve_dims([view.shape for view in views], shapes)
        if self._sizes.at(values) != [size for shape in shapes for size in shape]:
            self._check(shapes, values)
        return graph.bound(values)

    @cached_property
    def _sizes(self) -> Evaluation:
        """Those of the inputs. It accepts nearly all that `_check` does, and is much quicker."""
        views = self._program.shapes
        requirements = [dim for view in (*views, self._program.conditions) for dim in requirements_of_symbols(view)]
        return Evaluation(requirements, [size for view in views for size in view.shape])

    def _check(self, shapes: Sequence[Sequence[Dim]], values: dict[str, Any]) -> None:
        for number, (view, shape) in enumerate(zip(self._program.shapes, shapes, strict=True)):
            wanted = bind_all(view, values).shape
            if wanted != shape:
                at = "" if wanted == view.shape else f", which is {show_shape(wanted)} here"
                error = ShapeError if wanted == view.shape else BindError
                raise error(f"input {number} must have shape {show_shape(view.shape)}{at}, and has {show_shape(shape)}")
        try:
            bind(self._program.conditions, values)
        except BindError as error:
            raise BindError(str(error).replace("the view needs", "the program needs")) from None


def solve_dims(declared: Sequence[Sequence[Dim]], shapes: Sequence[Sequence[Dim]]) -> dict[str, Any]:
    """The value of each dim that some size is, or is a multiple of but for a number. Dims by themselves go first."""
    values: dict[str, Any] = {}
    sizes = [pair for dims, shape in zip(declared, shapes, strict=True) for pair in zip(dims, shape, strict=True)]
    for dim, size in sorted(sizes, key=lambda pair: len(terms_of(pair[0]))):
        constant = terms_of(dim).get((), 0)
        for symbol in symbols_in([dim]):
            ((monomial, unit),) = terms_of(symbol.value).items()
            scale = terms_of(dim).get(monomial, 0) // unit
            if scale and dim == scale * symbol.value + constant and (scale == 1 or isinstance(size, int)):
                values.setdefault(symbol.name, size - constant if scale == 1 else (size - constant) // scale)  # type: ignore[operator]
    return values
