"""A listing of steps as the source of one function, in each language."""

import keyword
import re
from collections import Counter
from collections.abc import Container, Sequence
from functools import lru_cache
from itertools import count
from typing import Literal, NamedTuple, TypeAlias

from viewstack.errors import ShapeError
from viewstack.expr.core import Expr, Symbol
from viewstack.expr.declare import as_int
from viewstack.views.index import c_names
from viewstack.views.index.steps import Instruction, Listing, Slot, output_names, range_in
from viewstack.views.index.widths import check_32_bits, check_64_bits

Language: TypeAlias = Literal["python", "triton", "c", "cuda"]
Bits: TypeAlias = Literal[32, 64]
# What the listing's values are: one view's offset, its index along each source axis, or the offsets of several views.
Result: TypeAlias = Literal["offset", "coordinates", "offsets"]

# How tightly a piece of text binds.
_LOOSE, _AND, _SUM, _PRODUCT, _ATOM = range(5)


class _Dialect(NamedTuple):
    """Templates for the operations that differ. `where` is None if the language's own division floors."""

    divide: str
    conjunction: str
    minimum: str
    maximum: str
    where: str | None


_C = _Dialect("/", "&&", "{a} < {b} ? {a} : {b}", "{a} > {b} ? {a} : {b}", "({} ? {} : 0)")
_DIALECTS = {
    "python": _Dialect("//", "&", "min({a}, {b})", "max({a}, {b})", None),
    "triton": _Dialect("//", "&", "tl.minimum({a}, {b})", "tl.maximum({a}, {b})", "tl.where({}, {}, 0)"),
    "c": _C,
    "cuda": _C,
}

_PYTHON_WORDS = frozenset({*keyword.kwlist, "min", "max", "tl", "triton"})
# What nvcc declares in every file, and a function cannot overload: types, constants and variables, and then functions
# by their number of parameters.
_CUDA_DECLARED = re.compile(
    r"(u?(char|short|int|long|longlong)|float|double)[1-4]|(u?long|u?longlong|double)4_(16|32)a|u_(char|short|int|long)"
    r"|FP_(INFINITE|NAN|NORMAL|SUBNORMAL|ZERO|INT_(DOWNWARD|TONEAREST|TONEARESTFROMZERO|TOWARDZERO|UPWARD))"
    r"|CUuuid|FILE|MAJOR_VERSION|MINOR_VERSION|PATCH_LEVEL|daylight|dim3|fd_mask|fd_set|getdate_err|libraryPropertyType"
    r"|signgam|std|stderr|stdin|stdout|timezone|tzname|uint|ulong|ushort|va_list"
)
_CUDA_FUNCTIONS = {
    0: "abort arc4random clearenv clock clock64 drand48 fcloseall getchar getchar_unlocked getpt rand tmpfile "
    "tmpfile64 tzset",
    1: "abs ffsl l64a labs make_long1 srand48",
    2: "difftime div ldiv make_long2 max min",
    3: "make_long3",
    4: "make_long4 make_long4_16a make_long4_32a",
}
# The runtime's own names, of which each release adds more.
_CUDA_RUNTIME = re.compile(r"cuda[A-Z]|CUDA_|CUDART|CU_")
_HEADERS = {
    "c": ["#include <stdint.h>"],
    "cuda": [
        "#if defined(__CUDACC_RTC__) && !__has_include(<stdint.h>)",
        "typedef {builtin} int{bits}_t;",
        "#else",
        "#include <stdint.h>",
        "#endif",
    ],
}


def render(
    listing: Listing, inputs: Sequence[Symbol], language: object, name: object, result: Result, bits: object
) -> str:
    """A function of `inputs`."""
    if (width := as_int(bits, "bits")) not in (32, 64):
        raise ShapeError(f"bits must be 32 or 64, not {width}")
    if not isinstance(language, str) or language.lower() not in _DIALECTS:
        raise ShapeError(f"cannot render {language!r:.80}: the languages are {', '.join(_DIALECTS)}")
    language = language.lower()
    if not isinstance(name, str) or not _is_usable(name, language):
        raise ShapeError(f"a function's name must be an ASCII identifier that is not reserved, not {name!r:.80}")
    overloads = "" if result != "offset" else _CUDA_FUNCTIONS.get(len(inputs), "")
    if language == "cuda" and (_CUDA_DECLARED.fullmatch(name) or name in overloads.split()):
        raise ShapeError(f"CUDA's own headers declare {name!r}: give the function another name")
    if width == 32:
        check_32_bits(listing, listing.ranges(), inputs)
    outputs = [own for pair in output_names(len(listing.valids), result == "offsets") for own in pair]
    body = Printer(listing, inputs, language, reserved={result, *outputs})
    write = _c_function if _DIALECTS[language] is _C else _python_function
    return "\n".join([*write(body, language, name, result, width), ""])


