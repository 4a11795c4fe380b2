"""A view, laid out for the terminal."""

from rich import box
from rich.table import Table
from rich.text import Text

from viewstack.expr.text import show, show_bounds, show_comparison, show_shape
from viewstack.views.stack import Level
from viewstack.views.view import View, stack_of


def describe(view: View) -> list[Text | Table]:
    stack = stack_of(view)
    parts: list[Text | Table] = [
        _field("shape", [show_shape(stack.shape)]),
        _field("source", [show_shape(stack.source)]),
        _field("symbols", [show_bounds(symbol) for symbol in stack.symbols]),
        _field("guards", [show_comparison(*guard) for guard in stack.guards]),
    ]
    for number, level in enumerate(stack.levels):
        below = f"block {number - 1}" if number else "the source"
        heading = Text.assemble("\n", (f"block {number}", "bold"), f" reads {below} from offset {show(level.offset)}")
        parts += [heading, _table(level) if level.axes else Text("no axes")]
    return [*parts, Text.assemble("\n", ("index", "bold")), Text(view.index().render("python").rstrip())]


def _field(name: str, lines: list[str]) -> Text:
    return Text.assemble((f"{name:9}", "bold"), f"\n{'':9}".join(lines) or "none")


def _table(level: Level) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for heading in ("axis", "dim", "stride", "left pad", "right pad"):
        table.add_column(heading, justify="right", overflow="fold")
    for number, axis in enumerate(level.axes):
        table.add_row(str(number), *(Text(show(value)) for value in axis))
    return table
