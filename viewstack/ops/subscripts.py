"""NumPy's einsum subscripts, for two operands."""

import re
from functools import lru_cache

from viewstack.errors import ShapeError

Labels = tuple[int, ...]

_TERM = r"([a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?)"


@lru_cache(maxsize=256)
def parse(spec: str, ranks: tuple[int, int]) -> tuple[Labels, Labels, Labels]:
    """The labels of the operands and of the result. A letter is its code, and `...` counts back from -1."""
    match = re.fullmatch(f"{_TERM},{_TERM}(?:->{_TERM})?", "".join(spec.split()))
    if match is None:
        raise ShapeError(f"{spec!r:.80} is not a spec for two operands, such as 'mk,kf->mf'")
    left, right = (_labels(term, rank) for term, rank in zip(match.groups()[:2], ranks, strict=True))
    both = left + right
    unnamed = len({label for label in both if label < 0})
    if (term := match[3]) is None:
        return left, right, tuple(label for label in sorted(set(both)) if label < 0 or both.count(label) == 1)
    if unnamed and "..." not in term:
        raise ShapeError(f"the result of {spec!r} needs '...' for the axes that have no letter")
    result = _labels(term, len(term.replace("...", "")) + unnamed)
    for label in result:
        if label not in both or result.count(label) > 1:
            raise ShapeError(f"{name_of(label)} must be in an operand of {spec!r}, and only once in its result")
    return left, right, result


def name_of(label: int) -> str:
    return f"axis {label} of '...'" if label < 0 else f"label {chr(label)!r}"


def _labels(term: str, rank: int) -> Labels:
    head, dots, tail = term.partition("...")
    unnamed = rank - len(head) - len(tail)
    if unnamed < 0 or (unnamed and not dots):
        raise ShapeError(f"the subscripts {term!r} do not fit an operand with {rank} axes")
    return (*map(ord, head), *range(-unnamed, 0), *map(ord, tail))
