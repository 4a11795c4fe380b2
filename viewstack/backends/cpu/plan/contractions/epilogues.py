"""An epilogue that the micro-kernel applies to its sums before it stores them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from viewstack.backends.cpu.plan.contractions.loop_mapping import Lanes
from viewstack.backends.cpu.plan.packing import Packer
from viewstack.backends.cpu.variants import POINTERS, Variant
from viewstack.graph.elementwise.expressions import TOTAL
from viewstack.graph.elementwise.terms import Expression

_MOST_EXTRAS = POINTERS - 4
# The kernel has a copy of the epilogue for each of about a hundred vectors.
_MOST_TERMS = 24


class KernelEpilogue(NamedTuple):
    """Its reads count the `extras`, which are read where they are."""

    expression: Expression
    extras: list[Packer]

    @classmethod
    def of(cls, epilogue: Expression, extras: Sequence[Packer]) -> "KernelEpilogue | None":
        used = [int(term.leaf) for term in epilogue if term.op == "read"]
        if len(used) > _MOST_EXTRAS or len(epilogue) > _MOST_TERMS or not all(extras[k].in_place for k in used):
            return None
        terms = (term._replace(leaf=used.index(int(term.leaf))) if term.op == "read" else term for term in epilogue)
        return cls(tuple(terms), [extras[k] for k in used])

    def within(self, variant: Variant, lanes: Lanes) -> tuple[Variant, Sequence[Packer]] | None:
        """The kernel for a tile with these lanes, unless an extra lies across them."""
        kinds: list[Literal["cell", "vector"]] = []
        for extra in self.extras:
            steps = [extra.access_map.steps[loop] for loop in lanes.loops]
            if any(steps) and steps != [lanes.sums.strides[loop] for loop in lanes.loops]:
                return None
            kinds.append("vector" if any(steps) else "cell")
        if self.expression != TOTAL and not variant.tall:
            return None
        return variant._replace(epilogue=self.expression, extras=tuple(kinds)), self.extras
