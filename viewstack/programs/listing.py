"""A program as text: its arrays, its guards, and a paragraph for each fused kernel."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count

from viewstack.expr.text import show_comparison, show_shape
from viewstack.graph.elementwise.terms import Expression
from viewstack.graph.names import shown
from viewstack.graph.nodes import Graph, Node, Operand
from viewstack.graph.program_file import ProgramData
from viewstack.graph.time_loops import Section, sections_of
from viewstack.programs.calling import graph_for_this_process


def listing(program: ProgramData) -> str:
    graph, shapes, conditions, constants, input_names, output_names, writes = program
    graph, copied = graph_for_this_process(graph, writes)
    names = {value: f"t{value - graph.inputs}" for value in graph.writers}
    names |= {k: f"c{k - len(shapes)}" for k in range(len(shapes), graph.inputs)}
    names |= enumerate(map(shown, input_names))
    outputs = *(f"the new {names[k]}" for k in copied), *map(shown, output_names), *map(names.get, graph.in_place)
    names |= zip(graph.outputs, map(str, outputs), strict=True)
    lines = [f"input {names[k]}: {graph.dtypes[k]} {show_shape(view.shape)}" for k, view in enumerate(shapes)]
    for k, constant in enumerate(constants, len(shapes)):
        lines.append(f"{'state' if k in writes else 'constant'} {names[k]}: {constant.dtype} {constant.shape}")
    lines += [f"needs {show_comparison(*guard)}" for guard in conditions.guards]
    return "\n".join([*lines, *_paragraphs(sections_of(graph), graph, names, count())])


def _paragraphs(
    sections: Sequence[Section], graph: Graph, names: dict[int, str], numbers: Iterator[int]
) -> Iterator[str]:
    for section in sections:
        if isinstance(section, list):
            yield from _kernels(section, graph, names, numbers)
            continue
        loop, body = section
        changes = [f"{names[old]} takes {names[new]}" for old, new in loop.carried]
        changes += (f"{names[value]} moves on a row" for value in (*loop.sliced, *loop.stacked))
        yield f"{loop.turns} turns, between which {', '.join(changes)}:"
        yield from (f"  {line}" for line in _paragraphs(body, graph, names, numbers))


def _kernels(nodes: Sequence[Node], graph: Graph, names: dict[int, str], numbers: Iterator[int]) -> list[str]:
    lines = []
    for node, number in zip(nodes, numbers, strict=False):
        part = "a part of " if len(graph.writers[node.result]) > 1 or node.reduction == "update" else ""
        written = f"{part}{names[node.result]}: {graph.dtypes[node.result]} {show_shape(graph.shapes[node.result])}"
        lines += [f"kernel {number} writes {written}", *(f"  {line}" for line in _kernel(node, names))]
    return lines


def _kernel(node: Node, names: dict[int, str]) -> list[str]:
    sizes = {label: size for own in node.reads for label, size in zip(own.labels, own.view.shape, strict=False)}
    over = show_shape(size for label, size in sizes.items() if label not in node.target.labels)
    if node.scans:
        over = show_shape([sizes[max(sizes)]])
    steps = [_operations(node.body), f"{node.reduction} over {over}" * bool(node.reduction), _operations(node.epilogue)]
    computes = ", then ".join(filter(None, [*steps, "add to the target" * node.accumulates]))
    return [f"reads {_counted([_read(own, names) for own in node.reads]) or 'nothing'}", *[computes] * bool(computes)]


def _read(operand: Operand, names: dict[int, str]) -> str:
    edges = (own.boundary.mode if own.boundary else "constant" * own.padded for own in operand.layers)
    padding = " and ".join(dict.fromkeys(mode if mode.isidentifier() else repr(mode) for mode in edges if mode))
    name = "positions" if operand.value is None else names[operand.value]
    return f"{name} with {padding} padding" if padding else name


def _operations(expression: Expression) -> str:
    return _counted([term.op for term in expression if term.arguments])


def _counted(names: Sequence[str]) -> str:
    return ", ".join(f"{name} ({times} times)" if times > 1 else name for name, times in Counter(names).items())
