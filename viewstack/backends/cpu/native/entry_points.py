"""The generator of the three functions that C calls. They check all that they are given before any module runs."""

from collections.abc import Sequence
from contextlib import nullcontext

from viewstack.backends.cpu.codegen.builder import Builder, Word
from viewstack.backends.cpu.native import dispatch, host
from viewstack.backends.cpu.native.interface import FIRST_CONDITION, Interface, Outcome
from viewstack.backends.cpu.native.object_file import ObjectFile
from viewstack.backends.cpu.native.sizes import CheckedIntegers
from viewstack.expr.core import product
from viewstack.graph.evaluation import LARGEST
from viewstack.graph.nodes import Graph
from viewstack.graph.program_file import ProgramData
from viewstack.graph.requirements import equal_shapes
from viewstack.loops.statuses import Status
from viewstack.lowering.schedule.machine import CACHE_LINE

# They get their public names once the file is linked.
FUNCTIONS = "viewstack.run", "viewstack.shapes", "viewstack.error"


def generate_entry_points(
    k: Builder, file: ObjectFile, interface: Interface, program: ProgramData, graph: Graph, copied: Sequence[int]
) -> None:
    """The first outputs of `graph` are the new values of the inputs that are `copied` back."""
    dispatcher = dispatch.Dispatcher(k, file, program)
    dispatcher.generate(graph, "viewstack.dispatch")
    if graph.may_use_winograd:
        dispatcher.generate(graph.directly, "viewstack.dispatch_directly")
    _measure(k, interface, program)
    _check_arrays(k)
    _run(k, file, interface, program, graph, copied)
    _compute(k, program, graph, copied)
    _shapes(k, interface)
    _error(k, file, interface)


def _in_memory(k: Builder, words: Sequence[Word | int]) -> Word:
    start = k.local_words(max(len(words), 1))
    for number, word in enumerate(words):
        k.write(start + 8 * number, word)
    return start


def _measure(k: Builder, interface: Interface, program: ProgramData) -> None:
    """It checks the sizes, and writes the bytes of each array, and then each size of each output."""
    arrays, graph = [*interface.inputs, *interface.outputs], program.graph
    with k.function("viewstack.measure", 2) as (sizes, measures):
        integers = CheckedIntegers(k, program.conditions.symbols, sizes)
        for status, condition in enumerate(interface.conditions, FIRST_CONDITION):
            integers.require(condition.requirements, status)
        for written, value in zip(program.writes, graph.outputs, strict=False):
            integers.require(equal_shapes(program.given_shapes[written], graph.shapes[value]), Outcome.SIZES)
        integers.require([size for array in arrays for size in array.shape], Outcome.SIZES)
        dims = [product(array.shape) * array.dtype.itemsize for array in arrays]
        for number, dim in enumerate(dims + [size for array in interface.outputs for size in array.shape]):
            k.write(measures + 8 * number, integers.size(dim))


def _measured(k: Builder, interface: Interface, sizes: Word) -> Word:
    count = len(interface.inputs) + sum(1 + len(array.shape) for array in interface.outputs)
    measures = k.local_words(max(count, 1))
    k.give_failure(k.call("viewstack.measure", sizes, measures))
    return measures


def _check_arrays(k: Builder) -> None:
    """Each has an address, a number of bytes, and a word that is 1 if it is written."""
    with k.function("viewstack.check_arrays", 4) as (count, addresses, lengths, written):
        with k.loop(count * 8, 8) as one, k.when(k.read(lengths + one).differs(0)):
            k.give_if(k.read(addresses + one).equals(0), Outcome.NULL)
        with k.loop(count * 8, 8) as one, k.when(k.read(written + one).differs(0)), k.loop(count * 8, 8) as other:
            starts = k.read(addresses + one), k.read(addresses + other)
            stop = k.minimum(starts[0] + k.read(lengths + one), starts[1] + k.read(lengths + other))
            with k.when(one.differs(other)):
                k.give_if(k.maximum(*starts) < stop, Outcome.OVERLAP)


