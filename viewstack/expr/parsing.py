"""Expressions from the text that `text` writes. Nothing is simplified, and nothing is run as code."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple, NoReturn

from viewstack import limits
from viewstack.errors import FormatError
from viewstack.expr.core import Dim, Monomial, call, from_terms, lone_atom, terms_of
from viewstack.expr.guards import Guard
from viewstack.expr.walk import OPERATORS, Budget, check_polynomial

_NAME = r"[^\W\d]\w*"
_TOKEN = re.compile(rf"\s*(?:(?P<number>[0-9]{{1,40}})|(?P<name>{_NAME}|`(?:[^`]|``)+`)|(?P<sign>//|[<>=!]=|\S))")
# Each comparison as a relation, the sign of `left - right` in it, and what it subtracts.
_COMPARISONS = {">=": (">=", 1, 0), "<=": (">=", -1, 0), ">": (">=", 1, 1), "<": (">=", -1, 1)}
_COMPARISONS |= {"==": ("==", 1, 0), "!=": ("!=", 1, 0)}


class _Token(NamedTuple):
    kind: str | None
    text: str
    column: int


def quoted(name: str) -> str:
    """A name as it is written in an expression."""
    return name if re.fullmatch(_NAME, name) else f"`{name.replace('`', '``')}`"


def names_in(text: str) -> set[str]:
    return {token.text for token in _tokens(text) if token.kind == "name"}


def stored_call(op: str, a: Dim, b: Dim) -> Dim:
    """`op(a, b)` as a file means it. A multiple of m is read as `m * (x // m)`, so dividing it by m gives `x // m`."""
    if op == "//" and isinstance(b, int) and not isinstance(a, int) and len(a.terms) == 1:
        ((monomial, scale),) = a.terms.items()
        if scale == b and len(monomial) == 1 and getattr(monomial[0], "divided_symbol", None):
            return monomial[0].expr
    return call(op, a, b)


def _tokens(text: str) -> Iterator[_Token]:
    for match in _TOKEN.finditer(text.rstrip()):
        kind = str(match.lastgroup)
        word = match[kind][1:-1].replace("``", "`") if kind == "name" and match[kind][0] == "`" else match[kind]
        yield _Token(kind, word, match.start(kind) + 1)


class Parser:
    """Reads one text with Python's precedence: `+ -`, then `* // %`, then a sign, `min`, `max` and brackets."""

    def __init__(self, text: str, names: Mapping[str, Dim], budget: Budget) -> None:
        self._text, self._names, self._budget = text, names, budget
        self._tokens, self._depth = _tokens(text), 0
        self._next = _Token(None, "", 0)
        self._take()

    def dim(self) -> Dim:
        value = self._sum()
        if self._next.kind is not None:
            self._refuse("expected one of + - * // %")
        return value

    def guard(self) -> Guard:
        left = self._sum()
        if self._sign not in _COMPARISONS:
            self._refuse("expected a comparison")
        relation, sign, less = _COMPARISONS[self._take().text]
        value = sign * (left - self.dim()) - less
        if isinstance(value, int):
            self._refuse("a guard must depend on a symbol")
        return Guard(relation, value)

    def _sum(self) -> Dim:
        self._depth += 1
        limits.check(self._depth, limits.DEPTH, "the nesting depth of a dim")
        terms: list[tuple[Monomial, int]] = [*terms_of(self._product()).items()]
        while self._sign in ("+", "-"):
            sign = 1 if self._take().text == "+" else -1
            terms += [(monomial, sign * scale) for monomial, scale in terms_of(self._product()).items()]
        self._depth -= 1
        return self._checked(from_terms(terms))

    def _product(self) -> Dim:
        value = self._signed()
        while self._sign in ("*", "//", "%"):
            op, other = self._take().text, self._signed()
            self._budget.spend(value, len(terms_of(other)))
            value = self._checked(value * other if op == "*" else self._call(op, value, other))
        return value

    def _signed(self) -> Dim:
        sign = 1
        while self._sign in ("+", "-"):
            sign *= 1 if self._take().text == "+" else -1
        value = self._operand()
        self._budget.spend(value)
        return sign * value

    def _operand(self) -> Dim:
        if self._next.kind == "number":
            return int(self._take().text)
        if self._next.kind != "name":
            self._expect("(", "expected a number, a name or (")
            value = self._sum()
            self._expect(")", "expected )")
            return value
        name = self._take()
        if name.text in ("min", "max") and self._sign == "(":
            self._take()
            first = self._sum()
            self._expect(",", f"{name.text} takes two arguments")
            second = self._sum()
            self._expect(")", "expected )")
            return self._call(name.text, first, second)
        if name.text not in self._names:
            self._next = name
            self._refuse(f"{name.text!r:.40} is not declared in symbols")
        return self._names[name.text]

    def _call(self, op: str, a: Dim, b: Dim) -> Dim:
        if op in ("//", "%") and b == 0:
            self._refuse("it divides by zero")
        if isinstance(a, int) and isinstance(b, int):
            return int(OPERATORS[op](a, b))
        return stored_call(op, a, b)

    def _checked(self, value: Dim) -> Dim:
        check_polynomial(value)
        if (atom := lone_atom(value)) is not None:
            limits.check(atom.depth, limits.DEPTH, "the nesting depth of a dim")
        return value

    @property
    def _sign(self) -> str | None:
        return self._next.text if self._next.kind == "sign" else None

    def _take(self) -> _Token:
        taken, self._next = self._next, next(self._tokens, _Token(None, "", len(self._text) + 1))
        return taken

    def _expect(self, sign: str, otherwise: str) -> None:
        if self._sign != sign:
            self._refuse(otherwise)
        self._take()

    def _refuse(self, cause: str) -> NoReturn:
        raise FormatError(f"at column {self._next.column} of {self._text!r:.80}, {cause}")
