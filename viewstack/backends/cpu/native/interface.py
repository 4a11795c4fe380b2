"""What C sees of a program: its name, its parameters and its statuses."""

import ctypes
import re
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from itertools import count
from typing import NamedTuple

from viewstack import limits
from viewstack.errors import ShapeError
from viewstack.expr.core import Dim, Symbol
from viewstack.expr.text import show_bounds, show_comparison
from viewstack.graph.checks import FAILURES
from viewstack.graph.dtypes import DType
from viewstack.graph.program_file import ProgramData
from viewstack.graph.requirements import requirements_of_guard, requirements_of_symbol
from viewstack.loops.statuses import Status
from viewstack.views.index import c_names
from viewstack.views.stack import Shape


class Outcome(IntEnum):
    """The statuses of every library. A module's own keep their numbers."""

    OK = 0
    SIZES = Status.SIZES
    MEMORY = Status.MEMORY
    INDEX = Status.INDEX
    DIVISION = Status.DIVISION
    ASSIGNMENT = Status.ASSIGNMENT
    OVERFLOW = 8
    PROCESSOR = 9
    NULL = 10
    OVERLAP = 11
    ORDER = Status.ORDER
    WEIGHTS = Status.WEIGHTS
    EMPTY = Status.EMPTY


_MESSAGES = {
    Outcome.OK: "success",
    Outcome.SIZES: "the program has no result at these sizes, or the library has no code for them",
    Outcome.MEMORY: "memory could not be allocated",
    **{Outcome[failure.upper()]: message for failure, message in FAILURES.items()},
    Outcome.OVERFLOW: "the sizes are too large: they overflow 64 bits",
    Outcome.PROCESSOR: "this processor lacks instructions of {processor}, which the library was built for",
    Outcome.NULL: "an array that has cells is a null pointer",
    Outcome.OVERLAP: "an array that is written overlaps another",
}
# The status of the first condition. Each has its own, so that its message can say what it is.
FIRST_CONDITION = 100
# Macros and types of the standard headers, which have no symbol in the C library.
_DECLARED = re.compile(
    r"assert|offsetof|signbit|fpclassify|is(finite|normal|unordered|greater(equal)?|less(equal|greater)?)|va_\w+"
    r"|alloca|atexit|at_quick_exit|pthread_\w+|basename|complex|imaginary|noreturn|std|u(int|long|short)|FILE|DIR|I"
)
# The standard's, and those that they include.
_HEADERS = """
    alloca assert complex ctype endian errno features fenv float inttypes iso646 limits locale math pthread sched setjmp
    signal stdalign stdarg stdatomic stdbit stdbool stdckdint stddef stdint stdio stdlib stdnoreturn string strings
    tgmath threads time uchar unistd wchar wctype
"""


class Parameter(NamedTuple):
    """An array. `name` is its name in C, and `given` the program's."""

    name: str
    given: str
    dtype: DType
    shape: Shape
    is_written: bool


class Condition(NamedTuple):
    """The declaration of a dim, or a guard. It holds where none of the `requirements` is negative."""

    text: str
    requirements: list[Dim]


class Interface(NamedTuple):
    """`dims` has the name in C of each, in order."""

    name: str
    processor: str
    dims: dict[Symbol, str]
    inputs: list[Parameter]
    outputs: list[Parameter]
    conditions: list[Condition]

    @property
    def functions(self) -> tuple[str, str, str]:
        return self.name, f"{self.name}_shapes", f"{self.name}_error"

    @property
    def messages(self) -> dict[int, str]:
        fixed = {int(status): text.format(processor=self.processor) for status, text in _MESSAGES.items()}
        numbered = enumerate(self.conditions, FIRST_CONDITION)
        return fixed | {status: f"the program needs {condition.text}" for status, condition in numbered}


def interface_of(program: ProgramData, name: object, processor: str) -> Interface:
    graph, symbols, writes = program.graph, program.conditions.symbols, program.writes
    names = _parameter_names([symbol.name for symbol in symbols], [*program.input_names, *program.output_names])
    dims = {symbol: next(names) for symbol in symbols}
    inputs = [
        Parameter(next(names), given, graph.dtypes[number], view.shape, number in writes)
        for number, (given, view) in enumerate(zip(program.input_names, program.shapes, strict=True))
    ]
    outputs = [
        Parameter(next(names), given, graph.dtypes[value], graph.shapes[value], True)
        for given, value in zip(program.output_names, graph.outputs[len(writes) :], strict=True)
    ]
    conditions = [Condition(show_bounds(symbol), requirements_of_symbol(symbol)) for symbol in symbols]
    conditions += [Condition(show_comparison(*each), requirements_of_guard(each)) for each in program.conditions.guards]
    return Interface(_checked_name(name), processor, dims, inputs, outputs, conditions)


def _checked_name(name: object) -> str:
    if not isinstance(name, str) or not c_names.is_identifier(name) or "__" in name:
        raise ShapeError(f"a library's name must be an ASCII identifier that C does not reserve, not {name!r:.80}")
    limits.check(len(name), limits.NAME_LENGTH, "the length of a library's name")
    if _DECLARED.fullmatch(name) or _is_in_the_c_library(name):
        raise ShapeError(f"the C library or C++'s already has {name!r}: give the program another name")
    if name in _HEADERS.split():
        raise ShapeError(f"{name}.h would hide a header of the C library: give the program another name")
    return name


def _is_in_the_c_library(name: str) -> bool:
    """Its functions would be replaced for the whole executable. libm brings libc with it."""
    with suppress(OSError):
        return hasattr(ctypes.CDLL("libm.so.6"), name)
    return False


def _parameter_names(dims: list[str], arrays: list[str]) -> Iterator[str]:
    """A name that may be a macro gains a prefix. One that is no identifier, or that clashes, becomes `p0` and so on."""

    def wanted(name: str, prefix: str, is_kept: bool) -> str | None:
        if not c_names.is_identifier(name) or "__" in name:
            return None
        return name if is_kept or c_names.is_plain(name) else f"{prefix}_{name}"

    names = [wanted(name, "dim", False) for name in dims]
    names += [wanted(name, "array", c_names.is_joined(name)) for name in arrays]
    spare = (f"p{number}" for number in count() if f"p{number}" not in names)
    taken = {"threads"}
    for name in names:
        # An output's shape is a parameter too, beside the dims.
        chosen = next(spare) if name is None or not taken.isdisjoint((name, f"{name}_shape")) else name
        taken.add(chosen)
        yield chosen
