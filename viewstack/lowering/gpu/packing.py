"""An operand of a product is read many times, so it pays to copy it first to where threads can load it as vectors."""

from collections import Counter
from collections.abc import Sequence
from math import prod
from typing import cast

from viewstack.graph.layout import Vector
from viewstack.lowering.gpu.kinds import (
    VECTOR_BYTES,
    cells_of,
    depth_loops,
    in_memory_order,
    is_half,
    is_long,
    kept_loops,
    overlaps,
    seen_through,
    sides_of,
    size_of,
    strides_of,
    whole_spans,
)
from viewstack.lowering.stages.bounds import span_of
from viewstack.lowering.stages.stage import Form, Formula, Pipeline, Reference, Stage, Value, copy_stage, loop_form

# What is no constant is packed for a product of so many steps, which reads each of its cells so many times.
_MANY_STEPS, _MANY_READS = 2**24, 64
_MOST_GROWTH = 8


def keep_halves(pipeline: Pipeline) -> Pipeline:
    """A copy of 16-bit floats, padded with zeros, has 16 bits too. Tensor cores can then multiply it."""
    values, stages = list(pipeline.values), list(pipeline.stages)
    writers = Counter(stage.result for stage in stages)
    for number, stage in enumerate(stages):
        formula = stage.formula
        if not (formula.moves and stage.sources and formula.dtype.kind == "f") or formula.combine or any(stage.fill):
            continue
        half, result = values[stage.sources[0]].dtype, values[stage.result]
        is_free = stage.result not in pipeline.stored and writers[stage.result] == 1 and result.dtype.itemsize > 2
        if is_half(half) and (is_free or result.dtype == half) and formula.dtype.itemsize > 2:
            values[stage.result] = result._replace(dtype=half)
            stages[number] = stage._replace(formula=Formula.copy(half), fill=b"")
    return pipeline._replace(values=tuple(values), stages=tuple(stages))


def pack_operands(pipeline: Pipeline) -> Pipeline:
    values, stages = list(pipeline.values), list[Stage]()
    copies = {stage.result for stage in pipeline.stages if stage.formula.moves} - pipeline.stored
    seen, known = seen_through(pipeline.stages, values, copies), dict[tuple[Stage, Value], int]()
    for stage in pipeline.stages:
        choice = _choose(stage, seen, pipeline.constants) if stage.formula.multiplies else None
        if choice is not None:
            inner, extent, operands = choice
            reads = list(stage.reads)
            for k in operands:
                copy, reads[k] = _packed(stage, reads[k], inner, extent, values)
                key = copy, Value(copy.formula.dtype, copy.extents)
                if key not in known:
                    known[key] = len(values)
                    # Nothing should come between the phases of a transposed convolution, which share a launch.
                    position = 0 if copy.sources[0] < pipeline.inputs else len(stages)
                    stages.insert(position, copy._replace(write=copy.write._replace(value=len(values))))
                    values.append(key[1])
                reads[k] = reads[k]._replace(value=known[key])
            extents = (*stage.extents[:inner], extent, *stage.extents[inner + 1 :])
            stage = stage._replace(extents=extents, reads=tuple(reads))
        stages.append(stage)
    return pipeline._replace(values=tuple(values), stages=tuple(stages), stored=pipeline.stored | {*known.values()})


def _choose(stage: Stage, values: Sequence[Value], constants: frozenset[int]) -> tuple[int, int, list[int]] | None:
    """The loop to put innermost, its extent with any padding, and the operands to pack."""
    operands, steps = stage.reads[:2], prod(cast(Vector, stage.extents))
    if any(read.value is None for read in operands):
        return None
    sources = [values[cast(int, read.value)] for read in operands]
    strides = [strides_of(stage, read, values) for read in operands]
    lanes = VECTOR_BYTES // min(source.dtype.itemsize for source in sources)
    windowed = {
        loop for read in operands for form in read.coordinates if overlaps(stage, form) for loop, _ in form.terms
    }

    def pays(k: int, inner: int, extent: int) -> bool:
        cells = prod(cast(Vector, _packed(stage, operands[k], inner, extent, values)[0].extents))
        is_reused = steps >= max(_MANY_STEPS, _MANY_READS * min(cells, cells_of(sources[k])))
        return cells <= _MOST_GROWTH * cells_of(sources[k]) and (is_reused or operands[k].value in constants)

    if (sides := sides_of(stage)) is None:
        # The threads of a depthwise layer lie along its result.
        order = in_memory_order(kept_loops(stage), strides_of(stage, stage.write, values))
        if is_long(stage) or not order or order[-1] in windowed:
            return None
        inner, extent = order[-1], size_of(stage, order[-1:])
        return inner, extent, [k for k in (0, 1) if strides[k][inner] > 1 and pays(k, inner, extent)]

    def has_vectors(k: int, loop: int) -> bool:
        """Along this loop, and those on its side of the product that go on where it ends."""
        side = next(set(loops) for loops in (*sides, depth_loops(stage)) if loop in loops) - windowed
        run, others = 1, {other for other in (*kept_loops(stage), *depth_loops(stage)) if strides[k][other]}
        while following := [o for o in others & side if strides[k][o] == run and (run > 1 or o == loop)]:
            others.remove(following[0])
            run *= size_of(stage, following[:1])
        return run > 1 and not any(step % lanes for step in (run, *(strides[k][other] for other in others)))

    options = [loop for loop in depth_loops(stage) if loop not in windowed and all(row[loop] for row in strides)]
    if not options:
        return None
    inner = max(options, key=lambda loop: (has_vectors(0, loop), size_of(stage, [loop])))
    wanted = [k for k in (0, 1) if not any(has_vectors(k, loop) for loop in (inner, *sides[1 + k]))]
    extent = size_of(stage, [inner])
    padded = extent + -extent % lanes
    if wanted and padded > extent and is_half(sources[0].dtype) and all(pays(k, inner, padded) for k in (0, 1)):
        return inner, padded, [0, 1]
    return inner, extent, [k for k in wanted if pays(k, inner, extent) and (padded == extent or strides[k][inner] > 1)]


def _packed(stage: Stage, read: Reference, inner: int, extent: int, values: Sequence[Value]) -> tuple[Stage, Reference]:
    """The copy, and the read of that. It has an axis for each loop, but windows go on sharing their cells."""
    spans, strides = whole_spans(stage), strides_of(stage, read, values)
    windows = [form for form in read.coordinates if overlaps(stage, form)]
    loops = {loop for form in read.coordinates if form not in windows for loop, _ in form.terms} - {inner}
    axes = [*windows, *map(loop_form, loops)]
    axes.sort(key=lambda form: (form.terms[0][0] >= stage.kept, -min(strides[loop] for loop, _ in form.terms)))
    axes.append(loop_form(inner))
    bounds = [span_of(form, spans) for form in axes]

    def source(form: Form) -> Form:
        if form in windows:
            return Form(((axes.index(form), 1),), bounds[axes.index(form)][0])
        return form._replace(terms=tuple(sorted((axes.index(loop_form(loop)), scale) for loop, scale in form.terms)))

    size = size_of(stage, [inner])
    real = (Form(((len(axes) - 1, -1),), size - 1),) if extent > size else ()
    copied = Reference(read.value, tuple(map(source, read.coordinates)), read.flat, real)
    shape = (*(high - low + 1 for low, high in bounds[:-1]), extent)
    coordinates = (form._replace(constant=form.constant - low) for form, (low, _) in zip(axes, bounds, strict=True))
    return copy_stage(values[cast(int, read.value)].dtype, shape, copied, 0), Reference(0, tuple(coordinates))
