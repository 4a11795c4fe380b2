"""A chain of ops, typed as in Python. It is parsed with `ast`, and only the names listed here are ever called."""

import ast
import inspect
import operator
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any, NamedTuple

import viewstack
from viewstack import limits
from viewstack.errors import FormatError, LimitError, ShapeError, ViewError
from viewstack.expr.public import is_sympy
from viewstack.views.blocks import Block, RDim
from viewstack.views.movable import Movable
from viewstack.views.view import View, im2col

STARTS: dict[str, Callable[..., View]] = {
    "contiguous": View.contiguous,
    "strided": View.strided,
    "from_blocks": View.from_blocks,
    "im2col": im2col,
}
_OPS = [name for name, value in vars(Movable).items() if inspect.isfunction(value) and not name.startswith("_")]
_OPS += ["bind", "invert", "rebased", "simplify", "then"]
_PREFIXES = ("", "View.", "vs.", "vs.View.", "viewstack.", "viewstack.View.")
_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**"}
_FUNCTIONS = {"floordiv": "//", "mod": "%", "min": "min", "max": "max", "Min": "min", "Max": "max"}
_ON_INTS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "**": operator.pow,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
}
# What other libraries call the ops.
_KNOWN_AS = {
    "broadcast_to": "expand",
    "expand_dims": "unsqueeze",
    "flatten": "reshape(-1)",
    "moveaxis": "permute",
    "ravel": "reshape(-1)",
    "sliding_window_view": "window",
    "T": "T without brackets",
    "t": "T",
    "transpose": "permute",
    "unflatten": "reshape",
    "unfold": "window",
    "view": "reshape",
}
_BEFORE_AN_OP = re.compile(r"(?:[\s()]|#.*)*")
_EXCERPT = 72


class ChainError(FormatError):
    """A refusal with its place. `excerpt` is the text around it, and a caret under it."""

    excerpt: tuple[str, str]


class ChainLink(NamedTuple):
    """One op of a chain, as it was typed, and its result."""

    op: str
    text: str
    view: View


def read_chain(text: str, numbers: Mapping[str, int] | None = None) -> list[ChainLink]:
    """Each step of the chain. A name is a dim, unless `numbers` has it."""
    limits.check(len(text), limits.CHAIN_LENGTH, "the length of the chain")
    reader = _Reader(text, numbers or {})
    try:
        return reader.links(reader.parse())
    except (RecursionError, MemoryError):
        raise LimitError("the chain is too long or too deeply nested for Python's parser") from None


