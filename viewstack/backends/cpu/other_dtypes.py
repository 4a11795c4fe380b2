"""A graph that converts a dtype that no kernel has, such as complex or long double, runs a value at a time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from viewstack.backends.arrays import Input, array_of, new_array
from viewstack.backends.executor import Executor
from viewstack.graph.dtypes import CELL_TYPES, Array, DType
from viewstack.graph.fusion.operands import is_lone_copy
from viewstack.graph.layout import unbroadcast
from viewstack.graph.nodes import Graph, Node
from viewstack.graph.passes import compacted

# A kernel would move a longer cell as one huge integer.
_LARGEST_CELL = 64


def has_other_dtypes(graph: Graph) -> bool:
    """Kernels move cells of any one dtype, and convert between those that expressions hold."""
    for node in graph.nodes:
        values = [operand.value for operand in (*node.reads, node.target) if operand.value is not None]
        dtypes = {node.dtype, *(graph.dtypes[value] for value in values)}
        if len(dtypes) > 1 and not all(dtype.name in CELL_TYPES for dtype in dtypes):
            return True
    return len(graph.nodes) == 1 and graph.nodes[0].dtype.itemsize > _LARGEST_CELL and is_lone_copy(graph)


def run_by_values(
    graph: Graph, executor: Executor, threads: int, inputs: Sequence[Input], outputs: Sequence[Array]
) -> Sequence[Array]:
    """For a concrete graph. NumPy converts what each node reads, and what it writes."""
    arrays = dict(enumerate(map(array_of, inputs))) | dict(zip(graph.outputs, outputs, strict=True))
    for node in graph.nodes:
        value, writers = node.result, graph.writers[node.result]
        if node is writers[-1]:
            out = arrays[value] if value in arrays else new_array(graph.shapes[value], graph.dtypes[value])
            arrays[value] = out
            _compute(graph, writers, arrays, executor, threads)
    return outputs


def _compute(graph: Graph, nodes: Sequence[Node], arrays: dict[int, Array], executor: Executor, threads: int) -> None:
    types: dict[int, DType] = {}
    for node in nodes:
        reads = zip(node.reads, node.operand_types + node.extra_types, strict=True)
        types |= {operand.value: dtype for operand, dtype in reads if operand.value is not None}
    value, given = nodes[0].result, [arrays[source] for source in types]
    part, out = compacted(graph.dtypes, list(types), nodes, [value]), arrays[value]
    if is_lone_copy(part) or not has_other_dtypes(part):
        executor._run(part, given, [out], threads)
        return
    with np.errstate(all="ignore"):
        given = [
            np.broadcast_to(unbroadcast(x).astype(t, copy=False), x.shape)
            for x, t in zip(given, types.values(), strict=True)
        ]
        dtype = nodes[0].final_type
        result = out if out.dtype == dtype else new_array(out.shape, dtype)
        executor._run(replace(part, dtypes=(*types.values(), dtype)), given, [result], threads)
        if result is not out:
            out[...] = result
