"""The generator of the vector loop that computes a body or an epilogue."""

from viewstack.backends.cpu.codegen.builder import Builder, Value
from viewstack.backends.cpu.codegen.expressions import evaluate, from_memory, to_memory
from viewstack.backends.cpu.target import Target
from viewstack.graph.dtypes import DType
from viewstack.graph.elementwise.expressions import lowered
from viewstack.graph.elementwise.terms import Expression, Term


def elementwise_kernel(target: Target, expression: Expression, dtype: DType, arrays: int) -> str:
    """The first reads are of `arrays`, and the rest of constants. Its places are the tile, four arrays, and any others.

    Its words are `span`, the bytes of some whole vectors and of each of the other arrays, and then the constants.
    """
    k, lanes = Builder(), target.vector_bytes // dtype.itemsize
    (span,), (tile, *own, others) = k.row(k.words, 1), k.pointers
    reads = sum(term.op == "read" for term in expression)
    constants = [k.broadcast(k.words + 8 * (1 + number), dtype, lanes) for number in range(reads - arrays)]
    starts = [*own, *(others + span * number for number in range(arrays - len(own)))]
    with k.loop(span, target.vector_bytes) as at:

        def leaf(term: Term) -> Value:
            if term.op == "read" and int(term.leaf) >= arrays:
                return from_memory(k, constants[int(term.leaf) - arrays], dtype, dtype)
            first = tile if term.op == "total" else starts[int(term.leaf)]
            return from_memory(k, k.load(first + at, dtype, lanes), dtype, dtype)

        value = evaluate(k, lowered(expression, (dtype,) * reads, dtype, dtype, "llvm"), leaf, lanes)[-1]
        k.store(to_memory(k, value, dtype, dtype), tile + at)
    return k.finish()
