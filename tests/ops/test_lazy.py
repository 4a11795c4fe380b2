from datetime import date

import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests.support import drawn
from tests.support.chains import assert_same
from tests.support.memory import traced_once_compiled
from tests.support.op_checks import check_lazy_input
from tests.support.reference import whole_numbers
from tests.support.spies import sent_graphs

N = vs.dim("N")


def test_ops_move_no_data_until_asarray():
    x = np.arange(6.0).reshape(2, 3)
    moved = vs.lazy(x, fill=-1).T.pad([(0, 0), (1, 0)])[1:]
    x[1, 2] = 50
    assert (moved.shape, moved.ndim, moved.size, moved.dtype) == ((2, 3), 2, 6, np.float64)
    assert moved.view == vs.View.contiguous((2, 3)).T.pad([(0, 0), (1, 0)])[1:]
    assert np.asarray(moved).tolist() == [[-1, 1, 4], [-1, 2, 50]]


def test_the_arrays_shape_binds_the_view():
    column = vs.lazy(np.arange(4).reshape(1, 4), vs.View.contiguous((N, 4)).T, dtype=np.float32)
    assert (column.shape, column.squeeze().shape, column.reshape((N, 2, 2)).shape) == ((4, 1), (4,), (1, 2, 2))
    assert_same(np.asarray(column.squeeze()), np.arange(4, dtype=np.float32))
    with pytest.raises(vs.ShapeError, match="source of shape"):
        vs.lazy(np.ones((1, 5)), vs.View.contiguous((N, 4)))


@pytest.mark.parametrize(("left", "right"), [((3, 4), (4, 5)), ((4,), (4,)), ((2, 3, 4), (4,)), ((4,), (2, 1, 4, 3))])
def test_matmul(rng, left, right):
    a, b = whole_numbers(rng, left), whole_numbers(rng, right)
    for product in (vs.lazy(a) @ b, a @ vs.lazy(b), vs.lazy(a) @ vs.lazy(b)):
        assert_same(product, np.asarray(a @ b))


def test_matmul_does_not_broadcast_the_summed_axis():
    with pytest.raises(vs.ShapeError, match="cannot multiply"):
        vs.lazy(np.ones((2, 1))) @ np.ones((3, 2))


def test_the_executor_carries_through(new_worker, monkeypatch):
    graphs = sent_graphs(monkeypatch)
    moved = vs.lazy(np.ones((2, 3)), executor=new_worker).T
    assert (np.ones((1, 3)) @ moved).tolist() == [[3, 3]]
    assert np.asarray(moved).shape == (3, 2)
    assert vs.max_pool(moved[None], 2).shape == (1, 3, 1)
    assert [graph["nodes"][0].get("reduction") for graph in graphs] == ["sum", None, "max"]


def test_a_contraction_sees_the_values_of_the_lazy_dtype():
    rounded = vs.lazy(np.array([1e8 + 1, -1e8]), dtype=np.float32)
    assert rounded @ np.ones(2) == np.asarray(rounded) @ np.ones(2) == 0


def test_a_binding_cannot_contradict_the_array_after_an_op():
    moved = vs.lazy(np.ones((2, 3)), vs.View.contiguous((N, 3))).T
    assert vs.einsum("ij,j", moved, np.ones(2), bindings={"N": 2}).tolist() == [2, 2, 2]
    with pytest.raises(vs.BindError, match="N is given as both 2 and 5"):
        vs.einsum("ij,j", moved, np.ones(2), bindings={"N": 5})


def test_comparing_with_an_array_or_a_number_is_by_element():
    x = np.arange(3)
    flipped = vs.lazy(x).flip(0)
    assert (flipped == x).tolist() == (x == flipped).tolist() == (flipped == 1).tolist() == [False, True, False]
    assert (x != flipped).tolist() == [True, False, True]
    assert flipped in {flipped}
    assert flipped not in [vs.lazy(x), None]


@pytest.mark.parametrize("other", [[0, 5, 2], (0, 5, 2), [[0, 5, 2]], memoryview(bytes([0, 5, 2]))])
def test_comparing_with_a_sequence_is_by_element(other):
    x = vs.lazy(np.arange(3))
    assert (x == other).ravel().tolist() == (~(x != other)).ravel().tolist() == [True, False, True]


