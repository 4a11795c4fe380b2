"""A concrete view and its source as two grids, in which an offset has the same colour wherever it appears."""

from collections.abc import Sequence
from colorsys import hls_to_rgb
from math import prod
from typing import NamedTuple, cast

from viewstack.expr.text import show_shape
from viewstack.views.analysis.traversal import Walker
from viewstack.views.stack import Stack

PADDING = "\N{MIDDLE DOT}"

# Neighbouring rows get hues that are far apart, however many rows there are.
_GOLDEN_TURN = 0.382


class Cell(NamedTuple):
    """Padding, and a cell of the source that is not read, have no colour."""

    text: str
    colour: str | None


class Grid(NamedTuple):
    """The last axis runs across, and each row is labelled with its index along the others."""

    title: str
    columns: list[str]
    rows: list[tuple[str, list[Cell]]]
    note: str

    @property
    def cell_width(self) -> int:
        return max(map(len, [*self.columns, *(cell.text for _, cells in self.rows for cell in cells)]), default=1)

    @property
    def label_width(self) -> int:
        return max((len(label) for label, _ in self.rows), default=0)


def draw(stack: Stack, most_rows: int, most_columns: int) -> tuple[Grid, Grid]:
    """The first rows and columns of the view, and the part of the source that those read."""
    shape, source = cast(tuple[tuple[int, ...], tuple[int, ...]], (stack.shape, stack.source))
    (height, width), walker = _as_matrix(shape), Walker(stack.levels)
    rows, columns = range(min(height, most_rows)), range(min(width, most_columns))
    offsets = [[walker.locate(row * width + column) for column in columns] for row in rows]
    read = {offset for row in offsets for offset in row if offset is not None}
    source_height, source_width = _as_matrix(source)
    read_rows, read_columns = (sorted({divmod(offset, source_width)[k] for offset in read}) for k in (0, 1))
    colours = {offset: _colour(*divmod(offset, source_width), read_rows, read_columns) for offset in read}
    shown = [[Cell(PADDING, None) if cell is None else Cell(str(cell), colours[cell]) for cell in r] for r in offsets]
    source_rows, source_columns = (
        _around(read_rows, source_height, most_rows),
        _around(read_columns, source_width, most_columns),
    )
    cells = [[Cell(str(k := r * source_width + c), colours.get(k)) for c in source_columns] for r in source_rows]
    return _grid("view", shape, rows, columns, shown), _grid("source", source, source_rows, source_columns, cells)


def _as_matrix(shape: Sequence[int]) -> tuple[int, int]:
    return (prod(shape[:-1]), shape[-1]) if shape else (1, 1)


def _around(read: list[int], count: int, most: int) -> Sequence[int]:
    """All `count` rows if they fit, or else the run of them that is read, or else the first that are read."""
    if count <= most or not read:
        return range(min(count, most))
    return range(read[0], read[-1] + 1) if read[-1] - read[0] < most else read[:most]


def _colour(row: int, column: int, rows: list[int], columns: list[int]) -> str:
    """The hue tells the source's row and the shade its column. If one row is read, the hue tells the column."""
    along = columns.index(column) / max(len(columns) - 1, 1)
    hue, light = (rows.index(row) * _GOLDEN_TURN, 0.88 - 0.24 * along) if len(rows) > 1 else (0.75 * along, 0.78)
    return "#" + "".join(f"{round(255 * part):02x}" for part in hls_to_rgb(hue % 1, light, 0.7))


def _grid(
    name: str, shape: tuple[int, ...], rows: Sequence[int], columns: Sequence[int], cells: list[list[Cell]]
) -> Grid:
    def label(row: int) -> str:
        return ",".join(str(row // prod(shape[k + 1 : -1]) % size) for k, size in enumerate(shape[:-1]))

    title, counts = (
        f"{name} {show_shape(shape)}",
        zip((rows, columns), _as_matrix(shape), ("rows", "columns"), strict=True),
    )
    if 0 in shape:
        return Grid(title, [], [], "no cells")
    cuts = [f"{len(kept)} of {total} {noun}" for kept, total, noun in counts if len(kept) < total]
    note = f"cut to {' and '.join(cuts)}" if cuts else ""
    return Grid(title, list(map(str, columns)), list(zip(map(label, rows), cells, strict=True)), note)
