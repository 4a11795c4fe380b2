"""An index expression as the source of a function."""

import keyword
import re
from collections.abc import Sequence
from itertools import count

from viewstack.errors import ShapeError
from viewstack.expr.core import Atom, Symbol
from viewstack.expr.text import format_call, format_comparison, format_with
from viewstack.expr.walk import calls_in
from viewstack.views.indexing import Access

_RESERVED = frozenset({"min", "max", "offset", "valid", "__debug__", *keyword.kwlist})


def python_source(name: object, parameters: Sequence[Symbol], access: Access) -> str:
    """A function that returns `(offset, valid)`. It uses `&`, so the indices may be NumPy arrays."""
    if not isinstance(name, str) or not _is_usable(name):
        raise ShapeError(f"a function's name must be an ASCII identifier that is not reserved, not {name!r:.80}")
    taken = {parameter.name for parameter in parameters}
    spare_parameters = (f"p{k}" for k in count() if f"p{k}" not in taken)
    temporaries = (f"t{k}" for k in count() if f"t{k}" not in taken)
    # A dim's name is any text. Parameters are positional, so one that is no identifier can take another.
    names: dict[Atom, str] = {p: p.name if _is_usable(p.name) else next(spare_parameters) for p in parameters}
    lines = [f"def {name}({', '.join(names.values())}):"]
    for atom in calls_in([access.offset, *access.conditions]):
        names[atom] = next(temporaries)
        lines.append(f"    {names[atom]} = {format_call(atom, names)}")
    tests = [format_comparison(">=", condition, names) for condition in access.conditions]
    valid = " & ".join(f"({test})" for test in tests) if len(tests) > 1 else "".join(tests) or "True"
    lines += [f"    offset = {format_with(access.offset, names)}", f"    valid = {valid}"]
    return "\n".join([*lines, "    return offset, valid", ""])


def _is_usable(name: str) -> bool:
    return re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) is not None and name not in _RESERVED
