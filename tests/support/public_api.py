"""Everything that a user can call or read, and a way to run the examples in its docstring."""

import doctest
import inspect
from functools import cached_property

import numpy as np

import viewstack as vs

# Of the special methods, these take arguments that a user chooses.
_SPECIAL = ("__call__", "__getitem__")


def _is_ours(thing):
    return thing.__module__.partition(".")[0] == "viewstack"


def _function_of(member):
    if isinstance(member, property):
        return member.fget
    if isinstance(member, cached_property):
        return member.func
    return member.__func__ if isinstance(member, classmethod | staticmethod) else member


def _members(cls):
    """Methods and property getters, inherited ones too. A hook of another library's class is documented there."""
    foreign = {name for base in cls.__mro__ if not _is_ours(base) for name in vars(base)}
    for name in dir(cls):
        if name in _SPECIAL or not (name.startswith("_") or name in foreign):
            function = _function_of(inspect.getattr_static(cls, name))
            if inspect.isfunction(inspect.unwrap(function)) and _is_ours(function):
                yield name, function


def public_things(names=vs.__all__):
    """Each public function, class, method and property getter, by its dotted name."""
    things = {name: getattr(vs, name) for name in names}
    things |= {f"testing.{name}": getattr(vs.testing, name) for name in vs.testing.__all__}
    classes = {name: thing for name, thing in things.items() if inspect.isclass(thing)}
    return things | {f"{name}.{key}": member for name, cls in classes.items() for key, member in _members(cls)}


def constructors(cls):
    """The `__new__` and `__init__` of a class, where viewstack wrote them."""
    return [f for f in (cls.__new__, cls.__init__) if inspect.isfunction(f) and _is_ours(f)]


def run_examples(name, thing):
    """Run the examples in the current directory, and return the names that they define."""
    test = doctest.DocTestParser().get_doctest(inspect.cleandoc(thing.__doc__ or ""), {"np": np, "vs": vs}, name, "", 0)
    assert test.examples, f"{name} has no example"
    report = []
    failed, tried = doctest.DocTestRunner(verbose=False).run(test, out=report.append, clear_globs=False)
    assert not failed, "".join(report)
    assert tried == len(test.examples), f"{name} skips an example"
    return test.globs


def needs_torch(name):
    return name.partition(".")[0] in ("GpuExecutor", "find_copies", "from_torch")
