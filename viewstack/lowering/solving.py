"""Sizes that meet some requirements, near those that are wanted. Each step moves one size, to mend one requirement."""

from collections.abc import Mapping, Sequence

import numpy as np

from viewstack.expr.core import Atom, Dim, Symbol, terms_of
from viewstack.expr.walk import OPERATORS, evaluate, symbols_in
from viewstack.graph.dtypes import Array

# A size is tried this far around 0, itself, and the constant of the requirement.
_REACH = 4096
_ON_ARRAYS = OPERATORS | {
    "//": lambda a, b: a // np.maximum(b, 1),
    "%": lambda a, b: a % np.maximum(b, 1),
    "min": np.minimum,
    "max": np.maximum,
    "^": lambda a, b: np.bitwise_xor(np.int64(a), np.int64(b)),
}


def sizes_near(wanted: Mapping[Symbol, int], requirements: Sequence[Dim]) -> dict[Symbol, int] | None:
    """None if the search fails, which does not show that there are none."""
    sizes, moved = dict(wanted), set[Symbol]()
    for _ in range(4 * len(sizes) + 1):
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


def values_at(dims: Sequence[Dim], sizes: Mapping[Symbol, int | Array]) -> list[Array]:
    """In floats, which cannot overflow."""
    known: dict[Atom, Array] = {name: np.asarray(size, np.float64) for name, size in sizes.items()}
    with np.errstate(all="ignore"):
        return evaluate(dims, known, _ON_ARRAYS)


def _best_move(
    name: Symbol, sizes: Mapping[Symbol, int], mended: Dim, requirements: Sequence[Dim]
) -> tuple[int, int, int] | None:
    """How many requirements it leaves broken, how far it goes, and the new size."""
    centres = np.array([0, sizes[name], min(abs(terms_of(mended).get((), 0)), 2**40)])
    tried = np.unique([*(centres[:, None] + np.arange(-_REACH, _REACH + 1)).ravel(), *2 ** np.arange(40)])
    (value,) = values_at([mended], {**sizes, name: tried})
    tried = tried[np.broadcast_to(value >= 0, tried.shape)]
    if not tried.size:
        return None
    broken = sum((value < 0 for value in values_at(requirements, {**sizes, name: tried})), np.zeros(tried.shape, int))
    distances = np.abs(tried - sizes[name])
    best = np.lexsort((distances, broken))[0]
    return int(broken[best]), int(distances[best]), int(tried[best])
