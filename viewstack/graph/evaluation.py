"""Dims at given sizes. It is quick, since each new size pays for it, and plain data, so that a cache can hold it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

from viewstack import limits
from viewstack.expr.core import Atom, Call, Dim, Symbol, terms_of
from viewstack.expr.walk import OPERATORS, atoms_in

# No requirement, and no side of a division, may be larger.
LARGEST = limits.INTEGER // 2
# Terms, each a scale and the numbers of its factors. The symbols are numbered first, and then the calls.
_Sum: TypeAlias = Sequence[tuple[int, Sequence[int]]]


class Evaluation(NamedTuple):
    """Some dims, at sizes that meet some requirements."""

    names: Sequence[str]
    calls: Sequence[tuple[str, _Sum, _Sum]]
    requirements: Sequence[_Sum]
    dims: Sequence[_Sum]

    @classmethod
    def of(cls, requirements: Sequence[Dim], dims: Sequence[Dim]) -> Self:
        atoms = atoms_in([*requirements, *dims])
        symbols = [atom for atom in atoms if isinstance(atom, Symbol)]
        calls = [atom for atom in atoms if isinstance(atom, Call)]
        numbers: dict[Atom, int] = {atom: number for number, atom in enumerate((*symbols, *calls))}

        def listed(dim: Dim) -> _Sum:
            return [(scale, [numbers[atom] for atom in monomial]) for monomial, scale in terms_of(dim).items()]

        return cls(
            [symbol.name for symbol in symbols],
            [(atom.op, listed(atom.children[0]), listed(atom.children[1])) for atom in calls],
            list(map(listed, dict.fromkeys(requirements))),
            list(map(listed, dims)),
        )

    def at(self, sizes: Mapping[str, object]) -> list[int] | None:
        """None unless each symbol has a number, the requirements hold, and all fits in 64 bits."""
        known: list[Any] = [sizes.get(name) for name in self.names]
        if not all(type(size) is int for size in known):
            return None
        for op, first, second in self.calls:
            left, right = _total(first, known), _total(second, known)
            if max(abs(left), abs(right)) > LARGEST or (right < 1 and op in ("//", "%")):
                return None
            known.append(OPERATORS[op](left, right))
        if not all(0 <= _total(requirement, known) <= LARGEST for requirement in self.requirements):
            return None
        return [_total(dim, known) for dim in self.dims]


def _total(terms: _Sum, known: Sequence[int]) -> int:
    total = 0
    for term, factors in terms:
        for number in factors:
            term *= known[number]
        total += term
    return total
