"""Graphs that no public function builds, and what they mean in NumPy."""

import numpy as np

import viewstack as vs
from tests import oracle
from tests.support import chains, drawn, reference
from tests.support.chains import assert_same
from tests.support.reference import whole_numbers
from viewstack.backends.dispatch import run_graph
from viewstack.graph.builder import GraphBuilder
from viewstack.graph.elementwise.expressions import FIRST, PLUS_BIAS, PRODUCT, TOTAL, apply, constant, read
from viewstack.graph.nodes import Node, Operand
from viewstack.views.binding import bind_view
from viewstack.views.view import stack_of

F4 = np.dtype("f4")


def residual_block(shape):
    """`max_pool(relu(conv(x, w) + bias) + x)`, for any batch and image size, and bound to those of `shape`."""
    graph, channels = GraphBuilder([F4] * 3), shape[1]
    image = vs.View.contiguous(vs.dim("N"), channels, vs.dim("H"), vs.dim("W"))

    def operand(value, view, labels):
        return Operand(
            value,
            graph.view(bind_view(stack_of(view), (), shape if view.free_symbols else None)),
            tuple(map(ord, labels)),
        )

    patches = operand(0, image.pad([(0, 0), (0, 0), (1, 1), (1, 1)]).window(3, axis=(2, 3)), "nchwij")
    weights = operand(1, vs.View.contiguous(channels, channels, 3, 3), "fcij")
    extras = operand(2, vs.View.contiguous(channels), "f"), operand(0, image, "nfhw")
    epilogue = apply("add", apply("maximum", PLUS_BIAS, constant(0)), read(1))
    block = graph.add(
        Node(graph.target(F4, extras[1].labels), F4, (patches, weights), PRODUCT, "sum", extras, epilogue)
    )
    windows = operand(block, image.window(2, axis=(2, 3), step=2), "nfhwij")
    return graph.finish(graph.add(Node(graph.target(F4, extras[1].labels), F4, (windows,), FIRST, "max")))


def check_residual_block(executor, relay=lambda x: x, shape=(2, 6, 11, 8)):
    rng = np.random.default_rng(0)
    x, w, bias = (whole_numbers(rng, sizes) for sizes in (shape, (shape[1], shape[1], 3, 3), shape[1]))
    block = np.maximum(reference.conv(x, w, bias, stride=(1, 1), padding=[(1, 1)] * 2, dilation=(1, 1)), 0) + x
    options = {"stride": (2, 2), "padding": (0, 0), "dilation": (1, 1), "ceil_mode": False}
    expected = reference.pool(block, lambda cells, _: cells.max(-1), (2, 2), **options)
    (found,) = run_graph(residual_block(shape), [relay(x), w, bias], [None], executor)
    assert_same(np.asarray(found), expected.astype(F4))


def _expression(rnd, leaves, dtype, depth=2):
    """An expression and its value, from `(expression, value)` leaves. Floats are only ever halved, so all is exact."""
    if not depth or rnd.random() < 0.3:
        number = rnd.randint(-3, 3)
        return rnd.choice([*leaves * 3, (constant(number), dtype.type(number))])
    op = rnd.choice(["add", "subtract", "multiply", "maximum", "minimum", *["divide"] * (dtype.kind == "f")])
    a, b = (_expression(rnd, leaves, dtype, depth - 1) for _ in range(2))
    b = (constant(2), dtype.type(2)) if op == "divide" else b
    return apply(op, a[0], b[0]), getattr(np, op)(a[1], b[1])


def check_graph(rnd, executor=None, relay=reference.relaid):
    """A few drawn nodes, each of which reads the one before. Some of their values are outputs, and some are not."""
    rng, dtype = np.random.default_rng(rnd.getrandbits(32)), np.dtype(rnd.choice(["f8", "f8", "i8"]))
    graph, inputs, values = GraphBuilder([dtype] * 10), [], {}

    def fresh(shape, labels, axes):
        """A new input with some of the axes, in any order, and its values with all of them."""
        own = rnd.sample(list(axes), rnd.randint(0, len(axes)))
        inputs.append(whole_numbers(rng, [shape[k] for k in own], dtype))
        spread = np.expand_dims(inputs[-1].transpose(np.argsort(own)), [k for k in labels if k not in own])
        return Operand(len(inputs) - 1, stack_of(vs.View.contiguous(inputs[-1].shape)), tuple(own)), spread

    chain = drawn.legal_chain(rnd)
    inputs.append(source := whole_numbers(rng, chain["shape"], dtype))
    last = 0
    for _ in range(rnd.randint(1, 3)):
        fill = np.array(rnd.choice([0, 2]), dtype)
        seen = np.asarray(reference.gather(source, oracle.offsets(chain), fill))
        labels = tuple(range(seen.ndim))
        first, (second, other) = (
            Operand(last, stack_of(chains.build(chain)), labels, fill.tobytes()),
            fresh(seen.shape, labels, labels),
        )
        body, value = _expression(rnd, [(read(0), seen), (read(1), other)], dtype)
        value, kept = np.broadcast_to(value, seen.shape), labels
        node = Node(None, dtype, (first, second), body)
        if seen.size and (reduction := rnd.choice([None, "max", "min", *["sum"] * 2 * (dtype.kind == "f")])):
            kept = tuple(k for k in labels if rnd.random() < 0.6)
            total = getattr(value, reduction)(tuple(k for k in labels if k not in kept), keepdims=True)
            extra, added = fresh(seen.shape, labels, kept)
            epilogue, value = _expression(rnd, [(TOTAL, total), (read(0), added)], dtype, 1)
            value = np.broadcast_to(value, total.shape).reshape([seen.shape[k] for k in kept])
            node = node._replace(reduction=reduction, extras=(extra,), epilogue=epilogue)
        # Half of the nodes write through a view that flips, skips cells and drops some at its padding.
        target, source = graph.target(dtype, kept), np.array(value)
        if value.ndim and value.size and rnd.random() < 0.5:
            cells = vs.View.contiguous(2 * value.size).roll(1, axis=0)[::-2][1:].pad([(1, 0)]).reshape(value.shape)
            target, offsets = target._replace(view=stack_of(cells)), chains.walk_blocks(cells)
            source = np.zeros(2 * value.size, dtype)
            source[offsets[offsets >= 0]] = value[offsets >= 0]
        adds = not node.reduction and dtype.kind == "f" and rnd.random() < 0.3
        values[last := graph.add(node._replace(target=target, accumulates=adds))] = source
        if abs(source).max(initial=0) > 1000:
            break
        chain = drawn.legal_chain(rnd, length=2, shape=list(source.shape))
    outputs = [value for value in values if value == last or rnd.random() < 0.3]
    inputs += [np.zeros((), dtype)] * (10 - len(inputs))
    results = run_graph(
        graph.finish(*outputs),
        [relay(rnd, x).astype(dtype, copy=False) for x in inputs],
        [None] * len(outputs),
        executor,
    )
    for value, result in zip(outputs, results, strict=True):
        assert_same(np.asarray(result), values[value], graph.finish(*outputs))
