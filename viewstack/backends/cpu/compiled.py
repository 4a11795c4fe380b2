"""A module as machine code and plain data, which is all that a call needs. So a later process lowers nothing."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from viewstack.backends.cpu.codegen import code_cache
from viewstack.backends.cpu.codegen.jit import ObjectCode
from viewstack.graph.evaluation import Evaluation

_SUFFIX = "module"


class CompiledRoutine(NamedTuple):
    """An entry, the number of its parameters, and the table of numbers that it adds to its calls' arguments."""

    entry: ObjectCode
    parameters: int
    table: Sequence[int]


class Rearrangement(NamedTuple):
    """A packing that takes each cell of a row-major constant once and as it is. Offsets and strides count bytes.

    Its last panel may be short: a step is real only where its indices, times the `scales`, add up to `bound` or less.
    """

    extents: Sequence[int]
    offset: int
    strides: Sequence[int]
    packed_strides: Sequence[int]
    bound: int
    scales: Sequence[int]


class CompiledPacking(NamedTuple):
    """It makes `size` bytes from a constant. Those of one `key` make the same, whatever their schedules."""

    routine: CompiledRoutine
    workspace: int
    size: int
    key: str
    rearrangement: Rearrangement | None


class CompiledModule(NamedTuple):
    """As a `Module`. `arguments` gives the bytes of its workspace, and then the sizes and the strides that it takes."""

    run: CompiledRoutine
    packings: Sequence[tuple[int, CompiledPacking]]
    only_packed: frozenset[int]
    is_threaded: bool
    arguments: Evaluation


def cached_module(key: str, make: Callable[[], CompiledModule | None]) -> CompiledModule | None:
    """A module's file names those of its functions. If any of them is missing or damaged, it is made again."""
    stored = code_cache.read(key, _SUFFIX)
    module = None if stored is None else _decoded(json.loads(stored))
    if module is None:
        module = make()
        if module is not None:
            code_cache.write(key, _SUFFIX, json.dumps(_encoded(module)).encode())
    return module


def _encoded(module: CompiledModule) -> list[Any]:
    numbers: dict[ObjectCode, int] = {}
    functions: list[tuple[str, list[int]]] = []

    def number_of(function: ObjectCode) -> int:
        if function not in numbers:
            functions.append((function.key, list(map(number_of, function.callees))))
            numbers[function] = len(numbers)
        return numbers[function]

    def listed(routine: CompiledRoutine) -> list[Any]:
        return [number_of(routine.entry), *routine[1:]]

    packings = [(value, listed(packing.routine), *packing[1:]) for value, packing in module.packings]
    return [functions, listed(module.run), packings, sorted(module.only_packed), module.is_threaded, module.arguments]


def _decoded(fields: list[Any]) -> CompiledModule | None:
    listed, run, packings, only_packed, is_threaded, arguments = fields
    functions: list[ObjectCode] = []
    for key, callees in listed:
        code = code_cache.read(key, code_cache.CODE_SUFFIX)
        if code is None:
            return None
        functions.append(ObjectCode(key, code, tuple(functions[number] for number in callees)))

    def routine(entry: int, parameters: int, table: list[int]) -> CompiledRoutine:
        return CompiledRoutine(functions[entry], parameters, tuple(table))

    found = [
        (value, CompiledPacking(routine(*entry), workspace, size, key, moves and Rearrangement(*moves)))
        for value, entry, workspace, size, key, moves in packings
    ]
    return CompiledModule(routine(*run), found, frozenset(only_packed), is_threaded, Evaluation(*arguments))