def _run(
    k: Builder, file: ObjectFile, interface: Interface, program: ProgramData, graph: Graph, copied: Sequence[int]
) -> None:
    arrays, dims, inputs = [*interface.inputs, *interface.outputs], len(interface.dims), len(interface.inputs)
    with k.function(FUNCTIONS[0], dims + len(arrays) + 1) as (*given, wanted):
        k.give_if(k.call("viewstack.can_run").equals(0), Outcome.PROCESSOR)
        sizes, pointers = _in_memory(k, given[:dims]), given[dims:]
        measures, written = _measured(k, interface, sizes), file.words([array.is_written for array in arrays])
        checked = len(arrays), _in_memory(k, pointers), measures, k.address_of_data(written)
        k.give_failure(k.call("viewstack.check_arrays", *checked))
        read: list[Word | int] = list(pointers[:inputs])
        for value, constant in enumerate(program.constants, inputs):
            is_state = value in program.writes
            start = k.address_of_data(file.state.symbol)
            read.append(start + file.state.add(constant.nbytes, constant.cells) if is_state else 0)
        addresses = [*read, *[0] * len(copied), *pointers[inputs:], *(read[value] for value in graph.in_place)]
        threads = k.call("viewstack.threads", k.as_int32(wanted))
        context = k.call("viewstack.take", threads)
        k.give_if(context.equals(0), Outcome.MEMORY)
        call = _in_memory(k, [context, threads, sizes, _in_memory(k, addresses)])
        with host.holding_the_state(k) if program.has_state else nullcontext():
            status = k.call("viewstack.compute", call, measures)
        k.call("viewstack.give_back", context)
        k.give(status)


def _compute(k: Builder, program: ProgramData, graph: Graph, copied: Sequence[int]) -> None:
    """New values that are copied back wait in a buffer until all has gone well."""
    with k.function("viewstack.compute", 2) as (call, measures):
        addresses, inputs = k.read(call + dispatch.ARRAYS), len(program.shapes)
        lengths = [k.read(measures + 8 * n) if n < inputs else program.constants[n - inputs].nbytes for n in copied]
        offsets = [k.word(0)]
        for length in lengths:
            offsets.append((offsets[-1] + length).aligned(CACHE_LINE))
            k.give_if(k.word(LARGEST // 2) < offsets[-1], Outcome.OVERFLOW)
        if copied:
            buffer = k.call("viewstack.buffer", k.read(call + dispatch.CONTEXT), host.RESULTS, offsets[-1])
            k.give_if(buffer.equals(0), Outcome.MEMORY)
            for number, offset in enumerate(offsets[:-1], graph.inputs):
                k.write(addresses + 8 * number, buffer + offset)
        status = k.variable(k.call("viewstack.dispatch", call))
        if graph.may_use_winograd:
            with k.when(status.get().equals(Status.MAGNITUDE)):
                status.set(k.call("viewstack.dispatch_directly", call))
        k.give_failure(status.get())
        for number, (value, length) in enumerate(zip(copied, lengths, strict=True), graph.inputs):
            k.call("memcpy", k.read(addresses + 8 * value), k.read(addresses + 8 * number), length)


def _shapes(k: Builder, interface: Interface) -> None:
    dims = len(interface.dims)
    with k.function(FUNCTIONS[1], dims + len(interface.outputs)) as given:
        measures = _measured(k, interface, _in_memory(k, given[:dims]))
        start = 8 * (len(interface.inputs) + len(interface.outputs))
        for pointer, array in zip(given[dims:], interface.outputs, strict=True):
            with k.when(pointer.differs(0)):
                for axis in range(len(array.shape)):
                    k.write(pointer + 8 * axis, k.read(measures + (start + 8 * axis)))
            start += 8 * len(array.shape)


def _error(k: Builder, file: ObjectFile, interface: Interface) -> None:
    with k.function(FUNCTIONS[2], 1) as (status,):
        for message in k.switch(k.as_int32(status), interface.messages):
            k.give(k.address_of_data(file.constant(f"{message}\0".encode())))
        k.give(k.address_of_data(file.constant(b"not a status of this library\0")))
