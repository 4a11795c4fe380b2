"""What a function's bytecode says of the names that it uses. A pattern that is not known here counts as any use."""

import dis
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

_NAME_OPCODES = frozenset((*dis.hasname, *dis.haslocal, *dis.hasfree))
_ATTRIBUTE_OPS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "STORE_ATTR", "DELETE_ATTR")
_GLOBAL_OPS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS", "STORE_GLOBAL", "DELETE_GLOBAL")
# These move a variable and do not look at its value.
_UNSEEING_OPS = ("STORE_FAST", "STORE_FAST_STORE_FAST", "DELETE_FAST", "MAKE_CELL", "LOAD_CLOSURE")
_WRITING_OPS = ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "STORE_GLOBAL", "STORE_DEREF", "DELETE_SUBSCR")
_WRITING_NAMES = frozenset(
    "add append appendleft clear extend insert pop remove reverse setattr setdefault sort update".split()  # noqa: SIM905
)
# These methods never get a stand-in for their object.
GIVEN_REAL_OBJECTS = frozenset(
    f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge", "hash", "setattr", "delattr")
)


@dataclass
class Use:
    """How the values of one name are used: only for these `attributes` and constant `keys`, or else as a `whole`."""

    attributes: set[str] = field(default_factory=set)
    keys: set[Any] = field(default_factory=set)
    whole: bool = False

    def add(self, other: "Use") -> None:
        self.attributes |= other.attributes
        self.keys |= other.keys
        self.whole |= other.whole


class Write(NamedTuple):
    """A line that may change an object, with the names and the strings in it."""

    file: str
    line: int
    names: set[Any]


@dataclass
class Names:
    """Those of a function and of the functions inside it. `uses` has its variables and its attributes alike.

    `attributes` has its strings too, which may name attributes. An import is a module's name and its level.
    """

    uses: defaultdict[str, Use] = field(default_factory=lambda: defaultdict(Use))
    globals: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    imports: set[tuple[str, int]] = field(default_factory=set)
    writes: list[Write] = field(default_factory=list)
    # The globals that it does more with than call, and the variables of a closure that it assigns to.
    passed_on: set[str] = field(default_factory=set)
    rebound: set[str] = field(default_factory=set)
    stores_globals: bool = False
    # Those of `is`, `id` and `type` by which it could tell an object from one that acts like it.
    identity_tests: set[str] = field(default_factory=set)

    def add(self, other: "Names") -> None:
        for name, use in other.uses.items():
            self.uses[name].add(use)
        self.globals |= other.globals
        self.attributes |= other.attributes
        self.imports |= other.imports
        self.writes += other.writes
        self.passed_on |= other.passed_on
        self.rebound |= other.rebound
        self.stores_globals |= other.stores_globals
        self.identity_tests |= other.identity_tests


def names_in(code: CodeType) -> Names:
    """Code from two files may be equal."""
    return _names_in(code, code.co_filename)


@lru_cache(maxsize=4096)
def _names_in(code: CodeType, file: str) -> Names:
    names = Names()
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for position, instruction in enumerate(instructions):
        if instruction.opname == "IMPORT_NAME":
            names.imports.add((instruction.argval, instructions[position - 2].argval))
        elif instruction.opcode in _NAME_OPCODES and instruction.opname not in _UNSEEING_OPS:
            _note_name(names, instruction, instructions[position + 1 : position + 3])
        _note_identity(names, instruction, instructions[position - 1], code)
    if code.co_name in GIVEN_REAL_OBJECTS:
        names.identity_tests.clear()
    if "super" in names.globals and code.co_argcount:
        names.uses[code.co_varnames[0]].attributes |= names.attributes
    if code.co_name != "__init__":
        names.writes += _writes(instructions, file)
    for constant in _flattened(code.co_consts):
        if isinstance(constant, CodeType):
            names.add(names_in(constant))
        elif isinstance(constant, str):
            names.attributes.update(_names_in_text(constant))
    return names


def _note_identity(names: Names, instruction: dis.Instruction, previous: dis.Instruction, code: CodeType) -> None:
    op, name = instruction.opname, instruction.argval
    if op in _GLOBAL_OPS:
        # The low bit says that a call follows. From Python 3.12 on, `super()` has an instruction of its own.
        if name != "super" and (op != "LOAD_GLOBAL" or not (instruction.arg or 0) & 1):
            names.passed_on.add(name)
        names.stores_globals |= "LOAD" not in op
        names.identity_tests |= {name} & {"id", "type"}
    elif op in ("STORE_DEREF", "DELETE_DEREF") and name in code.co_freevars:
        names.rebound.add(name)
    elif op == "IS_OP" and "CONST" not in previous.opname:
        names.identity_tests.add("is")


def _names_in_text(text: str) -> list[str]:
    """Those of a dotted name, or of the attributes in the fields of a format."""
    parts = re.findall(r"(?<=\.)\w+", text) if "{" in text else text.split(".")
    return [part for part in parts if part.isidentifier()]


def _note_name(names: Names, instruction: dis.Instruction, following: Sequence[dis.Instruction]) -> None:
    # From Python 3.13 on, one instruction may have two variables.
    *others, name = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    for other in others:
        names.uses[other].whole = True
    # A name that Python cannot spell is a tool's, such as those that pytest puts into an `assert`.
    if instruction.opname in _GLOBAL_OPS and name.isidentifier():
        names.globals.add(name)
    elif instruction.opname in (*_ATTRIBUTE_OPS, "IMPORT_FROM"):
        names.attributes.add(name)
    use, loads = names.uses[name], "LOAD" in instruction.opname
    if loads and following[0].opname in _ATTRIBUTE_OPS:
        use.attributes.add(following[0].argval)
    elif loads and following[0].opname in ("LOAD_CONST", "LOAD_SMALL_INT") and _subscripts(following[1]):
        use.keys.add(following[0].argval)
    else:
        use.whole = True


def _subscripts(instruction: dis.Instruction) -> bool:
    return instruction.opname == "BINARY_SUBSCR" or (instruction.opname, instruction.argrepr) == ("BINARY_OP", "[]")


def _writes(instructions: Sequence[dis.Instruction], file: str) -> Iterator[Write]:
    lines = defaultdict[int, list[dis.Instruction]](list)
    for instruction in instructions:
        if instruction.positions and instruction.positions.lineno:
            lines[instruction.positions.lineno].append(instruction)
    for line, on_it in lines.items():
        names = {name for name in _flattened(tuple(each.argval for each in on_it)) if isinstance(name, str)}
        if names & _WRITING_NAMES or any(each.opname in _WRITING_OPS for each in on_it):
            yield Write(file, line, names)


def _flattened(constants: tuple[Any, ...]) -> Iterator[Any]:
    for constant in constants:
        yield from _flattened(tuple(constant)) if isinstance(constant, tuple | frozenset) else [constant]
