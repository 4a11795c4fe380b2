"""Listing what a function can reach, without running any of the user's code.

It starts from the function's closure, its defaults, the globals that it names and its arguments, and goes on through
the attributes that any code on the way names. A value is known by the name that it was found under, and the bytecode
says how values of that name are used. That keeps `self.steps` out of a function that reads only `self.dt`.
"""

import builtins
import datetime
import functools
import gc
import inspect
import operator
import sys
import types
from collections import defaultdict, namedtuple
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from importlib.util import resolve_name
from typing import Any, Generic

import numpy as np

from viewstack import limits
from viewstack.frontends.numpy.state import places
from viewstack.frontends.numpy.state.bytecode import Names, Use, names_in
from viewstack.frontends.numpy.state.libraries import is_library, is_pure, package_of
from viewstack.frontends.numpy.state.places import MISSING, Place, Slot
from viewstack.graph.layout import unbroadcast

# The names of a value that is used in any way, and of one that is only called.
ANY_USE, CALLED = "<any>", "<called>"

_ATOMS = frozenset((type(None), bool, int, float, complex, str, bytes, range, type(...), type(NotImplemented), object))
_IMMUTABLE = (
    *(np.number, np.bool, np.str_, np.bytes_, np.datetime64, np.dtype, np.finfo, np.iinfo),
    *(datetime.date, datetime.timedelta, operator.attrgetter, operator.itemgetter),
    *(types.GenericAlias, types.UnionType, types.MemberDescriptorType, types.CodeType),
    type(namedtuple("Pair", "first").first),  # type: ignore[attr-defined]
)
# Nothing that their objects hold can change a result.
_PACKAGES_OF_CONSTANTS = ("_abc", "decimal", "fractions", "logging", "ml_dtypes", "re", "sympy", "typing", "viewstack")
# Built-in types whose whole state is in their attributes and their items.
_TRANSPARENT = frozenset(
    (
        *(*_ATOMS, *places.CONTAINERS, defaultdict, tuple, frozenset, slice, Generic),
        *(types.SimpleNamespace, types.ModuleType, partial, property, classmethod, staticmethod),
    )
)
_CACHED_FUNCTION = type(functools.cache(abs))
# It is new in Python 3.15.
_FROZEN_DICT = getattr(builtins, "frozendict", None)
_LAYOUT = frozenset(("shape", "dtype", "ndim", "size", "itemsize", "nbytes"))
# With one of these, code can read attributes that it does not name.
_REFLECTION = frozenset(
    """
    __dict__ __getattribute__ __setattr__ asdict astuple attrgetter delattr dir getattr hasattr methodcaller setattr
    vars
    """.split()  # noqa: SIM905
)
_HOOKS = frozenset(("__getattr__", "__getattribute__", "__setattr__", "__delattr__"))
_CONSTRUCTORS = frozenset(("__new__", "__init__", "__post_init__", "__init_subclass__"))
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


