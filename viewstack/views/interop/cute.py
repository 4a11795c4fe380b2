"""CuTe's `shape:stride` notation. Each top-level mode is an axis, and the modes nested in it count first-fastest."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any, cast

from viewstack import limits
from viewstack.errors import FormatError
from viewstack.views.analysis.merging import simplify
from viewstack.views.construct import assemble
from viewstack.views.draft import Draft, build
from viewstack.views.movement import slicing
from viewstack.views.movement.reshape import regroup
from viewstack.views.stack import Axis, Level, Stack

_SWIZZLE = re.compile(r"(?i)\bsw(izzle)?\s*[<(_]|\bS<")


def looks_like_cute(text: str) -> bool:
    """As against a file's name, or a chain, whose colons are all in square brackets."""
    return bool(_SWIZZLE.search(text) or re.match(r"\s*(\(|_?[0-9]+\s*:)", text)) and ":" in text and "[" not in text


def read_cute(draft: Draft, text: object) -> None:
    if not isinstance(text, str):
        raise FormatError(f"a CuTe layout is text such as '(4,8):(1,4)', not a {type(text).__name__}: use str(layout)")
    limits.check(len(text), limits.CHAIN_LENGTH, "the length of the layout")
    if _SWIZZLE.search(text):
        raise FormatError("a swizzle is not a view: it mixes the bits of an offset, which no stride can do")
    if text.count(":") != 1:
        raise FormatError(f"a CuTe layout is shape:stride, with one colon, not {text!r:.80}")
    shape, stride = (
        _nested(side, start) for side, start in zip(text.split(":"), (0, text.index(":") + 1), strict=True)
    )
    pairs = _pairs(shape, stride) if isinstance(shape, list) else [(shape, stride)]
    modes = [list(_leaves(*pair))[::-1] for pair in pairs]
    assemble(draft, [Level(tuple(axis for mode in modes for axis in mode))], None)
    regroup(draft, 0, len(draft.axes), [prod(cast(int, axis.size) for axis in mode) for mode in modes])


def _nested(side: str, start: int) -> Any:
    """An underscore marks a number that C++ knows at compile time."""
    if found := re.search(r"[^\s(),_0-9]", side):
        cause = {"-": "a negative number would read before the start", "@": "a basis stride gives no offset"}
        raise FormatError(
            f"column {start + found.start() + 1}: {cause.get(found[0], 'a layout has only numbers and brackets')}"
        )
    limits.check(
        max(accumulate((sign == "(") - (sign == ")") for sign in side), default=0),
        limits.DEPTH,
        "the nesting of the layout",
    )
    bare = re.sub(r"(?<![0-9_])_(?=[0-9])|,\s*(?=\))", "", side)
    try:
        return json.loads(" ".join(bare.split()).replace("(", "[").replace(")", "]"))
    except ValueError:
        raise FormatError(
            f"{side.strip()!r:.80} is not a number, or numbers with commas in matching brackets"
        ) from None


def _pairs(shape: list[Any], stride: Any) -> list[tuple[Any, Any]]:
    if not isinstance(stride, list) or len(shape) != len(stride):
        raise FormatError(f"the shape {_text(shape):.80} and the stride {_text(stride):.80} are not nested alike")
    return list(zip(shape, stride, strict=True))


def _leaves(shape: Any, stride: Any) -> Iterator[Axis]:
    if isinstance(shape, int) and isinstance(stride, int):
        yield Axis(shape, stride)
    elif isinstance(shape, int):
        raise FormatError(f"the shape {shape} and the stride {_text(stride):.80} are not nested alike")
    else:
        for pair in _pairs(shape, stride):
            yield from _leaves(*pair)


def _text(modes: Any) -> str:
    return f"({','.join(map(_text, modes))})" if isinstance(modes, list) else str(modes)


def write_cute(stack: Stack) -> str | None:
    """The modes are found along each axis by itself, and then proved of the whole view by merging it to one block."""
    if stack.symbols:
        return None
    stack = simplify(stack)
    modes = [[size] if len(stack.levels) == 1 else _modes_of(stack, axis) for axis, size in enumerate(stack.shape)]
    sizes = [size for mode in modes for size in mode[::-1]]
    if not all(modes) or len(sizes) > limits.RANK:
        return None
    (axes, offset), *others = simplify(build("split", stack, regroup, 0, len(modes), sizes)).levels
    if others or offset != 0 or any(axis.padded or cast(int, axis.stride) < 0 for axis in axes):
        return None
    steps = (axis.stride for axis in axes)
    strides = [[next(steps) for _ in mode][::-1] for mode in modes]
    shape, stride = ([mode[0] if len(mode) == 1 else mode for mode in side] for side in (modes, strides))
    return f"{shape[0]}:{stride[0]}" if len(sizes) == 1 else f"{_text(shape)}:{_text(stride)}"


def _modes_of(stack: Stack, axis: int) -> list[Any]:
    """Each is the longest run at one stride, of the cells that those before it leave. Empty if one does not divide."""
    line = build("index", stack, slicing.index, tuple(slice(None) if k == axis else 0 for k in range(len(stack.shape))))
    modes: list[int] = []
    while (size := cast(int, line.shape[0])) > 1:
        run = 1 + bisect_left(range(2, size + 1), True, key=partial(_turns_within, line))
        if run == 1 or size % run:
            return []
        modes.append(run)
        line = build("index", line, slicing.index, slice(None, None, run))
    return modes or [1]


def _turns_within(line: Stack, length: int) -> bool:
    return len(simplify(build("index", line, slicing.index, slice(length))).levels) > 1
