"""What networks need, reached through NumPy functions and graphs."""

import dask.array as da
import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

import viewstack as vs
from tests.support.memory import traced_once_compiled
from tests.support.schedulers import Recording
from viewstack.backends.cpu.executable import InProcess
from viewstack.backends.dispatch import run_graph
from viewstack.graph.elementwise.expressions import FIRST, apply
from viewstack.graph.nodes import WHOLE, Graph, Node, Operand
from viewstack.views.view import stack_of

F4, I8 = np.dtype("f4"), np.dtype("i8")


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


ATTENTIONS = {
    "plain": lambda q, k, v, bias: softmax(q @ k.mT * 0.3) @ v,
    "biased": lambda q, k, v, bias: softmax(np.tanh(q @ k.mT) + bias) @ v + q[..., :1],
    "masked": lambda q, k, v, bias: softmax(np.where(bias[:1] < 2, q @ k.mT, -1e4)) @ v[..., ::-1, :],
    "shared keys": lambda q, k, v, bias: (softmax(q @ k[:1].mT) @ np.roll(v, 1, -2)).swapaxes(0, 1).copy(),
    "divided late": lambda q, k, v, bias: (w := np.abs(q @ k.mT) + 1) @ v / w.sum(-1, keepdims=True),
}
# A row is that of another query, the rows are not independent, or the weights are needed.
OTHERS = {
    "down the columns": lambda q, k, v, bias: softmax((q @ k.mT).mT).mT @ v,
    "shifted": lambda q, k, v, bias: softmax(np.roll(q @ k.mT, 1, -2)) @ v,
    "weights too": lambda q, k, v, bias: (w := softmax(q @ k.mT)) @ v + w.sum(-2)[..., :1, None],
}


def check_attention(function, batch, queries, keys, depth, width, dtype="f4", executor=None):
    rng = np.random.default_rng(queries)
    shapes = (batch, queries, depth), (batch, keys, depth), (batch, keys, width), (queries, keys)
    arrays = [rng.standard_normal(shape).astype(dtype) for shape in shapes]
    expected = function(*(array.astype("f8") for array in arrays))
    found = vs.jit(function)(*arrays, threads=2, executor=executor)
    np.testing.assert_allclose(found, expected, rtol=0, atol=300 * np.finfo(dtype).eps * np.abs(expected).max())


@settings(max_examples=40)
@given(
    st.sampled_from(sorted(ATTENTIONS | OTHERS)),
    st.tuples(st.integers(1, 3), st.integers(1, 140), st.integers(1, 210), st.integers(1, 20), st.integers(1, 20)),
    st.sampled_from(["f4", "f8"]),
)
def test_attention_of_any_size(name, sizes, dtype):
    check_attention((ATTENTIONS | OTHERS)[name], *sizes, dtype)


@pytest.mark.parametrize("name", ATTENTIONS | OTHERS)
def test_which_attention_stores_its_scores(name):
    scheduler = Recording()
    check_attention((ATTENTIONS | OTHERS)[name], 2, 1500, 1500, 8, 8, executor=InProcess(scheduler))
    stored = [fusion.values[fusion.stages[-1].result] for fusion, _ in scheduler.groups]
    assert any(value.nbytes >= 2 * 1500**2 * 4 for value in stored) == (name in ("down the columns", "weights too"))


def test_attention_keeps_the_scores_of_a_few_queries(rng):
    compiled, (q, k, v) = vs.jit(ATTENTIONS["plain"]), rng.standard_normal((3, 3000, 8), F4)
    found, peak = traced_once_compiled(lambda: compiled(q, k, v, None, threads=2))
    np.testing.assert_allclose(found, ATTENTIONS["plain"](q, k, v, None), atol=1e-5)
    assert peak < 3000**2


EPILOGUES = [
    lambda y, other, scale: np.clip(y, 0, 6),
    lambda y, other, scale: np.maximum(y * scale + other, 0),
    lambda y, other, scale: y / (1 + np.exp(-y)) - other[..., ::-1],
    lambda y, other, scale: np.where(y > other, y, scale * other[:1] + other[:, :1] - other[..., :1]),
]


