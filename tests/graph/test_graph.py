from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests.support import drawn, graphs
from tests.support.graphs import F4
from tests.support.spies import sent_graphs
from viewstack.backends.dispatch import run_graph
from viewstack.graph.arena import place_values
from viewstack.graph.builder import GraphBuilder
from viewstack.graph.elementwise.expressions import PLUS_BIAS, PRODUCT, TOTAL, constant, read
from viewstack.graph.elementwise.terms import Term
from viewstack.graph.nodes import WHOLE, Node, Operand
from viewstack.graph.wire import pack_graph, unpack_graph
from viewstack.views.construct import whole

BLOCK = graphs.residual_block((1, 2, 4, 4))
CONV, POOL = BLOCK.nodes


@settings(max_examples=300)
@given(drawn.randoms)
def test_any_graph_means_what_numpy_computes(rnd):
    graphs.check_graph(rnd)


@settings(max_examples=30)
@given(rnd=drawn.randoms)
def test_any_graph_in_the_executor(worker, rnd):
    graphs.check_graph(rnd, worker)


@pytest.mark.parametrize("shape", [(1, 3, 2, 2), (2, 80, 30, 41)])
def test_a_residual_block(shape):
    graphs.check_residual_block(None, shape=shape)


def test_a_residual_block_is_one_request_and_crosses_once_for_all_sizes(new_worker, monkeypatch):
    sent = sent_graphs(monkeypatch)
    for shape in [(2, 6, 11, 8), (1, 6, 30, 5)]:
        graphs.check_residual_block(new_worker, shape=shape)
    assert [(len(graph["nodes"]), graph["sent"]) for graph in sent] == [(2, True), (2, False)]


@pytest.mark.parametrize("shape", [(40, 70, 64), (3, 300_000, 2)], ids=["blocked", "deep"])
def test_an_epilogue_need_not_read_its_extras(rng, shape):
    m, k, n = shape
    a, b, bias = (rng.integers(-3, 4, size).astype(F4) for size in [(m, k), (k, n), n])
    builder = GraphBuilder([F4] * 3)
    operands = Operand(0, whole((m, k)), (0, 2)), Operand(1, whole((k, n)), (2, 1))
    extras = (Operand(2, whole((n,)), (1,)),)
    result = builder.add(Node(builder.target(F4, (0, 1), whole((m, n))), F4, operands, PRODUCT, "sum", extras, TOTAL))
    (y,) = run_graph(builder.finish(result), [a, b, bias], [None], None, 1)
    np.testing.assert_array_equal(y, a @ b)


def test_a_graph_survives_the_wire():
    assert unpack_graph(pack_graph(BLOCK)) == replace(BLOCK, bindings=())


@settings(max_examples=200)
@given(drawn.randoms)
def test_values_that_are_live_together_share_no_byte_of_the_arena(rnd):
    uses, lengths, last_use = [], {0: 1}, {}
    for value in range(1, 13):
        source, length = rnd.choice(list(lengths)[-3:]), rnd.choice([1, 64, 65, 1000])
        uses.append([value, source])
        lengths[value], last_use[source], last_use[value] = length, value, value
    offsets, size = place_values(uses, {value: 4 * lengths[value] for value in range(1, 12)})
    assert offsets.keys() == set(range(1, 12))
    for first in offsets:
        assert offsets[first] + 4 * lengths[first] <= size
        for later in range(first + 1, min(last_use[first], 11) + 1):
            apart = offsets[later] - offsets[first]
            assert apart >= 4 * lengths[first] or -apart >= 4 * lengths[later]


def test_a_chain_needs_room_for_two_values():
    uses = [[value, value - 1] for value in range(1, 11)]
    assert place_values(uses, dict.fromkeys(range(1, 10), 4096)).size == 2 * 4096


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ((POOL, CONV), "read before it is whole"),
        ((CONV,), "must write every value"),
        ((CONV, POOL._replace(target=Operand(0, WHOLE, POOL.target.labels))), "and no other"),
        (
            (CONV, CONV._replace(target=CONV.target._replace(labels=()), extras=(), epilogue=TOTAL), POOL),
            "agree on its shape",
        ),
        ((CONV._replace(epilogue=read(2)), POOL), "refers to what is not there"),
        ((CONV._replace(epilogue=(*PLUS_BIAS, *constant(1))), POOL), "each of which but the last is used"),
        ((CONV._replace(body=TOTAL), POOL), "refers to what is not there"),
        ((CONV._replace(body=(Term("add", (0, 0)),)), POOL), "refers to what is not there"),
        ((CONV._replace(body=(Term("constant", (), "1); import os"),)), POOL), "not a value of float32"),
        ((CONV._replace(accumulates=True), POOL), "only one without accumulates"),
        ((CONV._replace(dtype=np.dtype("f2")), POOL), "cannot compute in float16"),
        ((CONV, POOL._replace(reduction=None)), "must be in the result"),
        ((CONV, POOL._replace(operands=(Operand(3, whole((1, 2, 9, 9)), POOL.target.labels),))), "source of shape"),
    ],
)
def test_a_malformed_graph_is_refused(nodes, message):
    inputs = [np.ones(shape, F4) for shape in [(1, 2, 4, 4), (2, 2, 3, 3), 2]]
    with pytest.raises(vs.ShapeError, match=message):
        run_graph(replace(BLOCK, nodes=nodes), inputs, [None])


@pytest.mark.parametrize("inputs", [-1, 10**9, 2**64 - 1])
def test_a_count_of_inputs_is_checked_before_anything_is_sized_by_it(inputs):
    with pytest.raises(vs.FormatError, match=f"cannot have {inputs} inputs"):
        unpack_graph(pack_graph(replace(BLOCK, inputs=inputs)))
