"""Compiling a graph for arrays in this process. A program's module is kept for each class of its sizes."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from math import prod
from typing import TYPE_CHECKING, cast

from viewstack.backends.arrays import Input
from viewstack.backends.compiling import compiling
from viewstack.backends.cpu import target as targets
from viewstack.backends.cpu.codegen.code_cache import key_of, source_digest
from viewstack.backends.cpu.compiled import CompiledModule, cached_module
from viewstack.backends.cpu.module import LoadedModule
from viewstack.backends.cpu.numpy_copy import NumpyCopy, is_small
from viewstack.backends.cpu.other_dtypes import has_other_dtypes, run_by_values
from viewstack.backends.cpu.runtime.cores import default_threads
from viewstack.backends.cpu.runtime.jobs import MagnitudeError
from viewstack.backends.cpu.target import Target
from viewstack.backends.executor import Executable, Executor, Signature, layouts_of
from viewstack.errors import IndexOverflowError, LimitError
from viewstack.expr.core import sort_key
from viewstack.graph.checks import check_arrays
from viewstack.graph.dtypes import Array, DType
from viewstack.graph.fusion.operands import is_lone_copy
from viewstack.graph.layout import Layout, Vector
from viewstack.graph.nodes import Graph
from viewstack.graph.passes import concrete
from viewstack.graph.symbolic import bound_form
from viewstack.graph.wire import pack_graph
from viewstack.lowering.size_classes import Variant, classing_of
from viewstack.lowering.strides import StrideClass, stride_class, stride_name

if TYPE_CHECKING:
    from viewstack.lowering.schedule.scheduler import Scheduler


class InProcess(Executor):
    """Given a `scheduler`, it generates code for every graph that can have any."""

    def __init__(self, scheduler: Scheduler | None = None) -> None:
        self._scheduler = scheduler

    def _compile(self, graph: Graph, signature: Signature, threads: int | None) -> Executable:
        return compile_graph(graph, signature, threads or default_threads(), self._scheduler)


@lru_cache(maxsize=256)
def compile_graph(graph: Graph, signature: Signature, threads: int, scheduler: Scheduler | None) -> Executable:
    with compiling():
        executable = _for_every_size(graph, signature, threads, scheduler)
        executable = executable or _for_these_sizes(graph, signature, threads, scheduler)
    if graph.unbound.may_use_winograd:
        return partial(_or_directly, executable, graph, InProcess(scheduler), threads)
    return executable


def _for_these_sizes(graph: Graph, signature: Signature, threads: int, scheduler: Scheduler | None) -> Executable:
    inputs, outputs, constants = layouts_of(signature)
    bound = concrete(graph)
    check_arrays(bound, inputs, outputs)
    if is_lone_copy(bound) and (has_other_dtypes(bound) or (is_small(bound) and not (graph.reused or scheduler))):
        return NumpyCopy(bound, inputs)
    if has_other_dtypes(bound):
        from viewstack.graph.expansion import unrolled

        return partial(run_by_values, unrolled(bound), InProcess(scheduler), threads)
    target = targets.host()

    def make() -> CompiledModule:
        from viewstack.backends.cpu.compiler import compile_concrete

        return compile_concrete(bound, inputs + outputs, constants, scheduler, target)

    try:
        # Most other concrete graphs are met once, and would only crowd the cache.
        compiled = _stored(make, graph, signature, target) if graph.reused and scheduler is None else make()
    except IndexOverflowError:
        if not is_lone_copy(bound):
            raise
        return NumpyCopy(bound, inputs)
    module = LoadedModule(cast(CompiledModule, compiled), target)
    return partial(module, (), cast(list[int], module.arguments.at({}))[0], threads)


def _for_every_size(graph: Graph, signature: Signature, threads: int, scheduler: Scheduler | None) -> Executable | None:
    """None where the arrays are not plainly the graph's. `concrete` then says what is wrong, if anything."""
    bound, (count, *arrays) = bound_form(graph), signature
    numbers = (*range(graph.inputs), *graph.outputs)
    if bound is None or (count, len(arrays)) != (graph.inputs, len(numbers)):
        return None
    for value, array in zip(numbers, arrays, strict=True):
        if array[0] != graph.dtypes[value] or not _fits(*array, bound.shapes.get(value), value < count):
            return None
    sizes = dict(graph.bindings)
    variant = classing_of(graph.unbound).at(sizes, bound.case)
    layouts = tuple([(stride_class(Layout(*array[:3])), array[3]) for array in arrays])
    module = _module_for(graph.unbound, variant, layouts, scheduler, targets.host())
    if module is None:
        return None
    for position, (array, (strides, _)) in enumerate(zip(arrays, layouts, strict=True)):
        sizes |= {stride_name(position, axis): stride for axis, stride in enumerate(array[2])} if strides else {}
    arguments = module.arguments.at(sizes)
    return None if arguments is None else partial(module, arguments[1:], arguments[0], threads)


def _fits(
    dtype: DType, shape: Vector, strides: Vector, is_constant: bool, wanted: Vector | None, is_read: bool
) -> bool:
    """A flat source takes a larger row-major input too, but not a larger constant, whose packing would lose cells."""
    if wanted is None or wanted == shape:
        return True
    if not is_read or len(wanted) != 1 or not Layout(dtype, shape, strides).is_row_major:
        return False
    return prod(shape) == wanted[0] if is_constant else prod(shape) >= wanted[0]


@lru_cache(maxsize=256)
def _module_for(
    graph: Graph,
    variant: Variant,
    layouts: tuple[tuple[StrideClass, bool], ...],
    scheduler: Scheduler | None,
    target: Target,
) -> LoadedModule | None:
    def make() -> CompiledModule | None:
        from viewstack.backends.cpu.compiler import compile_symbolic

        return compile_symbolic(graph, variant, layouts, scheduler, target)

    if has_other_dtypes(graph):
        return None
    details = list(map(sort_key, variant.case.zeros)), variant.case.is_short, variant.classes, layouts
    compiled = _stored(make, graph, details, target) if scheduler is None else make()
    return compiled and LoadedModule(compiled, target)


def _stored(
    make: Callable[[], CompiledModule | None], graph: Graph, details: object, target: Target
) -> CompiledModule | None:
    """Through the cache on disk, unless the graph is too large for a file."""
    try:
        packed = hashlib.sha256(pack_graph(graph.unbound)).digest()
    except LimitError:
        return make()
    rest = graph.dtypes, graph.bindings, graph.reused, graph.in_place
    return cached_module(key_of(source_digest(), packed, rest, details, target), make)


def _or_directly(
    executable: Executable,
    graph: Graph,
    executor: InProcess,
    threads: int,
    inputs: Sequence[Input],
    outputs: Sequence[Array],
) -> Sequence[Array]:
    try:
        return executable(inputs, outputs)
    except MagnitudeError:
        return executor._run(graph.directly, inputs, outputs, threads)
