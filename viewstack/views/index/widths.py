"""Whether the integers of a rendered function hold all that it computes."""

from collections.abc import Mapping, Sequence
from math import inf

from viewstack import limits
from viewstack.errors import LimitError
from viewstack.expr.core import Dim, Symbol
from viewstack.expr.intervals import Interval
from viewstack.expr.walk import symbols_in
from viewstack.views.index.steps import Instruction, Listing, Slot, range_in

_LARGEST_32 = 2**31 - 1


def check_64_bits(listing: Listing, ranges: Mapping[Instruction, Interval], inputs: Sequence[Symbol]) -> None:
    """Refuse what is known not to fit. With symbols, that is known only of the constants."""
    concrete = all(symbol.indexed for symbol in inputs)
    for number in [*_operands(listing), *(end for ends in ranges.values() for end in ends if concrete)]:
        if isinstance(number, int):
            limits.check_integer(number, "a value on the way to an offset")


def check_32_bits(listing: Listing, ranges: Mapping[Instruction, Interval], inputs: Sequence[Symbol]) -> None:
    """Refuse what is not proved to fit. A dim that nothing uses need not."""
    indices = [node for node, symbol in zip(listing.nodes, inputs, strict=False) if symbol.indexed]
    reach = {slot: max(map(abs, range_in(ranges, slot))) for slot in (*indices, *_operands(listing))}
    doubted = [slot for slot, most in reach.items() if most > _LARGEST_32]
    wide = [slot for slot, fits in zip(doubted, listing.stays_within(doubted, _LARGEST_32), strict=True) if not fits]
    if not wide:
        return
    dims = [symbol for symbol in symbols_in(_values_under(wide)) if not symbol.indexed or symbol.maximum is None]
    if unbounded := [symbol.name for symbol in dims if symbol.range[1] == inf]:
        example = f"dim({unbounded[0]!r}, max=...)"
        raise LimitError(f"32 bits need an upper bound for {', '.join(unbounded)}: declare one, as in {example}")
    remedy = f"lower the max of {' or '.join(symbol.name for symbol in dims)}, or use" if dims else "use"
    raise LimitError(f"a value on the way to an offset is not proved to fit in 32 bits: {remedy} 64 bits")


def _operands(listing: Listing) -> list[Slot]:
    return [*listing.values, *(arg for node in listing.nodes for arg in node.args)]


def _values_under(slots: Sequence[Slot]) -> list[Dim]:
    """The inputs that these are computed from."""
    pending, seen = list(slots), set[Instruction]()
    while pending:
        if isinstance(slot := pending.pop(), Instruction) and slot not in seen:
            seen.add(slot)
            pending += slot.args
    return [node.value for node in seen if node.op == "input" and node.value is not None]
