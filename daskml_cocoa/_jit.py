"""The one way this package compiles a function."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast, overload

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Lets sums vectorise, while NaN and infinity keep their meaning.
REORDER = {"reassoc", "contract", "nsz"}


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(**options: Any) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile with numba on first use: serial, free of the GIL, and cached on disk.

    Parallelism comes from blocks, because numba's own can hang in threaded workers.
    """

    def compile_lazily(function: F) -> F:
        dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
        with suppress(RuntimeError):  # no folder is writable, as is common on HPC
            dispatcher.enable_caching()
        return cast(F, dispatcher)

    return compile_lazily if function is None else compile_lazily(function)
