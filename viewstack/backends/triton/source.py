"""The text of a Triton kernel, and index expressions written into it. No user's text gets in: only numbers do."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import copysign
from typing import Any, cast

from viewstack import limits
from viewstack.backends.triton.groups import Group, Pointer
from viewstack.errors import LimitError
from viewstack.expr.core import Atom, Call, Dim, Symbol, interval, sorted_terms
from viewstack.expr.walk import calls_in, variables_in

# The last block of lanes runs past the count by less than this.
_OVERSHOOT = 2**13


class KernelSource:
    """A kernel's body. What does not depend on the open loop's group is written before that loop."""

    def __init__(self, batch: int) -> None:
        self._batch, self._largest = batch, 0
        self._lines: list[str] = []
        self._loop: list[str] | None = None
        self._looping: set[Symbol] = set()
        self._names: dict[Atom, str] = {}
        self._temporaries = 0

    def line(self, text: str) -> None:
        (self._lines if self._loop is None else self._loop).append(text)

    def count(self, group: Group, index: str) -> None:
        """Give the group this index, and take it apart into the group's variables."""
        self._largest = max(self._largest, group.size(self._batch) + _OVERSHOOT)
        self.line(f"{group.name} = {index}")
        self.line(f"{group.name}_ok = {group.name} < {group.total}")
        # What was worked out from an earlier index of this group no longer holds.
        self._names = {a: name for a, name in self._names.items() if variables_in(a.expr).isdisjoint(group.variables)}
        rest = group.name
        for position, variable in reversed(list(enumerate(group.variables))):
            extent = cast(int, variable.maximum) + 1
            self._names[variable] = variable.name
            if position or group.batched:
                self.line(f"{variable.name} = {rest} % {extent}")
                rest = f"{rest} // {extent}"
            else:
                self.line(f"{variable.name} = {rest}")
        if group.batched:
            self.line(f"image = {rest}")

    @contextmanager
    def loop(self, group: Group, step: str) -> Iterator[None]:
        self._loop, self._looping = [], set(group.variables)
        yield
        body, self._loop = self._loop, None
        # The counter takes the type of a bare number: int32 could wrap, and Triton drops a loop that ends at a uint32.
        stop = group.total if group.size(self._batch) + _OVERSHOOT < 2**31 else f"tl.cast({group.total}, INDEX)"
        self._lines += [f"for start in range(0, {stop}, {step}):", *(f"    {line}" for line in body)]

    def address(self, name: str, pointer: Pointer, tile: Sequence[Group]) -> tuple[str, str]:
        """The offset of each lane of a tile, and the mask of those that are real."""
        self._note(pointer.access.offset, abs(pointer.step or 0) * self._batch)
        used = variables_in(pointer.access.offset)
        fixed = [f"image * {name}_step"] * (pointer.step is not None)
        # A term for each group, so that the offsets have the tile's shape.
        missing = [f"0 * {group.name}" for group in tile if used.isdisjoint(group.variables)]
        offset = " + ".join([self._sum(pointer.access.offset, fixed), *missing])
        tests = [f"{group.name}_ok" for group in tile]
        for condition in pointer.access.conditions:
            value = f"0 * {tile[0].name} + {condition}" if isinstance(condition, int) else self._sum(condition)
            tests.append(f"({value} >= 0)")
        return offset, " & ".join(tests)

    def text(self, parameters: Sequence[str], blocks: Sequence[str]) -> str:
        """`INDEX` is 32-bit only if every sum on the way to an offset is known to fit."""
        if self._largest > limits.INTEGER:
            raise LimitError("an index expression of this job may not fit in 64 bits")
        signature = ", ".join([*parameters, *(f"{name}: tl.constexpr" for name in blocks)])
        head = f"INDEX: tl.constexpr = tl.{'int32' if self._largest < 2**31 else 'int64'}"
        return "\n    ".join([f"def kernel({signature}):", head, "batch = tl.cast(batch, INDEX)", *self._lines]) + "\n"

    def _sum(self, value: Dim, fixed: Sequence[str] = ()) -> str:
        self._note(value)
        for atom in calls_in([value]):
            if atom not in self._names:
                self._names[atom] = self._assign(self._call(atom), bool(variables_in(atom.expr) & self._looping))
        still, moving = list(fixed), list[str]()
        for monomial, scale in sorted_terms(value):
            text = " * ".join([*[str(scale)] * (scale != 1 or not monomial), *(self._names[atom] for atom in monomial)])
            (moving if monomial and variables_in(monomial[0].expr) & self._looping else still).append(text)
        if self._loop is not None and len(still) > 1:
            still = [self._assign(" + ".join(still), False)]
        return " + ".join([*still, *moving]) or "0"

    def _call(self, atom: Call) -> str:
        a, b = map(self._sum, atom.children)
        if atom.op in ("min", "max"):
            return f"tl.{atom.op}imum({a}, {b})"
        # Triton's division truncates, so the numerator is first raised by whole divisors until it is not negative.
        divisor = cast(int, atom.children[1])
        raised = max(-(int(interval(atom.children[0])[0]) // divisor), 0)
        self._note(atom.children[0], (raised + 1) * divisor)
        text = f"({a}{f' + {raised * divisor}' * bool(raised)}) {atom.op} {divisor}"
        return f"{text} - {raised}" if raised and atom.op == "//" else text

    def _assign(self, text: str, in_loop: bool) -> str:
        self._temporaries += 1
        (self._loop if in_loop and self._loop is not None else self._lines).append(f"t{self._temporaries} = {text}")
        return f"t{self._temporaries}"

    def _note(self, value: Dim, more: int = 0) -> None:
        for monomial, scale in sorted_terms(value):
            more += abs(scale) * (int(max(-monomial[0].range[0], monomial[0].range[1], 1)) if monomial else 1)
        self._largest = max(self._largest, more)


def literal(value: Any, kind: str) -> str:
    """A tile of one constant. A bare Python float would be rounded to float32."""
    if "float" in kind and value == 0 and copysign(1, value) < 0:
        # Triton makes +0.0 of any constant that equals 0.
        bits = kind[-2:]
        return f"tl.full((1, 1), {-(2 ** (int(bits) - 1))}, tl.int{bits}).to(tl.{kind}, bitcast=True)"
    number = f'float("{float(value)!r}")' if "float" in kind else str(int(value))
    return f"tl.full((1, 1), {number}, tl.{kind})"
