import numpy as np
import pytest

from viewstack.expr.core import call
from viewstack.graph.elementwise.terms import Term
from viewstack.loops.arithmetic import variable
from viewstack.loops.statuses import Status
from viewstack.loops.tree import Access, Allocate, Assert, Call, Cells, For, Function, If, Let, Register, Store, Totals
from viewstack.loops.verifying import MalformedLoopsError, verify

F4 = np.dtype("f4")
X, N, I, J = map(variable, "xnij")  # noqa: E741
TOTAL = Register("total", F4)
KERNEL = Function("kernel", "kernel", (N,), ())


def store(address, target=None, combine=None):
    return Store(target or Access(F4, X.expr), (Cells(((Term("read"), F4),), (Access(F4, address),)),), combine)


def loop(counter, *body, **options):
    return For(counter, 0, N.expr, body, **options)


def test_sound_loops_pass():
    summing = Totals((TOTAL,), "sum", (loop(J, store(X.expr + 4 * J.expr * N.expr, TOTAL, "sum"), kind="vector"),))
    runs = loop(I, Let(J, I.expr + 1), Call(KERNEL, (J.expr,)), step=J.expr)
    verify(Function("f", "kernel", (X, N), (loop(I, summing),)))
    verify(Function("f", "group", (X, N), (runs, Assert(N.expr, Status.SIZES))))


@pytest.mark.parametrize(
    ("role", "body", "message"),
    [
        ("kernel", [store(I.expr)], "i is used where it is not defined"),
        ("kernel", [store(call("min", I.expr, 3))], "i is used where"),
        ("kernel", [loop(I), store(I.expr)], "i is used where"),
        ("kernel", [If(N.expr, (Let(I, 1),)), store(I.expr)], "i is used where"),
        ("kernel", [loop(I, step=J.expr)], "j is used where"),
        ("kernel", [loop(I, loop(I))], "i is defined twice"),
        ("kernel", [Let(N, 1)], "n is defined twice"),
        ("kernel", [loop(I, loop(J, kind="vector"), kind="vector")], "do not nest"),
        ("kernel", [loop(I, store(I.expr * I.expr), kind="vector")], "by a fixed step"),
        ("kernel", [loop(I, store(call("//", I.expr, 2)), kind="vector")], "by a fixed step"),
        ("kernel", [loop(I, If(I.expr, ()), kind="vector")], "only an address"),
        ("kernel", [loop(I, kind="vector", widths=(4, 8))], "must fall"),
        ("kernel", [store(X.expr, TOTAL, "sum")], "outside its totals"),
        ("kernel", [Totals((TOTAL,), "sum", (store(X.expr, TOTAL),))], "only ever combined"),
        ("kernel", [Assert(N.expr, Status.SIZES)], "cannot fail"),
        ("kernel", [Allocate(I, 8, 0)], "only a group"),
        ("kernel", [loop(I, kind="parallel")], "outermost"),
        ("group", [loop(I, loop(J, kind="parallel"))], "outermost"),
        ("group", [Allocate(I, 8, 64)], "no such slot"),
        ("group", [Call(KERNEL, ())], "wrong arguments"),
        ("entry", [Call(KERNEL, (1,))], "the entry calls groups"),
    ],
)
def test_each_rule_is_checked(role, body, message):
    with pytest.raises(MalformedLoopsError, match=message):
        verify(Function("f", role, (X, N), tuple(body)))
