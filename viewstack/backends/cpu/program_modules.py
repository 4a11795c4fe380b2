"""The modules that a program's calls run on row-major arrays, found without any arrays."""

from typing import cast

from viewstack.backends.cpu.other_dtypes import has_other_dtypes
from viewstack.errors import FormatError, ShapeError
from viewstack.expr.core import Dim, product
from viewstack.graph.checks import check_arrays
from viewstack.graph.layout import Layout, Vector
from viewstack.graph.nodes import Graph
from viewstack.graph.passes import concrete
from viewstack.graph.program_file import ProgramData
from viewstack.graph.requirements import equal_shapes
from viewstack.graph.symbolic import SymbolicGraph, symbolic
from viewstack.lowering.lower import Module, lower_concrete, lower_symbolic
from viewstack.lowering.schedule.scheduler import Scheduler
from viewstack.lowering.size_classes import Variant, classing_of


class ProgramModules:
    """`graph` is the program's own, or one that writes its inputs in place."""

    def __init__(self, program: ProgramData, graph: Graph, scheduler: Scheduler) -> None:
        if has_other_dtypes(graph):
            raise ShapeError("this program converts a dtype that only NumPy has, so it has no loops of its own")
        if unknown := classing_of(graph).counted.keys() - {symbol.name for symbol in program.conditions.symbols}:
            raise FormatError(f"the program's kernels have a dim {min(unknown)!r} that its inputs do not")
        self._graph, self._scheduler, self._is_symbolic = graph, scheduler, bool(program.conditions.symbols)
        self._shapes = program.given_shapes
        self._constants = set(program.weights)

    def lowered(self, variant: Variant) -> Module | None:
        """Its requirements include that each view fits the shape that the program gives its array."""
        graph = self._graph
        if not self._is_symbolic:
            bound = concrete(graph)
            inputs = list(map(Layout.row_major, graph.dtypes, cast(list[Vector], self._shapes)))
            outputs = [Layout.row_major(dtype, shape) for shape, dtype in bound.output_types]
            check_arrays(bound, inputs, outputs)
            return lower_concrete(bound, inputs + outputs, self._constants, self._scheduler)
        arrays = [(None, value in self._constants) for value in (*range(graph.inputs), *graph.outputs)]
        module = lower_symbolic(graph, variant, arrays, self._scheduler)
        if module is None:
            return None
        fits: list[Dim] = []
        for value, read in cast(SymbolicGraph, symbolic(graph, variant.case)).shapes.items():
            if value < graph.inputs:
                given = self._shapes[value]
                fits += [product(given) - read[0]] if len(read) == 1 else equal_shapes(given, read)
        return module._replace(requirements=list(dict.fromkeys([*module.requirements, *fits])))
