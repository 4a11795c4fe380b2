"""Compiling a graph for arrays in this process. A program's module is kept for each class of its sizes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple, cast

from viewstack.backends.arrays import Input
from viewstack.backends.compiling import compiling
from viewstack.backends.cpu import target as targets
from viewstack.backends.cpu.numpy_copy import NumpyCopy, is_lone_copy, is_small
from viewstack.backends.cpu.other_dtypes import has_other_dtypes, run_by_values
from viewstack.backends.cpu.runtime.cores import default_threads
from viewstack.backends.cpu.runtime.jobs import MagnitudeError
from viewstack.backends.cpu.target import Target
from viewstack.backends.executor import Executable, Executor, Signature, layouts_of
from viewstack.graph.checks import check_arrays
from viewstack.graph.dtypes import Array
from viewstack.graph.layout import Layout
from viewstack.graph.nodes import Graph
from viewstack.graph.passes import concrete
from viewstack.graph.requirements import Evaluation
from viewstack.graph.symbolic import bound_shapes
from viewstack.lowering.hints import SizeClass, classes_at
from viewstack.lowering.lower import Module, lower_concrete, lower_symbolic
from viewstack.lowering.schedule.scheduler import Scheduler
from viewstack.lowering.stages.staging import IndexOverflowError
from viewstack.lowering.strides import StrideClass, stride_class, stride_name

if TYPE_CHECKING:
    from viewstack.backends.cpu.module import LoadedModule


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
    if _may_use_winograd(graph.unbound):
        return partial(_or_directly, executable, graph, InProcess(scheduler), threads)
    return executable


@cache
def default_scheduler(target: Target) -> Scheduler:
    return Scheduler(target.machine)


def _loaded(module: Module, scheduler: Scheduler, target: Target) -> "LoadedModule":
    from viewstack.backends.cpu.module import LoadedModule

    return LoadedModule(module, scheduler, target)


def _for_these_sizes(graph: Graph, signature: Signature, threads: int, scheduler: Scheduler | None) -> Executable:
    inputs, outputs, constants = layouts_of(signature)
    bound = concrete(graph)
    check_arrays(bound, inputs, outputs)
    if is_lone_copy(bound) and (has_other_dtypes(bound) or (is_small(bound) and not (graph.reused or scheduler))):
        return NumpyCopy(bound, inputs)
    if has_other_dtypes(bound):
        return partial(run_by_values, bound, InProcess(scheduler), threads)
    target = targets.host()
    scheduler = scheduler or default_scheduler(target)
    try:
        module = lower_concrete(bound, inputs + outputs, constants, scheduler)
    except IndexOverflowError:
        if not is_lone_copy(bound):
            raise
        return NumpyCopy(bound, inputs)
    return partial(_loaded(module, scheduler, target), (), cast(int, module.run.workspace), threads)


class _ForEverySize(NamedTuple):
    """`arguments` gives the bytes of its workspace, and then the sizes and the strides that it takes."""

    module: "LoadedModule"
    arguments: Evaluation


def _for_every_size(graph: Graph, signature: Signature, threads: int, scheduler: Scheduler | None) -> Executable | None:
    """None where a size is 0, or the arrays are not plainly the graph's. `concrete` then says what is wrong, if any."""
    shapes, (count, *arrays) = bound_shapes(graph), signature
    numbers = (*range(graph.inputs), *graph.outputs)
    if shapes is None or (count, len(arrays)) != (graph.inputs, len(numbers)):
        return None
    sizes = dict(graph.bindings)
    for value, (dtype, shape, _, _) in zip(numbers, arrays, strict=True):
        if dtype != graph.dtypes[value] or shapes.get(value, shape) != shape:
            return None
    classes = classes_at(graph.unbound, graph.bindings)
    layouts = tuple([(stride_class(Layout(*array[:3])), array[3]) for array in arrays])
    found = _module_for(graph.unbound, classes, layouts, scheduler, targets.host())
    if found is None:
        return None
    for position, (array, (strides, _)) in enumerate(zip(arrays, layouts, strict=True)):
        sizes |= {stride_name(position, axis): stride for axis, stride in enumerate(array[2])} if strides else {}
    arguments = found.arguments.at(sizes)
    return None if arguments is None else partial(found.module, arguments[1:], arguments[0], threads)


@lru_cache(maxsize=256)
def _module_for(
    graph: Graph,
    classes: tuple[tuple[str, SizeClass], ...],
    layouts: tuple[tuple[StrideClass, bool], ...],
    scheduler: Scheduler | None,
    target: Target,
) -> _ForEverySize | None:
    scheduler = scheduler or default_scheduler(target)
    module = None if has_other_dtypes(graph) else lower_symbolic(graph, dict(classes), layouts, scheduler)
    if module is None:
        return None
    arguments = Evaluation(module.requirements, [module.run.workspace, *(size.expr for size in module.sizes)])
    return _ForEverySize(_loaded(module, scheduler, target), arguments)


@lru_cache(maxsize=256)
def _may_use_winograd(graph: Graph) -> bool:
    return any(node.algorithm == "auto" for node in graph.nodes)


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
        nodes = tuple(node._replace(algorithm="direct") if node.algorithm == "auto" else node for node in graph.nodes)
        return executor._run(replace(graph, nodes=nodes), inputs, outputs, threads)
