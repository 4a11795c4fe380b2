"""The generator of the vector loop that computes a body or an epilogue."""

from viewstack.backends.cpu.codegen.builder import Builder, Value
from viewstack.backends.cpu.target import Target
from viewstack.graph.dtypes import DType
from viewstack.graph.elementwise import OPERATIONS, Expression, Term, fold


def elementwise_kernel(target: Target, expression: Expression, dtype: DType) -> str:
    """Its words are `span`, the bytes of some whole vectors, and one for each constant.

    Its places are the tile, two operands, and any others end to end.
    """
    k, lanes = Builder(), target.vector_bytes // dtype.itemsize
    (span,), (tile, *own, others) = k.row(k.words, 1), k.pointers
    constants = {
        t: k.broadcast(k.words + 8 * (1 + int(t.leaf)), dtype, lanes) for t in expression if t.op == "constant"
    }
    with k.loop(span, target.vector_bytes) as at:

        def leaf(term: Term) -> Value:
            if term in constants:
                return constants[term]
            number = int(term.leaf)
            first = (
                tile
                if term.op == "total"
                else own[number]
                if number < len(own)
                else others + span * (number - len(own))
            )
            return k.load(first + at, dtype, lanes)

        value = fold(expression, leaf, lambda op, *arguments: k.operate(OPERATIONS[op].llvm[dtype.kind], *arguments))
        k.store(value, tile + at)
    return k.finish()
