"""The public index expression."""

from collections.abc import Iterable, Sequence
from typing import Any

from viewstack.errors import ShapeError
from viewstack.expr import guards
from viewstack.expr.core import Atom, Dim, Symbol, call, symbol
from viewstack.expr.facts import Facts
from viewstack.expr.public import SympyCondition, SympyExpr, SympySymbol
from viewstack.expr.text import show, show_comparison
from viewstack.expr.walk import Substitution, atoms_in, symbols_in
from viewstack.locks import cached_property
from viewstack.views.analysis import merging
from viewstack.views.analysis.reading import best_read
from viewstack.views.arguments import items
from viewstack.views.draft import Draft, build
from viewstack.views.index.axis_maps import AxisMap, axis_map
from viewstack.views.index.indexing import NOTHING, Access, access, as_indices, coordinates_of, index_variables, require
from viewstack.views.index.parameters import inputs_of
from viewstack.views.index.polish import polish, standing_facts
from viewstack.views.index.render import Bits, Language, render
from viewstack.views.index.steps import Listing, Step, list_steps
from viewstack.views.stack import Stack

# Merging first removes divisions that are constant or affine only by coincidence. It pays for a stack up to this deep.
_DEEPEST_MERGED = 16


class IndexExpr:
    """Where each element of a view is in its source.

    Get one from `View.index`, which passes the view's private `stack` and your `indices`.

    >>> vs.View.contiguous(4).pad([(1, 0)]).index()
    IndexExpr(offset=i0 - 1, valid=i0 >= 1)
    """

    def __init__(self, stack: Stack, indices: object = None) -> None:
        self._stack = merging.simplify(stack) if len(stack.levels) <= _DEEPEST_MERGED else stack
        # For the caller's own variables: each one's indexed twin, which is used inside.
        self._callers: dict[Atom, Symbol] = {}
        self._given = indices is not None
        if indices is None:
            self._variables = index_variables(stack)
            self._indices = as_indices(self._variables)
            self._offset, self._conditions = best_read(self._stack)
        else:
            self._adopt(items(indices, "the indices"))
            read = self._trace(guards.facts_from(self._stack.guards))
            (self._offset,), conditions = polish(self._stack, [read.offset], read.conditions, self._indices)
            self._conditions = tuple(conditions)

    @cached_property
    def variables(self) -> tuple[SympySymbol, ...]:
        """One sympy symbol for the index along each axis, or else the variables in the caller's `indices`.

        >>> vs.View.contiguous((2, 3)).index().variables
        (i0, i1)
        """
        return self._to_sympy([variable.expr for variable in self._variables])

    @cached_property
    def offset(self) -> SympyExpr:
        """The row-major position in the source, as a sympy expression. It matters only where `valid`.

        >>> vs.View.contiguous((2, 3)).T.index().offset
        i0 + 3*i1
        """
        return self._to_sympy([self._offset])[0]

    @cached_property
    def valid(self) -> SympyCondition:
        """The sympy condition under which the element is not padding.

        >>> vs.View.contiguous(4).pad([(2, 0)]).index().valid
        i0 >= 2
        """
        from viewstack.expr.sympy_bridge import Writer

        return Writer(self._conditions, self._callers).all_nonnegative(self._conditions)

    @cached_property
    def coordinates(self) -> tuple[SympyExpr, ...]:
        """The index along each axis of the source, as sympy expressions. They matter only where `valid`.

        >>> vs.View.contiguous((2, 8)).window(3, axis=1, step=2).index().coordinates
        (i0, 2*i1 + i2)
        """
        return self._to_sympy(self._coordinates[0])

    @cached_property
    def steps(self) -> list[Step]:
        """`offset` and `valid` as single operations in order, for a code generator of your own.

        >>> [step.op for step in vs.View.contiguous((2, 3)).index().steps]
        ['input', 'input', 'mul', 'add', 'output', 'output']
        """
        inputs = [*self._variables, *self._stack.symbols]
        return list_steps(Listing(inputs, [self._offset], [self._conditions], standing_facts(self._stack)), inputs)

    def axis_maps(self) -> tuple[AxisMap | None, ...]:
        """Each source axis as `(Σ index·scale + offset) // divisor`, or None where it is not of that form.

        >>> vs.View.contiguous(8).window(3, axis=0, step=2).index().axis_maps()
        (AxisMap(terms=((0, 2), (1, 1)), offset=0, divisor=1),)
        """
        facts = standing_facts(self._stack)
        for size in self._stack.shape:
            facts.assume(size - 1)
        return tuple(axis_map(coordinate, self._variables, facts) for coordinate in self._coordinates[0])

    def render(
        self,
        language: Language,
        name: str = "view_index",
        *,
        params: Iterable[str | SympySymbol] | None = None,
        coordinates: bool = False,
        bits: Bits = 64,
    ) -> str:
        """The source, in `language`, of a function called `name`. It takes `variables`, then `params`.

        `params` are symbols or their names, by default all of the view's, sorted by name. "python" and "triton"
        return `(offset, valid)`, and "c" and "cuda" the offset or -1. With `coordinates`, the source's indices take the
        offset's place: C writes them through a last parameter, and returns 0 or -1. The function checks no guards.
        With 32 `bits`, it raises `LimitError` unless the bounds of the dims prove that every value fits.

        >>> print(vs.View.contiguous((2, 3)).index().render("python", "at"), end="")
        def at(i0, i1):
            offset = 3*i0 + i1
            valid = True
            return offset, valid
        """
        values, conditions = self._coordinates if coordinates else ([self._offset], self._conditions)
        symbols = [*(variable for variable in self._variables if variable in self._callers), *self._stack.symbols]
        inputs = inputs_of(self._variables, symbols, params, [*values, *conditions])
        listing = Listing(inputs, values, [conditions], standing_facts(self._stack))
        return render(listing, inputs, language, name, "coordinates" if coordinates else "offset", bits)

    def __repr__(self) -> str:
        valid = " and ".join(show_comparison(">=", condition) for condition in self._conditions)
        return f"IndexExpr(offset={show(self._offset)}, valid={valid or True})"

    @cached_property
    def _coordinates(self) -> tuple[list[Dim], list[Dim]]:
        facts = guards.facts_from(self._stack.guards, thorough=True)
        read = self._trace(facts, joined=False)
        return polish(self._stack, coordinates_of(read, self._stack.source, facts), read.conditions, self._indices)

    def _trace(self, facts: Facts, joined: bool = True) -> Access:
        """The caller's indices may overshoot, as a last tile does. An element outside the shape is not valid."""
        inside: list[Dim] = []
        for index, size in zip(self._indices, self._stack.shape, strict=True) if self._given else ():
            if not (require(index, inside, facts) and require(size - 1 - index, inside, facts)):
                return NOTHING
        read = access(self._stack.levels, self._indices, facts, joined)
        return read if read == NOTHING else Access(read.offset, (*inside, *read.conditions))

    def _adopt(self, indices: Sequence[object]) -> None:
        given: list[Dim] = []

        def read(draft: Draft) -> None:
            if len(indices) != len(draft.axes):
                raise ShapeError(f"{len(indices)} indices do not fit {len(draft.axes)} axes")
            given.extend(draft.dim(index, f"the index on axis {axis}") for axis, index in enumerate(indices))

        own, widened = self._stack.symbols, build("index", self._stack, read)
        named = (sorted((a for a in atoms_in([i]) if isinstance(a, Symbol)), key=lambda a: a.name) for i in given)
        loops = list(dict.fromkeys(loop for found in named for loop in found if loop not in own))
        twin = Substitution({}, call)
        for loop in symbols_in(loop.expr for loop in loops):
            if loop in loops:
                high = None if loop.maximum is None else twin(loop.maximum)
                indexed = symbol(loop.name, twin(loop.minimum), high, loop.multiple_of, index=True)
                twin.known[loop], self._callers[indexed] = indexed.expr, loop
        twins = {loop: indexed for indexed, loop in self._callers.items() if isinstance(indexed, Symbol)}
        self._variables = [twins[loop] for loop in loops]
        self._indices = list(map(twin, given))
        self._stack = self._stack._replace(symbols=tuple(s for s in widened.symbols if s not in loops))

    def _to_sympy(self, values: Sequence[Dim]) -> tuple[Any, ...]:
        from viewstack.expr.sympy_bridge import Writer

        return tuple(map(Writer(values, self._callers).write, values))
