"""The generator of the choice of a module for a call's sizes, and of the call of it. Weights are packed beforehand.

These functions take a *call*: its context, its threads, and the addresses of its sizes and of its arrays.
"""

from collections.abc import Callable, Sequence

from viewstack.backends.cpu import abi
from viewstack.backends.cpu import target as targets
from viewstack.backends.cpu.codegen.builder import Builder
from viewstack.backends.cpu.compiler import compiled_packing, default_scheduler, shared_entry
from viewstack.backends.cpu.native import host
from viewstack.backends.cpu.native.interface import Outcome
from viewstack.backends.cpu.native.object_file import ObjectFile
from viewstack.backends.cpu.native.sizes import CheckedIntegers
from viewstack.backends.cpu.packing import Packing
from viewstack.backends.cpu.program_modules import ProgramModules
from viewstack.backends.cpu.runtime.memory import Memory
from viewstack.errors import ShapeError
from viewstack.expr.core import Dim, Symbol
from viewstack.expr.walk import symbols_in
from viewstack.graph.cases import USUAL
from viewstack.graph.constant import Constant
from viewstack.graph.dtypes import Array
from viewstack.graph.nodes import Graph
from viewstack.graph.program_file import ProgramData
from viewstack.loops.tree import dims_of, walk
from viewstack.lowering.lower import Module, Prepack
from viewstack.lowering.size_classes import Variant, classing_of
from viewstack.lowering.variants import other_variants, usual_variants

CONTEXT, THREADS, SIZES, ARRAYS = range(0, 32, 8)


class Dispatcher:
    """A call has an address for each input and output of the graph, but for the constants that are never written."""

    def __init__(self, k: Builder, file: ObjectFile, program: ProgramData) -> None:
        self._k, self._file, self._program, self._scheduler = k, file, program, default_scheduler(k.target)
        self._constants = program.weights
        self._offsets: dict[tuple[Constant, str], int] = {}
        self._names: dict[object, str] = {}
        _generate_call(k, file)

    def generate(self, graph: Graph, name: str) -> None:
        """The function tries the module for the sizes' classes, and then those for the other cases."""
        k, conditions = self._k, self._program.conditions
        modules = ProgramModules(self._program, graph, self._scheduler)
        if conditions.symbols:
            variants = usual_variants(graph, conditions) + other_variants(graph, conditions)
        else:
            variants = [Variant(USUAL, ())]
        lowered = ((variant, modules.lowered(variant)) for variant in variants)
        functions = {variant: self._function_for(module, graph) for variant, module in lowered if module is not None}
        if not functions:
            raise ShapeError("no sizes were found at which this program has a result")
        with k.function(name, 1) as (call,):
            classing = classing_of(graph)
            usual = {classing.number_of(each): function for each, function in functions.items() if each.case == USUAL}
            chosen = CheckedIntegers(k, conditions.symbols, k.read(call + SIZES))(classing.number)
            status = k.variable(Outcome.SIZES)
            for function in k.switch(chosen, usual):
                status.set(k.call(function, call))
            for function in (function for variant, function in functions.items() if variant.case != USUAL):
                k.give_if(status.get().differs(Outcome.SIZES), status.get())
                status.set(k.call(function, call))
            k.give(status.get())

    def _function_for(self, module: Module, graph: Graph) -> str:
        k, file = self._k, self._file
        entry, table = shared_entry(module.run)
        places = self._places(module, graph)
        fit = self._fitting(tuple(module.requirements), module.run.workspace, tuple(module.sizes))
        parts = file.function(entry), file.words(table), file.words([len(places), *places])
        key = fit, parts, module.is_threaded
        if key not in self._names:
            self._names[key] = f"viewstack.module.{len(self._names)}"
            with k.function(self._names[key], 1) as (call,):
                arguments = k.local_words(len(entry.parameters))
                k.give_failure(k.call(fit, k.read(call + SIZES), arguments + 8 * len(places)))
                threads = k.read(call + THREADS) if module.is_threaded else 1
                addresses = k.address_of(parts[0], 3), *map(k.address_of_data, parts[1:])
                k.give(k.call("viewstack.call", call, arguments, threads, *addresses))
        return self._names[key]

    def _fitting(self, requirements: Sequence[Dim], workspace: Dim, sizes: Sequence[Symbol]) -> str:
        """It checks the sizes, and writes the last arguments of an entry, with the workspace as its number of bytes."""
        k, key = self._k, (requirements, workspace, sizes)
        if key not in self._names:
            self._names[key] = f"viewstack.fit.{len(self._names)}"
            with k.function(self._names[key], 2) as (given, arguments):
                integers = CheckedIntegers(k, self._program.conditions.symbols, given)
                integers.require(requirements, Outcome.SIZES)
                k.write(arguments, integers.size(workspace))
                for number, size in enumerate(sizes, 2):
                    k.write(arguments + 8 * number, integers(size.expr))
        return self._names[key]

    def _places(self, module: Module, graph: Graph) -> list[int]:
        """For each array of the entry, its offset in the weights, or the complement of its number in the call."""
        entry = module.run.entry
        used = set(symbols_in(dim for statement in walk(entry.body) for dim in dims_of(statement)))
        places = [~number for number in range(graph.inputs + len(graph.outputs))]
        for value, constant in self._constants.items():
            is_read = entry.parameters[value] in used
            places[value] = self._stored(constant, "", constant.nbytes, constant.cells) if is_read else 0
        return places + [self._packed(self._constants[value], prepack) for value, prepack in module.prepacks]

    def _packed(self, constant: Constant, prepack: Prepack) -> int:
        """This process packs it, as the target's schedule wants it."""
        compiled = compiled_packing(prepack, self._scheduler, targets.host())

        def cells() -> Array:
            packed = Memory.zeros(compiled.size).bytes
            Packing(compiled, targets.host()).write(constant, packed, 1)
            return packed

        return self._stored(constant, compiled.key, compiled.size, cells)

    def _stored(self, constant: Constant, form: str, size: int, cells: Callable[[], Array]) -> int:
        if (constant, form) not in self._offsets:
            self._offsets[constant, form] = self._file.weights.add(size, cells)
        return self._offsets[constant, form]


def _generate_call(k: Builder, file: ObjectFile) -> None:
    """It fills in the entry's other arguments. `places` starts with their number."""
    with k.function("viewstack.call", 6) as (call, arguments, threads, entry, table, places):
        context, end = k.read(call + CONTEXT), k.read(places) * 8
        with k.loop(end, 8) as offset:
            place = k.read(places + offset + 8)
            k.write(arguments + offset, k.address_of_data(file.weights.symbol) + place)
            with k.when(place < 0):
                k.write(arguments + offset, k.read(k.read(call + ARRAYS) + k.xor(place, -1) * 8))
        workspace = k.call("viewstack.buffer", context, host.WORKSPACE, k.read(arguments + end))
        k.give_if(workspace.equals(0), Outcome.MEMORY)
        k.write(arguments + end, workspace)
        k.write(arguments + end + 8, threads)
        job = k.read(context + host.JOB)
        k.write(job + abi.THREADS, threads)
        k.write(job + abi.STATUS, 0)
        with k.when(threads.equals(1)):
            k.give(k.call(entry, arguments, table, job))
        k.call("viewstack.enlist", threads - 1)
        status = k.call(entry, arguments, table, job)
        k.call("viewstack.dismiss", threads - 1)
        k.give(status)
