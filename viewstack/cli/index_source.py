"""What `viewstack index` prints."""

from collections.abc import Sequence

from viewstack.errors import ShapeError
from viewstack.expr.text import show_shape
from viewstack.views.analysis.loops import in_loops, together
from viewstack.views.index.render import Bits, Language, render
from viewstack.views.index_expr import IndexExpr
from viewstack.views.loop_nest import SharedIndex
from viewstack.views.stack import Stack


def index_source(
    stacks: Sequence[Stack], language: Language, name: str, coordinates: bool, nest: bool, bits: Bits
) -> str:
    if len(stacks) == 1 and not nest:
        return IndexExpr(stacks[0]).render(language, name, coordinates=coordinates, bits=bits)
    if coordinates:
        raise ShapeError("--coordinates is for one view, without --nest")
    index = SharedIndex(in_loops(together(stacks)) if nest else together(stacks))
    source = render(*index.listing(None), language, name, "offsets", bits)
    if not nest:
        return source
    # Each line ends in a bracket, so no dim's name can join it to the next.
    notes = [
        f"extents  {show_shape(index.stacks[0].shape)}",
        f"interior {', '.join(map(show_shape, index.interior()))}",
    ]
    return "".join(f"{'//' if language in ('c', 'cuda') else '#'} {note}\n" for note in notes) + source
