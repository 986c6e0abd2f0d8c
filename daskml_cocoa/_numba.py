"""numba's disk cache, made safe for a package. This is all that we use of its private parts.

`tests/test_numba.py` checks what it assumes of them.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import caching, sigutils
from numba.core.ccallback import CFunc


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


def c_function(function: Callable[..., Any], signature: Any, **options: Any) -> Any:
    """`numba.cfunc`, with our cache."""
    compiled = cached(
        CFunc(function, sigutils.normalize_signature(signature), {}, options), function
    )
    compiled.compile()
    return compiled