class Printer:
    """The listing as assignments. A result that is used once is written where it is used, but a division is named."""

    def __init__(
        self,
        listing: Listing,
        inputs: Sequence[Symbol],
        language: str,
        prefix: str = "t",
        reserved: Container[str] = (),
    ) -> None:
        self._dialect = _DIALECTS[language]
        self.ranges = None if self._dialect.where is None else listing.ranges()
        if self.ranges is not None:
            check_64_bits(listing, self.ranges, inputs)
        taken = {symbol.name for symbol in inputs}
        temporaries = (f"{prefix}{k}" for k in count() if f"{prefix}{k}" not in taken)
        spare = (f"p{k}" for k in count() if f"p{k}" not in taken)
        # A dim's name is any text. Parameters are positional, so one that is no identifier can take another.
        self.parameters = [
            (own.name not in reserved and _parameter(own.name, language)) or next(spare) for own in inputs
        ]
        self._texts = {node: (name, _ATOM) for node, name in zip(listing.nodes, self.parameters, strict=False)}
        operands = (
            arg for node in listing.nodes[len(inputs) :] for arg in node.args * (1 + self._repeats_arguments(node))
        )
        uses = Counter([*listing.values, *listing.valids, *operands])
        self.unused = [name for node, (name, _) in self._texts.items() if not uses[node]]
        self.assignments: list[tuple[str, str]] = []
        for node in listing.nodes[len(inputs) :]:
            self._texts[node] = self._write(node)
            if uses[node] > 1 or node.op in ("floordiv", "mod", "min", "max"):
                self.assignments.append((next(temporaries), self._texts[node][0]))
                self._texts[node] = self.assignments[-1][0], _ATOM
        self.values = [self._text(value, _LOOSE) for value in listing.values]
        self.valids = [self._text(valid, _LOOSE) for valid in listing.valids]

    def _text(self, operand: Slot, least: int) -> str:
        text, strength = (str(operand), _ATOM) if isinstance(operand, int) else self._texts[operand]
        return text if strength >= least else f"({text})"

    def _write(self, node: Instruction) -> tuple[str, int]:
        a, b = node.args
        if node.op == "le":
            return f"{self._text(a, _SUM)} <= {self._text(b, _SUM)}", _LOOSE
        if node.op == "and":
            return f"{self._text(a, _AND)} {self._dialect.conjunction} {self._text(b, _ATOM)}", _AND
        if node.op == "xor":
            return f"{self._text(a, _ATOM)} ^ {self._text(b, _ATOM)}", _LOOSE
        if node.op in ("add", "sub"):
            return f"{self._text(a, _SUM)} {'+' if node.op == 'add' else '-'} {self._text(b, _PRODUCT)}", _SUM
        if node.op == "mul":
            return (
                f"-{self._text(b, _ATOM)}" if a == -1 else f"{self._text(a, _PRODUCT)}*{self._text(b, _ATOM)}"
            ), _PRODUCT
        if self._dialect.where is None and self._repeats_arguments(node):
            # Python's own `min` and `max` do not take arrays.
            left, right = self._text(a, _ATOM), self._text(b, _ATOM)
            return f"{right} + ({left} - {right})*({left} {'<' if node.op == 'min' else '>'} {right})", _SUM
        templates = {"min": self._dialect.minimum, "max": self._dialect.maximum}
        return (templates.get(node.op) or self._division(node)).format(
            a=self._text(a, _ATOM), b=self._text(b, _ATOM)
        ), _LOOSE

    def _division(self, node: Instruction) -> str:
        """C's and Triton's division truncates, which floors only if the numerator is not negative."""
        quotient, remainder, where = f"{{a}} {self._dialect.divide} {{b}}", "{a} % {b}", self._dialect.where
        if self.ranges is None or where is None or not self._repeats_arguments(node):
            return quotient if node.op == "floordiv" else remainder
        short = f"{remainder} < 0"
        if range_in(self.ranges, node.args[1])[0] < 1:
            short = f"({remainder} != 0) {self._dialect.conjunction} (({{a}} < 0) != ({{b}} < 0))"
        if node.op == "floordiv":
            return f"{quotient} - {where.format(short, 1)}"
        return f"{remainder} + {where.format(short, '{b}')}"

    def _repeats_arguments(self, node: Instruction) -> bool:
        if node.op in ("min", "max"):
            indexed = isinstance(node.value, Expr) and any(atom.indexed for atom in node.value.atoms())
            return self._dialect is _C or (indexed and self._dialect.where is None)
        if self.ranges is None or node.op not in ("floordiv", "mod"):
            return False
        return range_in(self.ranges, node.args[0])[0] < 0 or range_in(self.ranges, node.args[1])[0] < 1


