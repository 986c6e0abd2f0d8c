"""Compiling with numba, with a disk cache that is safe for a package.

This is all that we use of its private parts. `tests/test_numba.py` checks what it assumes of them.
"""

import gc
import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from numbers import Number
from pathlib import Path
from types import ModuleType
from typing import Protocol, TypeVar

import numba
from numba.core import caching, sigutils
from numba.core.base import BaseContext
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numba.core.serialize import dumps
from numba.core.types import Type
from numba.core.typing import Signature
from numba.extending import intrinsic

from ._files import replacing

Compilable = TypeVar("Compilable", Dispatcher, CFunc)

# Each wrapper that numba puts around a function takes as long to compile as a small kernel.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


class Kernel(Protocol):
    py_func: Callable[..., object]
    targetoptions: dict[str, object]

    def __hash__(self) -> int: ...


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _homes(namespace: Mapping[str, object]) -> Iterator[str]:
    """The modules from which a module has imported."""
    for value in list(namespace.values()):
        home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        if isinstance(home, str):
            yield home


def _compiles(module: ModuleType) -> bool:
    return any(home.startswith(("numba", f"{__package__}._jit")) for home in _homes(vars(module)))


@cache
def _stamp(module_name: str) -> str:
    """Changes with anything that a module's kernels may have compiled into them.

    That is its source, its constants, and those of the modules of kernels that it imports. numba's
    own stamp covers only the first.
    """
    modules, parts = [sys.modules[module_name]], [numba.__version__]
    for module in modules:  # which grows
        parts.append(Path(module.__file__ or "").read_text("utf-8"))
        for name, value in list(vars(module).items()):
            if name.isupper() and isinstance(value, Number | tuple):
                parts.append(f"{name} = {value!r}")
            elif isinstance(value, type) and issubclass(value, tuple):
                parts.append(f"{name}{getattr(value, '_fields', ())}")
        ours = {home for home in _homes(vars(module)) if home.startswith(f"{__package__}.")}
        imported = (sys.modules[home] for home in sorted(ours))
        modules += [each for each in imported if each not in modules and _compiles(each)]
    return _digest("\n".join(parts))


class _Files:
    """A kernel's compiled code, in a file for each signature that is named after it.

    numba numbers its files and lists them in an index, without a lock. When two processes save at
    once, one signature can get the other's code.
    """

    def __init__(self, folder: str, function: Callable[..., object]) -> None:
        module = function.__module__
        self._folder, self._stamp = Path(folder), _stamp(module)
        python = f"{sys.implementation.cache_tag}{getattr(sys, 'abiflags', '')}"
        name = function.__qualname__.replace("<", "").replace(">", "")
        self._kernel = f"{module.rpartition('.')[2]}.{name}.{python}"

    def _path(self, key: object) -> Path:
        return self._folder / f"{self._kernel}.{self._stamp}.{_digest(repr(key))}.nbc"

    def load(self, key: object) -> object:
        saved_key, code = pickle.loads(self._path(key).read_bytes())
        return code if saved_key == key else None  # two types can print alike

    def save(self, key: object, code: object) -> None:
        for path in self._folder.glob(f"{self._kernel}.*.nbc"):
            if self._stamp not in path.name:
                path.unlink(missing_ok=True)
        with replacing(self._path(key)) as file:
            file.write(dumps((key, code)))


class _Cache(caching.FunctionCache):
    """A file that is missing, damaged or cannot be written costs a compilation, and no more."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        self._cache_file = _Files(self.cache_path, function)

    def load_overload(self, signature: Signature, context: BaseContext) -> CompileResult | None:
        with suppress(Exception):  # unpickling damaged bytes can raise anything
            return super().load_overload(signature, context)
        return None

    def save_overload(self, signature: Signature, compiled: CompileResult) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


def cached(compilable: Compilable, function: Callable[..., object]) -> Compilable:
    """Have numba's wrapper of this function keep on disk what it compiles."""
    # No folder is writable, as is common on HPC, or the function's module or source is not here.
    with suppress(RuntimeError, KeyError, AttributeError, OSError):
        vars(compilable)["_cache"] = _Cache(function)
    return compilable


def _without_collections(compile_: Callable[..., object], *arguments: object) -> object:
    """Compiling makes millions of objects, and searching them for cycles adds a tenth to it."""
    with global_compiler_lock:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return compile_(*arguments)
        finally:
            if was_enabled:
                gc.enable()


def entry_point(kernel: Kernel) -> Dispatcher:
    """The dispatcher through which Python calls the kernel."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS, **kernel.targetoptions)(kernel.py_func)
    dispatcher.compile = partial(_without_collections, dispatcher.compile)
    return cached(dispatcher, kernel.py_func)


@cache
def _subroutine(kernel: Kernel) -> Dispatcher:
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS, **kernel.targetoptions)(kernel.py_func)


def subroutine_type(kernel: Kernel) -> Type:
    """The kernel as other kernels see it. Its code is cached as a part of theirs."""
    return numba.typeof(_subroutine(kernel))


@cache
def intrinsic_type(definition: Callable[..., object]) -> Type:
    registered, context = intrinsic(definition), cpu_target.typing_context
    context.refresh()
    return context.resolve_value_type(registered)


def c_function(function: Callable[..., object], signature: Signature, **options: object) -> CFunc:
    """`numba.cfunc`, with our cache."""
    compiled = cached(
        CFunc(function, sigutils.normalize_signature(signature), {}, options), function
    )
    compiled.compile()
    return compiled
