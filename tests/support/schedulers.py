"""Schedulers that tests pass in: one that draws every choice at random, and one that tells what the usual one chose."""

import itertools
import random
from math import prod

from viewstack.backends.cpu import target
from viewstack.lowering.schedule.schedule import Partitioning
from viewstack.lowering.schedule.scheduler import Scheduler
from viewstack.lowering.schedule.tiling import Tile
from viewstack.lowering.stages.stage import work_of


class Drawn(Scheduler):
    def __init__(self, seed):
        super().__init__(target.host().machine)
        self._rnd = random.Random(seed)

    def splits(self, stage, pipeline, hints):
        return not stage.formula.combine and self._rnd.random() < 0.3

    def best(self, options):
        return self._rnd.choice(options)

    def adjusted(self, stage, placement):
        if isinstance(placement, Partitioning):
            return placement._replace(period=self._rnd.choice([placement.period, 1, 2]))
        rnd, loops = self._rnd, range(len(stage.extents))
        if not loops or work_of(stage.formula).lane_bytes not in (1, 2, 4, 8) or rnd.random() < 0.5:
            return placement
        lanes = rnd.choice(loops)
        jammed = rnd.choice([None, *(loop for loop in range(stage.kept) if loop != lanes)])
        order = sorted(rnd.sample(loops, len(loops)), key=lambda k: (k >= stage.kept, k == lanes, k == jammed))
        pairs = [(a, b) for a, b in itertools.permutations(loops, 2) if (a < stage.kept) == (b < stage.kept)]
        return placement._replace(
            order=tuple(order),
            lanes=lanes,
            widths=rnd.choice([(2, 1), (4, 1), (8, 2, 1)]),
            jammed=jammed,
            copies=rnd.choice([2, 3]),
            unrolled=tuple(loop for loop in loops[stage.kept :][-1:] if loop != lanes and rnd.random() < 0.3),
            joins=tuple(rnd.sample(pairs, min(len(pairs), 2))),
        )

    def tile(self, fusion):
        rnd = self._rnd
        if fusion.tiled and rnd.random() < 0.2:
            return rnd.choice(fusion.tiled)
        lengths = [rnd.choice([size, rnd.randint(1, size), min(size, rnd.randint(1, 9))]) for size in fusion.shape]
        # Each tile may compute all that lies before it, so a large result must not have many.
        while prod(fusion.shape) > 300 * prod(lengths):
            axis = rnd.randrange(len(lengths))
            lengths[axis] = min(2 * lengths[axis], fusion.shape[axis])
        return Tile((*lengths[: fusion.cuttable], *fusion.shape[fusion.cuttable :]), 1e6)

    def borders(self, fusion):
        widths = [self._rnd.choice([0, 1, 2, 5]) if axis < fusion.cuttable else 0 for axis in range(len(fusion.shape))]
        return tuple(widths) if self._rnd.random() < 0.5 and sum(map(bool, widths)) < 4 else ()


class Recording(Scheduler):
    """`groups` has each group's stages, with numbers for dims, and the lengths of its tiles. `widths` has borders."""

    def __init__(self, machine=None):
        super().__init__(machine or target.host().machine)
        self.groups, self.widths = [], []

    def tile(self, fusion):
        found = super().tile(fusion)
        if isinstance(found, Tile):
            self.groups.append((fusion, found.lengths))
        return found

    def borders(self, fusion):
        self.widths.append(super().borders(fusion))
        return self.widths[-1]

    def steps(self, is_counted):
        """About those of some stages, in all their tiles."""
        return sum(
            prod(steps.extents) * prod(fusion.shape) / prod(lengths)
            for fusion, lengths in self.groups
            for stage, steps in zip(fusion.stages, fusion.regions(lengths).steps, strict=True)
            if is_counted(stage) and not steps.absent
        )


def count_tiles(group):
    fusion, lengths = group
    return prod(-(-size // length) for size, length in zip(fusion.shape, lengths, strict=True))
