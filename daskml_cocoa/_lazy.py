"""Imports that wait until they are needed, so that a process that only predicts starts quickly.

So threads may import at once, as when a worker unpickles. Python locks a module before its package,
and two threads can deadlock if that package imports the module. Hence our packages import none of
their modules, and we import a package of Dask, numba or scikit-learn before any module in it.
"""

import ast
import inspect
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any


class _DeferredModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools probe every global for `__wrapped__` and the like
            raise AttributeError(name)
        value = getattr(import_module(self._name), name)
        setattr(self, name, value)
        return value


def deferred(module: str) -> Any:
    """Another library's module, which is imported when one of its public names is first read."""
    return _DeferredModule(module)


def exports(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, for the imports under its `if TYPE_CHECKING`."""
    module = sys.modules[package]
    homes = {
        name.name: "." * node.level + (node.module or "")
        for block in ast.parse(inspect.getsource(module)).body
        if isinstance(block, ast.If)
        for node in block.body
        if isinstance(node, ast.ImportFrom)
        for name in node.names
    }

    def find(name: str) -> Any:
        if name in homes:
            value = vars(module)[name] = getattr(import_module(homes[name], package), name)
            return value
        if name.isidentifier() and not name.startswith("_") and find_spec(f"{package}.{name}"):
            return import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find, lambda: sorted({*vars(module), *homes})
