"""The text of a library's header, for C99 and C++."""

import re
from collections.abc import Iterator, Sequence

from viewstack.backends.cpu.native.interface import FIRST_CONDITION, Interface, Outcome, Parameter
from viewstack.expr.text import show_shape
from viewstack.graph.dtypes import DType, is_bfloat16

_WIDTH = 110


def header_text(interface: Interface, has_state: bool) -> str:
    name, shapes, error = interface.functions
    dims = [f"int64_t {dim}" for dim in interface.dims.values()]
    arrays = [f"{_pointer_type(array)}{array.name}" for array in (*interface.inputs, *interface.outputs)]
    messages = interface.messages
    statuses = (
        f"    {name}_STATUS_{status.name} = {status:d}, /* {_as_text(messages[status])} */" for status in Outcome
    )
    lines = [
        *_comment([f"{name}: a viewstack program for {interface.processor}. Link with {name}.o -lm -pthread."]),
        f"#ifndef VIEWSTACK_{name}_H",
        f"#define VIEWSTACK_{name}_H",
        "",
        "#include <stdint.h>",
        *([f"#undef {name}"] if name.isupper() else []),
        "",
        "#ifdef __cplusplus",
        'extern "C" {',
        "#endif",
        "",
        "enum {",
        *statuses,
        f"    {name}_STATUS_CONDITION = {FIRST_CONDITION} /* and up: a broken bound or guard */",
        "};",
        "",
        *_comment(list(_about_the_call(interface, has_state))),
        _prototype(f"int {name}", [*dims, *arrays, "int threads"]),
        "",
        *_comment(list(_about_the_shapes(interface))),
        _prototype(f"int {shapes}", [*dims, *(f"int64_t *{array.name}_shape" for array in interface.outputs)]),
        "",
        *_comment(["What a status means, as static text in UTF-8."]),
        f"const char *{error}(int status);",
        "",
        "#ifdef __cplusplus",
        "}",
        "#endif",
        "",
        "#endif",
    ]
    return "".join(f"{line}\n" for line in lines)


def _about_the_call(interface: Interface, has_state: bool) -> Iterator[str]:
    yield "Runs the program, and gives 0 or a status. After a failure, what it writes may be partly written."
    yield "Arrays are row-major, with no gaps. One that is written may not overlap any other."
    if has_state:
        yield "The program keeps a state from call to call, so calls from several threads take turns."
        yield "A failure may leave that partly written too."
    else:
        yield "Several threads may call it at once."
    rows = [(name, "a dim" + _once_named(name, symbol.name)) for symbol, name in interface.dims.items()]
    for side, kind in ((interface.inputs, "input"), (interface.outputs, "output")):
        for array in side:
            role = "input and output" if kind == "input" and array.is_written else kind
            rows.append((array.name, f"{role}{_once_named(array.name, array.given)}: {_described(array)}"))
    yield from _table([*rows, ("threads", "the most threads to use, or every core if it is 0 or less")])
    if interface.conditions:
        yield from ("", "What the sizes must meet, and the status if they do not:")
        numbered = enumerate(interface.conditions, FIRST_CONDITION)
        yield from _table([(str(status), condition.text) for status, condition in numbered])


def _about_the_shapes(interface: Interface) -> Iterator[str]:
    yield "Checks the sizes, and writes the shape of each output whose pointer is not null. It gives 0 or a status."
    rows = [(f"{y.name}_shape", f"room for {len(y.shape)}: {show_shape(y.shape)}") for y in interface.outputs]
    yield from _table(rows)


def _once_named(name: str, given: str) -> str:
    return "" if name == given else f' "{given}"'


def _described(array: Parameter) -> str:
    note = {"uint8_t": ", each 0 or 1", "uint16_t": ", as its bits", "void": f", {array.dtype.itemsize} bytes each"}
    c_type = _cell_type(array.dtype)
    return f"{array.dtype} {show_shape(array.shape)}{'' if c_type == f'{array.dtype}_t' else note.get(c_type, '')}"


def _table(rows: Sequence[tuple[str, str]]) -> list[str]:
    width = max((len(name) for name, _ in rows), default=0)
    return ["", *(f"  {name:{width}}  {text}" for name, text in rows)] if rows else []


def _pointer_type(array: Parameter) -> str:
    return f"{'' if array.is_written else 'const '}{_cell_type(array.dtype)} *"


def _cell_type(dtype: DType) -> str:
    if not dtype.isnative:
        return "void"
    if dtype.kind in "iu":
        return f"{dtype}_t"
    others = {"bool": "uint8_t", "float16": "uint16_t", "float32": "float", "float64": "double"}
    return "uint16_t" if is_bfloat16(dtype) else others.get(dtype.name, "void")


def _prototype(start: str, parameters: Sequence[str]) -> str:
    line = f"{start}({', '.join(parameters) or 'void'});"
    return line if len(line) <= _WIDTH else f"{start}(\n    " + ",\n    ".join(parameters) + ");"


def _comment(lines: Sequence[str]) -> list[str]:
    first, *others = map(_as_text, lines)
    return [f"/* {first}", *(f" * {line}".rstrip() for line in others), " */"] if others else [f"/* {first} */"]


def _as_text(line: str) -> str:
    """ASCII that cannot end a comment, begin one, make a trigraph, or join the next line."""
    escaped = line.replace("\\", "\\x5c").encode("ascii", "backslashreplace").decode()
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", escaped)
