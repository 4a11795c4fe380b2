"""The parameters of a rendered function."""

from collections.abc import Iterable, Sequence
from typing import Any

from viewstack.errors import BindError
from viewstack.expr.core import Dim, Symbol
from viewstack.expr.declare import declare
from viewstack.expr.public import is_sympy
from viewstack.expr.walk import atoms_in
from viewstack.views.arguments import items


def inputs_of(
    variables: Sequence[Symbol], symbols: Sequence[Symbol], params: Iterable[Any] | None, needed: Sequence[Dim]
) -> list[Symbol]:
    """The variables, and then the symbols that `params` names, by default all. It may name a variable among them."""
    if params is None:
        return list(dict.fromkeys([*variables, *symbols]))
    names = [getattr(p, "name", p) if is_sympy(p) else p for p in items(params, "params")]
    declared = {known.name: known for known in symbols}
    # A name that the view does not use is kept, so that several views can share one signature.
    listed = [declared.get(spare.name, spare) for spare in (declare(name, 0, None, 1) for name in names)]
    inputs = [variable for variable in variables if variable not in listed] + listed
    if len({known.name for known in inputs}) < len(inputs):
        raise BindError(f"params {names} repeat a name, or use that of an index")
    for atom in atoms_in(needed):
        if isinstance(atom, Symbol) and atom not in inputs:
            raise BindError(f"params {names} leave out {atom.name}, which the index needs")
    return inputs
