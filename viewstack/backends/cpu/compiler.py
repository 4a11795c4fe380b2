"""From a graph to a compiled module. A call that finds its module in the cache imports none of this."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import cast

from viewstack.backends.cpu.codegen import code_cache, llvm
from viewstack.backends.cpu.codegen.functions import llvm_text, without_numbers
from viewstack.backends.cpu.codegen.jit import ObjectCode
from viewstack.backends.cpu.compiled import CompiledModule, CompiledPacking, CompiledRoutine, Rearrangement
from viewstack.backends.cpu.target import Target
from viewstack.expr.core import Symbol
from viewstack.graph.evaluation import Evaluation
from viewstack.graph.layout import Layout, Vector
from viewstack.graph.nodes import Graph
from viewstack.loops.tree import Body, Function, callees_of
from viewstack.loops.verifying import verify
from viewstack.lowering.emit.entry import Routine
from viewstack.lowering.lower import Module, Prepack, lower_concrete, lower_prepack, lower_symbolic
from viewstack.lowering.schedule.scheduler import Scheduler
from viewstack.lowering.size_classes import Variant
from viewstack.lowering.stages.stage import in_bytes, loop_form
from viewstack.lowering.strides import StrideClass


@cache
def default_scheduler(target: Target) -> Scheduler:
    return Scheduler(target.machine)


def compile_concrete(
    graph: Graph, arrays: Sequence[Layout], constants: Iterable[int], scheduler: Scheduler | None, target: Target
) -> CompiledModule:
    scheduler = scheduler or default_scheduler(target)
    return _compiled(lower_concrete(graph, arrays, constants, scheduler), scheduler, target)


def compile_symbolic(
    graph: Graph,
    variant: Variant,
    arrays: Sequence[tuple[StrideClass, bool]],
    scheduler: Scheduler | None,
    target: Target,
) -> CompiledModule | None:
    scheduler = scheduler or default_scheduler(target)
    module = lower_symbolic(graph, variant, arrays, scheduler)
    return module and _compiled(module, scheduler, target)


def _compiled(module: Module, scheduler: Scheduler, target: Target) -> CompiledModule:
    arguments = Evaluation.of(module.requirements, [module.run.workspace, *(size.expr for size in module.sizes)])
    packings = [(value, compiled_packing(prepack, scheduler, target)) for value, prepack in module.prepacks]
    return CompiledModule(_routine(module.run, target), packings, module.only_packed, module.is_threaded, arguments)


def shared_entry(routine: Routine) -> tuple[Function, list[int]]:
    """As `without_numbers`. Equal entries are one function, which is verified."""
    entry, table = without_numbers(routine.entry)
    return _verified(entry.name, entry.parameters, entry.body), table


@lru_cache(maxsize=256)
def _verified(name: str, parameters: tuple[Symbol, ...], body: Body) -> Function:
    entry = Function(name, "entry", parameters, body)
    verify(entry)
    return entry


def _routine(routine: Routine, target: Target) -> CompiledRoutine:
    entry, table = shared_entry(routine)
    return CompiledRoutine(_object_code(entry, target), len(entry.parameters), tuple(table))


@lru_cache(maxsize=1024)
def _object_code(function: Function, target: Target) -> ObjectCode:
    """Each is cached by its own text, so that layers and programs of one structure share it."""
    callees = tuple(_object_code(callee, target) for callee in callees_of(function))
    text = llvm_text(function, target)
    key = code_cache.key_of(target, function.is_hot, text)
    return ObjectCode(
        key, code_cache.cached_code(key, lambda: llvm.machine_code(text, target, function.is_hot)), callees
    )


@lru_cache(maxsize=1024)
def compiled_packing(prepack: Prepack, scheduler: Scheduler, target: Target) -> CompiledPacking:
    routine = lower_prepack(prepack, scheduler)
    key = hashlib.sha256(repr((prepack.values, [entry.stage for entry in prepack.placed])).encode()).hexdigest()
    workspace, size = cast(int, routine.workspace), cast(int, prepack.values[-1].nbytes)
    return CompiledPacking(_routine(routine, target), workspace, size, key, _rearrangement(prepack))


def _rearrangement(prepack: Prepack) -> Rearrangement | None:
    if len(prepack.placed) > 1:
        return None
    (constant, packed), stage = prepack.values, prepack.placed[0].stage
    if not (stage.formula.moves and constant.dtype == stage.formula.dtype == packed.dtype) or stage.formula.combine:
        return None
    is_whole = stage.write.coordinates == tuple(map(loop_form, range(len(stage.extents))))
    if stage.bends or not is_whole or constant.strides is not None or len(stage.conditions) > 1:
        return None
    offset, extents = in_bytes(stage.reads[0], constant), cast(Vector, stage.extents)
    strides = [cast(int, offset.slope({loop: 1})) for loop in range(len(extents))]
    real, bound, scales = list(extents), 0, [0] * len(extents)
    if stage.conditions:
        # The last panel is not full. Its loop and that of its columns count as one.
        match stage.conditions[0]:
            case ((panel, int(step)), (column, -1)), int(bound) if (
                step == -extents[column]
                and strides[panel] == -step * strides[column]
                and bound < -step * extents[panel]
            ):
                real[panel], real[column] = 1, bound + 1
                scales[panel], scales[column] = -step, 1
            case _:
                return None
    steps, shape = zip(*sorted(zip(map(abs, strides), real, strict=True), reverse=True), strict=True)
    cells = Layout(constant.dtype, shape, steps)
    if not cells.is_row_major or cells.reach()[1] != constant.nbytes:
        return None
    return Rearrangement(
        extents, cast(int, offset.constant), strides, cast(Vector, packed.whole_strides), bound, scales
    )
