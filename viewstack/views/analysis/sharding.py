"""Cutting a concrete view into parts, each over just the box of the source that it reads."""

from collections.abc import Iterator
from itertools import pairwise, product
from math import prod
from typing import cast

from viewstack import limits
from viewstack.errors import ShapeError
from viewstack.expr.declare import as_int
from viewstack.views import construct
from viewstack.views.analysis import merging
from viewstack.views.analysis.footprint import Footprint, Ranges
from viewstack.views.arguments import distinct_axes, one_each
from viewstack.views.draft import Draft, build
from viewstack.views.movement import compose, slicing
from viewstack.views.stack import Axis, Level, Stack, canonical_levels

Slices = tuple[slice, ...]


def shard(stack: Stack, parts: object, axis: object) -> Iterator[tuple[Stack, Slices, Slices]]:
    """Each part's stack, source and target."""
    shape, axes = cast(tuple[int, ...], stack.shape), distinct_axes(axis, len(stack.shape))
    counts = [as_int(count, "parts") for count in one_each(parts, len(axes), "parts")]
    if min(counts, default=1) < 1:
        raise ShapeError(f"parts must be at least 1, not {min(counts)}")
    limits.check(prod(counts), limits.SHARDS, "the number of shards")
    footprint = Footprint(stack)
    for chosen in product(*(even_ranges(shape[k], count) for k, count in zip(axes, counts, strict=True))):
        target = tuple(dict(zip(axes, chosen, strict=True)).get(k, (0, size)) for k, size in enumerate(shape))
        source = footprint.of(target)
        yield over_box(stack, target, source), as_slices(source or ((0, 0),) * len(stack.source)), as_slices(target)


def even_ranges(size: int, parts: int) -> list[tuple[int, int]]:
    """As `numpy.array_split` cuts: the longer ones first."""
    length, longer = divmod(size, parts)
    return list(pairwise(k * length + min(k, longer) for k in range(parts + 1)))


def as_slices(box: Ranges) -> Slices:
    return tuple(slice(start, stop) for start, stop in box)


def shrunk(stack: Stack, target: Ranges) -> Stack:
    return build("cut", stack, slicing.shrink, target)


def over_box(stack: Stack, target: Ranges, source: Ranges | None) -> Stack:
    """The `target` of a stack, over a `source` that holds all it reads. With None it reads nothing, of an empty box."""
    part = shrunk(stack, target)
    if source is None:
        blank = [Level((Axis(1, 0, 1, 0),)), Level(tuple(Axis(size, 0) for size in part.shape))]
        return Stack(canonical_levels(blank), (0,) * len(stack.source))

    def fill(draft: Draft) -> None:
        construct.cover(draft, tuple(stop - start for start, stop in source))
        slicing.pad(draft, [(start, size - stop) for (start, stop), size in zip(source, stack.source, strict=True)])
        compose.then(draft, part)

    return merging.simplify(build("cut", None, fill))
