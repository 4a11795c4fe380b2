"""One ELF object file, linked from functions and data. Only the functions of the interface are seen outside it."""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from viewstack import limits
from viewstack.backends.cpu.abi import packed_words
from viewstack.backends.cpu.codegen import llvm
from viewstack.backends.cpu.codegen.functions import llvm_text
from viewstack.backends.cpu.target import Target
from viewstack.errors import ShapeError
from viewstack.graph.dtypes import Array
from viewstack.loops.tree import Function, callees_of
from viewstack.lowering.schedule.machine import CACHE_LINE

# Where a file's header says that its sections are, and a section's header.
_SECTIONS, _SECTION = struct.Struct("<40xQ10xHHH"), struct.Struct("<I20xQQ")


class Section:
    """Arrays that LLVM never sees, since it would take them as text. They are added to its file afterwards."""

    def __init__(self, symbol: str, name: str) -> None:
        self.symbol, self.name, self.size = symbol, name, 0
        self._arrays: list[tuple[int, Callable[[], Array]]] = []

    def add(self, size: int, cells: Callable[[], Array]) -> int:
        """Its offset. The cells are asked for only when they are written."""
        offset = self.size + -self.size % CACHE_LINE
        self._arrays.append((offset - self.size, cells))
        self.size = offset + size
        return offset

    def pieces(self) -> Iterator[Any]:
        for gap, cells in self._arrays:
            yield bytes(gap)
            yield cells().reshape(-1).view("u1").data


class ObjectFile:
    def __init__(self, target: Target) -> None:
        self._target, self._is_x86 = target, target.triple.startswith("x86")
        self._texts: list[tuple[str, bool]] = []
        self._data: list[str] = []
        self._functions: dict[Function, str] = {}
        self._named: dict[str | bytes, str] = {}
        # A linker puts a large section last, so that its size does not part the code from the rest of the data.
        self.weights = Section("viewstack.weights", ".lrodata" if self._is_x86 else ".rodata.weights")
        self.state = Section("viewstack.state", ".data.state")

    def function(self, function: Function) -> str:
        """Its name. It is added with all that it calls, and those of one text only once."""
        if function not in self._functions:
            text = llvm_text(function, self._target, {each: self.function(each) for each in callees_of(function)})
            if text not in self._named:
                self._named[text] = f"viewstack.{function.name}.{len(self._named)}"
                self._texts.append((text.replace('@"main"', f'@"{self._named[text]}"'), function.is_hot))
            self._functions[function] = self._named[text]
        return self._functions[function]

    def constant(self, content: bytes) -> str:
        """The name of these bytes."""
        if content not in self._named:
            self._named[content] = f"viewstack.constant.{len(self._named)}"
            self._data.append(f"@{self._named[content]} = constant {_array(content)}, align 8")
        return self._named[content]

    def words(self, numbers: Sequence[int]) -> str:
        return self.constant(packed_words(numbers))

    def add_variable(self, name: str, size: int) -> None:
        self._data.append(f"@{name} = global [{size} x i8] zeroinitializer, align {CACHE_LINE}")

    def add_instructions(self, name: str, code: bytes) -> None:
        """A function that is this machine code, which must return."""
        self._data.append(f"define i64 @{name}() prologue {_array(code)} {{ ret i64 0 }}")

    def add_hook(self, section: str, function: str) -> None:
        """The loader calls those of ".init_array" at the start, and those of ".fini_array" at the end."""
        self._data.append(f"declare i64 @{function}()")
        self._data.append(f'@{function}.hook = global ptr @{function}, section "{section}", align 8')

    def add_portable(self, text: str) -> None:
        """Functions that must run on any processor of the architecture."""
        if self._is_x86:
            text = re.sub(r"(?m)^define .*", r'\g<0> "target-cpu"="x86-64" "target-features"="+sse2"', text)
        self._texts.append((text, True))

    def pieces(self, public: dict[str, str]) -> Iterator[Any]:
        """The file, in pieces of bytes. `public` has the names that some functions get. All compiling comes first."""
        if not self._is_x86:
            limits.check(self.weights.size, limits.BUILT_BYTES, "the size in bytes of the weights, for aarch64,")
        limits.check(self.state.size, limits.BUILT_BYTES // 2, "the size in bytes of the program's state")
        code, sections = bytearray(self._compiled(public)), [each for each in (self.weights, self.state) if each.size]
        end, gaps = len(code), []
        for section in sections:
            gaps.append(-end % CACHE_LINE)
            struct.pack_into("<QQ", code, _header_of(code, section.name) + 24, end + gaps[-1], section.size)
            end += gaps[-1] + section.size

        def pieces() -> Iterator[Any]:
            yield code
            for gap, section in zip(gaps, sections, strict=True):
                yield bytes(gap)
                yield from section.pieces()

        return pieces()

    def _compiled(self, public: dict[str, str]) -> bytes:
        holders = [
            f'@{section.symbol} = {kind} [1 x i8] zeroinitializer, section "{section.name}", align {CACHE_LINE}'
            for section, kind in ((self.weights, "constant"), (self.state, "global"))
        ]
        with llvm.lock:
            machine = llvm.target_machine(self._target, True, jit=False)
            module = llvm.parsed("\n".join([*self._data, *holders]), machine, False)
            for text, is_hot in self._texts:
                module.link_in(llvm.parsed(text if is_hot else _unoptimized(text), machine, is_hot))
            symbols = [*module.functions, *module.global_variables]
            if taken := {symbol.name for symbol in symbols}.intersection(public.values()):
                raise ShapeError(f"the library itself uses {min(taken)!r}: give the program another name")
            for symbol in symbols:
                if symbol.name in public:
                    symbol.name = public[symbol.name]
                elif not symbol.is_declaration:
                    symbol.linkage = "internal"
            return bytes(machine.emit_object(module))


def _unoptimized(text: str) -> str:
    """As such a function is in Python's own process."""
    return re.sub(r"(?m)^define .*", r"\g<0> noinline optnone", text)


def _array(content: bytes) -> str:
    escaped = "".join(f"\\{byte:02x}" for byte in content)
    return f'[{len(content)} x i8] c"{escaped}"'


def _header_of(code: bytearray, name: str) -> int:
    """Where the header of a section is."""
    first, size, count, of_names = _SECTIONS.unpack_from(code)
    _, names, _ = _SECTION.unpack_from(code, first + of_names * size)
    headers, wanted = range(first, first + count * size, size), f"{name}\0".encode()
    return next(at for at in headers if code.startswith(wanted, names + _SECTION.unpack_from(code, at)[0]))
