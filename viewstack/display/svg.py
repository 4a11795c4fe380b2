"""Grids as one SVG image."""

from collections.abc import Sequence
from html import escape

from viewstack.display.picture import Grid

ROWS, COLUMNS = 32, 32

# In pixels. The font is monospaced, so a text's width follows from its length.
_LETTER, _LINE, _MARGIN = 7.3, 22, 14
_GREY, _MARK = "#6b7280", ' stroke="#dc2626" stroke-width="2"'
# In lines.
_GAP = 0.4


def as_svg(grids: Sequence[Grid]) -> str:
    parts: list[str] = []
    left = float(_MARGIN)
    for grid in grids:
        left += _add_grid(grid, left, parts) + 2 * _MARGIN
    width = round(left - _MARGIN)
    height = (
        _MARGIN + round(_LINE * max(_line_of(grid, len(grid.rows)) + bool(grid.note) for grid in grids)) + _MARGIN // 2
    )
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        ' font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="12">'
    )
    return "\n".join([head, f'<rect width="{width}" height="{height}" fill="#ffffff"/>', *parts, "</svg>", ""])


def _line_of(grid: Grid, row: int) -> float:
    return 2 + row + _GAP * sum(gap <= row for gap in grid.gaps)


def _add_grid(grid: Grid, left: float, parts: list[str]) -> float:
    """The width that the grid takes."""

    def text(content: str, x: float, line: float, anchor: str, fill: str = _GREY) -> None:
        y = _MARGIN // 2 + round(_LINE * line) + 15
        parts.append(f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}" fill="{fill}">{escape(content)}</text>')

    pitch = max(round(grid.cell_width * _LETTER) + 10, _LINE)
    first = left + (grid.label_width + bool(grid.label_width)) * _LETTER
    text(grid.title, left, 0, "start", "#111827")
    for k, label in enumerate(grid.columns):
        text(label, first + (k + 0.5) * pitch, 1, "middle")
    for row, (label, cells) in enumerate(grid.rows):
        line = _line_of(grid, row)
        text(label, first - _LETTER, line, "end")
        for k, cell in enumerate(cells):
            place = f'x="{first + k * pitch + 1:.1f}" y="{_MARGIN // 2 + round(_LINE * line) + 1}"'
            size = f'width="{pitch - 2}" height="{_LINE - 2}"'
            parts.append(f'<rect {place} {size} rx="3" fill="{cell.colour or "#f1f2f4"}"{_MARK * cell.marked}/>')
            text(cell.text, first + (k + 0.5) * pitch, line, "middle", "#111827" if cell.colour else _GREY)
    text(grid.note, left, _line_of(grid, len(grid.rows)), "start")
    return max(first - left + pitch * len(grid.columns), _LETTER * max(len(grid.title), len(grid.note)))
