"""One piece of state each: a variable, an attribute, the items of a container, the cells of an array."""

import gc
import pickle
import random
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from operator import is_
from types import CellType
from typing import Any, NamedTuple

import numpy as np
import xxhash

from viewstack.graph.dtypes import Array
from viewstack.graph.layout import unbroadcast

MISSING: Any = object()
CONTAINERS = (OrderedDict, dict, list, set, deque)
GENERATORS = (np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random)
_PLAIN = frozenset((bool, int, float, complex, str, bytes))
# Up to this size, comparing the bytes is quicker than hashing them.
_MOST_COMPARED_BYTES = 2**12


class Place(NamedTuple):
    """`unchanged` and `restore` refer to the time at which it was made. `name` is what the code calls it.

    `held` lists what it holds now, each with a name that a line which stored it would have.
    """

    name: str
    unchanged: Callable[[], bool]
    restore: Callable[[], object]
    held: Callable[[], Iterable[tuple[Any, Any]]] = tuple
    # If a trace drew no number, the generator's later states do not matter.
    matters_later: bool = True


def acts_alike(now: Any, then: Any) -> bool:
    """The text tells 0.0 from -0.0, and lets a NaN equal itself."""
    if now is then or type(now) is not type(then):
        return now is then
    if isinstance(now, np.number | np.bool):
        return bool(now.dtype == then.dtype and now.tobytes() == then.tobytes())
    return type(now) in _PLAIN and (repr(now) == repr(then) if type(now) in (float, complex) else now == then)


def has_the_same_layout(now: Any, then: Any) -> bool:
    return type(now) is type(then) and (now.shape, now.dtype) == (then.shape, then.dtype)


class Slot(NamedTuple):
    """What holds one value. An empty one gives `MISSING`, and takes it."""

    get: Callable[[], Any]
    put: Callable[[Any], object]

    def place(self, name: str, alike: Callable[[Any, Any], bool]) -> Place:
        get, then = self.get, self.get()
        return Place(
            name, lambda: (now := get()) is then or alike(now, then), lambda: self.put(then), lambda: [(name, get())]
        )


def entry(mapping: dict[Any, Any], key: Any) -> Slot:
    def put(value: Any) -> None:
        if value is MISSING:
            del mapping[key]
        else:
            mapping[key] = value

    return Slot(lambda: mapping.get(key, MISSING), put)


def class_attribute(cls: type, name: str) -> Slot:
    namespace = vars(cls)
    return Slot(
        lambda: namespace.get(name, MISSING),
        lambda value: type.__delattr__(cls, name) if value is MISSING else type.__setattr__(cls, name, value),
    )


def member(holder: Any, descriptor: Any) -> Slot:
    """One of an object's `__slots__`, or a field of a built-in type."""

    def get() -> Any:
        try:
            return descriptor.__get__(holder)
        except (AttributeError, ValueError):
            return MISSING

    return Slot(
        get, lambda value: descriptor.__delete__(holder) if value is MISSING else descriptor.__set__(holder, value)
    )


def cell(holder: CellType) -> Slot:
    return member(holder, vars(CellType)["cell_contents"])


def absence(holder: Any, namespace: Mapping[str, Any], names: Collection[str]) -> Place:
    """That an object or a class has none of these attributes. It is one check, however many they are."""
    keys = namespace.keys()

    def restore() -> None:
        for name in keys & names:
            (entry(namespace, name) if isinstance(namespace, dict) else class_attribute(holder, name)).put(MISSING)

    return Place("", lambda: keys.isdisjoint(names), restore, namespace.items)


def items_of(container: Any) -> list[Any]:
    """By the methods of the built-in type, so that no code of a subclass runs. A dict's keys come before its values."""
    kind = _built_in_type(container)
    return [*kind.keys(container), *kind.values(container)] if issubclass(kind, dict) else [*kind.__iter__(container)]


def _built_in_type(container: Any) -> Any:
    return next(kind for kind in CONTAINERS if issubclass(type(container), kind))


def items(container: Any, name: str) -> Place:
    then, kind = items_of(container), _built_in_type(container)

    def unchanged() -> bool:
        now = container if type(container) is list else items_of(container)
        return len(now) == len(then) and (all(map(is_, now, then)) or all(map(acts_alike, now, then)))

    def restore() -> None:
        kind.clear(container)
        if issubclass(kind, dict):
            for key, value in zip(then, then[len(then) // 2 :], strict=False):
                kind.__setitem__(container, key, value)
        else:
            (kind.update if kind is set else kind.extend)(container, then)

    def held() -> list[tuple[Any, Any]]:
        return [
            *((name, item) for item in items_of(container)),
            *(kind.items(container) if issubclass(kind, dict) else ()),
        ]

    return Place(name, unchanged, restore, held)


def layout(array: Array, name: str) -> Place:
    """NumPy lets a shape and a dtype be set."""
    shape, dtype = array.shape, array.dtype
    return Place(name, lambda: array.shape == shape and array.dtype == dtype, lambda: None)


def cells(array: Array, name: str) -> Place:
    """`restore` holds a copy, so keep only `unchanged` once the trace is over."""
    read = _hash_of if array.nbytes > _MOST_COMPARED_BYTES else np.ndarray.tobytes
    shape, strides, dtype, then = array.shape, array.strides, array.dtype, read(array)
    copy = unbroadcast(array).copy("K") if array.flags.writeable else None

    def unchanged() -> bool:
        return (array.shape, array.strides, array.dtype) == (shape, strides, dtype) and read(array) == then

    def restore() -> None:
        if copy is not None and (array.shape, array.dtype) == (shape, dtype):
            unbroadcast(array)[...] = copy

    return Place(name, unchanged, restore)


def _hash_of(array: Array) -> Any:
    return xxhash.xxh3_128_intdigest(np.asarray(unbroadcast(array)).ravel("K").view(np.uint8).data)


def generator(source: Any, name: str) -> Place:
    bits: Any = source.bit_generator if isinstance(source, np.random.Generator) else source
    get: Callable[[], Any] = bits.getstate if isinstance(bits, random.Random) else bits.__getstate__
    put = bits.setstate if isinstance(bits, random.Random) else bits.__setstate__
    # A state holds arrays and a sequence of seeds, which `==` does not compare.
    then = pickle.dumps(get())
    return Place(name, lambda: pickle.dumps(get()) == then, lambda: put(pickle.loads(then)), matters_later=False)


def remembered(cached_function: Any, name: str) -> Place:
    """The results that a function of `functools.cache` holds."""
    then = gc.get_referents(cached_function)
    held = set(map(id, then))
    return Place(name, lambda: bool(then) and set(map(id, gc.get_referents(cached_function))) == held, lambda: None)


def error_handling() -> Place:
    then: Any = np.geterr()
    return Place("seterr", lambda: np.geterr() == then, lambda: np.seterr(**then))
