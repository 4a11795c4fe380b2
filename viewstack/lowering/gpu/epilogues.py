"""A map that is a matrix product's only reader joins its epilogue. The graph keeps one apart that changes the dtype."""

from collections import Counter

from viewstack.graph.elementwise.terms import Cell, Term, Terms
from viewstack.lowering.gpu.kinds import loops_of_axes, sides_of
from viewstack.lowering.stages.stage import Form, Pipeline, Reference, Stage, Value

# Each is a whole tile in registers.
_MOST_READS = 4


def join_epilogues(pipeline: Pipeline) -> Pipeline:
    readers = Counter(source for stage in pipeline.stages for source in set(stage.sources))
    writers = Counter(stage.result for stage in pipeline.stages)
    stages: dict[int, Stage] = {}
    products: dict[int, int] = {}
    for number, stage in enumerate(pipeline.stages):
        for value in (source for source in stage.sources if source in products):
            if (joined := _joined(stages[products[value]], stage, pipeline.values[value])) is not None:
                del stages[products.pop(value)]
                stage = joined
                break
        stages[number] = stage
        if sides_of(stage) and readers[stage.result] == writers[stage.result] == 1:
            products |= {} if stage.result in pipeline.stored else {stage.result: number}
    return pipeline._replace(stages=tuple(stages.values()))


def _joined(product: Stage, reader: Stage, value: Value) -> Stage | None:
    """None unless the reader takes each cell of the product's value once."""
    formula, own = reader.formula, {read for read in reader.reads if read.value == product.result}
    if formula.reduction or not reader.is_strided or len(own) > 1 or len(reader.reads) > _MOST_READS:
        return None
    (cell,) = own
    written, taken = loops_of_axes(product, product.write, value), loops_of_axes(reader, cell, value)
    if written is None or taken is None:
        return None
    loops = {old: new for old, new in zip(taken, written, strict=True) if old is not None and new is not None}

    def moved(reference: Reference) -> Reference:
        forms = (
            Form(tuple(sorted((loops[k], scale) for k, scale in terms if k in loops)), constant)
            for terms, constant in reference.coordinates
        )
        return reference._replace(coordinates=tuple(forms))

    others = [k for k, read in enumerate(reader.reads) if read != cell]
    first, terms = product.formula, Terms()
    extras = (*first.extras, *(formula.operands[k] for k in others))

    def before(term: Term) -> Cell:
        return terms.add(Term("total"), first.dtype) if term.op == "total" else terms.add(term, extras[int(term.leaf)])

    def after(term: Term) -> Cell:
        k = int(term.leaf)
        if k in others:
            return terms.read(len(first.extras) + others.index(k), formula.operands[k])
        return terms.include(first.epilogue, before, first.dtype).to(value.dtype).to(formula.operands[k])

    epilogue = terms.finish(terms.include(formula.body, after, formula.dtype).to(formula.dtype))
    return product._replace(
        formula=first._replace(extras=extras, epilogue=epilogue),
        reads=(*product.reads, *(moved(reader.reads[k]) for k in others)),
        write=moved(reader.write),
    )
