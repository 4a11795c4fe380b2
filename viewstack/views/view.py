"""The public `View`: a thin front for the modules beside it."""

import copyreg
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple, NoReturn, Self

from viewstack import limits
from viewstack.display import tables
from viewstack.errors import ShapeError
from viewstack.expr.core import product
from viewstack.expr.public import SympyCondition, SympySymbol, UserDim, to_user
from viewstack.expr.text import show_shape
from viewstack.views import binding, construct, hooks
from viewstack.views.analysis import inversion, layout, merging, sharding, traversal, vectors
from viewstack.views.analysis.interior import interior
from viewstack.views.analysis.reading import best_read
from viewstack.views.analysis.windows import Windows, find_windows
from viewstack.views.arguments import is_sequence, items
from viewstack.views.blocks import Block, RDim, to_block, to_level
from viewstack.views.draft import Draft, build
from viewstack.views.index.indexing import index_variables
from viewstack.views.index_expr import IndexExpr
from viewstack.views.interop import arrays
from viewstack.views.interop.cute_reader import read_cute
from viewstack.views.interop.cute_writer import write_cute
from viewstack.views.movable import Axes, Dims, Movable, Padding
from viewstack.views.movement import compose, quick
from viewstack.views.movement.patches import read_sweeps, take_patches
from viewstack.views.movement.reshape import regroup
from viewstack.views.stack import Stack