@pytest.mark.parametrize("epilogue", range(len(EPILOGUES)))
@pytest.mark.parametrize(
    ("filters", "groups", "algorithm", "last"),
    [
        (32, 1, "direct", True),
        (20, 1, "direct", True),
        (32, 1, "direct", False),
        (32, 32, "auto", True),
        (48, 2, "winograd", True),
        (20, 1, "winograd", False),
    ],
)
def test_a_layer_and_its_epilogue_are_one_kernel(epilogue, filters, groups, algorithm, last, rng):
    x, w, bias = (
        rng.standard_normal(shape, F4) / 4 for shape in ((2, 32, 7, 16), (filters, 32 // groups, 3, 3), filters)
    )
    other, scale = rng.standard_normal((2, filters, 7, 16), F4), rng.standard_normal((filters, 1, 1), F4)
    x, other, scale = (np.moveaxis(own, -3, -1).copy() if last else own for own in (x, other, scale))

    def layer(x, other, scale, algorithm=algorithm):
        y = vs.conv(x, w, bias, padding=1, groups=groups, channels_last=last, algorithm=algorithm)
        return EPILOGUES[epilogue](y, other, scale)

    program, scheduler = vs.export(layer, x, other, scale), Recording()
    found = program(x, other, scale, executor=InProcess(scheduler))
    np.testing.assert_allclose(found, layer(x, other, scale, "direct"), atol=2e-4)
    assert sum(node.epilogue != Node._field_defaults["epilogue"] for node in program._data.graph.nodes) == 1
    products = scheduler.steps(lambda stage: stage.formula.multiplies)
    assert (products < 0.6 * found.size * w[0].size) == (algorithm == "winograd")


def of_one_operation(op, x):
    operand = Operand(0, stack_of(vs.View.contiguous(x.shape)), (0,))
    node = Node(Operand(1, WHOLE, (0,)), x.dtype, (operand,), apply(op, FIRST))
    return run_graph(Graph((x.dtype,) * 2, 1, (node,), (1,)), [x], [None])[0]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_gelu_and_the_quick_exponential(dtype):
    x, info = np.linspace(-8, 8, 100_001).astype(dtype), np.finfo(dtype)
    assert (np.abs(of_one_operation("gelu", x) - x * scipy.special.ndtr(x.astype("f8"))) <= 3 * info.eps * abs(x)).all()
    x = np.linspace(np.log(info.smallest_normal), np.log(info.max * 0.7), 100_001).astype(dtype)
    np.testing.assert_allclose(of_one_operation("quick_exp", x), np.exp(x.astype("f8")), rtol=3 * info.eps)
    ends = np.array([-np.inf, -1e4, 1e4, np.inf, np.nan], dtype)
    np.testing.assert_array_equal(of_one_operation("quick_exp", ends), [0, 0, np.inf, np.inf, np.nan])
    np.testing.assert_array_equal(of_one_operation("gelu", ends), [np.nan, 0, 1e4, np.inf, np.nan])


def lookup(table, index, labels=(0, 3, 4, 2), **changes):
    """Along the middle axis of a view of the first input."""
    operands = Operand(0, stack_of(table), (0, 1, 2)), Operand(1, stack_of(index), (3, 4), read_as="int64")
    node = Node(Operand(2, WHOLE, labels), F4, operands, reduction="lookup")._replace(**changes)
    return Graph((F4, np.dtype("i4"), F4), 2, (node,), (2,))


@pytest.mark.parametrize("where", ["here", "child", "dask"])
def test_a_lookup_reads_through_views_and_checks_its_indices(where, rng, worker):
    table, index = rng.standard_normal((5, 7, 3), F4), rng.integers(7, size=(4, 6), dtype="i4")
    graph = lookup(vs.View.contiguous(table.shape).flip(1), vs.View.contiguous(index.shape).T)

    def run():
        arrays = [da.from_array(own, 2) if where == "dask" else own for own in (table, index)]
        return np.asarray(run_graph(graph, arrays, [None], worker if where == "child" else None)[0])

    np.testing.assert_array_equal(run(), table[:, ::-1][:, index.T])
    for index[2, 3] in (-1, 7):
        with pytest.raises(vs.ShapeError, match=f"index {index[2, 3]} is outside a table of 7"):
            run()


@pytest.mark.parametrize(
    "changes",
    [{"labels": (3, 4, 0, 2)}, {"labels": (0, 1, 2)}, {"labels": (3, 4)}, {"accumulates": True}, {"dtype": I8}],
)
def test_a_lookup_of_another_form_is_refused(changes):
    graph = lookup(vs.View.contiguous(5, 7, 3), vs.View.contiguous(4, 6), **changes)
    with pytest.raises(vs.ShapeError, match="a lookup"):
        run_graph(graph, [np.zeros((5, 7, 3), F4), np.zeros((4, 6), "i4")], [None])


def test_a_transposed_convolution_takes_symbolic_sizes(rng):
    w = rng.standard_normal((2, 3, 4, 5), F4)

    def layer(x):
        return vs.conv_transpose(x, w, stride=(2, 3), padding=1, output_padding=(1, 0), dilation=(1, 2))

    program = vs.export(layer, vs.Input((vs.dim("N"), 2, vs.dim("H"), vs.dim("W"))))
    for shape in [(1, 2, 1, 1), (2, 2, 5, 8)]:
        np.testing.assert_allclose(program(x := rng.standard_normal(shape, F4)), layer(x), atol=1e-5)


def test_a_global_pool_costs_its_image_and_not_its_kernel(rng):
    x = rng.standard_normal((1, 2, 5, 7), F4)
    np.testing.assert_allclose(vs.avg_pool(x, 10**6, ceil_mode=True), x.mean((2, 3), keepdims=True), atol=1e-6)


def test_an_activation_goes_into_each_phase_of_a_transposed_convolution(rng):
    x, skip, w = (rng.integers(-2, 3, shape).astype(F4) for shape in ((1, 3, 5, 6), (1, 40, 10, 12), (3, 40, 4, 4)))

    def layer(x, skip):
        return np.maximum(vs.conv_transpose(x, w, stride=2, padding=1) * w[0, :, :1, :1] + skip, 0)

    program = vs.export(layer, x, skip)
    assert [node.multiplies for node in program._data.graph.nodes] == [True] * 4
    np.testing.assert_array_equal(program(x, skip), layer(x, skip))


def test_cells_that_no_phase_writes_get_the_activation_too(rng):
    x, w = rng.integers(-2, 3, (1, 3, 5)).astype(F4), rng.integers(-2, 3, (3, 40, 3)).astype(F4)

    def layer(x):
        return vs.conv_transpose(x, w, stride=4, padding=1) + 1

    np.testing.assert_array_equal(vs.export(layer, x)(x), layer(x))


@pytest.mark.parametrize("axis", [1, 3])
@pytest.mark.parametrize("with_the_input", [False, True])
def test_joined_layers_write_their_parts_in_place(axis, with_the_input, rng):
    x, *weights = (rng.integers(-2, 3, shape).astype(F4) for shape in ((2, 5, 6, 7), (5, 5, 1, 1), (5, 5, 3, 3)))

    def block(x):
        parts = [np.maximum(vs.conv(x, w, padding="same"), 0) for w in weights]
        return np.minimum(np.concatenate([*parts, x] if with_the_input else parts, axis) + 1, 9)

    program = vs.export(block, vs.Input((vs.dim("N"), 5, vs.dim("H"), vs.dim("W"))))
    assert with_the_input or [node.multiplies for node in program._data.graph.nodes] == [True, True]
    np.testing.assert_array_equal(program(x), block(x))
