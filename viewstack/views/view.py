"""The public `View`: a thin front for the modules beside it."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, NoReturn, Self

from viewstack import limits
from viewstack.errors import ShapeError
from viewstack.expr.public import UserDim, to_user
from viewstack.expr.text import show_shape
from viewstack.views import binding, construct
from viewstack.views.arguments import is_sequence, items
from viewstack.views.blocks import Block, RDim, to_block, to_level
from viewstack.views.draft import Draft
from viewstack.views.index_expr import IndexExpr
from viewstack.views.movable import Dims, Movable, build
from viewstack.views.stack import Stack


class View(Movable):
    """A map from each index of `shape` to a row-major position in `source_shape`, or to padding.

    Immutable, hashable and picklable. `==` compares structure, so unequal views may still read the same cells.
    """

    __slots__ = ("_stack",)

    def __init__(self, stack: Stack) -> None:
        if not isinstance(stack, Stack):
            raise ShapeError("make a view with View.contiguous, View.strided or View.from_blocks")
        object.__setattr__(self, "_stack", stack)

    @classmethod
    def contiguous(cls, shape: Dims) -> Self:
        """The whole of a row-major source of this shape."""

        def fill(draft: Draft) -> None:
            construct.contiguous(draft, construct.read_shape(draft, shape))

        return cls(build("make a contiguous view", None, fill))

    @classmethod
    def strided(cls, shape: Dims, strides: Dims, offset: UserDim = 0, source_shape: "Dims | None" = None) -> Self:
        """One unpadded block. Strides count elements."""
        sizes, steps = items(shape, "the shape"), items(strides, "the strides")
        if len(sizes) != len(steps):
            raise ShapeError(f"cannot make a strided view: shape {sizes} and strides {steps} differ in length")
        return cls.from_blocks([Block(tuple(map(RDim, sizes, steps)), offset)], source_shape)

    @classmethod
    def from_blocks(cls, blocks: Iterable[Block], source_shape: "Dims | None" = None) -> Self:
        """A stack whose first block addresses the source, by default the smallest flat one that holds it."""

        def fill(draft: Draft) -> None:
            given = islice(blocks, limits.BLOCKS + 1) if is_sequence(blocks) else [blocks]
            source = None if source_shape is None else construct.read_shape(draft, source_shape)
            construct.assemble(draft, [to_level(draft, block) for block in given], source)

        return cls(build("make a view", None, fill))

    @property
    def blocks(self) -> tuple[Block, ...]:
        """`blocks[0]` addresses the source, and `blocks[-1]` has the view's shape."""
        return tuple(map(to_block, self._stack.levels))

    @property
    def source_shape(self) -> tuple[UserDim, ...]:
        return tuple(map(to_user, self._stack.source))

    @property
    def free_symbols(self) -> frozenset[Any]:
        """Every unbound symbol given to the constructor or an op, or named in a bound."""
        return frozenset(to_user(symbol.expr) for symbol in self._stack.symbols)

    @property
    def guards(self) -> tuple[Any, ...]:
        """The sympy conditions that the ops needed and could not prove. `bind` checks them."""
        if not self._stack.guards:
            return ()
        from viewstack.expr.sympy_bridge import Writer

        writer = Writer(guard.value for guard in self._stack.guards)
        return tuple(writer.comparison(*guard) for guard in self._stack.guards)

    def bind(self, mapping: Mapping[Any, int] | None = None, /, **values: int) -> Self:
        """Give values to some or all symbols, by name.

        Raises `BindError` for an unknown name, a value outside its bounds, or one that breaks a guard.
        """
        bindings = binding.read_bindings(mapping)
        binding.merge_bindings(bindings, binding.read_bindings(values))
        binding.check_known(bindings, self._stack)
        return self._with_stack(binding.bind(self._stack, bindings)) if bindings else self

    def index(self) -> IndexExpr:
        """The source offset and the validity of an element, as expressions in its indices."""
        return IndexExpr(self._stack)

    def _with_stack(self, stack: Stack) -> Self:
        return type(self)(stack)

    def __eq__(self, other: object) -> bool:
        return self._stack == other._stack if isinstance(other, View) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._stack)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._stack,)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a View is immutable")

    def __repr__(self) -> str:
        levels, source = self._stack[:2]
        return f"View(shape={show_shape(levels[-1].shape)}, source_shape={show_shape(source)}, blocks={len(levels)})"


def stack_of(view: object) -> Stack:
    """The data inside a user's view, for the layers above."""
    if not isinstance(view, View):
        raise ShapeError(f"expected a View, not {type(view).__name__}")
    return view._stack
