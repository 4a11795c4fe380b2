"""Listing what a function can reach, without running any of the user's code.

It starts from the function's closure, its defaults, the globals that it names and its arguments, and goes on through
the attributes that any code on the way names. The bytecode says how each variable and each attribute is used, which
keeps `self.steps` out of a function that reads only `self.dt`.
"""

import builtins
import gc
import inspect
import operator
import sys
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import resolve_name
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from viewstack import limits
from viewstack.frontends.numpy.state import kinds, places
from viewstack.frontends.numpy.state.bytecode import Names, Use, names_in
from viewstack.frontends.numpy.state.libraries import is_library, is_pure, package_of
from viewstack.frontends.numpy.state.places import MISSING, Place, Slot

_WHOLE, _CALLED, _UNUSED = Use(whole=True), Use({"__call__"}), Use()

_LAYOUT = frozenset(("shape", "dtype", "ndim", "size", "itemsize", "nbytes"))
# With one of these, code can read attributes that it does not name.
_REFLECTION = frozenset(
    """
    __dict__ __getattribute__ __setattr__ asdict astuple attrgetter delattr dir getattr hasattr methodcaller setattr
    vars
    """.split()  # noqa: SIM905
)
# With one of these, code can get from an object to its class, or read a generator without drawing from it.
_TO_THE_CLASS = frozenset(("__class__", "type", "replace"))
_PEEKING = frozenset(("copy", "deepcopy", "state", "get_state", "getstate"))
_FILE_METHODS = {name for name in dir(Path) if not name.startswith("_")} - {*dir(PurePath), "copy", "info", "replace"}
# Python calls these for any attribute, and the next only for a new object or class.
_HOOKS = frozenset(("__getattr__", "__getattribute__", "__setattr__", "__delattr__"))
_CONSTRUCTORS = frozenset(("__new__", "__init__", "__post_init__", "__init_subclass__"))
_BOOKKEEPING = frozenset(("__dict__", "__weakref__", "__class__", "__annotate__", "__annotate_func__"))


class _Found(NamedTuple):
    """`name` is the last variable or attribute on the way to the value."""

    value: Any
    use: Use
    name: str