class View(Movable):
    """A map from each index of `shape` to a row-major position in `source_shape`, or to padding.

    Immutable, hashable and picklable. `==` compares structure, so unequal views may still read the same cells.
    Make one with `contiguous`, `strided` or `from_blocks`: the constructor's `stack` is private.

    >>> vs.gather(np.array([10, 20, 30]), vs.View.contiguous(3).flip(0).pad([(1, 0)]))
    array([ 0, 30, 20, 10])
    """

    __slots__ = ("_stack",)

    def __init__(self, stack: Stack) -> None:
        if not isinstance(stack, Stack):
            raise ShapeError("make a view with View.contiguous, View.strided or View.from_blocks")
        _set_stack(self, stack)

    @classmethod
    def contiguous(cls, shape: Dims, *more: UserDim) -> Self:
        """The whole of a row-major source. `shape` is its sizes, or the first of them with the rest in `more`.

        >>> vs.offsets(vs.View.contiguous((2, 3))).tolist()
        [[0, 1, 2], [3, 4, 5]]
        """
        shape = (shape, *more) if more else shape
        return cls(quick.contiguous(shape) or build("make a contiguous view", None, construct.contiguous, shape))

    @classmethod
    def strided(cls, shape: Dims, strides: Dims, offset: UserDim = 0, source_shape: Dims | None = None) -> Self:
        """One unpadded block of `shape`, which starts at `offset` and steps by `strides`. Both count elements.

        `source_shape` is by default the smallest flat one that holds the block.

        >>> vs.offsets(vs.View.strided((2, 2), (4, 1), offset=1)).tolist()
        [[1, 2], [5, 6]]
        """
        sizes, steps = items(shape, "the shape"), items(strides, "the strides")
        if len(sizes) != len(steps):
            raise ShapeError(f"cannot make a strided view: shape {sizes} and strides {steps} differ in length")
        return cls.from_blocks([Block(tuple(map(RDim, sizes, steps)), offset)], source_shape)

    @classmethod
    def from_blocks(cls, blocks: Iterable[Block], source_shape: Dims | None = None) -> Self:
        """A stack of `blocks`. The first addresses `source_shape`, by default the smallest flat one that holds it.

        >>> vs.offsets(vs.View.from_blocks([vs.Block((vs.RDim(4, 2, left=1),))]))
        array([-1,  0,  2,  4])
        """

        def fill(draft: Draft) -> None:
            given = islice(blocks, limits.BLOCKS + 1) if is_sequence(blocks) else [blocks]
            source = None if source_shape is None else construct.read_shape(draft, source_shape)
            construct.assemble(draft, [to_level(draft, block) for block in given], source)

        return cls(build("make a view", None, fill))

    @classmethod
    def from_array(cls, array: Any, base: Any = None) -> Self:
        """The view that a strided NumPy `array` or PyTorch tensor is of the C-contiguous `base`.

        Without `base`, the source is the smallest flat run of memory that holds the array.

        >>> x = np.zeros((2, 3))
        >>> vs.offsets(vs.View.from_array(x.T[1:], x)).tolist()
        [[1, 4], [2, 5]]
        """
        return cls(build("find an array's view", None, arrays.read_array, array, base))

    @classmethod
    def from_function(cls, function: Callable[[Any], Any], source: Any) -> Self:
        """The view that a `function` of movement ops makes of its one argument. Any other operation is refused.

        `source` is a shape, perhaps symbolic, for a NumPy function, or an example tensor for a PyTorch one.

        >>> vs.View.from_function(lambda x: np.pad(x, 1).T, (vs.dim("H"), 3)).shape
        (5, H + 2)
        """
        return cls(hooks.trace_movements(function, source))

    @classmethod
    def from_cute(cls, text: str) -> Self:
        """The view of a layout whose `text` is in CuTe's notation, over the smallest flat source that holds it.

        Each top-level mode is an axis, and the modes nested in it count first-fastest. `A o B` composes layouts,
        swizzles and offsets as CuTe does, and a name or a `?` is a dim.

        >>> vs.offsets(vs.View.from_cute("(2,(2,2)):(4,(2,1))")).tolist()
        [[0, 2, 1, 3], [4, 6, 5, 7]]
        """
        return cls(read_cute(text))

    def to_cute(self) -> str | None:
        """The view in CuTe's notation, or None if it has padding or a negative stride.

        >>> vs.View.contiguous((2, 3)).T.reshape(6).to_cute()
        '((2,3)):((3,1))'
        """
        return write_cute(self._stack)

    @property
    def blocks(self) -> tuple[Block, ...]:
        """The stack of blocks. The first addresses the source, and the last has the view's shape.

        >>> vs.View.contiguous(6)[1::2].blocks
        (Block(dims=(RDim(dim=3, stride=2, left=0, right=0),), offset=1),)
        """
        return tuple(map(to_block, self._stack.levels))

    @property
    def source_shape(self) -> tuple[UserDim, ...]:
        """The shape of the array that the view reads.

        >>> vs.View.contiguous((2, 3)).reshape(6).source_shape
        (2, 3)
        """
        return tuple(map(to_user, self._stack.source))

    @property
    def free_symbols(self) -> frozenset[SympySymbol]:
        """Every unbound symbol given to the constructor or an op, or named in a bound.

        >>> vs.View.contiguous((vs.dim("n"), 3)).free_symbols
        frozenset({n})
        """
        return frozenset(to_user(symbol.expr) for symbol in self._stack.symbols)

    @property
    def guards(self) -> tuple[SympyCondition, ...]:
        """The sympy conditions that the ops needed and could not prove. `bind` checks them.

        >>> vs.View.contiguous(vs.dim("n")).window(3, axis=0).guards
        (n >= 3,)
        """
        if not self._stack.guards:
            return ()
        from viewstack.expr.sympy_bridge import Writer

        writer = Writer(guard.value for guard in self._stack.guards)
        return tuple(writer.comparison(*guard) for guard in self._stack.guards)

    def bind(self, mapping: Mapping[Any, UserDim] | None = None, /, **values: UserDim) -> Self:
        """Give values to some or all symbols: in `mapping`, by symbol or by name, or as the keywords `values`.

        A value is a number, or an expression in dims, and all are put in at once. Raises `BindError` for an unknown
        name, a value outside its bounds, or one that breaks a guard.

        >>> vs.View.contiguous((vs.dim("n"), vs.dim("m"))).bind(n=2, m=2 * vs.dim("k")).shape
        (2, 2*k)
        """
        draft = Draft()
        bindings = binding.read_values(mapping, draft.dim)
        binding.merge_bindings(bindings, binding.read_values(values, draft.dim))
        binding.check_known(bindings, self._stack)
        return self._with_stack(binding.bind(self._stack, bindings, draft)) if bindings else self

    def simplify(self) -> Self:
        """The same offsets in as few blocks as can be found: one, whenever one can give them.

        >>> view = vs.View.contiguous(8).dilate(3, axis=0)[::3]
        >>> len(view.blocks), len(view.simplify().blocks)
        (2, 1)
        """
        return self._or_self(merging.simplify(self._stack))

    def index(self, indices: Dims | None = None) -> IndexExpr:
        """The source offset and the validity of an element, as expressions in its indices.

        `indices` are the caller's own, one per axis, in dims with bounds. Outside the shape, an element is not valid.

        >>> vs.View.contiguous((4, 3)).index([vs.dim("row", min=0, max=3), 2]).offset
        3*row + 2
        """
        return IndexExpr(self._stack, indices)

    def interior(self) -> tuple[tuple[UserDim, UserDim], ...]:
        """A `(start, stop)` for each axis: a box that holds no padding, as large as can be found. It may be empty.

        >>> vs.View.contiguous(vs.dim("n", min=2)).pad([(1, 1)]).window(3, axis=0).interior()
        ((1, n - 1), (0, 3))
        """
        stack = merging.simplify(self._stack)
        spans = interior([stack], index_variables(stack), best_read(stack).conditions)
        return tuple((to_user(start), to_user(stop)) for start, stop in spans)

    def vector_width(self, axis: int = -1, limit: int = 16) -> int:
        """How many elements along `axis` one aligned load can read: a power of two, up to `limit`.

        It divides the axis. At every legal binding, each aligned group of that many elements is all padding, or reads
        consecutive cells from a multiple of it.

        >>> vs.View.contiguous((5, 12)).pad([(0, 0), (4, 0)]).vector_width()
        4
        """
        return vectors.vector_width(self._stack, axis, limit)

    def bank_conflicts(self, itemsize: int) -> int:
        """How many ways the worst instruction conflicts in shared memory, where 1 is none. A cell has `itemsize` bytes.

        The shape is `(..., 32, values)`: instructions, a warp's lanes, and the consecutive, aligned values of a lane.

        >>> vs.View.contiguous((32, 32)).T[..., None].bank_conflicts(4)
        32
        """
        from viewstack.views.analysis.warps import list_warps

        return list_warps(self._stack, itemsize).ways()

    def sectors(self, itemsize: int) -> int:
        """The most 32-byte sectors that one instruction touches, if the source starts at one.

        The shape and `itemsize` are as for `bank_conflicts`.

        >>> vs.View.contiguous((32, 32))[..., None].sectors(4)
        4
        """
        from viewstack.views.analysis.warps import list_warps

        return list_warps(self._stack, itemsize).sectors()

    def then(self, outer: "View") -> Self:
        """The view `outer` applied to this view's result, which must fit its source as an array would.

        >>> vs.offsets(vs.View.contiguous(6)[::2].then(vs.View.contiguous(3).flip(0)))
        array([4, 2, 0])
        """
        return self._move("apply a view to", compose.then, stack_of(outer))

    def invert(self) -> Self | None:
        """The view that undoes a disjoint view, with unread cells as padding. None where none is found.

        >>> vs.offsets(vs.View.contiguous(4)[::2].invert())
        array([ 0, -1,  1, -1])
        """
        stack = inversion.invert(self._stack)
        return None if stack is None else self._or_self(stack)

    def adjoint(self) -> Self | None:
        """For each cell of the source, the elements that read it: a view of this one, with a last axis of taps.

        So `gather(y, view.adjoint()).sum(-1)` is `scatter_add(y, view)`. A cell with fewer readers than there are taps
        has padding. Only a symbolic view can give None.

        >>> vs.offsets(vs.View.contiguous(4).window(2, axis=0).adjoint()).tolist()
        [[0, -1], [2, 1], [4, 3], [-1, 5]]
        """
        stack = inversion.adjoint(self._stack)
        return None if stack is None else self._with_stack(stack)

    def windows(self, source_shape: Dims | None = None) -> Windows | None:
        """The sliding windows that the view is, however it was built, or None.

        `source_shape` gives the axes of a flat source. Of a window's two output axes, the later is the kernel.

        >>> vs.im2col((1, 3, 32, 32), (3, 5), stride=2).windows().kernel
        (3, 5)
        """
        stack = self._stack
        if source_shape is not None:
            stack = build("find the windows of", stack, compose.read_source_as, source_shape)
        return find_windows(stack)

    def reshapes_in_place(self, shape: Dims, *more: UserDim, axes: Sequence[int] | None = None) -> bool:
        """Whether `reshape` would push no block, given the same `shape`, `more` and `axes`.

        >>> vs.View.contiguous((2, 3)).T.reshapes_in_place(6)
        False
        """
        return len(self.reshape(shape, *more, axes=axes)._stack.levels) <= len(self._stack.levels)

    @property
    def strides(self) -> tuple[UserDim | None, ...]:
        """For each axis, the step in the source between real neighbours, or None where it is not constant.

        >>> vs.View.contiguous((2, 3)).T.strides
        (1, 3)
        """
        return tuple(None if stride is None else to_user(stride) for stride in layout.strides(self._stack))

    @property
    def is_contiguous(self) -> bool:
        """Whether the view is one unpadded row-major run, at any offset.

        It counts positions in the source, and not memory. For how an array lies in memory, use `from_array`.

        >>> vs.View.contiguous((4, 3))[1:3].is_contiguous
        True
        """
        return layout.is_contiguous(self._stack)

    def is_disjoint(self) -> bool:
        """True only where it is proved that no two elements read one cell.

        >>> [vs.View.contiguous(6).window(2, axis=0, step=step).is_disjoint() for step in (1, 2)]
        [False, True]
        """
        return inversion.is_disjoint(self._stack)

    def span(self) -> tuple[UserDim, UserDim]:
        """A `(start, stop)` that holds every offset read. It is tight if one block can give the offsets.

        >>> vs.View.contiguous((4, 3))[1:3].span()
        (3, 9)
        """
        start, stop, _ = layout.rebase(self._stack)
        return to_user(start), to_user(stop)

    def rebased(self) -> Self:
        """The same view over a flat buffer of just the cells in `span()`.

        >>> vs.View.contiguous((4, 3))[1:3].rebased()
        View(shape=(2, 3), source_shape=(6,), blocks=1)
        """
        return self._or_self(layout.rebase(self._stack)[2])

    def offset_at(self, index: Dims) -> UserDim | None:
        """The source offset of the element at `index`, or None for padding.

        >>> vs.View.contiguous((2, 3)).T.offset_at((2, 1))
        5
        """
        offset = layout.offset_at(self._stack, items(index, "the index"))
        return None if offset is None else to_user(offset)

    def runs(self) -> Iterator[tuple[int | None, int, int]]:
        """The elements of a concrete view in order, lazily, as `(offset, length, stride)`. Padding has offset None.

        >>> list(vs.View.contiguous(6)[::2].pad([(1, 0)]).runs())
        [(None, 1, 0), (0, 3, 2)]
        """
        stack = merging.simplify(binding.bind_all(self._stack, {}))
        return traversal.Walker(stack.levels).runs(self.size)

    def shard(self, parts: Axes, *, axis: Axes) -> tuple["Shard", ...]:
        """A concrete view cut into exactly `parts` along `axis`, each with the box of the source that it reads.

        Sizes differ by at most one, so some shards are empty if there are more parts than cells. Several axes, with a
        count for each, give a grid in row-major order.

        >>> [shard.source for shard in vs.View.contiguous(10).window(3, axis=0).shard(2, axis=0)]
        [(slice(0, 6, None),), (slice(4, 10, None),)]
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

    # `serde.files` tells pickle how to store a plain `View`. A subclass is stored as its class and a plain view.
    def __getstate__(self) -> "View":
        return View(self._stack)

    def __setstate__(self, plain: "View") -> None:
        type(self).__init__(self, plain._stack)

    def __copy__(self) -> Self:
        return type(self)(self._stack)

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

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
    """The `(N·ΠO, C·ΠK)` patch view of a source whose `shape` is `(N, C, *spatial)`.

    `kernel` is the number of taps, `stride` the step between patches and `dilation` the step between taps: each one
    value, or one per spatial axis. `padding` is one width, one width or pair per axis, "same" or "valid".

    >>> vs.offsets(vs.im2col((1, 1, 2, 3), 2)).tolist()
    [[0, 1, 3, 4], [1, 2, 4, 5]]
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


