import itertools
import pickle

import numpy as np
import pytest
import sympy

import viewstack as vs
from viewstack import View

N, H, W = vs.dim("N"), vs.dim("H"), vs.dim("W")
A, B = vs.dim("a", min=-9), vs.dim("b", min=-9)


def test_dims_of_one_name_keep_their_own_bounds():
    wide, narrow = vs.dim("n"), vs.dim("n", max=4)
    assert isinstance(wide, sympy.Symbol)
    assert wide == vs.dim("n") != narrow == pickle.loads(pickle.dumps(narrow))
    assert View.contiguous(wide).bind(n=5).shape == (5,)
    with pytest.raises(vs.BindError, match="n is declared as 1 <= n <= 4"):
        View.contiguous(narrow).bind(n=5)
    with pytest.raises(vs.ShapeError, match="two different symbols are named n"):
        View.contiguous(wide).pad([(narrow, 0)])


@pytest.mark.parametrize(
    ("assumptions", "least"), [({}, 0), ({"integer": True}, 0), ({"positive": True, "integer": True}, 1)]
)
def test_plain_symbols_come_back_as_themselves(assumptions, least):
    n = sympy.Symbol("n", **assumptions)
    view = vs.loads(vs.dumps(View.contiguous((n, 2))))
    assert (view.shape, view.free_symbols, view.bind({n: least}).shape) == ((n, 2), {n}, (least, 2))
    with pytest.raises(vs.BindError):
        view.bind(n=least - 1)


def test_constants_come_out_as_int():
    view = View.contiguous((sympy.Integer(2), np.int16(3), N, 4)).reshape((N, -1))
    assert [type(value) for value in (view.shape[1], view.source_shape[0], view.blocks[0].offset)] == [int] * 3


