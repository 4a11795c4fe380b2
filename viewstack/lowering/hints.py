"""The sizes that a symbolic graph is scheduled for, and what its code then requires of the real ones."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy

from viewstack.expr.core import Atom, Call, Dim, Symbol
from viewstack.expr.walk import OPERATORS, combine
from viewstack.lowering.size_classes import SizeClass
from viewstack.lowering.solving import sizes_near, within_bounds


class _Values(dict[Atom, int]):
    def __missing__(self, atom: Atom) -> int:
        assert isinstance(atom, Call)
        left, right = (combine(child, self) for child in atom.children)
        self[atom] = OPERATORS[atom.op](left, max(right, 1) if atom.op in ("//", "%") else right)
        return self[atom]


class Hints:
    """Calling it gives a dim's typical value. A hint may cost time, but only a requirement makes code right."""

    def __init__(self, classes: Mapping[Symbol, SizeClass], constants: Iterable[int]) -> None:
        """`constants` are the inputs that are the same in every call."""
        self.constants = frozenset(constants)
        self._typical = _Values({name: sizes.typical for name, sizes in classes.items()})
        self._largest = _Values({name: sizes.largest for name, sizes in classes.items()})
        self.requirements: dict[Dim, None] = {}

    def __call__(self, value: Dim) -> int:
        return value if isinstance(value, int) else combine(value, self._typical)

    def largest(self, value: Dim) -> int:
        """Of a dim that grows with the sizes."""
        return value if isinstance(value, int) else combine(value, self._largest)

    def with_constants(self, constants: Iterable[int]) -> "Hints":
        """For a part of the graph that has its own numbers. It adds to the same requirements."""
        other = copy(self)
        other.constants = frozenset(constants)
        return other

    def suppose(self, name: Symbol, value: int) -> None:
        self._typical[name] = self._largest[name] = value

    def require(self, value: Dim) -> None:
        """The module asserts at its entry that the value is not negative."""
        if not isinstance(value, int) or value < 0:
            self.requirements[value] = None


def fitted(classes: Mapping[Symbol, SizeClass], requirements: Sequence[Dim]) -> dict[Symbol, SizeClass] | None:
    """With typical sizes that meet the requirements, since the models of cost are made only for those."""
    wanted = {name: _nearest(name, sizes.typical) for name, sizes in classes.items()}
    found = sizes_near(wanted, requirements)
    if found is None:
        return None
    return {name: SizeClass(size, max(size, _nearest(name, classes[name].largest))) for name, size in found.items()}


def _nearest(name: Symbol, size: int) -> int:
    return max(within_bounds(name, size), name.multiple_of)