class Reach:
    """`places` make the places that were found. `unknown` names something whose state cannot be listed, or is empty."""

    def __init__(self, function: Any, arguments: Mapping[str, Any]) -> None:
        self.names, self._read = Names(), set[types.CodeType]()
        self.names.uses.update({ANY_USE: Use(whole=True), CALLED: Use({"__call__"})})
        self._home = package_of(getattr(function, "__module__", None))
        # More code names more attributes, also of the objects that were passed before it was found.
        known = -1
        while known != len(self._read):
            known = len(self._read)
            self._walk([(function, CALLED), *((value, name) for name, value in arguments.items())])

    def _walk(self, roots: list[tuple[Any, str]]) -> None:
        self.places: dict[object, Callable[[], Place]] = {}
        self.unknown, self._pending = "", roots
        seen: dict[tuple[int, str], Any] = {}
        while self._pending:
            value, name = self._pending.pop()
            if type(value) not in _ATOMS and (id(value), name) not in seen:
                seen[id(value), name] = value
                self._visit(value, name)
            if len(seen) > limits.REACHED_OBJECTS:
                self._give_up(f"over {limits.REACHED_OBJECTS} objects")
                return

    def _give_up(self, what: str) -> None:
        self.unknown = self.unknown or what

    def _follow(self, values: Iterable[Any], name: str = ANY_USE) -> None:
        self._pending += [(value, name) for value in values if type(value) not in _ATOMS]

    def _watch(self, holder: Any, key: Any, slot: Slot, name: str) -> Any:
        """An array of which only the layout is read may be replaced by another like it."""
        value = slot.get()
        lenient = type(value) is np.ndarray and self._reads_only_layout(name)
        alike = places.has_the_same_layout if lenient else places.acts_alike
        self.places[id(holder), key, lenient] = partial(slot.place, str(key), alike)
        self._follow([value], name)
        return value

    def _reads_only_layout(self, name: str) -> bool:
        use = self.names.uses[name]
        return not (use.whole or use.keys) and use.attributes <= _LAYOUT

    def _is_users(self, module: object) -> bool:
        """The package of the function itself counts, even if it is installed."""
        return not is_library(str(module)) or (package_of(module) == self._home and not is_pure(self._home))

    def _visit(self, value: Any, name: str) -> None:
        kind = type(value)
        if issubclass(kind, _IMMUTABLE):
            return
        if kind in (np.ndarray, np.memmap):
            self._visit_array(value, name)
        elif kind is types.FunctionType:
            self._visit_function(value)
        elif kind is types.MethodType:
            self._follow([value.__self__], _name_of_self(value.__func__))
            self._follow([] if issubclass(type(value.__self__), places.GENERATORS) else [value.__func__])
        elif issubclass(kind, type):
            self._visit_class(value, name)
        elif issubclass(kind, places.GENERATORS) and is_library(kind.__module__) and kind.__name__ != "SystemRandom":
            self.places[id(value)] = partial(places.generator, value, name)
        elif kind is _CACHED_FUNCTION:
            self.places[id(value)] = partial(places.remembered, value, name)
            self._follow(gc.get_referents(value))
        elif kind is types.MappingProxyType:
            self._follow(gc.get_referents(value), name)
        elif kind is _FROZEN_DICT:
            self._follow(gc.get_referents(value))
        elif package_of(kind.__module__) in _PACKAGES_OF_CONSTANTS and is_library(kind.__module__):
            # Of ours, a compiled function has its function, and a lazy array its array.
            self._follow(map(getattr(value, "__dict__", {}).get, ("__wrapped__", "_array")))
        elif kind in (*places.CONTAINERS, tuple, frozenset):
            self._visit_items(value, name)
        elif _is_built_in(kind) and kind not in _TRANSPARENT:
            self._visit_built_in(value, name)
        else:
            self._visit_items(value, name)
            self._visit_attributes(value, name)

    def _visit_array(self, array: Any, name: str) -> None:
        if self._reads_only_layout(name):
            self.places[id(array), "layout"] = partial(places.layout, array, name)
        elif array.dtype.hasobject or unbroadcast(array).nbytes > limits.WATCHED_BYTES:
            self._give_up(f"an array of {array.dtype} {array.shape}")
        else:
            self.places[id(array)] = partial(places.cells, array, name)

    def _visit_built_in(self, value: Any, name: str) -> None:
        """A function or a method may be pure. The state of any other object, such as an iterator, is out of sight."""
        owner = getattr(value, "__self__", None) if inspect.isroutine(value) else None
        if owner is not None and not inspect.ismodule(owner):
            self._follow([owner])
            return
        title = getattr(value, "__name__", type(value).__name__)
        module = getattr(getattr(value, "__objclass__", value), "__module__", None)
        # `np.frompyfunc` makes a ufunc of any function, and marks its name.
        is_pure_ufunc = type(value) is np.ufunc and title.isidentifier()
        if not (is_pure_ufunc or (inspect.isroutine(value) and is_pure(module, title))):
            self._give_up(title)

    def _visit_function(self, function: Any) -> None:
        module = function.__globals__.get("__name__")
        if self._is_users(module):
            self._visit_code(function)
        elif not is_pure(module, function.__name__):
            self._give_up(f"{module}.{function.__name__}")
        elif "<locals>" in function.__qualname__ or not is_pure(function.__module__):
            # A decorator's wrapper holds the user's function.
            self._follow(places.cell(cell).get() for cell in function.__closure__ or ())

    def _visit_code(self, function: Any) -> None:
        code, scope = function.__code__, function.__globals__
        names = names_in(code)
        if code not in self._read:
            self._read.add(code)
            self.names.add(names)
        for field in ("__code__", "__defaults__", "__kwdefaults__"):
            self._watch(function, field, places.member(function, vars(types.FunctionType)[field]), ANY_USE)
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._watch(cell, variable, places.cell(cell), variable)
        for variable in names.globals:
            if self._watch(scope, variable, places.entry(scope, variable), variable) is MISSING:
                self._follow([vars(builtins).get(variable)])
        for module, level in names.imports:
            with suppress(ImportError):
                module = resolve_name("." * level + module, getattr(scope.get("__spec__"), "parent", None))
            for imported in {module, package_of(module)}:
                self._watch(sys.modules, imported, places.entry(sys.modules, imported), ANY_USE)
        self._visit_namespace(function, vars(function), self.names.attributes - {"__wrapped__"})

    def _visit_items(self, value: Any, name: str) -> None:
        use = self.names.uses[name]
        if type(value) is dict and not (use.whole or use.attributes):
            for key in use.keys:
                self._watch(value, key, places.entry(value, key), ANY_USE)
        elif issubclass(type(value), places.CONTAINERS):
            self.places[id(value)] = partial(places.items, value, name)
            self._follow(places.items_of(value))
        elif issubclass(type(value), tuple | frozenset):
            self._follow((tuple if isinstance(value, tuple) else frozenset).__iter__(value))

    def _visit_attributes(self, value: Any, name: str) -> None:
        """Of a module or an instance."""
        use, classes = self.names.uses[name], type(value).__mro__
        if any(_is_built_in(cls) and cls not in _TRANSPARENT for cls in classes):
            self._give_up(f"a {type(value).__name__}")
            return
        namespace = _namespace_of(value)
        wanted = self._wanted(use, [namespace or {}, *map(vars, classes)], is_library_module=_is_library_module(value))
        # A library's own methods are not read, so they may use any attribute, and the object as a whole.
        if any(map(_keeps_state_in_attributes, classes)):
            wanted |= {*(namespace or ()), *(key for cls in classes for key in _members(cls))}
        if namespace is not None:
            self._visit_namespace(value, namespace, wanted)
            self.places[id(value), "__dict__"] = partial(_identity, value, namespace)
        for cls in classes:
            for key, descriptor in _members(cls).items():
                if key in wanted:
                    self._watch(value, key, places.member(value, descriptor), key if use.attributes else ANY_USE)
        self._visit_methods(value, classes, wanted - _CONSTRUCTORS)

    def _visit_class(self, cls: type, name: str) -> None:
        if not self._is_users(cls.__module__):
            if not is_pure(cls.__module__, cls.__name__):
                self._give_up(f"{cls.__module__}.{cls.__name__}")
            return
        use = self.names.uses[name]
        wanted = self._wanted(use, [vars(base) for base in (*cls.__mro__, type(cls))])
        self._visit_methods(cls, [*cls.__mro__, *inspect.getmro(type(cls))], wanted)

    def _wanted(self, use: Use, namespaces: list[Mapping[str, Any]], is_library_module: bool = False) -> set[str]:
        """The attributes that may be read of an object with this use."""
        wanted = use.attributes | _HOOKS
        if not (use.whole or use.keys or use.attributes & _REFLECTION):
            return wanted
        present = {key for namespace in namespaces for key in namespace if isinstance(key, str)}
        special = {key for key in present if key.startswith("__")}
        wanted |= self.names.attributes
        if is_library_module:
            return wanted
        wanted |= {key for key in special for namespace in namespaces if callable(namespace.get(key))}
        reflects = not (_REFLECTION.isdisjoint(self.names.globals) and _REFLECTION.isdisjoint(self.names.attributes))
        return wanted | (present - special) | {"__dict__"} if reflects else wanted

    def _visit_namespace(self, holder: Any, namespace: Mapping[str, Any], wanted: set[str]) -> None:
        is_class = not isinstance(namespace, dict)
        for key in wanted & namespace.keys():
            slot = places.class_attribute(holder, key) if is_class else places.entry(namespace, key)  # type: ignore[arg-type]
            self._watch(namespace if not is_class else holder, key, slot, key if key in self.names.uses else ANY_USE)
        if absent := frozenset(wanted - namespace.keys()):
            self.places[id(holder), absent] = partial(places.absence, holder, namespace, absent)

    def _visit_methods(self, holder: Any, classes: Iterable[type], wanted: set[str]) -> None:
        """A method gets `holder` as its first argument."""
        for cls in classes:
            namespace = vars(cls)
            found = wanted.intersection(namespace) - {"__dict__", "__weakref__", "__class__"}
            if is_pure(cls.__module__):
                self._follow([holder] if found - _HOOKS - {"__call__"} else [])
                continue
            self._visit_namespace(cls, namespace, found | (wanted - namespace.keys()))
            for key in found:
                if hasattr(type(namespace[key]), "__get__") and type(namespace[key]) is not types.MemberDescriptorType:
                    self._follow([holder], _name_of_self(namespace[key]))


