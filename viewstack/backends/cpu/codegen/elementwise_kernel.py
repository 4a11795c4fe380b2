"""The generator of the vector loop that computes a body or an epilogue."""

from viewstack.backends.cpu.codegen.builder import Builder, Value
from viewstack.backends.cpu.target import Target
from viewstack.graph.dtypes import DType
from viewstack.graph.elementwise import OPERATIONS, Expression, Term, fold


def elementwise_kernel(target: Target, expression: Expression, dtype: DType) -> str:
    """Its one word is `span`, whole vectors' bytes. Its places are the tile, the operands end to end, and constants."""
    k, lanes = Builder(), target.vector_bytes // dtype.itemsize
    (span,), (tile, operands, table, _) = k.row(k.words, 1), k.pointers
    constants = {
        t: k.broadcast(table + int(t.leaf) * dtype.itemsize, dtype, lanes) for t in expression if t.op == "constant"
    }
    with k.loop(span, target.vector_bytes) as at:

        def leaf(term: Term) -> Value:
            if term in constants:
                return constants[term]
            return k.load(tile + at if term.op == "total" else operands + span * int(term.leaf) + at, dtype, lanes)

        value = fold(expression, leaf, lambda op, *arguments: k.operate(OPERATIONS[op].llvm[dtype.kind], *arguments))
        k.store(value, tile + at)
    return k.finish()
