"""A nest's loops in groups, each of which a kernel counts through with one index."""

from collections.abc import Mapping, Sequence
from itertools import chain
from math import prod
from typing import NamedTuple

from viewstack.backends.triton.access_map import AccessMap
from viewstack.backends.triton.nest import Nest
from viewstack.expr.core import Atom, Dim, Symbol, call, index_variable
from viewstack.expr.walk import Substitution
from viewstack.graph.layout import Layout, Vector
from viewstack.views.index.indexing import Access


class Group(NamedTuple):
    """`variables` go from the outermost in. One group is `batched`: it counts through the batch too, outermost."""

    name: str
    variables: tuple[Symbol, ...]
    inner: int
    batched: bool

    @property
    def total(self) -> str:
        """As the kernel computes it."""
        return f"batch * {self.inner}" if self.batched else str(self.inner)

    def size(self, batch: int) -> int:
        return self.inner * (batch if self.batched else 1)


class Pointer(NamedTuple):
    """What an array is read or written at. `step` is its stride along the batch, if it has one."""

    access: Access
    step: int | None


class Grouping:
    """The outermost loop of the label `lead` is the batch. Its extent and strides are left out of the expressions,
    to be the kernel's arguments, so that a new batch size gives the same source.
    """

    def __init__(self, nest: Nest, members: Mapping[str, Sequence[int]], lead: int | None, distance: Vector) -> None:
        """`members` are the labels of each group. Its innermost loops are those with the least `distance`."""
        self._lead = lead
        outermost = nest.loops([] if lead is None else [lead])[:1]
        free = outermost and not any(
            outermost[0] in access_map.coupled for access_map in (nest.target, *chain(*nest.reads))
        )
        self._batch_loop = outermost[0] if free else None
        self.batch = 1 if self._batch_loop is None else nest.extents[self._batch_loop]
        self._renamed: list[Dim] = [0] * len(nest.extents)
        self.groups: dict[str, Group] = {}
        for name, labels in members.items():
            loops = sorted((k for k in nest.loops(labels) if k != self._batch_loop), key=lambda k: -abs(distance[k]))
            variables = tuple(index_variable(f"{name}{j}", nest.extents[k]) for j, k in enumerate(loops))
            for loop, variable in zip(loops, variables, strict=True):
                self._renamed[loop] = variable.expr
            self.groups[name] = Group(name, variables, prod(nest.extents[k] for k in loops), lead in labels)

    def pointer(self, access_map: AccessMap, labels: Sequence[int], layout: Layout | None) -> Pointer:
        known: dict[Atom, Dim] = dict(zip(access_map.variables, self._renamed, strict=True))
        rename = Substitution(known, call)
        access = Access(rename(access_map.access.offset), tuple(map(rename, access_map.access.conditions)))
        return Pointer(access, self._step(access_map.steps, labels, layout))

    def _step(self, steps: Vector, labels: Sequence[int], layout: Layout | None) -> int | None:
        if self._lead not in labels:
            return None
        if self._batch_loop is not None:
            return steps[self._batch_loop]
        # Any stride serves a batch of one. Triton specializes on its alignment, so take that of a larger batch.
        return 0 if layout is None else layout.reach()[1]
