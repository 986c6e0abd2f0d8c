"""A hash of a value, and of all the user's code that using it can run.

Pickle names a function by its module, and so misses an edit. This follows a function to its
bytecode, its closure and the globals that it reads. It leaves out line numbers, file names,
addresses and the order of sets, so unchanged code has the same hash in another process.
"""

import copyreg
import dis
import hashlib
import site
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import numpy as np

from daskml_cocoa._lazy import deferred

dask = deferred("dask")

# Their functions keep their meaning in an upgrade, which a checkpoint should outlive.
_STABLE = sys.stdlib_module_names | {
    *("daskml_cocoa", "dask", "distributed", "numba", "numpy", "pandas", "scipy", "sklearn")
}
# Code that uses one of these may read any name of a module.
_REFLECTION = {"getattr", "globals", "vars", "eval", "exec", "__dict__"}
_METHODS = (FunctionType, staticmethod, classmethod)
_SCALARS = (type(None), bool, int, float, complex, str, bytes)


def code_hash(value: object) -> str:
    hashed, pending = hashlib.sha256(), [value]
    seen: dict[int, tuple[int, object]] = {}  # it keeps each object alive, and so its id unique
    while pending:
        item = pending.pop()
        if type(item) in _SCALARS:
            text = hex(item) if type(item) is int else repr(item)  # which has no limit on digits
        elif id(item) in seen:
            text = f"@{seen[id(item)][0]}"
        else:
            # A compiler may or may not share equal constants, which cannot hold themselves anyway.
            if type(item) not in (tuple, frozenset, CodeType):
                seen[id(item)] = len(seen), item
            parts = _parts(item)
            text = f"{type(item).__qualname__}[{len(parts)}]"
            pending += parts
        hashed.update(f"{text};".encode())
    return hashed.hexdigest()


def is_users(kind: type) -> bool:
    return _package(kind.__module__) not in _STABLE


def _parts(item: object) -> list[object]:
    """All that decides how an object behaves."""
    if isinstance(item, CodeType):
        signature = item.co_varnames, item.co_argcount, item.co_kwonlyargcount
        return [item.co_code, item.co_exceptiontable, item.co_consts, item.co_names, signature]
    if isinstance(item, FunctionType):
        return _function_parts(item)
    if isinstance(item, type):
        return _class_parts(item)
    if isinstance(item, ModuleType):
        return _library(item.__name__) or _members(vars(item))
    if isinstance(item, property):
        return [item.fget, item.fset]
    if isinstance(item, tuple | list) and type(item) in (tuple, list):
        return list(item)
    if isinstance(item, set | frozenset):
        return [sorted(repr(each) if type(each) in _SCALARS else code_hash(each) for each in item)]
    if isinstance(item, dict) and type(item) is dict:
        return list(item.items())
    if _is_data(item):
        return [dask.base.tokenize(item)]
    if isinstance(item, staticmethod | classmethod):
        return [item.__func__]
    if not is_users(type(item)) and "__wrapped__" in getattr(item, "__dict__", {}):
        return [vars(item)["__wrapped__"]]  # numba and `lru_cache` add only their caches
    return [type(item), *_pickled(item)]


def _is_data(item: object) -> bool:
    """Whether it is an array or a table, whose pickle also depends on its layout in memory."""
    if isinstance(item, np.ndarray):
        return not item.dtype.hasobject
    return _package(type(item).__module__) in ("pandas", "scipy", "dask") and hasattr(item, "shape")


def _pickled(item: object) -> list[object]:
    """What pickle would save. A lock, a file or a connection counts by its type alone."""
    try:
        reducer = copyreg.dispatch_table.get(type(item))
        recipe = reducer(item) if reducer else item.__reduce_ex__(4)
    except Exception:  # each class refuses in its own way
        return list(item.items()) if isinstance(item, Mapping) else []
    if isinstance(recipe, str):
        return [getattr(item, "__module__", None), recipe]
    return [list(part) if isinstance(part, Iterator) else part for part in recipe]


def _function_parts(function: FunctionType) -> list[object]:
    closure = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that is not yet set
            closure.append(cell.cell_contents)
    namespace, code = function.__globals__, function.__code__
    if library := _library(namespace.get("__name__")):
        wrapped = vars(function).get("__wrapped__")
        return [*library, code.co_qualname, wrapped or closure]
    codes = list(_nested(code))
    names = {name for each in codes for name in each.co_names}
    imported = [module for each in codes for module in _imports(each, namespace)]
    defaults = function.__defaults__, function.__kwdefaults__
    if names & _REFLECTION:
        return [code, defaults, closure, vars(function), imported, _members(namespace)]
    read = {
        op.argval
        for each in codes
        for op in dis.get_instructions(each)
        if op.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    }
    reached = [*closure, *imported, *(namespace[name] for name in sorted(read & namespace.keys()))]
    return [code, defaults, vars(function), *(_as_used(value, names) for value in reached)]


def _as_used(value: object, names: set[str], within: tuple[ModuleType, ...] = ()) -> object:
    """Of a user's module, only the members that a function names can matter to it."""
    if not isinstance(value, ModuleType) or _library(value.__name__):
        return value
    if value in within:
        return None
    members = sorted(names & vars(value).keys())
    return [(name, _as_used(vars(value)[name], names, (*within, value))) for name in members]


def _class_parts(kind: type) -> list[object]:
    if library := _library(kind.__module__):
        return [*library, kind.__qualname__]
    return [kind.__qualname__, kind.__bases__, *_members(vars(kind))]


def _members(namespace: Mapping[str, object]) -> list[object]:
    """Python's own entries, such as a path, a line number or annotations, are left out."""
    return [
        (name, value)
        for name, value in sorted(namespace.items())
        if not (name.startswith("__") and name.endswith("__"))
        or (isinstance(value, _METHODS) and not name.startswith("__annotate"))
    ]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _imports(code: CodeType, namespace: Mapping[str, object]) -> Iterator[object]:
    """The modules that a function imports in its body, which may not have run yet."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError):
                name = resolve_name(
                    "." * level.argval + step.argval, str(namespace.get("__package__") or "")
                )
                yield _library(name) or __import__(name, fromlist=members.argval or ())


def _package(module: str) -> str:
    return module.partition(".")[0]


def _library(module: object) -> list[object]:
    """What stands for all the code of an installed module. It is empty for a user's own."""
    if not isinstance(module, str) or module == "__main__":
        return []
    package = _package(module)
    if package in _STABLE:
        return [module]
    sources = _installed_sources(package)
    return [module, sources] if sources else []


@cache
def _installed_sources(package: str) -> str | None:
    """A hash of a package in site-packages, which its author may edit and install again."""
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):  # a module that was made by hand
        return None
    places = list(spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    homes = [*site.getsitepackages(), site.getusersitepackages()]
    if not any(Path(place).is_relative_to(home) for place in places for home in homes):
        return None
    hashed = hashlib.sha256()
    for place in map(Path, places):
        for path in sorted(place.rglob("*.py")) if place.is_dir() else [place]:
            hashed.update(path.read_bytes())
    return hashed.hexdigest()
