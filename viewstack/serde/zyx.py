"""The binary layout of a view in zyx 0.15. It has no header, offset or source shape, and a negative pad crops."""

import struct

from viewstack import limits
from viewstack.errors import FormatError, ShapeError
from viewstack.views.construct import assemble
from viewstack.views.draft import Draft
from viewstack.views.stack import Axis, Level, Stack

_COUNT, _AXIS = struct.Struct("<Q"), struct.Struct("<QQqq")


def unpack(data: bytes) -> Stack:
    position = 0

    def count(what: str, least_bytes: int, limit: int) -> int:
        nonlocal position
        found: int = _COUNT.unpack_from(data, position)[0] if position + _COUNT.size <= len(data) else len(data) + 1
        position += _COUNT.size
        if position + found * least_bytes > len(data):
            raise FormatError(f"not a zyx view, or one that is cut short: its {len(data)} bytes do not hold {what}")
        limits.check(found, limit, f"the number of {what}")
        return found

    levels = []
    for number in range(count("the blocks", _COUNT.size, limits.BLOCKS)):
        size = _AXIS.size * count(f"the axes of block {number}", _AXIS.size, limits.RANK)
        levels.append(_level(list(_AXIS.iter_unpack(data[position : position + size]))))
        position += size
    if position < len(data):
        raise FormatError(f"not a zyx view: {len(data) - position} bytes follow its last block")
    draft = Draft()
    try:
        assemble(draft, levels, None)
    except ShapeError as error:
        raise FormatError(str(error)) from None
    return draft.finish()


def _level(fields: list[tuple[int, int, int, int]]) -> Level:
    axes = []
    for size, stride, left, right in fields:
        before = min(max(left, 0), size)
        axes.append(Axis(size, stride, before, min(max(right, 0), size - before)))
    return Level(tuple(axes), sum(max(-left, 0) * stride for _, stride, left, _ in fields))
