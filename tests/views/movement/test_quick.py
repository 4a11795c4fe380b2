"""The quick ops give what the general ones do. NumPy integers always take the general path."""

import numpy as np
from hypothesis import given, settings

import viewstack as vs
from tests.support import chains, drawn


def with_numpy_integers(value):
    return [with_numpy_integers(entry) for entry in value] if isinstance(value, list) else np.int64(value)


def check_quick(rnd):
    chain = drawn.legal_chain(rnd, length=12)
    view = vs.View.contiguous(chain["shape"])
    assert view == vs.View.contiguous(with_numpy_integers(chain["shape"]))
    for op in chain["ops"]:
        before, view = view, chains.apply(view, op)
        if op[0] in ("reshape", "permute", "expand", "flip", "pad", "shrink"):
            argument = list(view.shape) if op[0] == "reshape" else op[1]
            quick, general = (chains.apply(before, [op[0], a]) for a in (argument, with_numpy_integers(argument)))
            assert (quick, quick is before) == (general, general is before), (chain, op)


@settings(max_examples=1000)
@given(drawn.randoms)
def test_quick_and_general_ops_agree(rnd):
    check_quick(rnd)
