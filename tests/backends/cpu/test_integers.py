from viewstack.backends.cpu import target
from viewstack.backends.cpu.codegen.builder import Builder
from viewstack.backends.cpu.codegen.integers import Integers
from viewstack.loops.arithmetic import most, variable


def test_a_dim_may_be_deeper_than_pythons_stack():
    size, k = variable("size"), Builder(target.host())
    offset = size.expr
    for step in range(1500):
        offset = most(offset, step) + size.expr
    with k.function("main", 1) as (given,):
        integers = Integers(k)
        integers.define(size, given)
        k.give(integers(offset))
    assert k.finish().count(" select ") == 1500
