"""The public loop nest."""

from collections.abc import Iterable, Sequence

from viewstack.errors import ShapeError
from viewstack.expr.core import Symbol
from viewstack.expr.public import SympySymbol, UserDim, to_user
from viewstack.expr.text import show_shape
from viewstack.locks import cached_property
from viewstack.views.analysis import loops, merging
from viewstack.views.analysis.interior import interior
from viewstack.views.analysis.reading import best_read
from viewstack.views.index.indexing import index_variables
from viewstack.views.index.interiors import Span
from viewstack.views.index.parameters import inputs_of
from viewstack.views.index.polish import standing_facts
from viewstack.views.index.render import Bits, Language, render
from viewstack.views.index.steps import Listing, Step, list_steps
from viewstack.views.stack import Stack
from viewstack.views.view import View, stack_of


class SharedIndex:
    """The index expressions of several stacks of one shape, with what they share computed once."""

    def __init__(self, stacks: Sequence[Stack]) -> None:
        self.stacks, self.variables = stacks, index_variables(stacks[0])
        self.reads = [best_read(merging.simplify(stack)) for stack in stacks]

    def interior(self) -> list[Span]:
        conditions = dict.fromkeys(condition for read in self.reads for condition in read.conditions)
        return interior(self.stacks, self.variables, list(conditions))

    def listing(self, params: Iterable[object] | None, tested: bool = True) -> tuple[Listing, list[Symbol]]:
        offsets = [read.offset for read in self.reads]
        tests = [read.conditions if tested else () for read in self.reads]
        needed = [*offsets, *(condition for test in tests for condition in test)]
        inputs = inputs_of(self.variables, self.stacks[0].symbols, params, needed)
        return Listing(inputs, offsets, tests, standing_facts(self.stacks[0])), inputs


class LoopNest:
    """One nest of loops over `views` of one shape, which meets their elements in row-major order.

    Axes are split until divisions vanish, and joined where every view allows it. There is at least one loop.

    >>> H, W = vs.dim("H"), vs.dim("W")
    >>> vs.LoopNest(vs.View.contiguous(H * W), vs.View.contiguous((H, W)).T.reshape(-1))
    LoopNest(extents=(W, H), views=2)
    """

    def __init__(self, *views: View) -> None:
        if not views:
            raise ShapeError("a loop nest needs at least one view")
        self._index = SharedIndex(loops.in_loops(loops.together(list(map(stack_of, views)))))

    @property
    def extents(self) -> tuple[UserDim, ...]:
        """The number of steps of each loop, from the outermost.

        >>> vs.LoopNest(vs.View.contiguous((2, 3, 4))).extents
        (24,)
        """
        return self.views[0].shape

    @cached_property
    def views(self) -> tuple[View, ...]:
        """The views, each reshaped to `extents`. Each has the symbols and the guards of them all.

        >>> vs.LoopNest(vs.View.contiguous((2, 3)).T.reshape(6)).views[0].strides
        (1, 3)
        """
        return tuple(map(View, self._index.stacks))

    @cached_property
    def interior(self) -> tuple[tuple[UserDim, UserDim], ...]:
        """A `(start, stop)` for each loop: a box in which no view has padding, as `View.interior` finds it.

        >>> vs.LoopNest(vs.View.contiguous(8).pad([(1, 1)]).window(3, axis=0)).interior
        ((1, 7), (0, 3))
        """
        return tuple((to_user(start), to_user(stop)) for start, stop in self._index.interior())

    @cached_property
    def steps(self) -> list[Step]:
        """As `IndexExpr.steps`, for all the views. The outputs are `offset0`, `valid0`, `offset1` and so on.

        >>> [step.name for step in vs.LoopNest(vs.View.contiguous(4), vs.View.contiguous(5)[1:]).steps]
        ['i0', 't0', 'offset0', 'valid0', 'offset1', 'valid1']
        """
        return list_steps(*self._index.listing(None), numbered=True)

    def render(
        self,
        language: Language,
        name: str = "view_index",
        *,
        params: Iterable[str | SympySymbol] | None = None,
        bits: Bits = 64,
        interior: bool = False,
    ) -> str:
        """The source, in `language`, of a function called `name`. It takes an index for each loop, then `params`.

        "python" and "triton" return an `(offset, valid)` for each view. "c" and "cuda" write each view's offset, or -1,
        through a last parameter. `params` and `bits` are as for `IndexExpr.render`. With `interior`, the function
        tests for no padding, and is right only inside that box.

        >>> print(vs.LoopNest(vs.View.contiguous(4).flip(0)).render("python", "at"), end="")
        def at(i0):
            offset0 = 3 - i0
            valid0 = True
            return ((offset0, valid0),)
        """
        return render(*self._index.listing(params, tested=not interior), language, name, "offsets", bits)

    def __repr__(self) -> str:
        return f"LoopNest(extents={show_shape(self._index.stacks[0].shape)}, views={len(self._index.stacks)})"
