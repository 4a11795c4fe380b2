"""How many elements along an axis one aligned vector load can read."""

from collections.abc import Sequence
from math import prod
from typing import cast

from viewstack.errors import ShapeError
from viewstack.expr.core import Symbol, index_variable, is_parametric
from viewstack.expr.declare import as_int
from viewstack.expr.division import divide, floordiv
from viewstack.expr.facts import Facts
from viewstack.expr.guards import facts_from, is_zero
from viewstack.expr.polynomial import index_terms
from viewstack.expr.walk import calls_in, coupled_parts, variables_in
from viewstack.views.analysis import merging
from viewstack.views.analysis.reduction import reduced
from viewstack.views.arguments import axis_number
from viewstack.views.index.indexing import NOTHING, Access, access, as_indices, index_variables
from viewstack.views.stack import Stack


def vector_width(stack: Stack, axis: object, limit: object) -> int:
    number, most = axis_number(axis, len(stack.shape)), as_int(limit, "the limit")
    if most < 1:
        raise ShapeError(f"the limit must be at least 1, not {most}")
    stack, width = reduced(merging.simplify(stack)), 1
    # Half of an aligned group is an aligned group, so the first width that fails ends the search.
    while 2 * width <= min(most, 2**62) and _reads_vectors(stack, number, 2 * width):
        width *= 2
    return width


def _reads_vectors(stack: Stack, axis: int, width: int) -> bool:
    facts = facts_from(stack.guards, thorough=True)
    groups, spare = divide(stack.shape[axis], width, facts)
    if not is_zero(spare, facts):
        return False
    indices, lane = as_indices(index_variables(stack)), index_variable("lane", width)
    indices[axis] = lane.expr + width * as_indices([index_variable("group", groups)])[0]
    # `access` takes the conditions as facts. Those must not be used to show that all lanes agree on them.
    read = access(stack.levels, indices, inside := facts_from(stack.guards, thorough=True))
    if read == NOTHING:
        return True
    read = Access(read.offset - lane.expr, read.conditions)
    return _by_algebra(read, lane, facts, inside) or _by_listing(read, lane)


def _by_algebra(read: Access, lane: Symbol, facts: Facts, inside: Facts) -> bool:
    """`read` has the offset less the lane, which must be the same for all lanes."""
    width = cast(int, lane.maximum) + 1
    # A condition is negative exactly where its quotient is.
    tests = [floordiv(condition, width, facts) for condition in read.conditions]
    if any(lane in variables_in(value) for value in (read.offset, *tests)):
        return False
    return is_zero(divide(read.offset, width, inside)[1], inside)


def _by_listing(read: Access, lane: Symbol) -> bool:
    if any(map(is_parametric, (read.offset, *read.conditions))):
        return False
    import numpy as np

    from viewstack.expr.grid import CAP, evaluate_on_grid, exact_dtype, grid_of

    width, residue, fits = cast(int, lane.maximum) + 1, 0, True
    for part in coupled_parts(index_terms(read.offset), read.conditions):
        variables: Sequence[Symbol] = sorted(part.variables, key=lambda own: (own is not lane, own.name))
        # Two steps show all that a plain term of the offset does.
        plain = not part.conditions and not calls_in([part.offset])
        ranges = [range(2 if plain else cast(int, own.maximum) + 1) for own in variables]
        shape = tuple(map(len, ranges))
        if prod(shape) > CAP:
            fits = False
            continue
        points = grid_of(variables, ranges, exact_dtype([part.offset, *part.conditions]))
        real, (share,) = evaluate_on_grid([part.offset], part.conditions, points, shape)
        if not real.any():
            return True
        share = np.broadcast_to(share, shape)
        if lane in variables:
            fits = fits and (real == real[0]).all() and (share == share[0])[real].all()
        first, *others = np.unique(share[real] % width)
        residue, fits = residue + int(first), fits and not others
    return bool(fits) and residue % width == 0
