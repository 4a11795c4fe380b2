"""Choosing the launches. A value that is not stored is computed in the registers of the threads that read it."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, cast

from viewstack.graph.layout import Vector
from viewstack.lowering.gpu.kinds import (
    cells_of,
    depth_loops,
    in_memory_order,
    is_long,
    kept_loops,
    loops_of_axes,
    seen_through,
    sides_of,
    size_of,
    strides_of,
    work_for_a_result,
)
from viewstack.lowering.gpu.uses import Use, count_for, has_halo, is_of_the_result, result_use, uses_by
from viewstack.lowering.stages.stage import Form, Pipeline, Stage, Value

# In a thread's instructions: a load, and the time that memory takes for a byte.
_LOAD, _BYTE = 4, 10
# For one result. Triton's time grows faster than the code.
_MOST_LOADS, _MOST_WORK, _MOST_STAGES = 96, 4000, 32
# The results along a halo that a thread is supposed to take.
_JAMMED = 8
# Blocks take whole rows if there are so many blocks, or a block has no more than so many cells.
_MANY_BLOCKS, LONG_ROW = 128, 2**15
# For a product: if it has so many rows, or none is longer.
_MANY_QUERIES = 2048
# Where rows lie side by side in memory, a block takes so many.
_ADJACENT_ROWS = 16
# The most columns of a product's tile, and the greatest depth of a product that is computed inside another.
WIDEST = 256


# For each cell that a result uses, how many times a thread computes it.
_Uses: TypeAlias = dict[Use, float]


class Group(NamedTuple):
    """One launch, which stores the result of its last stage.

    The long reductions among the others have a result for each step of the loops `rows`, so a block takes whole rows.
    A result takes so much `work`, and makes so many `loads`. `halos` has the loops along which taps overlap, each with
    the loads that one more result along it adds.
    """

    values: tuple[Value, ...]
    stages: tuple[Stage, ...]
    rows: Vector | None = None
    loads: int = 1
    halos: tuple[tuple[int, int], ...] = ()
    work: int = 0

    @property
    def stored(self) -> list[int]:
        """The values that it reads, and then the one that it writes."""
        inlined = {stage.result for stage in self.stages}
        sources = dict.fromkeys(source for stage in self.stages for source in stage.sources if source not in inlined)
        return [*sources, self.stages[-1].result]

    @property
    def values_as_read(self) -> list[Value]:
        return seen_through(self.stages, self.values, {stage.result for stage in self.stages[:-1]})


class _Draft:
    """A group so far, with its `uses` of the values that it would load."""

    def __init__(self, root: Stage, values: Sequence[Value]) -> None:
        self.root, self.stages, self.work = root, list[Stage](), 0
        self.rows: Vector | None = None
        self.uses: dict[int, _Uses] = {}
        self.inner = in_memory_order(kept_loops(root), strides_of(root, root.write, values))[-1:]
        self.add(root, {result_use(root): 1})

    def add(self, stage: Stage, steps: _Uses) -> None:
        self.uses = self.uses_with(stage, steps)
        self.stages.append(stage)
        self.work += len(steps) * work_for_a_result(stage)

    def uses_with(self, stage: Stage, steps: _Uses) -> dict[int, _Uses]:
        """If it also computed a stage at these steps."""
        found = {value: own for value, own in self.uses.items() if value != stage.result}
        found |= {value: dict(found.get(value, {})) for value in stage.sources}
        sides, turns = sides_of(stage), size_of(stage, depth_loops(stage)) if is_long(stage) else 1
        for use, times in steps.items():
            for position, value, cell in uses_by(stage, len(self.stages) + 1, use):
                count = times * (turns if position < len(stage.formula.operands) else 1)
                if sides and position < 2:
                    # One tile of an operand serves a whole tile of the other side.
                    count /= min(size_of(stage, sides[2 - position]), WIDEST)
                found[value][cell] = max(found[value].get(cell, 0), count)
        return found

    def evaluations(self, uses: _Uses) -> float:
        """Of the whole launch, if each thread takes several results along the best loop."""
        share = 1.0
        if len(uses) > 1 and self.rows is None and not is_long(self.root):
            loops = (loop for loop in kept_loops(self.root) if loop not in self.inner and has_halo(uses, loop))
            share = min((count_for(uses, loop, _JAMMED) / _JAMMED / len(uses) for loop in loops), default=1)
        return share * sum(uses.values()) * size_of(self.root, kept_loops(self.root))

    def finished(self, values: tuple[Value, ...]) -> Group:
        uses = list(self.uses.values())
        loops = (loop for loop in kept_loops(self.root) if any(has_halo(own, loop) for own in uses))
        halos = tuple((loop, sum(count_for(own, loop, 5) - count_for(own, loop, 4) for own in uses)) for loop in loops)
        return Group(values, tuple(reversed(self.stages)), self.rows, sum(map(len, uses)), halos, self.work)


def group_stages(pipeline: Pipeline) -> list[Group]:
    """From the last stage back, each joins the groups of all its readers, or else starts one."""
    drafts, values = list[_Draft](), pipeline.values
    writers = Counter(stage.result for stage in pipeline.stages)
    tables = {stage.reads[0].value for stage in pipeline.stages if stage.formula.is_indexed}
    readers: dict[int, dict[_Draft, None]] = {}
    for stage in reversed(pipeline.stages):
        value, axes = stage.result, loops_of_axes(stage, stage.write, values[stage.result])
        hosts = list(readers.get(value, ()))
        is_free = writers[value] == 1 and value not in pipeline.stored and value not in tables
        if not (is_free and axes is not None and not stage.formula.is_indexed and _joins(stage, axes, hosts, values)):
            drafts.append(_Draft(stage, values))
            hosts = drafts[-1:]
        for source in stage.sources:
            readers.setdefault(source, {}).update(dict.fromkeys(hosts))
    return [draft.finished(values) for draft in reversed(drafts)]


def _joins(stage: Stage, axes: Sequence[int | None], hosts: Sequence[_Draft], values: Sequence[Value]) -> bool:
    """Adds the stage to its readers' groups, if that is better than to store its value."""
    value, steps = values[stage.result], [_steps(stage, axes, host.uses[stage.result]) for host in hosts]
    after = []
    for host, own in zip(hosts, steps, strict=True):
        if host.work + len(own) * work_for_a_result(stage) > _MOST_WORK or len(host.stages) == _MOST_STAGES:
            return False
        after.append(host.uses_with(stage, own))
        if sum(map(len, after[-1].values())) > max(_MOST_LOADS, sum(map(len, host.uses.values()))):
            return False
    # A sum of floats could differ in two groups.
    if len(hosts) > 1 and (is_long(stage) or stage.formula.sums_floats):
        return False
    if hosts and is_long(stage):
        (host,), (own,) = hosts, steps
        if sides_of(stage):
            if not _are_scores(stage, own, host):
                return False
        elif (rows := _rows_for(stage, own, host)) is not None:
            host.rows = rows
            steps = [dict.fromkeys(own, cells_of(value) / size_of(host.root, kept_loops(host.root)))]
        else:
            return False
    elif not (stage.formula.moves or _is_cheap(stage, value, hosts, after)):
        return False
    for host, own in zip(hosts, steps, strict=True):
        host.add(stage, own)
    return True


