"""Recognizing sliding windows from what a view reads, however it was built."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from viewstack.expr import guards
from viewstack.expr.core import Dim, Expr, Symbol
from viewstack.expr.facts import Facts, maximum
from viewstack.expr.polynomial import affine_parts, linear_parts
from viewstack.expr.public import UserDim, to_user
from viewstack.expr.walk import atoms_in, variables_in
from viewstack.views.index.indexing import NOTHING, Access, access, require, unravel
from viewstack.views.index.splitting import Splitting, split_loops
from viewstack.views.stack import Shape, Stack


class Windows(NamedTuple):
    """The sliding windows that `View.windows` finds. `axes` are the source axes that they slide along.

    For each of those, `kernel` has the number of taps, `stride` the step between windows, `dilation` the step between
    taps, and `padding` a `(before, after)`.

    >>> vs.View.contiguous(9).window(3, axis=0, step=2).windows()
    Windows(axes=(0,), kernel=(3,), stride=(2,), dilation=(1,), padding=((0, 0),))
    """

    axes: tuple[int, ...]
    kernel: tuple[UserDim, ...]
    stride: tuple[UserDim, ...]
    dilation: tuple[UserDim, ...]
    padding: tuple[tuple[UserDim, UserDim], ...]


class Slide(NamedTuple):
    """The windows along one source axis."""

    axis: int
    windows: Dim
    kernel: Dim
    stride: Dim
    dilation: Dim
    before: Dim
    after: Dim


class _Term(NamedTuple):
    """A loop that moves along a source axis. `place` is its output axis, then its number among that axis's loops."""

    place: tuple[int, int]
    extent: Dim
    scale: Dim


# Stands in for the one window, or the one tap, that has no loop to show its step.
_SINGLE = _Term((0, 0), 1, 1)


def find_windows(stack: Stack) -> Windows | None:
    if not (slides := find_slides(stack)):
        return None
    axes, _, kernel, stride, dilation, *pads = (tuple(map(to_user, column)) for column in zip(*slides, strict=True))
    return Windows(axes, kernel, stride, dilation, tuple(zip(*pads, strict=True)))


def find_slides(stack: Stack) -> list[Slide] | None:
    labels, source = range(len(stack.shape)), stack.source

    def trace(splitting: Splitting, facts: Facts) -> tuple[Access, list[Dim]]:
        read = NOTHING if 0 in source else access(stack.levels, list(map(splitting.index, labels)), facts)
        return read, [] if read == NOTHING else [*_coordinates(read, source, facts), *read.conditions]

    known = partial(guards.facts_from, stack.guards, thorough=True)
    splitting, read, values = split_loops(dict(enumerate(stack.shape)), trace, known)
    if read == NOTHING:
        return None
    coordinates = values[: len(source)]
    loops = {
        variable: _Term((label, k), extent, 0)
        for label in labels
        for k, (variable, extent) in enumerate(splitting.loops([label]))
    }
    parts = [part for coordinate in coordinates if (part := affine_parts(coordinate)) is not None]
    moving = [variable for scales, _ in parts for variable in scales]
    if len(parts) < len(source) or len(set(moving)) < len(moving):
        return None
    if not _pads_only_outside(stack, source, coordinates, read.conditions):
        return None
    touched = {}
    for axis, ((scales, start), size) in enumerate(zip(parts, source, strict=True)):
        terms = _terms(scales, loops)
        if start != 0 or not _is_untouched(terms, size):
            touched[axis] = terms
    if not all(1 <= len(terms) <= 2 for terms in touched.values()):
        return None
    pairs = _pair_up(touched, stack.shape, len(source))
    return _describe(pairs, [start for _, start in parts], source, known()) if pairs else None


