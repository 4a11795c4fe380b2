"""The generator of a copy through one view, with its index expression compiled in.

Along the innermost loop every value is known with its slope, and with the number of steps for which that slope holds.
So the expression is evaluated once for each run, and a run is a strided copy.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import cast

from viewstack import limits
from viewstack.backends.cpu.codegen.builder import Builder, Value, Word
from viewstack.backends.cpu.codegen.cells import combined, convert
from viewstack.backends.cpu.target import Target
from viewstack.backends.cpu.variants import Transport
from viewstack.expr.core import Atom, Call, Dim, Symbol, interval, terms_of
from viewstack.expr.walk import calls_in, variables_in
from viewstack.lowering.runs import Traversal
from viewstack.views.index.indexing import Access

# With a period, this many cells of each residue are taken before the next, so that all meet in the level-1 cache.
_CELLS_PER_RESIDUE = 512


class _Evaluator:
    """Emits the value and the slope of expressions. `steps` is how long all the slopes so far hold."""

    def __init__(self, k: Builder, known: dict[Atom, tuple[Word, Word]], steps: Word) -> None:
        self._k, self.known, self.steps = k, dict(known), steps

    def __call__(self, value: Dim) -> tuple[Word, Word]:
        total, slope = self._k.word(0), self._k.word(0)
        for monomial, scale in terms_of(value).items():
            own, change = self.known[monomial[0]] if monomial else (self._k.word(1), self._k.word(0))
            total, slope = total + own * scale, slope + change * scale
        return total, slope

    def learn(self, calls: Sequence[Call]) -> None:
        for atom in calls:
            if atom not in self.known:
                self.known[atom] = self._divided(atom) if atom.op in ("//", "%") else self._chosen(atom)

    def holds(self, value: Word, slope: Word) -> Value:
        """Whether the value is not negative."""
        k, holds = self._k, self._k.word(-1) < value
        self._stays(k.choose(holds, value, k.word(-1) - value), k.choose(holds, slope, k.word(0) - slope))
        return holds

    def _stays(self, room: Word, slope: Word) -> None:
        """End the run before `room` falls below zero."""
        k, falls = self._k, slope < 0
        steps = room // k.choose(falls, k.word(0) - slope, 1) + 1
        self.steps = k.choose(falls, k.minimum(steps, self.steps), self.steps)

    def _divided(self, atom: Call) -> tuple[Word, Word]:
        k, divisor = self._k, cast(int, atom.children[1])
        value, slope = self(atom.children[0])
        raised = max(-(int(interval(atom.children[0])[0]) // divisor), 0)
        quotient = (value + raised * divisor) // divisor - raised
        # The remainder moves by the residue of the slope that is nearest zero, which lasts longest.
        leap = k.floor_divide(slope + divisor // 2, divisor)
        remainder, creep = value - quotient * divisor, slope - leap * divisor
        self._stays(remainder, creep)
        self._stays(k.word(divisor - 1) - remainder, k.word(0) - creep)
        return (quotient, leap) if atom.op == "//" else (remainder, creep)

    def _chosen(self, atom: Call) -> tuple[Word, Word]:
        a, b = map(self, atom.children[:: 1 if atom.op == "max" else -1])
        first = self.holds(a[0] - b[0], a[1] - b[1])
        a, b = (a, b) if atom.op == "max" else (b, a)
        return self._k.choose(first, a[0], b[0]), self._k.choose(first, a[1], b[1])


def view_kernel(
    target: Target, access: Access, variables: Sequence[Symbol], traversal: Traversal, transport: Transport
) -> str:
    """Its places are the array, the tile's first cell and the fill.

    Its words are the array's last offset, what is added to each offset, and then for each loop its first index, count
    and stride in the tile.
    """
    k, (*outer, inner), period = Builder(), traversal.order, traversal.period
    (last, shift), (array, tile) = k.row(k.words, 2), k.pointers[:2]
    loops = [k.row(k.words + 16, 3, loop) for loop in range(len(variables))]
    calls, (first, count, stride) = calls_in([access.offset, *access.conditions]), loops[inner]
    copy, fill = _run_copies(k, target, transport)

    def run(known: dict[Atom, tuple[Word, Word]], cell: Word, most: Word) -> Word:
        """Copy the run that starts at this cell of the innermost loop, and give its length."""
        evaluate = _Evaluator(k, known | {variables[inner]: (first + cell, k.word(period))}, most)
        evaluate.learn(calls)
        real = k.word(0).equals(0)
        for condition in access.conditions:
            real = k.code.and_(real, evaluate.holds(*evaluate(condition)))
        (offset, slope), length = evaluate(access.offset), evaluate.steps if period else k.word(1)
        offset += shift
        # The view has been checked against the array. Even so, nothing is touched outside it.
        for end in (offset, offset + slope * (length - 1)):
            real = k.code.and_(real, k.code.icmp_unsigned("<=", end.value, last.value))
        with k.code.if_else(real) as (then, otherwise):
            with then:
                copy(array + offset, slope, tile + cell * stride, stride * period, length if period else 1)
            with otherwise:
                fill(tile + cell * stride, stride * period, length if period else 1)
        return length

    with ExitStack() as nested:
        known: dict[Atom, tuple[Word, Word]] = {}
        for loop in outer:
            index = nested.enter_context(k.loop(loops[loop][1]))
            known[variables[loop]], tile = (loops[loop][0] + index, k.word(0)), tile + index * loops[loop][2]
        still = _Evaluator(k, known, k.word(1))
        still.learn([atom for atom in calls if variables[inner] not in variables_in(atom.expr)])
        step = max(period, 1)
        stretch = step * _CELLS_PER_RESIDUE if step > 1 else limits.INTEGER // 2
        with k.loop(count, stretch) as start, k.loop(step) as residue:
            cell, stop = k.variable(start + residue), k.minimum(count, start + stretch)
            with k.repeat(lambda: cell.get() < stop):
                cell.set(cell.get() + run(still.known, cell.get(), (stop - cell.get() + (step - 1)) // step) * step)
    return k.finish()


def _run_copies(k: Builder, target: Target, transport: Transport) -> tuple[Callable[..., None], Callable[..., None]]:
    """What emits the copy of a real run, and of a run of padding."""
    source, result, combine, inward, reads, fills = transport
    lanes = target.vector_bytes // max(source.itemsize, result.itemsize)
    padding = k.broadcast(k.pointers[2], result, lanes) if fills else None

    def write(vector: Value, address: Word) -> None:
        if combine != "copy":
            vector = combined(k, combine, result, k.load(address, result, vector.type.count), vector)
        k.store(vector, address)

    def along(length: Word | int, wide: Value, to: Word, step: Word, read: Callable[[Word, int], Value]) -> None:
        """By vectors where `wide` holds and the cells written are adjacent."""
        if isinstance(length, int):
            return write(read(k.word(0), 1), to)
        done = k.variable(0)
        by_vectors = k.code.and_(k.code.and_(wide, step.equals(result.itemsize)), k.word(lanes - 1) < length)
        # The last vector of a plain copy overlaps the one before it.
        with k.when(by_vectors), k.loop(length if combine == "copy" else length - (lanes - 1), lanes, done) as first:
            cell = k.minimum(first, length - lanes)
            write(read(cell, lanes), to + cell * result.itemsize)
        for unrolled in (4, 1):
            with k.loop(length - (unrolled - 1), unrolled, done) as cell:
                for n in range(unrolled):
                    write(read(cell + n, 1), to + (cell + n) * step)

    def copy(array: Word, slope: Word, tile: Word, stride: Word, length: Word | int) -> None:
        start, pace, to, step = (array, slope, tile, stride) if inward else (tile, stride, array, slope)

        def read(cell: Word, count: int) -> Value:
            return convert(k, k.load(start + cell * pace, source, count), source, result)

        if reads:
            along(length, pace.equals(source.itemsize), to, step, read)

    def fill(tile: Word, stride: Word, length: Word | int) -> None:
        if fills:
            along(length, k.word(0).equals(0), tile, stride, lambda _, n: k.shuffle(padding, padding, range(n)))

    return copy, fill
