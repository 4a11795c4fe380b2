"""What a stack reads at its index variables, in the cheapest form that is found."""

from collections.abc import Iterable

from viewstack.expr.core import Atom, Dim, call
from viewstack.expr.equalities import equalities_of
from viewstack.expr.walk import Substitution, calls_in
from viewstack.views.analysis.merging import read_of
from viewstack.views.analysis.reduction import reduced
from viewstack.views.index.indexing import Access, index_variables
from viewstack.views.index.polish import polish
from viewstack.views.stack import Stack


def best_read(stack: Stack) -> Access:
    """Polished, and in the stack's own variables."""
    plain = _polished(stack)
    if not stack.guards or (other := reduced(stack)) == stack or not any(cost_of([plain])):
        return plain
    restored = equalities_of(stack.guards).restored
    pairs = zip(index_variables(other), index_variables(stack), strict=True)
    known: dict[Atom, Dim] = {theirs: ours.expr for theirs, ours in pairs}
    offset, conditions = _polished(other)
    known |= {atom: atom.expr for atom in calls_in([offset, *conditions]) if not atom.indexed}
    rename = Substitution(known, lambda op, a, b: call(op, restored(a), restored(b)))
    found = Access(restored(rename(offset)), tuple(restored(rename(condition)) for condition in conditions))
    return min(plain, found, key=lambda read: cost_of([read]))


def cost_of(reads: Iterable[Access]) -> tuple[int, int]:
    """The divisions and the tests that each element takes. A quotient and its remainder are one division."""
    reads = list(reads)
    calls = calls_in(value for offset, conditions in reads for value in (offset, *conditions))
    divisions = {atom.children for atom in calls if atom.indexed and atom.op in ("//", "%")}
    return len(divisions), len({test for read in reads for test in read.conditions if not isinstance(test, int)})


def _polished(stack: Stack) -> Access:
    read = read_of(stack)
    (offset,), conditions = polish(stack, [read.offset], read.conditions)
    return Access(offset, tuple(conditions))