def _coordinates(read: Access, source: Shape, facts: Facts) -> list[Dim]:
    """The index along each source axis.

    One of size 1 adds nothing to the offset, so a window along it shows only as a condition that must be 0. Which
    such axis has it makes no difference to what is read, and the last ones are taken.
    """
    cells = unravel(read.offset, [size for size in source if size != 1], facts)
    used = set(atoms_in(cells))
    pinned = []
    for condition in read.conditions:
        if isinstance(condition, Expr) and facts.proves(-condition) and used.isdisjoint(variables_in(condition)):
            pinned.append(condition if linear_parts(condition)[0] > 0 else -condition)
            used.update(variables_in(condition))
    pinned.sort(key=lambda condition: sorted(variable.name for variable in variables_in(condition)))
    return [cells.pop() if size != 1 else pinned.pop() if pinned else 0 for size in reversed(source)][::-1]


def _pads_only_outside(stack: Stack, source: Shape, coordinates: Sequence[Dim], conditions: Sequence[Dim]) -> bool:
    """Whether every element whose coordinates are inside the source is real."""
    facts = guards.facts_from(stack.guards, thorough=True)
    for coordinate, size in zip(coordinates, source, strict=True):
        require(coordinate, [], facts)
        require(size - 1 - coordinate, [], facts)
    return all(map(facts.proves, conditions))


def _terms(scales: dict[Symbol, Dim], loops: dict[Symbol, _Term]) -> list[_Term]:
    """In output order, with neighbours joined again if one output axis was split into them for nothing."""
    terms: list[_Term] = []
    for term in sorted(loops[variable]._replace(scale=scale) for variable, scale in scales.items()):
        if (
            terms
            and terms[-1].place == (term.place[0], term.place[1] - 1)
            and terms[-1].scale == term.extent * term.scale
        ):
            term = term._replace(extent=terms.pop().extent * term.extent)
        terms.append(term)
    return terms


def _is_untouched(terms: Sequence[_Term], size: Dim) -> bool:
    """Whether the terms count through the axis in order. Two that do are windows that do not overlap."""
    inner: Dim = 1
    for term in reversed(terms):
        if term.scale != inner:
            return False
        inner *= term.extent
    return inner == size and len(terms) != 2


def _pair_up(touched: dict[int, list[_Term]], shape: Shape, rank: int) -> dict[int, tuple[_Term, _Term]]:
    """Each axis's `(windows, taps)`. A lone term is the taps if it stands where the other axes' taps do.

    With no full pair to go by, lone terms are only a slice or a pad, unless the view is shaped as `window` or
    `im2col` would shape it, from a source of this `rank`.
    """
    full = {axis: (terms[0], terms[1]) for axis, terms in touched.items() if len(terms) == 2}
    as_window = len(shape) == rank + len(touched) and all(
        1 in (shape[axis], shape[rank + k]) for k, axis in enumerate(touched)
    )
    single_taps = len(shape) >= rank + len(touched) and all(size == 1 for size in shape[len(shape) - len(touched) :])
    if not (full or as_window or single_taps or len(shape) == 2 < rank):
        return {}
    pairs = {}
    for axis, (term, *_) in touched.items():
        is_taps = term.place[0] >= max(len(shape) - len(touched), 1)
        for other, (windows, taps) in full.items():
            is_taps = term.place > (windows.place if axis < other else taps.place)
        pairs[axis] = full.get(axis) or ((_SINGLE, term) if is_taps else (term, _SINGLE))
    return pairs


def _describe(
    pairs: dict[int, tuple[_Term, _Term]], starts: Sequence[Dim], source: Shape, facts: Facts
) -> list[Slide] | None:
    slides = []
    for axis, (windows, taps) in pairs.items():
        beyond = starts[axis] + (windows.extent - 1) * windows.scale + (taps.extent - 1) * taps.scale + 1 - source[axis]
        # A lone window has the least stride that leaves no room for a second.
        stride = maximum(1 - beyond, 1, facts) if windows is _SINGLE else windows.scale
        # They run forward from the edge, and stop only where no further window fits.
        needs = [stride - 1, taps.scale - 1, -starts[axis], stride - 1 + beyond]
        if not all(map(facts.proves, needs)):
            return None
        padding = -starts[axis], maximum(beyond, 0, facts)
        slides.append(Slide(axis, windows.extent, taps.extent, stride, taps.scale, *padding))
    return slides
