"""The code of dims. Each part of one is computed once, and before the loops that it does not depend on."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from viewstack.backends.cpu.codegen.builder import Builder, Word
from viewstack.expr.core import Atom, Call, Dim, Expr, Monomial, Symbol, sorted_terms, terms_of
from viewstack.expr.walk import atoms_in

# A deeper dim, such as an offset above hundreds of symbolic sizes, is computed from the inside out, with no recursion.
_DEEP = 100


class Known(NamedTuple):
    """`depth` counts the nested statements that it is computed in."""

    word: Word
    depth: int


class Integers:
    def __init__(self, k: Builder) -> None:
        self._k, self._known = k, dict[Hashable, Known]()
        # For each statement that the code is in, the block before it, and what was computed inside it.
        self._before: list[Any] = []
        self._inside: list[list[Hashable]] = [[]]

    @contextmanager
    def nested(self, before: Any) -> Iterator[None]:
        self._before.append(before)
        self._inside.append([])
        yield
        self._before.pop()
        for key in self._inside.pop():
            del self._known[key]

    def define(self, name: Symbol, word: Word) -> None:
        self._keep(name, Known(word, len(self._before)))

    def let(self, name: Symbol, value: Dim) -> None:
        self._keep(name, self._sum(value))

    def __call__(self, value: Dim) -> Word:
        if isinstance(value, Expr) and any(atom.depth > _DEEP and atom not in self._known for atom in value.atoms()):
            for atom in atoms_in([value]):
                self._atom(atom)
        return self._sum(value).word

    def _keep(self, key: Hashable, known: Known) -> Known:
        """Only inside this statement, since another may give its names other values."""
        self._known[key] = known
        self._inside[-1].append(key)
        return known

    @contextmanager
    def _at(self, depth: int) -> Iterator[None]:
        if depth == len(self._before):
            yield
        else:
            with self._k.code.goto_block(self._before[depth]):
                yield

    def _operate(self, op: str, a: Known, b: Known | int) -> Known:
        other, depth = (b, a.depth) if isinstance(b, int) else (b.word, max(a.depth, b.depth))
        key = op, id(a.word.value), other if isinstance(other, int) else (id(other.value),)
        if key not in self._known:
            with self._at(depth):
                self._known[key] = Known(self._instruction(op, a.word, other), depth)
            self._inside[depth].append(key)
        return self._known[key]

    def _instruction(self, op: str, a: Word, b: Word | int) -> Word:
        k = self._k
        if op in ("//", "%"):
            # It may have been moved before the test that keeps its divisor from being zero.
            divisor = b if isinstance(b, int) else k.maximum(b, 1)
            quotient = k.floor_divide(a, divisor)
            return quotient if op == "//" else a - quotient * divisor
        if op in ("min", "max"):
            return (k.minimum if op == "min" else k.maximum)(a, b)
        if op == "^":
            return k.xor(a, b)
        return a + b if op == "+" else a - b if op == "-" else a * b

    def _number(self, number: int) -> Known:
        return self._known.setdefault(("number", number), Known(self._k.word(number), 0))

    def _atom(self, atom: Atom) -> Known:
        if atom in self._known:
            return self._known[atom]
        assert isinstance(atom, Call)
        left, right = atom.children
        if isinstance(left, int) and atom.op in ("min", "max", "^"):
            left, right = right, left
        return self._keep(
            atom, self._operate(atom.op, self._sum(left), right if isinstance(right, int) else self._sum(right))
        )

    def _term(self, monomial: Monomial, scale: int) -> Known:
        first, *others = sorted(map(self._atom, monomial), key=lambda known: known.depth)
        found = first if scale == 1 else self._operate("*", first, scale)
        for factor in others:
            found = self._operate("*", found, factor)
        return found

    def _sum(self, value: Dim) -> Known:
        """The constant is added last, where it costs an address nothing. Equal dims give the same code."""
        if isinstance(value, int):
            return self._number(value)
        terms = [(self._term(monomial, abs(scale)), scale) for monomial, scale in sorted_terms(value) if monomial]
        (found, sign), *others = sorted(terms, key=lambda term: (term[0].depth, term[1] < 0))
        if sign < 0:
            found = self._operate("-", self._number(0), found)
        for term, sign in others:
            found = self._operate("+" if sign > 0 else "-", found, term)
        constant = terms_of(value).get((), 0)
        return self._operate("+", found, constant) if constant else found
