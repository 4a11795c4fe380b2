"""The plan for a nest that has more calls than a table holds, so that no plan grows with its arrays.

The nest is cut into pieces, each over just the bytes that it touches. Pieces that differ only in where those bytes
are share a plan, so a large image needs one for its inside and one for each edge and corner.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import Any, Protocol, TypeAlias

import numpy as np

from viewstack.backends.arrays import Constant, Input, array_of
from viewstack.backends.compiling import compiling
from viewstack.backends.cpu.plan.prepacking import kept
from viewstack.backends.cpu.runtime.memory import Memory
from viewstack.graph.dtypes import Array
from viewstack.graph.layout import Layout
from viewstack.lowering.nest import Nest, Stretch
from viewstack.lowering.tiling import Tiling, ceil_div

# A piece should fill this share of a table.
_SHARE = 1 / 6
# No loop is cut that is shorter than this, and no nest with fewer results.
_SHORTEST, _FEWEST_RESULTS = 4, 1024
_KEPT_PLANS, _KEPT_PIECES = 256, 2048
DEPTH_OF_A_PIECE = 2**18


class Plan(Protocol):
    def run(self, values: list[Any]) -> None:
        """`values` are what the node reads, as arrays or constants, and then what it writes."""


class TablePlan(Plan, Protocol):
    @property
    def tables(self) -> float:
        """Roughly how many tables its calls would fill, or 0 if one holds them."""


Planner: TypeAlias = Callable[[Nest, Sequence[Layout]], TablePlan]


def bounded(planner: Planner, nest: Nest, layouts: Sequence[Layout], loops: Sequence[int]) -> Plan:
    """The planner's plan, or one that cuts some of `loops` if that is too long."""
    plan, lengths = planner(nest, layouts), {loop: nest.extents[loop] for loop in loops}
    if not plan.tables or (cells := prod(lengths.values())) < _FEWEST_RESULTS:
        return plan
    # Rows of the result stay long.
    inner = min(loops, key=nest.target.distances.__getitem__)
    while prod(lengths.values()) * plan.tables > cells * _SHARE and max(lengths.values()) >= _SHORTEST:
        loop = max(loops, key=lambda k: (lengths[k] >= _SHORTEST) * lengths[k] / (4 if k == inner else 1))
        half = ceil_div(lengths[loop], 2)
        # A round length keeps vectors whole, and puts every piece at the same phase of a short period.
        lengths[loop] = half + -half % (48 if half > 192 else 12 if half > 48 else 2)
    return _Pieces(planner, nest, layouts, loops, lengths) if prod(lengths.values()) < cells else plan


def a_depth_at_a_time(planner: Planner, nest: Nest, layouts: Sequence[Layout], kept: Sequence[int]) -> Plan:
    """For a sum that is added to its target. The cuts change its rounding, so they do not depend on the plan."""
    depth = Tiling.runs(nest.extents, [k for k in range(len(nest.extents)) if k not in kept], DEPTH_OF_A_PIECE)
    if depth.count == 1:
        return bounded(planner, nest, layouts, kept)
    return _Pieces(planner, nest, layouts, kept, dict(zip(depth.loops, depth.lengths, strict=True)))


class _Pieces:
    """Each has these `lengths` of some loops, and is cut further along `loops` if it needs that."""

    def __init__(
        self, planner: Planner, nest: Nest, layouts: Sequence[Layout], loops: Sequence[int], lengths: Mapping[int, int]
    ) -> None:
        pieces = Tiling(nest.extents, range(len(nest.extents)), [lengths.get(k, n) for k, n in enumerate(nest.extents)])
        self._count = pieces.count
        self._piece = lru_cache(maxsize=_KEPT_PIECES)(lambda number: nest.piece(pieces[number], layouts))
        self._plan = lru_cache(maxsize=_KEPT_PLANS)(lambda own, spans: bounded(planner, own, spans, loops))

    def run(self, values: list[Any]) -> None:
        for number in range(self._count):
            with compiling():
                nest, stretches = self._piece(number)
                parts = list(map(_part, values, stretches))
                plan = self._plan(nest, tuple(Layout.of(array_of(part)) for part in parts))
            plan.run(parts)


def _part(value: Input, stretch: Stretch | None) -> Input:
    """An array whose two elements are the first and the last of the stretch. NumPy checks that both are in `value`."""
    if stretch is None:
        return value
    array, (first, last) = array_of(value), stretch
    part: Array = np.ndarray((2,), array.dtype, Memory.spanning(array).bytes, first, (last - first,))
    if not isinstance(value, Constant):
        return part
    parts: dict[Stretch, Constant] = kept(value, "parts", dict)
    return parts.setdefault(stretch, Constant(part))
