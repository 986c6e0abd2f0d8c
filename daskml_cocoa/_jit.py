"""The one way this package compiles a function, and what all its kernels share."""

from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from ._numba import cached
from ._typing import Array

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
        return cast(F, cached(dispatcher, function))

    return compile_lazily if function is None else compile_lazily(function)


def readonly(array: Any, dtype: Any = None) -> Array:
    """A read-only, contiguous, aligned view of `array`, or such a copy if need be.

    Arrays from a socket or a disk are read-only and others are not. Numba would compile a kernel
    once for each mixture of the two.
    """
    view = np.require(array, dtype, ["C", "A", "E"]).view()
    view.flags.writeable = False
    return view


@intrinsic
def prefetch(typing_context: Any, array: Any, position: Any) -> Any:
    """In a kernel, start loading `array.flat[position]` into the cache. Any position is safe."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        word, byte = ir.IntType(32), ir.IntType(8).as_pointer()
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), byte)
        kind = ir.FunctionType(ir.VoidType(), [byte, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
        for_reading, keep_close, is_data = word(0), word(3), word(1)
        builder.call(function, [address, for_reading, keep_close, is_data])

    return numba.void(array, numba.intp), generate
