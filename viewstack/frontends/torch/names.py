"""What a model calls its inputs and its outputs: its parameters and its keys, joined by `_` where they nest."""

from collections.abc import Iterator
from typing import Any


def input_names(exported: Any) -> list[str]:
    """For each of the flattened inputs, or empty for one that has none."""
    signature = exported.module_call_graph[0].signature
    by_position, by_keyword = signature.in_spec.children()
    parameters = [*(signature.forward_arg_names or ()), *[""] * by_position.num_children]
    named = [*zip(parameters, by_position.children(), strict=False), *_keyed(by_keyword)]
    return [name for parameter, spec in named for name in _names_in(spec, parameter)]


def output_names(exported: Any) -> list[str]:
    return list(_names_in(exported.call_spec.out_spec, ""))


def _names_in(spec: Any, name: str) -> Iterator[str]:
    """A place in a sequence is a part of a name only after a parameter or a key."""
    if spec.is_leaf():
        yield name
        return
    for key, child in _keyed(spec):
        yield from _names_in(child, f"{name}_{key}" if name else key if isinstance(key, str) else "")


def _keyed(spec: Any) -> list[tuple[Any, Any]]:
    """The context of a named tuple is its class, and that of a dataclass starts with its fields."""
    keys = getattr(spec.context, "_fields", spec.context)
    if isinstance(keys, list | tuple) and keys and isinstance(keys[0], list):
        keys = keys[0]
    if not isinstance(keys, list | tuple) or len(keys) != spec.num_children:
        keys = range(spec.num_children)
    return list(zip(keys, spec.children(), strict=True))