class Reach:
    """`places` make the places that were found. `unknown` names something whose state cannot be listed, or is empty."""

    def __init__(self, function: Any, arguments: Mapping[str, Any]) -> None:
        self.names, self._read = Names(), set[types.CodeType]()
        self._home = package_of(getattr(function, "__module__", None))
        # The first walk reads the code that says how the arguments are used. After that, more code names more
        # attributes, also of the objects that were passed before it was found.
        self._pending, progress = [_Found(function, _CALLED, "the function")], None
        self._walk()
        while progress != (len(self._read), len(self.names.globals)):
            progress = len(self._read), len(self.names.globals)
            self._pending = [_Found(function, _CALLED, "the function")]
            for name, value in arguments.items():
                self._follow([value], name, self.names.uses.get(name, _WHOLE))
            self._walk()

    def _walk(self) -> None:
        self.places: dict[object, Callable[[], Place]] = {}
        self.unknown, self.can_run_twice = "", True
        seen: dict[tuple[int, int], Any] = {}
        while self._pending:
            found = self._pending.pop()
            if (key := (id(found.value), id(found.use))) not in seen:
                seen[key] = found.value
                self._visit(*found)
            if len(seen) > limits.REACHED_OBJECTS:
                self._give_up(f"over {limits.REACHED_OBJECTS} objects", found.name)
                return

    def _give_up(self, what: str, name: str, module: object = None) -> None:
        """A second run cannot tell that there was a first by the clock, or by a new random generator."""
        self.can_run_twice &= str(module).startswith("numpy.random") or module in ("time", "datetime")
        self.unknown = self.unknown or f"{what}, through `{name}`"

    def _follow(self, values: Iterable[Any], name: str, use: Use = _WHOLE) -> None:
        self._pending += [_Found(value, use, name) for value in values if type(value) not in kinds.ATOMS]

    def _watch(self, holder: Any, key: Any, slot: Slot, use: Use) -> Any:
        """An array of which only the layout is read may be replaced by another like it."""
        value = slot.get()
        lenient = type(value) is np.ndarray and _reads_only_layout(use)
        alike = places.has_the_same_layout if lenient else places.acts_alike
        self.places[id(holder), key, lenient] = partial(slot.place, str(key), alike)
        self._follow([value], str(key), use)
        return value

    def _mentions(self, names: Iterable[str]) -> bool:
        return any(name in self.names.globals or name in self.names.attributes for name in names)

    def is_users(self, module: object) -> bool:
        """The package of the function itself counts, even if it is installed."""
        return not is_library(str(module)) or (package_of(module) == self._home and not is_pure(self._home))

    def _visit(self, value: Any, use: Use, name: str) -> None:
        kind = type(value)
        if kinds.is_inert(kind) or value is sys.stdout or value is sys.stderr:
            return
        if kind in (np.ndarray, np.memmap):
            self._visit_array(value, use, name)
        elif kind is types.FunctionType:
            self._visit_function(value, name)
        elif kind is types.MethodType:
            self._follow([value.__self__], name, _use_of_self(value.__func__))
            if not issubclass(type(value.__self__), places.GENERATORS):
                self._follow([value.__func__], name)
        elif issubclass(kind, type):
            self._visit_class(value, use, name)
        elif issubclass(kind, places.GENERATORS) and is_library(kind.__module__) and kind.__name__ != "SystemRandom":
            self.places[id(value)] = partial(places.generator, value, name, self._mentions(_PEEKING))
        elif kind is kinds.CACHED_FUNCTION:
            self.places[id(value)] = partial(places.remembered, value, name)
            self._follow((each for each in gc.get_referents(value) if type(each) is not type), name)
        elif kind in kinds.HOLDERS:
            self._follow(gc.get_referents(value), name)
        elif kind in places.CONTAINERS:
            self._visit_items(value, use, name)
        elif kind in (operator.attrgetter, operator.methodcaller):
            self.names.globals.add(kind.__name__)
        elif issubclass(kind, PurePath) and not self._mentions(_FILE_METHODS):
            return
        elif package_of(kind.__module__) == "viewstack":
            # A compiled function has its function, and a lazy array its array. Nothing else of ours changes.
            self._follow(map(getattr(value, "__dict__", {}).get, ("__wrapped__", "_array")), name)
        elif kinds.is_opaque(kind):
            self._visit_opaque(value, name)
        else:
            self._visit_items(value, use, name)
            self._visit_instance(value, use, name)

    def _visit_array(self, array: Any, use: Use, name: str) -> None:
        if _reads_only_layout(use):
            self.places[id(array), "layout"] = partial(places.layout, array, name)
        elif array.dtype.hasobject or places.memory_of(array).nbytes > limits.WATCHED_BYTES:
            self._give_up(f"an array of {array.dtype} {array.shape}", name)
        else:
            self.places[id(array)] = partial(places.cells, array, name)
            if "base" in self.names.attributes:
                self._follow([array.base], name)

    def _visit_opaque(self, value: Any, name: str) -> None:
        """A function or a method may be pure. The state of any other object, such as an iterator, is out of sight."""
        if type(value) is np.ufunc:
            # `np.frompyfunc` makes a ufunc of any function, and marks its name.
            if not value.__name__.isidentifier():
                self._give_up(value.__name__, name)
        elif not inspect.isroutine(value):
            self._give_up(f"a {type(value).__name__}", name)
        elif (owner := getattr(value, "__self__", None)) is not None and not inspect.ismodule(owner):
            self._follow([owner], name)
        elif not is_pure(getattr(getattr(value, "__objclass__", value), "__module__", None), value.__name__):
            self._give_up(f"the function {value.__name__}", name, getattr(value, "__module__", None))

    def _visit_function(self, function: Any, name: str) -> None:
        module = function.__globals__.get("__name__")
        if self.is_users(module):
            self._visit_code(function)
        elif not is_pure(module, function.__name__):
            self._give_up(f"code of {package_of(module)}", name, module)
        elif "<locals>" in function.__qualname__ or not is_pure(function.__module__):
            # A decorator's wrapper holds the user's function.
            self._follow((places.cell(cell).get() for cell in function.__closure__ or ()), name)

    def _visit_code(self, function: Any) -> None:
        code, scope = function.__code__, function.__globals__
        names = names_in(code)
        if code not in self._read:
            self._read.add(code)
            self.names.add(names)
        self.places[id(function)] = partial(places.definition, function)
        self._follow([function.__defaults__, function.__kwdefaults__], function.__name__)
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._watch(cell, variable, places.cell(cell), names.uses.get(variable, _UNUSED))
        for variable in names.globals:
            if self._watch(scope, variable, places.entry(scope, variable), names.uses[variable]) is MISSING:
                self._watch(builtins, variable, places.entry(vars(builtins), variable), _WHOLE)
        if "globals" in names.globals:
            self.places[id(scope)] = partial(places.items, scope, "globals")
        for module, level in names.imports:
            with suppress(ImportError):
                module = resolve_name("." * level + module, getattr(scope.get("__spec__"), "parent", None))
            for imported in {module, package_of(module)}:
                self._watch(sys.modules, imported, places.entry(sys.modules, imported), _WHOLE)
        self._visit_namespace(function, vars(function), self.names.attributes)

    def _visit_items(self, value: Any, use: Use, name: str) -> None:
        if value is sys.modules:
            self._give_up("every module", name)
        elif type(value) is dict and not (use.whole or use.attributes):
            for key in use.keys:
                self._watch(value, key, places.entry(value, key), _WHOLE)
        elif issubclass(type(value), places.CONTAINERS):
            self.places[id(value)] = partial(places.items, value, name)
            self._follow(places.items_of(value), name)
        elif issubclass(type(value), tuple | frozenset):
            self._follow((tuple if isinstance(value, tuple) else frozenset).__iter__(value), name)

    def _visit_instance(self, value: Any, use: Use, name: str) -> None:
        """A module counts as one."""
        kind, descriptor = type(value), kinds.dict_descriptor(type(value))
        is_foreign = not (self.is_users(kind.__module__) or is_pure(kind.__module__) or inspect.ismodule(value))
        if is_foreign or any(map(kinds.is_opaque, kind.__mro__)) or not (descriptor is None or _is_field(descriptor)):
            self._give_up(f"a {kind.__name__}", name)
            return
        namespace = {} if descriptor is None else descriptor.__get__(value)
        if inspect.ismodule(value) and not self.is_users(namespace.get("__name__")):
            self._visit_library(value, use, name)
            return
        members = {key: each for base in kind.__mro__[::-1] for key, each in kinds.members_of(base).items()}
        wanted = self._wanted(use, [namespace, *map(vars, kind.__mro__)]) - _CONSTRUCTORS
        is_compared = use.whole and issubclass(kind, kinds.NAMESPACES)
        if self._is_reflected(use) or is_compared or any(map(kinds.reads_its_own_attributes, kind.__mro__)):
            self.places[id(namespace)] = partial(places.items, namespace, name)
            wanted |= {key for key in namespace if not str(key).startswith("__")} | members.keys()
            uses: Mapping[str, Use] = {}
        else:
            uses = self.names.uses
        if descriptor is not None:
            self.places[id(value), "identity"] = partial(places.identity, value, descriptor, name)
            self._visit_namespace(value, namespace, wanted, uses)
        for key in wanted & members.keys():
            self._watch(value, key, places.member(value, members[key]), uses.get(key, _WHOLE))
        self._visit_methods(_Found(value, use, name), kind.__mro__, wanted)
        if "__class__" in use.attributes or (
            use.whole and self._mentions(_TO_THE_CLASS) and self.is_users(kind.__module__)
        ):
            self._follow([kind], name)

    def _visit_library(self, module: Any, use: Use, name: str) -> None:
        """Only the attributes that are named, since a library leads to all the others."""
        wanted = use.attributes | (self.names.attributes if use.whole else set())
        if self._is_reflected(use) and not is_pure(module.__name__):
            self._give_up(f"any part of {module.__name__}", name)
        elif "datetime64" in wanted and self._mentions(("now", "today")):
            self._give_up("the clock", name)
        self._visit_namespace(module, vars(module), wanted | {"__getattr__"})

    def _visit_class(self, cls: type, use: Use, name: str) -> None:
        if not self.is_users(cls.__module__):
            if not is_pure(cls.__module__, cls.__name__):
                self._give_up(f"the class {cls.__name__}", name, cls.__module__)
            return
        classes = [*cls.__mro__, *inspect.getmro(type(cls))]
        wanted = self._wanted(use, list(map(vars, classes)))
        if "__subclasses__" in wanted and self._mentions(["__subclasses__"]):
            self._give_up("a list of subclasses", name)
        # An enumeration gives its members from there.
        self._visit_methods(_Found(cls, use, name), classes, wanted | {"_member_map_"})

    def _is_reflected(self, use: Use) -> bool:
        """Whether any attribute of a value may be read, or a new one be set."""
        return bool(use.attributes & _REFLECTION) or (use.whole and self._mentions(_REFLECTION))

    def _wanted(self, use: Use, namespaces: Sequence[Mapping[str, Any]]) -> set[str]:
        """The attributes that may be read of a value. One that is passed on may meet any code, and any operator."""
        wanted = use.attributes | _HOOKS
        is_reflected = self._is_reflected(use)
        if use.whole or use.keys or is_reflected:
            wanted |= self.names.attributes
            for key, value in (entry for namespace in namespaces for entry in namespace.items()):
                if callable(value) if str(key).startswith("__") else is_reflected:
                    wanted.add(key)
        return wanted - _BOOKKEEPING

    def _visit_namespace(
        self, holder: Any, namespace: Mapping[str, Any], wanted: set[str], uses: Mapping[str, Use] | None = None
    ) -> None:
        uses = self.names.uses if uses is None else uses
        for key in wanted & namespace.keys():
            self._watch(holder, key, places.attribute(holder, namespace, key), uses.get(key, _WHOLE))
        if absent := frozenset(wanted - namespace.keys()):
            self.places[id(holder), absent] = partial(places.absence, holder, namespace, absent)

    def _visit_methods(self, found: _Found, classes: Iterable[type], wanted: set[str]) -> None:
        """A method gets the value as its first argument."""
        holder, use, name = found
        for cls in classes:
            namespace = vars(cls)
            present = wanted.intersection(namespace)
            if is_pure(cls.__module__):
                # Its methods are not read, and may call the user's.
                if present - _HOOKS - {"__call__"}:
                    self._follow([holder], name)
                continue
            self._visit_namespace(cls, namespace, wanted, {} if self._is_reflected(use) else None)
            for key in present:
                if hasattr(type(namespace[key]), "__get__") and not _is_field(namespace[key]):
                    self._follow([holder], name, _use_of_self(namespace[key]))


def _reads_only_layout(use: Use) -> bool:
    return not (use.whole or use.keys) and use.attributes <= _LAYOUT


def _is_field(descriptor: Any) -> bool:
    return inspect.ismemberdescriptor(descriptor) or inspect.isgetsetdescriptor(descriptor)


def _use_of_self(method: Any) -> Use:
    """That of its first parameter."""
    if type(method) is staticmethod:
        return _UNUSED
    if type(method) is property and method.fset is None:
        method = method.fget
    elif package_of(type(method).__module__) == "viewstack":
        method = vars(method).get("__wrapped__")
    if type(method) is not types.FunctionType or is_pure(method.__globals__.get("__name__")):
        return _WHOLE
    code = method.__code__
    return names_in(code).uses.get(code.co_varnames[0], _UNUSED) if code.co_argcount else _WHOLE