def _name_of_self(method: Any) -> str:
    """The name of its first parameter."""
    if type(method) is property and method.fset is None:
        method = method.fget
    elif package_of(type(method).__module__) == "viewstack":
        method = vars(method).get("__wrapped__")
    if (
        type(method) is types.FunctionType
        and method.__code__.co_argcount
        and not is_pure(method.__globals__.get("__name__"))
    ):
        return method.__code__.co_varnames[0]
    return CALLED if type(method) is staticmethod else ANY_USE


def _is_built_in(cls: type) -> bool:
    return not cls.__flags__ & _HEAP_TYPE or bool(cls.__flags__ & _IMMUTABLE_TYPE)


def _is_library_module(value: Any) -> bool:
    return inspect.ismodule(value) and is_pure(vars(value).get("__name__"))


def _keeps_state_in_attributes(cls: type) -> bool:
    has_state = "__init__" in vars(cls) or bool(_members(cls))
    return has_state and cls not in (object, types.ModuleType, types.SimpleNamespace) and is_pure(cls.__module__)


def _members(cls: type) -> dict[str, Any]:
    """Its `__slots__`, or the fields of a built-in type, without those that are the interpreter's own."""
    found = {key: each for key, each in vars(cls).items() if type(each) is types.MemberDescriptorType}
    return {key: each for key, each in found.items() if not key.endswith(("__dict__", "offset__"))}


def _namespace_of(value: Any) -> dict[str, Any] | None:
    try:
        namespace: dict[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return namespace


def _identity(value: Any, namespace: dict[str, Any]) -> Place:
    """An object may be given another class, or another `__dict__`."""
    kind = type(value)
    return Place("__dict__", lambda: type(value) is kind and _namespace_of(value) is namespace, lambda: None)
