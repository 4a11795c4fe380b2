"""One piece of state each: a variable, an attribute, the items of a container, the cells of an array."""

import gc
import inspect
import pickle
import random
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from operator import is_
from types import CellType, FunctionType
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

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

    `held` lists what it holds now, each with a name that a line which stored it would have. The `subject` is the array
    or the container, if it is one.
    """

    name: str
    unchanged: Callable[[], bool]
    restore: Callable[[], object] = tuple
    held: Callable[[], Iterable[tuple[Any, Any]]] = tuple
    subject: Any = None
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

        def unchanged() -> bool:
            now = get()
            return now is then or alike(now, then)

        return Place(name, unchanged, partial(self.restore, then), lambda: [(name, get())])

    def restore(self, value: Any) -> None:
        """An import is not undone, since a module that is loaded twice may break."""
        if not (value is MISSING and inspect.ismodule(self.get())):
            self.put(value)


def entry(mapping: dict[Any, Any], key: Any) -> Slot:
    def put(value: Any) -> None:
        if value is MISSING:
            del mapping[key]
        else:
            mapping[key] = value

    return Slot(partial(mapping.get, key, MISSING), put)


def attribute(holder: Any, namespace: Mapping[str, Any], name: str) -> Slot:
    """The namespace of a class is no dict, and is written through the class."""
    if isinstance(namespace, dict):
        return entry(namespace, name)
    return Slot(
        partial(namespace.get, name, MISSING),
        lambda value: type.__delattr__(holder, name) if value is MISSING else type.__setattr__(holder, name, value),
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

    def restore() -> None:
        for name in namespace.keys() & names:
            attribute(holder, namespace, name).restore(MISSING)

    return Place("a new attribute", partial(namespace.keys().isdisjoint, names), restore, namespace.items)


def identity(value: Any, dict_descriptor: Any, name: str) -> Place:
    """An object may be given another class, or another `__dict__`."""
    kind, namespace = type(value), dict_descriptor.__get__(value)

    def restore() -> None:
        object.__setattr__(value, "__class__", kind)
        dict_descriptor.__set__(value, namespace)

    return Place(name, lambda: type(value) is kind and dict_descriptor.__get__(value) is namespace, restore)


def definition(function: FunctionType) -> Place:
    """A notebook that reloads a module gives its functions new code."""
    code, defaults, keywords = function.__code__, function.__defaults__, function.__kwdefaults__

    def unchanged() -> bool:
        return function.__code__ is code and function.__defaults__ is defaults and function.__kwdefaults__ is keywords

    def restore() -> None:
        function.__code__, function.__defaults__, function.__kwdefaults__ = code, defaults, keywords

    return Place(function.__name__, unchanged, restore)


def items_of(container: Any) -> list[Any]:
    """By the methods of the built-in type, so that no code of a subclass runs. A dict's keys come before its values."""
    kind = type(container) if type(container) in CONTAINERS else _built_in_type(container)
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

    return Place(name, unchanged, restore, held, container)


def layout(array: Array, name: str) -> Place:
    """NumPy lets a shape and a dtype be set."""
    shape, dtype = array.shape, array.dtype
    return Place(name, lambda: array.shape == shape and array.dtype == dtype)


def cells(array: Array, name: str) -> Place:
    """`restore` holds a copy, so keep only `unchanged` once the trace is over."""
    read = _hash_of if array.nbytes > _MOST_COMPARED_BYTES else np.ndarray.tobytes
    shape, strides, dtype, then = array.shape, array.strides, array.dtype, read(array)
    copy = memory_of(array).copy("K") if array.flags.writeable else None

    def has_its_layout() -> bool:
        return (array.shape, array.strides, array.dtype) == (shape, strides, dtype)

    def restore() -> None:
        if copy is not None and has_its_layout():
            memory_of(array)[...] = copy

    return Place(name, lambda: has_its_layout() and read(array) == then, restore, subject=array)


def memory_of(array: Array) -> Array:
    """The array, or if its cells overlap, as those of windows do, the run of bytes that holds them."""
    if array.flags.c_contiguous:
        return np.asarray(array)
    distinct = np.asarray(unbroadcast(array))
    start, stop = byte_bounds(distinct)
    if stop - start >= distinct.nbytes:
        return distinct
    first = distinct[tuple(slice(-1, None) if stride < 0 else slice(1) for stride in distinct.strides)]
    return as_strided(first.reshape(1).view(np.uint8), (stop - start,), (1,))


def _hash_of(array: Array) -> Any:
    return xxhash.xxh3_128_intdigest(memory_of(array).ravel("K").view(np.uint8).data)


def generator(source: Any, name: str, is_peeked_at: bool) -> Place:
    """If a trace drew no number, the later states matter only to code that reads them in another way."""
    bits: Any = source.bit_generator if isinstance(source, np.random.Generator) else source
    get: Callable[[], Any] = bits.getstate if isinstance(bits, random.Random) else bits.__getstate__
    put = bits.setstate if isinstance(bits, random.Random) else bits.__setstate__
    # A state holds arrays and a sequence of seeds, which `==` does not compare.
    then = pickle.dumps(get())
    return Place(name, lambda: pickle.dumps(get()) == then, lambda: put(pickle.loads(then)), matters_later=is_peeked_at)


def remembered(cached_function: Any, name: str) -> Place:
    """The results that a function of `functools.cache` holds. They are kept, so that no other takes their address."""
    then = {id(each): each for each in gc.get_referents(cached_function)}
    return Place(name, lambda: set(map(id, gc.get_referents(cached_function))) == then.keys())


def error_handling() -> Place:
    then: Any = np.geterr()
    return Place("seterr", lambda: np.geterr() == then, lambda: np.seterr(**then))
