"""A search for sizes that meet some requirements, near those that are wanted."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import lcm

import numpy as np

from viewstack.expr.core import Atom, Dim, Symbol
from viewstack.expr.walk import OPERATORS, calls_in, evaluate, symbols_in
from viewstack.graph.dtypes import Array

# A size that is neither small nor special, for a search to start from.
LARGE = 1024
# Sizes are tried this far around each likely one, and up to this many bits. A grid has about this many points.
_REACH, _BITS, _GRID_POINTS = 64, 44, 2**16
_ON_ARRAYS = OPERATORS | {
    "//": lambda a, b: a // np.maximum(b, 1),
    "%": lambda a, b: a % np.maximum(b, 1),
    "min": np.minimum,
    "max": np.maximum,
    "^": lambda a, b: np.bitwise_xor(np.int64(a), np.int64(b)),
}


def sizes_near(wanted: Mapping[Symbol, int], requirements: Sequence[Dim]) -> dict[Symbol, int] | None:
    """None if the search fails, which does not show that there are none."""
    found = _by_steps(wanted, requirements)
    if found is None and wanted:
        grid = small_sizes(list(wanted), requirements)
        if len(grid[next(iter(grid))]):
            return {name: int(sizes[-1]) for name, sizes in grid.items()}
        return _by_steps({name: within_bounds(name, LARGE) for name in wanted}, requirements)
    return found


def small_sizes(names: Sequence[Symbol], requirements: Sequence[Dim]) -> dict[Symbol, Array]:
    """The points that meet the requirements, of a grid that starts at the least size of each dim."""
    side, numbers = int(_GRID_POINTS ** (1 / len(names))), np.arange(_GRID_POINTS)
    points = np.array([numbers // side**axis % side for axis in range(len(names))])[:, : side ** len(names)]
    points = points * [[name.multiple_of] for name in names] + [[within_bounds(name, 0)] for name in names]
    # The last requirements are the likeliest to leave few.
    for requirement in reversed(requirements):
        if points.size:
            points = points[:, values_at([requirement], dict(zip(names, points, strict=True)))[0] >= 0]
    return dict(zip(names, points, strict=True))


def within_bounds(name: Symbol, size: int) -> int:
    """The nearest that its declaration allows."""
    size = int(max(min(size, name.range[1]), name.range[0]))
    return size - size % name.multiple_of


def values_at(dims: Sequence[Dim], sizes: Mapping[Symbol, int | Array]) -> list[Array]:
    """In floats, which cannot overflow. Each has the shape of the arrays among the sizes."""
    known: dict[Atom, Array] = {name: np.asarray(size, np.float64) for name, size in sizes.items()}
    shape = max((size.shape for size in known.values()), default=())
    with np.errstate(all="ignore"):
        return [np.broadcast_to(np.float64(value), shape) for value in evaluate(dims, known, _ON_ARRAYS)]


def _by_steps(wanted: Mapping[Symbol, int], requirements: Sequence[Dim]) -> dict[Symbol, int] | None:
    """Each step moves one size, to mend the first requirement that is broken."""
    sizes, moved = dict(wanted), set[Symbol]()
    for _ in range(2 * len(sizes) + 1):
        broken = [dim for dim, value in zip(requirements, values_at(requirements, sizes), strict=True) if value < 0]
        if not broken:
            return sizes
        moves = [(_best_move(name, sizes, broken[0], requirements), name) for name in symbols_in(broken[:1])]
        ranked = [((name in moved, *move), name) for move, name in moves if move is not None]
        if not ranked:
            return None
        (*_, size), name = min(ranked, key=lambda entry: entry[0])
        sizes[name] = size
        moved.add(name)
    return None


def _best_move(
    name: Symbol, sizes: Mapping[Symbol, int], mended: Dim, requirements: Sequence[Dim]
) -> tuple[int, int, int] | None:
    """How many requirements it leaves broken, how far it goes, and the new size."""

    def is_mended(tried: Array) -> Array:
        return values_at([mended], {**sizes, name: tried})[0] >= 0

    rough = np.unique([0, sizes[name], *2 ** np.arange(_BITS)])
    likely = np.array([0, sizes[name], *_turning_points(rough, is_mended)])
    likely = np.concatenate([likely, *_ends_of_periods(name, sizes, likely, requirements)])
    tried = np.unique(np.append(np.unique(likely)[:, None] + np.arange(-_REACH, _REACH + 1), rough))
    tried = tried[is_mended(tried)]
    if not tried.size:
        return None
    broken = np.sum(np.array(values_at(requirements, {**sizes, name: tried})) < 0, axis=0)
    distances = np.abs(tried - sizes[name])
    best = np.lexsort((distances, broken))[0]
    return int(broken[best]), int(distances[best]), int(tried[best])


def _turning_points(sizes: Array, holds: Callable[[Array], Array]) -> Array:
    """By bisection, between each two neighbours at which the test comes out differently."""
    outcomes = holds(sizes)
    (turns,) = np.nonzero(outcomes[1:] != outcomes[:-1])
    low, high = sizes[turns], sizes[turns + 1]
    while (high - low > _REACH).any():
        middle = (low + high) // 2
        is_as_low = holds(middle) == outcomes[turns]
        low, high = np.where(is_as_low, middle, low), np.where(is_as_low, high, middle)
    return low


def _ends_of_periods(
    name: Symbol, sizes: Mapping[Symbol, int], near: Array, requirements: Sequence[Dim]
) -> Iterator[Array]:
    """On both sides of the sizes that they are `near`: those at which a division is exact, or all of them are."""
    divisions = [atom for atom in calls_in(requirements) if atom.op in ("//", "%") and name in symbols_in([atom.expr])]
    steps, common = np.arange(3)[:, None], 1
    for division in divisions:
        # A numerator may itself be a quotient, so its slope is taken over a long way.
        values, divisors = values_at(division.children, {**sizes, name: np.append(near, [2**_BITS, 2 ** (_BITS - 1)])})
        slope, divisor = (values[-2] - values[-1]) / 2 ** (_BITS - 1), min(max(divisors[1], 1), 2**_BITS)
        if 2**-_BITS < abs(slope) < 2**_BITS:
            exact = near + (steps * divisor - values[:-2] % divisor) / slope
            yield np.clip(np.nan_to_num(exact), 0, 2**_BITS).astype(np.int64).ravel()
            common = min(lcm(common, max(round(divisor / abs(slope)), 1)), 2**_BITS)
    yield ((near // common + steps) * common).ravel()
