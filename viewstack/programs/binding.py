"""From the arguments of a call to a program's inputs, and from their shapes to its dims."""

from collections.abc import Mapping, Sequence
from typing import Any

from viewstack.errors import BindError, ShapeError
from viewstack.expr.core import Dim, terms_of
from viewstack.expr.text import show_shape
from viewstack.expr.walk import symbols_in
from viewstack.graph.dtypes import DType
from viewstack.graph.evaluation import Evaluation
from viewstack.graph.names import shown
from viewstack.graph.program_file import ProgramData
from viewstack.graph.requirements import requirements_of_symbols
from viewstack.locks import cached_property
from viewstack.views.binding import bind, bind_all


def in_order(names: Sequence[str], by_position: Sequence[Any], by_name: Mapping[str, Any]) -> Sequence[Any]:
    """An argument for each of the names."""
    if len(by_position) == len(names) and not by_name:
        return by_position
    rest = names[len(by_position) :]
    faults = {
        "it has no input": [name for name in by_name if name not in names],
        "it got two arrays for": [name for name in names[: len(by_position)] if name in by_name],
        "it got none for": [name for name in rest if name not in by_name],
    }
    causes = [f"{fault} {_listed(found)}" for fault, found in faults.items() if found]
    if causes or len(by_position) > len(names):
        given = len(by_position) + len(by_name)
        count = f"{len(names)} arrays" if given == len(names) else f"{len(names)} arrays, not {given}"
        raise ShapeError("; ".join([f"the program takes {count}: {_listed(names)}", *causes]))
    return [*by_position, *(by_name[name] for name in rest)]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(shown, names))


class Binder:
    def __init__(self, program: ProgramData) -> None:
        self._program = program

    def values(self, arrays: Sequence[tuple[tuple[Dim, ...], DType]]) -> dict[str, Any]:
        """Those of the dims, for inputs of these shapes and dtypes."""
        views, dtypes = self._program.shapes, self._program.graph.dtypes
        for number, (view, wanted, (shape, dtype)) in enumerate(zip(views, dtypes, arrays, strict=False)):
            if dtype != wanted or len(shape) != len(view.shape):
                raise ShapeError(
                    f"input {number} must be {wanted} {show_shape(view.shape)}, and is {dtype} {show_shape(shape)}"
                    + self._named(number)
                )
        shapes = [shape for shape, _ in arrays]
        values = _solved(self._equations, shapes)
        if self._sizes.at(values) != [size for shape in shapes for size in shape]:
            self._check(shapes, values)
        return values

    def _named(self, number: int) -> str:
        return f". Its name is {shown(self._program.input_names[number])}"

    @cached_property
    def _equations(self) -> "_Equations":
        return _equations_for([view.shape for view in self._program.shapes])

    @cached_property
    def _sizes(self) -> Evaluation:
        """Those of the inputs. It accepts nearly all that `_check` does, and is much quicker."""
        views = self._program.shapes
        requirements = [dim for view in (*views, self._program.conditions) for dim in requirements_of_symbols(view)]
        return Evaluation.of(requirements, [size for view in views for size in view.shape])

    def _check(self, shapes: Sequence[Sequence[Dim]], values: dict[str, Any]) -> None:
        for number, (view, shape) in enumerate(zip(self._program.shapes, shapes, strict=True)):
            wanted = bind_all(view, values).shape
            if wanted != shape:
                at = "" if wanted == view.shape else f", which is {show_shape(wanted)} here"
                error = ShapeError if wanted == view.shape else BindError
                raise error(
                    f"input {number} must have shape {show_shape(view.shape)}{at}, and has {show_shape(shape)}"
                    + self._named(number)
                )
        try:
            bind(self._program.conditions, values)
        except BindError as error:
            raise BindError(str(error).replace("the view needs", "the program needs")) from None


# A dim's name, an input and an axis, and the scale and the constant that give that size from the dim.
_Equations = list[tuple[str, int, int, int, int]]


def _equations_for(declared: Sequence[Sequence[Dim]]) -> _Equations:
    """One for each size that is a dim, or a multiple of one but for a number. Dims by themselves go first."""
    sizes = [(dim, number, axis) for number, shape in enumerate(declared) for axis, dim in enumerate(shape)]
    found = []
    for dim, number, axis in sorted(sizes, key=lambda entry: len(terms_of(entry[0]))):
        constant = terms_of(dim).get((), 0)
        for symbol in symbols_in([dim]):
            ((monomial, unit),) = terms_of(symbol.value).items()
            scale = terms_of(dim).get(monomial, 0) // unit
            if scale and dim == scale * symbol.value + constant:
                found.append((symbol.name, number, axis, scale, constant))
    return found


def _solved(equations: _Equations, shapes: Sequence[Sequence[Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, number, axis, scale, constant in equations:
        size = shapes[number][axis]
        if name not in values and (scale == 1 or isinstance(size, int)):
            values[name] = size - constant if scale == 1 else (size - constant) // scale
    return values


def unsolved_dims(declared: Sequence[Sequence[Dim]]) -> set[str]:
    """Those that no size gives the value of."""
    names = {symbol.name for symbol in symbols_in(size for shape in declared for size in shape)}
    return names - {name for name, *_ in _equations_for(declared)}
