"""What decides a function's results: its code, and all that the code refers to.

A user's own functions and classes are looked into. Those of an installed library go by name and version.
"""

from __future__ import annotations

import argparse
import dis
import functools
import importlib.util
import itertools
import os
import sys
import types
from collections.abc import Iterator
from typing import Any

from .._base.units import MiB
from .._catalog.destination import file_crc
from .._storage.local import LocalStore

# Of these, only the attributes that a function reads count. A script's other settings may then change.
_NAMESPACES = types.ModuleType, argparse.Namespace, types.SimpleNamespace
_LOADS = "LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"
# What Python and its dataclasses add to a class or a module, and which decides nothing.
_BOOKKEEPING = frozenset({
    "__builtins__", "__cached__", "__dict__", "__doc__", "__file__", "__firstlineno__", "__loader__", "__module__",
    "__spec__", "__weakref__", "__annotations__", "__dataclass_fields__", "__dataclass_params__", "__repr__",
    "__slotnames__", "__orig_bases__", "__parameters__", "_abc_impl",
})  # fmt: skip
_MOST_READ_BYTES = 64 * MiB


class Unknown(Exception):
    """Nothing shows whether a value is the same as before. The message says why."""


@functools.cache
def is_library(module: str) -> bool:
    """Say whether a module belongs to Python or to an installed package, and not to the user's own code."""
    package = module.partition(".")[0]
    if package == "shardfeed" or package in sys.builtin_module_names:
        return True
    try:
        spec = None if package == "__main__" else importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return False
    if spec is None:
        return False
    place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
    is_standard = place == "frozen" or place.startswith(os.path.dirname(os.__file__) + os.sep)
    return is_standard or not {"site-packages", "dist-packages"}.isdisjoint(place.split(os.sep))


def library_facts(module: str, name: str) -> tuple[str, ...]:
    """Give what stands for a library's function or class: its name, and the library's version."""
    package = module.partition(".")[0]
    # Our own transforms give the same numbers in every release.
    version = "" if package == "shardfeed" else getattr(sys.modules.get(package), "__version__", "")
    return module, name, str(version)


def module_facts(module: types.ModuleType) -> object:
    return library_facts(module.__name__, "") if is_library(module.__name__) else _members(module)


def class_facts(kind: type) -> object:
    if is_library(kind.__module__):
        return library_facts(kind.__module__, kind.__qualname__)
    return kind.__qualname__, kind.__bases__, _members(kind)


def _members(owner: object) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(owner).items()
        if name not in _BOOKKEEPING and not isinstance(value, types.MemberDescriptorType)
    }


def function_facts(function: types.FunctionType) -> object:
    """Give all that decides a function's results: its code and defaults, and the values and files that it names."""
    code = function.__code__
    module = function.__globals__.get("__name__", "")
    captured = dict(_captured(function))
    if is_library(module):  # It may wrap a function of the user's, or have been made for some settings.
        return library_facts(module, code.co_qualname), captured
    names = function.__globals__ | captured
    used = [value for inner in _codes(code) for value in _used_values(inner, names)]
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    constants = [constant for inner in _codes(code) for constant in inner.co_consts]
    return code, defaults, used, vars(function), list(_named_files([*used, *defaults, *constants]))


def _captured(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    """Give the variables that a closure holds, by name."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # It has no value yet.
            continue


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    """Give a code object, and those of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _used_values(code: types.CodeType, names: dict[str, Any]) -> Iterator[Any]:
    """Give the value of each outer name that the code loads.

    For `args.size`, that is the size and not all of `args`.
    """
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for place, step in enumerate(steps):
        if step.opname == "IMPORT_NAME" and not (step.argval and is_library(step.argval)):
            raise Unknown(f"{code.co_name} imports {step.argval or 'a module'} as it runs")
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in ("eval", "exec", "globals"):
            raise Unknown(f"{code.co_name} calls {step.argval}")
        if step.opname in _LOADS and step.argval in names:
            value = names[step.argval]
            for following in itertools.islice(steps, place + 1, None):
                is_attribute = following.opname in ("LOAD_ATTR", "LOAD_METHOD")
                if not (is_attribute and isinstance(value, _NAMESPACES)):
                    break
                value = getattr(value, following.argval, None)
            yield _stand_in(value, code)


def _stand_in(value: Any, code: types.CodeType) -> Any:
    """Replace the environment by the variables that count, and the standard streams by None."""
    if value is os.environ or value is os.getenv:
        return {name: os.environ.get(name) for name in _variable_names(code)}
    return None if value is sys.stdout or value is sys.stderr else value


def _variable_names(code: types.CodeType) -> list[str]:
    """Give the environment variables that the code may spell out. If it spells none, any of them may count."""
    spelled = [one for one in code.co_consts if isinstance(one, str) and one in os.environ]
    return spelled or sorted(os.environ)


def _named_files(values: list[Any]) -> Iterator[object]:
    """Give a checksum of each file that the values name. A function that holds such a path most likely reads it."""
    for value in values:
        is_file = isinstance(value, str | os.PathLike) and os.path.isfile(value)
        if is_file and (file := LocalStore().file(os.fspath(value))) is not None:
            yield (file.size, file_crc(file)) if file.size <= _MOST_READ_BYTES else file.identity
