"""What one axis of the source reads, where that is `(Σ index·scale + offset) // divisor`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from viewstack import limits
from viewstack.expr.core import Dim, Symbol
from viewstack.expr.division import divide, over_one_divisor
from viewstack.expr.facts import Facts
from viewstack.expr.polynomial import affine_parts, exact_quotient
from viewstack.expr.public import UserDim, to_user
from viewstack.views.arguments import axis_number
from viewstack.views.draft import Draft
from viewstack.views.index.nesting import nesting_order
from viewstack.views.stack import Axis


@dataclass(frozen=True)
class AxisMap:
    """A source axis reads cell `(Σ index·scale + offset) // divisor`.

    `terms` has an `(output axis, scale)` for each index in the sum. `offset` and `divisor` count parts of a cell.

    >>> vs.View.contiguous(8).affine([(4, 3)], axis=0, offset=5, divisor=2).index().axis_maps()
    (AxisMap(terms=((0, 3),), offset=5, divisor=2),)
    """

    terms: tuple[tuple[int, UserDim], ...]
    offset: UserDim
    divisor: UserDim
    _disjoint: bool = field(default=False, compare=False, repr=False)
    _ndim: int = field(default=limits.RANK, compare=False, repr=False)

    @property
    def origin(self) -> UserDim:
        """The cell that index 0 reads: `offset // divisor`.

        >>> vs.AxisMap(terms=((0, 3),), offset=5, divisor=2).origin
        2
        """
        return self._divided()[0]

    @property
    def residue(self) -> UserDim:
        """How far into its cell index 0 is: `offset % divisor`.

        >>> vs.AxisMap(terms=((0, 3),), offset=5, divisor=2).residue
        1
        """
        return self._divided()[1]

    def step(self, axis: int) -> UserDim | None:
        """The cells that one step along the output's `axis` moves, or None if the divisor does not divide its scale.

        >>> vs.AxisMap(terms=((0, 6), (1, 1)), offset=0, divisor=2).step(0)
        3
        """
        draft, scale = Draft(), dict(self.terms).get(axis_number(axis, self._ndim), 0)
        step = exact_quotient(draft.dim(scale, "the scale"), draft.dim(self.divisor, "the divisor"))
        return None if step is None else to_user(step)

    def is_disjoint(self) -> bool:
        """True only where it is proved that no two indices of the terms read one cell.

        >>> vs.View.contiguous(8).window(2, axis=0, step=2).index().axis_maps()[0].is_disjoint()
        True
        """
        return self._disjoint

    def _divided(self) -> tuple[UserDim, ...]:
        draft = Draft()
        offset, divisor = draft.dim(self.offset, "the offset"), draft.dim(self.divisor, "the divisor")
        return tuple(map(to_user, divide(offset, divisor, draft.facts)))


def axis_map(coordinate: Dim, variables: Sequence[Symbol], facts: Facts) -> AxisMap | None:
    numerator, divisor = over_one_divisor(coordinate, facts)
    parts = affine_parts(numerator)
    if parts is None:
        return None
    scales, offset = parts
    terms = tuple((axis, to_user(scales[variable])) for axis, variable in enumerate(variables) if variable in scales)
    axes = [Axis(v.maximum - v.minimum + 1, scale) for v, scale in scales.items() if v.maximum is not None]
    disjoint = len(axes) == len(scales) and nesting_order(axes, facts, gap=divisor) is not None
    return AxisMap(terms, to_user(offset), to_user(divisor), disjoint, len(variables))