@pytest.mark.parametrize(
    ("expression", "meaning"),
    [
        ((A - 3) // 2, lambda a, b: (a - 3) // 2),
        (A / 3 + B / 2, lambda a, b: (2 * a + 3 * b) // 6),
        (sympy.ceiling(A / B), lambda a, b: -(-a // b)),
        (sympy.Mod(A, B), lambda a, b: a % b),
        (2 * sympy.Max(A / 2, B), lambda a, b: max(a, 2 * b)),
        (sympy.Min(A / B, 1), lambda a, b: min(a // b, 1)),
        (vs.mod(2 * vs.mod(A, 3), 5), lambda a, b: 2 * (a % 3) % 5),
        (vs.floordiv(vs.floordiv(A, 2), -3), lambda a, b: a // 2 // -3),
        (vs.floordiv((2 * A + 2) * B, 6) + A**2, lambda a, b: (2 * a + 2) * b // 6 + a * a),
    ],
)
def test_sympy_expressions_mean_python_arithmetic(expression, meaning):
    view = View.contiguous((expression + 100,))
    for a, b in itertools.product(range(-7, 8), (-3, -1, 2, 5)):
        values = {symbol: {"a": a, "b": b}[symbol.name] for symbol in view.free_symbols}
        assert view.bind(values).shape == (view.shape[0].subs(values),) == (meaning(a, b) + 100,)


def test_floordiv_and_mod_are_exact_under_subs_and_lambdify():
    assert vs.mod(2 * vs.mod(N, 5), 5).subs(N, 3) == 1
    assert (vs.floordiv(-7, 2), vs.mod(-7, 2), vs.mod(7, -2)) == (-4, 1, -1)
    assert type(vs.floordiv(7, np.int8(2))) is int
    assert sympy.lambdify(N, vs.floordiv(N, 49) + vs.mod(N, 7), "math")(49 * 10**30) == 10**30


def test_what_cannot_be_proved_becomes_a_guard():
    view = View.contiguous((N, H)).window(3, axis=1).window(2, axis=1)
    assert view.guards == (sympy.Ge(H, 4),)
    assert view.shape == (N, H - 3, 3, 2)
    assert view.bind(N=2).guards == view.guards
    with pytest.raises(vs.BindError, match="cannot bind H=3: the view needs H >= 4"):
        view.bind(H=3)
    assert View.contiguous(vs.dim("H", min=3)).window(3, axis=0).guards == ()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: View.contiguous((N, 3, 32)).reshape((N, 5, -1)), r"96\*N is not a multiple of 5\*N"),
        (lambda: View.contiguous((N, 2)).reshape((5,)), r"2\*N elements are not 5"),
        (lambda: View.contiguous(N).shrink([(0, N + 1)]), "not a range inside axis 0"),
        (lambda: View.contiguous(vs.dim("n", max=2)).window(3, axis=0), "spans 3 cells"),
        (lambda: vs.floordiv(N, 2.0), "must be an integer"),
        (lambda: View.contiguous(N * 1.5), "made of integers"),
        (lambda: View.contiguous(sympy.sqrt(N)), "made of integers"),
        (lambda: View.contiguous(sympy.Symbol("n", even=True)), "declare it with viewstack.dim"),
        (lambda: vs.dim("n", min=3, max=2), "no value satisfies 3 <= n <= 2"),
        (lambda: vs.dim("n", max=6, multiple_of=7), "no value satisfies"),
        (lambda: vs.dim("n", multiple_of=0), "at least 1"),
        (lambda: vs.dim("N", max=N), "name another dim N"),
        (lambda: vs.dim("\x1b[2J"), "printable text"),
    ],
)
def test_what_is_provably_wrong_is_refused_at_once(attempt, message):
    with pytest.raises(vs.ShapeError, match=message):
        attempt()


def test_a_symbolic_dim_is_never_taken_for_one():
    view = View.contiguous((N, 1))
    assert view.squeeze().shape == (N,)
    assert view.squeeze(0).guards == (sympy.Eq(N, 1),)
    with pytest.raises(vs.BindError, match="N == 4"):
        view.expand((4, 2)).bind(N=1)


def test_bounds_may_name_other_dims():
    length = vs.dim("L")
    position = vs.dim("pos", min=0, max=length - 1)
    view = View.contiguous((2, length))[:, position : position + 1]
    assert (view.shape, view.guards, len(view.blocks)) == ((2, 1), (), 1)
    assert View.contiguous(position).free_symbols == {position, length}
    assert vs.offsets(view.bind(pos=3).bind(L=4)).tolist() == [[3], [7]]
    for first, second in [({"pos": 4}, {"L": 4}), ({"L": 4}, {"pos": 4})]:
        with pytest.raises(vs.BindError):
            view.bind(first).bind(second)


def test_a_declared_multiple_divides_without_a_guard():
    rows = vs.dim("H", multiple_of=7)
    view = View.contiguous((rows, 3)).reshape((rows // 7, 7, 3))
    assert (view.guards, len(view.blocks), view.reshape((-1, 3)).shape) == ((), 1, (rows, 3))
    with pytest.raises(vs.BindError, match="a multiple of 7"):
        view.bind(H=8)


def test_a_divisor_is_guarded_against_zero():
    view = View.contiguous(vs.floordiv(N, vs.dim("d", min=0)))
    assert view.bind(N=7, d=2).shape == (3,)
    with pytest.raises(vs.BindError):
        view.bind(N=7, d=0)


def test_symbolic_strides_are_guarded_to_stay_in_the_source():
    view = View.strided((N,), (A,), offset=4, source_shape=(10,))
    assert vs.offsets(view.bind(N=3, a=-2)).tolist() == [4, 2, 0]
    for stride in (-3, 3):
        with pytest.raises(vs.BindError):
            view[:1].bind(N=3, a=stride)


@pytest.mark.parametrize(
    ("values", "message"),
    [({"n": 1}, "no symbol is named 'n': the symbols are N"), ({"N": 1.0}, "integer"), ({"N": True}, "integer")],
)
def test_bad_bindings(values, message):
    with pytest.raises(vs.BindError, match=message):
        View.contiguous(N).bind(values)


def test_symbolic_im2col_is_the_hand_built_chain():
    chain = View.contiguous((N, 3, H, W)).pad([(0, 0), (0, 0), (1, 1), (1, 1)]).window((3, 3), axis=(2, 3))
    view = vs.im2col((N, 3, H, W), 3, padding=1)
    assert view == chain.permute((0, 2, 3, 1, 4, 5)).reshape((-1, 27))
    assert (view.shape, view.guards) == ((N * H * W, 27), ())
    assert view.bind(N=2, H=5, W=4) == vs.im2col((2, 3, 5, 4), 3, padding="same")


@pytest.mark.parametrize("name", ["f", "Min"])
def test_an_undefined_function_is_no_size(name):
    size = sympy.Function(name)(sympy.Symbol("i"))
    for build in (
        vs.View.contiguous,
        lambda size: vs.View.contiguous(4)[: size + 1],
        lambda size: vs.dim("n", max=size),
    ):
        with pytest.raises(vs.ShapeError, match=rf"a dim is made of .* not {name}\(i\)"):
            build(size)