class _Reader:
    def __init__(self, text: str, numbers: Mapping[str, int]) -> None:
        self._lines = text.rstrip().split("\n")
        self._numbers = numbers
        self._dims: dict[str, Any] = {}
        # Inside brackets, a chain may be indented and may break its lines anywhere.
        self._source = "(\n" + "\n".join(self._lines) + "\n)"

    def parse(self) -> ast.expr:
        try:
            return _parsed(self._source)
        except (SyntaxError, ValueError) as error:
            failure = error
        # Without the added brackets, an unmatched one is reported where it was typed.
        above, indent = 1, 0
        if len(self._lines) == 1:
            try:
                _parsed(self._lines[0].lstrip())
            except (SyntaxError, ValueError) as error:
                failure, above, indent = error, 0, len(self._lines[0]) - len(self._lines[0].lstrip())
        if not isinstance(failure, SyntaxError):
            raise FormatError("the chain is not valid text")
        line = min(max((failure.lineno or 1) - above, 1), len(self._lines))
        raise self._error(
            line, indent + failure.offset - 1 if failure.offset else len(self._lines[line - 1]), failure.msg
        )

    def links(self, node: ast.expr) -> list[ChainLink]:
        pending = []
        while not (isinstance(node, ast.Call) and _name_of(node.func) in STARTS):
            inner = node.func if isinstance(node, ast.Call) else node
            if not isinstance(inner, ast.Attribute | ast.Subscript) or _name_of(inner):
                with self._at(inner):
                    raise FormatError(f"a chain starts with a call of {_choices(_name_of(inner), list(STARTS))}")
            pending.append((node, inner))
            node = inner.value
        links = [ChainLink(_name_of(node.func), self._text(node), self._call(STARTS[_name_of(node.func)], node, node))]
        for outer, inner in reversed(pending):
            op = inner.attr if isinstance(inner, ast.Attribute) else "index"
            links.append(ChainLink(op, self._text(outer, inner.value), self._apply(links[-1].view, outer, inner)))
        return links

    def _apply(self, view: View, outer: ast.expr, inner: ast.Attribute | ast.Subscript) -> View:
        with self._at(inner):
            if isinstance(inner, ast.Subscript) and outer is inner:
                return view[self._value(inner.slice)]
            name = inner.attr if isinstance(inner, ast.Attribute) else "[]"
            if name == "T" and outer is inner:
                return view.T
            if name not in _OPS:
                if name[0] not in "T_" and hasattr(View, name):
                    raise FormatError(f"{name} gives no view, so it cannot be in a chain")
                raise FormatError(
                    f"{name} is not an op to call: use {_KNOWN_AS.get(name) or _choices(name, sorted(_OPS))}"
                )
            if not isinstance(outer, ast.Call):
                raise FormatError(f"{name} must be called: write {name}(...)")
            result: View | None = self._call(getattr(view, name), outer, inner)
            if result is None:
                raise ShapeError("no inverse was found")
            return result

    def _call(self, function: Callable[..., Any], node: ast.Call, place: ast.expr) -> Any:
        with self._at(place):
            arguments = [self._value(argument) for argument in node.args]
            keywords = {keyword.arg or "**": self._value(keyword.value) for keyword in node.keywords}
            try:
                if len(keywords) < len(node.keywords):
                    raise TypeError("a keyword is repeated")
                inspect.signature(function).bind(*arguments, **keywords)
            except TypeError as error:
                raise FormatError(f"{function.__name__}: {error}") from None
            return function(*arguments, **keywords)

    def _value(self, node: ast.expr | None) -> Any:
        if node is None:
            return None
        with self._at(node):
            match node:
                case ast.Constant(value):
                    return value
                case ast.Tuple(items) | ast.List(items):
                    return (tuple if isinstance(node, ast.Tuple) else list)(map(self._value, items))
                case ast.Slice(start, stop, step):
                    return slice(*map(self._value, (start, stop, step)))
                case ast.Name(name):
                    return self._numbers[name] if name in self._numbers else self._dim(name)
                case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                    return _compute(_SIGNS[ast.Sub if isinstance(sign, ast.USub) else ast.Add], 0, self._value(operand))
                case ast.BinOp(left, sign, right) if type(sign) in _SIGNS:
                    return _compute(_SIGNS[type(sign)], self._value(left), self._value(right))
                case ast.BinOp(_, ast.Div(), _):
                    raise FormatError("sizes are integers: divide with //")
                case ast.Call(function, [left, right], []) if _name_of(function) in _FUNCTIONS:
                    return _compute(_FUNCTIONS[_name_of(function)], self._value(left), self._value(right))
                case ast.Call(function) if _name_of(function) == "dim":
                    symbol = self._call(viewstack.dim, node, node)
                    self._dims[symbol.name] = symbol
                    return self._numbers.get(symbol.name, symbol)
                case ast.Call(function) if _name_of(function) in ("Block", "RDim"):
                    return self._call(Block if _name_of(function) == "Block" else RDim, node, node)
                case ast.Call() | ast.Attribute() | ast.Subscript():
                    return self.links(node)[-1].view
            raise FormatError("an argument is made of numbers, names, + - * // %, min, max, tuples and lists")

    def _dim(self, name: str) -> Any:
        return self._dims.setdefault(name, viewstack.dim(name))

    def _text(self, node: ast.expr, before: ast.expr | None = None) -> str:
        """What was typed for a node, on one line, less the part `before` it."""
        typed = ast.get_source_segment(self._source, node) or ""
        if before is not None:
            typed = typed.split(ast.get_source_segment(self._source, before), 1)[-1]
        return " ".join(_BEFORE_AN_OP.sub("", typed, 1).split())

    @contextmanager
    def _at(self, node: ast.expr) -> Iterator[None]:
        """Point a refusal at a node, or at the part that it adds to the chain."""
        try:
            yield
        except ChainError:
            raise
        except ViewError as error:
            line, column = node.lineno, node.col_offset
            if isinstance(node, ast.Attribute):
                line, column = node.end_lineno or line, (node.end_col_offset or 0) - len(node.attr.encode())
            elif isinstance(node, ast.Subscript):
                line, column = node.slice.lineno, node.slice.col_offset
            line = min(max(line - 1, 1), len(self._lines))
            # `ast` counts columns in bytes.
            before = self._lines[line - 1].encode()[:column].decode(errors="ignore")
            raise self._error(line, len(before), str(error)) from None

    def _error(self, line: int, column: int, cause: str) -> ChainError:
        error = ChainError(f"{f'line {line}, ' * (len(self._lines) > 1)}column {column + 1}: {cause}")
        text = self._lines[line - 1].replace("\t", " ")
        start = max(min(column - _EXCERPT // 2, len(text) - _EXCERPT), 0)
        error.excerpt = text[start : start + _EXCERPT], " " * (column - start) + "^"
        return error


def _parsed(source: str) -> ast.expr:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source, mode="eval").body


def _name_of(node: ast.expr) -> str:
    """The name, if the node is one, alone or after a prefix such as `vs.`."""
    parts: list[str] = []
    while isinstance(node, ast.Attribute) and len(parts) < 2:
        parts.append(node.attr)
        node = node.value
    if not isinstance(node, ast.Name):
        return ""
    prefix, dot, name = ".".join([node.id, *parts[::-1]]).rpartition(".")
    return name if prefix + dot in _PREFIXES else ""


def _choices(given: str, names: list[str]) -> str:
    close = get_close_matches(given.lower(), names, 1, 0.7)
    return close[0] if close else f"{', '.join(names[:-1])} or {names[-1]}"


def _compute(op: str, a: Any, b: Any) -> Any:
    if op == "+" and type(a) is type(b) and isinstance(a, list | tuple):
        return a + b
    if op == "*" and {type(a), type(b)} in ({list, int}, {tuple, int}):
        items, count = (a, b) if type(b) is int else (b, a)
        limits.check(max(len(items), 1) * count, limits.RANK, "the length of a repeated list")
        if any(isinstance(part, list | tuple) for item in items if isinstance(item, list | tuple) for part in item):
            raise LimitError("a repeated list holds numbers or pairs, and nothing deeper")
        return items * max(count, 0)
    if not all(type(value) is int or is_sympy(value) for value in (a, b)):
        raise ShapeError(f"{op} takes integers and dims, not {a!r:.40} and {b!r:.40}")
    if op == "**" and not (type(b) is int and 0 <= b <= limits.DEGREE):
        raise ShapeError(f"an exponent is a number from 0 to {limits.DEGREE}")
    if op in ("//", "%") and b == 0:
        raise ShapeError("it divides by zero")
    function = _ON_INTS[op]
    if is_sympy(a) or is_sympy(b):
        import sympy

        function = {"//": viewstack.floordiv, "%": viewstack.mod, "min": sympy.Min, "max": sympy.Max}.get(op, function)
    result = function(a, b)
    for number in [result] if type(result) is int else result.atoms(sympy.Integer):
        limits.check_integer(int(number), "a number in the chain")
    return result
