"""The text of a Triton kernel, and index expressions written into it. No user's text gets in: only numbers do."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import copysign
from typing import Any, cast

from viewstack import limits
from viewstack.backends.triton.groups import Group, Pointer
from viewstack.errors import LimitError
from viewstack.expr.core import atom_order, from_terms, terms_of
from viewstack.expr.facts import Facts
from viewstack.expr.walk import variables_in
from viewstack.views.index.render import Printer
from viewstack.views.index.steps import Listing, Slot, range_in

# The last block of lanes runs past the count by less than this.
_OVERSHOOT = 2**13


class KernelSource:
    """A kernel's body. Triton itself moves out of a loop what does not depend on it."""

    def __init__(self, batch: int) -> None:
        self._batch = batch
        self._largest: float = 0
        self._lines: list[str] = []
        self._indent = ""

    def line(self, text: str) -> None:
        self._lines.append(self._indent + text)

    def assign(self, text: str) -> str:
        self.line(f"{(name := f'v{len(self._lines)}')} = {text}")
        return name

    def count(self, group: Group, index: str) -> None:
        """Give the group this index, and take it apart into the group's variables."""
        self._largest = max(self._largest, group.size(self._batch) + _OVERSHOOT)
        self.line(f"{group.name} = {index}")
        self.line(f"{group.name}_ok = {group.name} < {group.total}")
        rest = group.name
        for position, variable in reversed(list(enumerate(group.variables))):
            extent = cast(int, variable.maximum) + 1
            if position or group.batched:
                self.line(f"{variable.name} = {rest} % {extent}")
                rest = f"{rest} // {extent}"
            else:
                self.line(f"{variable.name} = {rest}")
        if group.batched:
            self.line(f"image = {rest}")

    @contextmanager
    def loop(self, group: Group, step: str) -> Iterator[None]:
        # The counter takes the type of a bare number: int32 could wrap, and Triton drops a loop that ends at a uint32.
        stop = group.total if group.size(self._batch) + _OVERSHOOT < 2**31 else f"tl.cast({group.total}, INDEX)"
        self.line(f"for start in range(0, {stop}, {step}):")
        self._indent = "    "
        yield
        self._indent = ""

    def address(self, name: str, pointer: Pointer, tile: Sequence[Group]) -> tuple[str, str]:
        """The offset of each lane of a tile, and the mask of those that are real."""
        offset, conditions = pointer.access
        # A sum for each group is one row or one column, so the whole tile takes a single addition.
        terms = [from_terms([term]) for term in terms_of(offset).items()]
        sums = [sum(t for t in terms if set() < variables_in(t) <= set(group.variables)) for group in tile]
        values = [offset - sum(sums), *sums]
        variables = sorted({v for value in (offset, *conditions) for v in variables_in(value)}, key=atom_order)
        listing = Listing(variables, values, [[c for c in conditions if not isinstance(c, int)]], Facts())
        printer = Printer(listing, variables, "triton", f"t{len(self._lines)}_")
        for temporary, text in printer.assignments:
            self.line(f"{temporary} = {text}")
        self._note(listing, printer, abs(pointer.step or 0) * self._batch)
        # A term for each group, so that the offsets have the tile's shape.
        parts = [
            text if text != "0" else f"0 * {group.name}" for group, text in zip(tile, printer.values[1:], strict=True)
        ]
        fixed = [f"image * {name}_step"] * (pointer.step is not None)
        tests = [*(f"{group.name}_ok" for group in tile), *(f"({valid})" for valid in printer.valids if valid != "1")]
        never = any(isinstance(condition, int) and condition < 0 for condition in conditions)
        offsets = " + ".join(f"({part})" for part in (*fixed, printer.values[0], *parts))
        return offsets, " & ".join(tests + [f"({tile[0].name} < 0)"] * never)

    def _note(self, listing: Listing, printer: Printer, more: int) -> None:
        """Keep `_largest` above every step of the listing, and above the sum of its values and `more`."""

        def size(slot: Slot) -> float:
            return max(map(abs, range_in(printer.ranges or {}, slot)))

        steps = (slot for step in listing.nodes for slot in (step, *step.args))
        self._largest = max(self._largest, more + sum(map(size, listing.values)), *map(size, steps))

    def text(self, parameters: Sequence[str], blocks: Sequence[str]) -> str:
        """`INDEX` is 32-bit only if every sum on the way to an offset is known to fit."""
        if self._largest > limits.INTEGER:
            raise LimitError("an index expression of this node may not fit in 64 bits")
        signature = ", ".join([*parameters, *(f"{name}: tl.constexpr" for name in blocks)])
        head = f"INDEX: tl.constexpr = tl.{'int32' if self._largest < 2**31 else 'int64'}"
        return "\n    ".join([f"def kernel({signature}):", head, "batch = tl.cast(batch, INDEX)", *self._lines]) + "\n"


def literal(value: Any, kind: str) -> str:
    """A tile of one constant. A bare Python float would be rounded to float32."""
    kind = "uint8" if kind == "bool" else kind
    if "float" in kind and value == 0 and copysign(1, value) < 0:
        # Triton makes +0.0 of any constant that equals 0.
        bits = kind[-2:]
        return f"tl.full((1, 1), {-(2 ** (int(bits) - 1))}, tl.int{bits}).to(tl.{kind}, bitcast=True)"
    number = f'float("{float(value)!r}")' if "float" in kind else str(int(value))
    return f"tl.full((1, 1), {number}, tl.{kind})"
