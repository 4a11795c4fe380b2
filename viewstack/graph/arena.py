"""Placing a graph's intermediate values in one block of memory, which those that are no longer read give back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

from viewstack.expr.core import Dim, call, terms_of

_ALIGNMENT = 256


class Arena(NamedTuple):
    """In bytes: where each intermediate starts, and the size of the whole."""

    offsets: dict[int, int]
    size: int


def place_values(uses: Sequence[Sequence[int | None]], sizes: Mapping[int, int]) -> Arena:
    """`uses` has the values of each step. One with a size takes the first gap that holds it, up to its last use."""
    last_use = {value: position for position, values in enumerate(uses) for value in values}
    offsets: dict[int, int] = {}
    live: list[tuple[int, int, int]] = []
    size = 0
    for position, value in ((position, value) for position, values in enumerate(uses) for value in values):
        if value is None or value in offsets or value not in sizes:
            continue
        length = sizes[value] + -sizes[value] % _ALIGNMENT
        live, start = sorted(entry for entry in live if entry[2] >= position), 0
        for begin, end, _ in live:
            if begin - start >= length:
                break
            start = max(start, end)
        live.append((start, start + length, last_use[value]))
        offsets[value], size = start, max(size, start + length)
    return Arena(offsets, size)


def stack_values(
    uses: Sequence[Sequence[int]], sizes: Mapping[int, Dim], typical: Callable[[Dim], int]
) -> tuple[dict[int, Dim], Dim]:
    """The same for symbolic sizes. Each value lies above those that it did at the typical ones, while both are live."""
    placed = place_values(uses, {value: typical(size) + 1 for value, size in sizes.items()}).offsets
    first_use = {value: position for position, values in reversed(list(enumerate(uses))) for value in values}
    last_use = {value: position for position, values in enumerate(uses) for value in values}
    offsets: dict[int, Dim] = {}
    ends: dict[int, Dim] = {}
    for value in sorted(placed, key=placed.__getitem__):
        below = (k for k in ends if first_use[k] <= last_use[value] and first_use[value] <= last_use[k])
        offsets[value] = _greatest(ends[k] for k in below)
        lines = sizes[value] + _ALIGNMENT - 1
        lines = lines // _ALIGNMENT if isinstance(lines, int) else call("//", lines, _ALIGNMENT)
        ends[value] = offsets[value] + lines * _ALIGNMENT
    return offsets, _greatest(ends.values())


def _greatest(ends: Iterable[Dim]) -> Dim:
    """Of sums whose atoms are never negative."""
    distinct = dict.fromkeys(ends)
    kept: list[Dim] = [max((end for end in distinct if isinstance(end, int)), default=0)]
    for end in (end for end in distinct if not isinstance(end, int)):
        if not any(_covers(other, end) for other in kept):
            kept = [*(other for other in kept if not _covers(end, other)), end]
    return reduce(partial(call, "max"), kept)


def _covers(larger: Dim, smaller: Dim) -> bool:
    return all(scale > 0 for scale in terms_of(larger - smaller).values())
