"""The names of a program's inputs and outputs."""

from collections.abc import Iterable

from viewstack import limits
from viewstack.errors import ShapeError

# A call has keywords of its own.
RESERVED = ("out", "threads", "executor")


def check_name(name: object) -> None:
    if not isinstance(name, str) or not name or not name.isprintable():
        raise ShapeError(f"a name must be printable text, not {name!r:.80}")
    limits.check(len(name), limits.NAME_LENGTH, "the length of a name")


def distinct_names(wanted: Iterable[str | None], prefix: str) -> tuple[str, ...]:
    """A name that is taken gains a `_`. One that is missing or cannot be kept is the prefix and its position."""
    found: dict[str, None] = {}
    for position, given in enumerate(wanted):
        name = given if given and given.isprintable() else f"{prefix}{position}"
        while name in found or name in RESERVED or len(name) > limits.NAME_LENGTH:
            name = f"{name}_" if len(name) < limits.NAME_LENGTH else f"{prefix}{position}"
        found[name] = None
    return tuple(found)


def shown(name: str) -> str:
    return name if name.isidentifier() else repr(name)