def _python_function(body: Printer, language: str, name: str, result: Result, bits: int) -> list[str]:
    values, valids, lines = body.values, [{"1": "True", "0": "False"}.get(own, own) for own in body.valids], []
    if language == "triton":
        # Triton's indices are 32-bit unless they are widened, and a bare constant is no tensor.
        lines = [f"{p} = tl.cast({p}, tl.int{bits})" for p in body.parameters if p not in body.unused]
        values = [f"tl.cast({value}, tl.int{bits})" if value.lstrip("-").isdigit() else value for value in values]
        valids = [f"tl.cast({own}, tl.int1)" if own.isdigit() else own for own in body.valids]
    names = output_names(len(valids), result == "offsets")
    if result == "coordinates":
        names, values = [("coordinates", "valid")], [_as_tuple(values)]
    lines += [f"{t} = {text}" for t, text in body.assignments]
    for pair, *texts in zip(names, values, valids, strict=True):
        lines += [f"{label} = {text}" for label, text in zip(pair, texts, strict=True)]
    lines.append(f"return {_as_tuple(list(map(_as_tuple, names))) if result == 'offsets' else ', '.join(names[0])}")
    head = [*["@triton.jit"] * (language == "triton"), f"def {name}({', '.join(body.parameters)}):"]
    return head + [f"    {line}" for line in lines]


def _as_tuple(texts: Sequence[str]) -> str:
    return f"({', '.join(texts)}{',' * (len(texts) == 1)})"


def _c_function(body: Printer, language: str, name: str, result: Result, bits: int) -> list[str]:
    def tested(value: str, valid: str) -> str:
        return value if valid == "1" else f"{valid} ? {value} : -1"

    integer = f"int{bits}_t"
    parameters = [f"{integer} {p}" for p in body.parameters] + [f"{integer} *{result}"] * (result != "offset")
    lines = [f"(void){p};" for p in body.unused + [result] * (not body.values)]
    lines += [f"const {integer} {t} = {text};" for t, text in body.assignments]
    if result == "offsets":
        lines += [
            f"offsets[{k}] = {tested(*pair)};" for k, pair in enumerate(zip(body.values, body.valids, strict=True))
        ]
    elif result == "coordinates":
        lines += [f"coordinates[{axis}] = {value};" for axis, value in enumerate(body.values)]
        lines.append(f"return {tested('0', *body.valids)};")
    else:
        lines.append(f"return {tested(*body.values, *body.valids)};")
    returned = "__device__ " * (language == "cuda") + ("void" if result == "offsets" else integer)
    head = f"{returned} {name}({', '.join(parameters) or 'void'}) {{"
    headers = [line.format(builtin="int" if bits == 32 else "long long", bits=bits) for line in _HEADERS[language]]
    return [*headers, *_claim(name, language), "", head, *(f"    {line}" for line in lines), "}"]


def _claim(name: str, language: str) -> list[str]:
    """Callers use the function's name, so it cannot be replaced as a dim's is. It is taken from the headers instead."""
    if name in ("view_index", "defined"):  # The first is ours, and the second can be no macro.
        return []
    alias = language == "cuda" and _CUDA_RUNTIME.match(name)
    return [f"#undef {name}", *([f"#define {name}(...) viewstack_{name}(__VA_ARGS__)"] if alias else [])]


@lru_cache(maxsize=256)
def _parameter(name: str, language: str) -> str | None:
    if not _is_usable(name, language):
        return None
    return name if c_names.is_plain(name) or _DIALECTS[language] is not _C else f"dim_{name}"


@lru_cache(maxsize=256)
def _is_usable(name: str, language: str) -> bool:
    if not re.fullmatch(r"_?[A-Za-z][A-Za-z0-9_]*", name) or name in ("offset", "valid", "coordinates"):
        return False
    if _DIALECTS[language] is _C:
        return c_names.is_identifier(name)
    return name not in _PYTHON_WORDS
