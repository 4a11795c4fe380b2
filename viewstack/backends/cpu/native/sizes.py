"""The code of dims at sizes that a caller gave, which may be anything."""

from collections.abc import Iterable, Sequence

from viewstack import limits
from viewstack.backends.cpu.codegen.builder import Builder, Word
from viewstack.backends.cpu.codegen.integers import Integers, Known
from viewstack.backends.cpu.native.interface import Outcome
from viewstack.expr.core import Dim, Symbol
from viewstack.graph.evaluation import LARGEST


class CheckedIntegers(Integers):
    """The function that they are computed in gives a status where one overflows, or has a divisor under 1."""

    def __init__(self, k: Builder, dims: Sequence[Symbol], sizes: Word) -> None:
        """`sizes` is the address of a word for each of the dims."""
        super().__init__(k)
        for number, dim in enumerate(dims):
            self.define(dim, k.read(sizes + 8 * number))

    def require(self, requirements: Iterable[Dim], status: int) -> None:
        for requirement in requirements:
            if not isinstance(requirement, int) or requirement < 0:
                self._k.give_if(self(requirement) < 0, status)

    def size(self, dim: Dim) -> Word:
        """One that is safe to add to another."""
        self.require([dim], Outcome.SIZES)
        self._k.give_if(self._k.word(LARGEST) < self(dim), Outcome.OVERFLOW)
        return self(dim)

    def _number(self, number: int) -> Known:
        self._check_fits(number)
        return super()._number(number)

    def _check_fits(self, number: int) -> None:
        if abs(number) > limits.INTEGER:
            self._k.give_if(self._k.word(0).equals(0), Outcome.OVERFLOW)

    def _instruction(self, op: str, a: Word, b: Word | int) -> Word:
        k = self._k
        if isinstance(b, int):
            self._check_fits(b)
        elif op in ("//", "%"):
            k.give_if(b < 1, Outcome.SIZES)
        if op not in ("+", "-", "*"):
            return super()._instruction(op, a, b)
        result, overflows = k.with_overflow(op, a, b)
        k.give_if(overflows, Outcome.OVERFLOW)
        return result
