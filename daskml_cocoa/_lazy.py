"""Imports that wait until they are needed, so that a process that only predicts starts quickly.

So threads may import at once, as when a worker unpickles. Python locks a module before its package,
and two threads can deadlock if that package imports the module. Hence our packages import none of
their modules: each lists its names in an `__init__.pyi`, for `lazy_loader` and type checkers alike.
And we import a package of Dask, numba or scikit-learn before any module in it.
"""

from importlib import import_module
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