def find_swizzle(*accesses: View, itemsize: int) -> tuple[int, int, int] | None:
    """The least `(bits, base, shift)` of a swizzle of their source under which none of the `accesses` conflicts.

    They and `itemsize` are as for `View.bank_conflicts`. It is `(0, 0, 0)` if none is needed, and None if none will do.

    >>> vs.find_swizzle(vs.View.contiguous((32, 8, 8)).permute(1, 0, 2), itemsize=2)
    (3, 3, 3)
    """
    from viewstack.views.analysis.cures import least_swizzle
    from viewstack.views.analysis.warps import list_warps

    if not accesses:
        raise ShapeError("find_swizzle needs at least one view")
    found = least_swizzle([list_warps(stack_of(access), itemsize, every=True) for access in accesses])
    return None if found is None else (found.bits, found.base, found.shift)


class Shard(NamedTuple):
    """A part of a view, from `View.shard`: its `view` reads the box `source`, and gives the box `target` of the whole.

    >>> x, (_, shard) = np.arange(4), vs.View.contiguous(4).flip(0).shard(2, axis=0)
    >>> vs.gather(x[shard.source], shard.view), shard.target
    (array([1, 0]), (slice(2, 4, None),))
    """

    view: View
    source: tuple[slice, ...]
    target: tuple[slice, ...]


# A subclass is pickled by its state, which is a plain view.
copyreg.pickle(View, lambda view: hooks.pickled(view))

# Every op makes a view, so these skip `__init__` and `__setattr__`.
_allocate: Any = object.__new__
_set_stack = vars(View)["_stack"].__set__


def stack_of(view: object) -> Stack:
    """The data inside a user's view, for the layers above."""
    if not isinstance(view, View):
        raise ShapeError(f"expected a View, not {type(view).__name__}")
    return view._stack
