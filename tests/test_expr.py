"""The simplifier and the prover against Python's own arithmetic, at every point of small ranges."""

import itertools
import operator

from hypothesis import given, settings

from tests import drawn
from viewstack.expr import guards
from viewstack.expr.core import Symbol, symbol
from viewstack.expr.facts import Facts
from viewstack.expr.polynomial import factor
from viewstack.expr.text import show
from viewstack.expr.walk import OPERATORS, atoms_in, combine, simplified_call

ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
RELATIONS = {">=": operator.ge, "==": operator.eq, "!=": operator.ne}


def draw_tree(rnd, depth):
    if not depth or rnd.random() < 0.1:
        return rnd.choice(["x", "y", "z", "x", rnd.randint(-6, 12)])
    op = rnd.choice(["+", "+", "+", "-", "*", "*", "//", "//", "%", "%", "min", "max"])
    plain = op in ("*", "//", "%") and rnd.random() < 0.75
    return (
        op,
        draw_tree(rnd, depth - 1),
        rnd.choice([2, 3, 4, 5, 6, 12, -2, -3]) if plain else draw_tree(rnd, depth - 1),
    )


def fold(tree, leaves, call):
    if not isinstance(tree, tuple):
        return leaves.get(tree, tree)
    op, a, b = tree[0], fold(tree[1], leaves, call), fold(tree[2], leaves, call)
    return ARITHMETIC[op](a, b) if op in ARITHMETIC else call(op, a, b)


def value_at(value, point):
    known = {}
    for atom in atoms_in([value]):
        if isinstance(atom, Symbol):
            known[atom] = point[atom.name]
        else:
            known[atom] = OPERATORS[atom.op](*(combine(child, known) for child in atom.children))
    return combine(value, known)


def check_expression(rnd):
    ranges = {name: range(low := rnd.choice([-4, 0, 0, 1, 2]), low + rnd.choice([3, 4, 7])) for name in "xyz"}
    index, multiple, tied = rnd.random() < 0.4, rnd.choice([1, 1, 2]), rnd.random() < 0.4
    leaves = {"z": symbol("z", ranges["z"][0], ranges["z"][-1], multiple).value}
    leaves["y"] = symbol("y", ranges["y"][0], rnd.choice([ranges["y"][-1], None]), index=index).value
    leaves["x"] = symbol("x", ranges["x"][0], leaves["y"] + 1 if tied else ranges["x"][-1], index=index).value
    facts, assumed, tree = Facts(), rnd.choice([0, draw_tree(rnd, 2)]), draw_tree(rnd, rnd.randint(2, 4))
    try:
        facts.assume(fold(assumed, leaves, lambda *call: simplified_call(*call, facts)))
        value = fold(tree, leaves, lambda *call: simplified_call(*call, facts))
    except ZeroDivisionError:
        return
    (low, high), text = facts.bounds(value), show(value)
    verdicts = {relation: guards.decide(relation, value, facts) for relation in RELATIONS}
    for numbers in itertools.product(*ranges.values()):
        point = dict(zip("xyz", numbers, strict=True))
        try:
            known, expected = (fold(t, point, lambda op, a, b: OPERATORS[op](a, b)) for t in (assumed, tree))
        except ZeroDivisionError:
            continue
        if known < 0 or point["z"] % multiple or (tied and point["x"] > point["y"] + 1):
            continue
        note = (tree, assumed, text, point)
        assert low <= value_at(value, point) == expected <= high, note
        assert "..." in text or eval(text, point.copy()) == expected, note
        for relation, verdict in verdicts.items():
            if not isinstance(verdict, bool):
                verdict = RELATIONS[verdict.relation](value_at(verdict.value, point), 0)
            assert verdict == RELATIONS[relation](expected, 0), (relation, *note)


@settings(max_examples=1500)
@given(drawn.randoms)
def test_simplifying_bounding_printing_and_deciding_are_sound(rnd):
    check_expression(rnd)


def test_products_of_sizes_print_as_products():
    n, h, w = (symbol(name).expr for name in "NHW")
    assert factor(3 * n * (h + 2) * (w - 2)) == (3, (h + 2, n, w - 2))
    assert show(3 * n * (h + 2) * (w - 2)) == "3*(H + 2)*N*(W - 2)"
