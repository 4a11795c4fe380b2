"""Assertions for users' own tests."""

from collections.abc import Iterable, Mapping
from typing import Any

from viewstack.errors import BindError
from viewstack.ops.compare import compare
from viewstack.views.binding import read_bindings
from viewstack.views.view import View

__all__ = ["assert_equivalent"]


def assert_equivalent(
    a: View, b: View, bindings: Iterable[Mapping[Any, int]] | Mapping[Any, int] | None = None
) -> None:
    """Assert that the views `a` and `b` have one shape and the same offsets, or name the first index that differs.

    Symbolic views are compared at each of `bindings`, or at a seeded sample. A binding that only one of them allows
    is a difference.

    >>> row = vs.View.contiguous(vs.dim("n"))
    >>> vs.testing.assert_equivalent(row, row.flip(0), bindings=[{"n": 1}, {"n": 3}])
    Traceback (most recent call last):
    AssertionError: the views differ: with n=3, index (0,) is offset 0 in the first view and offset 2 in the second
    """
    __tracebackhide__ = True
    cases = None
    if bindings is not None:
        given = [bindings] if isinstance(bindings, Mapping) or not isinstance(bindings, Iterable) else bindings
        if not (cases := [read_bindings(values) for values in given]):
            raise BindError("bindings is empty, so nothing would be compared")
    if difference := compare(a, b, cases).difference:
        raise AssertionError(f"the views differ: {difference}")