def test_comparing_with_text_or_a_date_is_by_element():
    assert (vs.lazy(np.array(["a", "b"])) == "b").tolist() == [False, True]
    assert (vs.lazy(np.array(["2020-01-02", "2020-01-03"], "M8[D]")) == date(2020, 1, 2)).tolist() == [True, False]
    assert vs.lazy(np.arange(2)) not in ["b"]


@settings(max_examples=300)
@given(drawn.randoms)
def test_every_function_reads_through_a_lazy_array(rnd):
    check_lazy_input(rnd)


@settings(max_examples=20)
@given(rnd=drawn.randoms)
def test_in_the_executor(worker, rnd):
    check_lazy_input(rnd, worker)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: vs.conv(x, np.ones((1, 16, 3, 3), "f4"), padding=1, stride=2, padding_mode="reflect"),
        lambda x: vs.Conv(np.ones((16, 16, 3, 3), "f4"), padding=1, algorithm="winograd")(x),
        lambda x: vs.max_pool(x, 5, padding=2),
        lambda x: vs.avg_pool(x, 8),
        lambda x: vs.gather(x, vs.View.contiguous(x.shape)[..., ::9]),
    ],
    ids=["conv", "winograd", "max_pool", "avg_pool", "gather"],
)
def test_an_upsampled_image_is_never_built(function):
    image = vs.lazy(np.ones((1, 16, 256, 256), "f4"), fill=2).repeat(4, 2).repeat(4, 3).pad([(0, 0)] * 3 + [(1, 1)])
    y, peak = traced_once_compiled(lambda: function(image))
    assert peak - y.nbytes < image.size * 4 / 16


def test_bindings_reach_the_view_of_a_lazy_input():
    x = np.arange(6.0).reshape(1, 1, 6)
    stepped = vs.lazy(x)[..., :: vs.dim("W")]  # A convolution's own symbols have such names.
    for function, argument in [
        (vs.conv, np.ones((1, 1, 2))),
        (vs.conv_transpose, np.ones((1, 1, 2))),
        (vs.max_pool, 2),
    ]:
        assert_same(function(stepped, argument, bindings={"W": 2}), function(x[..., ::2], argument))
        with pytest.raises(vs.BindError, match="no value for W"):
            function(stepped, argument)
        with pytest.raises(vs.BindError, match="no symbol is named 'V'"):
            function(stepped, argument, bindings={"W": 2, "V": 1})
    assert vs.gather(stepped, vs.View.contiguous(N)[vs.dim("k") :], bindings={"W": 2, "k": 1}).tolist() == [2, 4]


def test_a_view_may_bind_a_name_that_its_lazy_input_has_bound_otherwise():
    padded = vs.lazy(np.arange(4.0), vs.View.contiguous(N).pad([(1, 1)]))
    assert vs.gather(padded, vs.View.contiguous(N).flip(0), bindings={"N": 6}).tolist() == [0, 3, 2, 1, 0, 0]


def test_a_small_part_of_a_huge_source_costs_only_that_part(new_worker):
    w = np.ones((1, 1, 3, 3))
    assert vs.conv(vs.lazy(np.broadcast_to(1.0, (1, 1, 2**20, 2**20)), dtype="f4")[..., :3, :3], w).item() == 9
    corner = vs.lazy(np.ones((1, 1, 500, 500)))[..., :2, :2].pad([(0, 0), (0, 0), (0, 1), (0, 1)])
    assert (vs.conv(corner, w, executor=new_worker).item(), len(new_worker._transit) < 1000) == (4, True)


def test_gather_sees_the_values_of_the_lazy_dtype():
    row = vs.View.contiguous(1)
    assert vs.gather(vs.lazy(np.array([2**53 + 1]), dtype="f8"), row, dtype="i8").item() == 2**53
    assert vs.gather(vs.lazy(np.ones(1), fill=np.nan), row, dtype="i4").item() == 1


def test_a_sequence_of_another_shape_is_unequal():
    assert vs.lazy(np.arange(3)) not in [(1, 2), [[1], [2, 3]]]
