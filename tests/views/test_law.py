"""Random chains against the oracle, and the symbolic law: binding gives what building with the numbers gives."""

import pickle
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests import oracle
from tests.support import chains, drawn
from tests.support.chains import assert_same


def check_concrete(rnd):
    chain = drawn.legal_chain(rnd, length=9)
    expected, view = oracle.offsets(chain), chains.build(chain)
    assert_same(chains.walk_blocks(view), expected, chain)
    assert_same(vs.offsets(view), expected, chain)
    assert_same(chains.run_rendered(view, expected.shape), expected, chain)
    assert vs.loads(vs.dumps(view)) == view == vs.loads(vs.dumps(view, "json"), "json"), chain
    assert vs.View.from_blocks(view.blocks, view.source_shape) == view, chain


def check_symbolic(rnd):
    template = drawn.Template(rnd, drawn.legal_chain(rnd, length=4))
    symbolic = template.at(template.symbols)
    note = (symbolic, template.bounds)
    if drawn.takes_a_symbol_for_one(template, template.values):
        return
    view = chains.build(symbolic)
    assert vs.loads(vs.dumps(view)) == view == pickle.loads(pickle.dumps(view)), note
    assert {symbol.name for symbol in view.free_symbols} == set(template.values), note
    for values in [template.values, *(template.nearby() for _ in range(4))]:
        expected = drawn.expected(template.at(values)) if template.allows(values) else None
        some = {name: value for name, value in values.items() if rnd.random() < 0.5}
        rest = {name: value for name, value in values.items() if name not in some}
        if expected is None:
            with pytest.raises(vs.BindError):
                view.bind(values)
            with pytest.raises(vs.BindError):
                view.bind(some).bind(rest)
        elif not drawn.takes_a_symbol_for_one(template, values):
            assert_same(chains.walk_blocks(view.bind(values)), expected, (note, values))
            assert_same(chains.walk_blocks(view.bind(some).bind(rest)), expected, (note, values, some))
            for format in ("msgpack", "json"):
                assert vs.loads(vs.dumps(view.bind(some), format), format) == view.bind(some), (note, some)
            if expected.size:
                assert_same(chains.run_rendered(view, expected.shape, values), expected, (note, values))


@settings(max_examples=600)
@given(drawn.randoms)
def test_concrete_chains_match_the_oracle(rnd):
    check_concrete(rnd)


@settings(max_examples=400)
@given(drawn.randoms)
def test_binding_gives_the_concrete_chain(rnd):
    check_symbolic(rnd)


@settings(max_examples=150)
@given(drawn.randoms)
def test_sympy_forms_agree_with_the_oracle(rnd):
    template = drawn.Template(rnd, drawn.legal_chain(rnd, length=3), share=0.15)
    if drawn.takes_a_symbol_for_one(template, template.values):
        return
    view, expected = chains.build(template.at(template.symbols)), oracle.offsets(template.at(template.values))
    values = {template.symbols[name]: value for name, value in template.values.items()}
    assert tuple(size if isinstance(size, int) else size.subs(values) for size in view.shape) == expected.shape
    assert all(guard.subs(values) for guard in view.guards)
    index = view.index()
    for position in rnd.sample(list(np.ndindex(expected.shape)), min(expected.size, 3)):
        point = values | dict(zip(index.variables, position, strict=True))
        assert (index.offset.subs(point) if index.valid.subs(point) else -1) == expected[position]


@pytest.mark.parametrize("step", [1, -1, -3, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("widths", [(0, 0), (2, 3)])
def test_slices_with_the_extreme_bounds_that_onnx_writes(step, widths):
    ends = [None, 1, -2, 2**63 - 2, 2**63 - 1, 10**30, 1 - 2**63, -(2**63), -(10**30)]
    whole = vs.View.contiguous((vs.dim("n", min=0), 4)).pad([widths, (0, 0)])
    for start, stop in product(ends, ends):
        view = whole[start:stop:step]
        for n in (0, 1, 5):
            assert_same(chains.walk_blocks(view.bind(n=n)), chains.walk_blocks(whole.bind(n=n))[start:stop:step])