def _steps(stage: Stage, axes: Sequence[int | None], cells: _Uses) -> _Uses:
    def steps(use: Use) -> Use:
        along = dict(zip(axes, use.coordinates, strict=True))
        return use._replace(coordinates=tuple([along.get(loop, Form()) for loop in range(stage.kept)]))

    return {steps(use): times for use, times in cells.items()}


def _is_cheap(stage: Stage, value: Value, hosts: Sequence[_Draft], after: Sequence[dict[int, _Uses]]) -> bool:
    """Whether to compute cells again costs less than to store them. `after` has the uses that each host would have."""
    cells, count = cells_of(value), sum(host.evaluations(host.uses[stage.result]) for host in hosts)
    if len(hosts) == 1 and hosts[0].rows is not None and all(use.loops for use in hosts[0].uses[stage.result]):
        # Each pass along a row computes it once.
        (host,), labels = hosts, {label for use in hosts[0].uses[stage.result] for label in use.loops or ()}
        if count <= 1.01 * cells * len(host.uses[stage.result]) or labels <= {None, *(host.rows or ())}:
            return True
    if any(sides_of(host.root) for host in hosts) and (count > 1.01 * cells or depth_loops(stage)):
        # An operand that is only loaded reaches the tensor cores while they work on the last.
        return False
    loads = -count - cells * len(set(stage.sources))
    for host, uses in zip(hosts, after, strict=True):
        loads += sum(host.evaluations(uses[k]) - host.evaluations(host.uses.get(k, {})) for k in set(stage.sources))
    again = (count - cells) * work_for_a_result(stage) + _LOAD * loads
    # Each group reads the sources from memory again.
    again += max(len(hosts) - 1, 0) * cells * _BYTE * value.dtype.itemsize * (len(set(stage.sources)) - 1)
    return again <= cells * (2 * _BYTE * max(value.dtype.itemsize, 2) + _LOAD)


def _rows_for(stage: Stage, steps: _Uses, host: _Draft) -> Vector | None:
    """The loops of a group's result that a long reduction has its results along, if a block can take whole rows."""
    root, loops = host.root, next(iter(steps)).loops
    if len(steps) > 1 or loops is None or root.formula.is_indexed:
        return None
    rows = tuple(sorted(label for label in loops if label is not None))
    if not all(map(is_of_the_result, rows)) or len(set(rows)) < len(rows) or host.rows not in (None, rows):
        return None
    columns = tuple(loop for loop in kept_loops(root) if loop not in rows)
    if sides := sides_of(root):
        # Such a product cannot be split.
        is_shared = size_of(root, rows) >= _MANY_QUERIES or size_of(stage, depth_loops(stage)) <= _MANY_QUERIES
        return rows if is_shared and columns in sides[1:] and size_of(root, columns) <= WIDEST else None
    together = _ADJACENT_ROWS if set(host.inner) & set(rows) and columns else 1
    length = max(size_of(root, columns + depth_loops(root)), size_of(stage, depth_loops(stage)))
    is_shared = size_of(root, rows) >= _MANY_BLOCKS * together or length * together <= LONG_ROW
    return rows if is_shared and not (columns and is_long(root)) else None


def _are_scores(stage: Stage, steps: _Uses, host: _Draft) -> bool:
    """Whether a product is only read a tile at a time, with one side along the group's rows, as attention's is."""
    outer, sides = sides_of(host.root), sides_of(stage)
    if not (outer and sides and host.rows) or size_of(stage, depth_loops(stage)) > WIDEST:
        return False
    # The tiles of a third product would not fit on the chip.
    if any(map(sides_of, host.stages[1:])):
        return False
    for use in steps:
        if (loops := use.loops) is None or None in (loops[loop] for loop in kept_loops(stage)):
            return False
        batch, *others = ({cast(int, loops[loop]) for loop in side} - set(outer.batch) for side in sides)
        rows, along = sorted(others, key=lambda labels: not any(map(is_of_the_result, labels)))
        if batch or not (rows and along and rows <= set(host.rows)) or any(map(is_of_the_result, along)):
            return False
    return True
