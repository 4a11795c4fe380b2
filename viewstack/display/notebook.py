"""A stack as HTML, for Jupyter."""

from collections.abc import Iterable
from contextlib import suppress
from html import escape
from itertools import chain

from viewstack.display import tables
from viewstack.display.picture import draw
from viewstack.display.svg import as_svg
from viewstack.errors import ViewError
from viewstack.views.analysis.sampling import sample_bindings
from viewstack.views.binding import bind_all
from viewstack.views.stack import Stack

_ROWS = _COLUMNS = 16


def as_html(stack: Stack) -> str:
    fields = [(name, "; ".join(texts)) for name, texts in tables.fields(stack).items() if texts]
    parts = [f"<table>{''.join(_row('td', field) for field in fields)}</table>"]
    for name, caption, rows in tables.block_tables(stack):
        body = _row("th", tables.COLUMNS) + "".join(_row("td", row) for row in rows)
        parts.append(f"<p><b>{name}</b> {escape(caption)}</p><table>{body}</table>")
    return f"<div>{''.join(parts)}{_picture(stack)}</div>"


def _row(tag: str, texts: Iterable[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(text)}</{tag}>' for text in texts)}</tr>"


def _picture(stack: Stack) -> str:
    """A symbolic view is drawn at a small binding, if one is found."""
    small = ({symbol.name: value for symbol in stack.symbols} for value in (4, 6, 8))
    for values in chain(small, sample_bindings([stack], 20)):
        with suppress(ViewError):
            picture = as_svg(draw(bind_all(stack, values), _ROWS, _COLUMNS))
            at = ", ".join(f"{name}={value}" for name, value in values.items())
            return f"<p>drawn at {escape(at)}</p>{picture}" if values else picture
    return ""
