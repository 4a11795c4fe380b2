"""A program's header and object file, from the modules that Python itself would run."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from viewstack.backends.cpu.codegen.builder import Builder
from viewstack.backends.cpu.native.entry_points import FUNCTIONS, generate_entry_points
from viewstack.backends.cpu.native.header import header_text
from viewstack.backends.cpu.native.host import generate_host
from viewstack.backends.cpu.native.interface import interface_of
from viewstack.backends.cpu.native.object_file import ObjectFile
from viewstack.backends.cpu.native.processors import generate_test, processor_name, target_for
from viewstack.graph.nodes import Graph
from viewstack.graph.program_file import ProgramData


class Library(NamedTuple):
    """The object file comes in pieces of bytes, with one array of weights packed at a time."""

    header: str
    object_file: Iterator[Any]


def library_of(program: ProgramData, graph: Graph, copied: Sequence[int], name: object, cpu: object) -> Library:
    """`graph` writes some inputs in place. Its first outputs are the new values of those that are `copied` back."""
    target = target_for(cpu)
    interface = interface_of(program, name, processor_name(target))
    k, file = Builder(target), ObjectFile(target)
    generate_test(k, file)
    generate_host(k, file)
    generate_entry_points(k, file, interface, program, graph, copied)
    file.add_portable(k.finish())
    public = dict(zip(FUNCTIONS, interface.functions, strict=True))
    return Library(header_text(interface, program.has_state), file.pieces(public))
