"""The public `View`: a thin front for the modules beside it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple, NoReturn, Self

from viewstack import limits
from viewstack.display import tables
from viewstack.errors import ShapeError
from viewstack.expr.core import product
from viewstack.expr.public import UserDim, to_user
from viewstack.expr.text import show_shape
from viewstack.views import binding, construct
from viewstack.views.analysis import inversion, layout, merging, sharding, traversal
from viewstack.views.analysis.windows import Windows, find_windows
from viewstack.views.arguments import is_sequence, items
from viewstack.views.blocks import Block, RDim, to_block, to_level
from viewstack.views.draft import Draft, build
from viewstack.views.index_expr import IndexExpr
from viewstack.views.movable import Axes, Dims, Movable, Padding
from viewstack.views.movement import compose, quick
from viewstack.views.movement.patches import read_sweeps, take_patches
from viewstack.views.movement.reshape import regroup
from viewstack.views.stack import Stack


class View(Movable):
    """A map from each index of `shape` to a row-major position in `source_shape`, or to padding.

    Immutable, hashable and picklable. `==` compares structure, so unequal views may still read the same cells.
    """

    __slots__ = ("_stack",)

    def __init__(self, stack: Stack) -> None:
        if not isinstance(stack, Stack):
            raise ShapeError("make a view with View.contiguous, View.strided or View.from_blocks")
        _set_stack(self, stack)

    @classmethod
    def contiguous(cls, shape: Dims, *more: UserDim) -> Self:
        """The whole of a row-major source of this shape."""
        shape = (shape, *more) if more else shape
        return cls(quick.contiguous(shape) or build("make a contiguous view", None, construct.contiguous, shape))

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

    def simplify(self) -> Self:
        """The same offsets in as few blocks as can be found: one, whenever one can give them."""
        return self._or_self(merging.simplify(self._stack))

    def index(self, indices: "Dims | None" = None) -> IndexExpr:
        """The source offset and the validity of an element, as expressions in its indices.

        `indices` are the caller's own, one per axis, in dims with bounds. Outside the shape, an element is not valid.
        """
        return IndexExpr(self._stack, indices)

    def then(self, outer: "View") -> Self:
        """`outer` applied to this view's result, which must fit its source as an array would."""
        return self._move("apply a view to", compose.then, stack_of(outer))

    def invert(self) -> Self | None:
        """The view that undoes a disjoint view, with unread cells as padding. None where none is found."""
        stack = inversion.invert(self._stack)
        return None if stack is None else self._or_self(stack)

    def windows(self, source_shape: "Dims | None" = None) -> Windows | None:
        """The sliding windows that the view is, however it was built, or None.

        `source_shape` gives the axes of a flat source. Of a window's two output axes, the later is the kernel.
        """
        stack = self._stack
        if source_shape is not None:
            stack = build("find the windows of", stack, compose.read_source_as, source_shape)
        return find_windows(stack)

    def reshapes_in_place(self, shape: Dims, *more: UserDim, axes: Sequence[int] | None = None) -> bool:
        """Whether `reshape` with these arguments would push no block."""
        return len(self.reshape(shape, *more, axes=axes)._stack.levels) <= len(self._stack.levels)

    @property
    def strides(self) -> "tuple[UserDim | None, ...]":
        """For each axis, the step in the source between real neighbours, or None where it is not constant."""
        return tuple(None if stride is None else to_user(stride) for stride in layout.strides(self._stack))

    @property
    def is_contiguous(self) -> bool:
        """Whether the view is one unpadded row-major run, at any offset."""
        return layout.is_contiguous(self._stack)

    def is_disjoint(self) -> bool:
        """True only where it is proved that no two elements read one cell."""
        return inversion.is_disjoint(self._stack)

    def span(self) -> tuple[UserDim, UserDim]:
        """A `(start, stop)` that holds every offset read. It is tight if one block can give the offsets."""
        start, stop, _ = layout.rebase(self._stack)
        return to_user(start), to_user(stop)

    def rebased(self) -> Self:
        """The same view over a flat buffer of just the cells in `span()`."""
        return self._or_self(layout.rebase(self._stack)[2])

    def offset_at(self, index: Dims) -> "UserDim | None":
        """One element's source offset, or None for padding."""
        offset = layout.offset_at(self._stack, items(index, "the index"))
        return None if offset is None else to_user(offset)

    def runs(self) -> Iterator[tuple[int | None, int, int]]:
        """The elements of a concrete view in order, lazily, as `(offset, length, stride)`. Padding has offset None."""
        stack = merging.simplify(binding.bind_all(self._stack, {}))
        return traversal.Walker(stack.levels).runs(self.size)

    def shard(self, parts: Axes, *, axis: Axes) -> tuple["Shard", ...]:
        """A concrete view cut into exactly `parts` along `axis`, each with the box of the source that it reads.

        Sizes differ by at most one, so some shards are empty if there are more parts than cells. Several axes, with a
        count for each, give a grid in row-major order.
        """
        shards = sharding.shard(binding.bind_all(self._stack, {}), parts, axis)
        return tuple(Shard(View(stack), source, target) for stack, source, target in shards)

    def _with_stack(self, stack: Stack) -> Self:
        if stack is self._stack:
            return self
        view: Self = _allocate(type(self))
        _set_stack(view, stack)
        return view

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

    def __str__(self) -> str:
        return tables.as_text(self._stack)

    def _repr_html_(self) -> str:
        """What Jupyter shows: the table and the picture."""
        from viewstack.display.notebook import as_html

        return as_html(self._stack)


def im2col(shape: Dims, kernel: Dims, stride: Dims = 1, padding: Padding = 0, dilation: Dims = 1) -> View:
    """The `(N·ΠO, C·ΠK)` patch view of an `(N, C, *spatial)` source.

    `padding` is one width, one width or pair per axis, "same" or "valid".
    """

    def fill(draft: Draft) -> None:
        construct.contiguous(draft, shape)
        spatial = draft.shape[2:]
        if not spatial:
            raise ShapeError(f"the shape must be (N, C, *spatial), and it has {len(draft.axes)} axes")
        take_patches(draft, 2, read_sweeps(draft, spatial, kernel, stride, padding, dilation))
        rows = 1 + len(spatial)
        draft.axes.insert(rows, draft.axes.pop(1))
        regroup(draft, 0, len(draft.axes), [product(draft.shape[:rows]), product(draft.shape[rows:])])

    return View(build("make an im2col view", None, fill))


class Shard(NamedTuple):
    """A part of a view: `gather(x[source], view)` is `gather(x, whole)[target]`."""

    view: View
    source: tuple[slice, ...]
    target: tuple[slice, ...]


# Every op makes a view, so these skip `__init__` and `__setattr__`.
_allocate: Any = object.__new__
_set_stack = vars(View)["_stack"].__set__


def stack_of(view: object) -> Stack:
    """The data inside a user's view, for the layers above."""
    if not isinstance(view, View):
        raise ShapeError(f"expected a View, not {type(view).__name__}")
    return view._stack
