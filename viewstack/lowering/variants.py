"""Every variant of a symbolic graph that some legal sizes lead to, for a library that has to hold them all."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import inf
from typing import cast

import numpy as np

from viewstack import limits
from viewstack.errors import LimitError
from viewstack.expr.core import Atom, Dim, Symbol, interval
from viewstack.expr.guards import facts_from
from viewstack.expr.intervals import Interval, intersection
from viewstack.expr.walk import calls_in, ranges_over
from viewstack.graph.cases import USUAL, Case
from viewstack.graph.nodes import Graph
from viewstack.graph.requirements import requirements_of_symbols
from viewstack.graph.symbolic import cases_of, symbolic
from viewstack.loops.arithmetic import least
from viewstack.lowering.size_classes import Variant, class_of, classing_of
from viewstack.lowering.solving import LARGE, sizes_near, small_sizes, values_at, within_bounds
from viewstack.views.stack import Stack


def usual_variants(graph: Graph, conditions: Stack) -> list[Variant]:
    """`conditions` has the dims and the guards. A choice of classes is left out only if intervals rule it out."""
    form, classing = symbolic(graph, USUAL), classing_of(graph)
    if form is None:
        return []
    requirements, counted = [*requirements_of_symbols(conditions), *form.requirements], list(classing.counted.values())
    spans: list[Interval] = list(zip([-inf, *(end + 1 for end in classing.ends)], [*classing.ends, inf], strict=True))
    dims = [symbol for symbol in conditions.symbols if symbol.name in classing.counted]
    calls, found = calls_in([*requirements, *counted]), dict[Variant, None]()
    for box in product(*([intersection(span, symbol.range) for span in spans] for symbol in dims)):
        if any(low > high for low, high in box):
            continue
        ranges = ranges_over(dict[Atom, Interval](zip(dims, box, strict=True)), calls)
        if all(interval(requirement, ranges)[1] >= 0 for requirement in requirements):
            # Within a box, the sizes that count all rise together, so they are all least or all greatest.
            for sizes in zip(*(interval(size, ranges) for size in counted), strict=True) if counted else [()]:
                classes = (class_of(cast(int, size), classing.classes) for size in sizes)
                found[Variant(USUAL, tuple(zip(classing.counted, classes, strict=True)))] = None
    return list(found)


def other_variants(graph: Graph, conditions: Stack) -> list[Variant]:
    """One for each case that a search finds sizes for. Those that fold a boundary come last."""
    cases, facts = cases_of(graph), facts_from(conditions.guards)
    tests = [extent - 1 for extent in cases.extents if not facts.proves(extent - 1)]
    if slacks := [slack for slack in cases.slacks if not facts.proves(slack)]:
        tests.append(least(*slacks))
    if not tests:
        return []
    given, found = requirements_of_symbols(conditions), dict[Case, None]()
    # Most cases are among small sizes, where too many are counted at once.
    outcomes = np.array(values_at(tests, small_sizes(conditions.symbols, given))) >= 0
    _check_count(np.unique(np.packbits(outcomes, axis=0), axis=1).shape[1])
    large = {symbol: within_bounds(symbol, LARGE) for symbol in conditions.symbols}
    for sizes in _each_outcome(tests, given, large):
        found[cases.at({symbol.name: size for symbol, size in sizes.items()})] = None
        _check_count(len(found))
    found.pop(USUAL, None)
    return [classing_of(graph).at({}, case) for case in sorted(found, key=lambda case: case.is_short)]


def _check_count(cases: int) -> None:
    if cases > limits.BUILT_CASES:
        raise LimitError(
            f"parts of the program can be empty in more than {limits.BUILT_CASES} ways, each of which needs code of its"
            " own: give its dims a min at which no slice is empty"
        )


def _each_outcome(tests: Sequence[Dim], given: list[Dim], near: dict[Symbol, int]) -> Iterator[dict[Symbol, int]]:
    """Sizes that meet what is given, for each way in which the tests can come out."""
    sizes = sizes_near(near, given)
    if sizes is None:
        return
    yield sizes
    as_found = [test if value >= 0 else -1 - test for test, value in zip(tests, values_at(tests, sizes), strict=True)]
    for number, outcome in enumerate(as_found):
        yield from _each_outcome(tests[number + 1 :], [*given, *as_found[:number], -1 - outcome], sizes)
