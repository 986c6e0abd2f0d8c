"""Compiling with numba, with a disk cache that is safe for a package.

This is all that we use of its private parts. `tests/test_numba.py` checks what it assumes of them.
"""

import gc
import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, sigutils
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic

# Each wrapper that numba puts around a function takes as long to compile as a small kernel.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


def _hash_sources() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


class _Naming(caching.CompileResultCacheImpl):
    """numba stamps a kernel with its own file, and not those of the kernels compiled into it.

    Ours are in the files' names, since numba writes an index before the code that it lists, and
    for that moment, or for good if the disk is full, the index would list the old code.
    """

    sources = staticmethod(cache(_hash_sources))

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        self.function_name = fullname.replace("<", "").replace(">", "")
        return f"{super().get_filename_base(fullname, abiflags)}.{self.sources()}"


class _Cache(caching.FunctionCache):
    """A folder that is full or cannot be read costs a compilation, and no more."""

    _impl_class = _Naming

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            for path in Path(self.cache_path).glob(f"{self._impl.function_name}-*.nb[ic]"):
                if self._impl.sources() not in path.name:
                    path.unlink(missing_ok=True)
            super().save_overload(signature, compiled)


def cached(compilable: Any, function: Callable[..., Any]) -> Any:
    """Have numba's wrapper of this function keep on disk what it compiles."""
    with suppress(RuntimeError):  # no folder is writable, as is common on HPC
        compilable._cache = _Cache(function)
    return compilable


def _without_collections(compile_: Callable[..., Any], *arguments: Any) -> Any:
    """Compiling makes millions of objects, and searching them for cycles adds a tenth to it."""
    with global_compiler_lock:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return compile_(*arguments)
        finally:
            if was_enabled:
                gc.enable()


def entry_point(kernel: Any) -> Any:
    """The dispatcher through which Python calls the kernel."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS, **kernel.targetoptions)(kernel.py_func)
    dispatcher.compile = partial(_without_collections, dispatcher.compile)
    return cached(dispatcher, kernel.py_func)


@cache
def _subroutine(kernel: Any) -> Any:
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS, **kernel.targetoptions)(kernel.py_func)


def subroutine_type(kernel: Any) -> Any:
    """The kernel as other kernels see it. Its code is cached as a part of theirs."""
    return numba.typeof(_subroutine(kernel))


@cache
def intrinsic_type(definition: Callable[..., Any]) -> Any:
    registered, context = intrinsic(definition), cpu_target.typing_context
    context.refresh()
    return context.resolve_value_type(registered)


def c_function(function: Callable[..., Any], signature: Any, **options: Any) -> Any:
    """`numba.cfunc`, with our cache."""
    compiled = cached(
        CFunc(function, sigutils.normalize_signature(signature), {}, options), function
    )
    compiled.compile()
    return compiled
