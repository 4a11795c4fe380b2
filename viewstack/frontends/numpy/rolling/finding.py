"""Finding the stretches of a trace in which each step does what the one a period before it did.

Two such steps have one pattern and as many readers. Each read takes the same value from before the stretch, or a
constant, or the value that is itself a period later.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from viewstack.expr.core import product
from viewstack.expr.walk import typical
from viewstack.frontends.numpy.rolling.variations import Variation, even_count, grid_of
from viewstack.frontends.numpy.steps import Form, Step
from viewstack.graph.dtypes import Array
from viewstack.graph.fusion.operands import is_elementwise, is_in_order

# Fewer steps are quick to compile as they are, and fuse. So do more, if a cell needs only itself of the turn before.
_FEW_STEPS, _FEW_POINTWISE_STEPS = 128, 1024
_FEWEST_TURNS, _MOST_PERIODS, _MOST_AGE = 3, 12, 8
# Where a loop carries more bytes, a turn takes several periods, so that a tile goes through them while it is cached.
_CACHED_BYTES, _STEPS_IN_A_TURN, _MOST_PERIODS_IN_A_TURN = 2**21, 64, 16
# Rows that are not evenly spaced are copied before the loop.
_MOST_COPIED_CELLS = 2**24
_SAME, _LATER, _CONSTANT = 1, 2, 4


class Stretch(NamedTuple):
    """Positions in the list of steps."""

    start: int
    period: int
    turns: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.turns

    @property
    def saving(self) -> int:
        return self.period * (self.turns - 1)


def find_stretches(
    values: Sequence[int], steps: Sequence[Step], constants: Container[int], variation: Callable[[Form], Variation]
) -> list[Stretch]:
    """Those of the period whose longest stretch saves most. `values` are what the steps write."""
    if len(steps) <= _FEW_STEPS:
        return []
    trace = _Trace(values, steps, constants, variation)
    best, most = list[Stretch](), 0
    for period in trace.likely_periods():
        found = list(trace.stretches(period, most))
        if found and (saving := max(stretch.saving for stretch in found)) > most:
            best, most = found, saving
    return [trace.with_longer_turns(stretch) for stretch in best]


def _numbered(keys: Iterable[Any]) -> Array:
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def _runs(holds: Array) -> list[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(holds, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


class _Trace:
    """The steps as arrays. A source is the position of its step, or is negative if it comes from before them all."""

    def __init__(
        self,
        values: Sequence[int],
        steps: Sequence[Step],
        constants: Container[int],
        variation: Callable[[Form], Variation],
    ) -> None:
        self._steps, self._variation = steps, variation
        positions = {value: position for position, value in enumerate(values)}
        forms = list(dict.fromkeys(step.form for step in steps))
        patterns = dict(zip(forms, _numbered(variation(form).pattern for form in forms).tolist(), strict=True))
        sources = [source for step in steps for source in step.sources]
        readers = Counter(sources)
        self._tokens = _numbered(
            (patterns[step.form], readers[value]) for value, step in zip(values, steps, strict=True)
        )
        self._reader_counts = np.array([readers[value] for value in values])
        counts = [len(step.sources) for step in steps]
        self._first_reads = np.cumsum([0, *counts])
        self._readers = np.repeat(np.arange(len(steps)), counts)
        self._sources = np.array([positions.get(source, ~source) for source in sources], np.int64)
        self._offsets = _numbered(offset for step in steps for offset in variation(step.form).offsets)
        # The weights of a product stay apart, since each is packed.
        self._is_constant = np.array(
            [source in constants and not step.form.nodes[0].multiplies for step in steps for source in step.sources],
            bool,
        )
        self._exact_tokens = _numbered(
            (step.form, *[source for source in step.sources if source not in positions]) for step in steps
        )

    def likely_periods(self) -> list[int]:
        """The distances between like steps that cover most of the trace."""
        covered = Counter[int]()
        for tokens in (self._tokens, self._exact_tokens):
            order = np.argsort(tokens, kind="stable")
            gaps, counts = np.unique(np.diff(order)[np.diff(tokens[order]) == 0], return_counts=True)
            covered |= Counter(dict(zip(gaps.tolist(), (gaps * counts).tolist(), strict=True)))
        fitting = [gap for gap, _ in covered.most_common() if gap * _FEWEST_TURNS <= len(self._steps)]
        likely = fitting[:_MOST_PERIODS]
        return sorted({*likely, *(2 * gap for gap in likely[:2])})

    def stretches(self, period: int, least_saving: int) -> Iterator[Stretch]:
        repeats = np.zeros(len(self._steps), bool)
        repeats[period:] = self._tokens[period:] == self._tokens[:-period]
        if not any(stop - start > least_saving for start, stop in _runs(repeats)):
            return
        kinds = self._compare_reads(repeats, period)
        free = 0
        for first, stop in _runs(repeats):
            start = max(first - period, free)
            while stop - start > max(_FEW_STEPS, _FEWEST_TURNS * period - 1):
                stretch = self._longest_from(start, stop, period, kinds)
                if self._is_worth_a_loop(stretch):
                    yield stretch
                    free = stretch.stop
                start = max(stretch.stop, start + period)

    def _compare_reads(self, repeats: Array, period: int) -> Array:
        """How each read may follow from the one a period earlier. A step with one that cannot no longer `repeats`."""
        reads = np.flatnonzero(repeats[self._readers])
        steps, sources = self._readers[reads], self._sources
        earlier = reads - self._first_reads[steps] + self._first_reads[steps - period]
        is_aligned = self._offsets[reads] == self._offsets[earlier]
        is_recent = (sources[earlier] >= 0) & (steps - sources[reads] <= _MOST_AGE * period)
        kinds = np.full(len(sources), _SAME | _LATER | _CONSTANT)
        kinds[reads] = (
            _SAME * (sources[reads] == sources[earlier])
            + _LATER * (is_aligned & is_recent & (sources[reads] - sources[earlier] == period))
            + _CONSTANT * (is_aligned & self._is_constant[reads] & self._is_constant[earlier])
        )
        repeats[steps[kinds[reads] == 0]] = False
        return kinds

    def _reads_in(self, start: int, stop: int) -> slice:
        return slice(self._first_reads[start], self._first_reads[stop])

    def _longest_from(self, start: int, stop: int, period: int, kinds: Array) -> Stretch:
        """It starts in the first period. It has no turns if that period does not fit."""
        start += self._cheapest_cut(start + period, period)[0]
        turns = (stop - start) // period
        later = kinds[self._reads_in(start + period, start + turns * period)].reshape(turns - 1, -1)
        shared = np.bitwise_and.accumulate(later)
        turns = 1 + int(shared.all(axis=1).sum())
        sources = self._sources[self._reads_in(start, start + period)]
        if (sources[shared[0] & _SAME != 0] >= start).any():
            return Stretch(start, period, 0)
        for source in set(sources[(shared[0] == _LATER) & (sources < start)].tolist()):
            versions = [self._steps[position].form for position in range(source, start + period, period)]
            if len({(form.dtype, form.shape) for form in versions}) > 1:
                return Stretch(start, period, 0)
        return Stretch(start, period, self._turns_on_a_grid(Stretch(start, period, turns)))

    def _turns_on_a_grid(self, stretch: Stretch) -> int:
        """All of them, or else those in which each view that slides does so evenly."""
        start, period, turns = stretch
        offsets = self._offsets[self._reads_in(start, stretch.stop)].reshape(turns, -1)
        on_a_grid, evenly = True, turns
        for read in np.flatnonzero((offsets != offsets[0]).any(axis=0)) + self._first_reads[start]:
            position = int(self._readers[read])
            number, forms = (
                read - self._first_reads[position],
                [step.form for step in self._steps[position : stretch.stop : period]],
            )
            starts = [self._variation(form).offsets[number] for form in forms]
            evenly = min(evenly, even_count(starts))
            moving = (axis.size for axis in forms[0].reads[number].view.levels[0].axes if axis.stride != 0)
            is_small = turns * typical(product(moving)) <= _MOST_COPIED_CELLS
            on_a_grid = on_a_grid and (even_count(starts) == turns or (is_small and grid_of(starts) is not None))
        return turns if on_a_grid else evenly

    def _cheapest_cut(self, start: int, period: int) -> tuple[int, int]:
        """The place in a period at which a turn would store the fewest bytes for later ones, and those bytes."""
        reads, last_reader = self._reads_in(start, start + period), dict[int, int]()
        earlier = self._sources[self._reads_in(start - period, start)].tolist()
        for reader, source, before in zip(
            self._readers[reads].tolist(), self._sources[reads].tolist(), earlier, strict=True
        ):
            if before >= 0 and source - before == period:
                turn = (source - start) // period
                position = source - turn * period
                last_reader[position] = max(last_reader.get(position, 0), reader - turn * period)
        changes = np.zeros(3 * period, np.int64)
        for position, reader in last_reader.items():
            form = self._steps[position].form
            size = typical(product(form.shape)) * form.dtype.itemsize
            changes[position - start + 1] += size
            changes[min(reader, position + period) - start + 1] -= size
        live = changes.cumsum().reshape(-1, period).sum(axis=0)
        return int(live.argmin()), int(live.min())

    def _is_worth_a_loop(self, stretch: Stretch) -> bool:
        count = stretch.stop - stretch.start
        if stretch.turns < _FEWEST_TURNS or count <= _FEW_STEPS:
            return False
        return count > _FEW_POINTWISE_STEPS or not self._is_pointwise(stretch)

    def _is_pointwise(self, stretch: Stretch) -> bool:
        """Whether a turn is all elementwise, and only the next turn reads it, at the same cells."""
        start, stop = stretch.stop - stretch.period, stretch.stop
        if self._reader_counts[start:stop].sum() > (self._sources[self._reads_in(start, stop)] >= stretch.start).sum():
            return False
        for position in range(start, stop):
            form, sources = self._steps[position].form, self._sources[self._reads_in(position, position + 1)]
            if len(form.nodes) > 1 or not is_elementwise(form.nodes[0]):
                return False
            for read, source in zip(form.reads, sources, strict=True):
                if source >= stretch.start and self._steps[source].form.shape and not is_in_order(read.view):
                    return False
        return True

    def with_longer_turns(self, stretch: Stretch) -> Stretch:
        start, period, turns = stretch
        periods = min(_STEPS_IN_A_TURN // period, _MOST_PERIODS_IN_A_TURN, turns // _FEWEST_TURNS)
        if periods < 2 or self._cheapest_cut(start + period, period)[1] < _CACHED_BYTES:
            return stretch
        longer = Stretch(start, periods * period, turns // periods)
        return longer if self._turns_on_a_grid(longer) == longer.turns else stretch
