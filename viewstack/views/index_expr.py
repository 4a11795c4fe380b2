"""The public index expression."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from viewstack.errors import BindError, ShapeError
from viewstack.expr.core import Symbol
from viewstack.expr.declare import declare
from viewstack.expr.public import is_sympy, to_user
from viewstack.expr.text import show, show_comparison
from viewstack.expr.walk import atoms_in
from viewstack.views.indexing import access, index_variables
from viewstack.views.render import python_source
from viewstack.views.stack import Stack


class IndexExpr:
    """Where each element of a view is in its source. Get one from `View.index`."""

    def __init__(self, stack: Stack) -> None:
        self._symbols = stack.symbols
        self._variables = index_variables(stack)
        self._access = access(stack, [0 if v.maximum == 0 else v.expr for v in self._variables])

    @cached_property
    def variables(self) -> tuple[Any, ...]:
        """One sympy symbol for the index along each axis."""
        return tuple(to_user(variable.expr) for variable in self._variables)

    @cached_property
    def offset(self) -> Any:
        """The row-major position in the source, as a sympy expression. It matters only where `valid`."""
        from viewstack.expr.sympy_bridge import Writer

        return Writer([self._access.offset]).write(self._access.offset)

    @cached_property
    def valid(self) -> Any:
        """The sympy condition under which the element is not padding."""
        from viewstack.expr.sympy_bridge import Writer

        return Writer(self._access.conditions).all_nonnegative(self._access.conditions)

    def render(self, language: str, name: str = "view_index", *, params: Iterable[Any] | None = None) -> str:
        """The source of one function of the indices, then `params`, that returns `(offset, valid)`.

        `params` are symbols or their names, by default all of the view's, sorted by name. The function checks no
        guards, and works on ints and on NumPy arrays.
        """
        if language != "python":
            raise ShapeError(f"cannot render {language!r:.80}: the only language is 'python'")
        symbols = self._symbols if params is None else self._parameters(params)
        return python_source(name, [*self._variables, *symbols], self._access)

    def __repr__(self) -> str:
        valid = " and ".join(show_comparison(">=", condition) for condition in self._access.conditions)
        return f"IndexExpr(offset={show(self._access.offset)}, valid={valid or True})"

    def _parameters(self, params: Iterable[Any]) -> list[Symbol]:
        names = [getattr(param, "name", param) if is_sympy(param) else param for param in params]
        declared = {symbol.name: symbol for symbol in self._symbols}
        # A name that the view does not use is kept, so that several views can share one signature.
        symbols = [declared[name] if name in declared else declare(name, 0, None, 1) for name in names]
        if len({symbol.name for symbol in (*self._variables, *symbols)}) < len(self._variables) + len(symbols):
            raise BindError(f"params {names} repeat a name, or use that of an index")
        for atom in atoms_in([self._access.offset, *self._access.conditions]):
            if isinstance(atom, Symbol) and not atom.indexed and atom not in symbols:
                raise BindError(f"params {names} leave out {atom.name}, which the index needs")
        return symbols
