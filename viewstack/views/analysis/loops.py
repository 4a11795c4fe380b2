"""The loops over which several stacks of one shape have the fewest divisions."""

from collections.abc import Sequence
from functools import partial

from viewstack import limits
from viewstack.errors import ShapeError
from viewstack.expr.core import Dim, product
from viewstack.expr.equalities import equalities_of
from viewstack.expr.facts import Facts
from viewstack.expr.guards import is_zero
from viewstack.expr.polynomial import affine_parts
from viewstack.expr.text import show_comparison, show_shape
from viewstack.views.analysis import merging
from viewstack.views.analysis.reading import best_read, cost_of
from viewstack.views.analysis.reduction import reduced, restored
from viewstack.views.draft import Draft, build
from viewstack.views.index.indexing import Access
from viewstack.views.index.polish import standing_facts
from viewstack.views.index.splitting import Loop, is_one_run, slopes_of, split_stacks
from viewstack.views.movement.reshape import regroup
from viewstack.views.stack import Shape, Stack

# A join can bring a split to light, and that another join.
_ROUNDS = 4


def together(stacks: Sequence[Stack]) -> list[Stack]:
    """The stacks with the symbols and guards of them all, and in the first one's shape, which they must have."""
    limits.check(len(stacks), limits.NEST_VIEWS, "the number of views that are indexed together")

    def meet(draft: Draft) -> None:
        for stack in stacks:
            draft.adopt(stack.symbols)
            for guard in stack.guards:
                if not draft.holds(guard.value, guard.relation):
                    raise ShapeError(f"one view needs {show_comparison(*guard)}, and another rules that out")

    common = build("index views together with", stacks[0], meet)
    facts, shape = standing_facts(common), common.shape
    for own in (stack.shape for stack in stacks):
        if len(own) != len(shape) or not all(is_zero(a - b, facts) for a, b in zip(own, shape, strict=True)):
            raise ShapeError(f"the views must have one shape, not {show_shape(shape)} and {show_shape(own)}")
    return [Stack(restored(stack.levels, (), shape), stack.source, common.symbols, common.guards) for stack in stacks]


def in_loops(given: Sequence[Stack]) -> list[Stack]:
    """Stacks from `together`, reshaped to have the fewest divisions, and then the fewest axes: at least one."""
    stacks = [reduced(merging.simplify(stack)) for stack in given]
    shape = stacks[0].shape
    stacks = [_reshaped(stack, _without_units(shape)) for stack in stacks]
    tried = {stacks[0].shape: stacks}
    for _ in range(_ROUNDS):
        loops, reads = split_stacks(stacks)
        for shape in (_without_units([loop.extent for loop in loops]), _joined(loops, reads, stacks[0])):
            if shape not in tried:
                tried[shape] = [_reshaped(stack, shape) for stack in stacks]
        if shape == stacks[0].shape:
            break
        stacks = tried[shape]
    best = min(tried.values(), key=lambda own: (cost_of(map(best_read, own))[0], len(own[0].shape)))
    # Users see their own dims and guards.
    shape = tuple(map(equalities_of(given[0].guards).restored, best[0].shape))
    pairs = zip(best, given, strict=True)
    return [own._replace(levels=restored(found.levels, own.guards, shape)) for found, own in pairs]


def _without_units(shape: Sequence[Dim]) -> Shape:
    return tuple(size for size in shape if size != 1) or (1,)


def _reshaped(stack: Stack, shape: Shape) -> Stack:
    return merging.simplify(build("reshape", stack, regroup, 0, len(stack.shape), shape))


def _joined(loops: Sequence[Loop], reads: Sequence[Access], stack: Stack) -> Shape:
    """The extents, with neighbours joined where every read steps through them as through one."""
    groups: list[list[Dim]] = []
    joins = partial(_can_join, reads=reads, facts=standing_facts(stack))
    for k, loop in enumerate(loops):
        if not k or not joins(loops[k - 1], loop):
            groups.append([])
        groups[-1].append(loop.extent)
    return _without_units([product(group) for group in groups])


def _can_join(outer: Loop, inner: Loop, reads: Sequence[Access], facts: Facts) -> bool:
    def is_pad(condition: Dim) -> bool:
        """Whole rows of padding are a pad of the joined loop too."""
        parts = affine_parts(condition)
        return parts is not None and list(parts[0]) == [outer.variable] and facts.proves(inner.extent - 1)

    for offset, conditions in reads:
        read = Access(offset, tuple(condition for condition in conditions if not is_pad(condition)))
        above, below = slopes_of(read, [outer.variable, inner.variable])
        if not is_one_run(above, below, inner.extent):
            return False
    return True
